//! A controller's life: sync, stand by or work, and shut down.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt};
use kube_informer_cache::{Lookup, discard_old_work};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::Controller;
use super::attempt::{Attempts, Reconcile};
use super::election::Standing;
use super::metrics::ControllerMetrics;
use super::source::Cache;
use crate::{Error, ErrorKind, State, Status};

/// How long a standby remembers a delete, in case the leader is gone and never saw it.
const STANDBY_MEMORY: Duration = Duration::from_secs(600);

pub(super) type Reconciler<K> = Box<dyn FnMut() -> Reconcile<K> + Send>;

pub(super) fn run<K>(
    controller: Controller<K>,
    reconciler: Reconciler<K>,
) -> BoxFuture<'static, Result<(), Error>>
where
    K: Send + Sync + 'static,
{
    let span = tracing::info_span!("controller", name = controller.name);
    Box::pin(live(controller, reconciler).instrument(span))
}

async fn live<K: Send + Sync + 'static>(
    controller: Controller<K>,
    reconciler: Reconciler<K>,
) -> Result<(), Error> {
    let Controller { name, primary, caches, pumps, workers, queue, election, mut shutdown, flaw, .. } =
        controller;
    let (patience, write_timeout) = (controller.start_timeout, controller.write_timeout);
    if let Some(flaw) = flaw.or_else(|| election.as_ref()?.flaw()) {
        return Err(Error::new(ErrorKind::Invalid, format!("controller {name} cannot start: {flaw}")));
    }
    let metrics = Arc::new(ControllerMetrics::new(&name, workers as usize));
    tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        synced = try_join_all(caches.iter().map(|cache| synced(&**cache, patience))) => synced?,
    };

    // Mappers read other informers' indexes, so none runs before all are complete.
    let queue = queue.name(name).build();
    let mut feeding = JoinSet::new();
    for pump in pumps {
        feeding.spawn(pump(queue.clone(), metrics.clone()).in_current_span());
    }
    // Only now: a replica that cannot sync must not keep the lease from one that can.
    let campaign = election.map(|election| election.join());
    let mut dispatcher = Dispatcher {
        attempts: Arc::new(Attempts { primary, caches, queue, metrics, write_timeout }),
        reconciler,
        standing: campaign.as_ref().map(|campaign| campaign.standing()),
        workers: Arc::new(Semaphore::new(workers as usize)),
        tasks: JoinSet::new(),
    };
    let result = tokio::select! {
        biased;
        () = &mut shutdown => Ok(()),
        error = dispatcher.serve(patience) => Err(error),
    };

    tracing::info!("stopping");
    feeding.shutdown().await;
    let _idle = dispatcher.workers.acquire_many(workers).await;
    dispatcher.tasks.shutdown().await;
    if let Some(campaign) = campaign.and_then(Arc::into_inner) {
        campaign.resign().await;
    }
    result
}

/// Waits for the first list for as long as it is under way, but for no failing one beyond `patience`.
async fn synced(cache: &dyn Cache, patience: Duration) -> Result<(), Error> {
    let hopeless = |cause: &Error| matches!(cause.kind(), ErrorKind::Invalid | ErrorKind::Stopped);
    let outcome = |gives_up: fn(&Error) -> bool| {
        let judge = move |status: Status| match status.causes().find(|cause| gives_up(cause)) {
            _ if status.is_synced() => Some(Ok(())),
            cause => cause.cloned().map(Err),
        };
        first(cache, judge)
            .map(|outcome| outcome.unwrap_or(Err(Error::new(ErrorKind::Stopped, "the watch has ended"))))
    };
    if let Ok(outcome) = timeout(patience, outcome(hopeless)).await {
        return outcome;
    }
    tracing::warn!("still waiting for the first list of {}", cache.origin().resource);
    outcome(|_| true).await
}

/// The first answer that `judge` gives for a status, unless the informer stops before that.
fn first<T: Send>(
    cache: &dyn Cache,
    judge: impl Fn(Status) -> Option<T> + Send,
) -> impl Future<Output = Option<T>> {
    let mut answers = cache.statuses().filter_map(move |status| std::future::ready(judge(status)));
    async move { answers.next().await }
}

struct Dispatcher<K> {
    attempts: Arc<Attempts<K>>,
    reconciler: Reconciler<K>,
    standing: Option<Standing>,
    workers: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl<K: Send + Sync + 'static> Dispatcher<K> {
    /// Ends only if the election cannot work.
    async fn serve(&mut self, patience: Duration) -> Error {
        let Some(standing) = self.standing.clone() else { return self.dispatch().await };
        loop {
            tokio::select! {
                elected = standing.elected(patience) => if let Err(error) = elected {
                    return error;
                },
                () = forget_old_deletes(&self.attempts) => {}
            }
            let term = async {
                catch_up(&self.attempts.caches, patience).await;
                self.dispatch().await
            };
            if let Some(error) = standing.while_leading(term).await {
                return error;
            }
        }
    }

    async fn dispatch(&mut self) -> Error {
        tracing::info!("starting workers");
        while let Ok(worker) = self.workers.clone().acquire_owned().await
            && let Some(work) = self.attempts.queue.pop().await
        {
            while self.tasks.try_join_next().is_some() {}
            let span = tracing::info_span!("reconcile", key = work.key().as_str());
            let attempt = self.attempts.clone().run(work, (self.reconciler)(), self.standing.clone(), worker);
            self.tasks.spawn(attempt.instrument(span));
        }
        Error::new(ErrorKind::Stopped, "the controller's queue was closed")
    }
}

/// Keeps a standby's queue from collecting every key that ever existed. It never ends.
async fn forget_old_deletes<K>(attempts: &Attempts<K>) {
    loop {
        sleep(STANDBY_MEMORY / 2).await;
        let gone = |key: &_| matches!(attempts.primary.lookup(key), Lookup::Absent | Lookup::Unwatched);
        discard_old_work(&attempts.queue, STANDBY_MEMORY, gone);
    }
}

/// After an outage the lease can be won before the watches are back, with caches that lack the last
/// leader's writes.
async fn catch_up(caches: &[Box<dyn Cache>], patience: Duration) {
    let back = |status: Status| {
        let unreachable = |cause: &Error| cause.kind() == ErrorKind::Unreachable;
        (status.state() != State::Stale && !status.causes().any(unreachable)).then_some(())
    };
    let all_back = futures::future::join_all(caches.iter().map(|cache| first(&**cache, back)));
    if timeout(patience, all_back).await.is_err() {
        tracing::warn!("leading with a stale cache");
    }
}
