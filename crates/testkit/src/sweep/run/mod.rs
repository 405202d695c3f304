//! One run of the user's steps, with one fault or none.

mod serve;

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use kube::Client;

use super::api::{self, Api, PendingRequest};
use super::case::{Case, Fault, Write, WriteFault};
use super::fixture::Fixture;
use super::instance::{Advanced, Instance};
use super::report::{Stop, SweepError};
use super::rest::Rest;
use super::script::{Hook, Script};
use super::state::State;
use super::timeline::Timeline;
use super::watches::Watches;
use super::world::{Changes, World};

/// A state that is as expected need not be watched for all of the quiet time, only for this long. What goes wrong
/// later shows in the next step, so the last one gets longer.
const BRIEF: Duration = Duration::from_secs(10);
const BRIEF_AT_THE_END: Duration = Duration::from_secs(40);
/// Up to its fault, a run only repeats those without one.
const BRIEF_BEFORE_THE_FAULT: Duration = Duration::from_secs(1);
/// A controller may answer a fault by exiting, as in a Pod. More often than this is a crash loop.
const RESTARTS: usize = 5;

/// What a run has learnt.
#[derive(Default)]
pub(super) struct Record {
    pub(super) writes: Vec<Write>,
    /// The types of which a watch showed the controller a change, and the steps that made one.
    pub(super) watched: BTreeSet<String>,
    pub(super) seen_steps: BTreeSet<usize>,
    /// After the start and after each step: the state, and how long the controller took to reach it.
    states: Vec<(State, Duration)>,
    /// Whether the run came to its fault.
    pub(super) struck: bool,
    pub(super) timeline: Timeline,
}

pub(super) struct Run<'a> {
    script: &'a Script<'a>,
    fault: Option<&'a Fault>,
    expected: Option<&'a Record>,
    api: &'a Api,
    /// For the invariants.
    client: Client,
    world: World<'a>,
    watches: Watches,
    instance: Option<Instance>,
    exits: usize,
    waiting: Vec<PendingRequest>,
    step: usize,
    /// By the controller's clock, over all its instances.
    now: Duration,
    rest: Rest,
    /// How many writes the fault's point has matched.
    matched: usize,
    /// The fault, with the names that objects have in this run.
    write_fault: Option<String>,
    record: Record,
}

