//! A table that changes: the store behind both the Indexer and the shared informer.
//!
//! A write goes in four steps:
//!
//! 1. Under no lock of the store's, the index functions give their values for the new object.
//! 2. Under the subscribers' lock, which puts writes in order, and the table's, the entry and the indexes change.
//! 3. Under the subscribers' lock alone, the `Change` goes to each backlog.
//! 4. Under neither, whoever waits for that key or that resourceVersion is woken.
//!
//! Neither lock is held for work that grows with the store. A list is therefore applied to a draft, in time slices,
//! and step 2 is a swap; see `list`.
//!
//! No user's function runs under a lock, and that includes `Drop`. Whatever lets go of an object or an index value
//! under one puts it in a `Released` or a `ReleasedValues`, which the caller drops after unlocking. The one exception
//! is that step 2 and an index's readers hash, compare and clone index values.

mod backlog;
mod chunked;
mod cleanup;
mod head_indexes;
mod list;
#[cfg(test)]
mod model;
mod registration;
mod subscriber;
#[cfg(test)]
mod tests;
mod waiters;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use self::backlog::{Backlog, Delivery, Released};
pub(crate) use self::backlog::{Changes, MergeClock, Origin};
pub(crate) use self::registration::{Filling, Registration};
pub(crate) use self::subscriber::ChangeStream;
pub use self::subscriber::Subscriber;
pub(crate) use self::waiters::Awaited;
use self::waiters::Waiters;
pub use self::writer::{AnyWriter, Writer};
use crate::key::{AsKey, Key, KeyRef};
use crate::table::by_watch::WatchName;
use crate::table::part::{Part, Version, Written};
use crate::table::postings::{IndexId, IndexTable, ReleasedValues, Values};
use crate::table::rows::Row;
use crate::table::{Body, Change, Fingerprint, Lookup, Packed, Purpose, Table, Unreadable};

/// A table, with its index functions, its subscribers, and those who wait for it to change.
pub struct Store<K> {
    state: RwLock<State<K>>,
    subscribers: Mutex<Vec<Arc<Mutex<Backlog<K>>>>>,
    waiters: Waiters,
    labels: OnceLock<Filling<K>>,
}

struct State<K> {
    table: Table<K>,
    /// Apart from the table, so that a snapshot does not keep alive what they capture.
    functions: Arc<[Arc<dyn IndexFunction<K>>]>,
}

trait IndexFunction<K>: Send + Sync {
    fn id(&self) -> IndexId;
    fn needs_object(&self) -> bool {
        true
    }
    /// `object` is the body decoded, if the caller has that.
    fn values(&self, store: &Store<K>, key: KeyRef<'_>, body: &Body<K>, object: Option<&K>)
    -> Option<Values>;
}

/// What each index function gave for one object.
#[derive(Default)]
struct IndexValues(SmallVec<[(IndexId, Option<Values>); 1]>);

impl IndexValues {
    #[inline]
    fn of(&self, index: IndexId) -> Option<Option<&Values>> {
        self.0.iter().find(|(id, _)| *id == index).map(|(_, values)| values.as_ref())
    }

    #[inline]
    fn cover(&self, indexes: &[IndexTable]) -> bool {
        indexes.iter().all(|index| self.of(index.id).is_some())
    }
}

/// Names an index or a part, once in the process.
fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The id of the one part of a store that no watch feeds.
const BY_HAND: u64 = 0;

impl<K> Store<K> {
    /// An empty store, for watches to [`open`](Self::open).
    pub fn new() -> Arc<Self> {
        let state = State { table: Table::new(), functions: Arc::new([]) };
        Arc::new(Self {
            state: RwLock::new(state),
            subscribers: Mutex::default(),
            waiters: Waiters::default(),
            labels: OnceLock::new(),
        })
    }

    /// An empty store that changes only by [`set`](Self::set).
    pub(crate) fn by_hand() -> Arc<Self> {
        let store = Self::new();
        store.state.write().table.replace(&None, Some(Part::new(BY_HAND, false)));
        store
    }

    /// Looks at the current state. Writers wait meanwhile, so be quick, and decode nothing.
    #[inline]
    pub(crate) fn read<T>(&self, look: impl FnOnce(&Table<K>) -> T) -> T {
        look(&self.state.read().table)
    }

    /// The current state, for as long as it is wanted.
    pub(crate) fn snapshot(&self) -> Table<K> {
        self.read(Table::clone)
    }

    /// The key's last good object.
    #[inline]
    pub fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        let state = self.state.read();
        let body = state.table.body(key)?;
        if let Some(object) = body.decoded() {
            return Some(object);
        }
        let undecoded = body.clone();
        drop(state);
        undecoded.object(&key.to_key())
    }

    /// What is known about the key.
    pub(crate) fn lookup(&self, key: KeyRef<'_>) -> Lookup<K> {
        self.read(|table| table.find(key))()
    }

