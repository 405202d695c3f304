//! The work queue, with what a controller knows about why each key is in it.
//!
//! The queue holds bare keys. Two rules need more:
//!
//! - An object's absence counts without a request only if the primary's watch showed it leave. That proof serves
//!   one reconcile, with its retries and requeues. A later wake-up may be about a successor that is still on its way.
//! - The event of a failed reconcile's own write must not cut its backoff short. The event may come before the note,
//!   so events for a key in work are put off, and judged when the work ends. A write that changes nothing is answered
//!   with the current version, which may be someone else's. So after a failure whose writes had no echo, what looks
//!   like one is let through. That cannot loop, since the failure after it is judged as usual.
//!
//! A key has a record only while it is queued, in work, or waiting for a retry or a requeue.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cause::{Cause, Causes, Stamp, Why};
use super::debounce::Debouncer;
use crate::key::{Key, KeyMap, shrink};
use crate::queue::{Hold, Work, WorkQueue};

/// The most stamps in one set. An event beyond that counts as someone else's, which only costs a reconcile.
const MOST_STAMPS: usize = 4096;

/// How the wait for a write ended, from the best to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    #[default]
    Shown,
    /// It may have vanished. Or a field selector that we cannot judge hides it.
    Unsure,
    /// The watch is past this write, and may have had no event for it or for what undid it.
    Vanished(Stamp),
}

pub(super) enum Wake {
    /// By a first list or a resync.
    Low,
    Urgent(Cause),
}

/// What is to follow a key's work.
pub(super) enum Next {
    Nothing,
    /// The same work once more, by a requeue or because it could not be done yet.
    Repeat,
    /// A retry after a failure, which made these writes.
    Retry(Vec<Stamp>),
}

/// Whether the primary's watch has shown the key's object leave.
#[derive(Clone, Copy, Default, PartialEq)]
enum Departure {
    #[default]
    Unknown,
    Seen,
    /// And a reconcile has been told.
    Told,
}

type Stamps = HashSet<Stamp, foldhash::fast::FixedState>;

#[derive(Default)]
struct Record {
    departure: Departure,
    /// While the key is in work, the events that have come for it.
    put_off: Option<Stamps>,
    /// The writes of the failures since the last success.
    noted: Stamps,
    /// An event has matched the last failure's writes.
    echoed: bool,
    /// None matched those of the failure before it.
    doubts_echoes: bool,
    /// Anything but `Shown` is why the key is queued.
    last_write: Seen,
    causes: Causes,
}

impl Record {
    fn forget_told_departure(&mut self) {
        if self.departure == Departure::Told {
            self.departure = Departure::Unknown;
        }
    }

    /// Says whether the wake-up is to go to the queue now.
    fn admits(&mut self, wake: &Wake) -> bool {
        let cause = if let Wake::Urgent(cause) = wake { Some(cause) } else { None };
        let goes_now = match (cause.and_then(Cause::stamp), &mut self.put_off) {
            (Some(stamp), Some(put_off)) if put_off.len() < MOST_STAMPS => {
                put_off.insert(stamp);
                false
            }
            (Some(stamp), None) if self.noted.contains(&stamp) => {
                self.echoed = true;
                if !self.doubts_echoes {
                    return false;
                }
                true
            }
            _ => {
                self.forget_told_departure();
                true
            }
        };
        cause.into_iter().for_each(|cause| self.causes.add(cause));
        goes_now
    }

    /// Takes in the writes of a failure, or `None` for any other end. Says whether an event that was put off counts.
    fn judge_put_off(&mut self, failure: Option<Vec<Stamp>>) -> bool {
        let put_off = self.put_off.take().unwrap_or_default();
        let Some(stamps) = failure else {
            self.noted = Stamps::default();
            return !put_off.is_empty();
        };
        self.doubts_echoes = !self.noted.is_empty() && !self.echoed && put_off.is_disjoint(&self.noted);
        self.echoed = stamps.iter().any(|stamp| put_off.contains(stamp));
        if self.noted.len() >= MOST_STAMPS {
            self.noted.clear();
        }
        self.noted.extend(stamps);
        !put_off.is_subset(&self.noted) || (self.doubts_echoes && self.echoed)
    }

    fn is_blank(&self) -> bool {
        self.departure == Departure::Unknown
            && self.put_off.is_none()
            && self.noted.is_empty()
            && self.last_write == Seen::Shown
            && self.causes.is_empty()
    }
}

pub(super) struct Ledger {
    pub(super) queue: WorkQueue,
    /// It is taken before the queue's lock.
    records: Mutex<KeyMap<Record>>,
    /// Asks for every key of the primary to be woken.
    pub(super) everyone: Notify,
    pub(super) debouncer: Option<Debouncer>,
}

impl Ledger {
    pub(super) fn new(queue: WorkQueue, debounce: Duration) -> Arc<Self> {
        let debouncer = (!debounce.is_zero()).then(|| Debouncer::new(debounce));
        Arc::new(Self { queue, records: Mutex::default(), everyone: Notify::new(), debouncer })
    }

