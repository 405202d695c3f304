//! A whole operator's process: its controllers and tasks, one election, signals, probes and metrics.

mod life;
#[cfg(feature = "serve")]
mod pages;
#[cfg(feature = "serve")]
mod serve;
mod signals;
mod vitals;

use std::fmt;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use crate::cluster::Cluster;
use crate::controller::{Job, ReconcileError, Runner};
use crate::election::LeaderElection;
use crate::error::Error;

type Work = BoxFuture<'static, Result<(), ReconcileError>>;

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
/// It stands for election only when every controller's informers have synced. If a controller ends, or a task fails,
/// the rest are shut down and [`run`](Self::run) returns the reason.
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    cluster: Cluster,
    controllers: Vec<Job>,
    tasks: Vec<(String, Work)>,
    leader_tasks: Vec<(String, Box<dyn FnMut() -> Work + Send>)>,
    election: Option<LeaderElection>,
    shutdown: Vec<BoxFuture<'static, ()>>,
    shutdown_timeout: Duration,
    #[cfg(feature = "serve")]
    address: Option<String>,
    shows_failures: bool,
    /// Why these options cannot work.
    invalid: Option<&'static str>,
}

impl Manager {
    /// A manager with nothing to run yet.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            controllers: Vec::new(),
            tasks: Vec::new(),
            leader_tasks: Vec::new(),
            election: None,
            shutdown: Vec::new(),
            shutdown_timeout: Duration::from_secs(20),
            #[cfg(feature = "serve")]
            address: None,
            shows_failures: false,
            invalid: None,
        }
    }

    /// Adds a controller, from [`run_with`](crate::Controller::run_with). Each needs a
    /// [name](crate::Controller::name) of its own. One that has its own election keeps it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let (note, mut keys) = mpsc::unbounded_channel();
    /// let controller = Controller::new(&maps).run_with(note, async |key: Key, _, note: mpsc::UnboundedSender<Key>| {
    ///     note.send(key).map(|()| Action::done())
    /// });
    /// tokio::spawn(Manager::new(&cluster).add(controller).shutdown_on(std::future::pending::<()>()).run());
    /// assert_eq!(keys.recv().await.unwrap(), "default/settings");
    /// # Ok(()) }) }
    /// ```
    #[expect(clippy::should_implement_trait, reason = "it is controller-runtime's name, and no sum")]
    pub fn add<O, S, E>(mut self, mut controller: Runner<O, S, E>) -> Self {
        match controller.take_job() {
            Some(job) => self.controllers.push(job),
            None => self.invalid = Some("a controller was running before it was added"),
        }
        self
    }

    /// Runs `work` on every replica, from the start. It may end with `Ok`. At a shutdown it is cancelled, after the
    /// controllers have finished.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let manager = Manager::new(&cluster).task("webhook", async { Err("no certificate") });
    /// let error = manager.shutdown_on(std::future::pending::<()>()).run().await.unwrap_err();
    /// assert_eq!(error.to_string(), "task webhook has failed: no certificate");
    /// # Ok(()) }) }
    /// ```
    pub fn task<E: Into<ReconcileError>>(
        mut self,
        name: impl Into<String>,
        work: impl Future<Output = Result<(), E>> + Send + 'static,
    ) -> Self {
        self.tasks.push((name.into(), Box::pin(async { work.await.map_err(Into::into) })));
        self
    }

    /// Like [`task`](Self::task), but only on the leader: `start` is called for each term, and its work is cancelled
    /// when the term ends. Without an election it is called once, when the informers have synced. With shards, each
    /// shard's leader runs it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let (note, mut terms) = mpsc::unbounded_channel();
    /// let manager = Manager::new(&cluster)
    ///     .leader_election("my-operator")
    ///     .leader_task("sweeper", move || std::future::ready(note.send("sweeping")));
    /// tokio::spawn(manager.shutdown_on(std::future::pending::<()>()).run());
    /// assert_eq!(terms.recv().await, Some("sweeping"));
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
        self.leader_tasks.push((name.into(), Box::new(move || start().map_err(Into::into).boxed())));
        self
    }

    /// Lets only one replica work, by the Lease with this name in the cluster's default namespace. On a
    /// [sharded](Cluster::shard) cluster it lets one replica of each shard work.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let leases = cluster.informer::<Lease>().start();
    /// let seen = leases.clone();
    /// let elected = async move { seen.wait_for("default/my-operator", |lease| lease.is_some()).await };
    /// Manager::new(&cluster).leader_election("my-operator").shutdown_on(elected).run().await?;
    /// assert_eq!(leases.keys(), ["default/my-operator"]);
    /// # Ok(()) }) }
    /// ```
    pub fn leader_election(self, lease: impl Into<String>) -> Self {
        let election = LeaderElection::new(&self.cluster, lease);
        self.election(&election)
    }

    /// The same, for an election with options of its own.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let election = LeaderElection::new(&cluster, "my-operator").namespace("shop");
    /// let (note, mut terms) = mpsc::unbounded_channel();
    /// let manager = Manager::new(&cluster).leader_task("sweeper", move || std::future::ready(note.send(())));
    /// tokio::spawn(manager.election(&election).shutdown_on(std::future::pending::<()>()).run());
    /// terms.recv().await;
    /// assert!(election.is_leader());
    /// # Ok(()) }) }
    /// ```
    pub fn election(mut self, election: &LeaderElection) -> Self {
        self.election = Some(election.clone());
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on an address such as `127.0.0.1:8080`, or `:8080` for all of them.
    /// It needs the feature `serve`.
    ///
    /// `/healthz` fails only if a controller has ended or a task has failed, and never because of the API server.
    /// `/readyz` succeeds once the informers have synced, on a standby too. It fails while one is
    /// [blocked](crate::State::Blocked), and during a shutdown. For `/metrics` it installs a Prometheus recorder,
    /// unless the program has a recorder already. The pages are plain HTTP, and open to whoever can reach them,
    /// so `/readyz` names only a resource and a kind of error. The log has the rest.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let manager = Manager::new(&cluster).serve("127.0.0.1:0"); // Any free port.
    /// assert!(manager.shutdown_on(async {}).run().await.is_ok());
    /// # Ok(()) }) }
    /// ```
    #[cfg(feature = "serve")]
    pub fn serve(mut self, address: impl ToString) -> Self {
        self.address = Some(address.to_string());
        self
    }

    /// Also [serves](Self::serve) `/failures`: the keys that fail, each with its last error and its next try. It is
    /// off by default, since errors can hold secrets.
    #[cfg(feature = "serve")]
    pub fn show_failures(mut self) -> Self {
        self.shows_failures = true;
        self
    }

    /// Shuts down when `signal` is ready, and leaves SIGTERM and Ctrl-C alone. Of several, the first to be ready counts.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    /// let running = tokio::spawn(Manager::new(&cluster).shutdown_on(stopped).run());
    /// stop.send(()).unwrap();
    /// assert!(running.await?.is_ok());
    /// # Ok(()) }) }
    /// ```
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown.push(signal.map(drop).boxed());
        self
    }

    /// How long a shutdown waits for the reconciles under way, before it cancels them. The default is 20 s, which
    /// leaves time to give up the Lease within a Pod's 30 s.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let stop = Arc::new(Notify::new());
    /// let manager = Manager::new(&cluster).shutdown_on(stop.clone().notified_owned());
    /// let stuck = Controller::new(&maps).run_with((), async move |_: Key, _, ()| {
    ///     stop.notify_one();
    ///     std::future::pending::<kube::Result<Action>>().await
    /// });
    /// assert!(manager.add(stuck).shutdown_timeout(Duration::ZERO).run().await.is_ok());
    /// # Ok(()) }) }
    /// ```
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Runs until a signal, then lets the reconciles under way finish, and gives up the Lease.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let [first, second] = [&maps, &maps].map(|maps| Controller::new(maps).run_with((), reconcile));
    /// let ended = Manager::new(&cluster).add(first).add(second).shutdown_on(async {}).run().await;
    /// assert_eq!(ended.unwrap_err().kind(), ErrorKind::Invalid); // Both are named `configmap`.
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the options conflict or the address cannot be bound, when a controller cannot
    /// [run](crate::Controller::run), and when a task fails or panics. Also when the shutdown is not over 5 s after
    /// its timeout, or a second signal cuts it short. The Lease is then left to expire.
    pub fn run(self) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        life::run(self)
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.controllers.iter().map(|job| &*job.name).collect();
        f.debug_struct("Manager").field("controllers", &names).finish_non_exhaustive()
    }
}
