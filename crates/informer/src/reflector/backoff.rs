//! Growing, jittered waits.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(30);
/// `FIRST` doubled this often is past `LONGEST`.
const DOUBLINGS: u32 = 6;
/// Each stretch of health this long undoes one failure. A success alone undoes none, or a server that
/// accepts every request and then fails it would be retried at full speed.
const RECOVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure. `jitter` is in `0.0..1.0`, and spreads the wait over the upper half of its range.
    pub(super) fn next(&mut self, jitter: f64) -> Duration {
        let ceiling = (FIRST * (1 << self.failures)).min(LONGEST);
        self.failures = (self.failures + 1).min(DOUBLINGS);
        ceiling.mul_f64(0.5 + jitter / 2.0)
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.failures == 0
    }

    pub(super) fn was_healthy_for(&mut self, time: Duration) {
        let undone = u32::try_from(time.as_secs() / RECOVERY.as_secs()).unwrap_or(u32::MAX);
        self.failures = self.failures.saturating_sub(undone);
    }
}
