//! A run's way through the script, and the verdict after each step.

use std::ops::RangeInclusive;
use std::pin::pin;

use super::Run;
use super::settle::Goal;
use crate::json::meta;
use crate::sweep::api::{self};
use crate::sweep::case::{Fault, Probe, WriteFault};
use crate::sweep::history;
use crate::sweep::item::Item;
use crate::sweep::record::Record;
use crate::sweep::rest::Rest;
use crate::sweep::script::Hook;
use crate::sweep::state::{Difference, State, left_over};
use crate::sweep::stop::{Note, Stop};
use crate::sweep::world::Author;

impl<'a> Run<'a> {
    pub(super) async fn follow_script(&mut self) -> Result<(), Stop> {
        let outcome = self.go_through_steps().await;
        if matches!(self.fault, Some(Fault::Role)) && outcome.is_err() && self.evidence.forbidden.is_empty() {
            self.evidence.forbidden = self.forbidden.keys().cloned().collect();
        }
        if let Some((step, differences)) = self.by_chance.take() {
            let heading = format!(
                "After {}, the state differs from that of the first such run:",
                self.script.title(step)
            );
            return Err(Stop::Differs { heading, differences });
        }
        outcome?;
        match self.evidence.forbidden.is_empty() {
            true => Ok(()),
            false => Err(Stop::Forbidden(self.evidence.forbidden.clone())),
        }
    }

    async fn go_through_steps(&mut self) -> Result<(), Stop> {
        let script = self.script;
        for setup in &script.setups {
            self.call("setup", setup)
                .await?
                .map_err(|why| Stop::SetupFailed { what: setup.name("setup"), why })?;
        }
        self.record.steps[0].user_writes.clear();
        match self.fault {
            Some(&Fault::Direct(step)) => return self.start_after(step).await,
            Some(&Fault::Upgrade(step)) => self.run_older_through(step).await?,
            Some(Fault::Lag(type_name)) => {
                self.watches.lag = Some((type_name.clone(), self.pace.lag));
                self.strike();
            }
            Some(Fault::Role | Fault::Repeat(_)) => self.strike(),
            _ => {}
        }
        self.evidence.timeline.begin("the controller starts".into(), self.now);
        self.start(&script.controller)?;

        while self.come_to_rest().await? {
            match self.fault {
                Some(Fault::AtRest(step, probe)) if *step == self.step => return self.probe(probe).await,
                Some(&Fault::AtRest(_, Probe::Stale(from))) if from == self.step => {
                    self.note_stale_revision().await?
                }
                _ => {}
            }
            if self.step == script.steps.len() {
                self.note_surplus();
                break;
            }
            self.take_next_step().await?;
        }
        Ok(())
    }

    async fn take_next_step(&mut self) -> Result<(), Stop> {
        let step = self.step + 1;
        match self.fault {
            Some(Fault::Outage(steps)) if *steps.start() == step => {
                self.strike();
                self.watches.close();
                self.life.iter_mut().for_each(|life| life.has_watched.clear());
                self.call_step(step).await?;
                self.move_steps(step + 1..=*steps.end()).await?;
                self.watches.forget_history(self.api.revision().await?);
                self.tell("FAULT: no watch showed this step, and none can resume");
            }
            Some(&Fault::Down(during)) if during == step => {
                self.strike();
                let controller = self.stop().await?;
                self.call_step(step).await?;
                self.tell("FAULT: the controller was down, and starts only now");
                self.start(controller)?;
            }
            Some(Fault::Repeat(steps)) if steps.contains(&step) => _ = self.repeat_step(step, true).await?,
            Some(&Fault::AtRest(_, Probe::Stale(from)))
                if from == step && self.clean().steps[step].has_deletes() =>
            {
                // From here a stale controller does the step's deletes again.
                self.call_step(step).await?;
                self.note_stale_revision().await?;
            }
            _ => self.call_step(step).await?,
        }
        Ok(())
    }

    /// The earliest that is noted counts.
    pub(super) async fn note_stale_revision(&mut self) -> Result<(), Stop> {
        if self.stale_revision.is_none() {
            self.stale_revision = Some(self.api.revision().await?);
        }
        Ok(())
    }

