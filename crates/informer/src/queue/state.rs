//! The work queue's rules. The time is passed in, and nothing here waits.

use std::time::Duration;

use tokio::time::Instant;

use super::WorkQueueBuilder;
use super::metrics::QueueMetrics;
use super::reasons::Reasons;
use super::retries::Retries;
use super::timers::{Pace, Priority, Timers, after, backoff};
use crate::key::queue::KeyQueue;
use crate::key::{Key, KeyMap, shrink};

/// While both FIFOs have keys, the low one gets a turn after this many of the other's.
const TURNS_BEFORE_LOW: u32 = 9;

/// How a key's work ended.
#[derive(Clone, Copy)]
pub(crate) enum Finish {
    Retry,
    /// The same, with a limit on the backoff.
    RetryWithin(Duration),
    Done {
        again_after: Option<Duration>,
    },
    /// It was not tried to its end, so it is neither a failure nor a success.
    PutBack,
    /// It is no success, and yet any retry is called off. The key comes again after this delay, or when it is added.
    NoRetry {
        again_after: Option<Duration>,
    },
}

/// A key that [`State::take`] has handed out.
pub(crate) struct Taken {
    pub(crate) key: Key,
    pub(crate) priority: Priority,
    pub(crate) failures: u32,
    pub(crate) reasons: Reasons,
}

/// A key that is handed out, and so in neither FIFO.
struct Busy {
    /// `None` once the work is over and the key is only held back.
    working_since: Option<Instant>,
    /// Set if it was added meanwhile.
    again: Option<(Priority, Instant, Reasons)>,
}

/// When and how a queued key was added.
struct Added {
    first: Instant,
    last: Instant,
    reasons: Reasons,
}

type Fifo = KeyQueue<Added, 1024>;

pub(crate) struct State {
    normal: Fifo,
    low: Fifo,
    low_passed_over: u32,
    busy: KeyMap<Busy>,
    delayed: Timers,
    retries: Retries,
    backoff: (Duration, Duration),
    pace: Pace,
    retry_pace: Pace,
    metrics: Option<QueueMetrics>,
    sampling: bool,
    /// When one of the idle workers will wake by itself. The others keep no timer.
    pub(super) alarm: Option<Instant>,
    pub(super) closed: bool,
}

impl State {
    pub(crate) fn new(options: WorkQueueBuilder) -> Self {
        Self {
            normal: KeyQueue::default(),
            low: KeyQueue::default(),
            low_passed_over: 0,
            busy: KeyMap::default(),
            delayed: Timers::default(),
            retries: Retries::default(),
            backoff: options.backoff,
            pace: options.pace,
            retry_pace: options.retry_pace,
            metrics: options.name.as_deref().map(QueueMetrics::new),
            sampling: false,
            alarm: None,
            closed: false,
        }
    }

    fn measure(&self, record: impl FnOnce(&QueueMetrics)) {
        if let Some(metrics) = &self.metrics {
            record(metrics);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.normal.len() + self.low.len()
    }

    /// Whether no key will ever be handed out again.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.closed && self.len() == 0 && self.busy.values().all(|busy| busy.again.is_none())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.closed && self.len() == 0 && self.busy.is_empty()
    }

    pub(crate) fn add(&mut self, key: Key, priority: Priority, now: Instant) {
        self.add_by(
            if priority == Priority::Low { Reasons::LOW } else { Reasons::default() },
            key,
            priority,
            now,
        );
    }

    pub(crate) fn add_by(&mut self, reason: Reasons, key: Key, priority: Priority, now: Instant) {
        if !self.closed {
            self.admit(reason, key, priority, now);
        }
    }

    fn admit(&mut self, reason: Reasons, key: Key, priority: Priority, now: Instant) {
        let new = match self.busy.get_mut(&key) {
            Some(Busy { again: Some((before, _, reasons)), .. }) => {
                (*before, *reasons) = (priority.max(*before), reasons.and(reason));
                false
            }
            Some(busy) => busy.again.replace((priority, now, reason)).is_none(),
            None => self.enqueue(reason, key, priority, now),
        };
        if new {
            self.measure(|metrics| metrics.adds.increment(1));
        }
    }