impl Run<'_> {
    pub(super) async fn perform(
        script: &Script<'_>,
        fixture: &mut Fixture,
        case: Option<&Case>,
        expected: Option<&Record>,
    ) -> Result<Record, SweepError> {
        let server = fixture.take().await?;
        let api = Api::new(server.config())?;
        let mut run = Run {
            script,
            fault: case.map(|case| &case.fault),
            expected,
            api: &api,
            client: server.client(),
            world: World::new(&script.ignored, fixture.has_real_collector),
            watches: Watches::default(),
            instance: None,
            exits: 0,
            waiting: Vec::new(),
            step: 0,
            now: Duration::ZERO,
            rest: Rest::default(),
            matched: 0,
            write_fault: None,
            record: Record::default(),
        };
        let outcome = run.play().await;
        if let Some(instance) = run.instance.take().filter(|_| !matches!(outcome, Err(Stop::Stuck))) {
            instance.crash().await;
        }
        if let Err(stop) = outcome {
            let case = case.map(|case| {
                let unreached = || format!("the run did not get as far as its fault ({})", case.fault);
                let planned = || if run.record.struck { case.fault.to_string() } else { unreached() };
                (case.name.as_str(), run.write_fault.take().unwrap_or_else(planned))
            });
            return Err(SweepError::new(case, stop, &run.record.timeline));
        }
        fixture.give_back(server, &api, run.world).await?;
        Ok(run.record)
    }

    async fn play(&mut self) -> Result<(), Stop> {
        let script = self.script;
        if let Some(Fault::Lag(type_name)) = self.fault {
            self.watches.lag = Some((type_name.clone(), script.lag()));
            self.record.struck = true;
        }
        for setup in &script.setups {
            self.act("setup", setup).await?;
        }
        self.record.timeline.begin("the controller starts".into(), self.now);
        self.instance = Some(Instance::start(script.controller.clone(), script.real_time)?);
        self.settle().await?;

        for step in &script.steps {
            self.step += 1;
            self.rest = Rest::default();
            let outage = matches!(self.fault, Some(&Fault::Outage(step)) if step == self.step);
            if outage {
                self.watches.close();
                self.record.struck = true;
            }
            self.act(&format!("step {}", self.step), step).await?;
            if outage {
                self.watches.forget_history(self.api.revision().await?);
                self.record
                    .timeline
                    .tell(self.now, "FAULT: no watch showed this step, and none can resume".into());
            }
            self.settle().await?;
        }
        Ok(())
    }

    /// Runs a setup or a step.
    async fn act(&mut self, title: &str, hook: &Hook<'_>) -> Result<(), Stop> {
        self.record.timeline.begin(title.to_owned(), self.now);
        let (client, mut requests) = api::client();
        let mut acting = pin!(hook.call(client));
        loop {
            tokio::select! {
                outcome = &mut acting => {
                    return outcome.map_err(|why| Stop::Failed { what: format!("Your {title} at {}", hook.place), why });
                }
                Some(asked) = requests.recv() => self.serve_user(asked).await?,
            }
        }
    }

    /// Takes turns with the controller until it is at rest, and judges the state.
    async fn settle(&mut self) -> Result<(), Stop> {
        let (began, quiet) = (self.now, self.script.quiet());
        let expected = self.expected.map(|record| &record.states[self.step]);
        self.disturb();
        self.advance(Duration::ZERO).await?;
        // The `since` of the rest in which the state was found not to be the expected one yet.
        let mut compared = None;
        loop {
            self.deliver().await?;
            let since = self.rest.since;
            let early = expected
                .filter(|_| compared != Some(since))
                .map(|(_, took)| since.max(began + *took) + self.brief());
            let deadline = early.unwrap_or(Duration::MAX).min(since + quiet);
            // Requests that never stop, and never repeat, do not put off the judgement for ever.
            if self.now < deadline + quiet
                && let Some(asked) = self.next_request()
            {
                self.serve_controller(asked).await?;
                self.advance(Duration::ZERO).await?;
                continue;
            }
            if self.now < deadline {
                let until = self.watches.next_due().map_or(deadline, |due| due.min(deadline));
                self.advance(until.saturating_sub(self.now)).await?;
                continue;
            }

            let mut changes = Changes::default();
            self.world.read_all(self.api, &mut changes).await?;
            self.take_in(&changes).await?;
            if !changes.objects.is_empty() {
                continue;
            }
            let state = self.world.state();
            let differences = expected.map(|(expected, _)| state.differences(expected)).unwrap_or_default();
            if differences.is_empty() {
                self.record.states.push((state, since - began));
                return self.check_invariants("with the controller at rest").await;
            }
            if self.now < since + quiet {
                compared = Some(since);
            } else if self.watches.stragglers(self.now).await {
                self.disturb();
            } else {
                return Err(Stop::Differs { step: self.step, differences, quiet });
            }
        }
    }

    fn brief(&self) -> Duration {
        match self.step == self.script.steps.len() {
            // The state is as expected from the start, and a retry that does harm may come at any time.
            _ if matches!(self.fault, Some(Fault::Write(WriteFault::LostAnswer, point)) if point.step() == self.step)
                && self.record.struck =>
            {
                self.script.quiet()
            }
            true => BRIEF_AT_THE_END,
            false if self.fault.is_some() && !self.record.struck => BRIEF_BEFORE_THE_FAULT,
            false => BRIEF,
        }
    }

    /// Requests that wait together have no order, so they get one that is the same in each run: reads first.
    fn next_request(&mut self) -> Option<PendingRequest> {
        if self.waiting.is_empty() {
            let requests = &mut self.instance.as_mut()?.requests;
            self.waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            self.waiting.sort_by_cached_key(|PendingRequest { head, .. }| {
                (!head.method.is_safe(), head.uri.path().to_owned())
            });
            self.waiting.reverse();
        }
        self.waiting.pop()
    }

    async fn deliver(&mut self) -> Result<(), Stop> {
        while self.watches.deliver(self.now) {
            self.advance(Duration::ZERO).await?;
        }
        Ok(())
    }

    async fn advance(&mut self, time: Duration) -> Result<(), Stop> {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        match instance.advance(time).await {
            Advanced::Took(took) => self.now += took,
            Advanced::Stuck => return Err(Stop::Stuck),
            Advanced::Ended(how) => {
                self.instance = None;
                self.exits += 1;
                if !self.record.struck || self.exits > RESTARTS {
                    return Err(Stop::Ended(how));
                }
                self.record
                    .timeline
                    .mention(self.now, format!("the controller is started again, since it {how:.100}"));
                self.restart().await?;
            }
        }
        Ok(())
    }

    async fn restart(&mut self) -> Result<(), Stop> {
        if let Some(instance) = self.instance.take() {
            instance.crash().await;
        }
        self.waiting.clear();
        self.watches.close();
        self.world.free_leases(self.api).await?;
        self.instance = Some(Instance::start(self.script.controller.clone(), self.script.real_time)?);
        self.disturb();
        Ok(())
    }

    /// Gets the events of some changes ready for the controller. False if it watches none of them.
    async fn take_in(&mut self, changes: &Changes) -> Result<bool, Stop> {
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
        self.rest.disturb(self.watches.last_due().unwrap_or_default().max(self.now));
    }

    async fn check_invariants(&self, when: &str) -> Result<(), Stop> {
        for invariant in &self.script.invariants {
            let failed = |why| Stop::Failed {
                what: format!("Your invariant at {}, checked {when},", invariant.place),
                why,
            };
            invariant.call(self.client.clone()).await.map_err(failed)?;
        }
        Ok(())
    }
}
