//! The life of every key of one controller, with no clock, lock or task of its own.
//!
//! ```text
//!            wake               next              finish             release
//! at rest ─────────► queued ───────────► running ────────► held ─────────────► at rest, queued, or on a timer
//!            └► paused ┘  (debounced, or slowed in a loop)   (until the caches show its writes)
//! ```
//!
//! [`Keys::finish`] is the one place that decides what follows an attempt. Order, backoff and rate limits are those of
//! the work queue, whose state is a part of this. `scenarios.txt` has the rules as examples.

mod cause;
mod echoes;
mod finish;
mod record;
#[cfg(test)]
mod scenarios;
mod shared;
mod stall;

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::cause::Causes;
pub(super) use self::cause::{Cause, Stamp, Verb, Why};
use self::echoes::WokenBy;
pub(super) use self::echoes::{WriteAnswer, Written};
use self::finish::Keep;
pub(super) use self::finish::{Attempt, Outcome, Retry};
#[cfg(any(feature = "serve", test))]
use self::record::Failure;
use self::record::{Departure, Phase, Record, Running, ShardClaim};
pub(super) use self::record::{Presence, UnseenWrite};
pub(super) use self::shared::{SharedKeys, Waker};
use self::stall::REMINDER_INTERVAL;
pub(super) use self::stall::{OVERDUE_AFTER, Stall};
use crate::key::{Key, KeyMap, shrink};
use crate::queue::{
    self, Priority, Reasons, TIMERS_AT_ONCE, Taken, Timers, WorkQueue, WorkQueueBuilder, after,
};

/// A key whose changes never pause is let through after this many debounce periods.
const MOST_DEBOUNCE_PERIODS: u32 = 5;
/// A change beyond this many during one reconcile counts as someone else's, which only costs a reconcile.
const MOST_DEFERRED: usize = 4096;

#[derive(Clone)]
pub(super) struct Options {
    pub(super) queue: WorkQueueBuilder,
    pub(super) debounce: Duration,
    pub(super) workers: usize,
    /// Whether a slow reconcile gives up its worker, so that a few which hang cannot stop the rest.
    pub(super) replaces_slow_workers: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            queue: WorkQueue::builder(),
            debounce: Duration::ZERO,
            workers: 4,
            replaces_slow_workers: true,
        }
    }
}

pub(super) enum Wake {
    /// By a first list or a resync.
    Low,
    /// As low, along with every other key.
    All,
    Urgent(Cause),
}

/// What the dispatcher is to do.
pub(super) enum Next {
    Begin(Key, Why),
    Report(Key, Stall),
    /// Nothing until this time, or until something else happens to any key.
    Wait(Option<Instant>),
}

pub(super) struct Keys<R> {
    options: Options,
    queue: queue::State,
    records: KeyMap<Box<Record>>,
    /// Apart from the records, since most keys that have these are at rest.
    reads: KeyMap<Box<[R]>>,
    /// Those that a change has woken, and that are not queued yet.
    paused: Timers,
    /// Those that run, wait or are stalled, by the time at which they are to be reported.
    overdue: BTreeSet<(Instant, Key)>,
    /// When to forget whose writes, in order.
    expiring: VecDeque<(Instant, Key)>,
    running: usize,
    /// Those of them that take up a worker.
    busy_workers: usize,
    /// By [`Stall`].
    stalled: [usize; Stall::ALL.len()],
}

impl<R: Eq + Hash> Keys<R> {
    pub(super) fn new(options: Options) -> Self {
        Self {
            queue: queue::State::new(options.queue.clone()),
            options,
            records: KeyMap::default(),
            reads: KeyMap::default(),
            paused: Timers::default(),
            overdue: BTreeSet::new(),
            expiring: VecDeque::new(),
            running: 0,
            busy_workers: 0,
            stalled: [0; Stall::ALL.len()],
        }
    }

