//! Breaks a controller at every step.
//!
//! A sweep must not be flaky, so nothing in a run happens at once. One loop, in `run`, takes turns between the
//! controller and the server:
//!
//! 1. `instance` lets the controller work until it waits for an answer or for time. Its clock moves only when told to.
//! 2. One request goes to the server, unless the `case` has a fault for it.
//! 3. `world` reads what the request changed, and `watches` waits for the events of that.
//! 4. The controller gets the events that are due, and then its answer.
//!
//! `rest` says when that has gone on for long enough, and `state` compares the outcome with that of a run without faults.

mod aliases;
mod api;
mod case;
mod fixture;
mod instance;
mod progress;
mod report;
mod rest;
mod run;
mod script;
mod state;
mod timeline;
mod watches;
mod world;

use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use futures::FutureExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Config};

use self::case::Case;
use self::fixture::Fixture;
use self::progress::Progress;
use self::report::{CASE_VARIABLE, Stop};
pub use self::report::{SweepError, SweepReport};
use self::run::{Record, Run};
use self::script::{Hook, Script};
use self::state::Ignored;
use crate::{Builder, Error, Server};

/// In real time, for anything that should take milliseconds. Only a sweep that fails waits for this long.
const STUCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Breaks a controller at every step, and says where it went wrong.
///
/// A sweep runs your steps without faults, and learns the controller's writes and the state after each step. Then it
/// runs them again for each case: a crash after each write, each write's answer lost, each write refused, each watched
/// type lagging, and each step missed in an outage. It fails if a state differs, if an
/// [`invariant`](Self::invariant) breaks, or if the controller never comes to rest.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::Api;
/// # use kube_informer_testkit::{Sweep, SweepError};
/// # async fn my_controller(_: kube::Config) {}
/// # async fn test(map: ConfigMap) -> Result<(), SweepError> {
/// let maps = Api::<ConfigMap>::default_namespaced;
/// Sweep::new(async |config| my_controller(config).await)
///     .step(async |client| maps(client).create(&Default::default(), &map).await)
///     .step(async |client| maps(client).delete("web", &Default::default()).await)
///     .run()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Sweep<'a> {
    script: Script<'a>,
    server: Builder,
    crds: Vec<CustomResourceDefinition>,
    only: Option<String>,
}

impl<'a> Sweep<'a> {
    /// A sweep of the controller that this function runs. It must not return while the controller works.
    ///
    /// It is called at the start of each run and after each crash, on a new single-threaded tokio runtime whose clock
    /// jumps over every wait. Make the client and all that a crash would lose inside it.
    pub fn new<R: fmt::Debug>(controller: impl AsyncFn(Config) -> R + Send + Sync + 'static) -> Self {
        let controller = Arc::new(controller);
        let script = Script::new(Arc::new(move |config| {
            let controller = controller.clone();
            async move { format!("{:?}", controller(config).await) }.boxed_local()
        }));
        let server = Server::builder().garbage_collection(true).managed_fields(true);
        Self { script, server, crds: Vec::new(), only: None }
    }

    /// Installs this definition on the server.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// Runs at the start of each run, before the controller. Make what the controller needs, and reset your fakes.
    #[track_caller]
    pub fn setup<T, E: fmt::Display>(mut self, setup: impl AsyncFn(Client) -> Result<T, E> + 'a) -> Self {
        self.script.setups.push(Hook::new(setup));
        self
    }

    /// Adds something that a user or the cluster does. It runs once the controller has come to rest, so it can also
    /// assert what the last step led to. An error or a panic fails the sweep.
    ///
    /// The controller stands still during a step, so a step must not wait for it.
    #[track_caller]
    pub fn step<T, E: fmt::Display>(mut self, step: impl AsyncFn(Client) -> Result<T, E> + 'a) -> Self {
        self.script.steps.push(Hook::new(step));
        self
    }

    /// Adds a check that must pass after each write with which the controller changes something, and whenever it has
    /// come to rest. It fails with an error or a panic, and must not write.
    #[track_caller]
    pub fn invariant<E: fmt::Display>(mut self, check: impl AsyncFn(Client) -> Result<(), E> + 'a) -> Self {
        self.script.invariants.push(Hook::new(check));
        self
    }

