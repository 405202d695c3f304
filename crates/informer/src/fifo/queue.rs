//! A queue of keys, each with all of its deltas.
//!
//! No lock is held while a consumer works, so the known objects can lag behind what was popped. A key's
//! *latest state* closes that gap: its newest queued delta, else its newest in-flight delta, else the
//! known object. Delete and Replace go by that state.
//!
//! None of an object's code runs under the queue's lock. That includes its `Drop`, so whatever may be the last holder
//! of an object is dropped after the lock is released.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::{SmallVec, smallvec};
use tokio::sync::Notify;

use super::{DeltaFifoBuilder, Deltas};
use crate::error::{Error, ErrorKind};
use crate::event::{Delta, Gone};
use crate::key::queue::KeyQueue;
use crate::key::{AsKey, Key, KeyMap};
use crate::table::Table;

/// A queue of keys, each with all of its changes since it was last popped.
///
/// It behaves as client-go's `DeltaFIFO` does, except that a consumer holds no lock: producers and other
/// consumers go on while it works. Clones share the queue. Dropping them closes nothing; see
/// [`close`](Self::close).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_informer::{DeltaFifo, Indexer};
///
/// # let mut busy = ConfigMap::default();
/// # busy.metadata.name = Some("busy".into());
/// let store = Indexer::<ConfigMap>::new();
/// let fifo = DeltaFifo::builder().known_objects(&store).build();
/// fifo.add(busy.clone());
/// fifo.update(busy);
///
/// let deltas = fifo.try_pop().unwrap();
/// assert_eq!((deltas.key().as_str(), deltas.len()), ("busy", 2));
/// store.apply(&deltas);
/// ```
pub struct DeltaFifo<K>(Arc<Shared<K>>);

/// The keys that were queued, in flight or known at one moment.
pub(super) struct Keys<K> {
    pending: Vec<Key>,
    known: Table<K>,
}

impl<K> Keys<K> {
    /// A key may come more than once.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.pending.iter().chain(self.known.bodies().map(|(key, _)| key))
    }
}

struct Shared<K> {
    options: DeltaFifoBuilder<K>,
    state: Mutex<State<K>>,
    /// For consumers: a key may have become ready.
    poppable: Notify,
    /// For everyone else: there is room again, the queue has synced, or it is closed.
    changed: Notify,
}

struct State<K> {
    queue: KeyQueue<Slot<K>, { 16 * 1024 }>,
    /// The newest state of each key whose guard is alive. `None` is deleted.
    in_flight: KeyMap<Option<Arc<K>>>,
    deltas: usize,
    /// Set at the limit and cleared at half of it, so that a producer does not stop at every delta.
    full: bool,
    populated: bool,
    /// Keys of the first list that are queued or in flight.
    initial_left: usize,
    /// Those that nobody has woken yet. One that has given up is still counted, which costs a wake-up for nothing.
    idle_consumers: usize,
    closed: bool,
}

pub(super) struct Slot<K> {
    pub(super) deltas: SmallVec<[Delta<K>; 1]>,
    pub(super) initial: bool,
}

impl<K> State<K> {
    fn push(&mut self, key: Key, delta: Delta<K>) {
        self.deltas += 1;
        match self.queue.get_mut(&key) {
            Some(slot) => slot.deltas.push(delta),
            None => self.queue.push(key, Slot { deltas: smallvec![delta], initial: false }),
        }
    }

    fn has_synced(&self) -> bool {
        self.populated && self.initial_left == 0
    }
}

impl<K> DeltaFifo<K> {
    /// Queues an `Added`. Like every write it never waits: see [`room`](Self::room).
    pub fn add(&self, object: K) {
        let (key, object) = self.admit(object);
        self.push(key, Delta::Added(object));
    }

    /// Queues an `Updated`.
    pub fn update(&self, object: K) {
        let (key, object) = self.admit(object);
        self.push(key, Delta::Updated(object));
    }

    /// Queues a `Deleted`, unless the key is unknown or already deleted. It takes the place of a queued
    /// tombstone, which knows less.
    pub fn delete(&self, final_state: K) {
        let (key, object) = self.admit(final_state);
        self.push_delete(key, object);
    }

    /// Queues each object as `Replaced`, then a tombstone for every other key that is queued, in flight or
    /// known.
    pub fn replace(&self, objects: impl IntoIterator<Item = K>) {
        let listed: Vec<(Key, Arc<K>)> = objects.into_iter().map(|object| self.admit(object)).collect();
        let present: KeyMap<()> = listed.iter().map(|(key, _)| (key.clone(), ())).collect();
        self.populate(|state| {
            let keys = self.keys_in(state);
            let missing = keys.iter().filter(|key| !present.contains_key(*key)).cloned().collect();
            self.push_list_in(state, listed, missing);
            keys
        });
    }

