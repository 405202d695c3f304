//! Hands keys to workers, for as long as this replica leads.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use kube::Resource;
use metrics::Label;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span};

use super::context::Call;
use super::keys::{Next, Outcome, Stall, Wake, Why};
use super::trace;
use super::worker::{Reconciler, Worker};
use crate::coop::{time_sliced, yield_if_due};
use crate::election::Leadership;
use crate::error::{Error, ErrorKind};
use crate::health::{Moment, State};
use crate::key::Key;
use crate::metrics::Share;
use crate::queue::{Priority, SAMPLING};

/// How long a standby remembers a delete, in case the leader is gone and never saw it.
const STANDBY_MEMORY: Duration = Duration::from_secs(600);
/// How long a new leader waits for all its live watches to catch up. After that each key waits only for its own.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// The shortest time between two wake-ups of every key.
const WAKE_ALL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Dispatcher<K> {
    name: String,
    worker: Arc<Worker<K>>,
    reconciler: Reconciler<K>,
    leadership: Option<Leadership>,
    tasks: JoinSet<()>,
}

impl<K: Resource + Send + Sync + 'static> Dispatcher<K> {
    pub(super) fn new(name: &str, worker: Arc<Worker<K>>, reconciler: Reconciler<K>) -> Self {
        let leadership = worker.services.clients.leadership.clone();
        Self { name: name.to_owned(), worker, reconciler, leadership, tasks: JoinSet::new() }
    }

    /// Ends only with what it cannot go on after, such as a Lease that has been forbidden for `lease_timeout`.
    pub(super) async fn serve(&mut self, lease_timeout: Duration) -> Error {
        let Some(leadership) = self.leadership.clone() else { return self.dispatch(Moment::ORIGIN).await };
        loop {
            tokio::select! {
                biased;
                elected = leadership.elected(lease_timeout) => if let Err(error) = elected {
                    return error;
                },
                () = forget_old_deletes(&self.worker) => {}
            }
            let term = async {
                let began = Moment::now();
                catch_up(&self.worker, began).await;
                self.dispatch(began).await
            };
            if let Some(error) = leadership.while_leading(term).await {
                return error;
            }
            // The next leader may act on a state that comes and goes before our filters see a difference.
            self.worker.services.keys.wake_all.notify_one();
        }
    }

    async fn dispatch(&mut self, term_began: Moment) -> Error {
        tracing::info!("starting workers");
        let keys = self.worker.services.keys.clone();
        let mut gauges = Stall::ALL.map(|stall| {
            let labels =
                vec![Label::new("controller", self.name.clone()), Label::new("reason", stall.label())];
            Share::new("kube_informer_stalled_keys", labels)
        });
        let mut next_sample: Option<Instant> = None;
        loop {
            while let Some(ended) = self.tasks.try_join_next() {
                if let Err(error) = ended {
                    return Error::new(
                        ErrorKind::Stopped,
                        format!("a worker of controller {} has ended: {error}", self.name),
                    );
                }
            }
            let (next, stalled) = keys.with(|keys, now| {
                if next_sample.is_some_and(|time| time <= now) {
                    next_sample = keys.sample(now).then_some(now + SAMPLING);
                }
                (keys.next(now), Stall::ALL.map(|stall| keys.stalled(stall)))
            });
            gauges.iter_mut().zip(stalled).for_each(|(gauge, count)| gauge.set(count));
            match next {
                Next::Begin(key, why) => {
                    next_sample.get_or_insert_with(|| Instant::now() + SAMPLING);
                    self.spawn(key, why, term_began);
                }
                Next::Report(key, stall) => self.worker.report(&key, stall),
                Next::Wait(time) => keys.wait(time.into_iter().chain(next_sample).min()).await,
            }
            yield_if_due().await;
            tokio::task::coop::consume_budget().await;
        }
    }

    fn spawn(&mut self, key: Key, why: Why, term_began: Moment) {
        let (controller, span) = (Span::current(), trace::begin(&self.name, &key));
        let (worker, began) = (self.worker.clone(), Instant::now());
        let call = Call::begin(&worker.services, key, why, term_began);
        // Each wrapper would copy it, and have room for it twice.
        let attempt = Box::pin(worker.clone().attempt(call.clone(), (self.reconciler)()));
        let attempt = match &self.leadership {
            Some(leadership) => leadership.while_leading(attempt).left_future(),
            None => attempt.map(Some).right_future(),
        };
        let work = async move {
            let ended = attempt.instrument(span.clone()).await.unwrap_or_else(|| Outcome::Interrupted.into());
            worker.conclude(call, ended, began, span).instrument(controller).await;
        };
        self.tasks.spawn(time_sliced(work));
    }

    /// Waits for the reconciles under way, cancels those that outlast `limit`, and waits until their tasks have ended.
    pub(super) async fn finish(mut self, limit: Duration) {
        let keys = self.worker.services.keys.clone();
        let idle = async {
            while keys.with(|keys, _| keys.is_any_running()) {
                tokio::select! {
                    biased;
                    () = keys.wait(None) => {}
                    // One that has died never finishes.
                    Some(Err(_)) = self.tasks.join_next() => break,
                }
            }
        };
        if timeout(limit, idle).await.is_err() {
            tracing::warn!("cancelling the reconciles that are still under way");
        }
        self.tasks.shutdown().await;
    }
}

/// A standby's watches may lag, and lack the last leader's writes. A reconcile may read any namespace, so this waits for
/// all of them, unless one is in trouble.
async fn catch_up<K>(worker: &Worker<K>, since: Moment) {
    let waits = worker.caches.iter().chain(&worker.optional_caches).flat_map(|cache| {
        let live = cache.health().namespaces(|watch| watch.state == State::Live);
        live.into_iter()
            .map(move |namespace| async move { cache.catch_up(namespace.as_deref(), since).await })
    });
    let _ = timeout(CATCH_UP_TIMEOUT, join_all(waits)).await;
}

/// Keeps a standby from collecting every key that ever existed. It never ends.
async fn forget_old_deletes<K: Resource + Send + Sync + 'static>(worker: &Worker<K>) {
    let keys = &worker.services.keys;
    loop {
        sleep(STANDBY_MEMORY / 2).await;
        while keys.with(|keys, now| keys.end_a_pause(now)) {
            yield_if_due().await;
        }
        let Some(time) = Instant::now().checked_sub(STANDBY_MEMORY) else { continue };
        for priority in [Priority::Normal, Priority::Low] {
            for _ in 0..keys.with(|keys, _| keys.queued(priority)) {
                // Both the age and the key are judged under the lock, so that no wake-up can fall in between.
                if let Some((key, reads)) =
                    keys.with(|keys, _| keys.sift(priority, time, |key| !worker.has_object(key)))
                {
                    reads.into_iter().for_each(|read| read.release(&key));
                }
                yield_if_due().await;
            }
        }
    }
}

/// It never ends.
pub(super) async fn wake_all_when_asked<K: Resource + Send + Sync + 'static>(worker: &Worker<K>) {
    let keys = &worker.services.keys;
    loop {
        keys.wake_all.notified().await;
        keys.waker().wake_each(worker.services.primary.keys().await, &Wake::All).await;
        sleep(WAKE_ALL_INTERVAL).await;
    }
}