    /// Leaves a field of one kind out of the comparison, as in `.ignore("Secret", "/data/password")`.
    ///
    /// The field is a JSON pointer, as reports print it. `*` stands for any key or index, and `""` is the whole object.
    pub fn ignore(mut self, kind: impl Into<String>, field: impl Into<String>) -> Self {
        self.script.ignored.push(Ignored { kind: kind.into(), pointer: field.into() });
        self
    }

    /// The controller is at rest once it has changed nothing for this long, by its own clock. Make it longer than
    /// its longest retry delay. The default is 6 minutes, or 5 seconds in [`real_time`](Self::real_time).
    pub fn quiet_for(mut self, time: Duration) -> Self {
        self.script.quiet = Some(time);
        self
    }

    /// Gives the controller a clock that does not jump. That is slow, but one that waits for another thread, another
    /// process or the time of day needs it.
    pub fn real_time(mut self) -> Self {
        self.script.real_time = true;
        self
    }

    /// Changes the server's options, as in `.server(|server| server.real(true))`. To begin with it is that of
    /// [`Server::start`], with [`garbage_collection`](Builder::garbage_collection) and
    /// [`managed_fields`](Builder::managed_fields).
    pub fn server(mut self, change: impl FnOnce(Builder) -> Builder) -> Self {
        self.server = change(self.server);
        self
    }

    /// Runs only the case with this name, such as `crash-3`. So does the environment variable `KUBE_SWEEP_CASE`.
    pub fn only(mut self, case: impl Into<String>) -> Self {
        self.only = Some(case.into());
        self
    }

    /// Runs the cases one after the other, up to the first that fails. Progress goes to standard error.
    pub async fn run(self) -> Result<SweepReport, SweepError> {
        let Self { script, server, crds, only } = self;
        script.check()?;
        let mut fixture = Fixture::new(server, crds)?;
        let mut progress = Progress::start();

        let run = Run::perform(&script, &mut fixture, None, None);
        let first = progress.during("first run", "no faults", run).await?;
        if !first.writes.iter().any(|write| write.changed) {
            return Err(SweepError::new(None, Stop::Idle, &first.timeline));
        }
        // The second run tells what differs by chance from what a fault will change. In another second, that takes in
        // a time of any format.
        let into_second =
            Duration::from_nanos(jiff::Timestamp::now().subsec_nanosecond().unsigned_abs().into());
        tokio::time::sleep(Duration::from_secs(1) - into_second).await;
        let run = Run::perform(&script, &mut fixture, None, Some(&first));
        let second = progress.during("second run", "no faults", run).await?;
        let cases = choose(plan(&first, &second), only)?;

        let mut report = SweepReport::default();
        for (case, number) in cases.iter().zip(1..) {
            let title = format!("case {number} of {}, {}", cases.len(), case.name);
            let run = Run::perform(&script, &mut fixture, Some(case), Some(&first));
            let record = progress.during(&title, &case.fault.to_string(), run).await?;
            if record.struck { &mut report.passed } else { &mut report.not_reached }.push(case.name.clone());
        }
        progress.finish(&report);
        Ok(report)
    }
}

fn plan(first: &Record, second: &Record) -> Vec<Case> {
    let mut cases = Case::of_writes(&first.writes, &second.writes);
    cases.extend(first.watched.iter().map(|type_name| Case::lag(type_name)));
    cases.extend(first.seen_steps.iter().map(|&step| Case::outage(step)));
    cases
}

fn choose(mut cases: Vec<Case>, only: Option<String>) -> Result<Vec<Case>, Error> {
    let Some(name) = only.or_else(|| env::var(CASE_VARIABLE).ok().filter(|name| !name.is_empty())) else {
        return Ok(cases);
    };
    match cases.iter().position(|case| case.name == name) {
        Some(index) => Ok(vec![cases.swap_remove(index)]),
        None => {
            let names: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
            Err(Error::Invalid(format!("there is no case {name:?}; the cases are {}", names.join(", "))))
        }
    }
}

impl fmt::Debug for Sweep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweep").field("steps", &self.script.steps.len()).finish_non_exhaustive()
    }
}

fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
}
