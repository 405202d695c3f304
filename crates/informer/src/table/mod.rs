//! One state of a store: an entry for each key, in a part for each watch, and the indexes over them.
//!
//! Every map here is shared until one side changes it, so a clone is a snapshot. Nothing here takes a lock.

pub(crate) mod by_watch;
pub(crate) mod entry;
mod head;
pub(crate) mod labels;
mod lookup;
pub(crate) mod part;
pub(crate) mod postings;
pub(crate) mod rows;
mod scan;
pub(crate) mod walk;

use std::sync::Arc;

use either::Either;
use imbl::OrdMap;

use self::by_watch::{ByWatch, WatchName};
use self::entry::Entry;
pub use self::entry::{Body, Fingerprint};
pub(crate) use self::entry::{Change, Packed, Purpose, Unreadable};
pub(crate) use self::head::{Head, head_of};
pub use self::lookup::{Lookup, LookupError};
use self::part::Part;
use self::postings::{IndexId, IndexTable};
pub(crate) use self::scan::{scan, sort_by_siblings};
use crate::key::{Key, KeyRef};

/// A store's content at one moment.
pub(crate) struct Table<K> {
    parts: ByWatch<Part<K>>,
    pub(crate) indexes: Vec<IndexTable>,
    /// The lists and closed parts that have links in the postings which no column bears out.
    pub(crate) unsettled: usize,
    totals: Totals,
}

/// Sums over the parts, so that no read has to visit them all.
#[derive(Clone, Copy, Default)]
struct Totals {
    objects: usize,
    set_aside: usize,
    unsynced: usize,
}

impl Totals {
    #[inline]
    fn of<K>(part: &Part<K>) -> Self {
        Self { objects: part.objects, set_aside: part.set_aside.len(), unsynced: usize::from(!part.synced) }
    }

    #[inline]
    fn exchange(&mut self, old: Self, new: Self) {
        self.objects = self.objects + new.objects - old.objects;
        self.set_aside = self.set_aside + new.set_aside - old.set_aside;
        self.unsynced = self.unsynced + new.unsynced - old.unsynced;
    }
}

/// The unreadable objects of a table. It keeps no other object in memory.
#[derive(Clone, Default)]
pub(crate) struct SetAside(Vec<OrdMap<Key, Arc<Unreadable>>>);

impl SetAside {
    /// In the order of their keys.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Unreadable> {
        let mut all = self.0.iter().flat_map(OrdMap::values);
        let count = self.0.iter().map(OrdMap::len).sum();
        (0..count).map(move |_: usize| &**all.next().expect("counted just above"))
    }
}

impl<K> Table<K> {
    pub(crate) fn new() -> Self {
        Self { parts: ByWatch::default(), indexes: Vec::new(), unsettled: 0, totals: Totals::default() }
    }

    pub(crate) fn parts(&self) -> &ByWatch<Part<K>> {
        &self.parts
    }

    /// A watch's part, if the watch is still the one with this id.
    pub(crate) fn part(&self, (watch, id): (&WatchName, u64)) -> Option<&Part<K>> {
        self.parts.get(watch).filter(|part| part.id == id)
    }

    /// Edits a part in place, if its watch is still the one with this id.
    #[inline]
    pub(crate) fn edit<T>(
        &mut self,
        (watch, id): (&WatchName, u64),
        edit: impl FnOnce(&mut Part<K>, &mut [IndexTable]) -> T,
    ) -> Option<T> {
        let part = self.parts.get_mut(watch).filter(|part| part.id == id)?;
        let before = Totals::of(part);
        let result = edit(part, &mut self.indexes);
        self.totals.exchange(before, Totals::of(part));
        Some(result)
    }

    /// Adds, swaps or removes a part, and gives the old one.
    pub(crate) fn replace(&mut self, watch: &WatchName, part: Option<Part<K>>) -> Option<Part<K>> {
        let added = part.as_ref().map(Totals::of).unwrap_or_default();
        let old = self.parts.replace(watch, part);
        self.totals.exchange(old.as_ref().map(Totals::of).unwrap_or_default(), added);
        old
    }

    pub(crate) fn index(&self, id: IndexId) -> Option<&IndexTable> {
        self.indexes.iter().find(|index| index.id == id)
    }

    pub(crate) fn index_mut(&mut self, id: IndexId) -> Option<&mut IndexTable> {
        self.indexes.iter_mut().find(|index| index.id == id)
    }

    #[inline]
    pub(crate) fn entry(&self, key: KeyRef<'_>) -> Option<&Entry<K>> {
        self.parts.covering(|| key.namespace())?.entries.get(&key)
    }

    /// The key's body, if its object exists.
    #[inline]
    pub(crate) fn body(&self, key: KeyRef<'_>) -> Option<&Body<K>> {
        self.entry(key).map(|entry| &entry.body)
    }

    /// The same for a key that came from a table, which is matched by its address.
    #[inline]
    pub(crate) fn body_of(&self, key: &Key) -> Option<&Body<K>> {
        Some(&self.parts.covering(|| key.namespace())?.entries.get(key)?.body)
    }