    /// Edits a key's record, which exists afterwards only if it says something.
    fn edit<T>(&mut self, key: &Key, edit: impl FnOnce(&mut Self, &mut Record) -> T) -> T {
        let mut record = self.records.remove(key).unwrap_or_default();
        record.stall.iter().for_each(|(stall, _)| self.stalled[*stall as usize] -= 1);
        let result = edit(self, &mut record);
        record.stall.iter().for_each(|(stall, _)| self.stalled[*stall as usize] += 1);
        if record.is_active() || record.echoes_expire.is_some() {
            self.records.insert(key.clone(), record);
        } else {
            shrink(&mut self.records);
        }
        result
    }

    pub(super) fn wake(&mut self, key: &Key, wake: &Wake, now: Instant) {
        if matches!(wake, Wake::Low) && !self.records.contains_key(key) {
            return self.queue.add(key.clone(), Priority::Low, now);
        }
        self.edit(key, |keys, record| keys.wake_record(key, record, wake, now));
    }

    /// For a change of the key's own object.
    pub(super) fn wake_own(&mut self, key: &Key, wake: &Wake, presence: Presence, now: Instant) {
        if !matches!(presence, Presence::Exists) || self.records.contains_key(key) {
            self.edit(key, |_, record| {
                // A new object has had no Event, so whatever its own attempt ends in is reported.
                if matches!(wake, Wake::Urgent(Cause::Change { verb: Verb::Added, .. })) {
                    record.stall.take_if(|(stall, _)| !matches!(stall, Stall::Slow | Stall::Waiting));
                }
                (record.departure, record.claim) = match presence {
                    Presence::Exists => (Departure::Unknown, ShardClaim::None),
                    Presence::HasLeft(mark) => {
                        record.mark = mark.or(record.mark.take());
                        (Departure::Seen, ShardClaim::Ours)
                    }
                    Presence::Unmarked(mark) => return record.mark = Some(mark),
                };
            });
        }
        self.wake(key, wake, now);
    }

    fn wake_record(&mut self, key: &Key, record: &mut Record, wake: &Wake, now: Instant) {
        match (wake, &mut record.phase) {
            (Wake::Low, _) => {
                record.forget_told_departure();
                self.queue.add(key.clone(), Priority::Low, now);
            }
            (Wake::All, _) => {
                record.forget_told_departure();
                self.queue.add_by(Reasons::ALL_KEYS, key.clone(), Priority::Low, now);
            }
            (Wake::Urgent(cause), Phase::Running(running))
                if cause.stamp().is_some() && running.deferred.len() < MOST_DEFERRED =>
            {
                running.deferred.push(cause.clone());
            }
            (Wake::Urgent(cause), _) => self.admit(key, record, cause, now),
        }
    }

    /// Queues a key for a change: at once, after a pause, or for an echo perhaps not at all.
    fn admit(&mut self, key: &Key, record: &mut Record, cause: &Cause, now: Instant) {
        let is_echo = cause.stamp().is_some_and(|stamp| record.echoes.hear(stamp));
        let awaits_retry = record.failure.as_ref().is_some_and(|failure| failure.is_retried);
        if is_echo && awaits_retry && !record.echoes.may_be_anothers() {
            return;
        }
        record.forget_told_departure();
        record.causes.add(cause);
        if !is_echo {
            record.woken_by = WokenBy::AnothersChange;
        } else if record.woken_by == WokenBy::NoChange {
            record.woken_by = WokenBy::OnlyEchoes;
        }

        let (debounce, is_only_echoes) = (self.options.debounce, record.woken_by == WokenBy::OnlyEchoes);
        let due = match record.echoes.delay().filter(|_| is_only_echoes) {
            Some(delay) => Some(after(now, delay.max(debounce))),
            None if debounce.is_zero() => None,
            None => {
                let limit = after(now, debounce.saturating_mul(MOST_DEBOUNCE_PERIODS));
                Some(after(now, debounce).min(*record.debounce_limit.get_or_insert(limit)))
            }
        };
        self.paused.cancel(key);
        match due {
            Some(due) => self.paused.set(key.clone(), due, Priority::Normal),
            None => self.queue.add(key.clone(), Priority::Normal, now),
        }
    }

