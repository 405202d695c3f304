//! One process of the operator, wired as a user would: three informers, one controller or a manager of two, and an election.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::channel::{mpsc, oneshot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube_informer::{
    Cluster, Controller, Error, Index, Informer, InformerBuilder, Key, LeaderElection, Manager, NamespaceSet,
    Source, WorkQueue,
};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use crate::coverage::Case;
use crate::objects::{App, Decoded, Kind, NAMESPACES, Part, SELECTOR, Setting, TENANT, key_of, name_of};
use crate::plan::{Plan, Scope, Wiring};
use crate::reconcile::{Operator, audit, error_policy, reconcile};
use crate::subscriber::Subscriber;
use crate::world::{Shared, World, ticks};
use crate::{fairness, ledger, network};

/// The library's default.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// The label of the metrics of a process's first controller.
pub(crate) fn controller_name(process: usize) -> String {
    format!("apps-{process}")
}

pub(crate) struct Caches {
    pub(crate) apps: Informer<App>,
    pub(crate) parts: Informer<Part>,
    pub(crate) settings: Informer<Setting>,
    /// By the Setting that they use.
    pub(crate) apps_using: Index<App, usize>,
    /// By their owner.
    pub(crate) parts_of: Index<Part, usize>,
}

impl Caches {
    fn start(cluster: &Cluster, plan: &Plan, set: &NamespaceSet, rng: &mut Rng) -> Self {
        let labels = if plan.selects { SELECTOR } else { "" };
        let apps: Informer<App> = informer(cluster, plan, set, rng).labels(labels).start();
        let parts: Informer<Part> = informer(cluster, plan, set, rng).start();
        Self {
            apps_using: apps.index("setting", |app| Some(app.state().link)),
            parts_of: parts.index("owner", |part| Some(part.state().link)),
            apps,
            parts,
            settings: informer(cluster, plan, set, rng).lazy().start(),
        }
    }
}

fn informer<K: Decoded + DeserializeOwned>(
    cluster: &Cluster,
    plan: &Plan,
    set: &NamespaceSet,
    rng: &mut Rng,
) -> InformerBuilder<K> {
    let page_size = rng.choice([2, 2, 500]).unwrap();
    let builder =
        cluster.informer().protobuf(plan.is_protobuf).streaming_list(rng.bool()).page_size(page_size);
    let builder = match plan.scope {
        _ if plan.cluster_wide[K::KIND as usize] => builder,
        Scope::Changing => builder.namespace_set(set),
        _ => builder.namespaces(set.to_vec()),
    };
    if rng.u8(..8) == 0 { builder.packed_keeping(rng.usize(..3)) } else { builder }
}

fn source<K: Decoded>(world: &Shared, plan: &Plan, informer: &Informer<K>) -> Source<K> {
    if !plan.filters[K::KIND as usize] {
        return Source::new(informer);
    }
    let (world, busy) = (world.clone(), plan.busy);
    Source::new(informer).filter(move |old: &K, new: &K| {
        work_on(new, busy);
        let matters = old.state().essence() != new.state().essence();
        world.lock().coverage.count_if(!matters, Case::FilteredUpdate);
        matters
    })
}

fn work_on(object: &impl Decoded, busy: bool) {
    fairness::handle(&object.state());
    if busy {
        fairness::use_up_budget();
    }
}

/// A Setting wakes the App that it is for, and those that use it.
fn mapper(operator: &Arc<Operator>, busy: bool) -> impl Fn(&Setting) -> Vec<Key> + Send + Sync + 'static {
    let operator = operator.clone();
    move |setting| {
        work_on(setting, busy);
        let mut keys = operator.caches.apps_using.keys(&setting.state().name);
        keys.push(key_of(setting.state().link));
        // An index promises no order.
        keys.sort_unstable();
        let world = &mut *operator.world.lock();
        keys.iter()
            .for_each(|key| ledger::woken(world, operator.process, name_of(key.name()), "a mapper gave it"));
        keys
    }
}

/// The controller of the Apps.
fn controller(operator: &Arc<Operator>, triggers: mpsc::UnboundedReceiver<usize>) -> Controller<App> {
    let Operator { world, process, plan, caches } = &**operator;
    let (told, process) = (world.clone(), *process);
    let mut controller = Controller::new(source(world, plan, &caches.apps))
        .name(controller_name(process))
        .queue(WorkQueue::builder().backoff(ticks(2), plan.longest_backoff()))
        .triggers(triggers.map(move |name| {
            ledger::woken(&mut told.lock(), process, name, "it was triggered");
            key_of(name)
        }));
    if let Some(workers) = plan.workers {
        controller = controller.workers(workers);
    }
    if let Some(timeout) = plan.reconcile_timeout {
        controller = controller.reconcile_timeout(timeout);
    }
    if let Some(watches) = plan.fetch_watches {
        controller = controller.max_fetch_watches(watches);
    }
    match plan.wiring {
        Wiring::Sources | Wiring::SourcesAndReads => controller
            .owns(source(world, plan, &caches.parts))
            .watches(source(world, plan, &caches.settings), mapper(operator, plan.busy)),
        Wiring::Reads => {
            controller.watches(&caches.parts, |_| None::<Key>).watches(&caches.settings, |_| None::<Key>)
        }
        Wiring::UndeclaredReads => controller,
    }
}