    /// Whether a namespace has had its first list, or `None` if it is not watched.
    pub(crate) fn has_listed(&self, namespace: Option<&str>) -> Option<bool> {
        self.parts.covering(|| namespace).map(|part| part.synced)
    }

    /// How far the watch that sees a namespace has come.
    pub(crate) fn resource_version(&self, namespace: Option<&str>) -> Option<&str> {
        self.parts.covering(|| namespace).map(|part| &*part.resource_version).filter(|held| !held.is_empty())
    }

    /// All of a lookup but the decoding, which a caller that holds a lock does after releasing it.
    #[inline]
    pub(crate) fn find<'k>(&self, key: KeyRef<'k>) -> impl FnOnce() -> Lookup<K> + use<'k, K> {
        let body = self.body(key).map(Body::bare).cloned().ok_or_else(|| self.has_listed(key.namespace()));
        move || match body {
            Ok(Body::Decoded(object)) => Lookup::Found(object),
            Ok(Body::Packed(packed)) => match packed.decode(&key.to_key(), Purpose::Read) {
                Ok(object) => Lookup::Found(object),
                Err(reason) => Lookup::Unreadable { reason, last_good: None },
            },
            Ok(Body::Unreadable(unreadable)) => Lookup::Unreadable {
                reason: unreadable.0.reason.clone(),
                last_good: unreadable.1.as_ref().and_then(|body| body.object(&key.to_key())),
            },
            Ok(Body::Applied(_)) => unreachable!("the body is bare"),
            Err(Some(true)) => Lookup::Absent,
            Err(Some(false)) => Lookup::NotSynced,
            Err(None) => Lookup::Unwatched,
        }
    }

    /// What is known about the key.
    pub(crate) fn lookup(&self, key: KeyRef<'_>) -> Lookup<K> {
        self.find(key)()
    }

    /// The key's last good object.
    pub(crate) fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        let (key, entry) = self.parts.covering(|| key.namespace())?.entries.get_key_value(&key)?;
        entry.body.object(key)
    }

    /// The last good version of each key that has one, in no order.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = (&Key, &Body<K>)> {
        let entries = self.parts.iter().flat_map(|(_, part)| part.entries.iter());
        entries.filter_map(|(key, entry)| Some((key, entry.body.last_good()?)))
    }

    /// Every object, in no order.
    pub(crate) fn list(&self) -> Vec<Arc<K>> {
        let mut objects = Vec::with_capacity(self.len());
        objects.extend(scan(self.bodies(), Purpose::ListAll));
        objects
    }

    /// Every key that has an object, in no order.
    pub(crate) fn keys(&self) -> Vec<Key> {
        self.bodies().map(|(key, _)| key.clone()).collect()
    }

    /// The objects of one namespace, in no order.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        scan(self.entries(Some(namespace)), Purpose::Read).collect()
    }

    /// The current body of each key in a namespace, or with `None` of every key, in no order.
    pub(crate) fn entries<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Key, &'a Body<K>)> {
        let entries = match namespace {
            Some(name) => {
                let part = self.parts.covering(|| namespace);
                Either::Left(part.into_iter().flat_map(move |part| part.in_namespace(name)))
            }
            None => Either::Right(self.parts.iter().flat_map(|(_, part)| part.entries.iter())),
        };
        entries.map(|(key, entry)| (key, &entry.body))
    }

    /// The objects that cannot be read.
    pub(crate) fn set_aside(&self) -> SetAside {
        if self.totals.set_aside == 0 {
            return SetAside::default();
        }
        let maps = self.parts.iter().map(|(_, part)| &part.set_aside).filter(|map| !map.is_empty());
        let mut maps: Vec<OrdMap<Key, Arc<Unreadable>>> = maps.cloned().collect();
        maps.sort_by_cached_key(|map| map.get_min().map(|(key, _)| key.clone()));
        SetAside(maps)
    }

    /// Any object that has never been readable, with the reason. With a namespace, one in another does not count.
    pub(crate) fn any_never_read(&self, namespace: Option<&str>) -> Option<(Key, Arc<str>)> {
        if self.totals.set_aside == 0 {
            return None;
        }
        let any_in = |part: &Part<K>| {
            let first = part.never_read.get_min()?;
            let key = match namespace.filter(|_| first.namespace().is_some()) {
                Some(namespace) => {
                    let mut from = part.never_read.range(Key::from(format!("{namespace}/"))..);
                    from.next().filter(|key| key.namespace() == Some(namespace))?
                }
                None => first,
            };
            Some((key.clone(), part.set_aside.get(key)?.reason.clone()))
        };
        match namespace {
            Some(_) => any_in(self.parts.covering(|| namespace)?),
            None => self.parts.iter().find_map(|(_, part)| any_in(part)),
        }
    }

    /// The number of objects.
    pub(crate) fn len(&self) -> usize {
        self.totals.objects
    }

    /// Whether every watch has had its first list.
    pub(crate) fn is_synced(&self) -> bool {
        self.totals.unsynced == 0
    }
}

impl<K> Clone for Table<K> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), indexes: self.indexes.clone(), ..*self }
    }
}