    /// Queues a `Sync` for each known object that is neither queued nor in flight.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let store = Indexer::<ConfigMap>::new();
    /// store.insert("default/flags", ConfigMap::default());
    /// let fifo = DeltaFifo::builder().known_objects(&store).build();
    /// fifo.resync();
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Sync);
    /// # }
    /// ```
    pub fn resync(&self) {
        let mut state = self.0.state.lock();
        let known = self.known_objects();
        let mut keys = known.keys();
        keys.retain(|key| state.queue.get(key).is_none() && !state.in_flight.contains_key(key));
        keys.sort_unstable();
        for key in keys {
            if let Some(object) = self.latest_in(&state, &key) {
                state.push(key, Delta::Sync(object));
            }
        }
        self.release(state);
    }

    /// Waits for the oldest key that is not in flight, and takes all of its deltas. Gives `None` once the
    /// queue is closed and empty.
    ///
    /// It is cancel-safe: a `pop` that is dropped before it is ready has taken nothing.
    pub async fn pop(&self) -> Option<Deltas<K>> {
        loop {
            let mut woken = pin!(self.0.poppable.notified());
            {
                let mut state = self.0.state.lock();
                if let Some(deltas) = self.take(&mut state) {
                    self.release(state);
                    return Some(deltas);
                }
                if state.closed && state.queue.len() == 0 {
                    return None;
                }
                // Under the lock, so that no wake-up falls between the look and the wait.
                woken.as_mut().enable();
                state.idle_consumers += 1;
            }
            woken.await;
        }
    }

    /// Like [`pop`](Self::pop), but gives `None` where that would wait.
    pub fn try_pop(&self) -> Option<Deltas<K>> {
        self.take(&mut self.0.state.lock())
    }

    /// Waits until the queue is below its limit, or closed. It is for producers of your own.
    pub async fn room(&self) {
        self.until(|state| !state.full || state.closed).await;
    }

    /// Whether every key of the first list has been popped and its [`Deltas`] dropped. As in client-go, a
    /// write that comes before any list makes this true at once.
    pub fn has_synced(&self) -> bool {
        self.0.state.lock().has_synced()
    }

    /// Waits until [`has_synced`](Self::has_synced).
    ///
    /// Of several Reflectors that feed one queue, only the first to list counts here.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let (store, fifo) = (Indexer::new(), DeltaFifo::builder().build());
    /// let _reflector = Reflector::<Pod>::builder(&cluster).spawn(&fifo);
    /// tokio::select! {
    ///     synced = fifo.synced() => synced?,
    ///     () = async { while let Some(deltas) = fifo.pop().await { store.apply(&deltas); } } => {}
    /// }
    /// assert_eq!(store.len(), 3);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the queue is closed before any list.
    pub async fn synced(&self) -> Result<(), Error> {
        let closed = || Error::new(ErrorKind::Stopped, "the queue was closed before its first list");
        self.until(|state| state.has_synced() || (state.closed && !state.populated)).await;
        self.has_synced().then_some(()).ok_or_else(closed)
    }

    /// Stops the Reflectors that feed the queue. Consumers get what is queued, and then `None`.
    pub fn close(&self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        self.release(state);
        self.0.changed.notify_waiters();
    }

    /// Whether [`close`](Self::close) was called.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().closed
    }

    /// The number of queued keys.
    pub fn len(&self) -> usize {
        self.0.state.lock().queue.len()
    }

    /// Whether no key is queued.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

// What a Reflector uses, and what the methods above have in common.
impl<K> DeltaFifo<K> {
    pub(super) fn new(options: DeltaFifoBuilder<K>) -> Self {
        let state = State {
            queue: KeyQueue::default(),
            in_flight: KeyMap::default(),
            deltas: 0,
            full: false,
            populated: false,
            initial_left: 0,
            idle_consumers: 0,
            closed: false,
        };
        Self(Arc::new(Shared {
            options,
            state: Mutex::new(state),
            poppable: Notify::new(),
            changed: Notify::new(),
        }))
    }

    /// Runs the user's functions, under no lock.
    pub(super) fn admit(&self, mut object: K) -> (Key, Arc<K>) {
        let key = (self.0.options.key)(&object);
        if let Some(transform) = &self.0.options.transform {
            transform(&mut object);
        }
        (key, Arc::new(object))
    }

    /// Queues a delta that is no delete.
    pub(super) fn push(&self, key: Key, delta: Delta<K>) {
        self.populate(|state| state.push(key, delta));
    }

    /// Queues a `Deleted` if the key exists, or in place of a queued tombstone, which knows less.
    pub(super) fn push_delete(&self, key: Key, final_state: Arc<K>) {
        self.populate(|state| {
            let deleted = Delta::Deleted(Gone::observed(key.clone(), final_state));
            let latest = self.latest_in(state, &key);
            let unused = if latest.is_some() {
                state.push(key, deleted);
                None
            } else if let Some(newest) = state.queue.get_mut(&key).and_then(|slot| slot.deltas.last_mut())
                && matches!(newest, Delta::Deleted(gone) if gone.is_tombstone())
            {
                Some(std::mem::replace(newest, deleted))
            } else {
                Some(deleted)
            };
            (latest, unused)
        });
    }

