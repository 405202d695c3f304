//! One controller's part in its manager's life: wait until it can start, put its parts together, work, and wind up.

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use kube::Resource;
use tokio::sync::mpsc::UnboundedSender;
use tracing::Instrument;

use super::builder::Controller;
use super::context::{Applier, Clients, Fetches, Recorder, Services};
use super::dispatcher::{Dispatcher, wake_all_when_asked};
use super::handle::Handle;
use super::keys::SharedKeys;
use super::metrics::ControllerMetrics;
use super::sources::{Followers, Mapping, Source};
use super::worker::{Reconciler, Worker};
use super::{leavers, shards};
use crate::coop::time_sliced;
use crate::election::{LeaderElection, Leadership};
use crate::error::{Error, ErrorKind};
use crate::signal::Signal;

/// How long a start waits to learn which optional kinds are missing. The server says that at once.
const OPTIONAL_KINDS_TIMEOUT: Duration = Duration::from_secs(5);

/// What a manager gives to each of its controllers.
#[derive(Clone)]
pub(crate) struct Environment {
    /// For a controller that has none of its own.
    pub(crate) election: Option<LeaderElection>,
    pub(crate) may_start: Arc<Signal<bool>>,
    /// Set when the manager shuts down, to the time that it gives the reconciles under way.
    pub(crate) stopping: Arc<Signal<Option<Duration>>>,
    /// Hears at once that a controller stops, with its name and the reason. Its end may never come, if a reconcile
    /// blocks its thread.
    pub(crate) stopped: UnboundedSender<(String, Result<(), Error>)>,
}

/// A controller with its function, whatever their types.
pub(crate) struct Runnable {
    pub(crate) handle: Arc<Handle>,
    /// Its own.
    pub(crate) election: Option<LeaderElection>,
    pub(crate) shutdown_timeout: Duration,
    invalid: Option<String>,
    pub(crate) run: Box<dyn FnOnce(Environment) -> BoxFuture<'static, ()> + Send>,
}

impl Runnable {
    pub(super) fn new<K: Resource + Send + Sync + 'static>(
        controller: Controller<K>,
        reconciler: Reconciler<K>,
        must_exist: bool,
    ) -> Self {
        let handle = Arc::new(Handle {
            name: controller.name.clone(),
            caches: controller.caches.clone(),
            start_timeout: controller.start_timeout,
            started: OnceLock::new(),
        });
        Self {
            handle: handle.clone(),
            election: controller.election.clone(),
            shutdown_timeout: controller.shutdown_timeout,
            invalid: controller.invalid.clone(),
            run: Box::new(move |environment| {
                let span = tracing::error_span!(
                    "controller",
                    name = controller.name,
                    endless = tracing::field::Empty
                );
                Box::pin(
                    time_sliced(run(controller, reconciler, must_exist, handle, environment))
                        .instrument(span),
                )
            }),
        }
    }

    pub(crate) fn is_sharded(&self) -> bool {
        self.handle.caches.iter().take(1).any(|primary| primary.server().options.shard.is_some())
    }

    /// Whether its options can work, also with its manager's election.
    pub(crate) fn check(&self, managers: Option<&LeaderElection>, needs_election: bool) -> Result<(), Error> {
        let check = || {
            self.invalid.clone().map_or(Ok(()), Err)?;
            self.election.iter().try_for_each(LeaderElection::validate)?;
            match (self.election.as_ref(), managers) {
                (None, None) if needs_election => {
                    Err("a sharded manager needs leader_election, which keeps two numbers of shards apart".to_owned())
                }
                (Some(own), Some(managers)) if own.starves(managers) => Err(
                    "its election has the manager's Lease and another cut, so one of them would never lead. Leave it to \
                     the manager's"
                        .to_owned(),
                ),
                (own, managers) => shards::check(&self.handle.caches, own.or(managers)),
            }
        };
        let name = &self.handle.name;
        check()
            .map_err(|why| Error::new(ErrorKind::Invalid, format!("controller {name} cannot start: {why}")))
    }
}

