//! The work queue's rules. The time is passed in, and nothing here waits.

use std::time::Duration;

use tokio::time::Instant;

use super::WorkQueueBuilder;
use super::metrics::QueueMetrics;
use super::retries::Retries;
use super::timers::{Pace, Priority, Timers, after};
use super::ways::Ways;
use crate::key::queue::KeyQueue;
use crate::key::{Key, KeyMap, shrink};

/// While both lanes have keys, the low one gets a turn after this many of the other's.
const TURNS_BEFORE_LOW: u32 = 9;

/// How a key's work ended.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Failed,
    Done {
        again_after: Option<Duration>,
    },
    /// It was not tried to its end, so it is neither a failure nor a success.
    PutBack,
}

/// A key that is handed out, and so in neither lane.
struct Busy {
    /// `None` once the work is over and the key is only held back.
    working_since: Option<Instant>,
    /// Set if it was added meanwhile.
    again: Option<(Priority, Instant, Ways)>,
}

/// When and how a queued key was added.
struct Added {
    first: Instant,
    last: Instant,
    ways: Ways,
}

type Lane = KeyQueue<Added, 1024>;

pub(super) struct State {
    normal: Lane,
    low: Lane,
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
    pub(super) fn new(options: WorkQueueBuilder) -> Self {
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

    pub(super) fn len(&self) -> usize {
        self.normal.len() + self.low.len()
    }

    /// Whether no key will ever be handed out again.
    pub(super) fn is_exhausted(&self) -> bool {
        self.closed && self.len() == 0 && self.busy.values().all(|busy| busy.again.is_none())
    }

    pub(super) fn is_drained(&self) -> bool {
        self.closed && self.len() == 0 && self.busy.is_empty()
    }

    pub(super) fn add(&mut self, key: Key, priority: Priority, now: Instant) {
        self.add_by(if priority == Priority::Low { Ways::LOW } else { Ways::default() }, key, priority, now);
    }

    fn add_by(&mut self, way: Ways, key: Key, priority: Priority, now: Instant) {
        if !self.closed {
            self.admit(way, key, priority, now);
        }
    }

    fn admit(&mut self, way: Ways, key: Key, priority: Priority, now: Instant) {
        let new = match self.busy.get_mut(&key) {
            Some(Busy { again: Some((before, _, ways)), .. }) => {
                (*before, *ways) = (priority.max(*before), ways.and(way));
                false
            }
            Some(busy) => busy.again.replace((priority, now, way)).is_none(),
            None => self.enqueue(way, key, priority, now),
        };
        if new {
            self.measure(|metrics| metrics.adds.increment(1));
        }
    }

    /// Says whether the key was in neither lane.
    fn enqueue(&mut self, ways: Ways, key: Key, priority: Priority, since: Instant) -> bool {
        let stays_low = self.low.get_mut(&key).filter(|_| priority == Priority::Low);
        if let Some(added) = self.normal.get_mut(&key).or(stays_low) {
            (added.last, added.ways) = (since, added.ways.and(ways));
            return false;
        }
        let promoted = self.low.remove(&key).map(|added| (added.first, added.ways));
        let (first, earlier) = promoted.unwrap_or((since, ways));
        let added = Added { first, last: since, ways: earlier.and(ways) };
        match priority {
            Priority::Normal => self.normal.push(key, added),
            Priority::Low => self.low.push(key, added),
        }
        if promoted.is_none() {
            self.measure(|metrics| metrics.depth.increment(1));
        }
        promoted.is_none()
    }

    pub(super) fn add_after(&mut self, key: Key, priority: Priority, delay: Duration, now: Instant) {
        if delay.is_zero() {
            self.add_by(Ways::DELAY, key, priority, now);
        } else if !self.closed {
            self.delayed.set(key, after(now, delay), priority);
        }
    }

    /// Adds keys whose time has come, in at most this many steps. Every operation begins with this, so no task
    /// has to keep time.
    pub(super) fn advance(&mut self, now: Instant, steps: usize) {
        for _ in 0..steps {
            if let Some((key, _, priority)) = self.delayed.pop_due(now) {
                self.admit(Ways::DELAY, key, priority, now);
            } else if self.retries.rank_one(now) {
            } else if self.retry_pace.ready_at(now) <= now
                && let Some((key, priority)) = self.retries.pop()
            {
                self.retry_pace.take(now);
                self.admit(Ways::RETRY, key, priority, now);
            } else {
                return;
            }
        }
    }

    /// Whether an idle worker has to be woken, to take a key or to set an earlier alarm.
    pub(super) fn needs_a_worker(&self, now: Instant) -> bool {
        self.next_chance(now)
            .is_some_and(|chance| chance <= now || self.alarm.is_none_or(|alarm| chance < alarm))
    }

    /// When [`take`](Self::take) may succeed without any other call in between.
    pub(super) fn next_chance(&self, now: Instant) -> Option<Instant> {
        let queued = (self.len() > 0).then(|| self.pace.ready_at(now));
        let retry = self.retries.next().map(|due| self.retry_pace.ready_at(due));
        [queued, retry, self.delayed.next()].into_iter().flatten().min()
    }

    /// Hands out a key, with its priority, its count of failures, and the ways by which it came.
    pub(super) fn take(&mut self, now: Instant) -> Option<(Key, Priority, u32, Ways)> {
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
        Some((key, priority, failures, added.ways))
    }

    /// Ends a key's work. The key stays out of the lanes until [`release`](Self::release).
    pub(super) fn finish(&mut self, key: &Key, priority: Priority, outcome: Outcome, now: Instant) {
        if let Some(since) = self.busy.get_mut(key).and_then(|busy| busy.working_since.take()) {
            self.measure(|metrics| metrics.work_duration.record(now - since));
        }
        match outcome {
            Outcome::Failed => self.back_off(key, priority, now),
            Outcome::PutBack => self.add_by(Ways::PUT_BACK, key.clone(), priority, now),
            Outcome::Done { again_after } => {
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
        let (first, longest) = self.backoff;
        let doublings = self.retries.failures(key).min(128);
        let delay = (0..doublings).fold(first, |delay, _| delay.saturating_mul(2)).min(longest);
        self.retries.schedule(key, after(now, delay), priority);
    }

    pub(super) fn next_try(&self, key: &Key) -> Option<Instant> {
        self.retries.due_at(key).into_iter().chain(self.delayed.due_at(key)).min()
    }

    pub(super) fn cancel_delay(&mut self, key: &Key) {
        self.delayed.cancel(key);
    }

    pub(super) fn release(&mut self, key: &Key) {
        if let Some((key, Busy { again: Some((priority, since, ways)), .. })) = self.busy.remove_entry(key) {
            self.enqueue(ways, key, priority, since);
        }
        shrink(&mut self.busy);
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.delayed = Timers::default();
        self.retries.clear();
    }

    fn lane(&mut self, priority: Priority) -> &mut Lane {
        if priority == Priority::Low { &mut self.low } else { &mut self.normal }
    }

    pub(super) fn len_of(&mut self, priority: Priority) -> usize {
        self.lane(priority).len()
    }

    /// Drops and gives a lane's first key if it was last added before `time` and is `obsolete`. Otherwise that key
    /// goes to the back, so that a whole round leaves the order as it was.
    pub(super) fn sift(
        &mut self,
        priority: Priority,
        time: Instant,
        obsolete: impl FnOnce(&Key) -> bool,
    ) -> Option<Key> {
        let (key, added) = self.lane(priority).pop()?;
        if added.last >= time || !obsolete(&key) {
            self.lane(priority).push(key, added);
            return None;
        }
        self.retries.forget(&key);
        self.delayed.cancel(&key);
        self.measure(|metrics| metrics.depth.decrement(1));
        Some(key)
    }

    /// Says whether the caller is the one to call [`sample`](Self::sample) from now on.
    pub(super) fn claim_sampling(&mut self) -> bool {
        self.metrics.is_some() && !std::mem::replace(&mut self.sampling, true)
    }

    /// Sets the gauges of work under way, and says whether there is any.
    pub(super) fn sample(&mut self, now: Instant) -> bool {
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