    /// Says whether the key was in neither FIFO.
    fn enqueue(&mut self, reasons: Reasons, key: Key, priority: Priority, since: Instant) -> bool {
        let stays_low = self.low.get_mut(&key).filter(|_| priority == Priority::Low);
        if let Some(added) = self.normal.get_mut(&key).or(stays_low) {
            (added.last, added.reasons) = (since, added.reasons.and(reasons));
            return false;
        }
        let promoted = self.low.remove(&key).map(|added| (added.first, added.reasons));
        let (first, earlier) = promoted.unwrap_or((since, reasons));
        let added = Added { first, last: since, reasons: earlier.and(reasons) };
        match priority {
            Priority::Normal => self.normal.push(key, added),
            Priority::Low => self.low.push(key, added),
        }
        if promoted.is_none() {
            self.measure(|metrics| metrics.depth.increment(1));
        }
        promoted.is_none()
    }

    pub(crate) fn add_after(&mut self, key: Key, priority: Priority, delay: Duration, now: Instant) {
        if delay.is_zero() {
            self.add_by(Reasons::DELAY, key, priority, now);
        } else if !self.closed {
            self.delayed.set(key, after(now, delay), priority);
        }
    }

    /// Adds keys whose time has come, in at most this many steps. Every operation begins with this, so no task
    /// has to keep time.
    pub(crate) fn advance(&mut self, now: Instant, steps: usize) {
        for _ in 0..steps {
            if let Some((key, _, priority)) = self.delayed.pop_due(now) {
                self.admit(Reasons::DELAY, key, priority, now);
            } else if self.retries.rank_one(now) {
            } else if self.retry_pace.ready_at(now) <= now
                && let Some((key, priority)) = self.retries.pop()
            {
                self.retry_pace.take(now);
                // Work under way began after the failure, and so is the retry. Were another queued behind it, a key
                // whose work outlasts its backoff would never pause again.
                if self.busy.get(&key).is_none_or(|busy| busy.working_since.is_none()) {
                    self.admit(Reasons::RETRY, key, priority, now);
                }
            } else {
                return;
            }
        }
    }

    /// Whether an idle worker has to be woken, to take a key or to set an earlier alarm.
    pub(crate) fn needs_a_worker(&self, now: Instant) -> bool {
        self.next_chance(now)
            .is_some_and(|chance| chance <= now || self.alarm.is_none_or(|alarm| chance < alarm))
    }

    /// When [`take`](Self::take) may succeed without any other call in between.
    pub(crate) fn next_chance(&self, now: Instant) -> Option<Instant> {
        let queued = (self.len() > 0).then(|| self.pace.ready_at(now));
        let retry = self.retries.next().map(|due| self.retry_pace.ready_at(due));
        [queued, retry, self.delayed.next()].into_iter().flatten().min()
    }

    pub(crate) fn take(&mut self, now: Instant) -> Option<Taken> {
        if self.pace.ready_at(now) > now {
            return None;
        }
        let low_waits = self.low.len() > 0;
        let lows_turn = low_waits && (self.normal.len() == 0 || self.low_passed_over >= TURNS_BEFORE_LOW);
        let (priority, (key, added)) =
            if lows_turn { (Priority::Low, self.low.pop()?) } else { (Priority::Normal, self.normal.pop()?) };
        self.low_passed_over = if low_waits && !lows_turn { self.low_passed_over + 1 } else { 0 };
        self.pace.take(now);
        self.busy.insert(key.clone(), Busy { working_since: Some(now), again: None });
        self.measure(|metrics| {
            metrics.depth.decrement(1);
            metrics.queue_duration.record(now - added.first);
        });
        let failures = self.retries.failures(&key);
        Some(Taken { key, priority, failures, reasons: added.reasons })
    }

