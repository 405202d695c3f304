//! One run of the user's steps, with one fault or none.
//!
//! `steps` goes through the script, `settle` takes turns with the controller after each step, and `serve` answers one of
//! its requests. `probe` has the faults that strike at rest. Whoever writes does so through `write`.

mod probe;
mod serve;
mod serve_read;
mod serve_write;
mod settle;
mod steps;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use kube::Client;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::api::{Api, PendingRequest};
use super::case::Fault;
use super::fixture::Fixture;
use super::instance::{Advanced, Controller, Instance};
use super::item::Item;
use super::journal::Journal;
use super::pace::Pace;
use super::record::{Record, StepRecord};
use super::rest::Rest;
use super::script::Script;
use super::state::{Difference, State};
use super::stop::{Note, Stop};
use super::timeline::Timeline;
use super::watches::Watches;
use super::world::{Changes, World};
use crate::Error;
use crate::error::{IoContext, Result};

/// A controller may answer a fault by exiting, as in a Pod. More often than this is a crash loop.
const RESTARTS: usize = 5;

/// What a run is compared with.
#[derive(Clone, Copy)]
pub(super) struct Baseline<'a> {
    pub(super) clean: &'a Record,
    /// By step, the state of a controller that was started only after it.
    pub(super) direct: &'a BTreeMap<usize, State>,
    pub(super) enforces_role: bool,
}

pub(super) struct Played {
    pub(super) record: Record,
    pub(super) stop: Option<Stop>,
    /// The fault, with the names that objects had in this run. None if the run did not come to it.
    pub(super) struck: Option<String>,
    pub(super) notes: Vec<Note>,
    pub(super) evidence: Evidence,
}

/// What a report shows of a run.
pub(super) struct Evidence {
    pub(super) timeline: Timeline,
    pub(super) journal: Journal,
    /// A program's output.
    pub(super) log: NamedTempFile,
    /// The requests that the Role did not allow, and that the controller cannot do without.
    pub(super) forbidden: Vec<String>,
    /// The server refused what a step file holds.
    pub(super) has_bad_file: bool,
}

pub(super) struct Run<'a> {
    script: &'a Script<'a>,
    pace: Pace,
    fault: Option<&'a Fault>,
    baseline: Option<Baseline<'a>>,
    api: &'a Api,
    /// For the user's checks.
    client: Client,
    world: World<'a>,
    watches: Watches,
    life: Option<Life<'a>>,
    exits: usize,
    step: usize,
    /// By the controller's clock, over all its instances.
    now: Duration,
    rest: Rest,
    struck: Option<String>,
    /// A step came before the last one's rest, so the state may have another history than the expected one.
    has_moved_a_step: bool,
    checks_invariants: bool,
    /// The step's outcome has yet to hold, and may hold now.
    awaits_outcome: bool,
    has_news: bool,
    /// What the second run without faults has found to differ, and after which step first.
    by_chance: Option<(usize, Vec<Difference>)>,
    /// The resourceVersion that a stale list will show, and the lists that have shown it since the restart.
    stale_revision: Option<u64>,
    stale_lists: BTreeSet<String>,
    /// The read that the fault is for, and how often it has come.
    failed_read: Option<(String, usize)>,
    /// Nothing can be made in it.
    closed_namespace: Option<String>,
    /// The workloads whose Pod template the controller has changed.
    rolled: Vec<Item>,
    /// By uid, the generation and the spec that the kubelet has marked ready. A claim has no generation.
    marked: HashMap<String, [Value; 2]>,
    /// How often the Role forbade each request.
    forbidden: BTreeMap<String, usize>,
    notes: Vec<Note>,
    record: Record,
    evidence: Evidence,
}

/// The controller from one start to the next.
struct Life<'a> {
    controller: &'a Controller,
    instance: Instance,
    waiting: Vec<PendingRequest>,
    /// When it started, for a program that has not yet asked for any object.
    starting_since: Option<Duration>,
    /// The types that it has watched since its start, or since an outage.
    has_watched: BTreeSet<String>,
}

impl Evidence {
    fn new() -> Result<Self> {
        let log = NamedTempFile::with_prefix("sweep-").context("create a log")?;
        let (timeline, journal, forbidden) = Default::default();
        Ok(Self { timeline, journal, log, forbidden, has_bad_file: false })
    }
}

impl Played {
    pub(super) fn failed_to_start(error: Error) -> Result<Self> {
        let (record, struck, notes) = Default::default();
        Ok(Self { record, stop: Some(Stop::Testkit(error)), struck, notes, evidence: Evidence::new()? })
    }
}

