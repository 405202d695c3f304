//! One watch's share of a table: its entries, how far it has come, and what follows from its entries.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use smallvec::SmallVec;

use super::entry::{Body, Change, Entry, Fingerprint, Unreadable};
use super::rows::{Row, RowSet};
use crate::key::shared_map::SharedKeyMap;
use crate::key::{AsKey, Key, KeyRef};

/// A clone is a snapshot, or the draft that a list is applied to.
pub(crate) struct Part<K> {
    /// Tells it from an earlier watch of its namespace, whose task may not have ended yet.
    pub(crate) id: u64,
    pub(crate) entries: SharedKeyMap<Entry<K>>,
    /// Empty before the first list, and while the server cannot continue from it.
    pub(crate) resource_version: String,
    pub(crate) synced: bool,
    /// The entries that give readers an object.
    pub(crate) objects: usize,
    /// The unreadable entries, in order.
    pub(crate) set_aside: OrdMap<Key, Arc<Unreadable>>,
    /// Those of them that have no earlier version which could be read.
    pub(crate) never_read: OrdSet<Key>,
    /// Only for a watch of all namespaces.
    by_namespace: Option<SharedKeyMap<SharedKeyMap<()>>>,
    rows: Arc<RowSet>,
}

/// One state of an object, as a writer brings it.
pub(crate) type Version<K> = (Fingerprint, Body<K>);

/// The changes of one write: two where a new object takes an old name.
pub(crate) type Written<K> = SmallVec<[Change<K>; 2]>;

impl<K> Part<K> {
    pub(crate) fn new(id: u64, all_namespaces: bool) -> Self {
        Self {
            id,
            entries: SharedKeyMap::default(),
            resource_version: String::new(),
            synced: false,
            objects: 0,
            set_aside: OrdMap::new(),
            never_read: OrdSet::new(),
            by_namespace: all_namespaces.then(SharedKeyMap::default),
            rows: Arc::default(),
        }
    }

    /// Adds or replaces an entry, and gives its row. It calls `reindex` if readers now get something else.
    #[inline]
    pub(crate) fn put(
        &mut self,
        key: KeyRef<'_>,
        (fingerprint, mut body): Version<K>,
        reindex: impl FnOnce(&Key, Row),
        mut tell: impl FnMut(Change<K>),
    ) -> Row {
        // The stored key where there is one, so that all tables share one allocation.
        let Some((key, entry)) = self.entries.get_key_value_mut(&key) else {
            let (key, row) = (key.to_key(), Arc::make_mut(&mut self.rows).take_free());
            self.entries.insert(&key, Entry { body: body.clone(), fingerprint, row });
            reindex(&key, row);
            self.record(Change::new(key, None, Some(body)), tell);
            return row;
        };
        let (row, same_object) = (entry.row, entry.fingerprint.is_same_object(fingerprint));
        if same_object && let Some(why) = body.why_unreadable() {
            body = Body::Unreadable(Arc::new((why.clone(), entry.body.last_good().cloned())));
        }
        if !entry.body.reads_as(&body) {
            reindex(key, row);
        }
        let (key, old) =
            (key.clone(), std::mem::replace(entry, Entry { body: body.clone(), fingerprint, row }).body);
        if same_object {
            self.record(Change::new(key, Some(old), Some(body)), tell);
        } else {
            self.record(Change::new(key.clone(), Some(old), None), &mut tell);
            self.record(Change::new(key, None, Some(body)), tell);
        }
        row
    }

    /// Removes an entry, if there is one. A final state counts only if it is of the same object.
    pub(crate) fn remove(
        &mut self,
        key: KeyRef<'_>,
        final_state: Option<&Version<K>>,
        unindex: impl FnOnce(&Key, Row),
        tell: impl FnMut(Change<K>),
    ) {
        let Some(key) = self.entries.get_key_value(&key).map(|(key, _)| key.clone()) else { return };
        let Some(Entry { body, fingerprint, row }) = self.entries.remove(&key) else { return };
        Arc::make_mut(&mut self.rows).remove(row);
        unindex(&key, row);
        let final_state = final_state.filter(|(last, _)| last.is_same_object(fingerprint));
        let final_state = final_state.map(|(_, body)| Box::new(body.clone()));
        self.record(Change { final_state, ..Change::new(key, Some(body), None) }, tell);
    }

    /// Keeps what is derived from the entries in step, and passes the change on.
    #[inline]
    fn record(&mut self, change: Change<K>, mut tell: impl FnMut(Change<K>)) {
        let Change { key, old, new, .. } = &change;
        let has_object = |body: &Option<Body<K>>| body.as_ref().and_then(Body::last_good).is_some();
        match (has_object(old), has_object(new)) {
            (false, true) => self.enter(key),
            (true, false) => self.leave(key),
            _ => {}
        }
        if let Some(why) = new.as_ref().and_then(Body::why_unreadable) {
            self.set_aside.insert(key.clone(), why.clone());
            if !has_object(new) {
                self.never_read.insert(key.clone());
            }
        } else if matches!(old, Some(Body::Unreadable(_))) {
            self.set_aside.remove(key);
            self.never_read.remove(key);
        }
        tell(change);
    }

    fn enter(&mut self, key: &Key) {
        self.objects += 1;
        let Some(by_namespace) = &mut self.by_namespace else { return };
        let namespace = key.namespace().unwrap_or_default().key_ref();
        match by_namespace.get_key_value_mut(&namespace) {
            Some((_, keys)) => keys.insert(key, ()),
            None => {
                let mut keys = SharedKeyMap::default();
                keys.insert(key, ());
                by_namespace.insert(&namespace.to_key(), keys);
            }
        }
    }

    fn leave(&mut self, key: &Key) {
        self.objects -= 1;
        let Some(by_namespace) = &mut self.by_namespace else { return };
        let namespace = key.namespace().unwrap_or_default().key_ref();
        if let Some((_, keys)) = by_namespace.get_key_value_mut(&namespace) {
            keys.remove(key);
            if keys.is_empty() {
                by_namespace.remove(&namespace.to_key());
            }
        }
    }

    /// The number of objects in a namespace that this part covers.
    pub(crate) fn len_in(&self, namespace: KeyRef<'_>) -> usize {
        self.by_namespace
            .as_ref()
            .map_or(self.objects, |all| all.get(&namespace).map_or(0, SharedKeyMap::len))
    }

    /// The entries of a namespace that this part covers. A watch of all does not look at the others.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<(&Key, &Entry<K>)> {
        let Some(by_namespace) = &self.by_namespace else {
            // A store that is kept by hand has every namespace in one such part.
            return self
                .entries
                .iter()
                .filter(|(key, _)| key.namespace().unwrap_or_default() == namespace)
                .collect();
        };
        let keys = by_namespace.get(&namespace.key_ref()).into_iter().flat_map(SharedKeyMap::keys);
        keys.filter_map(|key| self.entries.get_key_value(key)).collect()
    }
}

impl<K> Clone for Part<K> {
    fn clone(&self) -> Self {
        Self {
            entries: self.entries.clone(),
            resource_version: self.resource_version.clone(),
            set_aside: self.set_aside.clone(),
            never_read: self.never_read.clone(),
            by_namespace: self.by_namespace.clone(),
            rows: self.rows.clone(),
            ..*self
        }
    }
}
