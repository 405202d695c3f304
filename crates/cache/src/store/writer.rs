//! One watch's way into a store: it judges identity, and turns a list into the differences.

use std::hash::BuildHasher;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::index::StagedValues;
use crate::item::{Item, Unpack};
use crate::key::{Key, KeyMap, KeyRef};
use crate::store::Store;
use crate::tables::{Action, Aside, Change};

/// Which object this is, and which state of it. Both come from the bytes, without decoding.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    uid: u64,
    /// Two halves, because a `u128` would align every entry to 16 bytes.
    fingerprint: [u64; 2],
}

impl Version {
    /// From the object's uid and a hash of its content.
    pub fn new(uid: &str, fingerprint: u128) -> Self {
        let uid = foldhash::quality::FixedState::default().hash_one(uid);
        Self { uid, fingerprint: [fingerprint as u64, (fingerprint >> 64) as u64] }
    }
}

/// What came of reading one version of an object.
pub struct Reading<K>(Action<K>);

impl<K> Reading<K> {
    /// It decoded.
    pub fn whole(object: Arc<K>) -> Self {
        Self(Action::Put(Item::Whole(object), StagedValues::new()))
    }

    /// It did not.
    pub fn unreadable(reason: Arc<str>) -> Self {
        Self(Action::SetAside(Aside::Unreadable(reason)))
    }

    /// It belongs to another shard.
    pub fn elsewhere() -> Self {
        Self(Action::SetAside(Aside::Elsewhere))
    }
}

struct Held {
    version: Version,
    /// The last list that had this key.
    list: u64,
}

/// See the module.
pub struct Feed<K> {
    store: Arc<Store<K>>,
    scope: String,
    token: Arc<()>,
    /// Every key in the scope, readable or not.
    held: KeyMap<Held>,
    list: u64,
    staged: Vec<(Key, Version, Reading<K>)>,
}

impl<K> Feed<K> {
    pub(crate) fn new(store: Arc<Store<K>>, scope: String, token: Arc<()>) -> Self {
        Self { store, scope, token, held: KeyMap::default(), list: 0, staged: Vec::new() }
    }

    /// A reading that keeps only `packed`. The indexes take what they need from `object` now.
    pub fn packed(&self, object: &K, packed: Arc<dyn Unpack<K>>) -> Reading<K> {
        Reading(Action::Put(Item::Packed(packed), self.store.stage_values(object)))
    }

    /// The stored key where there is one, so that all tables share one allocation.
    pub fn key(&self, key: KeyRef<'_>) -> Key {
        self.held.get_key_value(&key).map_or_else(|| key.to_key(), |(key, _)| key.clone())
    }

    /// Applies an add or an update.
    pub fn put(&mut self, key: Key, version: Version, reading: Reading<K>) {
        let mut changes: SmallVec<[Change<K>; 2]> = SmallVec::new();
        self.hold(key, version, reading, &mut changes);
        self.store.write_from(&self.scope, &self.token, &mut changes, false);
    }

    /// Applies a delete.
    pub fn delete(&mut self, key: Key, version: Version, final_state: Option<Arc<K>>) {
        let Some(held) = self.held.remove(&key) else { return };
        let final_state = final_state.filter(|_| held.version.uid == version.uid).map(Item::Whole);
        let mut changes = [Change::new(key, Action::Remove(final_state))];
        self.store.write_from(&self.scope, &self.token, &mut changes, false);
    }

    fn hold(
        &mut self,
        key: Key,
        version: Version,
        reading: Reading<K>,
        changes: &mut impl Extend<Change<K>>,
    ) {
        let held = Held { version, list: self.list };
        let before = match self.held.get_mut(&key) {
            Some(before) => Some(std::mem::replace(before, held)),
            None => self.held.insert(key.clone(), held),
        };
        if before.is_some_and(|before| before.version.uid != version.uid) {
            changes.extend([Change::new(key.clone(), Action::Remove(None))]);
        }
        changes.extend([Change::new(key, reading.0)]);
    }

    /// Starts a list, and forgets any that was not finished.
    pub fn begin_list(&mut self) {
        self.list += 1;
        self.staged = Vec::new();
    }

    /// Whether the store has this very version. If so it counts as listed, and need not be read.
    pub fn keep(&mut self, key: KeyRef<'_>, version: Version) -> bool {
        let held = self.held.get_mut(&key).filter(|held| held.version == version);
        held.map(|held| held.list = self.list).is_some()
    }

    /// Adds a new or changed object to the list.
    pub fn stage(&mut self, key: Key, version: Version, reading: Reading<K>) {
        self.staged.push((key, version, reading));
    }

    /// Makes the scope equal to the list, in one step.
    pub fn commit_list(&mut self) {
        let mut changes = Vec::with_capacity(self.staged.len());
        for (key, version, reading) in std::mem::take(&mut self.staged) {
            self.hold(key, version, reading, &mut changes);
        }
        let mut missing: Vec<Key> =
            self.held.extract_if(|_, held| held.list != self.list).map(|(key, _)| key).collect();
        missing.sort_unstable();
        changes.extend(missing.into_iter().map(|key| Change::new(key, Action::Remove(None))));
        self.store.write_from(&self.scope, &self.token, &mut changes, true);
    }
}