impl<'a> Run<'a> {
    pub(super) async fn play(
        script: &Script<'_>,
        fixture: &Fixture,
        pace: Pace,
        fault: Option<&Fault>,
        baseline: Option<Baseline<'_>>,
    ) -> Result<Played> {
        let server = fixture.take().await?;
        let api = Api::new(server.config())?;
        let mut config = server.config();
        config.default_namespace.clone_from(&script.namespace);
        let steps = (0..=script.steps.len()).map(|_| StepRecord::default()).collect();
        let mut run = Run {
            script,
            pace,
            fault,
            baseline,
            api: &api,
            client: Client::try_from(config)?,
            world: World::new(&script.ignored, fixture.has_real_collector),
            watches: Watches::default(),
            life: None,
            exits: 0,
            step: 0,
            now: Duration::ZERO,
            rest: Rest::default(),
            struck: None,
            has_moved_a_step: false,
            checks_invariants: true,
            awaits_outcome: false,
            has_news: false,
            by_chance: None,
            stale_revision: None,
            stale_lists: BTreeSet::new(),
            failed_read: None,
            closed_namespace: None,
            rolled: Vec::new(),
            marked: HashMap::new(),
            forbidden: BTreeMap::new(),
            notes: Vec::new(),
            record: Record { steps, ..Record::default() },
            evidence: Evidence::new()?,
        };
        let stop = run.follow_script().await.err();
        if let Some(life) = run.life.take().filter(|_| !matches!(stop, Some(Stop::Stuck))) {
            life.instance.crash().await;
        }
        let Run { world, record, struck, notes, evidence, .. } = run;
        if !stop.as_ref().is_some_and(Stop::ends_the_sweep) {
            fixture.give_back(server, &api, world).await;
        }
        Ok(Played { record, stop, struck, notes, evidence })
    }

    /// Notes that the run has come to its fault.
    fn strike(&mut self) {
        self.struck = self.fault.map(|fault| fault.sentence(self.script));
    }

    fn tell(&mut self, text: impl Into<String>) {
        self.evidence.timeline.tell(self.now, text.into());
    }

    fn mention(&mut self, text: String) {
        self.evidence.timeline.mention(self.now, text);
    }

    fn start(&mut self, controller: &'a Controller) -> Result<(), Stop> {
        let instance = Instance::start(controller, self.script, self.evidence.log.path())?;
        let starting_since = matches!(controller, Controller::Program(_)).then_some(self.now);
        self.life = Some(Life {
            controller,
            instance,
            waiting: Vec::new(),
            starting_since,
            has_watched: BTreeSet::new(),
        });
        self.disturb();
        Ok(())
    }

    /// Gives the controller that ran.
    async fn stop(&mut self) -> Result<&'a Controller, Stop> {
        let Some(Life { controller, instance, .. }) = self.life.take() else {
            return Ok(&self.script.controller);
        };
        instance.crash().await;
        self.watches.close();
        self.world.free_leases(self.api).await?;
        Ok(controller)
    }

    async fn restart(&mut self) -> Result<(), Stop> {
        let controller = self.stop().await?;
        self.start(controller)
    }

    async fn advance(&mut self, time: Duration) -> Result<(), Stop> {
        let Some(life) = &mut self.life else { return Ok(()) };
        match life.instance.advance(time).await {
            Advanced::Took(took) => self.now += took,
            Advanced::Stuck => return Err(Stop::Stuck),
            Advanced::Ended(how) => {
                self.exits += 1;
                if self.struck.is_none() || self.exits > RESTARTS {
                    self.life = None;
                    return Err(Stop::Ended(how));
                }
                self.mention(format!("the controller is started again, since it {how:.100}"));
                self.restart().await?;
            }
        }
        Ok(())
    }

    async fn deliver(&mut self) -> Result<(), Stop> {
        while self.watches.deliver(self.now) {
            self.advance(Duration::ZERO).await?;
        }
        Ok(())
    }

    /// Gets the events of some changes ready for the controller. False if it watches none of them.
    async fn take_in(&mut self, changes: &Changes) -> Result<bool, Stop> {
        self.evidence.journal.add(self.now, &changes.versions);
        for object in changes.versions.iter().flat_map(|change| [&change.old, &change.new]).flatten() {
            self.script.masks.lock().learn(object);
        }
        self.has_news |= !changes.types.is_empty();
        let mut seen = false;
        for type_name in &changes.types {
            if self.watches.catch_up(self.api, type_name, changes.fleeting.as_deref(), self.now).await? {
                self.record.watched.insert(type_name.clone());
                seen = true;
            }
        }
        if !changes.objects.is_empty() {
            self.disturb();
        }
        Ok(seen)
    }

    fn disturb(&mut self) {
        self.now += self.life.as_mut().map_or(Duration::ZERO, |life| life.instance.take_elapsed());
        self.rest.disturb(self.watches.last_due().unwrap_or_default().max(self.now));
    }

    async fn check_invariants(&self, when: &str) -> Result<(), Stop> {
        for invariant in self.script.invariants.iter().filter(|_| self.checks_invariants) {
            let failed =
                |why| Stop::Failed { what: format!("{}, checked {when},", invariant.name("invariant")), why };
            invariant.call(self.client.clone()).await.map_err(failed)?;
        }
        Ok(())
    }
}
