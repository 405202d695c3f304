//! One subscriber's backlog: a queue of keys, each with only its first and last state.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::delta::Gone;
use crate::event::Event;
use crate::item::Item;
use crate::key::Key;
use crate::key_queue::KeyQueue;
use crate::store::Store;
use crate::tables::{Action, Change, Tables};

/// What a subscriber has yet to hear about one key.
struct Slot<K> {
    /// The delete of the object that the subscriber knows. It goes out before `new`.
    /// Boxed, because a list puts a slot for every object in every backlog.
    gone: Option<Box<Departure<K>>>,
    /// The state that the subscriber knows, while that object exists.
    old: Option<Item<K>>,
    new: Option<Item<K>>,
    resync: bool,
    /// Queued before the store synced, so due before the marker.
    initial: bool,
}

struct Departure<K> {
    last_known: Item<K>,
    tombstone: bool,
    /// The state that the subscriber knows, where it is to hear of the update from that first.
    updated_from: Option<Item<K>>,
}

#[derive(PartialEq)]
enum Marker {
    NotYet,
    Due,
    Sent,
}

pub(crate) struct Backlog<K> {
    queue: KeyQueue<Slot<K>>,
    marker: Marker,
    fleeting: bool,
    waker: Option<Waker>,
}

impl<K> Backlog<K> {
    /// The backlog of a new subscriber: everything in `tables`.
    pub(crate) fn new(tables: &Tables<K>) -> Self {
        let mut backlog =
            Self { queue: KeyQueue::default(), marker: Marker::NotYet, fleeting: false, waker: None };
        for (key, item) in tables.sorted_items() {
            backlog.enqueue(key, None, item, false);
        }
        backlog.take_in(&[], tables.is_synced());
        backlog
    }

    /// Merges changes that the store has applied. Gives the waker to call once the lock is released.
    pub(crate) fn take_in(&mut self, changes: &[Change<K>], synced: bool) -> Option<Waker> {
        for Change { key, action, old, .. } in changes {
            match (action, old) {
                (Action::Put(new, _), _) => self.put(key, old, new),
                (Action::Remove(final_state), Some(old)) => {
                    let last_known = final_state.as_ref().unwrap_or(old).clone();
                    let tombstone = final_state.is_none();
                    self.remove(key, Departure { last_known, tombstone, updated_from: None });
                }
                (Action::Remove(_), None) | (Action::SetAside(_), _) => {}
            }
        }
        if synced && self.marker == Marker::NotYet {
            self.marker = Marker::Due;
        }
        self.waker.take()
    }

    /// Repeats each object about which nothing is pending.
    pub(crate) fn resync(&mut self, tables: &Tables<K>) {
        for (key, item) in tables.sorted_items() {
            if self.queue.get(key).is_none() {
                self.enqueue(key, Some(item.clone()), item, true);
            }
        }
    }

    fn enqueue(&mut self, key: &Key, old: Option<Item<K>>, new: &Item<K>, resync: bool) {
        let initial = self.marker == Marker::NotYet;
        self.queue.push(key.clone(), Slot { gone: None, old, new: Some(new.clone()), resync, initial });
    }

    fn put(&mut self, key: &Key, old: &Option<Item<K>>, new: &Item<K>) {
        match self.queue.get_mut(key) {
            Some(slot) => (slot.new, slot.resync) = (Some(new.clone()), false),
            None => self.enqueue(key, old.clone(), new, false),
        }
    }

    fn remove(&mut self, key: &Key, departure: Departure<K>) {
        let Some(slot) = self.queue.get_mut(key) else {
            let initial = self.marker == Marker::NotYet;
            let slot = Slot { gone: Some(Box::new(departure)), old: None, new: None, resync: false, initial };
            return self.queue.push(key.clone(), slot);
        };
        slot.new = None;
        if let Some(old) = slot.old.take() {
            slot.gone = Some(Box::new(Departure { updated_from: self.fleeting.then_some(old), ..departure }));
        } else if self.fleeting {
            slot.gone.get_or_insert_with(|| Box::new(departure));
        } else if slot.gone.is_none() {
            // The subscriber never heard of this object, so the add and the delete cancel.
            self.queue.remove(key);
        }
    }
}

/// The reading end of a backlog. Dropping it unsubscribes.
pub struct Subscriber<K> {
    pub(crate) store: Arc<Store<K>>,
    pub(crate) backlog: Arc<Mutex<Backlog<K>>>,
}

impl<K> Subscriber<K> {
    /// The next event.
    pub fn poll(&self, context: &mut Context<'_>) -> Poll<Event<K>> {
        let mut backlog = self.backlog.lock();
        if backlog.marker == Marker::Due && !backlog.queue.front().is_some_and(|slot| slot.initial) {
            backlog.marker = Marker::Sent;
            return Poll::Ready(Event::Synced);
        }
        let Some((key, mut slot)) = backlog.queue.pop() else {
            backlog.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        if let Some(gone) = &mut slot.gone
            && let Some(old) = gone.updated_from.take()
        {
            let new = gone.last_known.clone();
            backlog.queue.push_front(key, slot);
            drop(backlog);
            return Poll::Ready(Event::updated(old.into_object(), new.into_object()));
        }
        if let Some(Departure { last_known, tombstone, .. }) = slot.gone.take().map(|gone| *gone) {
            if slot.new.is_some() {
                backlog.queue.push_front(key.clone(), slot);
            }
            drop(backlog);
            let gone = if tombstone { Gone::tombstone } else { Gone::observed };
            return Poll::Ready(Event::Deleted(gone(key, last_known.into_object())));
        }
        drop(backlog);
        let new = slot.new.expect("a slot holds a delete or a state").into_object();
        Poll::Ready(match slot.old {
            None => Event::Added(new),
            Some(_) if slot.resync => Event::resynced(new),
            Some(old) => Event::updated(old.into_object(), new),
        })
    }

    /// From now on a delete swallows nothing: an unread add leaves its delete, and an unread update stays.
    /// The backlog is then bounded only by the keys that came and went, so read it eagerly.
    pub fn keep_fleeting_states(&self) {
        self.backlog.lock().fleeting = true;
    }

    /// Queues every object again. Call it from the task that polls: it wakes nobody.
    pub fn resync(&self) {
        self.store.between_writes(|tables| self.backlog.lock().resync(tables));
    }

    /// The number of keys with something to deliver.
    pub fn backlog(&self) -> usize {
        self.backlog.lock().queue.len()
    }

    /// Reads [`backlog`](Self::backlog) from elsewhere, and gives `None` once this subscriber is gone.
    pub fn backlog_gauge(&self) -> impl Fn() -> Option<usize> + use<K> {
        let backlog = Arc::downgrade(&self.backlog);
        move || Some(backlog.upgrade()?.lock().queue.len())
    }
}

impl<K> Drop for Subscriber<K> {
    fn drop(&mut self) {
        self.store.unsubscribe(&self.backlog);
    }
}
