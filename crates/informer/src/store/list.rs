//! A list's way into a store: everyone sees it at once, and nobody waits while it is worked in.
//!
//! 1. Each object that differs is applied to a draft, which is a clone of the part and of each index's column, and
//!    gets its new links.
//! 2. At the list's end, what it lacked leaves the draft, and an index that came meanwhile gets a column from nothing.
//! 3. The drafts are swapped in, and each backlog is handed the changes as one batch.
//! 4. The old links go, and the old objects are freed as the backlogs take the batch in.
//!
//! Only 3 is done in one piece. It copies a pointer for each chunk of the changes, and no change.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backlog::{Backlog, Delivery};
use super::chunked::ChunkedVec;
use super::cleanup::{Cleanup, Link};
use super::{IndexFunction, IndexValues, Store};
use crate::coop::yield_if_due;
use crate::key::{AsKey, Key, KeyMap, KeyRef};
use crate::table::by_watch::WatchName;
use crate::table::part::Part;
use crate::table::postings::{IndexId, Values, same_values};
use crate::table::rows::{Column, Row, RowSet};
use crate::table::walk::Walk;
use crate::table::{Body, Change, Fingerprint, Table};

pub(super) struct Draft<K> {
    store: Arc<Store<K>>,
    watch: WatchName,
    part: Part<K>,
    listed: RowSet,
    changes: ChunkedVec<Change<K>>,
    /// The keys that the list has had twice, the second time just as the store has them. Their changes cancel out.
    unchanged: KeyMap<()>,
    /// `None` until the first change, since readers of an index are slower while it has a draft.
    columns: Option<Vec<DraftColumn<K>>>,
    /// The number of the store's set-aside entries that the draft knows of. During a list it can only grow.
    known_set_aside: usize,
    prepared: bool,
}

/// It owns its links, so that a `prepare` that is dropped midway leaves none behind.
struct DraftColumn<K> {
    index: IndexId,
    column: Column<Values>,
    /// The index was not complete at the first change, so this column was made from nothing, and all of the old one's links go.
    from_nothing: bool,
    /// The links that were made for this column. The swap exchanges them with `staying`.
    going: Cleanup<K>,
    /// The links that it replaces.
    staying: ChunkedVec<Link>,
}

impl<K> DraftColumn<K> {
    /// A draft of this column, or with `None` one from nothing.
    fn new(store: &Arc<Store<K>>, index: IndexId, current: Option<Column<Values>>) -> Self {
        let (from_nothing, column) = (current.is_none(), current.unwrap_or_default());
        Self { index, column, from_nothing, going: Cleanup::new(store), staying: ChunkedVec::default() }
    }

    fn set(&mut self, key: &Key, row: Row, values: Option<&Values>) {
        if !same_values(self.column.get(row), values) {
            let values = values.and_then(|values| self.going.link(self.index, key, values));
            self.staying.extend(self.column.replace(row, values).map(|old| (self.index, key.clone(), old)));
        }
    }

    /// Frees nothing, since the table is locked: this keeps the old column and the links, for `settle`.
    fn swap(&mut self, table: &mut Table<K>, watch: &WatchName, old: &Part<K>) {
        let Some(index) = table.index_mut(self.index) else { return };
        self.column = index.columns.replace(watch, Some(mem::take(&mut self.column))).unwrap_or_default();
        mem::swap(&mut self.going.links, &mut self.staying);
        if self.from_nothing {
            self.going.add_column(self.index, self.column.clone(), old);
        }
    }
}

impl<K> Draft<K> {
    pub(super) fn new(store: &Arc<Store<K>>, watch: &WatchName, id: u64) -> Self {
        let part = store.read(|table| table.part((watch, id)).cloned());
        let part = part.unwrap_or_else(|| Part::new(id, false));
        Self {
            store: store.clone(),
            watch: watch.clone(),
            known_set_aside: part.set_aside.len(),
            part,
            listed: RowSet::default(),
            changes: ChunkedVec::default(),
            unchanged: KeyMap::default(),
            columns: None,
            prepared: false,
        }
    }

