//! Keys that wait for a time, and the pace at which keys may go.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::key::{Key, KeyMap, shrink};

/// Stands for any longer delay, which `Instant` might not hold.
const NEVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

pub(crate) fn after(now: Instant, delay: Duration) -> Instant {
    now + delay.min(NEVER)
}

/// The first delay, doubled so many times, and at most the longest.
pub(crate) fn backoff((first, longest): (Duration, Duration), doublings: u32) -> Duration {
    (0..doublings.min(128)).fold(first, |delay, _| delay.saturating_mul(2)).min(longest)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Low,
    Normal,
}

/// At most one time for each key.
#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeMap<(Instant, Key), Priority>,
    by_key: KeyMap<Instant>,
}

impl Timers {
    /// Of two requests for a key, the earlier time and the higher priority count.
    pub(crate) fn set(&mut self, key: Key, due: Instant, priority: Priority) {
        let (due, priority) = match self.cancel(&key) {
            Some((other_due, other_priority)) => (due.min(other_due), priority.max(other_priority)),
            None => (due, priority),
        };
        self.by_key.insert(key.clone(), due);
        self.by_time.insert((due, key), priority);
    }

    pub(crate) fn cancel(&mut self, key: &Key) -> Option<(Instant, Priority)> {
        let (key, due) = self.by_key.remove_entry(key)?;
        shrink(&mut self.by_key);
        Some((due, self.by_time.remove(&(due, key))?))
    }

    pub(super) fn due_at(&self, key: &Key) -> Option<Instant> {
        self.by_key.get(key).copied()
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first_key_value().map(|((due, _), _)| *due)
    }

    pub(super) fn first(&self) -> Option<&Key> {
        self.by_time.first_key_value().map(|((_, key), _)| key)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(Key, Instant, Priority)> {
        let key = self.first().filter(|_| self.next() <= Some(now))?.clone();
        let (due, priority) = self.cancel(&key)?;
        Some((key, due, priority))
    }
}

/// A token bucket, kept as the time at which it will be full again.
///
/// A token is taken when a key goes, and never reserved ahead, so no backlog of promises builds up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    interval: Duration,
    slack: Duration,
    full_at: Option<Instant>,
}

impl Pace {
    pub(super) const UNLIMITED: Self =
        Self { interval: Duration::ZERO, slack: Duration::ZERO, full_at: None };

    pub(super) fn new(per_second: f64, burst: u32) -> Self {
        assert!(per_second > 0.0, "a rate limit must be above zero, and {per_second} is not");
        let interval = Duration::try_from_secs_f64(per_second.recip()).unwrap_or(NEVER).min(NEVER);
        Self { interval, slack: interval.saturating_mul(burst.saturating_sub(1)), full_at: None }
    }

    /// The first time, from `wanted` on, at which there is a token.
    pub(super) fn ready_at(&self, wanted: Instant) -> Instant {
        let until_full =
            self.full_at.map_or(Duration::ZERO, |full_at| full_at.saturating_duration_since(wanted));
        wanted + until_full.saturating_sub(self.slack)
    }

    pub(super) fn take(&mut self, now: Instant) {
        self.full_at = Some(self.full_at.map_or(now, |full_at| full_at.max(now)) + self.interval);
    }

    pub(super) fn give_back(&mut self) {
        self.full_at = self.full_at.and_then(|full_at| full_at.checked_sub(self.interval));
    }
}
