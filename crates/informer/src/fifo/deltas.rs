//! A queue of keys, each with all of its deltas.
//!
//! No lock is held while a consumer works, so the known objects can lag behind what was popped. A key's
//! *latest state* closes that gap: its newest queued delta, else its newest in-flight delta, else the
//! known object. Delete and Replace go by that state.

use std::fmt;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::{SmallVec, smallvec};
use tokio::sync::Notify;

use crate::event::{Delta, Gone};
use crate::key::queue::KeyQueue;
use crate::key::{AsKey, Key, KeyMap};
use crate::store::Store;

/// How a [`DeltaFifo`] behaves.
pub struct FifoOptions<K> {
    /// What the consumer has already taken in.
    pub known_objects: Option<Arc<Store<K>>>,
    /// Whether a list's deltas are `Replaced`, not `Sync`.
    pub emit_replaced: bool,
    /// The number of queued deltas at which the queue is full.
    pub limit: usize,
}

/// The deltas that a producer has written and no consumer has taken, by key.
pub struct DeltaFifo<K> {
    options: FifoOptions<K>,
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

struct Slot<K> {
    deltas: SmallVec<[Delta<K>; 1]>,
    initial: bool,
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
    /// An empty queue.
    pub fn new(options: FifoOptions<K>) -> Arc<Self> {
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
        Arc::new(Self { options, state: Mutex::new(state), poppable: Notify::new(), changed: Notify::new() })
    }

    /// Queues an `Added`.
    pub fn add(&self, key: Key, object: Arc<K>) {
        self.populate(|state| state.push(key, Delta::Added(object)));
    }

    /// Queues an `Updated`.
    pub fn update(&self, key: Key, object: Arc<K>) {
        self.populate(|state| state.push(key, Delta::Updated(object)));
    }

    /// Queues a `Deleted` if the key exists, or in place of a queued tombstone, which knows less.
    pub fn delete(&self, key: Key, final_state: Arc<K>) {
        self.populate(|state| {
            let deleted = Delta::Deleted(Gone::observed(key.clone(), final_state));
            if self.latest_in(state, &key).is_some() {
                state.push(key, deleted);
            } else if let Some(newest) = state.queue.get_mut(&key).and_then(|slot| slot.deltas.last_mut())
                && matches!(newest, Delta::Deleted(gone) if gone.is_tombstone())
            {
                *newest = deleted;
            }
        });
    }

    /// Queues a tombstone if the key exists.
    pub fn bury(&self, key: Key) {
        self.populate(|state| {
            if let Some(last_known) = self.latest_in(state, &key) {
                state.push(key.clone(), Delta::Deleted(Gone::tombstone(key, last_known)));
            }
        });
    }

    /// Queues a whole list, then a tombstone for each other key that exists and is not `spared`.
    pub fn replace(&self, listed: Vec<(Key, Arc<K>)>, spared: impl Fn(&Key, &K) -> bool) {
        let present: KeyMap<()> = listed.iter().map(|(key, _)| (key.clone(), ())).collect();
        let delta = if self.options.emit_replaced { Delta::Replaced } else { Delta::Sync };
        self.populate(|state| {
            let known = self.known_keys();
            let candidates = state.queue.keys().chain(state.in_flight.keys()).chain(&known);
            let mut missing: Vec<Key> =
                candidates.filter(|key| !present.contains_key(*key)).cloned().collect();
            missing.sort_unstable();
            missing.dedup();

            for (key, object) in listed {
                state.push(key, delta(object));
            }
            for key in missing {
                if let Some(last_known) = self.latest_in(state, &key).filter(|object| !spared(&key, object)) {
                    state.push(key.clone(), Delta::Deleted(Gone::tombstone(key, last_known)));
                }
            }
            if !state.populated {
                state.queue.slots_mut().for_each(|slot| slot.initial = true);
                state.initial_left = state.queue.len();
            }
        });
    }

    /// Queues a `Sync` for each known object that is neither queued nor in flight.
    pub fn resync(&self) {
        let mut state = self.state.lock();
        let mut keys = self.known_keys();
        keys.retain(|key| state.queue.get(key).is_none() && !state.in_flight.contains_key(key));
        keys.sort_unstable();
        for key in keys {
            if let Some(object) = self.latest_in(&state, &key) {
                state.push(key, Delta::Sync(object));
            }
        }
        self.release(state);
    }

    /// The key's latest state.
    pub fn latest(&self, key: &Key) -> Option<Arc<K>> {
        self.latest_in(&self.state.lock(), key)
    }

    fn latest_in(&self, state: &State<K>, key: &Key) -> Option<Arc<K>> {
        if let Some(newest) = state.queue.get(key).and_then(|slot| slot.deltas.last()) {
            return newest.state().cloned();
        }
        if let Some(in_flight) = state.in_flight.get(key) {
            return in_flight.clone();
        }
        self.options.known_objects.as_ref()?.get(key.key_ref())
    }

    fn known_keys(&self) -> Vec<Key> {
        self.options.known_objects.as_ref().map(|known| known.snapshot().keys()).unwrap_or_default()
    }