    /// Acts on the timers that are due, and begins an attempt if there are a key and a worker for one.
    pub(super) fn next(&mut self, now: Instant) -> Next {
        self.queue.advance(now, TIMERS_AT_ONCE);
        for _ in 0..TIMERS_AT_ONCE {
            if let Some((key, ..)) = self.paused.pop_due(now) {
                self.queue.add(key, Priority::Normal, now);
            } else if let Some((time, key)) = self.expiring.pop_front_if(|(time, _)| *time <= now) {
                self.edit(&key, |keys, record| {
                    if record.forget_echoes(time) {
                        keys.set_overdue(&key, record, record.next_reminder());
                    }
                });
            } else {
                break;
            }
        }
        if self.expiring.is_empty() {
            self.expiring.shrink_to(16);
        }
        if self.overdue.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, key)) = self.overdue.pop_first()
            && let Some(stall) = self.edit(&key, |keys, record| keys.mark_overdue(&key, record, now))
        {
            return Next::Report(key, stall);
        }

        let has_idle_worker = self.busy_workers < self.options.workers;
        if has_idle_worker && let Some(taken) = self.queue.take(now) {
            return self.begin(taken, now);
        }
        let times = [
            self.queue.next_chance(now).filter(|_| has_idle_worker),
            self.paused.next(),
            self.overdue.first().map(|(time, _)| *time),
            self.expiring.front().map(|(time, _)| *time),
        ];
        Next::Wait(times.into_iter().flatten().min())
    }

    /// Sets the time at which the key is to be reported, or with `None` calls that off.
    fn set_overdue(&mut self, key: &Key, record: &mut Record, time: Option<Instant>) {
        if let Some(earlier) = std::mem::replace(&mut record.overdue_at, time) {
            self.overdue.remove(&(earlier, key.clone()));
        }
        self.overdue.extend(time.map(|time| (time, key.clone())));
    }

    /// Gives the stall to report, if it is new or has lasted long.
    fn mark_overdue(&mut self, key: &Key, record: &mut Record, now: Instant) -> Option<Stall> {
        let stall = match (&mut record.phase, record.stall) {
            (Phase::Running(running), _) => {
                if self.options.replaces_slow_workers && std::mem::take(&mut running.has_worker) {
                    self.busy_workers -= 1;
                }
                Some(Stall::Slow)
            }
            (_, Some((stall, reported))) => (now >= reported + REMINDER_INTERVAL).then_some(stall),
            (Phase::Held(_), None) => Some(Stall::Waiting),
            (Phase::Idle, None) => None,
        };
        record.stall = stall.zip(Some(now)).or(record.stall);
        self.set_overdue(key, record, record.next_reminder());
        stall
    }

    fn begin(&mut self, Taken { key, priority, reasons, .. }: Taken, now: Instant) -> Next {
        (self.running, self.busy_workers) = (self.running + 1, self.busy_workers + 1);
        // The reconcile will see the changes so far.
        self.paused.cancel(&key);
        let causes: Causes = self.edit(&key, |keys, record| {
            keys.set_overdue(&key, record, Some(after(now, OVERDUE_AFTER)));
            record.debounce_limit = None;
            // A requeue that was asked for would have run it anyway.
            if reasons.has(Reasons::DELAY) && record.woken_by == WokenBy::OnlyEchoes {
                record.woken_by = WokenBy::NoChange;
            }
            record.phase = Phase::Running(Box::new(Running {
                since: now,
                has_worker: true,
                priority,
                woken_by: std::mem::take(&mut record.woken_by),
                unseen_write: record.unseen_write.take(),
                deferred: Vec::new(),
            }));
            std::mem::take(&mut record.causes)
        });
        Next::Begin(key, Why { causes, reasons })
    }

    /// Whether the watch showed the object of a running key leave. If so, its reconcile is taken to act on that, and
    /// on all that has woken the key until now: look at the caches again afterwards.
    ///
    /// A watch that is not live would hide a successor for as long as it is down, so then it is no proof.
    pub(super) fn take_departure(&mut self, key: &Key, watch_is_live: bool) -> bool {
        self.edit(key, |_, record| {
            if !watch_is_live {
                record.departure = Departure::Unknown;
            }
            if record.departure == Departure::Seen {
                record.departure = Departure::Told;
                // The delete itself may be among them, and must not cost a second reconcile.
                // But a mark that has come meanwhile needs another attempt.
                if let (Phase::Running(running), None) = (&mut record.phase, &record.mark) {
                    running.deferred.clear();
                }
            }
            record.departure == Departure::Told
        })
    }

    /// The value of the mark that the key's object may have lost in leaving.
    pub(super) fn mark(&self, key: &Key) -> Option<Arc<str>> {
        self.records.get(key)?.mark.clone()
    }

    /// Forgets what [`mark`](Self::mark) gave, unless the object has left once more since.
    pub(super) fn forget_mark(&mut self, key: &Key, mark: &Arc<str>) {
        self.edit(key, |_, record| record.mark.take_if(|known| Arc::ptr_eq(known, mark)));
    }

    /// Whether this shard may reconcile a name that has no object.
    pub(super) fn has_claim(&self, key: &Key, now: Instant) -> bool {
        match self.records.get(key).map(|record| record.claim) {
            Some(ShardClaim::Ours) => true,
            Some(ShardClaim::From(time)) => time <= now,
            Some(ShardClaim::None) | None => false,
        }
    }

    /// For a standby: looks at the next key of this priority. If it was last woken before `time` and `is_gone`, it is
    /// forgotten, and its reads are given.
    pub(super) fn sift(
        &mut self,
        priority: Priority,
        time: Instant,
        is_gone: impl FnOnce(&Key) -> bool,
    ) -> Option<(Key, Vec<R>)> {
        let key = self.queue.sift(priority, time, is_gone)?;
        self.edit(&key, |keys, record| {
            keys.set_overdue(&key, record, None);
            *record = Record::default();
        });
        let reads = self.settle_reads(&key, Vec::new(), Keep::Neither);
        Some((key, reads))
    }

    /// For a standby, which calls no [`next`](Self::next): queues a key whose pause is over. Says whether there was one.
    pub(super) fn end_a_pause(&mut self, now: Instant) -> bool {
        self.paused.pop_due(now).map(|(key, ..)| self.queue.add(key, Priority::Normal, now)).is_some()
    }

    pub(super) fn queued(&mut self, priority: Priority) -> usize {
        self.queue.len_of(priority)
    }

    pub(super) fn reads_of(&self, key: &Key) -> &[R] {
        self.reads.get(key).map_or(&[], |reads| reads)
    }

    /// See [`Echoes::answered`](echoes::Echoes::answered).
    pub(super) fn last_writes(&self, key: &Key) -> (Vec<Written>, Vec<Written>) {
        self.records.get(key).map(|record| record.echoes.answered()).unwrap_or_default()
    }

    pub(super) fn is_any_running(&self) -> bool {
        self.running > 0
    }

    /// Sets the queue's gauges of work under way, and says whether there is any.
    pub(super) fn sample(&mut self, now: Instant) -> bool {
        self.queue.sample(now)
    }

    pub(super) fn stalled(&self, stall: Stall) -> usize {
        self.stalled[stall as usize]
    }

    /// The keys whose last attempt has failed, each with the time of its next try, unless only a change brings that.
    #[cfg(any(feature = "serve", test))]
    pub(super) fn failures(&self) -> impl Iterator<Item = (&Key, &Failure, Option<Instant>)> {
        self.records
            .iter()
            .filter_map(|(key, record)| Some((key, record.failure.as_deref()?, self.queue.next_try(key))))
    }
}
