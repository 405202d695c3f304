//! Takes turns with the controller until it is at rest.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::Run;
use crate::json::{is_terminating, meta};
use crate::sweep::STUCK_TIMEOUT;
use crate::sweep::api::{self, PendingRequest};
use crate::sweep::case::{Fault, WriteFault};
use crate::sweep::state::{Difference, State};
use crate::sweep::stop::{Remedy, Stop};
use crate::sweep::world::{Author, Changes};
use crate::workload::ready_status;

/// For one step of the first run, in real time.
const LONGEST_WORK: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(super) enum Goal<'a, 'run> {
    /// Only the whole quiet time tells that the controller is done.
    Unknown,
    /// It is done soon after this finds nothing wrong with the state.
    Some(&'a dyn Fn(&Run<'run>, &State) -> Vec<Difference>),
}

pub(super) struct Rested {
    pub(super) state: State,
    /// From the goal.
    pub(super) differences: Vec<Difference>,
    /// It changes nothing any more, and yet is not at rest.
    pub(super) restless: Option<Stop>,
    /// Up to its last change.
    pub(super) took: Duration,
}

impl<'run> Run<'run> {
    /// Watches a state that meets the goal for `brief`.
    pub(super) async fn settle(&mut self, goal: Goal<'_, 'run>, brief: Duration) -> Result<Rested, Stop> {
        self.take_turns(goal, &|_| brief).await
    }

    /// For a step, where how long a good state is watched depends on whether the fault has struck.
    pub(super) async fn settle_briefly(&mut self, goal: Goal<'_, 'run>) -> Result<Rested, Stop> {
        self.take_turns(goal, &|run| match run.fault {
            Some(_) if run.struck.is_none() && run.is_before_the_fault() => run.pace.pause,
            // The state is as expected from the start, and a retry that does harm may come at any time.
            Some(Fault::Write(WriteFault::LostAnswer, point)) if point.step() == run.step => run.pace.quiet,
            _ if run.step == run.script.steps.len() => run.pace.at_the_end,
            _ => run.pace.brief,
        })
        .await
    }

    /// A request may come a little later than in the first run, so the step that has it is not hurried.
    fn is_before_the_fault(&self) -> bool {
        !matches!(self.fault, Some(Fault::Write(_, point) | Fault::Read(point)) if point.step() == self.step)
    }

    async fn take_turns(
        &mut self,
        goal: Goal<'_, 'run>,
        brief: &dyn Fn(&Self) -> Duration,
    ) -> Result<Rested, Stop> {
        self.disturb();
        let began = self.now;
        self.advance(Duration::ZERO).await?;
        // The `since` of the rest in which the state was found not to meet the goal yet.
        let mut compared = None;
        loop {
            self.deliver().await?;
            let until_outcome = began + self.look_for_outcome().await.unwrap_or_default();
            let since = self.rest.since.min(began.saturating_add(self.longest_work()));
            let is_overdue = since < self.rest.since;
            let until_blame = since + self.pace.before_blame;
            let until_first_look = match goal {
                _ if compared == Some(since) => until_blame,
                Goal::Unknown => since + self.quiet_time(),
                Goal::Some(_) => self.earliest_rest(began, since, brief(self)).min(until_blame),
            };
            let starting_until =
                self.life.as_ref().and_then(|life| life.starting_since).map(|since| since + STUCK_TIMEOUT);
            let is_kubelet_due = self.script.kubelet && !is_overdue && self.unmarked().next().is_some();
            let deadline = match starting_until {
                Some(until) => until,
                None if is_kubelet_due => since + self.pace.pause,
                None => until_first_look.max(until_outcome),
            };

            // Requests that never stop, and never repeat, do not put off the judgement for ever.
            if self.now < deadline + self.pace.quiet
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
            if starting_until.is_some() {
                return Err(Stop::Silent);
            }
            if is_kubelet_due {
                self.play_kubelet().await?;
                continue;
            }

            let mut changes = Changes::default();
            self.world.read_all(self.api, &mut changes).await?;
            self.take_in(&changes).await?;
            if !changes.objects.is_empty() {
                continue;
            }
            self.require_outcome().await?;
            if is_overdue && matches!(goal, Goal::Unknown) {
                return Err(Stop::Restless(
                    format!("it still makes changes after {LONGEST_WORK:?}"),
                    Remedy::None,
                ));
            }
            let (state, restless) = (self.world.state(), self.restlessness());
            let differences = match goal {
                Goal::Unknown => Vec::new(),
                Goal::Some(judge) => judge(self, &state),
            };
            if !differences.is_empty() || restless.is_some() {
                if self.now < until_blame {
                    compared = Some(since);
                    continue;
                }
                if !is_overdue && self.watches.stragglers(self.now).await {
                    self.disturb();
                    continue;
                }
            }
            return Ok(Rested { state, differences, restless, took: since.saturating_sub(began) });
        }
    }

