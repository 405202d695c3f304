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
mod record;
#[cfg(test)]
mod scenarios;
mod shared;
mod stall;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use self::cause::Causes;
pub(super) use self::cause::{Cause, Stamp, Verb, Why};
use self::echoes::WokenBy;
pub(super) use self::echoes::{WriteAnswer, Written};
pub(super) use self::record::UnseenWrite;
use self::record::{Claim, Departure, Failure, Held, Phase, Record, Running};
pub(super) use self::shared::{SharedKeys, Waker};
pub(crate) use self::stall::Stall;
use self::stall::{FAILING_AFTER, OVERDUE_AFTER, REPORT_INTERVAL, SLOW_CLEANUP_AFTER};
use crate::key::{Key, KeyMap, shrink};
use crate::queue::{self, Priority, TIMERS_AT_ONCE, Taken, Timers, WorkQueueBuilder, after};

/// A key whose changes never pause is let through after this many debounce periods.
const MOST_DEBOUNCE_PERIODS: u32 = 5;
/// A change beyond this many during one reconcile counts as someone else's, which only costs a reconcile.
const MOST_DEFERRED: usize = 4096;
/// How long a key at rest remembers its writes. The echo of a write to a polled name takes 10 s.
const ECHO_MEMORY: Duration = Duration::from_secs(15);
/// How soon a reconcile is repeated if changes were merged while it ran.
const AFTER_MERGING: Duration = Duration::from_secs(2);
/// See [`Claim::From`].
const CLAIM_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Options {
    pub(super) queue: WorkQueueBuilder,
    pub(super) debounce: Duration,
    pub(super) workers: usize,
    /// Whether a slow reconcile gives up its worker, so that a few which hang cannot stop the rest.
    pub(super) replaces_slow_workers: bool,
}

pub(super) enum Wake {
    /// By a first list or a resync.
    Low,
    Urgent(Cause),
}

/// What the dispatcher is to do.
pub(super) enum Next {
    Begin(Key, Why),
    Report(Key, Stall),
    /// Nothing until this time, or until something else happens to any key.
    Wait(Option<Instant>),
}

/// How an attempt has ended.
pub(super) enum Outcome {
    Succeeded {
        requeue: Option<Duration>,
    },
    Failed {
        error: String,
        retry: Retry,
    },
    /// The function was not called, since there is nothing here to reconcile.
    Skipped,
    /// A change of the key's object is about to wake it again.
    Overtaken,
    /// It cannot be reconciled yet, or its term has ended. It is tried again when it is released.
    Interrupted,
    /// It has no object, and another shard may be at work on that.
    Unclaimed,
}

/// What is to follow a failure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    WithBackoff,
    /// The same, for an object that cannot be read.
    Unreadable,
    /// By an error policy.
    After(Duration),
    OnChange,
    /// The same, for a terminal error.
    Terminal,
}

/// All that one attempt has done. `R` is a tracked read.
pub(super) struct Attempt<R> {
    pub(super) outcome: Outcome,
    /// The function was called for an object that is gone.
    pub(super) is_gone: bool,
    /// A finalizer's cleanup has asked for a requeue.
    pub(super) is_cleaning_up: bool,
    pub(super) reads: Vec<R>,
    pub(super) writes: Vec<Written>,
}

/// What the worker is to do after an attempt.
pub(super) struct Plan<R> {
    /// The key no longer depends on these.
    pub(super) unneeded_reads: Vec<R>,
    pub(super) report: Option<Stall>,
    /// The attempts that have failed in a row.
    pub(super) failures: u64,
}

pub(super) struct Keys<R> {
    options: Options,
    queue: queue::State,
    records: KeyMap<Box<Record>>,
    /// Apart from the records, since most keys that have these are at rest.
    reads: KeyMap<Box<[R]>>,
    /// Those that a change has woken, and that are not queued yet.
    paused: Timers,
    /// Those that run or wait, by the time at which that becomes a stall.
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

