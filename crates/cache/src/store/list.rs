//! A list's way into a store: everyone sees it at once, and nobody waits while it is worked in.
//!
//! 1. Each object that differs is applied to a draft, which is a clone of the part.
//! 2. At the list's end, what it lacked leaves the draft, and each index gets its new links and a draft column.
//! 3. The drafts are swapped in, and each backlog is handed the changes as one batch.
//! 4. The old links go, the backlogs take the batch in, and the old objects are freed.
//!
//! Only 3 is done in one piece, and it does not grow with the list.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backlog::{Backlog, Delivery};
use super::cleanup::{Cleanup, Link};
use super::{IndexFunction, IndexValues, Store};
use crate::key::{AsKey, Key, KeyRef};
use crate::table::by_watch::WatchName;
use crate::table::part::{Part, Written};
use crate::table::postings::{IndexId, Values, same_values};
use crate::table::rows::{Column, Row, RowSet};
use crate::table::walk::Walk;
use crate::table::{Body, Change, Fingerprint, Table};
use crate::turn::give_way;

pub(super) struct Draft<K> {
    store: Arc<Store<K>>,
    watch: WatchName,
    part: Part<K>,
    listed: RowSet,
    changes: Vec<Change<K>>,
    /// The entries that read differently than before, with the index values that are known for them.
    touched: Vec<(Key, Row, IndexValues)>,
    columns: Vec<DraftColumn<K>>,
    /// The number of the store's set-aside entries that the draft knows of. During a list it can only grow.
    known_set_aside: usize,
    prepared: bool,
}

/// It owns its links, so that a `prepare` that is dropped midway leaves none behind.
struct DraftColumn<K> {
    index: IndexId,
    column: Column<Values>,
    /// The index was still being filled, so this column was made from nothing, and all of the old one's links go.
    from_nothing: bool,
    /// The links that were made for this column. The swap exchanges them with `staying`.
    going: Cleanup<K>,
    /// The links that it replaces.
    staying: VecDeque<Link>,
}

impl<K> DraftColumn<K> {
    fn set(&mut self, key: &Key, row: Row, values: Option<Values>) {
        if !same_values(self.column.get(row), values.as_ref()) {
            let values = values.and_then(|values| self.going.link(self.index, key, &values));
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
            changes: Vec::new(),
            touched: Vec::new(),
            columns: Vec::new(),
            prepared: false,
        }
    }

    pub(super) fn keep(&mut self, key: KeyRef<'_>, fingerprint: Fingerprint) -> bool {
        let entry = self.part.entries.get(&key).filter(|entry| entry.fingerprint == fingerprint);
        entry.map(|entry| self.listed.insert(entry.row)).is_some()
    }

    pub(super) fn stage(
        &mut self,
        key: KeyRef<'_>,
        fingerprint: Fingerprint,
        body: Body<K>,
        values: IndexValues,
    ) {
        let (key, row, reads_differently) = self.part.put(key, fingerprint, body, &mut self.changes);
        self.listed.insert(row);
        if reads_differently {
            self.touched.push((key, row, values));
        }
    }

    pub(super) async fn prepare(&mut self) {
        let mut missing = Walk::new([&self.part], self.listed.clone());
        while missing.sort_some() {
            give_way().await;
        }
        while let Some((key, _)) = missing.next() {
            if let Some((key, row, changes)) = self.part.remove(key.key_ref(), None) {
                self.changes.extend(changes);
                self.touched.push((key, row, IndexValues::default()));
            }
            give_way().await;
        }
        let functions = self.store.state.read().functions.clone();
        for function in &*functions {
            if self.columns.iter().all(|column| column.index != function.id()) {
                let column = self.draft_column(&**function).await;
                self.columns.extend(column);
            }
        }
        self.carry_over_set_aside().await;
        self.prepared = true;
    }

