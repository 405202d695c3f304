//! The work queue's rules. The time is passed in, and nothing here waits.

use std::time::Duration;

use tokio::time::Instant;

use super::WorkQueueBuilder;
use super::metrics::QueueMetrics;
use super::timers::{Pace, Timers, after};
use crate::key::{Key, KeyMap};
use crate::key_queue::KeyQueue;

/// While both lanes have keys, the low one gets a turn after this many of the other's.
const TURNS_BEFORE_LOW: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Low,
    Normal,
}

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
    again: Option<(Priority, Instant)>,
}

/// When a queued key was added.
struct Added {
    first: Instant,
    last: Instant,
}

pub(super) struct State {
    normal: KeyQueue<Added>,
    low: KeyQueue<Added>,
    low_passed_over: u32,
    busy: KeyMap<Busy>,
    delayed: Timers,
    retries: Timers,
    failures: KeyMap<u32>,
    backoff: (Duration, Duration),
    pace: Pace,
    retry_pace: Pace,
    metrics: Option<QueueMetrics>,
    sampling: bool,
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
            retries: Timers::default(),
            failures: KeyMap::default(),
            backoff: options.backoff,
            pace: options.pace,
            retry_pace: options.retry_pace,
            metrics: options.name.as_deref().map(QueueMetrics::new),
            sampling: false,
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
        if !self.closed {
            self.admit(key, priority, now);
        }
    }

    fn admit(&mut self, key: Key, priority: Priority, now: Instant) {
        let new = match self.busy.get_mut(&key) {
            Some(Busy { again: Some((before, _)), .. }) => {
                *before = priority.max(*before);
                false
            }
            Some(busy) => busy.again.replace((priority, now)).is_none(),
            None => self.enqueue(key, priority, now),
        };
        if new {
            self.measure(|metrics| metrics.adds.increment(1));
        }
    }

    /// Says whether the key was in neither lane.
    fn enqueue(&mut self, key: Key, priority: Priority, since: Instant) -> bool {
        let stays_low = self.low.get_mut(&key).filter(|_| priority == Priority::Low);
        if let Some(added) = self.normal.get_mut(&key).or(stays_low) {
            added.last = since;
            return false;
        }
        let promoted = self.low.remove(&key).map(|added| added.first);
        let added = Added { first: promoted.unwrap_or(since), last: since };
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
            self.add(key, priority, now);
        } else if !self.closed {
            self.delayed.set(key, after(now, delay), priority);
        }
    }

    /// Adds the keys whose time has come. Every operation begins with this, so no task has to keep time.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some((key, priority)) = self.delayed.pop_due(now) {
            self.admit(key, priority, now);
        }
        while self.retry_pace.ready_at(now) <= now
            && let Some((key, priority)) = self.retries.pop_due(now)
        {
            self.retry_pace.take(now);
            self.admit(key, priority, now);
        }
    }

    /// When [`take`](Self::take) may succeed without any other call in between.
    pub(super) fn next_chance(&self, now: Instant) -> Option<Instant> {
        let queued = (self.len() > 0).then(|| self.pace.ready_at(now));
        let retry = self.retries.next().map(|due| self.retry_pace.ready_at(due));
        [queued, retry, self.delayed.next()].into_iter().flatten().min()
    }

    /// Hands out a key, with its priority and its count of failures.
    pub(super) fn take(&mut self, now: Instant) -> Option<(Key, Priority, u32)> {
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
        let failures = self.failures.get(&key).copied().unwrap_or(0);
        Some((key, priority, failures))
    }

    /// Ends a key's work. The key stays out of the lanes until [`release`](Self::release).
    pub(super) fn finish(&mut self, key: &Key, priority: Priority, outcome: Outcome, now: Instant) {
        if let Some(since) = self.busy.get_mut(key).and_then(|busy| busy.working_since.take()) {
            self.measure(|metrics| metrics.work_duration.record(now - since));
        }
        match outcome {
            Outcome::Failed => self.back_off(key, priority, now),
            Outcome::PutBack => self.add(key.clone(), priority, now),
            Outcome::Done { again_after } => {
                self.failures.remove(key);
                self.retries.cancel(key);
                if let Some(delay) = again_after {
                    self.add_after(key.clone(), priority, delay, now);
                }
            }
        }
    }

    fn back_off(&mut self, key: &Key, priority: Priority, now: Instant) {
        self.measure(|metrics| metrics.retries.increment(1));
        // With a retry still to come, this attempt was an event's doing, and must not lengthen the delay.
        if self.closed || self.retries.contains(key) {
            return;
        }
        let (first, longest) = self.backoff;
        let failures = self.failures.entry(key.clone()).or_insert(0);
        let delay = (0..(*failures).min(128)).fold(first, |delay, _| delay.saturating_mul(2)).min(longest);
        *failures = failures.saturating_add(1);
        self.retries.set(key.clone(), after(now, delay), priority);
    }

    pub(super) fn release(&mut self, key: &Key) {
        if let Some((key, Busy { again: Some((priority, since)), .. })) = self.busy.remove_entry(key) {
            self.enqueue(key, priority, since);
        }
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        (self.delayed, self.retries) = Default::default();
    }

    /// The queued keys that were last added before a time.
    pub(super) fn queued_before(&self, time: Instant) -> Vec<Key> {
        let old = |lane: &KeyQueue<Added>| -> Vec<Key> {
            lane.keys().filter(|key| lane.get(key).is_some_and(|added| added.last < time)).cloned().collect()
        };
        [old(&self.normal), old(&self.low)].concat()
    }

    pub(super) fn discard(&mut self, key: &Key) {
        if self.normal.remove(key).or_else(|| self.low.remove(key)).is_some() {
            self.failures.remove(key);
            self.measure(|metrics| metrics.depth.decrement(1));
        }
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