    fn edit<T>(&self, key: &Key, edit: impl FnOnce(&mut Record) -> T) -> T {
        let mut records = self.records.lock();
        let mut blank = Record::default();
        let known = records.get_mut(key);
        let is_known = known.is_some();
        let record = known.unwrap_or(&mut blank);
        let result = edit(record);
        match (is_known, record.is_blank()) {
            (true, true) => {
                records.remove(key);
                shrink(&mut records);
            }
            (false, false) => drop(records.insert(key.clone(), blank)),
            _ => {}
        }
        result
    }

    fn add(&self, record: &mut Record, key: &Key, wake: &Wake) {
        match wake {
            _ if !record.admits(wake) => {}
            Wake::Low => self.queue.add_low_priority(key),
            Wake::Urgent(_) => self.add_urgent(key),
        }
    }

    fn add_urgent(&self, key: &Key) {
        match &self.debouncer {
            Some(debouncer) => debouncer.hold(key),
            None => self.queue.add(key),
        }
    }

    pub(super) fn wake(&self, key: &Key, wake: &Wake) {
        self.edit(key, |record| self.add(record, key, wake));
    }

    /// For a change of the key's own object, which has `left` or else exists.
    pub(super) fn wake_own(&self, key: &Key, wake: &Wake, left: bool) {
        self.edit(key, |record| {
            record.departure = if left { Departure::Seen } else { Departure::Unknown };
            self.add(record, key, wake);
        });
    }

    /// For a write that the cache has passed without showing it.
    pub(super) fn wake_for_write(&self, key: &Key, seen: Seen) {
        self.edit(key, |record| {
            record.last_write = seen;
            self.add(record, key, &Wake::Urgent(Cause::UnseenWrite));
        });
    }

    pub(super) fn wake_everyone(&self) {
        self.everyone.notify_one();
    }

    /// The next key, whose events are put off until [`end`](Self::end).
    pub(super) async fn pop(&self) -> Option<(Work, Why)> {
        let work = self.queue.pop().await?;
        let causes = self.edit(work.key(), |record| {
            record.put_off = Some(Stamps::default());
            self.debouncer.iter().for_each(|debouncer| debouncer.cancel(work.key()));
            std::mem::take(&mut record.causes)
        });
        let ways = Hold::ways_of(&work);
        Some((work, Why { causes, ways }))
    }

    /// Whether the watch showed the key's object leave. If so, the caller's reconcile is taken to act on that.
    ///
    /// A watch that is not live would hide a successor for as long as it is down, so then it is no proof.
    pub(super) fn take_departure(&self, key: &Key, watch_is_live: bool) -> bool {
        self.edit(key, |record| {
            if !watch_is_live {
                record.departure = Departure::Unknown;
            }
            if record.departure == Departure::Seen {
                record.departure = Departure::Told;
                // The delete itself may be among them, and the reconcile begins after them all.
                record.put_off.iter_mut().for_each(Stamps::clear);
            }
            record.departure == Departure::Told
        })
    }

    /// Ends a key's work. Says what [`wake_for_write`](Self::wake_for_write) had woken it for.
    pub(super) fn end(&self, key: &Key, next: Next) -> Seen {
        self.edit(key, |record| {
            if matches!(next, Next::Nothing) {
                record.forget_told_departure();
            }
            let stamps = if let Next::Retry(stamps) = next { Some(stamps) } else { None };
            if record.judge_put_off(stamps) {
                record.forget_told_departure();
                self.add_urgent(key);
            } else {
                record.causes.drop_stamped();
            }
            std::mem::take(&mut record.last_write)
        })
    }

    /// For a key that has been dropped from the queue.
    pub(super) fn forget(&self, key: &Key) {
        self.edit(key, |record| *record = Record { put_off: record.put_off.take(), ..Record::default() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::cause::Verb;

    #[tokio::test(start_paused = true)]
    async fn a_departure_serves_one_reconcile_with_its_retries_and_leaves_no_record() {
        let (ledger, key) = (Ledger::new(WorkQueue::new(), Duration::ZERO), Key::from("a"));
        let change = |uid: &str| {
            let stamp = Some(Stamp::of_delete(&key, uid));
            Wake::Urgent(Cause::Change {
                resource: "pods".into(),
                key: key.clone(),
                verb: Verb::Deleted,
                stamp,
            })
        };
        let turn = async |next: Next| {
            let (work, _) = ledger.pop().await.unwrap();
            let known = ledger.take_departure(&key, true);
            let failed = matches!(next, Next::Retry(_));
            ledger.end(&key, next);
            if !failed {
                work.done();
            }
            known
        };
        ledger.wake_own(&key, &Wake::Urgent(Cause::Stream), true);
        assert!(turn(Next::Retry(Vec::new())).await && turn(Next::Nothing).await);
        assert!(ledger.records.lock().is_empty());

        ledger.wake_own(&key, &Wake::Urgent(Cause::Stream), true);
        assert!(turn(Next::Retry(vec![Stamp::of_delete(&key, "1")])).await);
        ledger.wake(&key, &change("1"));
        assert!(ledger.queue.is_empty());
        ledger.wake(&key, &change("2"));
        assert!(!ledger.queue.is_empty() && !turn(Next::Nothing).await);
        assert!(ledger.records.lock().is_empty());
    }
}
