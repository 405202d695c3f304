//! What the user gave a sweep to run.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, Location};
use std::path::PathBuf;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::case::{KINDS, kind_of};
use super::instance::Controller;
use super::item::Ignored;
use super::masks::Masks;
use super::pace::Pace;
use super::report::Caller;
use super::role::Role;
use super::stop::{CHECKS, NOTES};
use super::{STUCK_TIMEOUT, panic_message};
use crate::Error;
use crate::error::Result;

const LONGEST_QUIET: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Script<'a> {
    pub(super) controller: Controller,
    pub(super) older: Option<Controller>,
    pub(super) setups: Vec<Hook<'a>>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) invariants: Vec<Hook<'a>>,
    pub(super) ignored: Vec<Ignored>,
    pub(super) role: Option<Role>,
    pub(super) namespace: String,
    pub(super) kubelet: bool,
    pub(super) quiet: Option<Duration>,
    pub(super) longest_retry: Option<Duration>,
    pub(super) real_time: bool,
    pub(super) jobs: Option<usize>,
    pub(super) only: Option<String>,
    pub(super) skipped: Vec<String>,
    pub(super) failing_notes: Vec<String>,
    pub(super) save_to: Option<PathBuf>,
    pub(super) caller: Caller,
    /// The runs add to them, since a report quotes one run against another.
    pub(super) masks: Mutex<Masks>,
}

pub(super) struct Step<'a> {
    /// Such as `step 2`.
    pub(super) title: String,
    pub(super) action: Hook<'a>,
    pub(super) outcome: Option<Outcome<'a>>,
}

/// What must hold at some moment after a step, in the runs without faults. The others are compared with those.
pub(super) struct Outcome<'a> {
    pub(super) check: Hook<'a>,
    pub(super) timeout: Duration,
}

impl Script<'_> {
    pub(super) fn new(controller: Controller) -> Self {
        Self {
            controller,
            older: None,
            masks: Mutex::default(),
            setups: Vec::new(),
            steps: Vec::new(),
            invariants: Vec::new(),
            ignored: Vec::new(),
            role: None,
            namespace: "default".to_owned(),
            kubelet: false,
            quiet: None,
            longest_retry: None,
            real_time: false,
            jobs: None,
            only: None,
            skipped: Vec::new(),
            failing_notes: Vec::new(),
            save_to: None,
            caller: Caller::Test,
        }
    }

    /// Five minutes is a common retry delay, and the longest of this library's.
    pub(super) fn pace(&self) -> Pace {
        match self.real_time {
            true => Pace::in_real_time(self.quiet.unwrap_or(Duration::from_secs(5))),
            false => Pace::on_a_paused_clock(self.quiet.unwrap_or(Duration::from_secs(360))),
        }
    }

    /// Steps count from 1, and 0 is the controller's start.
    pub(super) fn title(&self, step: usize) -> &str {
        step.checked_sub(1).map_or("the controller's start", |index| &self.steps[index].title)
    }

    pub(super) fn skips(&self, name: &str) -> bool {
        self.skipped.iter().any(|skipped| skipped == name || skipped == kind_of(name))
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(Ignored { pointer, .. }) =
            self.ignored.iter().find(|field| !field.pointer.is_empty() && !field.pointer.starts_with('/'))
        {
            return Err(Error::Invalid(format!(
                "ignore takes a JSON pointer such as \"/status/message\", not {pointer:?}"
            )));
        }
        if [self.quiet, self.longest_retry]
            .iter()
            .flatten()
            .any(|time| time.is_zero() || *time > LONGEST_QUIET)
        {
            return Err(Error::Invalid(
                "the quiet time and the longest retry must be above zero, and at most a day".into(),
            ));
        }
        if self.jobs == Some(0) {
            return Err(Error::Invalid("it takes at least one job".into()));
        }
        let is_known = |name: &String| KINDS.contains(&kind_of(name)) || CHECKS.contains(&name.as_str());
        if let Some(name) = self.skipped.iter().find(|name| !is_known(name)) {
            let known = [KINDS.join(", "), CHECKS.join(", ")].join(", ");
            return Err(Error::Invalid(format!("there is no {name:?} to skip; there are {known}")));
        }
        if let Some(name) = self.failing_notes.iter().find(|name| !NOTES.contains(&name.as_str())) {
            return Err(Error::Invalid(format!(
                "there is no {name:?} to fail on; there are {}",
                NOTES.join(", ")
            )));
        }
        if let Some(name) = self.only.as_deref().filter(|name| !KINDS.contains(&kind_of(name))) {
            return Err(Error::Invalid(format!(
                "there is no case {name:?}; the kinds are {}",
                KINDS.join(", ")
            )));
        }
        let before = Instant::now();
        std::thread::sleep(Duration::from_millis(1));
        if before.elapsed().is_zero() {
            let why = "the test's own clock is paused; remove start_paused, since a sweep gives the controller its own";
            return Err(Error::Invalid(why.into()));
        }
        Ok(())
    }
}

/// A setup, a step or an invariant.
pub(super) struct Hook<'a> {
    function: Box<dyn Function + 'a>,
    /// Where the user wrote it. None for one from files, whose errors name the line.
    pub(super) place: Option<&'static Location<'static>>,
}

trait Function {
    fn start(&self, client: Client) -> LocalBoxFuture<'_, Result<(), String>>;
}

impl<T, E: Display, F: AsyncFn(Client) -> Result<T, E>> Function for F {
    fn start(&self, client: Client) -> LocalBoxFuture<'_, Result<(), String>> {
        async move { self(client).await.map(drop).map_err(|error| format!("{error:#}")) }.boxed_local()
    }
}

impl<'a> Hook<'a> {
    #[track_caller]
    pub(super) fn new<T, E: Display>(function: impl AsyncFn(Client) -> Result<T, E> + 'a) -> Self {
        Self { function: Box::new(function), place: Some(Location::caller()) }
    }

    pub(super) fn from_files(function: impl AsyncFn(Client) -> Result<(), String> + 'a) -> Self {
        Self { function: Box::new(function), place: None }
    }

    /// Such as `Your step 2 at tests/sweep.rs:10:5`.
    pub(super) fn name(&self, title: &str) -> String {
        format!("Your {title}{}", self.place.map(|place| format!(" at {place}")).unwrap_or_default())
    }

    pub(super) async fn call(&self, client: Client) -> Result<(), String> {
        match timeout(STUCK_TIMEOUT, AssertUnwindSafe(self.function.start(client)).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Err(panic_message(&*panic).to_owned()),
            Err(_) => Err(format!(
                "it has not returned after {STUCK_TIMEOUT:?}. The controller stands still meanwhile, so do not wait for it: \
                 begin another step"
            )),
        }
    }
}
