//! A controller's life: sync, stand by or work, and shut down.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, select_all, try_join_all};
use kube::Resource;
use tracing::Instrument;

use super::Controller;
use super::attempt::Attempts;
use super::cache::Cache;
use super::dispatcher::{Dispatcher, Reconciler};
use super::ledger::Ledger;
use super::mapping::Mapping;
use super::metrics::ControllerMetrics;
use super::trigger::Triggers;
use crate::health::{Error, ErrorKind};
use crate::lease::LeaderElection;

/// How long a controller that has failed keeps its Lease for the reconciles under way.
const GRACE_AFTER_ERROR: Duration = Duration::from_secs(30);

pub(super) fn run<K>(
    controller: Controller<K>,
    reconciler: Reconciler<K>,
) -> BoxFuture<'static, Result<(), Error>>
where
    K: Resource + Send + Sync + 'static,
{
    let span = tracing::info_span!("controller", name = controller.name);
    Box::pin(live(controller, reconciler).instrument(span))
}

async fn live<K: Resource + Send + Sync + 'static>(
    controller: Controller<K>,
    reconciler: Reconciler<K>,
) -> Result<(), Error> {
    let Controller { name, primary: source, caches, workers, election, mut shutdown, .. } = controller;
    let patience = controller.start_timeout;
    let valid =
        controller.invalid.map_or_else(|| election.iter().try_for_each(LeaderElection::validate), Err);
    valid.map_err(|why| Error::new(ErrorKind::Invalid, format!("controller {name} cannot start: {why}")))?;
    let metrics = Arc::new(ControllerMetrics::new(&name, workers as usize));
    tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        synced = try_join_all(caches.iter().map(|cache| cache.synced(patience))) => synced?,
    };

    // Mappers read other informers' indexes, so none runs before all are complete.
    let (ledger, primary) = (Ledger::new(controller.queue.name(&name).build()), source.informer.0.clone());
    let mut triggers = Triggers::new(&name, &primary.store, &ledger, &metrics);
    let primary_changes = triggers.follow(source, Mapping::Own);
    controller.triggers.into_iter().for_each(|start| start(&mut triggers));
    let attempts = Attempts {
        primary,
        primary_changes,
        caches: caches.clone(),
        merge_clocks: triggers.merge_clocks(),
        ledger,
        metrics,
        write_timeout: controller.write_timeout,
    };
    // Only now: a replica that cannot sync must not keep the lease from one that can.
    let campaign = election.as_ref().map(LeaderElection::join);
    let leadership = campaign.as_ref().map(|campaign| campaign.leadership());
    let mut dispatcher = Dispatcher::new(attempts, reconciler, leadership, workers);
    let deaf =
        |why: String| Error::new(ErrorKind::Stopped, format!("controller {name} cannot hear changes: {why}"));
    let result = tokio::select! {
        biased;
        () = &mut shutdown => Ok(()),
        why = stopped(&caches) => Err(deaf(why)),
        why = triggers.failed() => Err(deaf(why)),
        error = dispatcher.serve(patience) => Err(error),
    };

    match &result {
        Ok(()) => tracing::info!("stopping"),
        Err(error) => tracing::error!("stopping: {error}"),
    }
    // Not waited for, since one may be stuck in the user's code.
    drop(triggers);
    let limits = controller.shutdown_timeout.into_iter().chain(result.is_err().then_some(GRACE_AFTER_ERROR));
    dispatcher.finish(limits.min()).await;
    if let Some((election, campaign)) = election.zip(campaign) {
        election.leave(campaign).await;
    }
    result
}

/// Waits until a watch of one of the informers has ended for good.
async fn stopped(caches: &[Arc<dyn Cache>]) -> String {
    let (_, position, _) = select_all(caches.iter().map(|cache| Box::pin(cache.health().stopped()))).await;
    format!("a watch of {} has ended, by a panic or with its runtime", caches[position].resource())
}
