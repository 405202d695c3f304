//! All that the model knows in one run, which the server, the storm and the reconciles share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::coverage::Coverage;
use crate::faults::Outage;
use crate::lease::{Lease, LeaseLink};
use crate::ledger::{Reading, Reconciling, Record};
use crate::objects::{Kind, NAMES, NAMESPACES, Object, Objects, TENANT};
use crate::plan::{Plan, Scope};
use crate::reports::{StalledKeys, Warning};
use crate::server::Server;
use crate::watch::{LINKS, Link};
use crate::writes::Written;

/// The model's delays are whole ticks, so that things often happen at one instant and their tasks interleave.
pub(crate) fn ticks(count: u32) -> Duration {
    Duration::from_millis(20) * count
}

pub(crate) async fn wait(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

/// Lets the other tasks run a few times at this instant.
pub(crate) async fn yield_times(count: u8) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

/// One life of a replica, from its start to its exit. A restart is a new process.
pub(crate) struct Process {
    pub(crate) links: [Link; LINKS],
    pub(crate) lease_link: LeaseLink,
    /// Until then none of its requests reaches the server.
    pub(crate) cut_off_until: Instant,
    /// Each key has its own random numbers, so that they do not depend on the order of tasks.
    pub(crate) rngs: [Rng; NAMES.len()],
    pub(crate) records: [Record; NAMES.len()],
    /// What its second controller last saw of each Setting.
    pub(crate) audited: Objects,
    pub(crate) born: Instant,
    /// For each namespace, whether the informer of each kind has been sent a whole list of it.
    pub(crate) has_listed: [[bool; 3]; NAMESPACES.len()],
    /// When it last made a read that failed.
    pub(crate) last_refused: Option<Instant>,
    /// When its controller first gave a sign of having started.
    pub(crate) started: Option<Instant>,
    /// Whether it has called `ctx.finalizer`, which tells the controller its name.
    pub(crate) has_finalized: bool,
    pub(crate) has_dead_watch: bool,
    pub(crate) told_to_stop: bool,
    pub(crate) exited: bool,
}

pub(crate) type Shared = Arc<Mutex<World>>;

pub(crate) struct World {
    pub(crate) plan: Plan,
    pub(crate) server: Server,
    pub(crate) lease: Lease,
    pub(crate) processes: Vec<Process>,
    /// Whether requests and reconciles may still go wrong.
    pub(crate) stormy: bool,
    pub(crate) outages: Vec<Outage>,
    pub(crate) outages_ended: Arc<Notify>,
    /// Whether the replicas' informers are to have the tenant's namespace.
    pub(crate) has_tenant: bool,
    pub(crate) reconciling: Vec<Reconciling>,
    /// For each key, how many reconciles have begun in any process.
    pub(crate) reconciles: [u32; NAMES.len()],
    /// The same, when a term may last have begun.
    pub(crate) reconciles_before_term: [u32; NAMES.len()],
    /// For each key, the last reconcile that succeeded in any process.
    pub(crate) last_success: [Option<Reading>; NAMES.len()],
    /// For each key, the last write that any process has made for it to each object.
    pub(crate) writes: [Vec<Written>; NAMES.len()],
    pub(crate) applied: Vec<Object>,
    /// The uids whose cleanup has finished.
    pub(crate) cleaned_up: Vec<u32>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) stalled_keys: Arc<StalledKeys>,
    pub(crate) last_activity: Instant,
    pub(crate) coverage: Coverage,
    pub(crate) digest: u64,
    /// The first broken promise. It is no panic, since the library would catch that.
    pub(crate) violation: Option<String>,
    began: Instant,
    traced: bool,
}

impl World {
    pub(crate) fn new(plan: Plan, stalled_keys: Arc<StalledKeys>, traced: bool) -> Shared {
        let world = Self {
            plan,
            server: Server::new(),
            lease: Lease::default(),
            processes: Vec::new(),
            stormy: true,
            outages: Vec::new(),
            outages_ended: Arc::default(),
            has_tenant: plan.scope != Scope::Default,
            reconciling: Vec::new(),
            reconciles: Default::default(),
            reconciles_before_term: Default::default(),
            writes: Default::default(),
            applied: Vec::new(),
            cleaned_up: Vec::new(),
            warnings: Vec::new(),
            stalled_keys,
            last_success: Default::default(),
            last_activity: Instant::now(),
            coverage: Coverage::default(),
            digest: 0,
            violation: None,
            began: Instant::now(),
            traced,
        };
        world.trace(format_args!("{plan:?}"));
        Arc::new(Mutex::new(world))
    }

    pub(crate) fn add_process(&mut self, rng: &mut Rng) -> usize {
        self.processes.push(Process {
            links: std::array::from_fn(|_| Link::new(rng.fork())),
            lease_link: LeaseLink::new(rng.fork()),
            cut_off_until: Instant::now(),
            rngs: std::array::from_fn(|_| rng.fork()),
            records: Default::default(),
            started: None,
            audited: Objects::default(),
            born: Instant::now(),
            has_listed: Default::default(),
            last_refused: None,
            has_finalized: false,
            has_dead_watch: false,
            told_to_stop: false,
            exited: false,
        });
        self.processes.len() - 1
    }

    pub(crate) fn is_watched(&self, namespace: usize) -> bool {
        namespace != TENANT || self.has_tenant
    }

    pub(crate) fn write(&mut self, kind: Kind, name: usize, object: Option<Object>) -> Option<Object> {
        let written = self.server.write(kind, name, object);
        self.trace(format_args!("server: {kind:?} {} is {written:?}", NAMES[name]));
        self.last_activity = Instant::now();
        self.hash([kind as usize, name]);
        let running = self.processes.iter().filter(|process| !process.exited);
        running.flat_map(|process| &process.links).for_each(Link::wake);
        written
    }

    /// Adds something that has happened, and its time, to the digest.
    pub(crate) fn hash<const N: usize>(&mut self, what: [usize; N]) {
        for number in what.into_iter().chain([self.began.elapsed().as_millis() as usize]) {
            self.digest = Rng::with_seed(self.digest ^ number as u64).u64(..);
        }
    }

    pub(crate) fn trace(&self, what: fmt::Arguments<'_>) {
        if self.traced && self.violation.is_none() {
            println!("{:8.3} {what}", self.began.elapsed().as_secs_f64());
        }
    }

    pub(crate) fn fail(&mut self, why: String) {
        self.trace(format_args!("{why}"));
        self.violation.get_or_insert(why);
    }
}
