//! What follows an attempt.

use std::collections::HashSet;
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use super::Keys;
use super::cause::Cause;
use super::echoes::Written;
use super::record::{Departure, Failure, Held, Phase, Record, ShardClaim, UnseenWrite};
use super::stall::{FAILING_AFTER, OVERDUE_AFTER, REPORT_INTERVAL, SLOW_CLEANUP_AFTER, Stall};
use crate::key::{Key, shrink};
use crate::queue::{self, Priority, after};

/// How long a key at rest remembers its writes. The echo of a write to a polled name takes 10 s.
const ECHO_MEMORY: Duration = Duration::from_secs(15);
/// How soon a reconcile is repeated if changes were merged while it ran.
const AFTER_MERGING: Duration = Duration::from_secs(2);
/// See [`ShardClaim::From`].
const CLAIM_DELAY: Duration = Duration::from_secs(30);
/// See [`Retry::UntilAdopted`].
const ADOPTION_CHECK: Duration = Duration::from_secs(15);

/// How an attempt has ended.
pub(in crate::controller) enum Outcome {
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
pub(in crate::controller) enum Retry {
    WithBackoff,
    /// The same, for an object that cannot be read.
    Unreadable,
    /// The same, but never long: an informer's selectors may hide a stranger's object, and so its adoption.
    UntilAdopted,
    /// By an error policy.
    After(Duration),
    /// The same for a write that must wait. That is neither logged nor counted as a failure, unless it becomes a stall.
    Waiting(Duration),
    OnChange,
    /// The same, for a terminal error.
    Terminal,
}

/// All that one attempt has done. `R` is a tracked read.
pub(in crate::controller) struct Attempt<R> {
    pub(in crate::controller) outcome: Outcome,
    /// The function was called for an object that is gone.
    pub(in crate::controller) is_gone: bool,
    /// A finalizer's cleanup has asked for a requeue.
    pub(in crate::controller) is_cleaning_up: bool,
    pub(in crate::controller) reads: Vec<R>,
    pub(in crate::controller) writes: Vec<Written>,
}

/// What the worker is to do after an attempt.
pub(in crate::controller) struct Plan<R> {
    /// The key no longer depends on these.
    pub(in crate::controller) unneeded_reads: Vec<R>,
    pub(in crate::controller) report: Option<Stall>,
    /// The attempts that have failed in a row.
    pub(in crate::controller) failures: u64,
    /// The attempt before has failed in the same words.
    pub(in crate::controller) is_same_error: bool,
}

/// What becomes of a key's reads when its attempt ends.
#[derive(Clone, Copy)]
pub(super) enum Keep {
    /// It has read all that it depends on.
    New,
    /// It was cut short.
    OldAndNew,
    /// The key is done with.
    Neither,
}

/// What an outcome means.
struct Decision {
    queue: queue::Finish,
    reads: Keep,
    /// The key's work is over until something changes. A requeue that a success has left pending does not count.
    is_final: bool,
    /// Whether an earlier requeue is called off.
    cancels_requeue: bool,
    stall: Option<Stall>,
}

/// The one switch. `is_gone` is as in [`Attempt`]. The record has the outcome already.
fn decide(outcome: &Outcome, is_gone: bool, record: &Record, now: Instant) -> Decision {
    let again_after = |delay: Option<Duration>| queue::Finish::NoRetry { again_after: delay };
    let unfinished = |queue| Decision {
        queue,
        reads: Keep::OldAndNew,
        is_final: false,
        cancels_requeue: false,
        stall: None,
    };
    let is_failing = record.failure.as_ref().is_some_and(|failure| now >= failure.since + FAILING_AFTER);
    let failing = is_failing.then_some(Stall::Failing);
    let decision = match *outcome {
        Outcome::Succeeded { requeue } => {
            let drags_on =
                |since: Instant| after(now, requeue.unwrap_or_default()) >= since + SLOW_CLEANUP_AFTER;
            Decision {
                queue: queue::Finish::Done { again_after: requeue },
                reads: Keep::New,
                is_final: requeue.is_none(),
                // What was asked for while the object lived would keep its key in memory.
                cancels_requeue: is_gone,
                stall: record.cleaning_up_since.is_some_and(drags_on).then_some(Stall::SlowCleanup),
            }
        }
        Outcome::Failed { retry: Retry::WithBackoff, .. } => {
            Decision { stall: failing, ..unfinished(queue::Finish::Retry) }
        }
        Outcome::Failed { retry: Retry::Unreadable, .. } => {
            Decision { stall: Some(Stall::Unreadable), ..unfinished(queue::Finish::Retry) }
        }
        Outcome::Failed { retry: Retry::UntilAdopted, .. } => {
            Decision { stall: failing, ..unfinished(queue::Finish::RetryWithin(ADOPTION_CHECK)) }
        }
        Outcome::Failed { retry: Retry::After(delay) | Retry::Waiting(delay), .. } => {
            Decision { stall: failing, cancels_requeue: is_gone, ..unfinished(again_after(Some(delay))) }
        }
        Outcome::Failed { retry: retry @ (Retry::OnChange | Retry::Terminal), .. } => Decision {
            is_final: true,
            cancels_requeue: true,
            stall: (retry == Retry::Terminal).then_some(Stall::GaveUp),
            ..unfinished(again_after(None))
        },
        Outcome::Skipped => Decision {
            reads: Keep::Neither,
            is_final: true,
            cancels_requeue: true,
            ..unfinished(again_after(None))
        },
        Outcome::Overtaken => unfinished(again_after(None)),
        Outcome::Interrupted => unfinished(queue::Finish::PutBack),
        Outcome::Unclaimed => {
            let from = if let ShardClaim::From(time) = record.claim { time } else { now };
            unfinished(again_after(Some(from.saturating_duration_since(now))))
        }
    };
    match is_gone && decision.is_final {
        true => Decision { reads: Keep::Neither, stall: None, ..decision },
        false => Decision {
            stall: decision.stall.or(record.echoes.is_a_stall().then_some(Stall::Looping)),
            ..decision
        },
    }
}

impl<R: Eq + Hash> Keys<R> {
    /// Ends a key's attempt, and frees its worker. The key is held until [`release`](Self::release).
    pub(in crate::controller) fn finish(&mut self, key: &Key, attempt: Attempt<R>, now: Instant) -> Plan<R> {
        let Attempt { outcome, is_gone, is_cleaning_up, reads, writes } = attempt;
        self.edit(key, |keys, record| {
            let Phase::Running(running) = std::mem::take(&mut record.phase) else {
                unreachable!("only a key that was begun is finished")
            };
            keys.running -= 1;
            keys.busy_workers -= usize::from(running.has_worker);
            keys.set_overdue(key, record, None);

            // Echoes of the reconcile before count for that one.
            running.deferred.iter().filter_map(Cause::stamp).for_each(|stamp| _ = record.echoes.hear(stamp));
            let mut is_same_error = false;
            match &outcome {
                Outcome::Succeeded { .. } => {
                    record.echoes.wrote(writes, running.woken_by, true);
                    record.failure = None;
                    record.cleaning_up_since =
                        is_cleaning_up.then(|| record.cleaning_up_since.unwrap_or(running.since));
                }
                Outcome::Failed { error, retry } => {
                    record.echoes.wrote(writes, running.woken_by, false);
                    is_same_error = record.failure.as_ref().is_some_and(|earlier| earlier.error == *error);
                    record.failed(error, *retry, running.since);
                }
                Outcome::Skipped => record.forget_object(!running.deferred.is_empty()),
                Outcome::Overtaken => {
                    record.forget_told_departure();
                    // The change that is coming takes the place of any retry, even if it is an echo.
                    record.failure.iter_mut().for_each(|failure| failure.is_retried = false);
                }
                Outcome::Unclaimed if record.claim == ShardClaim::None => {
                    record.claim = ShardClaim::From(now + CLAIM_DELAY)
                }
                Outcome::Unclaimed | Outcome::Interrupted => {}
            }

            let decision = decide(&outcome, is_gone, record, now);
            if decision.cancels_requeue {
                keys.queue.cancel_delay(key);
            }
            keys.queue.finish(key, running.priority, decision.queue, now);
            running.deferred.iter().for_each(|cause| keys.admit(key, record, cause, now));
            let failures = record.failure.as_ref().map_or(0, |failure| failure.count);
            if decision.is_final {
                record.settle(is_gone);
            }
            keys.set_overdue(key, record, Some(after(now, OVERDUE_AFTER)));
            record.phase = Phase::Held(Held {
                will_retry: matches!(decision.queue, queue::Finish::Retry | queue::Finish::RetryWithin(_)),
                awaits_changes: !matches!(outcome, Outcome::Skipped | Outcome::Interrupted),
                unseen_write: running.unseen_write,
            });
            let report = record.set_stall(decision.stall, now);
            Plan {
                unneeded_reads: keys.settle_reads(key, reads, decision.reads),
                report,
                failures,
                is_same_error,
            }
        })
    }

