//! A task that shares a runtime of one thread with the library, and counts what happens between two of its polls.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use tokio::task::JoinHandle;

/// Longer than a time slice may last. Load only lengthens it, so it cannot fail a test.
pub(crate) fn slow_step() {
    std::thread::sleep(Duration::from_millis(2));
}

pub(crate) struct Bystander {
    most: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Bystander {
    /// `steps` gives the number of slow steps so far.
    pub(crate) fn counting(steps: impl Fn() -> usize + Send + 'static) -> Self {
        let (most, mut before) = (Arc::new(AtomicUsize::new(0)), steps());
        let seen = most.clone();
        // Not `yield_now`, which lets the other tasks run many times over.
        let task = tokio::spawn(std::future::poll_fn(move |context| {
            let now = steps();
            seen.fetch_max(now - std::mem::replace(&mut before, now), SeqCst);
            context.waker().wake_by_ref();
            Poll::Pending
        }));
        Self { most, task }
    }

    pub(crate) async fn expect_short_turns(self) {
        // Behind the bystander in the run queue, so that it has counted the last steps.
        tokio::spawn(async {}).await.unwrap();
        self.task.abort();
        let most = self.most.load(SeqCst);
        assert!((1..=4).contains(&most), "{most} slow steps were taken in one time slice");
    }
}
