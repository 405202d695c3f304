//! Holds back the keys that changes wake, until their changes pause.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::coop::yield_if_due;
use crate::key::{Key, KeyMap, shrink};
use crate::queue::WorkQueue;

/// A key whose changes never pause is let through after this many periods.
const MOST_PERIODS: u32 = 5;
/// Keeps the sums of times from overflowing.
const LONGEST_PERIOD: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Debouncer {
    period: Duration,
    held: Mutex<Held>,
    is_sooner: Notify,
}

#[derive(Default)]
struct Held {
    /// When each is due, and when at the latest.
    by_key: KeyMap<(Instant, Instant)>,
    by_time: BTreeSet<(Instant, Key)>,
}

impl Held {
    /// Gives its latest time.
    fn remove(&mut self, key: &Key) -> Option<Instant> {
        let (key, (due, latest)) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(due, key));
        shrink(&mut self.by_key);
        Some(latest)
    }
}

impl Debouncer {
    pub(super) fn new(period: Duration) -> Self {
        Self { period: period.min(LONGEST_PERIOD), held: Mutex::default(), is_sooner: Notify::new() }
    }

    pub(super) fn hold(&self, key: &Key) {
        let (mut held, now) = (self.held.lock(), Instant::now());
        // Otherwise there is an earlier one to wake up for.
        if held.by_key.is_empty() {
            self.is_sooner.notify_one();
        }
        let latest = held.remove(key).unwrap_or(now + self.period * MOST_PERIODS);
        let due = latest.min(now + self.period);
        held.by_key.insert(key.clone(), (due, latest));
        held.by_time.insert((due, key.clone()));
    }

    /// For a key whose reconcile begins, and will see the changes so far.
    pub(super) fn cancel(&self, key: &Key) {
        self.held.lock().remove(key);
    }

    /// It never ends.
    pub(super) async fn feed(&self, queue: &WorkQueue) {
        loop {
            let first = self.held.lock().by_time.first().cloned();
            match first {
                Some((due, key)) if due <= Instant::now() => {
                    self.cancel(&key);
                    queue.add(key);
                    yield_if_due().await;
                }
                Some((due, _)) => _ = timeout_at(due, self.is_sooner.notified()).await,
                None => self.is_sooner.notified().await,
            }
        }
    }
}
