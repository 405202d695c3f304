//! The tasks that feed a controller's queue, and the watch that is kept on them.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Resource;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::cause::Cause;
use super::ledger::{Ledger, Wake};
use super::mapping::{Mapper, Mapping};
use super::metrics::ControllerMetrics;
use super::source::Source;
use crate::coop::{time_sliced, yield_if_due};
use crate::key::Key;
use crate::store::{ChangeStream, Changes, MergeClock, Store};

/// A call of a filter or a mapper that is found under way at three looks in a row is taken to be stuck.
const LOOKS_APART: Duration = Duration::from_secs(30);
/// The shortest time between two wake-ups of every key.
const EVERYONE_APART: Duration = Duration::from_secs(1);

/// Starts one of them.
pub(super) type Trigger = Box<dyn FnOnce(&mut Triggers) + Send>;

/// Dropping it cancels the tasks.
pub(super) struct Triggers {
    controller: String,
    ledger: Arc<Ledger>,
    metrics: Arc<ControllerMetrics>,
    tasks: JoinSet<()>,
    followed: Vec<Followed>,
}

/// What can be seen from outside of a task that follows an informer.
struct Followed {
    resource: Arc<str>,
    clock: MergeClock,
    /// Counts up before and after each change, so it is odd while one is being mapped.
    steps: Arc<AtomicU64>,
    /// Its last two readings.
    seen: [u64; 2],
}

impl Triggers {
    pub(super) fn new<K: Send + Sync + 'static>(
        controller: &str,
        primary: &Arc<Store<K>>,
        ledger: &Arc<Ledger>,
        metrics: &Arc<ControllerMetrics>,
    ) -> Self {
        let (controller, metrics) = (controller.to_owned(), metrics.clone());
        let mut triggers =
            Self { controller, ledger: ledger.clone(), metrics, tasks: JoinSet::new(), followed: Vec::new() };
        triggers.spawn(wake_everyone_when_asked(primary.clone(), ledger.clone()));
        let ledger = ledger.clone();
        triggers.spawn(async move {
            if let Some(debouncer) = &ledger.debouncer {
                debouncer.feed(&ledger.queue).await;
            }
        });
        triggers
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(time_sliced(task).in_current_span());
    }

    /// Wakes keys for an informer's objects, and for each of its changes from this call on.
    pub(super) fn follow<K>(&mut self, source: Source<K>, mapping: Mapping<K>) -> Arc<ChangeStream<K>>
    where
        K: Resource + Send + Sync + 'static,
    {
        let (informer, clock, steps) =
            (&source.informer.0, MergeClock::default(), Arc::<AtomicU64>::default());
        let changes = Arc::new(informer.store.changes(&clock));
        informer.measure_backlog(&changes, format!("controller {}", self.controller));
        let resource: Arc<str> = informer.scope.resource.as_str().into();
        self.followed.push(Followed {
            resource: resource.clone(),
            clock,
            steps: steps.clone(),
            seen: [0; 2],
        });
        let mapper =
            Mapper { source, resource, mapping, ledger: self.ledger.clone(), metrics: self.metrics.clone() };
        self.spawn(follow(changes.clone(), mapper, steps));
        changes
    }

    /// Wakes each key of a user's stream.
    pub(super) fn forward(&mut self, keys: BoxStream<'static, Key>) {
        let (ledger, metrics) = (self.ledger.clone(), self.metrics.clone());
        self.spawn(async move {
            let mut keys = AssertUnwindSafe(keys).catch_unwind();
            while let Some(key) = keys.next().await {
                match key {
                    Ok(key) => ledger.wake(&key, &Wake::Urgent(Cause::Stream)),
                    Err(_) => {
                        metrics.source_panics.increment(1);
                        tracing::error!("a stream of triggers panicked, and has ended");
                    }
                }
                yield_if_due().await;
                tokio::task::coop::consume_budget().await;
            }
        });
    }

    pub(super) fn merge_clocks(&self) -> Vec<MergeClock> {
        self.followed.iter().map(|followed| followed.clock.clone()).collect()
    }

    /// Waits until a task has died or is stuck, and says what happened.
    pub(super) async fn failed(&mut self) -> String {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => if let Err(error) = ended {
                    return format!("a task that feeds its queue has ended: {error}");
                },
                () = sleep(LOOKS_APART) => for Followed { resource, steps, seen, .. } in &mut self.followed {
                    let now = steps.load(Ordering::Relaxed);
                    if now % 2 == 1 && *seen == [now; 2] {
                        return format!("a filter or mapper for {resource} has not returned for a minute");
                    }
                    *seen = [seen[1], now];
                },
            }
        }
    }
}

async fn follow<K: Resource>(stream: Arc<ChangeStream<K>>, mapper: Mapper<K>, steps: Arc<AtomicU64>) {
    let period = mapper.source.resync;
    let mut resync = pin!(sleep(period));
    loop {
        let next = poll_fn(|context| {
            while !period.is_zero() && resync.as_mut().poll(context).is_ready() {
                stream.resync();
                resync.set(sleep(period));
            }
            stream.poll(context)
        });
        let Changes::Of(changes, origin) = next.await else {
            yield_if_due().await;
            continue;
        };
        for change in changes {
            steps.fetch_add(1, Ordering::Relaxed);
            let (keys, wake) = mapper.map(change, origin);
            steps.fetch_add(1, Ordering::Relaxed);
            for key in keys {
                mapper.ledger.wake(&key, &wake);
                yield_if_due().await;
            }
            yield_if_due().await;
        }
    }
}

async fn wake_everyone_when_asked<K>(primary: Arc<Store<K>>, ledger: Arc<Ledger>) {
    loop {
        ledger.everyone.notified().await;
        let mut keys: BTreeSet<Key> = BTreeSet::new();
        for (key, _) in primary.snapshot().bodies() {
            keys.insert(key.clone());
            yield_if_due().await;
        }
        for key in keys {
            ledger.wake(&key, &Wake::Low);
            yield_if_due().await;
        }
        sleep(EVERYONE_APART).await;
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn one_call_that_lasts_a_minute_is_a_failure_and_many_slow_ones_are_not() {
    let (ledger, metrics) =
        (Ledger::new(crate::WorkQueue::new(), Duration::ZERO), Arc::new(ControllerMetrics::new("c", 1)));
    let (mut triggers, steps) =
        (Triggers::new("c", &Store::<()>::new(), &ledger, &metrics), Arc::new(AtomicU64::new(1)));
    let (resource, clock) = ("pods".into(), MergeClock::default());
    triggers.followed.push(Followed { resource, clock, steps: steps.clone(), seen: [0; 2] });
    let slow_calls = async {
        for _ in 0..10 {
            sleep(Duration::from_secs(59)).await;
            steps.fetch_add(2, Ordering::Relaxed);
        }
    };
    let began = tokio::time::Instant::now();
    let (why, ()) = tokio::join!(triggers.failed(), slow_calls);
    assert!(why.contains("pods") && (650..=680).contains(&began.elapsed().as_secs()), "{why}");
}