    /// Of two objects with one name, the one that the store has stays, and else the first.
    pub(super) fn keep(&mut self, key: KeyRef<'_>, fingerprint: Fingerprint) -> bool {
        let Some(entry) = self.part.entries.get(&key) else { return false };
        if entry.fingerprint == fingerprint {
            self.listed.insert(entry.row);
            return true;
        }
        if !self.listed.contains(entry.row) {
            return false;
        }
        let is_stored =
            self.store.read(|table| table.entry(key).is_some_and(|it| it.fingerprint == fingerprint));
        if is_stored {
            self.unchanged.insert(key.to_key(), ());
        }
        !is_stored
    }

    /// A column is the draft's own only as long as the draft is the same as the part, so this comes before any change.
    fn columns(&mut self) -> &mut Vec<DraftColumn<K>> {
        self.columns.get_or_insert_with(|| {
            let current: Vec<(IndexId, Column<Values>)> = self.store.read(|table| {
                let complete = table.indexes.iter().filter(|index| index.complete);
                complete
                    .map(|index| (index.id, index.columns.get(&self.watch).cloned().unwrap_or_default()))
                    .collect()
            });
            current
                .into_iter()
                .map(|(index, column)| DraftColumn::new(&self.store, index, Some(column)))
                .collect()
        })
    }

    pub(super) fn stage(
        &mut self,
        key: KeyRef<'_>,
        fingerprint: Fingerprint,
        body: Body<K>,
        object: Option<&K>,
    ) {
        self.columns();
        let mut values = IndexValues::default();
        self.store.extract(key, &body, object, &mut values);
        let columns = self.columns.iter_mut().flatten();
        let reindex = |key: &Key, row: Row| {
            columns.for_each(|column| column.set(key, row, values.of(column.index).flatten()));
        };
        self.listed
            .insert(self.part.put(key, (fingerprint, body), reindex, |change| self.changes.push(change)));
    }

    pub(super) async fn prepare(&mut self) {
        self.columns();
        let unchanged = mem::take(&mut self.unchanged);
        if !unchanged.is_empty() {
            let changes = mem::take(&mut self.changes).into_chunks().flatten();
            self.changes.extend(changes.filter(|change| !unchanged.contains_key(&change.key)));
        }
        let mut missing = Walk::new([&self.part], self.listed.clone());
        while missing.sort_some() {
            yield_if_due().await;
        }
        while let Some((key, _)) = missing.next() {
            let columns = self.columns.iter_mut().flatten();
            let unindex = |key: &Key, row: Row| columns.for_each(|column| column.set(key, row, None));
            self.part.remove(key.key_ref(), None, unindex, |change| self.changes.push(change));
            yield_if_due().await;
        }
        let functions = self.store.state.read().functions.clone();
        for function in &*functions {
            if self.columns().iter().all(|column| column.index != function.id()) {
                let column = self.column_from_nothing(&**function).await;
                self.columns().push(column);
            }
        }
        self.carry_over_set_aside().await;
        self.prepared = true;
    }

    async fn column_from_nothing(&self, function: &dyn IndexFunction<K>) -> DraftColumn<K> {
        let mut draft = DraftColumn::new(&self.store, function.id(), None);
        for piece in self.part.entries.pieces() {
            for (key, entry) in piece.iter() {
                let values = function.values(&self.store, key.key_ref(), &entry.body, None);
                draft.set(key, entry.row, values.as_ref());
                yield_if_due().await;
            }
        }
        draft
    }

    /// Readers set objects aside while a list comes in, and the swap must not undo that for those that it keeps.
    async fn carry_over_set_aside(&mut self) {
        let current = self.store.read(|table| table.part((&self.watch, self.part.id)).cloned());
        let Some(current) = current.filter(|part| part.set_aside.len() != self.known_set_aside) else {
            return;
        };
        for key in current.set_aside.keys() {
            if let Some((now, drafted)) = current.entries.get(key).zip(self.part.entries.get(key))
                && matches!(drafted.body.bare(), Body::Packed(_))
                && drafted.body.reads_as(&now.body)
            {
                // Subscribers have been told already.
                self.part.put(key.key_ref(), (now.fingerprint, now.body.clone()), |_, _| {}, drop);
            }
            yield_if_due().await;
        }
        self.known_set_aside = current.set_aside.len();
    }

