//! The one lifecycle, of a manager and of a controller that is awaited alone:
//!
//! 1. Wait until every watch has listed or is blocked, and at least one controller can start. Give up only if none can.
//! 2. Stand for election, and run. A controller that could not start does so when it can.
//! 3. At a signal, or when a controller ends or a task fails, shut down within a bound.
//!
//! Webhooks are served from before the first step until after the last. With them it never gives up in the first.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{BoxFuture, join_all, select_all};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::signals::signals;
use super::tasks::{Ending, ManagedTask, Shutdown};
use crate::controller::{Environment, Handle, Runnable, Runner};
use crate::election::LeaderElection;
use crate::error::{Error, ErrorKind};

/// How long a shutdown may take after its reconciles have been cancelled.
const WINDING_UP: Duration = Duration::from_secs(5);
/// The longest that a controller which has failed keeps its Lease for the reconciles under way.
const GRACE_AFTER_ERROR: Duration = Duration::from_secs(30);

/// All that is run together.
#[derive(Default)]
pub(super) struct Group {
    pub(super) controllers: Vec<Runnable>,
    pub(super) tasks: Vec<ManagedTask>,
    pub(super) election: Option<LeaderElection>,
    /// Without any, it listens for the process's.
    pub(super) signals: Vec<BoxFuture<'static, ()>>,
    pub(super) shutdown_timeout: Duration,
    #[cfg(feature = "serve")]
    pub(super) address: Option<String>,
    #[cfg(feature = "serve")]
    pub(super) pages: super::pages::Options,
    #[cfg(feature = "webhooks")]
    pub(super) webhooks: Option<crate::Webhooks>,
}

#[derive(Clone, Default)]
pub(super) enum Stage {
    #[default]
    Starting,
    Running,
    /// With the member whose end is the reason, unless a signal is.
    #[cfg_attr(not(feature = "serve"), expect(dead_code, reason = "only the probes read it"))]
    Stopping(Option<String>),
}

impl<O, S, E> Future for Runner<O, S, E> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(controller) = self.take_runnable() {
            let alone = Group {
                signals: vec![Box::pin(std::future::pending())],
                shutdown_timeout: controller.shutdown_timeout,
                controllers: vec![controller],
                ..Group::default()
            };
            self.running = Some(Box::pin(alone.run(|_| false)));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(context))
    }
}

impl Group {
    fn check(&self, needs_election: impl Fn(&Runnable) -> bool) -> Result<(), Error> {
        let invalid =
            |why: String| Error::new(ErrorKind::Invalid, format!("the manager cannot start: {why}"));
        let mut names: HashSet<&str> = HashSet::new();
        if let Some(name) =
            self.controllers.iter().map(|it| &*it.handle.name).find(|name| !names.insert(name))
        {
            return Err(invalid(format!(
                "two controllers are named {name:?}: tell them apart with Controller::name"
            )));
        }
        self.election.iter().try_for_each(LeaderElection::validate).map_err(invalid)?;
        self.controllers.iter().try_for_each(|it| it.check(self.election.as_ref(), needs_election(it)))
    }

    pub(super) async fn run(self, needs_election: impl Fn(&Runnable) -> bool) -> Result<(), Error> {
        self.check(needs_election)?;
        let handles: Vec<Arc<Handle>> = self.controllers.iter().map(|it| it.handle.clone()).collect();
        let mut signals = signals(self.signals)?;
        let stage = Arc::new(Mutex::new(Stage::Starting));
        #[cfg(feature = "webhooks")]
        let webhooks = match self.webhooks {
            Some(webhooks) => Some(crate::webhooks::Listening::new(webhooks).await?),
            None => None,
        };
        #[cfg(feature = "webhooks")]
        let serves_webhooks = webhooks.is_some();
        #[cfg(not(feature = "webhooks"))]
        let serves_webhooks = false;
        #[cfg(feature = "serve")]
        let server = {
            let own_elections = self.controllers.iter().filter_map(|it| it.election.clone());
            let vitals = super::pages::Vitals {
                stage: stage.clone(),
                controllers: handles.clone(),
                elections: own_elections.chain(self.election.clone()).collect(),
                options: self.pages,
                serves_webhooks,
            };
            super::serve::start(self.address.as_deref(), vitals).await?
        };
        // Only now is there a recorder for their metrics.
        #[cfg(feature = "webhooks")]
        let webhooks = webhooks.map(crate::webhooks::Listening::serve);

        crate::metrics::describe_all();

        let (mut members, environment) = Members::new(self.election.clone());
        let shutdown = Shutdown::new(environment.stopping.clone());
        let (leaders_tasks, other_tasks): (Vec<ManagedTask>, Vec<ManagedTask>) =
            self.tasks.into_iter().partition(ManagedTask::is_leaders);
        other_tasks.into_iter().for_each(|task| members.spawn_task(task, &shutdown, None));
        self.controllers
            .into_iter()
            .for_each(|controller| members.spawn_controller(controller, &environment));

        let mut campaign = None;
        let running = async {
            tokio::select! {
                biased;
                ending = members.next_ending() => return ending,
                () = startable(&handles) => {}
                error = none_can_start(&handles), if !serves_webhooks => return ("the start".to_owned(), Err(error)),
            }
            campaign = self.election.as_ref().map(LeaderElection::join);
            *stage.lock() = Stage::Running;
            environment.may_start.raise();
            let leadership = campaign.as_ref().map(|campaign| campaign.leadership());
            leaders_tasks
                .into_iter()
                .for_each(|task| members.spawn_task(task, &shutdown, leadership.clone()));
            members.next_ending().await
        };
        let (culprit, result) = tokio::select! {
            biased;
            _ = signals.next() => (None, Ok(())),
            (culprit, result) = running => (Some(culprit), result),
        };

        // One signal is still expected if none has come.
        let mut further_signals = signals.skip(usize::from(culprit.is_some()));
        *stage.lock() = Stage::Stopping(culprit);
        let grace =
            if result.is_ok() { self.shutdown_timeout } else { self.shutdown_timeout.min(GRACE_AFTER_ERROR) };
        environment.stopping.modify(|stopping| *stopping = Some(grace));
        let winding_up = async {
            let result = members.wind_up(grace).await;
            if let Some((election, campaign)) = self.election.zip(campaign) {
                election.leave(campaign).await;
            }
            result
        };
        #[cfg(feature = "webhooks")]
        let winding_up = crate::webhooks::outlast(webhooks, winding_up, grace);
        let limit = grace.saturating_add(WINDING_UP);
        let wound_up = tokio::select! {
            biased;
            result = winding_up => result,
            _ = further_signals.next() => Err(Error::new(ErrorKind::Stopped, "a second signal has cut the shutdown short")),
            () = sleep(limit) => Err(Error::new(
                ErrorKind::Timeout,
                format!("the shutdown is not over after {limit:?}: something blocks its thread, or the server is silent"),
            )),
        };
        #[cfg(feature = "serve")]
        if let Some(server) = server {
            server.stop().await;
        }
        result.and(wound_up)
    }
}

