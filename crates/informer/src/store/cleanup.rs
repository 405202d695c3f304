//! Removes the index links that no column bears out, a few at a time, and closes parts.

use std::sync::Arc;

use super::Store;
use super::backlog::{Backlog, Delivery};
use super::chunked::ChunkedVec;
use crate::key::{Key, KeyMap};
use crate::table::entry::Entry;
use crate::table::part::Part;
use crate::table::postings::{IndexId, ReleasedValues, Values};
use crate::table::rows::Column;

/// The links that are removed under one hold of the table's lock.
const STEP: usize = 64;

/// One count of a key under each of its values.
pub(super) type Link = (IndexId, Key, Values);

/// One of the flat tables that a part's entries lie in.
type Piece<K> = Arc<KeyMap<Entry<K>>>;

/// While one exists, readers check postings against columns. Dropping it removes whatever links are left.
pub(super) struct Cleanup<K> {
    store: Arc<Store<K>>,
    pub(super) links: ChunkedVec<Link>,
    /// Columns that go altogether, once for each piece of their part.
    columns: Vec<(IndexId, Column<Values>, Piece<K>)>,
}

impl<K> Cleanup<K> {
    pub(super) fn new(store: &Arc<Store<K>>) -> Self {
        store.state.write().table.unsettled += 1;
        Self { store: store.clone(), links: ChunkedVec::default(), columns: Vec::new() }
    }

    /// Makes a link that is to go again, unless the index has gone. Gives the values for a column.
    pub(super) fn link(&mut self, index: IndexId, key: &Key, values: &Values) -> Option<Values> {
        let mut released = ReleasedValues::new();
        let values = self.store.state.write().table.index_mut(index)?.link(key, values, &mut released);
        self.links.push((index, key.clone(), values.clone()));
        Some(values)
    }

    pub(super) fn add_column(&mut self, index: IndexId, column: Column<Values>, part: &Part<K>) {
        self.columns.extend(part.entries.pieces().into_iter().map(|piece| (index, column.clone(), piece)));
    }

    /// Says whether there was anything to do.
    pub(super) fn step(&mut self) -> bool {
        if self.links.is_empty() {
            let Some((index, column, piece)) = self.columns.pop() else { return false };
            let link =
                |(key, entry): (&Key, &Entry<K>)| Some((index, key.clone(), column.get(entry.row)?.clone()));
            self.links.extend(piece.iter().filter_map(link));
        }
        let mut released = ReleasedValues::new();
        let table = &mut self.store.state.write().table;
        for (index, key, values) in std::iter::from_fn(|| self.links.pop()).take(STEP) {
            if let Some(index) = table.index_mut(index) {
                index.unlink(&key, &values, &mut released);
            }
            released.push(values);
        }
        true
    }
}

impl<K> Drop for Cleanup<K> {
    fn drop(&mut self) {
        // After a panic in a value's `Hash` or `Eq`, a second one here would abort the process.
        if !std::thread::panicking() {
            while self.step() {}
            self.store.state.write().table.unsettled -= 1;
        }
    }
}

/// What is left of a closed part. Dropping it takes as long as the part was large, so hold no lock.
#[must_use]
pub(crate) struct Closed<K> {
    _cleanup: Cleanup<K>,
    _part: Option<Part<K>>,
}

impl<K> Store<K> {
    /// Ends a namespace's part. Its objects leave as tombstones, and its writer can write no more.
    pub(crate) fn close(self: &Arc<Self>, namespace: &str) -> Closed<K> {
        let (watch, mut cleanup) = (Some(Key::from(namespace)), Cleanup::new(self));
        let subscribers = self.subscribers.lock();
        let mut state = self.state.write();
        let part = state.table.replace(&watch, None);
        if let Some(part) = &part {
            for index in &mut state.table.indexes {
                if let Some(column) = index.columns.replace(&watch, None) {
                    cleanup.add_column(index.id, column, part);
                }
            }
            let synced = state.table.is_synced();
            drop(state);
            subscribers.iter().for_each(|backlog| Backlog::deliver(backlog, Delivery::Closed(part, synced)));
            self.waiters.wake_watch(&watch);
        }
        Closed { _cleanup: cleanup, _part: part }
    }
}
