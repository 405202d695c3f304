//! A controller's life: sync, stand by or work, and shut down.

use std::sync::{Arc, Once};
use std::time::Duration;

use futures::future::{BoxFuture, select_all, try_join_all};
use kube::Resource;
use tokio::sync::mpsc::UnboundedSender;
use tracing::Instrument;

use super::attempt::Attempts;
use super::cache::Cache;
use super::client::Clients;
use super::dispatcher::{Dispatcher, Reconciler};
use super::failures::Failures;
use super::ledger::Ledger;
use super::mapping::Mapping;
use super::metrics::ControllerMetrics;
use super::reads::{Fetches, Reads};
use super::recorder::Recorder;
use super::self_wake::SelfWakes;
use super::trigger::Triggers;
use super::turn::Services;
use super::{Controller, shards};
use crate::election::LeaderElection;
use crate::error::{Error, ErrorKind};
use crate::health::Health;
use crate::informer::Informer;

/// How long a controller that has failed keeps its Lease for the reconciles under way.
const GRACE_AFTER_ERROR: Duration = Duration::from_secs(30);

type Outcome = BoxFuture<'static, Result<(), Error>>;

/// What a manager gives to each of its controllers.
#[derive(Default)]
pub(crate) struct Oversight {
    pub(crate) election: Option<LeaderElection>,
    /// With its timeout.
    pub(crate) shutdown: Option<(BoxFuture<'static, ()>, Duration)>,
    pub(crate) failures: Option<Arc<Failures>>,
    /// Hears the controller's name and error at once. Its end may never come, if a reconcile blocks its thread.
    pub(crate) alarm: Option<UnboundedSender<(String, Error)>>,
}

/// A controller with its function, whatever their types.
pub(crate) struct Job {
    pub(crate) name: String,
    /// Its own.
    election: Option<LeaderElection>,
    caches: Vec<Arc<dyn Cache>>,
    /// What is wrong with it, whatever its manager.
    invalid: Option<Error>,
    /// Ends when `run` would begin at once, or could not.
    pub(crate) synced: Outcome,
    pub(crate) run: Box<dyn FnOnce(Oversight) -> Outcome + Send>,
}

impl Job {
    pub(super) fn new<K: Resource + Send + Sync + 'static>(
        controller: Controller<K>,
        reconciler: Reconciler<K>,
    ) -> Self {
        let prepared = prepare(&controller);
        Self {
            name: controller.name.clone(),
            election: controller.election.clone(),
            caches: controller.caches.clone(),
            invalid: prepared.as_ref().err().cloned(),
            synced: Box::pin(async { prepared?.await }),
            run: Box::new(move |oversight| {
                // At this level, no filter that shows a warning leaves out whose it is.
                let span = tracing::error_span!("controller", name = controller.name);
                Box::pin(live(controller, reconciler, oversight).instrument(span))
            }),
        }
    }

    pub(crate) fn informers(&self) -> impl Iterator<Item = Arc<Health>> {
        self.caches.iter().map(|cache| cache.health().clone())
    }

    /// Whether it can work under a manager, with its election and its cluster.
    pub(crate) fn check(&self, managers: Option<&LeaderElection>, is_sharded: bool) -> Result<(), Error> {
        self.invalid.clone().map_or(Ok(()), Err)?;
        let is_sharded =
            is_sharded || self.caches.iter().take(1).any(|it| it.server().options.shard.is_some());
        match (self.election.as_ref(), managers) {
            (None, None) if is_sharded => {
                Err("a sharded manager needs leader_election, which keeps two numbers of shards apart".to_owned())
            }
            (Some(own), Some(managers)) if own.starves(managers) => {
                Err("its election has the manager's Lease and another cut, so one of them would never lead. Leave it to the manager's".to_owned())
            }
            (own, managers) => shards::check(&self.caches, own.or(managers)),
        }
        .map_err(|why| cannot_start(&self.name, &why))
    }
}

fn cannot_start(name: &str, why: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("controller {name} cannot start: {why}"))
}

