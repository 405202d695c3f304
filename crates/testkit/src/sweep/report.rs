//! What a sweep tells its user at the end.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::STUCK_TIMEOUT;
use super::state::Difference;
use super::timeline::Timeline;
use crate::Error;

pub(super) const CASE_VARIABLE: &str = "KUBE_SWEEP_CASE";
const DIFFERENCES_SHOWN: usize = 10;

/// What a [`Sweep`](crate::Sweep) that passed has tried.
#[derive(Clone, Debug, Default)]
pub struct SweepReport {
    pub(super) passed: Vec<String>,
    pub(super) not_reached: Vec<String>,
}

impl SweepReport {
    /// The names of the cases whose fault struck, and did no harm.
    pub fn passed(&self) -> &[String] {
        &self.passed
    }

    /// The names of the cases that tested nothing, because this time the controller did not make their write.
    pub fn not_reached(&self) -> &[String] {
        &self.not_reached
    }
}

impl fmt::Display for SweepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} case{} passed", self.passed.len(), if self.passed.len() == 1 { "" } else { "s" })?;
        if !self.not_reached.is_empty() {
            write!(f, "; the controller did not repeat the write of {}", self.not_reached.join(", "))?;
        }
        Ok(())
    }
}

/// Why a [`Sweep`](crate::Sweep) failed: the fault, what came of it, the writes that led there, and how to run that
/// case alone. `Debug` prints the same text as `Display`, so `?` and `unwrap` both show it.
pub struct SweepError {
    case: Option<String>,
    text: String,
}

/// Why a run did not get to its end.
pub(super) enum Stop {
    /// From the first run, after this step.
    Differs {
        step: usize,
        differences: Vec<Difference>,
        quiet: Duration,
    },
    /// A setup, step or invariant of the user's.
    Failed {
        what: String,
        why: String,
    },
    Restless(String),
    Ended(String),
    Stuck,
    /// The controller changed nothing in the whole run.
    Idle,
    Testkit(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Testkit(error)
    }
}

impl SweepError {
    /// The name of the case that failed, for [`Sweep::only`](crate::Sweep::only). None if the sweep failed before it
    /// came to any fault.
    pub fn case(&self) -> Option<&str> {
        self.case.as_deref()
    }

    /// `case` is a name, and what was done in that case.
    pub(super) fn new(case: Option<(&str, String)>, stop: Stop, timeline: &Timeline) -> Self {
        let mut text = match &case {
            Some((name, fault)) => format!("the sweep failed in case {name}: {fault}.\n\n"),
            None => "the sweep failed in a run without faults.\n\n".to_owned(),
        };
        text += &explain(stop, case.is_some());
        if !timeline.is_empty() {
            text += &format!("\n\nWhat happened, by the controller's clock:\n{timeline}");
        }
        if let Some((name, _)) = &case {
            let test = test_name().map(|name| format!(" {name}")).unwrap_or_default();
            text += &format!("\n\nTo run this case alone: {CASE_VARIABLE}={name} cargo test{test}");
        }
        Self { case: case.map(|(name, _)| name.to_owned()), text }
    }
}

fn explain(stop: Stop, faulty: bool) -> String {
    const OUTSIDE: &str = "If it waits for another thread, a process or the time of day, add .real_time().";
    match stop {
        Stop::Differs { step, differences, quiet } => {
            let when = if step == 0 {
                "After the controller's start".to_owned()
            } else {
                format!("After step {step}")
            };
            let other = if faulty { "a run without faults" } else { "the first such run" };
            let mut text =
                format!("{when}, and {quiet:?} without a change, the state differs from that of {other}:");
            for difference in differences.iter().take(DIFFERENCES_SHOWN) {
                text += &format!("\n  - {}", difference.sentence);
            }
            if differences.len() > DIFFERENCES_SHOWN {
                text += &format!("\n  - and {} more", differences.len() - DIFFERENCES_SHOWN);
            }
            if !faulty {
                let call = |Difference { kind, pointer, .. }: &Difference| {
                    format!(
                        ".ignore({kind:?}, {:?})",
                        if pointer.is_empty() { "/metadata/name" } else { pointer }
                    )
                };
                let calls: BTreeSet<String> = differences.iter().take(DIFFERENCES_SHOWN).map(call).collect();
                text += &format!("\nIf that may differ, leave it out with {}.", String::from_iter(calls));
                text += &format!("\nReset what outlives the controller in .setup(..). {OUTSIDE}");
            }
            text
        }
        Stop::Failed { what, why } => format!("{what} failed: {why}"),
        Stop::Restless(how) => format!("The controller never comes to rest: {how}."),
        Stop::Ended(how) => format!("The controller must keep running, but it {how}"),
        Stop::Stuck => format!(
            "The controller never comes to rest: it has been busy for {STUCK_TIMEOUT:?} of real time. A task spins or blocks \
             its thread, or a spawn_blocking has not returned (that one needs .real_time())."
        ),
        Stop::Idle => format!(
            "The controller changed nothing, so there is nothing to break. Give it work with .step(..), and the types \
             that it watches with .crd(..). {OUTSIDE}"
        ),
        Stop::Testkit(error) => format!("The testkit could not go on: {error}"),
    }
}

/// The test harness names a test's thread after it.
pub(super) fn test_name() -> Option<String> {
    std::thread::current().name().filter(|name| *name != "main").map(str::to_owned)
}

impl From<Error> for SweepError {
    fn from(error: Error) -> Self {
        Self { case: None, text: format!("the sweep cannot run: {error}") }
    }
}

impl fmt::Display for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for SweepError {}
