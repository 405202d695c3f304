//! The guards that keep a key from other workers.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::WorkQueue;
use super::state::Outcome;
use super::timers::Priority;
use super::ways::Ways;
use crate::key::Key;

/// One key of a [`WorkQueue`], which no other worker gets while this exists.
///
/// Dropping it is a [`retry`](Self::retry), so a `?`, a panic or a cancelled task loses nothing.
#[must_use = "dropping it counts as a failure: call `done`"]
pub struct Work {
    hold: Hold,
    priority: Priority,
    failures: u32,
    ways: Ways,
    outcome: Outcome,
}

impl Work {
    pub(super) fn new(
        queue: &WorkQueue,
        (key, priority, failures, ways): (Key, Priority, u32, Ways),
    ) -> Self {
        Self {
            hold: Hold { queue: queue.clone(), key, armed: true },
            priority,
            failures,
            ways,
            outcome: Outcome::Failed,
        }
    }

    /// The key to work on.
    pub fn key(&self) -> &Key {
        &self.hold.key
    }

    /// How often the key has failed since its last success, not counting attempts made between retries.
    ///
    /// ```
    /// # use kube_informer::WorkQueue;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let queue = WorkQueue::new();
    /// queue.add("default/web");
    /// queue.pop().await.unwrap().retry();
    /// queue.pop().await.unwrap().retry();
    /// assert_eq!(queue.pop().await.unwrap().failures(), 2);
    /// # }
    /// ```
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The work succeeded. The key's backoff is reset, and a pending retry is called off.
    ///
    /// ```
    /// # use kube_informer::WorkQueue;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let queue = WorkQueue::new();
    /// queue.add("default/web");
    /// queue.pop().await.unwrap().retry();
    /// queue.pop().await.unwrap().done();
    /// queue.add("default/web");
    /// assert_eq!(queue.pop().await.unwrap().failures(), 0);
    /// # }
    /// ```
    pub fn done(mut self) {
        self.outcome = Outcome::Done { again_after: None };
    }

    /// Like [`done`](Self::done), and queues the key again after a delay, at the priority that it had.
    ///
    /// ```
    /// # use {kube_informer::WorkQueue, std::time::Duration};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let queue = WorkQueue::new();
    /// queue.add("default/web");
    /// queue.pop().await.unwrap().requeue_after(Duration::from_secs(60));
    /// assert!(queue.is_empty());
    /// assert_eq!(queue.pop().await.unwrap().key(), "default/web");
    /// # }
    /// ```
    pub fn requeue_after(mut self, delay: Duration) {
        self.outcome = Outcome::Done { again_after: Some(delay) };
    }

    /// The work failed. The key is queued again after its backoff, at the priority that it had.
    ///
    /// ```
    /// # use kube_informer::WorkQueue;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let queue = WorkQueue::new();
    /// queue.add("default/web");
    /// queue.pop().await.unwrap().retry();
    /// let work = queue.pop().await.unwrap();
    /// assert_eq!((work.key().name(), work.failures()), ("web", 1));
    /// # }
    /// ```
    pub fn retry(self) {}
}

impl Drop for Work {
    fn drop(&mut self) {
        let Self { hold, priority, outcome, .. } = self;
        hold.queue.change(|state, now| state.finish(&hold.key, *priority, *outcome, now));
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("key", self.key()).field("failures", &self.failures).finish()
    }
}

/// Keeps a key from being handed out after its work has ended, until this is dropped.
pub(crate) struct Hold {
    queue: WorkQueue,
    key: Key,
    armed: bool,
}

impl Hold {
    /// Takes over the key from `work`, which `end` then ends.
    pub(crate) fn after(mut work: Work, end: impl FnOnce(Work)) -> Self {
        work.hold.armed = false;
        let hold = Self { queue: work.hold.queue.clone(), key: work.key().clone(), armed: true };
        end(work);
        hold
    }

    /// How the work's key came into the queue.
    pub(crate) fn ways_of(work: &Work) -> Ways {
        work.ways
    }

    /// When the key's retry or delay is due, if it has one.
    pub(crate) fn next_try(&self) -> Option<Instant> {
        self.queue.change(|state, _| state.next_try(&self.key))
    }

    /// Calls off what an earlier `requeue_after` or `add_after` asked for the work's key.
    pub(crate) fn cancel_delay(work: &Work) {
        work.hold.queue.change(|state, _| state.cancel_delay(work.key()));
    }

    /// Ends work that could not be done yet. Its key is queued again, and its backoff stays as it is.
    pub(crate) fn put_back(mut work: Work) {
        work.outcome = Outcome::PutBack;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.armed {
            self.queue.change(|state, _| state.release(&self.key));
        }
    }
}