async fn run<K: Resource + Send + Sync + 'static>(
    mut controller: Controller<K>,
    reconciler: Reconciler<K>,
    must_exist: bool,
    handle: Arc<Handle>,
    environment: Environment,
) {
    let own_signal = std::mem::replace(&mut controller.shutdown, Box::pin(async {}));
    let managers_signal = || environment.stopping.until(|stopping| *stopping);
    let mut shutdown = futures::future::select(own_signal, Box::pin(managers_signal()));
    let tell_manager =
        |result: Result<(), Error>| drop(environment.stopped.send((handle.name.clone(), result)));
    let primary = controller.primary.clone();
    // Mappers read other informers' indexes, so none runs before all have listed what they can.
    let startable = async {
        environment.may_start.raised().await;
        handle.startable().await;
        // Otherwise the first reconciles could not tell whether their kinds are served.
        let _ = tokio::time::timeout(OPTIONAL_KINDS_TIMEOUT, primary.optional_ones_answered()).await;
    };
    tokio::select! {
        biased;
        _ = &mut shutdown => return tell_manager(Ok(())),
        error = handle.hopeless() => return tell_manager(Err(error)),
        () = startable => {}
    }

    // Only now: a replica that cannot start must not keep the Lease from one that can.
    let election = controller.election.take().or(environment.election.clone());
    let campaign = election.as_ref().map(LeaderElection::join);
    campaign.iter().for_each(|campaign| campaign.add(Arc::downgrade(&handle) as _));
    let (start_timeout, shutdown_timeout) = (controller.start_timeout, controller.shutdown_timeout);
    let (worker, sources) = assemble(controller, must_exist, campaign.as_ref().map(|it| it.leadership()));
    handle
        .started
        .get_or_init(|| (Arc::downgrade(&worker.services.keys), worker.services.clients.leadership.clone()));
    let mut dispatcher = Dispatcher::new(&handle.name, worker.clone(), reconciler);
    let result = tokio::select! {
        biased;
        _ = &mut shutdown => Ok(()),
        error = worker.services.followers.failure() => Err(error),
        () = wake_all_when_asked(&worker) => Ok(()),
        error = dispatcher.serve(start_timeout) => Err(error),
    };

    match &result {
        Ok(()) => tracing::info!("stopping"),
        Err(error) => tracing::error!("stopping: {error}"),
    }
    tell_manager(result);
    // Not waited for, since one may be stuck in the user's code.
    drop(sources);
    dispatcher.finish(shutdown_timeout.min(managers_signal().await)).await;
    worker.services.events.flush().await;
    if let Some((election, campaign)) = election.zip(campaign) {
        election.leave(campaign).await;
    }
}

/// Gives the worker, and the sources, which are waking keys already.
pub(super) fn assemble<K: Resource + Send + Sync + 'static>(
    controller: Controller<K>,
    must_exist: bool,
    leadership: Option<Leadership>,
) -> (Arc<Worker<K>>, impl Send + use<K>) {
    let Controller { name, primary, mut sources, caches, optional_caches, keys: mut options, fetch, .. } =
        controller;
    let metrics = Arc::new(ControllerMetrics::new(&name, options.workers));
    options.queue = options.queue.name(&name);
    let keys = SharedKeys::new(options);

    let (mark, leavers) = leavers::start(&primary).unzip();
    let leavers = leavers.unwrap_or_default();
    leavers.iter().for_each(|informer| sources.add(Source::new(informer), Mapping::Terminating));
    let followers = Followers::new(&name, primary.cache(), mark.clone(), keys.waker(), metrics.clone());
    let sources = sources.start(&followers);

    let connection = primary.cache().server().connection.clone();
    let fetches = Arc::new(Fetches::new(&connection, primary.registry(), keys.waker(), fetch));
    let clients = Arc::new(Clients { connection, field_manager: primary.field_manager(), leadership });
    let worker = Worker {
        primary_follower: followers.of(&primary),
        services: Arc::new(Services {
            keys,
            primary: primary.cache(),
            informers: primary.registry(),
            followers,
            fetches,
            events: Recorder::new(&name, &clients),
            applier: Applier::new(&name, clients.field_manager.as_deref()),
            clients,
            metrics,
            mark,
            drops_observed_generation: false.into(),
            has_conditions: false.into(),
            unknown_server_warning: Once::new(),
        }),
        primary,
        leavers,
        caches,
        optional_caches,
        must_exist,
        reconcile_timeout: controller.reconcile_timeout,
        write_timeout: controller.write_timeout,
    };
    (Arc::new(worker), sources)
}
