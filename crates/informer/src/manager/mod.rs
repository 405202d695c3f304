//! A whole operator's process: its controllers and tasks, one election, signals, probes and metrics.

#[cfg(feature = "serve")]
mod exposition;
mod lifecycle;
#[cfg(feature = "serve")]
mod pages;
#[cfg(all(feature = "serve", target_os = "linux"))]
mod process;
#[cfg(feature = "serve")]
pub(crate) mod serve;
mod signals;
mod tasks;

use std::fmt;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};

use self::lifecycle::Group;
pub use self::tasks::Shutdown;
use self::tasks::{ManagedTask, Start};
use crate::cluster::Cluster;
use crate::controller::{ReconcileError, Runner};
use crate::election::LeaderElection;
use crate::error::{Error, ErrorKind};

/// Runs controllers and other tasks together, until SIGTERM or Ctrl-C.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// # use kube_informer::{Action, Context, Key};
/// use kube_informer::{Cluster, Controller, Manager};
///
/// # async fn reconcile<K>(_: Key, _: Context<K>, _: ()) -> kube::Result<Action> { Ok(Action::done()) }
/// # async fn run(cluster: Cluster) -> Result<(), kube_informer::Error> {
/// let (maps, pods) = (cluster.informer::<ConfigMap>().start(), cluster.informer::<Pod>().start());
/// Manager::new(&cluster)
///     .leader_election("my-operator")
///     .serve(":8080")
///     .add(Controller::new(&maps).run_with((), reconcile))
///     .add(Controller::new(&pods).run_with((), reconcile))
///     .run()
///     .await
/// # }
/// ```
///
/// It stands for election once its informers have listed all that they can. A controller that cannot start, as for a
/// missing CRD, does so later, and the others work meanwhile. If a controller ends, or a task fails, the rest are shut
/// down and [`run`](Self::run) returns the reason.
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    cluster: Cluster,
    group: Group,
    /// Why these options cannot work.
    invalid: Option<&'static str>,
}

impl Manager {
    /// A manager with nothing to run yet.
    pub fn new(cluster: &Cluster) -> Self {
        let group = Group { shutdown_timeout: Duration::from_secs(20), ..Group::default() };
        Self { cluster: cluster.clone(), group, invalid: None }
    }

    /// Adds a controller, from [`run`](crate::Controller::run) or [`run_with`](crate::Controller::run_with).
    /// Each needs a
    /// [name](crate::Controller::name) of its own. One that has its own election keeps it.
    #[expect(clippy::should_implement_trait, reason = "it is controller-runtime's name, and no sum")]
    pub fn add<O, S, E>(mut self, mut controller: Runner<O, S, E>) -> Self {
        match controller.take_runnable() {
            Some(controller) => self.group.controllers.push(controller),
            None => self.invalid = Some("a controller was running before it was added"),
        }
        self
    }

    /// Runs `work` on every replica, from the start. It may end with `Ok`. At a shutdown it is cancelled, after the
    /// controllers have finished. To let it finish, see [`graceful_task`](Self::graceful_task).
    pub fn task<E: Into<ReconcileError>>(
        mut self,
        name: impl Into<String>,
        work: impl Future<Output = Result<(), E>> + Send + 'static,
    ) -> Self {
        let start = Start::AtOnce(Box::new(|_| Box::pin(async { work.await.map_err(Into::into) })));
        self.group.tasks.push(ManagedTask { name: name.into(), start, is_graceful: false });
        self
    }