/// Checks the options, and gives the wait for the first lists.
fn prepare<K>(controller: &Controller<K>) -> Result<impl Future<Output = Result<(), Error>> + use<K>, Error> {
    let Controller { name, election, invalid, .. } = controller;
    let valid = invalid.clone().map_or_else(|| election.iter().try_for_each(LeaderElection::validate), Err);
    valid
        .and_then(|()| shards::check(&controller.caches, election.as_ref()))
        .map_err(|why| cannot_start(name, &why))?;
    let (caches, patience) = (controller.caches.clone(), controller.start_timeout);
    Ok(async move { try_join_all(caches.iter().map(|cache| cache.synced(patience))).await.map(drop) })
}

async fn live<K: Resource + Send + Sync + 'static>(
    mut controller: Controller<K>,
    reconciler: Reconciler<K>,
    oversight: Oversight,
) -> Result<(), Error> {
    controller.election = controller.election.or(oversight.election);
    if let Some((signal, timeout)) = oversight.shutdown {
        let timeout = controller.shutdown_timeout.map_or(timeout, |own| own.min(timeout));
        controller = controller.shutdown_on(signal).shutdown_timeout(timeout);
    }
    let synced = prepare(&controller)?;
    let Controller { name, primary: source, caches, workers, election, mut shutdown, .. } = controller;
    let patience = controller.start_timeout;
    let metrics = Arc::new(ControllerMetrics::new(&name, workers as usize));
    tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        synced = synced => synced?,
    };

    // Mappers read other informers' indexes, so none runs before all are complete.
    let ledger = Ledger::new(controller.queue.name(&name).build(), controller.debounce);
    let Informer(primary, field_manager) = source.informer.clone();
    let mut triggers = Triggers::new(&name, &primary.store, &ledger, &metrics);
    let primary_changes = triggers.follow(source, Mapping::Own);
    controller.triggers.into_iter().for_each(|start| start(&mut triggers));
    // Only now: a replica that cannot sync must not keep the lease from one that can.
    let campaign = election.as_ref().map(LeaderElection::join);
    let leadership = campaign.as_ref().map(|campaign| campaign.leadership());
    let connection = primary.server.connection.clone();
    let reads = Reads::new(&ledger, Fetches::new(&connection, &ledger, controller.fetch));
    let clients = Arc::new(Clients { connection, field_manager, leadership: leadership.clone() });
    let events = Recorder::new(&name, &clients);
    let services = Arc::new(Services {
        primary: primary.clone(),
        caches: caches.clone(),
        reads: reads.clone(),
        clients,
        events,
        drops_observed_generation: false.into(),
        doubts_server: Once::new(),
    });
    let attempts = Attempts {
        primary,
        primary_changes,
        must_exist: controller.must_exist,
        services: services.clone(),
        self_wakes: SelfWakes::new(),
        failures: oversight.failures,
        merge_clocks: triggers.merge_clocks(),
        ledger,
        metrics,
        write_timeout: controller.write_timeout,
    };
    let mut dispatcher = Dispatcher::new(attempts, reconciler, leadership, workers);
    let deaf =
        |why: String| Error::new(ErrorKind::Stopped, format!("controller {name} cannot hear changes: {why}"));
    let result = tokio::select! {
        biased;
        () = &mut shutdown => Ok(()),
        why = stopped(&caches) => Err(deaf(why)),
        why = triggers.failed() => Err(deaf(why)),
        why = reads.deafness() => Err(deaf(why)),
        error = dispatcher.serve(patience) => Err(error),
    };

    match &result {
        Ok(()) => tracing::info!("stopping"),
        Err(error) => {
            tracing::error!("stopping: {error}");
            oversight.alarm.iter().for_each(|alarm| drop(alarm.send((name.clone(), error.clone()))));
        }
    }
    // Not waited for, since one may be stuck in the user's code.
    drop(triggers);
    let limits = controller.shutdown_timeout.into_iter().chain(result.is_err().then_some(GRACE_AFTER_ERROR));
    dispatcher.finish(limits.min()).await;
    services.events.flush().await;
    if let Some((election, campaign)) = election.zip(campaign) {
        election.leave(campaign).await;
    }
    result
}

/// Waits until a watch of one of the informers has ended for good.
async fn stopped(caches: &[Arc<dyn Cache>]) -> String {
    let (_, position, _) = select_all(caches.iter().map(|cache| Box::pin(cache.health().stopped()))).await;
    format!("a watch of {} has ended, by a panic or with its runtime", caches[position].scope().resource)
}