    fn is_ready_for(&self, table: &Table<K>) -> bool {
        let current = table.part((&self.watch, self.part.id));
        self.prepared
            && current.is_none_or(|part| part.set_aside.len() == self.known_set_aside)
            && table
                .indexes
                .iter()
                .all(|index| self.columns.iter().flatten().any(|draft| draft.index == index.id))
    }

    /// Gives the draft back if it has to be prepared again.
    pub(super) fn swap(mut self: Box<Self>, resource_version: &str) -> Result<Leftovers<K>, Box<Self>> {
        let store = self.store.clone();
        let subscribers = store.subscribers.lock();
        let mut state = store.state.write();
        let table = &mut state.table;
        if !self.is_ready_for(table) {
            return Err(self);
        }
        if table.part((&self.watch, self.part.id)).is_none() {
            return Ok(self.discard());
        }
        (self.part.synced, self.part.resource_version) = (true, resource_version.to_owned());
        let Self { watch, part, changes, columns, .. } = *self;
        let mut columns = columns.unwrap_or_default();
        let part = table.replace(&watch, Some(part)).expect("open, as seen just above");
        columns.iter_mut().for_each(|column| column.swap(table, &watch, &part));
        let (changes, synced) = (shared(changes), table.is_synced());
        drop(state);
        subscribers.iter().for_each(|backlog| Backlog::deliver(backlog, Delivery::List(&changes, synced)));
        store.waiters.wake_watch(&watch);
        Ok(Leftovers { columns, backlogs: subscribers.clone(), part, changes })
    }

    pub(super) fn discard(self) -> Leftovers<K> {
        let Self { part, changes, columns, .. } = self;
        Leftovers {
            columns: columns.unwrap_or_default(),
            backlogs: Vec::new(),
            part,
            changes: shared(changes),
        }
    }
}

fn shared<T>(chunked: ChunkedVec<T>) -> Vec<Arc<Vec<T>>> {
    chunked.into_chunks().map(Arc::new).collect()
}

/// What is left of a list, whether or not it was swapped in. Dropping it does the necessary at once.
pub(super) struct Leftovers<K> {
    columns: Vec<DraftColumn<K>>,
    backlogs: Vec<Arc<Mutex<Backlog<K>>>>,
    /// The one that is not in the table.
    part: Part<K>,
    changes: Vec<Arc<Vec<Change<K>>>>,
}

impl<K> Leftovers<K> {
    /// Frees it in time slices: dropping an object costs a good part of decoding it.
    pub(super) async fn settle(self) {
        let Self { columns, backlogs, part, changes } = self;
        for DraftColumn { mut going, staying, .. } in columns {
            while going.step() {
                yield_if_due().await;
            }
            drop(going);
            drop_in_time_slices(staying.into_chunks().flatten()).await;
        }
        // The changes go after the old part, since they hold the objects that it had alone.
        let pieces = part.entries.pieces();
        drop(part);
        drop_in_time_slices(pieces).await;
        // A subscriber that does not read would keep every list, so the backlogs take it in here, side by side.
        let mut busy = VecDeque::from(backlogs);
        let mut absorb = || {
            let Some(backlog) = busy.pop_front() else { return false };
            if Backlog::absorb_some(&backlog) {
                busy.push_back(backlog);
            }
            true
        };
        // A chunk goes as soon as they all have it, so that a large list is not held twice.
        for chunk in changes {
            while Arc::strong_count(&chunk) > 1 && absorb() {
                yield_if_due().await;
            }
            drop_in_time_slices(Arc::into_inner(chunk).unwrap_or_default()).await;
        }
        while absorb() {
            yield_if_due().await;
        }
    }
}

async fn drop_in_time_slices(items: impl IntoIterator) {
    for item in items {
        drop(item);
        yield_if_due().await;
    }
}
