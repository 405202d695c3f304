//! A manager's life: sync, stand for election, run, and shut down within a bound.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::{Id, JoinSet};
use tokio::time::sleep;
use tracing::Instrument;

use super::signals::signals;
use super::vitals::{Stage, Vitals};
use super::{Manager, Work};
use crate::controller::{Failures, Job, Oversight, ReconcileError};
use crate::election::{LeaderElection, Leadership};
use crate::error::{Error, ErrorKind, describe};
use crate::panic::catch_panic;

/// How long a shutdown may take after its reconciles have been cancelled.
const WINDING_UP: Duration = Duration::from_secs(5);
/// How long the Lease may stay forbidden.
const PATIENCE: Duration = Duration::from_secs(30);

/// Tasks, each with the words for it.
#[derive(Default)]
struct Members {
    tasks: JoinSet<Result<(), Error>>,
    names: HashMap<Id, String>,
}

impl Members {
    fn spawn(&mut self, name: String, work: impl Future<Output = Result<(), Error>> + Send + 'static) {
        self.names.insert(self.tasks.spawn(work).id(), name);
    }

    fn spawn_task(&mut self, name: String, work: Work) {
        let (span, name) = (tracing::error_span!("task", name), format!("task {name}"));
        let failed = format!("{name} has failed");
        let work = async move {
            work.await.map_err(|error| {
                Error::new(ErrorKind::Stopped, format!("{failed}: {}", describe(&*error))).with_source(error)
            })
        };
        self.spawn(name, work.instrument(span));
    }

    /// The next to end, or `None` if there are none.
    async fn next(&mut self) -> Option<(String, Result<(), Error>)> {
        let ended = self.tasks.join_next_with_id().await?;
        let id = ended.as_ref().map_or_else(tokio::task::JoinError::id, |(id, _)| *id);
        let name = self.names.remove(&id).unwrap_or_default();
        let result = ended.map(|(_, result)| result).unwrap_or_else(|error| {
            let message = error
                .try_into_panic()
                .ok()
                .and_then(|panic| catch_panic(|| std::panic::resume_unwind(panic)).err());
            Err(Error::new(
                ErrorKind::Stopped,
                format!("{name} has panicked: {}", message.unwrap_or_default()),
            ))
        });
        Some((name, result))
    }

    async fn next_failure(&mut self) -> Option<(String, Result<(), Error>)> {
        loop {
            if let failure @ (_, Err(_)) = self.next().await? {
                return Some(failure);
            }
        }
    }
}

fn validate(manager: &Manager) -> Result<(), String> {
    let mut names: HashSet<&str> = HashSet::new();
    if let Some(second) = manager.controllers.iter().find(|job| !names.insert(&job.name)) {
        return Err(format!(
            "two controllers are named {:?}: tell them apart with Controller::name",
            second.name
        ));
    }
    manager.election.iter().try_for_each(LeaderElection::validate)?;
    manager.invalid.map_or(Ok(()), |why| Err(why.to_owned()))
}

pub(super) async fn run(manager: Manager) -> Result<(), Error> {
    validate(&manager)
        .map_err(|why| Error::new(ErrorKind::Invalid, format!("the manager cannot start: {why}")))?;
    let Manager { controllers: mut jobs, election, shutdown_timeout, .. } = manager;
    jobs.iter().try_for_each(|job| job.check(election.as_ref(), manager.cluster.shard.is_some()))?;
    let mut signals = signals(manager.shutdown)?;
    let failures: Vec<(String, Arc<Failures>)> =
        jobs.iter().map(|job| (job.name.clone(), Arc::default())).collect();
    let vitals = Arc::new(Vitals {
        stage: Mutex::default(),
        informers: jobs.iter().flat_map(Job::informers).collect(),
        failures: manager.shows_failures.then(|| failures.clone()),
    });
    #[cfg(feature = "serve")]
    let server = match &manager.address {
        Some(address) => Some(super::serve::start(address, vitals.clone()).await?),
        None => None,
    };
    let (mut controllers, mut tasks) = (Members::default(), Members::default());
    manager.tasks.into_iter().for_each(|(name, work)| tasks.spawn_task(name, work));

    // A replica that cannot run all its controllers must not keep the lease from one that can.
    let synced = try_join_all(jobs.iter_mut().map(|job| &mut job.synced));
    let cut_short = tokio::select! {
        biased;
        _ = signals.next() => Some(Ok(())),
        Some((_, failure)) = tasks.next_failure() => Some(failure),
        synced = synced => synced.err().map(Err),
    };
    let (stopping, (alarm, mut alarms)) = (watch::Sender::new(false), mpsc::unbounded_channel());
    let campaign = election.as_ref().filter(|_| cut_short.is_none()).map(LeaderElection::join);
    let (culprit, mut result) = match cut_short {
        Some(result) => (None, result),
        None => {
            *vitals.stage.lock() = Stage::Running;
            for (job, (name, failures)) in jobs.into_iter().zip(failures) {
                let mut stopping = stopping.subscribe();
                let oversight = Oversight {
                    election: election.clone(),
                    shutdown: Some((
                        Box::pin(async move { drop(stopping.wait_for(|is| *is).await) }),
                        shutdown_timeout,
                    )),
                    failures: manager.shows_failures.then_some(failures),
                    alarm: Some(alarm.clone()),
                };
                controllers.spawn(format!("controller {name}"), (job.run)(oversight));
            }
            for (name, start) in manager.leader_tasks {
                let leadership = campaign.as_ref().map(|campaign| campaign.leadership());
                tasks.spawn_task(name, Box::pin(in_each_term(leadership, start)));
            }
            tokio::select! {
                biased;
                _ = signals.next() => (None, Ok(())),
                Some((name, error)) = alarms.recv() => (Some(format!("controller {name}")), Err(error)),
                Some((name, result)) = controllers.next() => (Some(name), result),
                Some((name, result)) = tasks.next_failure() => (Some(name), result),
            }
        }
    };

    // One signal is still expected if none has come.
    let mut impatience = signals.skip(usize::from(culprit.is_some()));
    *vitals.stage.lock() = culprit.map_or(Stage::Stopping, Stage::Failed);
    stopping.send_replace(true);
    let winding_up = async {
        while let Some((_, ended)) = controllers.next().await {
            result = result.clone().and(ended);
        }
        tasks.tasks.shutdown().await;
        if let Some((election, campaign)) = election.zip(campaign) {
            election.leave(campaign).await;
        }
    };
    let limit = shutdown_timeout.saturating_add(WINDING_UP);
    let wound_up = tokio::select! {
        biased;
        () = winding_up => Ok(()),
        _ = impatience.next() => Err(Error::new(ErrorKind::Stopped, "a second signal has cut the shutdown short")),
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

async fn in_each_term(
    leadership: Option<Leadership>,
    mut start: Box<dyn FnMut() -> Work + Send>,
) -> Result<(), ReconcileError> {
    let Some(leadership) = leadership else { return start().await };
    loop {
        leadership.elected(PATIENCE).await?;
        let term = async {
            start().await?;
            std::future::pending().await
        };
        if let Some(failure) = leadership.while_leading(term).await {
            return failure;
        }
    }
}
