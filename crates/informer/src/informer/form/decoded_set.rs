//! Which packed objects are kept decoded as well.
//!
//! - The *recent* ones are a fixed number of the last to be decoded. One that has been read again gets a second chance.
//! - A *hot* one has had to be decoded for a reader twice within a period or two, or once for `list()`, whose caller holds
//!   them all anyway. It stays until a whole period passes without a read.
//!
//! So one pass over the store leaves little behind, and a program that reads everything often decodes it once or twice.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::coop::yield_if_due;
use crate::table::Purpose;

pub(super) const PERIOD: Duration = Duration::from_secs(60);

/// How much a store keeps decoded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Budget {
    /// A store of up to this many bytes on the wire packs nothing. Decoded, they take about four times as much.
    pub(crate) small_store: usize,
    pub(crate) recent: usize,
    pub(crate) keeps_hot: bool,
}

impl Budget {
    pub(crate) const DEFAULT: Self = Self { small_store: 256 << 10, recent: 64, keeps_hot: true };
    /// It keeps no hot objects, and so needs more recent ones.
    pub(crate) const PACKED: Self = Self::of_only(256);

    pub(crate) const fn of_only(recent: usize) -> Self {
        Self { small_store: 0, recent, keeps_hot: false }
    }
}

/// A packed body's place for its object.
pub(super) struct Slot<K>(Mutex<SlotState<K>>);

struct SlotState<K> {
    /// While there is one, its body is in one of the set's two lists.
    object: Option<Arc<K>>,
    was_read: bool,
    /// The period in which it was last decoded for a reader.
    decoded_in: Option<u32>,
}

impl<K> Default for Slot<K> {
    fn default() -> Self {
        Self(Mutex::new(SlotState { object: None, was_read: false, decoded_in: None }))
    }
}

impl<K> Slot<K> {
    #[inline]
    pub(super) fn read(&self) -> Option<Arc<K>> {
        let mut slot = self.0.lock();
        slot.was_read = true;
        slot.object.clone()
    }
}

pub(super) trait HasSlot {
    type Object;
    fn slot(&self) -> &Slot<Self::Object>;
}

/// Lets go of the body's object, unless that has been read since the last call. Says whether it stays.
fn keep_if_read(body: &Weak<impl HasSlot>) -> bool {
    let Some(body) = body.upgrade() else { return false };
    let mut slot = body.slot().0.lock();
    let unread = if std::mem::take(&mut slot.was_read) { None } else { slot.object.take() };
    // The object's `Drop` is the user's.
    drop(slot);
    unread.is_none()
}

/// It keeps no body alive, so an object is freed as soon as the store and its readers are done with that version.
pub(super) struct DecodedSet<B> {
    pub(super) budget: Budget,
    recent: Mutex<VecDeque<Weak<B>>>,
    hot: Mutex<Vec<Weak<B>>>,
    period: AtomicU32,
}

impl<B: HasSlot> DecodedSet<B> {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, recent: Mutex::default(), hot: Mutex::default(), period: AtomicU32::new(0) }
    }

    /// Takes in an object that has just been decoded. Gives it back, or the one that another thread has made meanwhile.
    pub(super) fn add(&self, body: &Arc<B>, object: Arc<B::Object>, purpose: Purpose) -> Arc<B::Object> {
        if purpose == Purpose::Once {
            return object;
        }
        let (now, mut slot) = (self.period.load(Ordering::Relaxed), body.slot().0.lock());
        if let Some(other) = &slot.object {
            return other.clone();
        }
        let is_hot = self.budget.keeps_hot
            && match purpose {
                Purpose::Once | Purpose::Passing => false,
                Purpose::Read => slot.decoded_in.replace(now).is_some_and(|then| now <= then + 1),
                Purpose::ListAll => true,
            };
        (slot.object, slot.was_read) = (Some(object.clone()), is_hot);
        drop(slot);
        match is_hot {
            true => self.hot.lock().push(Arc::downgrade(body)),
            false => self.add_recent(Arc::downgrade(body)),
        }
        object
    }

    fn add_recent(&self, body: Weak<B>) {
        let exchange = |newest: Weak<B>| {
            let mut recent = self.recent.lock();
            recent.push_back(newest);
            if recent.len() > self.budget.recent { recent.pop_front() } else { None }
        };
        let mut oldest = exchange(body);
        while let Some(staying) = oldest.filter(keep_if_read) {
            oldest = exchange(staying);
        }
    }

    /// It never ends.
    pub(super) async fn let_go_of_the_unread(&self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.period.fetch_add(1, Ordering::Relaxed);
            let hot = std::mem::take(&mut *self.hot.lock());
            for body in hot {
                if keep_if_read(&body) {
                    self.hot.lock().push(body);
                }
                yield_if_due().await;
            }
        }
    }
}
