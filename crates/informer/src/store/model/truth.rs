//! What the store should hold. An object is a number, which no other version of any object has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{go_on, indexes, one_in};
use crate::key::{AsKey, Key};
use crate::table::{Body, Fingerprint, Lookup, Packed, Purpose, Table, Unreadable};

/// The first is a prefix of the second, which sorts before it in a key.
pub(super) const NAMESPACES: [&str; 3] = ["a", "a-b", "c"];

pub(super) fn any_key(namespace: Option<&str>) -> Key {
    let namespace = namespace.unwrap_or(NAMESPACES[fastrand::usize(..2)]);
    Key::new(Some(namespace), ["x", "y", "z"][fastrand::usize(..3)])
}

/// A body, as far as anyone can tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Good(u32),
    Unreadable(Option<u32>),
    Missing,
}

impl State {
    pub(super) fn of(key: &Key, body: Option<&Body<u32>>) -> Self {
        match (body, body.and_then(|body| body.object(key))) {
            (Some(Body::Unreadable(_)), object) => Self::Unreadable(object.map(|object| *object)),
            (_, object) => object.map_or(Self::Missing, |object| Self::Good(*object)),
        }
    }

    pub(super) fn object(self) -> Option<u32> {
        match self {
            Self::Good(object) => Some(object),
            Self::Unreadable(last_good) => last_good,
            Self::Missing => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Version {
    pub(super) uid: u32,
    pub(super) number: u32,
    pub(super) state: State,
}

impl Version {
    pub(super) fn fingerprint(self) -> Fingerprint {
        Fingerprint::new(&self.uid.to_string(), self.number.into())
    }

    pub(super) fn body(self, key: &Key) -> Body<u32> {
        match self.state {
            State::Good(object) if one_in(3) => Body::Decoded(object.into()),
            State::Good(object) => Body::Packed(Arc::new(PackedNumber(object))),
            State::Unreadable(_) => Body::unreadable(unreadable(key)),
            State::Missing => unreachable!("no version is invented as missing"),
        }
    }
}

struct PackedNumber(u32);

impl Drop for PackedNumber {
    fn drop(&mut self) {
        indexes::assert_unlocked("an object");
    }
}

impl Packed<u32> for PackedNumber {
    fn decode(self: Arc<Self>, _: &Key, _: Purpose) -> Result<Arc<u32>, Arc<str>> {
        // A write from inside an index function is reported as that function's failure.
        if !indexes::is_in_function() {
            go_on(fastrand::u32(..12));
        }
        Ok(self.0.into())
    }

    fn head(&self) -> kube_informer_wire::HeadBytes {
        unreachable!("the store itself reads no head")
    }
}

/// Its reason is its key.
pub(super) fn unreadable(key: &Key) -> Unreadable {
    Unreadable { reason: key.as_str().into(), error: "bad".into(), head: Default::default() }
}

#[derive(Default)]
pub(super) struct Truth {
    pub(super) entries: BTreeMap<Key, Version>,
    /// The open ones, each with its resourceVersion once it has listed.
    pub(super) watches: BTreeMap<Option<&'static str>, Option<u32>>,
    /// The key and the uid of every number.
    pub(super) numbers: Vec<(Key, u32)>,
    /// The states that followers have yet to expect.
    pub(super) news: Vec<(Key, State)>,
}

impl Truth {
    /// A copy without the history.
    pub(super) fn now(&self) -> Self {
        Self { entries: self.entries.clone(), watches: self.watches.clone(), ..Self::default() }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.watches.values().all(Option::is_some)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = (&Key, u32)> {
        self.entries.iter().filter_map(|(key, version)| Some((key, version.state.object()?)))
    }

    /// A new version, mostly of the object that has the key now.
    pub(super) fn invent(&mut self, key: &Key) -> Version {
        let number = self.numbers.len() as u32;
        let uid = self.entries.get(key).filter(|_| !one_in(5)).map_or(number, |version| version.uid);
        self.numbers.push((key.clone(), uid));
        let state = match fastrand::u32(..12) {
            0 | 1 => State::Unreadable(None),
            _ => State::Good(number),
        };
        Version { uid, number, state }
    }

    pub(super) fn put(&mut self, key: &Key, mut version: Version) {
        if self.entries.get(key).is_some_and(|old| old.uid != version.uid) {
            self.delete(key);
        }
        let old = self.entries.get(key).map_or(State::Missing, |old| old.state);
        if let State::Unreadable(last_good) = &mut version.state {
            *last_good = old.object();
        }
        self.entries.insert(key.clone(), version);
        self.news.push((key.clone(), version.state));
    }

    pub(super) fn delete(&mut self, key: &Key) {
        if self.entries.remove(key).is_some() {
            self.news.push((key.clone(), State::Missing));
        }
    }

    pub(super) fn set_aside(&mut self, key: &Key) {
        self.put(key, Version { state: State::Unreadable(None), ..self.entries[key] });
    }

    pub(super) fn keys_in(&self, namespace: Option<&str>) -> Vec<Key> {
        self.entries
            .keys()
            .filter(|key| namespace.is_none() || key.namespace() == namespace)
            .cloned()
            .collect()
    }

    pub(super) fn close(&mut self, namespace: &'static str) {
        self.watches.remove(&Some(namespace));
        self.keys_in(Some(namespace)).iter().for_each(|key| self.delete(key));
    }

    pub(super) fn check(&self, table: &Table<u32>) {
        for (key, version) in &self.entries {
            assert_eq!(State::of(key, table.body(key.key_ref())), version.state, "{key}");
        }
        let count = self.objects().count();
        assert_eq!(
            (table.len(), table.bodies().count(), table.is_synced()),
            (count, count, self.is_synced())
        );
        let bad = self.entries.iter().filter(|(_, version)| matches!(version.state, State::Unreadable(_)));
        assert!(table.set_aside().iter().map(|why| &*why.reason).eq(bad.map(|(key, _)| key.as_str())));

        let namespace = NAMESPACES[fastrand::usize(..NAMESPACES.len())];
        let watch = self.watches.get(&None).or(self.watches.get(&Some(namespace))).copied();
        assert_eq!(
            table.resource_version(Some(namespace)).map(|held| held.parse().unwrap()),
            watch.flatten()
        );
        let within = self.objects().filter(|(key, _)| key.namespace() == Some(namespace));
        assert_eq!(numbers(table.in_namespace(namespace)), sorted(within.map(|(_, object)| object)));

        let key = any_key(Some(namespace));
        let expected = match (self.entries.get(&key).map(|version| version.state), watch) {
            (Some(State::Good(object)), _) => Lookup::Found(object.into()),
            (Some(State::Unreadable(last_good)), _) => {
                Lookup::Unreadable { reason: key.as_str().into(), last_good: last_good.map(Arc::new) }
            }
            (Some(State::Missing), _) | (None, None) => Lookup::Unwatched,
            (None, Some(None)) => Lookup::NotSynced,
            (None, Some(Some(_))) => Lookup::Absent,
        };
        assert_eq!(table.lookup(key.key_ref()), expected, "{key}");
    }
}

pub(super) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items
}

pub(super) fn numbers(objects: Vec<Arc<u32>>) -> Vec<u32> {
    sorted(objects.iter().map(|object| **object))
}
