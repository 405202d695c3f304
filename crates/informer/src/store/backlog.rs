//! What one subscriber has yet to hear: a queue of keys, each with its changes.
//!
//! Anything as large as the store is handed over in one step and lies in an inbox: the first objects, a list, a
//! resync, a closed namespace. It is absorbed into the queue a little at a time, by the subscriber before it reads
//! on, and by writers for a subscriber that does not read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use crate::key::Key;
use crate::key::queue::KeyQueue;
use crate::table::part::{Part, Written};
use crate::table::rows::RowSet;
use crate::table::walk::Walk;
use crate::table::{Body, Change, Table};

/// The changes that are absorbed under one hold of the backlog's lock.
const STEP: usize = 64;
/// A reader of every change that has this many waiting behind others of the same key is too far behind.
const MOST_SUPERSEDED: usize = 4096;

/// What a store hands to a backlog. The flags say whether the store is synced afterwards.
pub(super) enum Delivery<'a, K> {
    /// These are taken out.
    Few(&'a mut Written<K>, &'a mut Released<K>),
    List(&'a [Arc<Vec<Change<K>>>], bool),
    Closed(&'a Part<K>, bool),
    Resync(&'a Table<K>),
}

/// What a backlog has let go of. An object's `Drop` is the user's, so keep this until no lock is held.
pub(super) struct Released<K> {
    bodies: SmallVec<[Body<K>; 4]>,
    lists: Vec<Arc<Vec<Change<K>>>>,
}

impl<K> Default for Released<K> {
    #[inline]
    fn default() -> Self {
        Self { bodies: SmallVec::new(), lists: Vec::new() }
    }
}

impl<K> Released<K> {
    #[inline]
    fn add(&mut self, body: Option<Body<K>>) {
        if let Some(body) = body {
            self.bodies.push(body);
        }
    }

    #[inline]
    fn add_change(&mut self, Change { old, new, final_state, .. }: Change<K>) {
        self.add(old);
        self.add(new);
        self.add(final_state.map(|body| *body));
    }
}

/// Why a key's changes are being told. Later ones may have joined the first, which this is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// They were queued before the store had synced, or before the subscriber came.
    Initial,
    /// Nothing has changed: it is the subscriber's resync.
    Resync,
    /// They happened.
    Watch,
}

/// What a backlog gives.
pub(crate) enum Changes<K> {
    /// One key's, oldest first.
    Of(SmallVec<[Change<K>; 1]>, Origin),
    /// The initial objects are all told.
    Synced,
    /// Nothing yet, and a step of work has been done. Ask again.
    Busy,
}

/// Tells whether a reader of every change may have been spared a state that someone read from the store.
///
/// It counts up when merging begins and when it ends. Only a state that arrives and is replaced in between is lost.
/// Each stream needs a clock of its own.
#[derive(Clone, Default)]
pub(crate) struct MergeClock(Arc<AtomicU64>);

impl MergeClock {
    /// The time, to ask about later.
    pub(crate) fn now(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    /// Whether there has been merging at any moment since then.
    pub(crate) fn has_merged_since(&self, then: u64) -> bool {
        then % 2 == 1 || self.now() != then
    }
}

enum Batch<K> {
    One(Change<K>),
    List(Arc<Vec<Change<K>>>, usize),
    Objects(Box<Walk<K>>, Told),
    Synced,
}

/// What is said of each object of a walk.
#[derive(Clone, Copy, PartialEq)]
enum Told {
    Added,
    Repeated,
    Deleted,
}

struct Slot<K> {
    changes: SmallVec<[Change<K>; 1]>,
    /// The merge clock's time when the last of them was written.
    written: u64,
    /// Queued before the store synced, so due before the marker.
    initial: bool,
    resync: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Marker {
    NotYet,
    InInbox,
    Due,
    Sent,
}

pub(super) struct Backlog<K> {
    /// Each with the merge clock's time when it was written.
    inbox: VecDeque<(Batch<K>, u64)>,
    /// The initial objects that are still to be told, ahead of the queue. A slot would take four times the room.
    first: BTreeMap<Key, Body<K>>,
    queue: KeyQueue<Slot<K>, 8>,
    /// Set for a reader of every change. Without it a key has only its net change.
    every_change: Option<MergeClock>,
    /// The changes in the queue beyond each key's first.
    superseded: usize,
    /// The slots in the queue that are resyncs.
    resyncs: usize,
    marker: Marker,
    waker: Option<Waker>,
}

impl<K> Backlog<K> {
    /// The backlog of a new subscriber: everything in `table`.
    pub(super) fn new(table: &Table<K>, every_change: Option<MergeClock>) -> Self {
        let (inbox, first, queue) = Default::default();
        let mut backlog = Self {
            inbox,
            first,
            queue,
            every_change,
            superseded: 0,
            resyncs: 0,
            marker: Marker::NotYet,
            waker: None,
        };
        backlog.post_objects(table.parts().iter().map(|(_, part)| part), Told::Added);
        // A controller goes on with the namespaces that it has, and their changes must not pass for first objects.
        backlog.post_marker(table.is_synced() || backlog.every_change.is_some());
        backlog
    }

    #[inline]
    pub(super) fn deliver(backlog: &Mutex<Self>, delivery: Delivery<'_, K>) {
        let waker = backlog.lock().receive(delivery);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    #[inline]
    fn receive(&mut self, delivery: Delivery<'_, K>) -> Option<Waker> {
        match delivery {
            Delivery::Few(changes, released) if self.inbox.is_empty() => {
                let written = self.time();
                changes.drain(..).for_each(|change| self.enqueue(change, written, released));
            }
            Delivery::Few(changes, released) => {
                changes.drain(..).for_each(|change| self.post(Batch::One(change)));
                // Far more goes out of the inbox than came in, so it empties even if nobody reads.
                self.absorb(released);
            }
            Delivery::List(chunks, synced) => {
                chunks.iter().for_each(|changes| self.post(Batch::List(changes.clone(), 0)));
                self.post_marker(synced);
            }
            Delivery::Closed(part, synced) => {
                self.post_objects([part], Told::Deleted);
                self.post_marker(synced);
            }
            Delivery::Resync(table) => {
                if !self.is_in_resync() {
                    self.post_objects(table.parts().iter().map(|(_, part)| part), Told::Repeated);
                }
            }
        }
        self.begin_merging();
        self.waker.take()
    }

    /// Nothing is told while a resync is taken in. So one at each period would starve a reader that needs longer for it.
    fn is_in_resync(&self) -> bool {
        self.resyncs > 0
            || self.inbox.iter().any(|(batch, _)| matches!(batch, Batch::Objects(_, Told::Repeated)))
    }

    fn post(&mut self, batch: Batch<K>) {
        self.inbox.push_back((batch, self.time()));
    }

    fn post_objects<'a>(&mut self, parts: impl IntoIterator<Item = &'a Part<K>>, told: Told)
    where
        K: 'a,
    {
        let walk = Walk::new(parts, RowSet::default());
        if walk.len() > 0 {
            self.post(Batch::Objects(Box::new(walk), told));
        }
    }

    fn post_marker(&mut self, synced: bool) {
        if synced && self.marker == Marker::NotYet {
            self.marker = Marker::InInbox;
            self.post(Batch::Synced);
        }
    }

    /// Does a step of the inbox's work, and says whether there was any.
    pub(super) fn absorb_some(backlog: &Mutex<Self>) -> bool {
        let mut released = Released::default();
        let mut backlog = backlog.lock();
        backlog.absorb(&mut released)
    }

    fn absorb(&mut self, released: &mut Released<K>) -> bool {
        let had_work = !self.inbox.is_empty();
        for _ in 0..STEP {
            let Some((mut batch, written)) = self.inbox.pop_front() else {
                self.inbox.shrink_to(4);
                break;
            };
            let (change, told) = match batch {
                Batch::Synced => {
                    self.marker = Marker::Due;
                    continue;
                }
                Batch::One(change) => {
                    self.enqueue(change, written, released);
                    continue;
                }
                Batch::List(ref changes, ref mut next) => {
                    let Some(change) = changes.get(*next) else {
                        released.lists.push(changes.clone());
                        continue;
                    };
                    *next += 1;
                    (change.clone(), None)
                }
                Batch::Objects(ref mut walk, told) => {
                    if walk.sort_some() {
                        let is_small = walk.len() <= STEP;
                        self.inbox.push_front((batch, written));
                        if is_small { continue } else { break }
                    }
                    let Some((key, body)) = walk.next() else { continue };
                    let (old, new) = (told != Told::Added, told != Told::Deleted);
                    (Change::new(key, old.then(|| body.clone()), new.then_some(body)), Some(told))
                }
            };
            self.inbox.push_front((batch, written));
            if told != Some(Told::Repeated) {
                self.enqueue(change, written, released);
            } else if self.has(&change.key) {
                released.add_change(change);
            } else if let Some(change) = self.as_told(change, true, released) {
                self.open_slot(change, written, true);
            }
        }
        had_work
    }

    /// The part of a change that concerns this reader.
    #[inline]
    fn as_told(&self, mut change: Change<K>, resync: bool, released: &mut Released<K>) -> Option<Change<K>> {
        let is_plain = |body: &Option<Body<K>>| !matches!(body, Some(Body::Unreadable(_)));
        if self.every_change.is_some() || (is_plain(&change.old) && is_plain(&change.new)) {
            return Some(change);
        }
        released.add_change(change.clone());
        let last_good = |body: &Option<Body<K>>| body.as_ref().and_then(Body::last_good).cloned();
        (change.old, change.new) = (last_good(&change.old), last_good(&change.new));
        match (&change.old, &change.new) {
            (None, None) => None,
            (Some(old), Some(new)) if old.reads_as(new) && !resync => None,
            _ => Some(change),
        }
    }

    #[inline]
    fn open_slot(&mut self, change: Change<K>, written: u64, resync: bool) {
        let initial = self.marker < Marker::Due;
        self.resyncs += usize::from(resync);
        match change {
            Change { key, old: None, new: Some(body), .. } if initial => drop(self.first.insert(key, body)),
            _ => self
                .queue
                .push(change.key.clone(), Slot { changes: smallvec![change], written, initial, resync }),
        }
    }

    #[inline]
    fn enqueue(&mut self, change: Change<K>, written: u64, released: &mut Released<K>) {
        let Some(mut change) = self.as_told(change, false, released) else { return };
        let (net, now) = (self.every_change.is_none(), self.time());
        if let Some((key, body)) = self.first.remove_entry(&change.key) {
            if net {
                self.first.extend(change.new.take().map(|new| (key, new)));
                released.add(Some(body));
                return released.add_change(change);
            }
            let changes = smallvec![Change::new(key.clone(), None, Some(body))];
            self.queue.push_front(key, Slot { changes, written: 0, initial: true, resync: false });
        }
        let Some(slot) = self.queue.get_mut(&change.key) else {
            return self.open_slot(change, written, false);
        };
        let merges = net || (now % 2 == 1 && slot.written == now && !slot.resync);
        let (before, was_resync) = (slot.changes.len(), std::mem::take(&mut slot.resync));
        self.resyncs -= usize::from(was_resync);
        slot.written = written;
        // A delete stays, so that what follows it is the add of another object.
        let merges = merges && slot.changes.last().is_some_and(|last| last.new.is_some());
        if merges && let Some(mut last) = slot.changes.pop() {
            // A tombstone carries the newest state, and every other change the one that the reader knows.
            if !net || change.new.is_some() || last.old.is_none() {
                std::mem::swap(&mut change.old, &mut last.old);
            }
            released.add_change(last);
        } else if was_resync {
            // A resync that a filter cannot judge must still get through.
            released.add(slot.changes[0].old.take());
        }
        let remains = change.old.is_some() || change.new.is_some();
        let after = slot.changes.len() + usize::from(remains);
        self.superseded = self.superseded + after.max(1) - before;
        if remains {
            return slot.changes.push(change);
        }
        released.add(change.final_state.map(|body| *body));
        if after == 0 {
            self.queue.remove(&change.key);
        } else {
            // Whatever came before it was not written now, and so must not be merged away.
            slot.written = 0;
        }
    }

    #[inline]
    fn time(&self) -> u64 {
        self.every_change.as_ref().map_or(0, MergeClock::now)
    }

    /// Only between two writes. A state that is in the table and not yet stamped may have been read already, by
    /// someone who has since asked the clock, so it must not get the new time.
    #[inline]
    fn begin_merging(&self) {
        if self.superseded > MOST_SUPERSEDED {
            self.set_merging(true);
        }
    }

    #[inline]
    fn end_merging(&self) {
        if self.superseded <= MOST_SUPERSEDED / 2 {
            self.set_merging(false);
        }
    }

    #[inline]
    fn set_merging(&self, merging: bool) {
        if let Some(clock) = self.every_change.as_ref().filter(|clock| (clock.now() % 2 == 1) != merging) {
            clock.0.fetch_add(1, Ordering::SeqCst);
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, context: &mut Context<'_>, released: &mut Released<K>) -> Poll<Changes<K>> {
        if !self.inbox.is_empty() && self.absorb(released) && !self.inbox.is_empty() {
            return Poll::Ready(Changes::Busy);
        }
        if let Some((key, body)) = self.first.pop_first() {
            let add = Change { key, old: None, new: Some(body), final_state: None };
            return Poll::Ready(Changes::Of(smallvec![add], Origin::Initial));
        }
        if self.marker == Marker::Due && !self.queue.front().is_some_and(|slot| slot.initial) {
            self.marker = Marker::Sent;
            return Poll::Ready(Changes::Synced);
        }
        let Some((key, mut slot)) = self.queue.pop() else {
            self.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        let origin = match slot {
            Slot { resync: true, .. } => Origin::Resync,
            Slot { initial: true, .. } => Origin::Initial,
            _ => Origin::Watch,
        };
        self.superseded -= slot.changes.len() - 1;
        self.resyncs -= usize::from(slot.resync);
        if self.every_change.is_none() && slot.changes.len() > 1 {
            // The add after a delete goes on merging until it is read.
            let delete = slot.changes.remove(0);
            self.queue.push_front(key, slot);
            return Poll::Ready(Changes::Of(smallvec![delete], origin));
        }
        self.end_merging();
        Poll::Ready(Changes::Of(slot.changes, origin))
    }

    /// Whether a change of this key is in the queue.
    pub(super) fn has(&self, key: &Key) -> bool {
        self.queue.get(key).is_some() || self.first.contains_key(key)
    }

    /// The number of keys with something to deliver. What is still in the inbox may count twice.
    pub(super) fn len(&self) -> usize {
        let unabsorbed = |(batch, _): &(Batch<K>, u64)| match batch {
            Batch::One(_) => 1,
            Batch::List(changes, next) => changes.len() - next,
            Batch::Objects(walk, _) => walk.len(),
            Batch::Synced => 0,
        };
        self.first.len() + self.queue.len() + self.inbox.iter().map(unabsorbed).sum::<usize>()
    }
}