    /// Ends a key's work. The key stays out of the FIFOs until [`release`](Self::release).
    pub(crate) fn finish(&mut self, key: &Key, priority: Priority, finish: Finish, now: Instant) {
        if let Some(since) = self.busy.get_mut(key).and_then(|busy| busy.working_since.take()) {
            self.measure(|metrics| metrics.work_duration.record(now - since));
        }
        match finish {
            Finish::Retry => self.back_off(key, priority, now),
            Finish::RetryWithin(limit) => {
                self.back_off(key, priority, now);
                self.retries.hasten(key, after(now, limit), priority);
            }
            Finish::PutBack => self.add_by(Reasons::PUT_BACK, key.clone(), priority, now),
            Finish::Done { again_after } | Finish::NoRetry { again_after } => {
                // The limit is there for retries that keep failing. So once an outage is over, the keys that failed in
                // it come back as fast as the workers take them.
                let was_a_retry = self.retries.failures(key) > 0 && !self.retries.is_pending(key);
                if was_a_retry && matches!(finish, Finish::Done { .. }) {
                    self.retry_pace.give_back();
                }
                self.retries.forget(key);
                if let Some(delay) = again_after {
                    self.add_after(key.clone(), priority, delay, now);
                }
            }
        }
    }

    fn back_off(&mut self, key: &Key, priority: Priority, now: Instant) {
        self.measure(|metrics| metrics.retries.increment(1));
        // With a retry still to come, this attempt was an event's doing, and must not lengthen the delay.
        if self.closed || self.retries.is_pending(key) {
            return;
        }
        let delay = backoff(self.backoff, self.retries.failures(key));
        self.retries.schedule(key, after(now, delay), priority);
    }

    #[cfg(any(feature = "serve", test))]
    pub(crate) fn next_try(&self, key: &Key) -> Option<Instant> {
        self.retries.due_at(key).into_iter().chain(self.delayed.due_at(key)).min()
    }

    pub(crate) fn cancel_delay(&mut self, key: &Key) {
        self.delayed.cancel(key);
    }

    pub(crate) fn release(&mut self, key: &Key) {
        if let Some((key, Busy { again: Some((priority, since, reasons)), .. })) = self.busy.remove_entry(key)
        {
            self.enqueue(reasons, key, priority, since);
        }
        shrink(&mut self.busy);
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.delayed = Timers::default();
        self.retries.clear();
    }

    fn fifo(&mut self, priority: Priority) -> &mut Fifo {
        if priority == Priority::Low { &mut self.low } else { &mut self.normal }
    }

    pub(crate) fn len_of(&mut self, priority: Priority) -> usize {
        self.fifo(priority).len()
    }

    /// Drops and gives a FIFO's first key if it was last added before `time` and is `obsolete`. Otherwise that key
    /// goes to the back, so that a whole round leaves the order as it was.
    pub(crate) fn sift(
        &mut self,
        priority: Priority,
        time: Instant,
        obsolete: impl FnOnce(&Key) -> bool,
    ) -> Option<Key> {
        let (key, added) = self.fifo(priority).pop()?;
        if added.last >= time || !obsolete(&key) {
            self.fifo(priority).push(key, added);
            return None;
        }
        self.retries.forget(&key);
        self.delayed.cancel(&key);
        self.measure(|metrics| metrics.depth.decrement(1));
        Some(key)
    }

    /// Says whether the caller is the one to call [`sample`](Self::sample) from now on.
    pub(crate) fn claim_sampling(&mut self) -> bool {
        self.metrics.is_some() && !std::mem::replace(&mut self.sampling, true)
    }

    /// Sets the gauges of work under way, and says whether there is any.
    pub(crate) fn sample(&mut self, now: Instant) -> bool {
        let ages: Vec<Duration> =
            self.busy.values().filter_map(|busy| Some(now - busy.working_since?)).collect();
        self.measure(|metrics| {
            metrics.unfinished_work.set(ages.iter().sum::<Duration>());
            metrics.longest_running.set(ages.iter().max().copied().unwrap_or_default());
        });
        self.sampling = !ages.is_empty();
        self.sampling
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.measure(|metrics| {
            metrics.depth.decrement(self.len() as f64);
            metrics.unfinished_work.set(0);
            metrics.longest_running.set(0);
        });
    }
}
