//! A queue of keys, each with nothing: whoever takes a key reads the current state from a store.

mod metrics;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod work;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use self::state::{Priority, State};
use self::timers::Pace;
pub use self::work::{Hold, Work};
use crate::key::Key;

const SAMPLING: Duration = Duration::from_millis(500);

/// A queue of keys to work on, with delays, retries and priorities.
///
/// - A key is queued at most once, so a burst of changes costs one piece of work.
/// - No key is with two workers. One that is added while in work is handed out again afterwards.
/// - A key that fails is retried after a delay that doubles, and that a success resets. Adding the key
///   meanwhile hands it out at once, and a failure of that attempt does not lengthen the delay.
/// - Low-priority keys wait for the others, but get at least every tenth turn.
///
/// It goes by tokio's clock, so tests may pause time. Clones share the queue. Dropping them closes
/// nothing; see [`close`](Self::close).
///
/// ```
/// # use kube_informer_cache::WorkQueue;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let queue = WorkQueue::new();
/// queue.add("default/web");
/// queue.add("default/web");
///
/// let work = queue.pop().await.unwrap();
/// assert_eq!((work.key().name(), queue.len()), ("web", 0));
/// work.retry();
///
/// let work = queue.pop().await.unwrap();
/// assert_eq!(work.failures(), 1);
/// work.done();
/// # }
/// ```
#[derive(Clone)]
pub struct WorkQueue(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

/// Makes a [`WorkQueue`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkQueueBuilder {
    name: Option<String>,
    backoff: (Duration, Duration),
    pace: Pace,
    retry_pace: Pace,
}

impl WorkQueueBuilder {
    /// Reports the `workqueue_*` metrics under this name. A queue without one reports none.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A key's first retry delay, and the longest that doubling gives. The defaults are 5 ms and 5 min.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = (first, longest);
        self
    }

    /// Hands out at most this many keys a second, after a burst. By default there is no limit.
    ///
    /// # Panics
    /// If `per_second` is not above zero.
    pub fn rate_limit(mut self, per_second: f64, burst: u32) -> Self {
        self.pace = Pace::new(per_second, burst);
        self
    }

    /// Like [`rate_limit`](Self::rate_limit), for the retries of all keys together, so that an outage does
    /// not become a storm of requests. The default is client-go's: 10 a second after a burst of 100.
    ///
    /// # Panics
    /// If `per_second` is not above zero.
    pub fn retry_limit(mut self, per_second: f64, burst: u32) -> Self {
        self.retry_pace = Pace::new(per_second, burst);
        self
    }

    /// The queue.
    pub fn build(self) -> WorkQueue {
        WorkQueue(Arc::new(Shared { state: Mutex::new(State::new(self)), changed: Notify::new() }))
    }
}

impl WorkQueue {
    /// A queue with the default options.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Begins a queue with options.
    pub fn builder() -> WorkQueueBuilder {
        WorkQueueBuilder {
            name: None,
            backoff: (Duration::from_millis(5), Duration::from_secs(300)),
            pace: Pace::UNLIMITED,
            retry_pace: Pace::new(10.0, 100),
        }
    }

    fn look<T>(&self, look: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.0.state.lock();
        let now = Instant::now();
        state.advance(now);
        look(&mut state, now)
    }

    fn change(&self, change: impl FnOnce(&mut State, Instant)) {
        self.look(change);
        self.0.changed.notify_waiters();
    }

    /// Queues a key. One that is queued at low priority moves up.
    pub fn add(&self, key: impl Into<Key>) {
        let key = key.into();
        self.change(|state, now| state.add(key, Priority::Normal, now));
    }

    /// Queues a key behind real changes: one of an initial list, or of a resync.
    pub fn add_low_priority(&self, key: impl Into<Key>) {
        let key = key.into();
        self.change(|state, now| state.add(key, Priority::Low, now));
    }

    /// Queues a key after a delay, whatever happens to it meanwhile. Of several pending delays for one
    /// key, only the one that ends first counts.
    pub fn add_after(&self, key: impl Into<Key>, delay: Duration) {
        let key = key.into();
        self.change(|state, now| state.add_after(key, Priority::Normal, delay, now));
    }

    /// Waits for the next key. Gives `None` once the queue is closed and has nothing more to hand out.
    ///
    /// It is cancel-safe: a `pop` that is dropped before it is ready has taken nothing.
    pub async fn pop(&self) -> Option<Work> {
        // A worker that never has to wait must still let the runtime's other tasks run.
        tokio::task::coop::consume_budget().await;
        loop {
            // Made before the look, so that no wake-up falls between the two.
            let changed = self.0.changed.notified();
            let attempt = self.look(|state, now| match state.take(now) {
                Some(taken) => Ok((Some(taken), state.claim_sampling(), state.closed)),
                None if state.is_exhausted() => Ok((None, false, false)),
                None => Err(state.next_chance(now)),
            });
            match attempt {
                Ok((taken, start_sampling, closed)) => {
                    if start_sampling {
                        tokio::spawn(sample(Arc::downgrade(&self.0)));
                    }
                    if closed {
                        self.0.changed.notify_waiters();
                    }
                    return taken.map(|(key, priority, failures)| Work::new(self, key, priority, failures));
                }
                Err(Some(chance)) => drop(timeout_at(chance, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    /// Takes no more keys, and forgets delays and retries. Workers get what is queued, and then `None`.
    pub fn close(&self) {
        self.change(|state, _| state.close());
    }

    /// Closes the queue, and waits until workers have finished every key.
    pub async fn drain(&self) {
        self.close();
        loop {
            let changed = self.0.changed.notified();
            if self.look(|state, _| state.is_drained()) {
                return;
            }
            changed.await;
        }
    }

    /// The number of keys that wait for a worker. It leaves out those in work, delayed or backing off.
    pub fn len(&self) -> usize {
        self.look(|state, _| state.len())
    }

    /// Whether no key waits for a worker.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Drops the keys that have been queued for longer than `age` and are `obsolete`. It is a function, so
/// that it is no part of the exported type.
pub fn discard_old_work(queue: &WorkQueue, age: Duration, obsolete: impl Fn(&Key) -> bool) {
    let Some(time) = Instant::now().checked_sub(age) else { return };
    for key in queue.look(|state, _| state.queued_before(time)) {
        // Judged under the lock, so that an add which follows the judgement is not lost.
        queue.look(|state, _| obsolete(&key).then(|| state.discard(&key)));
    }
}

/// Keeps the gauges of unfinished work moving, for as long as there is any.
async fn sample(queue: Weak<Shared>) {
    loop {
        sleep(SAMPLING).await;
        if !queue.upgrade().is_some_and(|queue| queue.state.lock().sample(Instant::now())) {
            return;
        }
    }
}

impl Default for WorkQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WorkQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}
