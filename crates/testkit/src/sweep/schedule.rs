//! The order of a sweep's runs, and which failures it believes.
//!
//! 1. Two runs without faults give the cases. The second tells what differs by chance from what a fault changes.
//! 2. The `role` case comes next, since every case would fail for a right that it lacks.
//! 3. The `direct` runs tell what depends on history. A case that moves a step may differ in that.
//! 4. All other cases run. In real time one that fails is repeated with longer waits, and the repeat decides.
//! 5. A case that moved a step and failed counts only if that step does nothing but write.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::case::{Case, Fault, kind_of};
use super::fixture::Fixture;
use super::instance::Controller;
use super::pace::Pace;
use super::plan;
use super::progress::Progress;
use super::record::Record;
use super::role::Rights;
use super::run::{Baseline, Evidence, Played, Run};
use super::script::Script;
use super::state::{Difference, State};
use super::stop::{Note, Stop};
use crate::Error;
use crate::error::Result;

/// What stands for a case's name, where a run without faults fails.
pub(super) const CLEAN: &str = "clean-1";
/// By default. One task drives them all, and each takes dozens of file descriptors.
const MOST_JOBS: usize = 16;

pub(super) struct Results {
    pub(super) cases: Vec<Finished>,
    pub(super) rights: Rights,
    pub(super) server: &'static str,
    pub(super) took: Duration,
    pub(super) progress: Progress,
}

pub(super) struct Finished {
    pub(super) name: String,
    pub(super) verdict: Verdict,
    pub(super) notes: Vec<Note>,
    pub(super) took: Duration,
}

pub(super) enum Verdict {
    Passed,
    NotReached,
    NotRun,
    Failed(Box<Failure>),
}

pub(super) struct Failure {
    /// A sentence on what was done.
    pub(super) fault: String,
    pub(super) stop: Stop,
    pub(super) evidence: Evidence,
    /// It lies in the user's files or arguments, or in the machine, and not in the controller.
    pub(super) is_mistake: bool,
}

struct Schedule<'a> {
    script: &'a Script<'a>,
    fixture: &'a Fixture,
    progress: &'a Progress,
    rights: RefCell<Rights>,
    pace: Cell<Pace>,
    has_ended: Cell<bool>,
    /// By step.
    direct: RefCell<BTreeMap<usize, State>>,
    finished: RefCell<BTreeMap<String, Finished>>,
}

pub(super) async fn sweep(script: &Script<'_>, fixture: &Fixture) -> Result<Results> {
    let progress = Progress::start(script.caller);
    let (rights, has_ended, direct, finished) = Default::default();
    let schedule = Schedule {
        script,
        fixture,
        progress: &progress,
        pace: script.pace().into(),
        rights,
        has_ended,
        direct,
        finished,
    };
    let cases = progress.during(schedule.run()).await?;
    let server = if fixture.is_real { "a real kube-apiserver" } else { "the embedded server" };
    Ok(Results {
        cases,
        rights: schedule.rights.into_inner(),
        server,
        took: progress.began.elapsed(),
        progress,
    })
}

impl Finished {
    /// Whether two runs may differ because one was taken to be at rest too soon. A random value has a fixed length.
    fn may_be_haste(&self) -> bool {
        let is_random = |field: &Difference| {
            field.is.as_str().zip(field.expected.as_str()).is_some_and(|(a, b)| a.len() == b.len())
        };
        let Verdict::Failed(failure) = &self.verdict else { return false };
        matches!(&failure.stop, Stop::Differs { differences, .. } if !differences.iter().all(is_random))
    }
}