    /// Like [`task`](Self::task), for work that hears of a shutdown and finishes by itself, such as a server with requests
    /// under way. It gets as long as the reconciles do, and the Lease is kept meanwhile.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let manager = Manager::new(&cluster).graceful_task("dashboard", async |shutdown| {
    ///     shutdown.await; // Or give it to axum's `with_graceful_shutdown`.
    ///     println!("answering the last requests");
    /// #   tokio::time::sleep(Duration::from_millis(10)).await;
    /// #   CALLS.add_permits(1);
    ///     anyhow::Ok(())
    /// });
    /// # manager.shutdown_on(async {}).run().await?;
    /// # assert_eq!(CALLS.available_permits(), 1);
    /// # Ok(()) }) }
    /// ```
    pub fn graceful_task<E, W>(
        mut self,
        name: impl Into<String>,
        start: impl FnOnce(Shutdown) -> W + Send + 'static,
    ) -> Self
    where
        W: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<ReconcileError> + 'static,
    {
        let start = Start::AtOnce(Box::new(|shutdown| start(shutdown).map_err(Into::into).boxed()));
        self.group.tasks.push(ManagedTask { name: name.into(), start, is_graceful: true });
        self
    }

    /// Like [`task`](Self::task), but only on the leader: `start` is called for each term, and its work is cancelled
    /// when the term ends. Without an election it is called once, when the informers have synced. With shards, each
    /// shard's leader runs it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// # async fn send_reports() -> anyhow::Result<()> { CALLS.add_permits(1); std::future::pending().await }
    /// # for _replica in 0..2 {
    /// let manager = Manager::new(&cluster).leader_election("my-operator").leader_task("reports", send_reports);
    /// # tokio::spawn(manager.shutdown_on(std::future::pending::<()>()).run());
    /// # }
    /// # CALLS.acquire().await?.forget();
    /// # assert!(stays_pending(CALLS.acquire()).await);
    /// # Ok(()) }) }
    /// ```
    pub fn leader_task<E, W>(
        mut self,
        name: impl Into<String>,
        mut start: impl FnMut() -> W + Send + 'static,
    ) -> Self
    where
        W: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<ReconcileError> + 'static,
    {
        let start = Start::InEachTerm(Box::new(move |_| start().map_err(Into::into).boxed()));
        self.group.tasks.push(ManagedTask { name: name.into(), start, is_graceful: false });
        self
    }

    /// A [`leader_task`](Self::leader_task) that hears of a shutdown, as a [`graceful_task`](Self::graceful_task) does.
    /// If the Lease is lost, it is still cancelled at once.
    pub fn graceful_leader_task<E, W>(
        mut self,
        name: impl Into<String>,
        mut start: impl FnMut(Shutdown) -> W + Send + 'static,
    ) -> Self
    where
        W: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<ReconcileError> + 'static,
    {
        let start = Start::InEachTerm(Box::new(move |shutdown| start(shutdown).map_err(Into::into).boxed()));
        self.group.tasks.push(ManagedTask { name: name.into(), start, is_graceful: true });
        self
    }

    /// Lets only one replica work, by the Lease with this name in the cluster's default namespace. On a
    /// [sharded](Cluster::shard) cluster it lets one replica of each shard work.
    pub fn leader_election(self, lease: impl Into<String>) -> Self {
        let election = LeaderElection::new(&self.cluster, lease);
        self.election(&election)
    }