    /// What the first run did. Only a later run may ask.
    pub(super) fn clean(&self) -> &'a Record {
        self.baseline.expect("only the first run has nothing to compare with").clean
    }

    fn begin_step(&mut self, step: usize) {
        (self.step, self.rest) = (step, Rest::default());
        self.disturb();
    }

    async fn call_step(&mut self, number: usize) -> Result<(), Stop> {
        self.begin_step(number);
        let step = &self.script.steps[number - 1];
        (self.awaits_outcome, self.has_news) = (self.fault.is_none() && step.outcome.is_some(), true);
        self.call(&step.title, &step.action).await?.map_err(|why| {
            self.evidence.has_bad_file = step.action.place.is_none();
            Stop::Failed { what: step.action.name(&step.title), why }
        })
    }

    /// The inner result is that of the user's code.
    async fn call(&mut self, title: &str, hook: &Hook<'_>) -> Result<Result<(), String>, Stop> {
        self.evidence.timeline.begin(title.to_owned(), self.now);
        let (client, mut requests) = api::client(&self.script.namespace);
        let mut acting = pin!(hook.call(client));
        loop {
            tokio::select! {
                outcome = &mut acting => return Ok(outcome),
                Some(asked) = requests.recv() => self.serve_user(asked).await?,
            }
        }
    }

    /// Makes the writes that the step made in the first run. False if the server rejected one.
    async fn repeat_step(&mut self, step: usize, also_to_children: bool) -> Result<bool, Stop> {
        self.begin_step(step);
        let writes = &self.clean().steps[step].user_writes;
        let mut is_accepted = true;
        for (index, write) in writes.iter().filter(|write| also_to_children || !write.is_to_child).enumerate()
        {
            if index == 0 {
                self.evidence.timeline.begin(self.script.title(step).to_owned(), self.now);
            }
            let (head, body) = write.request()?;
            let written = self.send(Author::User, head, body).await?;
            is_accepted &= written.rejection.is_none();
            self.evidence.timeline.user_did(written.description);
        }
        Ok(is_accepted)
    }

    /// Makes these steps now, ahead of their time. A create may then find its name still taken, and the case ends.
    pub(super) async fn move_steps(&mut self, steps: RangeInclusive<usize>) -> Result<(), Stop> {
        for step in steps {
            self.has_moved_a_step = true;
            if !self.repeat_step(step, true).await? {
                return Err(Stop::NotReached);
            }
        }
        Ok(())
    }

    async fn start_after(&mut self, last: usize) -> Result<(), Stop> {
        self.checks_invariants = false;
        for step in 1..=last {
            if !self.repeat_step(step, false).await? {
                return Err(Stop::NotReached);
            }
        }
        self.evidence.timeline.begin("the controller starts".into(), self.now);
        self.strike();
        self.start(&self.script.controller)?;
        let clean = self.clean();
        let rested = self
            .settle(Goal::Some(&|_, state| history::leftovers(clean, last, state).wrong), self.pace.brief)
            .await?;
        for kept in history::leftovers(clean, last, &rested.state).kept {
            let text = format!(
                "{} stays after {}, and a controller that starts then does not make it",
                kept.alias,
                self.script.title(last)
            );
            self.notes.push(Note { kind: "leftover", text });
        }
        self.record.steps[last].state = rested.state;
        if history::is_holding(clean, last) {
            return Err(Stop::NotReached);
        }
        if rested.differences.is_empty() {
            return rested.restless.map_or(Ok(()), Err);
        }
        let heading = format!(
            "The run that went step by step differs from this one after {}:",
            self.script.title(last)
        );
        Err(Stop::Differs { heading, differences: rested.differences })
    }

    /// The steps may assert what only the newer controller does, so they are called only where they must be.
    async fn run_older_through(&mut self, last: usize) -> Result<(), Stop> {
        let Some(older) = &self.script.older else { return Err(Stop::NotReached) };
        self.checks_invariants = false;
        self.evidence.timeline.begin("the older controller starts".into(), self.now);
        self.start(older)?;
        for step in 0..=last {
            match step {
                0 => {}
                _ if self.clean().acts_outside(step) => self.call_step(step).await?,
                _ => _ = self.repeat_step(step, true).await?,
            }
            self.settle(Goal::Some(&|_, _| Vec::new()), self.pace.at_the_end).await?;
        }
        self.stop().await?;
        self.begin_step(last);
        self.strike();
        self.checks_invariants = true;
        Ok(())
    }

    /// Judges the state once the controller rests. False if the run can go no further, although all is well.
    async fn come_to_rest(&mut self) -> Result<bool, Stop> {
        let goal = if self.baseline.is_some() { Goal::Some(&Self::unexpected) } else { Goal::Unknown };
        let rested = self.settle_briefly(goal).await?;
        if let Some(restless) = rested.restless {
            return Err(restless);
        }
        if self.fault.is_none() && !rested.differences.is_empty() {
            // It goes on, so that one report has every field that differs by chance.
            self.by_chance.get_or_insert((self.step, Vec::new())).1.extend(rested.differences);
        } else if !rested.differences.is_empty() {
            let (step, waited) = (self.script.title(self.step), self.pace.before_blame);
            let heading = format!(
                "After {step}, and {waited:?} without a change, the state differs from that of a run without faults:"
            );
            return Err(Stop::Differs { heading, differences: rested.differences });
        }
        self.check_identities(&rested.state)?;
        let has_other_history = self.has_moved_a_step
            && !rested.state.differences(&self.clean().steps[self.step].state).is_empty();
        self.has_moved_a_step = false;
        let record = &mut self.record.steps[self.step];
        (record.state, record.took, record.watching) = (rested.state, rested.took, self.watches.types());
        self.check_invariants("with the controller at rest").await?;
        // Later steps may assert what only the first history gives.
        Ok(!has_other_history)
    }

    /// How a state differs from that of the first run, but for what is known to differ by chance or by history.
    fn unexpected(&self, state: &State) -> Vec<Difference> {
        let Some(baseline) = self.baseline else { return Vec::new() };
        let expected = &baseline.clean.steps[self.step].state;
        let by_history = baseline.direct.get(&self.step).filter(|_| self.has_moved_a_step);
        let by_history = by_history.map(|direct| direct.differences(expected)).unwrap_or_default();
        let known =
            || by_history.iter().chain(self.by_chance.iter().flat_map(|(_, differences)| differences));
        let mut differences = state.differences(expected);
        if matches!(self.fault, Some(Fault::Upgrade(_))) {
            differences.retain(|found| !history::may_outlast_an_upgrade(found));
        }
        // A controller that holds still leaves its children as they were, and the step before had no time to change them.
        if self.has_moved_a_step && history::is_holding(baseline.clean, self.step) {
            let is_users = |found: &Difference| expected.primaries().any(|it| it.alias == found.alias);
            differences.retain(|found| is_users(found) && !found.pointer.starts_with("/status"));
        }
        differences.retain(|found| !known().any(|known| known.shape == found.shape && known.overlaps(found)));
        differences
    }

    /// An object that was deleted and made again compares as equal, but its Pods or its data are gone. And a Pod that
    /// was not replaced compares as equal too, but still runs as it did.
    fn check_identities(&self, state: &State) -> Result<(), Stop> {
        let Some(fault) =
            self.fault.filter(|fault| self.struck.is_some() && fault.repeated_steps().is_none())
        else {
            return Ok(());
        };
        let Some(last) = self.step.checked_sub(1) else { return Ok(()) };
        let clean = &self.clean().steps;
        let survivors = |alias: &str| {
            clean[last]
                .state
                .by_alias(alias)
                .filter(|old| clean[self.step].state.by_uid(old.uid()).is_some())
                .count()
        };
        let is_named = |item: &Item| {
            meta(&item.object, "generateName").is_empty() && state.by_alias(&item.alias).count() == 1
        };

        let mut differences = Vec::new();
        for old in &self.record.steps[last].state.items {
            match state.by_uid(old.uid()) {
                None if is_named(old) && survivors(&old.alias) == 1 => differences.push(state.loss_of(old)),
                Some(pod)
                    if pod.kind == "Pod"
                        && survivors(&old.alias) == 0
                        && matches!(fault, Fault::Write(..) | Fault::Read(_)) =>
                {
                    differences.push(left_over(pod, ", and should have been replaced"));
                }
                _ => {}
            }
        }
        // After a failed write a controller may take back what it has just made. A failed read is no reason to.
        if matches!(fault, Fault::Read(_)) && differences.is_empty() {
            let was_deleted = |item: &&Item| {
                self.record.steps[self.step].deleted.contains(&item.alias)
                    && !clean[self.step].deleted.contains(&item.alias)
            };
            differences.extend(
                state
                    .children()
                    .filter(|child| is_named(child))
                    .filter(was_deleted)
                    .map(|child| state.loss_of(child)),
            );
        }
        if differences.is_empty() {
            return Ok(());
        }
        let heading = format!(
            "After {}, the objects look like those of a run without faults, but:",
            self.script.title(self.step)
        );
        Err(Stop::Differs { heading, differences })
    }

    fn note_surplus(&mut self) {
        if self.struck.is_none() || self.fault.is_none_or(|fault| fault.repeated_steps().is_some()) {
            return;
        }
        for (key @ (verb, kind), count) in &self.record.tally {
            let clean = self.clean().tally.get(key).copied().unwrap_or(0);
            if *count > clean {
                let text =
                    format!("the controller {verb} {count} of the kind {kind}, and {clean} without faults");
                self.notes.push(Note { kind: "surplus", text });
            }
        }
    }

    pub(super) fn is_racing(&self) -> bool {
        self.has_moved_a_step && matches!(self.fault, Some(Fault::Write(WriteFault::Race(_), _)))
    }
}
