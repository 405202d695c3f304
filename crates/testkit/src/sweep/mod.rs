//! Breaks a controller at every step.
//!
//! `schedule` runs the user's steps twice without faults, `plan` makes cases from what those runs did, and each case is
//! one more run. A sweep must not be flaky, so nothing in a run happens at once. One loop, in `run`, takes turns between
//! the controller and the server:
//!
//! 1. `instance` lets the controller work until it waits for an answer or for time.
//! 2. One request goes to the server, unless the `case` has a fault for it.
//! 3. `world` reads what the request changed, and `watches` waits for the events of that.
//! 4. The controller gets the events that are due, and then its answer.
//!
//! `rest` says when that has gone on for long enough, and `state` compares the outcome with that of a run without faults.

mod aliases;
mod api;
mod case;
mod fixture;
mod history;
mod instance;
mod item;
mod journal;
mod junit;
mod kuttl;
mod manifest;
mod masks;
mod pace;
mod plan;
mod point;
mod progress;
mod record;
mod report;
mod rest;
mod role;
mod run;
mod schedule;
mod script;
mod state;
mod stop;
mod timeline;
mod user_write;
mod watches;
mod world;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use futures::FutureExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Config};

use self::fixture::Fixture;
use self::instance::Controller;
use self::item::Ignored;
use self::manifest::Document;
use self::report::{CASE_VARIABLE, Caller};
pub use self::report::{SweepError, SweepReport};
use self::role::Role;
use self::script::{Hook, Script, Step};
use crate::error::Result;
use crate::{Builder, Error, Server};

/// In real time, for anything that should take milliseconds. Only a sweep that fails waits for this long.
const STUCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Breaks a controller at every step, and says where it went wrong.
///
/// A sweep runs your steps without faults, and learns the controller's requests and the state after each step. Then it
/// runs them again for each case: a crash after each write, a failed read, a lagging watch, a step that comes early,
/// a deleted child, and more. A case fails if a state differs, if an [`invariant`](Self::invariant) breaks, or if the
/// controller never comes to rest.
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
///
/// [The reference](crate::reference::sweep) has every case, and the rules by which runs are compared.
#[must_use]
pub struct Sweep<'a> {
    script: Script<'a>,
    server: Builder,
    crds: Vec<Document>,
    junit: Option<PathBuf>,
    /// The first argument that could not be used, for `run` to report.
    mistake: Option<Error>,
}

impl<'a> Sweep<'a> {
    /// A sweep of the controller that this function runs. It must not return while the controller works.
    ///
    /// It is called at the start of each run and after each crash, on a new single-threaded tokio runtime whose clock
    /// jumps over every wait. Make the client and all that a crash would lose inside it.
    pub fn new<R: fmt::Debug>(controller: impl AsyncFn(Config) -> R + Send + Sync + 'static) -> Self {
        Self::of(function(controller))
    }

    /// A sweep of a program in any language, given with its arguments. It must read `KUBECONFIG`.
    ///
    /// It runs in real time, in several [`jobs`](Self::jobs) at once. Each `{port}` in an argument becomes a free port.
    pub fn program(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::of(program(words)).real_time()
    }

    fn of(controller: Controller) -> Self {
        Self {
            script: Script::new(controller),
            server: Server::builder(),
            crds: Vec::new(),
            junit: None,
            mistake: None,
        }
    }

    fn try_to(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.mistake.is_none() {
            self.mistake = change(&mut self).err();
        }
        self
    }

