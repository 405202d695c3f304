//! Finds a task that is stuck in a user's function.
//!
//! Our tasks yield every millisecond or so. So one poll that lasts a minute is one call that has not returned.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// How often [`Watchdog::is_stuck`] is to be called.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Checks are counted, and no time is measured, so that a process which was frozen does not look stuck.
const CHECKS_IN_A_MINUTE: u32 = 6;

#[derive(Default)]
pub(crate) struct Watchdog {
    /// Counts up before and after each poll, so it is odd during one.
    polls: Arc<AtomicU64>,
    last_seen: u64,
    checks_unchanged: u32,
}

impl Watchdog {
    /// The same work, under this watchdog.
    pub(crate) fn guard<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let polls = self.polls.clone();
        async move {
            let mut work = pin!(work);
            poll_fn(|context| {
                polls.fetch_add(1, Ordering::Relaxed);
                let polled = work.as_mut().poll(context);
                polls.fetch_add(1, Ordering::Relaxed);
                polled
            })
            .await
        }
    }

    pub(crate) fn is_stuck(&mut self) -> bool {
        let polls = self.polls.load(Ordering::Relaxed);
        let is_same_poll = std::mem::replace(&mut self.last_seen, polls) == polls && polls % 2 == 1;
        self.checks_unchanged = if is_same_poll { self.checks_unchanged.saturating_add(1) } else { 0 };
        self.checks_unchanged >= CHECKS_IN_A_MINUTE
    }
}

#[test]
fn one_poll_that_lasts_a_minute_is_stuck_and_neither_many_slow_ones_nor_a_wait_are() {
    use futures::FutureExt;

    let mut watchdog = Watchdog::default();
    for (checks, is_stuck) in [(6, false), (6, false), (7, true)] {
        let guard = Watchdog { polls: watchdog.polls.clone(), ..Watchdog::default() };
        let last_check = guard.guard(async { (0..checks).fold(false, |_, _| watchdog.is_stuck()) });
        assert_eq!(last_check.now_or_never(), Some(is_stuck));
    }
    assert!((0..100).all(|_| !watchdog.is_stuck()));
}