    /// Queues a tombstone if the key exists.
    pub(super) fn push_tombstone(&self, key: Key) {
        self.populate(|state| self.push_tombstone_in(state, key));
    }

    fn push_tombstone_in(&self, state: &mut State<K>, key: Key) {
        if let Some(last_known) = self.latest_in(state, &key) {
            state.push(key.clone(), Delta::Deleted(Gone::tombstone(key, last_known)));
        }
    }

    /// Queues a whole list, then a tombstone for each of the `missing` keys that still exists.
    pub(super) fn push_list(&self, listed: Vec<(Key, Arc<K>)>, missing: Vec<Key>) {
        self.populate(|state| self.push_list_in(state, listed, missing));
    }

    fn push_list_in(&self, state: &mut State<K>, listed: Vec<(Key, Arc<K>)>, mut missing: Vec<Key>) {
        let delta = if self.0.options.emit_replaced { Delta::Replaced } else { Delta::Sync };
        listed.into_iter().for_each(|(key, object)| state.push(key, delta(object)));
        missing.sort_unstable();
        missing.into_iter().for_each(|key| self.push_tombstone_in(state, key));
        if !state.populated {
            state.queue.slots_mut().for_each(|slot| slot.initial = true);
            state.initial_left = state.queue.len();
        }
    }

    pub(super) fn keys(&self) -> Keys<K> {
        self.keys_in(&self.0.state.lock())
    }

    fn keys_in(&self, state: &State<K>) -> Keys<K> {
        let pending = state.queue.keys().chain(state.in_flight.keys()).cloned().collect();
        Keys { pending, known: self.known_objects() }
    }

    /// The key's latest state.
    pub(super) fn latest(&self, key: &Key) -> Option<Arc<K>> {
        self.latest_in(&self.0.state.lock(), key)
    }

    /// Whether a producer should wait for [`room`](Self::room).
    pub(super) fn is_full(&self) -> bool {
        self.0.state.lock().full
    }

    /// Waits until the queue is closed.
    pub(super) async fn closed(&self) {
        self.until(|state| state.closed).await;
    }

    fn latest_in(&self, state: &State<K>, key: &Key) -> Option<Arc<K>> {
        if let Some(newest) = state.queue.get(key).and_then(|slot| slot.deltas.last()) {
            return newest.state().cloned();
        }
        if let Some(in_flight) = state.in_flight.get(key) {
            return in_flight.clone();
        }
        self.0.options.known_objects.as_ref()?.get(key.key_ref())
    }

    fn known_objects(&self) -> Table<K> {
        self.0.options.known_objects.as_ref().map_or_else(Table::new, |known| known.snapshot())
    }

    /// Makes a write. What that gives is dropped under no lock.
    fn populate<T>(&self, write: impl FnOnce(&mut State<K>) -> T) {
        let mut state = self.0.state.lock();
        let _released = write(&mut state);
        let first = !std::mem::replace(&mut state.populated, true);
        self.release(state);
        if first {
            self.0.changed.notify_waiters();
        }
    }

    /// Ends a change that may have filled the queue or made a key ready.
    fn release(&self, mut state: MutexGuard<'_, State<K>>) {
        state.full |= state.deltas >= self.0.options.limit;
        let closed = state.closed;
        // One is enough: whoever takes a key comes here too, and wakes the next.
        let wake = state.idle_consumers > 0 && state.queue.len() > 0;
        state.idle_consumers -= usize::from(wake);
        drop(state);
        if closed {
            self.0.poppable.notify_waiters();
        } else if wake {
            self.0.poppable.notify_one();
        }
    }

    fn take(&self, state: &mut State<K>) -> Option<Deltas<K>> {
        let (key, slot) = state.queue.pop_where(|key| !state.in_flight.contains_key(key))?;
        state.in_flight.insert(key.clone(), slot.deltas.last().and_then(Delta::state).cloned());
        state.deltas -= slot.deltas.len();
        if state.full && state.deltas <= self.0.options.limit / 2 {
            state.full = false;
            self.0.changed.notify_waiters();
        }
        if state.closed && state.queue.len() == 0 {
            self.0.poppable.notify_waiters();
        }
        Some(Deltas { before_first_list: !state.populated, fifo: self.clone(), key, slot })
    }

    #[cfg(test)]
    pub(super) fn is_locked(&self) -> bool {
        self.0.state.is_locked()
    }

    /// The key is no longer in flight.
    pub(super) fn end_pop(&self, key: &Key, was_initial: bool) {
        let mut state = self.0.state.lock();
        state.in_flight.remove(key);
        state.initial_left -= usize::from(was_initial);
        let synced_now = was_initial && state.initial_left == 0;
        self.release(state);
        if synced_now {
            self.0.changed.notify_waiters();
        }
    }

    async fn until(&self, holds: fn(&State<K>) -> bool) {
        loop {
            let woken = self.0.changed.notified();
            if holds(&self.0.state.lock()) {
                return;
            }
            woken.await;
        }
    }
}

impl<K> Clone for DeltaFifo<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for DeltaFifo<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifo").field("len", &self.len()).finish_non_exhaustive()
    }
}
