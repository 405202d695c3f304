//! What the user gave a sweep to run.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, Location};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::Client;
use tokio::time::{Instant, timeout};

use super::instance::Controller;
use super::state::Ignored;
use super::{STUCK_TIMEOUT, panic_message};
use crate::Error;
use crate::error::Result;

const LONGEST_QUIET: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Script<'a> {
    pub(super) controller: Controller,
    pub(super) setups: Vec<Hook<'a>>,
    pub(super) steps: Vec<Hook<'a>>,
    pub(super) invariants: Vec<Hook<'a>>,
    pub(super) ignored: Vec<Ignored>,
    pub(super) quiet: Option<Duration>,
    pub(super) real_time: bool,
}

impl Script<'_> {
    pub(super) fn new(controller: Controller) -> Self {
        Self {
            controller,
            setups: Vec::new(),
            steps: Vec::new(),
            invariants: Vec::new(),
            ignored: Vec::new(),
            quiet: None,
            real_time: false,
        }
    }

    /// Five minutes is a common retry delay, and the longest of this library's.
    pub(super) fn quiet(&self) -> Duration {
        self.quiet.unwrap_or(Duration::from_secs(if self.real_time { 5 } else { 360 }))
    }

    pub(super) fn lag(&self) -> Duration {
        Duration::from_secs(5).min(self.quiet() / 2)
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(Ignored { pointer, .. }) =
            self.ignored.iter().find(|field| !field.pointer.is_empty() && !field.pointer.starts_with('/'))
        {
            return Err(Error::Invalid(format!(
                "ignore takes a JSON pointer such as \"/status/message\", not {pointer:?}"
            )));
        }
        if self.quiet().is_zero() || self.quiet() > LONGEST_QUIET {
            return Err(Error::Invalid("quiet_for takes a time above zero, and of at most a day".into()));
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
    pub(super) place: &'static Location<'static>,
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
        Self { function: Box::new(function), place: Location::caller() }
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
