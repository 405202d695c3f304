//! All that the model knows in one run, which the server, the storm and the reconciles share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::coverage::Coverage;
use crate::lease::{Lease, LeaseLink};
use crate::ledger::{Reading, Record};
use crate::objects::{KEYS, Kind, NAMES, Object};
use crate::server::Server;
use crate::watch::Link;

/// The model's delays are whole ticks, so that things often happen at one instant and their tasks interleave.
pub(crate) fn ticks(count: u32) -> Duration {
    Duration::from_millis(20) * count
}

pub(crate) async fn wait(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

/// Lets the other tasks have some turns at this instant.
pub(crate) async fn yield_times(count: u8) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

/// The choices that hold for a whole run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Two replicas and a Lease, or else one replica and none.
    pub(crate) elects: bool,
    pub(crate) workers: usize,
    /// Whether the primary has a label selector.
    pub(crate) selects: bool,
    /// For each kind, whether its source has a filter.
    pub(crate) filters: [bool; 3],
    /// Whether filters and mappers use up their task's budget, and so fall behind the watch.
    pub(crate) busy: bool,
    /// The chance that a reconcile does not simply succeed.
    pub(crate) mishaps: f32,
    /// The chance that a user's write is unreadable.
    pub(crate) unreadable: f32,
    /// Whether Parts and Settings wake keys by tracked reads, in place of `owns` and a mapper.
    pub(crate) tracks: bool,
}

impl Plan {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let plan = Self {
            elects: rng.u8(..3) > 0,
            workers: rng.usize(1..=3),
            selects: rng.u8(..3) == 0,
            filters: Kind::ALL.map(|_| rng.u8(..4) > 0),
            busy: rng.bool(),
            mishaps: rng.choice([0.0, 0.1, 0.4]).unwrap(),
            unreadable: rng.choice([0.0, 0.05, 0.2]).unwrap(),
            tracks: rng.u8(..3) == 0,
        };
        // Tracked reads have no filter, and fail for as long as an object is unreadable.
        if plan.tracks {
            Self { filters: [plan.filters[0], false, false], unreadable: 0.0, ..plan }
        } else {
            plan
        }
    }
}

/// One life of a replica, from its start to its exit. A restart is a new process.
pub(crate) struct Process {
    pub(crate) links: [Link; 3],
    pub(crate) lease_link: LeaseLink,
    /// Until then none of its requests reaches the server.
    pub(crate) cut_off_until: Instant,
    pub(crate) records: [Record; KEYS],
    /// When its controller first gave a sign of having started.
    pub(crate) started: Option<Instant>,
    /// One of its watches has died.
    pub(crate) deaf: bool,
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
    /// The process and the key of each reconcile under way.
    pub(crate) reconciling: Vec<(usize, usize)>,
    /// For each key, the last reconcile that succeeded in any process.
    pub(crate) last_success: [Option<Reading>; KEYS],
    pub(crate) last_activity: Instant,
    pub(crate) coverage: Coverage,
    pub(crate) digest: u64,
    /// The first broken promise. It is no panic, since the library would catch that.
    pub(crate) violation: Option<String>,
    began: Instant,
    traced: bool,
}

impl World {
    pub(crate) fn new(plan: Plan, traced: bool) -> Shared {
        let world = Self {
            plan,
            server: Server::new(),
            lease: Lease::default(),
            processes: Vec::new(),
            stormy: true,
            reconciling: Vec::new(),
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
            links: Kind::ALL.map(|_| Link::new(rng.fork())),
            lease_link: LeaseLink::new(rng.fork()),
            cut_off_until: Instant::now(),
            records: std::array::from_fn(|_| Record::new(rng.fork())),
            started: None,
            deaf: false,
            told_to_stop: false,
            exited: false,
        });
        self.processes.len() - 1
    }

    pub(crate) fn write(&mut self, kind: Kind, name: usize, object: Option<Object>) -> Option<Object> {
        let written = self.server.write(kind, name, object);
        self.trace(format_args!("server: {kind:?} {} is {written:?}", NAMES[name]));
        self.stir([kind as usize, name]);
        self.processes.iter().for_each(|process| process.links[kind as usize].wake());
        written
    }

    /// Something has happened, so it is not calm yet.
    pub(crate) fn stir(&mut self, what: [usize; 2]) {
        self.last_activity = Instant::now();
        let time = (self.last_activity - self.began).as_millis() as u64;
        let event = time << 16 | (what[0] as u64) << 8 | what[1] as u64;
        self.digest = Rng::with_seed(self.digest ^ event).u64(..);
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
