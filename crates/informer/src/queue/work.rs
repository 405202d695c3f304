//! The guard that keeps a key from other workers.

use std::fmt;
use std::time::Duration;

use super::WorkQueue;
use super::state::{Finish, Taken};
use crate::key::Key;

/// One key of a [`WorkQueue`], which no other worker gets while this exists.
///
/// Dropping it is a [`retry`](Self::retry), so a `?`, a panic or a cancelled task loses nothing.
#[must_use = "dropping it counts as a failure: call `done`"]
pub struct Work {
    queue: WorkQueue,
    taken: Taken,
    finish: Finish,
}

impl Work {
    pub(super) fn new(queue: &WorkQueue, taken: Taken) -> Self {
        Self { queue: queue.clone(), taken, finish: Finish::Retry }
    }

    /// The key to work on.
    pub fn key(&self) -> &Key {
        &self.taken.key
    }

    /// How often the key has failed since its last success, not counting attempts made between retries.
    pub fn failures(&self) -> u32 {
        self.taken.failures
    }

    /// The work succeeded. The key's backoff is reset, and a pending retry is called off.
    pub fn done(mut self) {
        self.finish = Finish::Done { again_after: None };
    }

    /// Like [`done`](Self::done), and queues the key again after a delay, at the priority that it had.
    pub fn requeue_after(mut self, delay: Duration) {
        self.finish = Finish::Done { again_after: Some(delay) };
    }

    /// The work failed. The key is queued again after its backoff, at the priority that it had.
    pub fn retry(self) {}
}

impl Drop for Work {
    fn drop(&mut self) {
        let Self { queue, taken: Taken { key, priority, .. }, finish } = self;
        queue.change(|state, now| {
            state.finish(key, *priority, *finish, now);
            state.release(key);
        });
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("key", self.key()).field("failures", &self.failures()).finish()
    }
}