impl Schedule<'_> {
    async fn run(&self) -> Result<Vec<Finished>> {
        let mut clean = self.twice_without_faults().await?;
        if self.script.real_time && clean.as_ref().is_err_and(Finished::may_be_haste) {
            self.pace.set(self.pace.get().with_longer_rest());
            clean = self.twice_without_faults().await?;
        }
        let (first, second) = match clean {
            Ok(records) => records,
            Err(failed) => return Ok(vec![failed]),
        };
        let all = plan::cases(self.script, &first, &second);
        let chosen = self.choose(&all)?;

        let is_needed = |step: usize| {
            let is_moved = |case: &&Case| {
                !matches!(case.fault, Fault::Upgrade(_))
                    && case.fault.repeated_steps().is_some_and(|steps| *steps.end() == step)
            };
            chosen.iter().any(is_moved)
        };
        let of_role: Vec<&Case> =
            chosen.iter().copied().filter(|case| matches!(case.fault, Fault::Role)).collect();
        let direct: Vec<&Case> =
            all.iter().filter(|case| matches!(case.fault, Fault::Direct(step) if is_needed(step))).collect();
        let others: Vec<&Case> = chosen
            .iter()
            .copied()
            .filter(|case| !matches!(case.fault, Fault::Role | Fault::Direct(_)))
            .collect();
        let total = of_role.len() + direct.len() + others.len();
        let pace = self.pace.get();

        self.play_all(&of_role, &first, pace, self.jobs(), total).await?;
        self.repeat_failures(&of_role, &first).await?;
        for cases in [&direct, &others] {
            self.play_all(cases, &first, pace, self.jobs(), total).await?;
        }
        let rest: Vec<&Case> =
            chosen.iter().copied().filter(|case| !matches!(case.fault, Fault::Role)).collect();
        self.repeat_failures(&rest, &first).await?;
        self.check_moved_steps(&rest, &first).await?;

        let mut finished = self.finished.take();
        let not_run = |name: &str| Finished {
            name: name.to_owned(),
            verdict: Verdict::NotRun,
            notes: Vec::new(),
            took: Duration::ZERO,
        };
        Ok(chosen
            .iter()
            .map(|case| finished.remove(&case.name).unwrap_or_else(|| not_run(&case.name)))
            .collect())
    }

    async fn twice_without_faults(&self) -> Result<Result<(Record, Record), Finished>> {
        let first = match self.without_faults("first run", None).await? {
            Ok(record) => record,
            Err(failed) => return Ok(Err(failed)),
        };
        // In another second, so that a time of any format differs by chance.
        let into_second =
            Duration::from_nanos(jiff::Timestamp::now().subsec_nanosecond().unsigned_abs().into());
        sleep(Duration::from_secs(1).saturating_sub(into_second)).await;
        let second = self.without_faults("second run", Some(&first)).await?;
        Ok(second.map(|second| (first, second)))
    }

    async fn without_faults(&self, title: &str, first: Option<&Record>) -> Result<Result<Record, Finished>> {
        self.progress.set(format!("{title} without faults"));
        self.progress.mark(title, "no faults");
        let (began, direct) = (Instant::now(), BTreeMap::new());
        let baseline = first.map(|clean| Baseline { clean, direct: &direct, enforces_role: false });
        let Played { record, stop, evidence, .. } =
            Run::play(self.script, self.fixture, self.pace.get(), None, baseline).await?;
        self.rights.borrow_mut().add_all(&record.rights);
        let Some(stop) = stop.or_else(|| record.writes.is_empty().then_some(Stop::Idle)) else {
            return Ok(Ok(record));
        };
        let is_mistake = match stop {
            Stop::Ended(_) => record.rights.is_empty(),
            Stop::Failed { .. } => evidence.has_bad_file,
            _ => matches!(stop, Stop::SetupFailed { .. } | Stop::Silent | Stop::Idle | Stop::Testkit(_)),
        };
        let failure = Failure { fault: "a run without faults".to_owned(), stop, evidence, is_mistake };
        let verdict = Verdict::Failed(Box::new(failure));
        Ok(Err(Finished { name: CLEAN.to_owned(), verdict, notes: Vec::new(), took: began.elapsed() }))
    }

    fn choose<'c>(&self, all: &'c [Case]) -> Result<Vec<&'c Case>> {
        let Some(only) = &self.script.only else {
            return Ok(all.iter().filter(|case| !self.script.skips(&case.name)).collect());
        };
        let chosen: Vec<&Case> =
            all.iter().filter(|case| case.name == *only || kind_of(&case.name) == only).collect();
        if chosen.is_empty() {
            let names: Vec<&str> = all.iter().map(|case| case.name.as_str()).collect();
            let why = match kind_of(only) {
                kind if names.iter().any(|name| kind_of(name) == kind) => String::new(),
                "upgrade" => ", since no older controller was given".to_owned(),
                "role" => ", since no Role was given".to_owned(),
                "stale" => {
                    ", since the controller makes no list with resourceVersion=0 after two steps".to_owned()
                }
                kind => format!(", since these steps give the kind {kind} nothing to strike"),
            };
            return Err(Error::Invalid(format!(
                "there is no case {only:?}{why}; the cases are {}",
                names.join(", ")
            )));
        }
        Ok(chosen)
    }

    /// A program waits for most of its time, but a real server does not.
    fn jobs(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.script.jobs.unwrap_or(match self.script.controller {
            Controller::Function(_) => 1,
            Controller::Program(_) if self.fixture.is_real => cores.min(MOST_JOBS),
            Controller::Program(_) => (4 * cores).min(MOST_JOBS),
        })
    }

    /// `total` is the number of runs in this stage of the sweep.
    async fn play_all(
        &self,
        cases: &[&Case],
        clean: &Record,
        pace: Pace,
        jobs: usize,
        total: usize,
    ) -> Result<()> {
        let play = async |case: &&Case| {
            if self.has_ended.get() {
                return Ok(());
            }
            let done = self.finished.borrow().len();
            if done < total {
                self.progress.set(format!("{done} of {total} cases done, {}", self.failures_so_far()));
            }
            let finished = self.play(case, clean, pace).await?;
            self.finished.borrow_mut().insert(case.name.clone(), finished);
            Ok(())
        };
        stream::iter(cases).map(play).buffer_unordered(jobs).try_collect().await
    }

    async fn play(&self, case: &Case, clean: &Record, pace: Pace) -> Result<Finished> {
        let (began, planned) = (Instant::now(), case.fault.sentence(self.script));
        self.progress.mark(&case.name, &planned);
        let lacks_rights =
            !matches!(case.fault, Fault::Role) && self.failed().iter().any(|name| kind_of(name) == "role");
        let direct = self.direct.borrow().clone();
        let baseline = Baseline { clean, direct: &direct, enforces_role: !lacks_rights };
        let Played { mut record, stop, struck, mut notes, evidence } =
            match Run::play(self.script, self.fixture, pace, Some(&case.fault), Some(baseline)).await {
                Ok(played) => played,
                // What the other cases have found must not be lost.
                Err(error) => Played::failed_to_start(error)?,
            };

        self.rights.borrow_mut().add_all(&record.rights);
        if let Fault::Direct(step) = case.fault
            && struck.is_some()
            && matches!(stop, None | Some(Stop::Differs { .. } | Stop::NotReached))
        {
            self.direct.borrow_mut().insert(step, std::mem::take(&mut record.steps[step].state));
        }
        let fails = |note: &Note| self.script.failing_notes.iter().any(|kind| kind == note.kind);
        let stop = stop.or_else(|| Some(Stop::Noted(notes.remove(notes.iter().position(fails)?))));
        let verdict = match stop {
            None if struck.is_some() => Verdict::Passed,
            None | Some(Stop::NotReached) => Verdict::NotReached,
            Some(stop) => {
                self.has_ended.set(self.has_ended.get() || stop.ends_the_sweep());
                let fault =
                    struck.unwrap_or_else(|| format!("the run did not get as far as its fault ({planned})"));
                let is_mistake = matches!(stop, Stop::Testkit(_));
                Verdict::Failed(Box::new(Failure { fault, stop, evidence, is_mistake }))
            }
        };
        Ok(Finished { name: case.name.clone(), verdict, notes, took: began.elapsed() })
    }

    fn failed(&self) -> Vec<String> {
        let finished = self.finished.borrow();
        finished
            .values()
            .filter(|case| matches!(case.verdict, Verdict::Failed(_)))
            .map(|case| case.name.clone())
            .collect()
    }

    /// With names, for a user who does not wait for the end.
    fn failures_so_far(&self) -> String {
        let failed = self.failed();
        let state = if self.script.real_time { "to be repeated" } else { "failed" };
        match failed.len() {
            0 => "none failed".to_owned(),
            count @ ..=5 => format!("{count} {state}: {}", failed.join(", ")),
            count => format!("{count} {state}, among them {}", failed[..5].join(", ")),
        }
    }

    fn stop_of<T>(&self, case: &Case, look: impl FnOnce(&Stop) -> T) -> Option<T> {
        match &self.finished.borrow().get(&case.name)?.verdict {
            Verdict::Failed(failure) => Some(look(&failure.stop)),
            _ => None,
        }
    }

    async fn repeat_failures(&self, cases: &[&Case], clean: &Record) -> Result<()> {
        if !self.script.real_time {
            return Ok(());
        }
        // A failure that is not repeated, because the sweep has ended, must not count.
        let take_failed = |has_exited: bool| {
            let is_due = |stop: &Stop| !stop.ends_the_sweep() && matches!(stop, Stop::Ended(_)) == has_exited;
            let failed =
                Vec::from_iter(cases.iter().copied().filter(|case| self.stop_of(case, is_due) == Some(true)));
            failed.iter().for_each(|case| drop(self.finished.borrow_mut().remove(&case.name)));
            failed
        };
        let (failed, pace) = (take_failed(false), self.slower());
        let first = failed.first().map_or("none", |case| &case.name);
        self.progress
            .set(format!("repeating {} failed cases with longer waits, such as {first}", failed.len()));
        self.play_all(&failed, clean, pace, self.jobs(), 0).await?;

        // It may have wanted a port that another had.
        let exited = take_failed(true);
        self.progress.set(format!(
            "repeating alone {} cases in which the program exited; if it listens on a fixed port, give it {{port}}",
            exited.len()
        ));
        self.play_all(&exited, clean, pace, 1, 0).await
    }

    fn slower(&self) -> Pace {
        if self.script.real_time {
            self.pace.get().slower(self.script.longest_retry)
        } else {
            self.pace.get()
        }
    }

    async fn check_moved_steps(&self, cases: &[&Case], clean: &Record) -> Result<()> {
        let mut are_only_writes: Vec<(RangeInclusive<usize>, bool)> = Vec::new();
        for case in cases.iter().filter(|case| self.stop_of(case, Stop::ends_the_sweep) == Some(false)) {
            let Some(steps) = case.fault.repeated_steps().filter(|_| !self.has_ended.get()) else { continue };
            if are_only_writes.iter().all(|(known, _)| *known != steps) {
                self.progress.set("checking that the steps which were moved do nothing but write".to_owned());
                let control = Case { name: "control".to_owned(), fault: Fault::Repeat(steps.clone()) };
                let verdict = self.play(&control, clean, self.slower()).await?.verdict;
                let differs =
                    |failure: &Failure| matches!(failure.stop, Stop::Differs { .. } | Stop::Failed { .. });
                are_only_writes
                    .push((steps.clone(), !matches!(verdict, Verdict::Failed(failure) if differs(&failure))));
            }
            if are_only_writes.contains(&(steps, false)) {
                self.finished
                    .borrow_mut()
                    .entry(case.name.clone())
                    .and_modify(|case| case.verdict = Verdict::NotReached);
            }
        }
        Ok(())
    }
}
