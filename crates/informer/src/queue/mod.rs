//! A queue of keys, each with nothing: whoever takes a key reads the current state from a store.

mod metrics;
mod reasons;
mod retries;
mod state;
#[cfg(test)]
mod tests;
mod timers;
mod work;

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use self::reasons::Reasons;
pub(crate) use self::state::{Finish, State, Taken};
use self::timers::Pace;
pub(crate) use self::timers::{Priority, Timers, after, backoff};
pub use self::work::Work;
use crate::key::Key;

pub(crate) const SAMPLING: Duration = Duration::from_millis(500);
/// The timers that one call looks after. Many may fall due together, and the rest wait for the next call.
pub(crate) const TIMERS_AT_ONCE: usize = 512;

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
/// # use kube_informer::WorkQueue;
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
    /// Wakes one idle worker at a time, which wakes the next if there is more to do.
    poppable: Notify,
    drained: Notify,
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
    /// not become a storm of requests. The default is client-go's: 10 a second after a burst of 100. A retry that
    /// succeeds does not count, so the keys recover quickly once the outage is over. While retries wait for the limit,
    /// keys with fewer failures go first, and every tenth turn goes to the longest wait.
    ///
    /// # Panics
    /// If `per_second` is not above zero.
    pub fn retry_limit(mut self, per_second: f64, burst: u32) -> Self {
        self.retry_pace = Pace::new(per_second, burst);
        self
    }

    /// The queue.
    pub fn build(self) -> WorkQueue {
        let state = Mutex::new(State::new(self));
        WorkQueue(Arc::new(Shared { state, poppable: Notify::new(), drained: Notify::new() }))
    }
}

impl WorkQueue {
    /// A queue with the default options.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Begins a queue with options.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use kube_informer::WorkQueue;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let queue = WorkQueue::builder().backoff(Duration::from_secs(1), Duration::from_secs(60)).build();
    /// # let began = tokio::time::Instant::now();
    /// # queue.add("default/web");
    /// # queue.pop().await.unwrap().retry();
    /// # queue.pop().await.unwrap().done();
    /// # assert!(began.elapsed() >= Duration::from_secs(1));
    /// # }
    /// ```
    pub fn builder() -> WorkQueueBuilder {
        WorkQueueBuilder {
            name: None,
            backoff: (Duration::from_millis(5), Duration::from_secs(300)),
            pace: Pace::UNLIMITED,
            retry_pace: Pace::new(10.0, 100),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.0.state.lock();
        let now = Instant::now();
        state.advance(now, TIMERS_AT_ONCE);
        let result = change(&mut state, now);
        let (needs_a_worker, exhausted) = (state.needs_a_worker(now), state.is_exhausted());
        drop(state);
        if exhausted {
            self.0.poppable.notify_waiters();
            self.0.drained.notify_waiters();
        } else if needs_a_worker {
            self.0.poppable.notify_one();
        }
        result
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
        let mut alarm = Alarm { queue: self, time: None };
        loop {
            let mut woken = pin!(self.0.poppable.notified());
            let attempt = self.change(|state, now| {
                // In the same change as the look, or passing the duty on would wake this very worker for ever.
                alarm.give_up(state);
                match state.take(now) {
                    Some(taken) => Ok((Some(taken), state.claim_sampling())),
                    None if state.is_exhausted() => Ok((None, false)),
                    None => {
                        // Under the lock, so that no wake-up falls between the look and the wait.
                        woken.as_mut().enable();
                        Err(alarm.set(state, now))
                    }
                }
            });
            match attempt {
                Ok((taken, start_sampling)) => {
                    if start_sampling {
                        tokio::spawn(sample(Arc::downgrade(&self.0)));
                    }
                    return taken.map(|taken| Work::new(self, taken));
                }
                Err(Some(time)) => _ = timeout_at(time, woken).await,
                Err(None) => woken.await,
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
            let woken = self.0.drained.notified();
            if self.0.state.lock().is_drained() {
                return;
            }
            woken.await;
        }
    }

    /// The number of keys that wait for a worker. It leaves out those in work, delayed or backing off.
    pub fn len(&self) -> usize {
        self.change(|state, now| {
            state.advance(now, usize::MAX);
            state.len()
        })
    }

    /// Whether no key waits for a worker.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// One idle worker's duty to wake at a time. However its wait ends, the duty passes on.
struct Alarm<'a> {
    queue: &'a WorkQueue,
    time: Option<Instant>,
}

impl Alarm<'_> {
    /// Takes on the duty and gives its time, unless another worker will wake soon enough.
    fn set(&mut self, state: &mut State, now: Instant) -> Option<Instant> {
        self.time = state.next_chance(now).filter(|chance| state.alarm.is_none_or(|alarm| *chance < alarm));
        state.alarm = self.time.or(state.alarm);
        self.time
    }

    fn give_up(&mut self, state: &mut State) {
        if state.alarm == self.time.take() {
            state.alarm = None;
        }
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if self.time.is_some() {
            self.queue.change(|state, _| self.give_up(state));
        }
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