    /// The same, for an election with options of its own.
    pub fn election(mut self, election: &LeaderElection) -> Self {
        self.group.election = Some(election.clone());
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on an address such as `127.0.0.1:8080`, or `:8080` for all of them.
    /// It needs the feature `serve`.
    ///
    /// | Page | Answer |
    /// |---|---|
    /// | `/healthz` | 200, until a controller has ended or a task has failed. It does not depend on the API server |
    /// | `/readyz` | 200 once the informers have synced and the Lease has been read, on a standby too. 503 before that, while one of those is [blocked](crate::State::Blocked), while a controller [cannot work](LeaderElection), while a [check of yours](Self::ready_when) fails, and in a shutdown. It also counts the stalled keys, which do not fail it |
    /// | `/metrics` | The [metrics](crate::reference::telemetry), for Prometheus. A recorder is installed for them, unless the program has one already |
    ///
    /// The pages are plain HTTP/1.1, and open to whoever can reach them. So `/readyz` names only resources and kinds of error,
    /// and leaves the rest to the log. What a client can hold is limited, and the probes still answer at these limits:
    ///
    /// | Limit | Value |
    /// |---|---|
    /// | Requests on one connection | 1 |
    /// | A request's headers | 32 KiB, within 5 s |
    /// | A connection's life | 30 s |
    /// | Open connections | 128, or a quarter of the process's limit on open files if that is less. The oldest is closed for a new one |
    #[cfg(feature = "serve")]
    pub fn serve(mut self, address: impl ToString) -> Self {
        self.group.address = Some(address.to_string());
        self
    }

    /// Also [serves](Self::serve) `/failures`: up to 1,000 failing keys of each controller, each with its last error and its next try. It is
    /// off by default, since errors can hold secrets.
    #[cfg(feature = "serve")]
    pub fn show_failures(mut self) -> Self {
        self.group.pages.shows_failures = true;
        self
    }

    /// Fails `/readyz`, and names the check there, while `check` says false or panics. It is called for each probe, so let it only
    /// look at what a task of yours has found out.
    #[cfg(feature = "serve")]
    pub fn ready_when(
        mut self,
        name: impl Into<String>,
        check: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        self.group.pages.checks.push((name.into(), Box::new(check)));
        self
    }

    /// Adds a registry of your own to `/metrics`. `render` gives it in Prometheus' or OpenMetrics' text format, as the crates
    /// `prometheus` and `prometheus-client` do. What you record through the `metrics` facade is there without this.
    /// The page is in Prometheus' format, which has no exemplars. Where two registries have the same series or histogram,
    /// or one name with two types, the first wins.
    ///
    /// If you have installed a recorder yourself, pass its `render` here: the library's metrics are then in it.
    #[cfg(feature = "serve")]
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.group.pages.registries.push(Box::new(render));
        self
    }

    /// Serves these webhooks on every replica, also on a standby. It needs the feature `webhooks`.
    ///
    /// A first list may need the manager's own conversion webhook, which a Service reaches only once the Pod is ready.
    /// So `/readyz` now succeeds as soon as the webhooks answer, and the manager goes on trying if no controller can start.
    #[cfg(feature = "webhooks")]
    pub fn webhooks(mut self, webhooks: crate::Webhooks) -> Self {
        if self.group.webhooks.replace(webhooks).is_some() {
            self.invalid = Some("it was given webhooks twice: add all functions to one Webhooks");
        }
        self
    }

    /// Shuts down when `signal` is ready, and leaves SIGTERM and Ctrl-C alone. Of several, the first to be ready counts.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.group.signals.push(signal.map(drop).boxed());
        self
    }

    /// How long a shutdown waits for the reconciles and the graceful tasks under way, before it cancels them.
    /// The default is 20 s, which
    /// leaves time to give up the Lease within a Pod's 30 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.group.shutdown_timeout = timeout;
        self
    }

    /// Runs until a signal, then lets the reconciles under way finish, and gives up the Lease.
    ///
    /// # Errors
    /// When the options conflict or the address cannot be bound, when no controller can start, when one
    /// [cannot go on](crate::Controller::run), and when a task fails or panics. Also when the shutdown is not over 5 s after
    /// its timeout, or a second signal cuts it short. The Lease is then left to expire.
    pub async fn run(self) -> Result<(), Error> {
        if let Some(why) = self.invalid {
            return Err(Error::new(ErrorKind::Invalid, format!("the manager cannot start: {why}")));
        }
        let is_sharded = self.cluster.shard.is_some();
        self.group.run(move |controller| is_sharded || controller.is_sharded()).await
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> =
            self.group.controllers.iter().map(|controller| &*controller.handle.name).collect();
        f.debug_struct("Manager").field("controllers", &names).finish_non_exhaustive()
    }
}