    /// Installs this definition on the server.
    #[track_caller]
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        let place = std::panic::Location::caller().to_string();
        self.crds.push(Document { place, object: serde_json::json!(crd) });
        self
    }

    /// Installs the definitions in a YAML or JSON file, or in all such files of a folder.
    pub fn crds_from(self, path: impl AsRef<Path>) -> Self {
        self.try_to(|sweep| manifest::definitions(path.as_ref()).map(|crds| sweep.crds.extend(crds)))
    }

    /// Runs at the start of each run, before the controller. Make what the controller needs, and reset your fakes.
    #[track_caller]
    pub fn setup<T, E: fmt::Display>(mut self, setup: impl AsyncFn(Client) -> Result<T, E> + 'a) -> Self {
        self.script.setups.push(Hook::new(setup));
        self
    }

    /// Creates the objects in a YAML or JSON file, or in all such files of a folder, as a [`setup`](Self::setup).
    pub fn setup_from(self, path: impl AsRef<Path>) -> Self {
        self.try_to(|sweep| kuttl::setup(path.as_ref()).map(|setup| sweep.script.setups.push(setup)))
    }

    /// Adds something that a user or the cluster does. It runs once the controller has come to rest, so it can also
    /// assert what the last step led to. An error or a panic fails the sweep.
    ///
    /// The controller stands still during a step, so a step must not wait for it. A case that needs the step at another
    /// time does not call it, but repeats the writes that it made.
    #[track_caller]
    pub fn step<T, E: fmt::Display>(mut self, step: impl AsyncFn(Client) -> Result<T, E> + 'a) -> Self {
        let title = format!("step {}", self.script.steps.len() + 1);
        self.script.steps.push(Step { title, action: Hook::new(step), outcome: None });
        self
    }

    /// Adds the steps of a KUTTL test: a folder of files such as `00-create.yaml` and `00-assert.yaml`.
    pub fn steps_from(self, folder: impl AsRef<Path>) -> Self {
        self.try_to(|sweep| kuttl::steps(folder.as_ref()).map(|steps| sweep.script.steps.extend(steps)))
    }

    /// Adds a check that must pass after each write with which the controller changes something, and whenever it has
    /// come to rest. It fails with an error or a panic, and must not write.
    ///
    /// It is not checked once a case has made objects or deleted some that your steps know nothing of.
    #[track_caller]
    pub fn invariant<E: fmt::Display>(mut self, check: impl AsyncFn(Client) -> Result<(), E> + 'a) -> Self {
        self.script.invariants.push(Hook::new(check));
        self
    }

    /// Leaves a field of one kind out of the comparison between runs, as in `.ignore("Secret", "/data/password")`.
    ///
    /// The field is a JSON pointer, as reports print it. `*` stands for any key or index, and `""` is the whole object.
    pub fn ignore(mut self, kind: impl Into<String>, field: impl Into<String>) -> Self {
        self.script.ignored.push(Ignored { kind: kind.into(), pointer: field.into() });
        self
    }

    /// Leaves out a kind of case such as `twin`, one case such as `edit-2`, or the check `busy` or `rejected`.
    pub fn skip(mut self, name: impl Into<String>) -> Self {
        self.script.skipped.push(name.into());
        self
    }

    /// Makes a failure of what is else only [noted](SweepReport::notes): `surplus`, `drift` or `leftover`.
    pub fn fail_on(mut self, note: impl Into<String>) -> Self {
        self.script.failing_notes.push(note.into());
        self
    }

    /// Holds the controller to the Roles and ClusterRoles in a YAML or JSON file, or in all such files of a folder.
    pub fn role_from(self, path: impl AsRef<Path>) -> Self {
        self.try_to(|sweep| sweep.script.role.get_or_insert_with(Role::default).read(path.as_ref()))
    }

    /// Adds a case for each step, in which this older controller runs up to that step and yours then takes over.
    pub fn upgrade_from<R: fmt::Debug>(
        mut self,
        older: impl AsyncFn(Config) -> R + Send + Sync + 'static,
    ) -> Self {
        self.script.older = Some(function(older));
        self
    }

    /// As [`upgrade_from`](Self::upgrade_from), for an older [`program`](Self::program).
    pub fn upgrade_from_program(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.script.older = Some(program(words));
        self.real_time()
    }

    /// Plays the kubelet: whenever the controller pauses, each new or changed workload is [marked ready](crate::mark_ready).
    pub fn kubelet(mut self) -> Self {
        self.script.kubelet = true;
        self
    }

    /// The default namespace of the steps and the controller, in place of `default`. The sweep creates it.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.script.namespace = name.into();
        self
    }

    /// The controller is at rest once it has changed nothing for this long, by its own clock. Make it longer than
    /// its longest retry delay. The default is 6 minutes, or 5 seconds in [`real_time`](Self::real_time).
    pub fn quiet_for(mut self, time: Duration) -> Self {
        self.script.quiet = Some(time);
        self
    }

    /// In real time, a case that has failed is repeated with a wait that outlasts a retry after this long. By default
    /// the wait is 75 seconds.
    pub fn longest_retry(mut self, time: Duration) -> Self {
        self.script.longest_retry = Some(time);
        self
    }

    /// Gives the controller a clock that does not jump. That is slow, but one that waits for another thread, another
    /// process or the time of day needs it.
    pub fn real_time(mut self) -> Self {
        self.script.real_time = true;
        self
    }

    /// How many cases run at once, each on a server of its own. They share your fakes, so for a function the default is
    /// one. For a program it is four for each core, or one for each on a real server, and at most 16.
    pub fn jobs(mut self, count: usize) -> Self {
        self.script.jobs = Some(count);
        self
    }

    /// Changes the server's options, as in `.server(|server| server.real(true))`. To begin with it is that of
    /// [`Server::start`].
    pub fn server(mut self, change: impl FnOnce(Builder) -> Builder) -> Self {
        self.server = change(self.server);
        self
    }

    /// Runs only the case with this name, such as `crash-3`, or only one kind, such as `crash`. So does the environment
    /// variable `KUBE_SWEEP_CASE`.
    pub fn only(mut self, case: impl Into<String>) -> Self {
        self.script.only = Some(case.into());
        self
    }

    /// Writes the results to this file as JUnit XML. So does the environment variable `KUBE_SWEEP_JUNIT`.
    pub fn junit(mut self, file: impl Into<PathBuf>) -> Self {
        self.junit = Some(file.into());
        self
    }

    /// Saves the recordings and logs of failing runs in this folder. By default a test saves them under `target`, and
    /// anything else in a new temporary folder.
    pub fn save_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.script.save_to = Some(folder.into());
        self
    }

    /// Words the advice as flags of `kubectl deltas sweep`.
    #[doc(hidden)]
    pub fn for_the_command(mut self) -> Self {
        self.script.caller = Caller::Command;
        self
    }

    /// Runs every case, and reports all that fail. Progress goes to standard error.
    pub async fn run(self) -> Result<SweepReport, SweepError> {
        let Self { mut script, server, crds, junit, mistake } = self;
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        script.only = script.only.or_else(|| Some(variable(CASE_VARIABLE)?.to_string_lossy().into_owned()));
        mistake.map_or_else(|| script.check(), Err)?;
        let junit = junit.or_else(|| variable("KUBE_SWEEP_JUNIT").map(PathBuf::from));
        let junit = junit.map(junit::File::create).transpose()?;
        let fixture = Fixture::new(server, crds, &script.namespace)?;

        let results = Box::pin(schedule::sweep(&script, &fixture)).await?;
        let outcome = report::conclude(&script, &results);
        if let Some(file) = junit {
            file.write(&script, &results)?;
        }
        outcome
    }
}

fn function<R: fmt::Debug>(controller: impl AsyncFn(Config) -> R + Send + Sync + 'static) -> Controller {
    let controller = Arc::new(controller);
    Controller::Function(Arc::new(move |config| {
        let controller = controller.clone();
        async move { format!("{:?}", controller(config).await) }.boxed_local()
    }))
}

fn program(words: impl IntoIterator<Item = impl Into<OsString>>) -> Controller {
    Controller::Program(words.into_iter().map(Into::into).collect())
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