    /// `None` if the index has been dropped.
    async fn draft_column(&self, function: &dyn IndexFunction<K>) -> Option<DraftColumn<K>> {
        let index = function.id();
        let current = self.store.read(|table| {
            let index = table.index(index)?;
            Some(index.complete.then(|| index.columns.get(&self.watch).cloned().unwrap_or_default()))
        })?;
        let mut draft = DraftColumn {
            index,
            from_nothing: current.is_none(),
            column: current.unwrap_or_default(),
            going: Cleanup::new(&self.store),
            staying: VecDeque::new(),
        };
        let extract =
            |key: &Key, body: &Body<K>| function.values(&self.store, key.key_ref(), &*body.object(key)?);
        if draft.from_nothing {
            for piece in self.part.entries.pieces() {
                for (key, entry) in piece.iter() {
                    draft.set(key, entry.row, extract(key, &entry.body));
                    give_way().await;
                }
            }
        } else {
            for (key, row, known) in &self.touched {
                let values = match known.of(index) {
                    Some(values) => values.cloned(),
                    None => self.part.entries.get(key).and_then(|entry| extract(key, &entry.body)),
                };
                draft.set(key, *row, values);
                give_way().await;
            }
        }
        Some(draft)
    }

    /// Readers set objects aside while a list comes in, and the swap must not undo that for those that it keeps.
    async fn carry_over_set_aside(&mut self) {
        let current = self.store.read(|table| table.part((&self.watch, self.part.id)).cloned());
        let Some(current) = current.filter(|part| part.set_aside.len() != self.known_set_aside) else {
            return;
        };
        for key in current.set_aside.keys() {
            if let Some((now, drafted)) = current.entries.get(key).zip(self.part.entries.get(key))
                && matches!(drafted.body, Body::Packed(_))
                && drafted.body.reads_as(&now.body)
            {
                // Subscribers have been told already.
                self.part.put(key.key_ref(), now.fingerprint, now.body.clone(), &mut Written::new());
            }
            give_way().await;
        }
        self.known_set_aside = current.set_aside.len();
    }

    fn is_ready_for(&self, table: &Table<K>) -> bool {
        let current = table.part((&self.watch, self.part.id));
        self.prepared
            && current.is_none_or(|part| part.set_aside.len() == self.known_set_aside)
            && table.indexes.iter().all(|index| self.columns.iter().any(|draft| draft.index == index.id))
    }

    /// Gives the draft back if it has to be prepared again.
    pub(super) fn swap(mut self: Box<Self>, resource_version: &str) -> Result<Remains<K>, Box<Self>> {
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
        let Self { watch, part, changes, touched, mut columns, .. } = *self;
        let part = table.replace(&watch, Some(part)).expect("open, as seen just above");
        columns.iter_mut().for_each(|column| column.swap(table, &watch, &part));
        let (changes, synced) = (Arc::new(changes), table.is_synced());
        drop(state);
        subscribers.iter().for_each(|backlog| Backlog::deliver(backlog, Delivery::List(&changes, synced)));
        store.waiters.wake_watch(&watch, synced);
        Ok(Remains { columns, backlogs: subscribers.clone(), part, changes, touched })
    }

    pub(super) fn discard(self) -> Remains<K> {
        let Self { part, changes, touched, columns, .. } = self;
        Remains { columns, backlogs: Vec::new(), part, changes: Arc::new(changes), touched }
    }
}

/// What is left of a list, whether or not it was swapped in. Dropping it does the necessary at once.
pub(super) struct Remains<K> {
    columns: Vec<DraftColumn<K>>,
    backlogs: Vec<Arc<Mutex<Backlog<K>>>>,
    /// The one that is not in the table.
    part: Part<K>,
    changes: Arc<Vec<Change<K>>>,
    touched: Vec<(Key, Row, IndexValues)>,
}

impl<K> Remains<K> {
    /// Frees it in turns: dropping an object costs a good part of decoding it.
    pub(super) async fn settle(self) {
        let Self { columns, backlogs, part, changes, touched } = self;
        for DraftColumn { mut going, staying, .. } in columns {
            while going.step() {
                give_way().await;
            }
            drop(going);
            drop_in_turns(staying).await;
        }
        // A subscriber that does not read would otherwise keep every list.
        for backlog in backlogs {
            while backlog.lock().absorb() {
                give_way().await;
            }
        }
        // The changes go last, since they hold the objects that the old part had alone.
        let pieces = part.entries.pieces();
        drop(part);
        drop_in_turns(pieces).await;
        drop_in_turns(touched).await;
        drop_in_turns(Arc::into_inner(changes).unwrap_or_default()).await;
    }
}

async fn drop_in_turns(items: impl IntoIterator) {
    for item in items {
        drop(item);
        give_way().await;
    }
}