    /// Changes after this long put off the verdict no further. On a paused clock it is quicker to count them.
    fn longest_work(&self) -> Duration {
        match self.baseline {
            _ if !self.script.real_time => Duration::MAX,
            Some(baseline) => baseline.clean.steps[self.step].took + self.pace.before_blame,
            None => LONGEST_WORK,
        }
    }

    /// In real time, a controller that has no watch yet may only be slow to start.
    fn quiet_time(&self) -> Duration {
        let is_starting =
            self.script.real_time && self.life.as_ref().is_some_and(|life| life.has_watched.is_empty());
        if is_starting { 3 * self.pace.quiet } else { self.pace.quiet }
    }

    /// It gets as long as it took in the first run, and cannot be done before it has that run's watches.
    fn earliest_rest(&self, began: Duration, since: Duration, brief: Duration) -> Duration {
        let expected = &self.clean().steps[self.step];
        let is_watching =
            self.life.as_ref().is_some_and(|life| life.has_watched.is_superset(&expected.watching));
        since.max(began + expected.took) + if is_watching { brief } else { self.pace.quiet }
    }

    /// Requests that wait together have no order, so they get one that is the same in each run: reads first.
    fn next_request(&mut self) -> Option<PendingRequest> {
        let life = self.life.as_mut()?;
        if life.waiting.is_empty() {
            life.waiting.extend(std::iter::from_fn(|| life.instance.next_request()));
            life.waiting.sort_by_cached_key(|PendingRequest { head, .. }| {
                (!head.method.is_safe(), head.uri.path().to_owned())
            });
            life.waiting.reverse();
        }
        life.waiting.pop()
    }

    fn restlessness(&self) -> Option<Stop> {
        let checks =
            [("rejected", self.rest.rejected_write(self.now)), ("busy", self.rest.busy_write(self.now))];
        checks.into_iter().find_map(|(check, how)| {
            Some(Stop::Restless(how.filter(|_| !self.script.skips(check))?, Remedy::Skip(check)))
        })
    }

    /// Gives the timeout of the step's outcome, as long as that has not held.
    async fn look_for_outcome(&mut self) -> Option<Duration> {
        let outcome = self
            .script
            .steps
            .get(self.step.checked_sub(1)?)?
            .outcome
            .as_ref()
            .filter(|_| self.awaits_outcome)?;
        if std::mem::take(&mut self.has_news) {
            self.awaits_outcome = outcome.check.call(self.client.clone()).await.is_err();
        }
        self.awaits_outcome.then_some(outcome.timeout)
    }

    async fn require_outcome(&mut self) -> Result<(), Stop> {
        if !std::mem::take(&mut self.awaits_outcome) {
            return Ok(());
        }
        let step = &self.script.steps[self.step - 1];
        let Some(outcome) = &step.outcome else { return Ok(()) };
        let failed = |why| Stop::Failed { what: format!("What you expect of {}", step.title), why };
        outcome.check.call(self.client.clone()).await.map_err(failed)
    }

    /// The workloads that are new or changed since the kubelet last saw to them, each with its path and its due status.
    fn unmarked(&self) -> impl Iterator<Item = (String, &Value, Value)> {
        self.world.objects().filter_map(|(path, object)| {
            let is_marked = |marked: &[Value; 2]| marked.each_ref() == wish_of(object);
            let is_due = !self.marked.get(meta(object, "uid")).is_some_and(is_marked)
                && !is_terminating(object)
                && object["spec"]["suspend"] != true;
            Some((path, object, is_due.then(|| ready_status(object))??))
        })
    }

    async fn play_kubelet(&mut self) -> Result<(), Stop> {
        let due =
            Vec::from_iter(self.unmarked().map(|(path, object, status)| (path, object.clone(), status)));
        for (path, object, status) in due {
            self.marked.insert(meta(&object, "uid").to_owned(), wish_of(&object).map(Value::clone));
            let (head, body) =
                api::request(Method::PATCH, &format!("{path}/status"), &json!({"status": status}))?;
            let written = self.send(Author::Sweep, head, body).await?;
            self.tell(format!("the kubelet is done with {}", written.subject));
        }
        Ok(())
    }
}

fn wish_of(workload: &Value) -> [&Value; 2] {
    [&workload["metadata"]["generation"], &workload["spec"]]
}