    fn populate(&self, write: impl FnOnce(&mut State<K>)) {
        let mut state = self.state.lock();
        write(&mut state);
        let first = !std::mem::replace(&mut state.populated, true);
        self.release(state);
        if first {
            self.changed.notify_waiters();
        }
    }

    /// Ends a change that may have filled the queue or made a key ready.
    fn release(&self, mut state: MutexGuard<'_, State<K>>) {
        state.full |= state.deltas >= self.options.limit;
        let closed = state.closed;
        // One is enough: whoever takes a key comes here too, and wakes the next.
        let wake = state.idle_consumers > 0 && state.queue.len() > 0;
        state.idle_consumers -= usize::from(wake);
        drop(state);
        if closed {
            self.poppable.notify_waiters();
        } else if wake {
            self.poppable.notify_one();
        }
    }

    /// Waits for the oldest key that is not in flight. `None` once the queue is closed and empty.
    pub async fn pop(self: &Arc<Self>) -> Option<Deltas<K>> {
        loop {
            let mut woken = pin!(self.poppable.notified());
            {
                let mut state = self.state.lock();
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

    /// The oldest key that is not in flight, if there is one now.
    pub fn try_pop(self: &Arc<Self>) -> Option<Deltas<K>> {
        self.take(&mut self.state.lock())
    }

    fn take(self: &Arc<Self>, state: &mut State<K>) -> Option<Deltas<K>> {
        let (key, slot) = state.queue.pop_where(|key| !state.in_flight.contains_key(key))?;
        state.in_flight.insert(key.clone(), slot.deltas.last().and_then(Delta::state).cloned());
        state.deltas -= slot.deltas.len();
        if state.full && state.deltas <= self.options.limit / 2 {
            state.full = false;
            self.changed.notify_waiters();
        }
        if state.closed && state.queue.len() == 0 {
            self.poppable.notify_waiters();
        }
        Some(Deltas { before_first_list: !state.populated, fifo: self.clone(), key, slot })
    }

    /// Lets consumers end once the queue is empty.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.release(state);
        self.changed.notify_waiters();
    }

    /// The number of queued keys.
    pub fn len(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// Whether no key is queued.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a producer should wait for [`room`](Self::room).
    pub fn is_full(&self) -> bool {
        self.state.lock().full
    }

    /// Whether [`close`](Self::close) was called.
    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Whether every key of the first list has been popped and its guard dropped.
    pub fn has_synced(&self) -> bool {
        self.state.lock().has_synced()
    }

    /// Waits until the queue is not full, or is closed.
    pub async fn room(&self) {
        self.until(|state| !state.full || state.closed).await;
    }

    /// Waits until the queue has synced, or never will, and says which.
    pub async fn synced(&self) -> bool {
        self.until(|state| state.has_synced() || (state.closed && !state.populated)).await;
        self.has_synced()
    }

    /// Waits until the queue is closed.
    pub async fn closed(&self) {
        self.until(|state| state.closed).await;
    }

    async fn until(&self, holds: fn(&State<K>) -> bool) {
        loop {
            let woken = self.changed.notified();
            if holds(&self.state.lock()) {
                return;
            }
            woken.await;
        }
    }
}

/// One Pop: all of one key's deltas, oldest first, and never none. It dereferences to a slice.
///
/// The key is *in flight* until this is dropped, and is not popped again meanwhile. Apply the deltas to
/// the known objects before dropping it. It holds no lock, so it may be kept across an `.await` or sent
/// to another task.
#[must_use = "dropping the deltas marks them as handled"]
pub struct Deltas<K> {
    fifo: Arc<DeltaFifo<K>>,
    key: Key,
    slot: Slot<K>,
    before_first_list: bool,
}

impl<K> Deltas<K> {
    /// The key that the deltas belong to.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The first of the deltas.
    pub fn oldest(&self) -> &Delta<K> {
        &self[0]
    }

    /// The last of the deltas, which is all that most consumers need.
    pub fn newest(&self) -> &Delta<K> {
        &self[self.len() - 1]
    }

    /// Whether this Pop belongs to the first list: client-go's `isInInitialList`.
    pub fn is_initial(&self) -> bool {
        self.slot.initial || self.before_first_list
    }
}

impl<K> Deref for Deltas<K> {
    type Target = [Delta<K>];

    fn deref(&self) -> &[Delta<K>] {
        &self.slot.deltas
    }
}

impl<'a, K> IntoIterator for &'a Deltas<K> {
    type Item = &'a Delta<K>;
    type IntoIter = std::slice::Iter<'a, Delta<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: fmt::Debug> fmt::Debug for Deltas<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deltas").field("key", &self.key).field("deltas", &self.slot.deltas).finish()
    }
}

impl<K> Drop for Deltas<K> {
    fn drop(&mut self) {
        let mut state = self.fifo.state.lock();
        state.in_flight.remove(&self.key);
        state.initial_left -= usize::from(self.slot.initial);
        let synced_now = self.slot.initial && state.initial_left == 0;
        self.fifo.release(state);
        if synced_now {
            self.fifo.changed.notify_waiters();
        }
    }
}
