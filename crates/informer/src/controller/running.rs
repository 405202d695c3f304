//! A controller's life: sync, stand by or work, and shut down.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, try_join_all};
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
use crate::{Error, ErrorKind, Status};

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

/// Waits for the first list, unless it fails and then makes no progress for as long as `patience`.
async fn synced(cache: &dyn Cache, patience: Duration) -> Result<(), Error> {
    let hopeless = |status: &Status| {
        status.causes().find(|cause| matches!(cause.kind(), ErrorKind::Invalid | ErrorKind::Stopped)).cloned()
    };
    loop {
        let before = until(cache, |status| status.is_synced() || status.cause().is_some()).await;
        let settled = until(cache, |status| status.is_synced() || hopeless(status).is_some());
        let status = timeout(patience, settled).await.unwrap_or_else(|_| cache.status());
        if status.is_synced() {
            return Ok(());
        }
        // A cause stays in the status while the next list is under way, which may be a long one.
        let stuck = || status.cause().filter(|_| status.listed() == before.listed()).cloned();
        if let Some(cause) = hopeless(&status).or_else(stuck) {
            return Err(cause);
        }
        tracing::warn!("still waiting for the first list of {}: {status}", cache.origin().resource);
    }
}

/// The first status for which `holds`, or the last one if the informer stops before that.
async fn until(cache: &dyn Cache, holds: impl Fn(&Status) -> bool) -> Status {
    let mut statuses = cache.statuses();
    while let Some(status) = statuses.next().await {
        if holds(&status) {
            return status;
        }
    }
    cache.status()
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
    let back = |status: &Status| status.stale_since().is_none();
    let all_back = futures::future::join_all(caches.iter().map(|cache| until(&**cache, back)));
    if timeout(patience, all_back).await.is_err() {
        tracing::warn!("leading with a stale cache");
    }
}
