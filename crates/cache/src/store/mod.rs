//! The store behind both the Indexer and the shared informer.
//!
//! Writers take turns on one lock, under which they run index functions and fill subscribers' backlogs.
//! Readers take another, which a writer holds only for one change or for one swap.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::feed::Feed;
use crate::index::{IndexId, Maintain, StagedValues};
use crate::item::Item;
use crate::key::{Key, KeyRef};
use crate::rows::Rows;
use crate::subscriber::{Backlog, Subscriber};
use crate::tables::{Action, AnyBuckets, Change, Lookup, Tables};

/// The most changes that are made while readers wait: a delete and the add of its successor.
const IN_PLACE: usize = 2;

/// See the module.
pub struct Store<K> {
    tables: RwLock<Tables<K>>,
    writer: Mutex<Writer<K>>,
}

struct Writer<K> {
    /// In the order of `Tables::indexes`.
    indexes: Vec<Box<dyn Maintain<K>>>,
    subscribers: Vec<Arc<Mutex<Backlog<K>>>>,
    rows: Rows,
    /// The token of the one feed that may write each scope.
    feeds: HashMap<String, Arc<()>>,
}

impl<K> Store<K> {
    /// An empty store.
    pub fn new() -> Arc<Self> {
        let writer = Writer {
            indexes: Vec::new(),
            subscribers: Vec::new(),
            rows: Rows::default(),
            feeds: HashMap::new(),
        };
        Arc::new(Self { tables: RwLock::default(), writer: Mutex::new(writer) })
    }

    /// Looks at the current state. Writers wait meanwhile, so be quick.
    pub fn read<T>(&self, look: impl FnOnce(&Tables<K>) -> T) -> T {
        look(&self.tables.read())
    }

    /// The current state, for as long as it is wanted.
    pub fn snapshot(&self) -> Tables<K> {
        self.read(Tables::clone)
    }

    /// The key's last good object.
    pub fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        self.read(|tables| tables.item(&key)).map(Item::into_object)
    }

    /// What is known about the key.
    pub fn lookup(&self, key: KeyRef<'_>) -> Lookup<K> {
        self.read(|tables| tables.find(key))()
    }

    /// Stores an object, or with `None` removes one. Gives what the key held.
    pub fn set(&self, key: Key, object: Option<Arc<K>>) -> Option<Arc<K>> {
        let action = match object {
            Some(object) => Action::Put(Item::Whole(object), StagedValues::new()),
            None => Action::Remove(None),
        };
        let mut changes = [Change::new(key, action)];
        self.write(&mut self.writer.lock(), &mut changes, |_| {});
        changes[0].old.take().map(Item::into_object)
    }

    /// Starts a scope: one namespace, or with "" all of them. The store is unsynced until its first list.
    pub fn open_feed(self: &Arc<Self>, scope: &str) -> Feed<K> {
        let mut writer = self.writer.lock();
        let token = Arc::new(());
        writer.feeds.insert(scope.to_owned(), token.clone());
        self.tables.write().set_scope(scope, Some(false));
        Feed::new(self.clone(), scope.to_owned(), token)
    }

    /// Ends a namespace's scope. Its objects leave as tombstones, and its feed can write no more.
    pub fn close_feed(&self, namespace: &str) {
        let mut writer = self.writer.lock();
        writer.feeds.remove(namespace);
        let keys = self.read(|tables| tables.all_keys_of(namespace));
        let mut changes: Vec<Change<K>> =
            keys.into_iter().map(|key| Change::new(key, Action::Remove(None))).collect();
        self.write(&mut writer, &mut changes, |tables| tables.set_scope(namespace, None));
    }

    /// Applies a feed's changes in one step. `listed` says that they complete a list.
    pub(crate) fn write_from(&self, scope: &str, token: &Arc<()>, changes: &mut [Change<K>], listed: bool) {
        let mut writer = self.writer.lock();
        // The store's copy of the token goes, under this lock, when the feed is closed.
        if Arc::strong_count(token) > 1 {
            self.write(&mut writer, changes, |tables| {
                if listed {
                    tables.set_scope(scope, Some(true));
                }
            });
        }
    }

    fn write(&self, writer: &mut Writer<K>, changes: &mut [Change<K>], also: impl FnOnce(&mut Tables<K>)) {
        for index in &mut writer.indexes {
            index.prepare(changes);
        }
        let in_place = changes.len() <= IN_PLACE;
        let edit = |tables: &mut Tables<K>| {
            changes.iter_mut().for_each(|change| tables.apply(change, &mut writer.rows));
            for (index, (_, buckets)) in writer.indexes.iter_mut().zip(&mut tables.indexes) {
                index.publish(changes, buckets);
            }
            also(tables);
            tables.is_synced()
        };
        let synced = if in_place {
            edit(&mut self.tables.write())
        } else {
            let mut tables = self.snapshot();
            let synced = edit(&mut tables);
            // Swapped, so that the old state is freed after the readers' lock is released.
            std::mem::swap(&mut tables, &mut self.tables.write());
            synced
        };
        for backlog in &writer.subscribers {
            let waker = backlog.lock().take_in(changes, synced);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }

    pub(crate) fn stage_values(&self, object: &K) -> StagedValues {
        self.writer.lock().indexes.iter().map(|index| (index.id(), index.stage(object))).collect()
    }

    pub(crate) fn add_index(&self, mut index: Box<dyn Maintain<K>>, mut buckets: AnyBuckets) {
        let mut writer = self.writer.lock();
        for (key, (item, row)) in self.snapshot().objects.iter() {
            let action = Action::Put(item.clone(), StagedValues::new());
            let mut changes = [Change { row: Some(*row), ..Change::new(key.clone(), action) }];
            index.prepare(&mut changes);
            index.publish(&changes, &mut buckets);
        }
        self.tables.write().indexes.push((index.id(), buckets));
        writer.indexes.push(index);
    }

    pub(crate) fn remove_index(&self, id: IndexId) {
        let mut writer = self.writer.lock();
        if let Some(position) = writer.indexes.iter().position(|index| index.id() == id) {
            let removed = (writer.indexes.remove(position), self.tables.write().indexes.remove(position));
            // The index function may own another index of this store, whose drop comes here too.
            drop(writer);
            drop(removed);
        }
    }

    /// A subscriber that gets the current objects, and then every change after them.
    pub fn subscribe(self: &Arc<Self>) -> Subscriber<K> {
        let mut writer = self.writer.lock();
        let backlog = Arc::new(Mutex::new(self.read(Backlog::new)));
        writer.subscribers.push(backlog.clone());
        Subscriber { store: self.clone(), backlog }
    }

    pub(crate) fn unsubscribe(&self, backlog: &Arc<Mutex<Backlog<K>>>) {
        self.writer.lock().subscribers.retain(|other| !Arc::ptr_eq(other, backlog));
    }

    /// Looks at a state of which every subscriber's backlog has been told.
    pub(crate) fn between_writes(&self, look: impl FnOnce(&Tables<K>)) {
        let _writer = self.writer.lock();
        self.read(look);
    }
}