    /// Gives the reads that are not kept.
    pub(super) fn settle_reads(&mut self, key: &Key, mut new: Vec<R>, keep: Keep) -> Vec<R> {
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
    pub(in crate::controller) fn release(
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
            record.stall.take_if(|(stall, _)| *stall == Stall::Waiting);
            keys.set_overdue(key, record, record.next_reminder());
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
}

impl Record {
    fn failed(&mut self, error: &str, retry: Retry, began: Instant) {
        let earlier = self.failure.take();
        // Another field is news to the object's owner.
        if retry == Retry::Unreadable && earlier.as_ref().is_some_and(|earlier| earlier.error != error) {
            self.stall = None;
        }
        let count = earlier.as_ref().map_or(0, |earlier| earlier.count);
        let since = earlier.filter(|earlier| earlier.is_retried).map_or(began, |earlier| earlier.since);
        let is_retried = !matches!(retry, Retry::OnChange | Retry::Terminal);
        self.failure =
            Some(Box::new(Failure { count: count + 1, error: error.to_owned(), since, is_retried }));
    }

    /// Keeps only what has woken the key meanwhile.
    fn forget_object(&mut self, has_deferred: bool) {
        let mark = self.mark.take().filter(|_| has_deferred || !self.causes.is_empty());
        *self = Self { causes: std::mem::take(&mut self.causes), claim: self.claim, mark, ..Self::default() };
    }

    /// For a key whose work is over until something changes.
    fn settle(&mut self, is_gone: bool) {
        self.forget_told_departure();
        if self.causes.is_empty() && self.departure == Departure::Unknown {
            self.claim = ShardClaim::None;
        }
        if is_gone {
            (self.failure, self.cleaning_up_since) = (None, None);
        }
    }

    /// Gives the stall if it is to be reported.
    fn set_stall(&mut self, stall: Option<Stall>, now: Instant) -> Option<Stall> {
        if self
            .stall
            .is_some_and(|(known, reported)| Some(known) == stall && now < reported + REPORT_INTERVAL)
        {
            return None;
        }
        self.stall = stall.zip(Some(now));
        stall
    }
}