/// Runs the controller by itself, or in a manager.
fn run(
    cluster: &Cluster,
    mut controller: Controller<App>,
    operator: Arc<Operator>,
    election: Option<&LeaderElection>,
    signal: oneshot::Receiver<()>,
) -> BoxFuture<'static, Result<(), Error>> {
    if !operator.plan.has_manager {
        if let Some(election) = election {
            controller = controller.leader_election(election);
        }
        let controller = controller.shutdown_on(signal).shutdown_timeout(SHUTDOWN_TIMEOUT);
        return controller.run_with(operator, reconcile).on_error(error_policy).into_future().boxed();
    }
    let mut manager = Manager::new(cluster)
        .add(Controller::new(&operator.caches.settings).run_with(operator.clone(), audit))
        .add(controller.run_with(operator, reconcile).on_error(error_policy));
    if let Some(election) = election {
        manager = manager.election(election);
    }
    manager.shutdown_on(signal).shutdown_timeout(SHUTDOWN_TIMEOUT).run().boxed()
}

/// Dropping it kills the process.
pub(crate) struct Replica {
    pub(crate) process: usize,
    pub(crate) caches: Arc<Caches>,
    pub(crate) subscriber: Subscriber,
    namespaces: NamespaceSet,
    election: Option<LeaderElection>,
    triggers: mpsc::UnboundedSender<usize>,
    shutdown: Option<oneshot::Sender<()>>,
    running: JoinHandle<()>,
}

impl Replica {
    pub(crate) fn start(world: &Shared, rng: &mut Rng) -> Self {
        let (plan, process, has_tenant) = {
            let mut world = world.lock();
            let process = world.add_process(rng);
            world.trace(format_args!("process {process} starts"));
            (world.plan, process, world.has_tenant)
        };
        let cluster = Cluster::from_client(network::client(world, process));
        let namespaces = NamespaceSet::from_iter(NAMESPACES.into_iter().take(1 + usize::from(has_tenant)));
        let caches = Arc::new(Caches::start(&cluster, &plan, &namespaces, rng));
        let subscriber = match rng.choice(Kind::ALL).unwrap() {
            Kind::App => Subscriber::start(world, &caches.apps, rng.fork()),
            Kind::Part => Subscriber::start(world, &caches.parts, rng.fork()),
            Kind::Setting => Subscriber::start(world, &caches.settings, rng.fork()),
        };
        let operator = Arc::new(Operator { world: world.clone(), process, plan, caches: caches.clone() });

        let ((triggers, triggered), (shutdown, signal)) = (mpsc::unbounded(), oneshot::channel());
        let election =
            plan.elects.then(|| LeaderElection::new(&cluster, "lock").lease_duration(plan.lease_duration()));
        let run = run(&cluster, controller(&operator, triggered), operator, election.as_ref(), signal);
        let world = world.clone();
        let running = tokio::spawn(async move {
            let result = run.await;
            check_exit(&mut world.lock(), process, result);
        });
        Self {
            process,
            caches,
            subscriber,
            namespaces,
            election,
            triggers,
            shutdown: Some(shutdown),
            running,
        }
    }

    pub(crate) fn leads(&self) -> bool {
        self.election.as_ref().is_none_or(LeaderElection::is_leader)
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.running.is_finished()
    }

    pub(crate) fn trigger(&self, name: usize) {
        let _ = self.triggers.unbounded_send(name);
    }

    pub(crate) fn watch_tenant(&self, watched: bool) {
        let change = if watched { NamespaceSet::insert } else { NamespaceSet::remove };
        change(&self.namespaces, NAMESPACES[TENANT]);
    }

    pub(crate) fn relist(&self, kind: Kind) {
        match kind {
            Kind::App => self.caches.apps.relist(),
            Kind::Part => self.caches.parts.relist(),
            Kind::Setting => self.caches.settings.relist(),
        }
    }

    pub(crate) fn shut_down(&mut self, world: &mut World) {
        if let Some(shutdown) = self.shutdown.take() {
            world.trace(format_args!("process {} is told to stop", self.process));
            world.processes[self.process].told_to_stop = true;
            let _ = shutdown.send(());
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.running.abort();
    }
}

/// The position of a replica, more often than not the leader's.
pub(crate) fn some_replica(replicas: &[Replica], rng: &mut Rng) -> usize {
    let leader = replicas.iter().position(Replica::leads).filter(|_| rng.bool());
    leader.unwrap_or_else(|| rng.usize(..replicas.len()))
}

pub(crate) fn restart_exited(world: &Shared, replicas: &mut [Replica], rng: &mut Rng) {
    for replica in replicas.iter_mut().filter(|replica| replica.has_exited()) {
        *replica = Replica::start(world, rng);
    }
}

/// `run` has returned.
fn check_exit(world: &mut World, id: usize, result: Result<(), Error>) {
    world.trace(format_args!("process {id} exits: {result:?}"));
    let process = &mut world.processes[id];
    process.exited = true;
    // It must have asked the server once more when the time was up.
    let has_no_list = |kind| !process.has_listed.iter().any(|kinds| kinds[kind as usize]);
    let cannot_start = !world.plan.has_working_controller(has_no_list)
        && process.last_refused.is_some_and(|refused| refused >= process.born + START_TIMEOUT);
    world.coverage.count_if(result.is_err() && process.has_dead_watch, Case::DeadWatch);
    world.coverage.count_if(result.is_err() && cannot_start, Case::FailedStart);
    let has_kept_lease =
        world.lease.holder == Some(id) && process.lease_link.has_worked(world.plan.lease_duration());
    let (promise, why) = match result {
        Ok(()) if !process.told_to_stop => (11, "without an error, though nobody told it to stop".to_owned()),
        Err(error) if !process.has_dead_watch && !cannot_start => (13, format!("without need: {error}")),
        _ if world.reconciling.iter().any(|it| it.process == id) => (11, "before its reconciles".to_owned()),
        _ if has_kept_lease => (11, "and kept its Lease, though the server answered".to_owned()),
        _ => return,
    };
    world.fail(format!("promise {promise}: the run of process {id} ended {why}"));
}
