//! Long work gives the thread back by the clock.
//!
//! tokio's budget counts operations, and an object may cost a microsecond or a second.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

thread_local! {
    static LENGTH: Cell<Duration> = const { Cell::new(Duration::from_millis(1)) };
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Lets timers, sockets and other tasks go first, if this task has had its millisecond.
pub(crate) async fn yield_if_due() {
    if BEGAN.get().is_none_or(|began| began.elapsed() >= LENGTH.get()) {
        tokio::task::yield_now().await;
        BEGAN.set(Some(Instant::now()));
    }
}

/// Begins a time slice at each poll, so that time spent waiting does not count as work.
pub(crate) fn time_sliced<F: Future>(work: F) -> TimeSliced<F> {
    TimeSliced { work }
}

pin_project_lite::pin_project! {
    /// An `async fn` would have room for the work twice.
    pub(crate) struct TimeSliced<F> {
        #[pin]
        work: F,
    }
}

impl<F: Future> Future for TimeSliced<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        BEGAN.set(Some(Instant::now()));
        self.project().work.poll(context)
    }
}

/// For this thread. With zero, a test meets every point at which a task can be interrupted.
pub fn set_time_slice(length: Duration) {
    LENGTH.set(length);
}