    /// For a change of the key's own object, which `has_left` or else exists.
    pub(super) fn wake_own(&mut self, key: &Key, wake: &Wake, has_left: bool, now: Instant) {
        if has_left || self.records.contains_key(key) {
            self.edit(key, |_, record| {
                record.has_new_object |=
                    matches!(wake, Wake::Urgent(Cause::Change { verb: Verb::Added, .. }));
                (record.departure, record.claim) =
                    if has_left { (Departure::Seen, Claim::Ours) } else { (Departure::Unknown, Claim::None) };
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
                self.edit(&key, |_, record| record.echoes_expire.take_if(|expiry| *expiry == time));
            } else {
                break;
            }
        }
        if self.expiring.is_empty() {
            self.expiring.shrink_to(16);
        }
        if self.overdue.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, key)) = self.overdue.pop_first()
        {
            let stall = self.edit(&key, |keys, record| keys.mark_overdue(record, now));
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

    fn mark_overdue(&mut self, record: &mut Record, now: Instant) -> Stall {
        let mut stall = Stall::Waiting;
        if let Phase::Running(running) = &mut record.phase {
            stall = Stall::Slow;
            if self.options.replaces_slow_workers {
                running.has_worker = false;
                self.busy_workers -= 1;
            }
        }
        record.stall = Some((stall, now));
        stall
    }

    fn begin(&mut self, Taken { key, priority, reasons, .. }: Taken, now: Instant) -> Next {
        (self.running, self.busy_workers) = (self.running + 1, self.busy_workers + 1);
        self.overdue.insert((now + OVERDUE_AFTER, key.clone()));
        // The reconcile will see the changes so far.
        self.paused.cancel(&key);
        let causes: Causes = self.edit(&key, |_, record| {
            record.debounce_limit = None;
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

    /// Whether the watch showed the object of a running key leave. If so, its reconcile is taken to act on that.
    ///
    /// A watch that is not live would hide a successor for as long as it is down, so then it is no proof.
    pub(super) fn take_departure(&mut self, key: &Key, watch_is_live: bool) -> bool {
        self.edit(key, |_, record| {
            if !watch_is_live {
                record.departure = Departure::Unknown;
            }
            if record.departure == Departure::Seen {
                record.departure = Departure::Told;
                // The delete itself may be among them, and the reconcile begins after them all.
                if let Phase::Running(running) = &mut record.phase {
                    running.deferred.clear();
                }
            }
            record.departure == Departure::Told
        })
    }

    /// Whether this shard may reconcile a name that has no object.
    pub(super) fn has_claim(&self, key: &Key, now: Instant) -> bool {
        match self.records.get(key).map(|record| record.claim) {
            Some(Claim::Ours) => true,
            Some(Claim::From(time)) => time <= now,
            Some(Claim::None) | None => false,
        }
    }

    /// Ends a key's attempt, and frees its worker. The key is held until [`release`](Self::release).
    pub(super) fn finish(&mut self, key: &Key, attempt: Attempt<R>, now: Instant) -> Plan<R> {
        self.edit(key, |keys, record| {
            let Phase::Running(running) = std::mem::take(&mut record.phase) else {
                unreachable!("only a key that was begun is finished")
            };
            keys.running -= 1;
            keys.busy_workers -= usize::from(running.has_worker);
            keys.overdue.remove(&(running.since + OVERDUE_AFTER, key.clone()));
            keys.conclude(key, record, *running, attempt, now)
        })
    }

    fn conclude(
        &mut self,
        key: &Key,
        record: &mut Record,
        running: Running,
        Attempt { outcome, is_gone, is_cleaning_up, reads, writes }: Attempt<R>,
        now: Instant,
    ) -> Plan<R> {
        // Echoes of the reconcile before count for that one.
        running.deferred.iter().filter_map(Cause::stamp).for_each(|stamp| _ = record.echoes.hear(stamp));
        let earlier_stall = record.stall.take();
        let mut stall: Option<Stall> = None;
        let mut held =
            Held { since: now, will_retry: false, awaits_changes: true, unseen_write: running.unseen_write };
        let mut keep = Keep::OldAndNew;
        // Nothing is to follow but what a change brings.
        let mut is_settled = false;
        let mut is_news = false;

        let ending = match outcome {
            Outcome::Succeeded { requeue } => {
                record.echoes.wrote(writes, running.woken_by, true);
                record.failure = None;
                let since = record.cleaning_up_since.unwrap_or(running.since);
                record.cleaning_up_since = is_cleaning_up.then_some(since);
                if is_cleaning_up && after(now, requeue.unwrap_or_default()) >= since + SLOW_CLEANUP_AFTER {
                    stall = Some(Stall::SlowCleanup);
                }
                (keep, is_settled) = (Keep::New, requeue.is_none());
                if is_gone {
                    // What was asked for while the object lived would keep its key in memory.
                    self.queue.cancel_delay(key);
                }
                queue::Outcome::Done { again_after: requeue }
            }
            Outcome::Failed { error, retry } => {
                record.echoes.wrote(writes, running.woken_by, false);
                let earlier = record.failure.take();
                let (count, since) = earlier.as_ref().map_or((0, running.since), |it| (it.count, it.since));
                is_news = retry == Retry::Unreadable && earlier.is_none_or(|earlier| earlier.error != error);
                is_settled = matches!(retry, Retry::OnChange | Retry::Terminal);
                record.failure =
                    Some(Box::new(Failure { count: count + 1, error, since, is_retried: !is_settled }));
                stall = match retry {
                    Retry::Unreadable => Some(Stall::Unreadable),
                    Retry::Terminal => Some(Stall::GaveUp),
                    Retry::OnChange => None,
                    Retry::WithBackoff | Retry::After(_) => {
                        (now >= since + FAILING_AFTER).then_some(Stall::Failing)
                    }
                };
                held.will_retry = matches!(retry, Retry::WithBackoff | Retry::Unreadable);
                if is_settled || (is_gone && !held.will_retry) {
                    self.queue.cancel_delay(key);
                }
                match retry {
                    Retry::WithBackoff | Retry::Unreadable => queue::Outcome::Failed,
                    Retry::After(delay) => queue::Outcome::GivenUp { again_after: Some(delay) },
                    Retry::OnChange | Retry::Terminal => queue::Outcome::GivenUp { again_after: None },
                }
            }
            Outcome::Skipped => {
                *record = Record {
                    causes: std::mem::take(&mut record.causes),
                    claim: record.claim,
                    ..Record::default()
                };
                (keep, is_settled, held.awaits_changes) = (Keep::Neither, true, false);
                self.queue.cancel_delay(key);
                queue::Outcome::GivenUp { again_after: None }
            }
            Outcome::Overtaken => {
                record.forget_told_departure();
                queue::Outcome::GivenUp { again_after: None }
            }
            Outcome::Interrupted => {
                self.overdue.insert((now + OVERDUE_AFTER, key.clone()));
                held.awaits_changes = false;
                queue::Outcome::PutBack
            }
            Outcome::Unclaimed => {
                let from = if let Claim::From(time) = record.claim { time } else { now + CLAIM_DELAY };
                if record.claim != Claim::Ours {
                    record.claim = Claim::From(from);
                }
                queue::Outcome::GivenUp { again_after: Some(from.saturating_duration_since(now)) }
            }
        };
        self.queue.finish(key, running.priority, ending, now);

        running.deferred.iter().for_each(|cause| self.admit(key, record, cause, now));
        if is_settled {
            record.forget_told_departure();
            if record.causes.is_empty() && record.departure == Departure::Unknown {
                record.claim = Claim::None;
            }
        }
        let failures = record.failure.as_ref().map_or(0, |failure| failure.count);
        if is_settled && is_gone {
            (keep, stall, record.failure) = (Keep::Neither, None, None);
        }

        let stall = stall.or_else(|| record.echoes.is_a_stall().then_some(Stall::Looping));
        is_news |= std::mem::take(&mut record.has_new_object);
        let is_known = |(earlier, reported): &(Stall, Instant)| {
            Some(*earlier) == stall && !is_news && now < *reported + REPORT_INTERVAL
        };
        let known = earlier_stall.filter(is_known);
        record.stall = known.or(stall.zip(Some(now)));
        record.phase = Phase::Held(held);
        Plan {
            unneeded_reads: self.settle_reads(key, reads, keep),
            report: stall.filter(|_| known.is_none()),
            failures,
        }
    }

    /// Gives the reads that are not kept.
    fn settle_reads(&mut self, key: &Key, mut new: Vec<R>, keep: Keep) -> Vec<R> {
        let mut old: Vec<R> = self.reads.remove(key).unwrap_or_default().into_vec();
        // A read that is made again is one read, and must not be given up.
        let made_again: HashSet<&R> = new.iter().collect();
        old.retain(|read| !made_again.contains(read));
        match keep {
            Keep::New => {}
            Keep::OldAndNew => new.append(&mut old),
            Keep::Neither => old.append(&mut new),
        }
        match new.is_empty() {
            true => shrink(&mut self.reads),
            false => drop(self.reads.insert(key.clone(), new.into())),
        }
        old
    }

    /// Lets a held key run again. The wait may have found an `unseen` write, or that changes `were_merged` since the
    /// attempt began. Says true if this write has gone unseen twice in a row, which is no accident.
    pub(super) fn release(
        &mut self,
        key: &Key,
        unseen: Option<UnseenWrite>,
        were_merged: bool,
        now: Instant,
    ) -> bool {
        self.edit(key, |keys, record| {
            let Phase::Held(held) = std::mem::take(&mut record.phase) else {
                unreachable!("only a key that was finished is released")
            };
            keys.overdue.remove(&(held.since + OVERDUE_AFTER, key.clone()));
            record.stall.take_if(|(stall, _)| *stall == Stall::Waiting);
            let unseen = unseen.filter(|_| !held.will_retry);
            // A third reconcile would only make the same write.
            let is_repeat = unseen.is_some() && unseen == held.unseen_write;
            if unseen.is_some() && !is_repeat {
                record.unseen_write = unseen;
                keys.admit(key, record, &Cause::UnseenWrite, now);
            }
            // A state that the reconcile read or wrote may have been merged away, and then no change tells of its end.
            if were_merged && held.awaits_changes && !held.will_retry {
                keys.queue.add_after(key.clone(), Priority::Normal, AFTER_MERGING, now);
            }
            record.echoes_expire = (!record.echoes.is_empty()).then(|| now + ECHO_MEMORY);
            keys.expiring.extend(record.echoes_expire.map(|time| (time, key.clone())));
            keys.queue.release(key);
            is_repeat
        })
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
        self.edit(&key, |_, record| *record = Record::default());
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

/// What becomes of a key's reads when its attempt ends.
#[derive(Clone, Copy)]
enum Keep {
    /// It has read all that it depends on.
    New,
    /// It was cut short.
    OldAndNew,
    /// The key is done with.
    Neither,
}