    /// Stores an object in a store that is kept [by hand](Self::by_hand), or with `None` removes one. Gives what
    /// the key held. Such a store has no subscribers or waiters to tell.
    pub(crate) fn set(&self, key: &Key, object: Option<Arc<K>>) -> Option<Arc<K>> {
        let (mut values, mut released, mut old) = (IndexValues::default(), ReleasedValues::new(), None);
        let (part, tell) = ((&None, BY_HAND), |change: Change<K>| old = change.old);
        if let Some(body) = object.map(Body::Decoded) {
            let mut state = loop {
                self.extract(key.key_ref(), &body, None, &mut values);
                let state = self.state.write();
                if values.cover(&state.table.indexes) {
                    break state;
                }
            };
            let version = &mut Some((Fingerprint::default(), body));
            put(&mut state.table, part, key.key_ref(), version, &values, &mut released, tell);
        } else {
            remove(&mut self.state.write().table, part, key.key_ref(), None, &mut released, tell);
        }
        old?.into_object(key, Purpose::Passing)
    }

    /// Whether any index needs each object decoded.
    pub(crate) fn has_index_functions(&self) -> bool {
        self.state.read().functions.iter().any(|function| function.needs_object())
    }

    /// Runs the index functions whose values are missing.
    #[inline]
    fn extract(&self, key: KeyRef<'_>, body: &Body<K>, object: Option<&K>, values: &mut IndexValues) {
        let functions = self.state.read().functions.clone();
        for function in &*functions {
            if values.of(function.id()).is_none() {
                values.0.push((function.id(), function.values(self, key, body, object)));
            }
        }
    }

    /// Steps 2 and 3 of a write. `edit` gives `None` if it could not be made.
    #[inline]
    fn publish<T>(&self, edit: impl FnOnce(&mut Table<K>, &mut Written<K>) -> Option<T>) -> Option<T> {
        // Declared first, so that they are dropped under no lock.
        let (mut changes, mut released) = (Written::new(), Released::default());
        let subscribers = self.subscribers.lock();
        let made = edit(&mut self.state.write().table, &mut changes)?;
        if let Some((last, others)) = subscribers.split_last().filter(|_| !changes.is_empty()) {
            for backlog in others {
                Backlog::deliver(
                    backlog,
                    Delivery::Few(&mut changes.iter().cloned().collect(), &mut released),
                );
            }
            Backlog::deliver(last, Delivery::Few(&mut changes, &mut released));
        }
        Some(made)
    }

    /// Begins the part of a watch of one namespace, or with `None` of all. The store is unsynced until its
    /// first list. The namespace must have no part yet: close it first.
    pub fn open(self: &Arc<Self>, namespace: Option<&str>) -> Writer<K> {
        let (watch, id): (WatchName, u64) = (namespace.map(Key::from), next_id());
        let old = self.state.write().table.replace(&watch, Some(Part::new(id, watch.is_none())));
        debug_assert!(old.is_none(), "its objects would leave unannounced");
        Writer::new(self.clone(), watch, id)
    }

    /// Sets aside a packed object whose bytes no longer decode, if it is still the key's current version. Says
    /// whether it was.
    pub(crate) fn set_aside(&self, key: &Key, failed: &dyn Packed<K>, why: Unreadable) -> bool {
        let watch = self.read(|table| table.parts().name_for(key.namespace()));
        let mut released = ReleasedValues::new();
        let made = self.publish(|table, changes| {
            let part = table.parts().get(&watch)?;
            let (id, entry) = (part.id, part.entries.get(key)?);
            let current =
                matches!(entry.body.bare(), Body::Packed(packed) if std::ptr::addr_eq(&**packed, failed));
            let version = &mut Some((entry.fingerprint, Body::unreadable(why)));
            let (values, tell) = (IndexValues::default(), |change| changes.push(change));
            current.then(|| put(table, (&watch, id), key.key_ref(), version, &values, &mut released, tell))
        });
        made.inspect(|()| self.waiters.wake_key(&watch, key)).is_some()
    }
}

/// Changes one entry and its index values. If the part has been closed, the version is left to the caller to drop.
#[inline]
fn put<K>(
    table: &mut Table<K>,
    part @ (watch, _): (&WatchName, u64),
    key: KeyRef<'_>,
    version: &mut Option<Version<K>>,
    values: &IndexValues,
    released: &mut ReleasedValues,
    tell: impl FnMut(Change<K>),
) {
    table.edit(part, |part, indexes| {
        let reindex = |key: &Key, row: Row| {
            for index in indexes {
                index.set(watch, key, row, values.of(index.id).flatten(), released);
            }
        };
        if let Some(version) = version.take() {
            part.put(key, version, reindex, tell);
        }
    });
}

fn remove<K>(
    table: &mut Table<K>,
    part @ (watch, _): (&WatchName, u64),
    key: KeyRef<'_>,
    final_state: Option<&Version<K>>,
    released: &mut ReleasedValues,
    tell: impl FnMut(Change<K>),
) {
    table.edit(part, |part, indexes| {
        let unindex = |key: &Key, row: Row| {
            indexes.iter_mut().for_each(|index| index.set(watch, key, row, None, released))
        };
        part.remove(key, final_state, unindex, tell);
    });
}
