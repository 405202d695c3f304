//! One process of the operator, wired as a user would: three informers, a controller and an election.

use std::sync::Arc;

use fastrand::Rng;
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use kube_informer::{Cluster, Controller, Error, Index, Informer, InformerBuilder, Key};
use kube_informer::{LeaderElection, Source, WorkQueue};
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use crate::coverage::Case;
use crate::lease::LEASE_DURATION;
use crate::objects::{App, Decoded, Kind, NAMESPACE, Part, SELECTOR, Setting, key_of, name_of};
use crate::reconcile::{Operator, reconcile};
use crate::subscriber::Subscriber;
use crate::world::{Plan, Shared, World, ticks};
use crate::{fairness, ledger, network};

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
    fn start(cluster: &Cluster, plan: &Plan, rng: &mut Rng) -> Self {
        let apps: Informer<App> = informer(cluster, if plan.selects { SELECTOR } else { "" }, rng).start();
        let parts: Informer<Part> = informer(cluster, "", rng).start();
        Self {
            apps_using: apps.index("setting", |app| Some(app.state().link)),
            parts_of: parts.index("owner", |part| Some(part.state().link)),
            apps,
            parts,
            settings: informer(cluster, "", rng).lazy().start(),
        }
    }
}

fn informer<K: Decoded + DeserializeOwned>(
    cluster: &Cluster,
    labels: &str,
    rng: &mut Rng,
) -> InformerBuilder<K> {
    let builder = cluster.informer().labels(labels).protobuf(false).streaming_list(rng.bool());
    let builder = if rng.bool() { builder.namespace(NAMESPACE) } else { builder };
    if rng.u8(..32) == 0 { builder.packed_keeping(0) } else { builder }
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

/// Dropping it kills the process.
pub(crate) struct Replica {
    pub(crate) process: usize,
    pub(crate) caches: Arc<Caches>,
    pub(crate) subscriber: Subscriber,
    election: Option<LeaderElection>,
    triggers: mpsc::UnboundedSender<usize>,
    shutdown: Option<oneshot::Sender<()>>,
    running: JoinHandle<()>,
}

impl Replica {
    pub(crate) fn start(world: &Shared, rng: &mut Rng) -> Self {
        let (plan, process) = {
            let mut world = world.lock();
            let process = world.add_process(rng);
            world.trace(format_args!("process {process} starts"));
            (world.plan, process)
        };
        let cluster = Cluster::from_client(network::client(world, process));
        let caches = Arc::new(Caches::start(&cluster, &plan, rng));
        let subscriber = match rng.choice(Kind::ALL).unwrap() {
            Kind::App => Subscriber::start(world, &caches.apps, rng.fork()),
            Kind::Part => Subscriber::start(world, &caches.parts, rng.fork()),
            Kind::Setting => Subscriber::start(world, &caches.settings, rng.fork()),
        };
        let operator = Arc::new(Operator { world: world.clone(), process, caches: caches.clone() });

        let ((triggers, triggered), (shutdown, signal)) = (mpsc::unbounded(), oneshot::channel());
        let told = world.clone();
        let triggered = triggered.map(move |name| {
            ledger::woken(&mut told.lock(), process, name, "it was triggered");
            key_of(name)
        });
        let controller = Controller::new(source(world, &plan, &caches.apps));
        let controller = match plan.tracks {
            // These wake nobody. They make a watch that dies count even while no key has read from it.
            true => {
                controller.watches(&caches.parts, |_| None::<Key>).watches(&caches.settings, |_| None::<Key>)
            }
            false => controller
                .owns(source(world, &plan, &caches.parts))
                .watches(source(world, &plan, &caches.settings), mapper(&operator, plan.busy)),
        };
        let mut controller = controller
            .triggers(triggered)
            .workers(plan.workers)
            .queue(WorkQueue::builder().backoff(ticks(2), ticks(32)))
            .shutdown_on(signal);
        let election =
            plan.elects.then(|| LeaderElection::new(&cluster, "lock").lease_duration(LEASE_DURATION));
        if let Some(election) = &election {
            controller = controller.leader_election(election);
        }

        let run = controller.run(async move |key, ctx| reconcile(operator.clone(), key, ctx).await);
        let world = world.clone();
        let running = tokio::spawn(async move {
            let result = run.await;
            check_exit(&mut world.lock(), process, result);
        });
        Self { process, caches, subscriber, election, triggers, shutdown: Some(shutdown), running }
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
    world.coverage.count_if(process.deaf && result.is_err(), Case::DeafController);
    let why = match result {
        Ok(()) if !process.told_to_stop => "without an error, though nobody told it to stop".to_owned(),
        Err(error) if !process.deaf => format!("though it could hear: {error}"),
        _ if world.reconciling.iter().any(|(other, _)| *other == id) => "before its reconciles".to_owned(),
        _ if world.lease.holder == Some(id) && process.lease_link.has_worked() => {
            "and kept its Lease, though the server answered".to_owned()
        }
        _ => return,
    };
    world.fail(format!("promise 11: the run of process {id} ended {why}"));
}