/// A replica that is still listing must not keep the Lease from one that has finished.
async fn startable(controllers: &[Arc<Handle>]) {
    if !controllers.is_empty() {
        select_all(controllers.iter().map(|controller| Box::pin(controller.startable()))).await;
    }
    join_all(controllers.iter().map(|controller| controller.settled())).await;
}

/// Ends only when the server has just refused something that each controller needs.
async fn none_can_start(controllers: &[Arc<Handle>]) -> Error {
    loop {
        join_all(controllers.iter().map(|controller| controller.overdue())).await;
        let tries = join_all(controllers.iter().map(|controller| controller.retry_start())).await;
        if let Some(Err(error)) = tries.first().filter(|_| tries.iter().all(Result::is_err)) {
            return error.clone();
        }
    }
}

/// The tokio tasks of a group. Dropping this cancels them.
struct Members {
    controllers: JoinSet<()>,
    stopped_controllers: mpsc::UnboundedReceiver<Ending>,
    graceful_tasks: JoinSet<Ending>,
    other_tasks: JoinSet<Ending>,
}

impl Members {
    fn new(election: Option<LeaderElection>) -> (Self, Environment) {
        let (stopped, stopped_controllers) = mpsc::unbounded_channel();
        let (controllers, graceful_tasks, other_tasks) = Default::default();
        let environment =
            Environment { election, may_start: Arc::default(), stopping: Arc::default(), stopped };
        (Self { controllers, stopped_controllers, graceful_tasks, other_tasks }, environment)
    }

    fn spawn_controller(&mut self, controller: Runnable, environment: &Environment) {
        self.controllers.spawn((controller.run)(environment.clone()));
    }

    fn spawn_task(
        &mut self,
        task: ManagedTask,
        shutdown: &Shutdown,
        leadership: Option<crate::election::Leadership>,
    ) {
        let tasks = if task.is_graceful { &mut self.graceful_tasks } else { &mut self.other_tasks };
        tasks.spawn(task.run(shutdown.clone(), leadership));
    }

    /// Waits until a controller stops, or a task fails.
    async fn next_ending(&mut self) -> Ending {
        loop {
            let ending = tokio::select! {
                biased;
                Some((name, result)) = self.stopped_controllers.recv() => return (format!("controller {name}"), result),
                Some(ended) = self.controllers.join_next() => ("a controller".to_owned(), ended.map_err(died)),
                Some(Ok(ending)) = self.graceful_tasks.join_next() => ending,
                Some(Ok(ending)) = self.other_tasks.join_next() => ending,
            };
            if ending.1.is_err() {
                return ending;
            }
        }
    }

    /// Waits for the controllers, which keep to `grace` by themselves, and for that long for the graceful tasks. Then
    /// cancels what is left. Gives the first error of any of them.
    async fn wind_up(&mut self, grace: Duration) -> Result<(), Error> {
        let mut result: Result<(), Error> = Ok(());
        let graceful = async {
            while let Some(Ok((_, ended))) = self.graceful_tasks.join_next().await {
                result = result.clone().and(ended);
            }
        };
        if timeout(grace, graceful).await.is_err() {
            tracing::warn!("cancelling the tasks that have not finished");
        }
        while let Some(ended) = self.controllers.join_next().await {
            result = result.and(ended.map_err(died));
        }
        while let Ok((_, ended)) = self.stopped_controllers.try_recv() {
            result = result.and(ended);
        }
        self.graceful_tasks.shutdown().await;
        self.other_tasks.shutdown().await;
        result
    }
}

fn died(error: tokio::task::JoinError) -> Error {
    Error::new(ErrorKind::Stopped, format!("a controller has ended: {error}"))
}
