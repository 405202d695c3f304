//! From a change to a reconcile: informers feed a work queue, and workers take its keys.

mod attempt;
mod cache;
#[path = "keys/cause.rs"]
mod cause;
#[path = "context/client.rs"]
mod client;
mod context;
mod debounce;
mod dispatcher;
#[path = "context/events.rs"]
mod events;
mod failures;
mod ledger;
#[path = "sources/mapping.rs"]
mod mapping;
mod metrics;
#[path = "context/own_object/mod.rs"]
mod own_object;
mod reads;
#[path = "context/recorder/mod.rs"]
mod recorder;
mod runner;
mod running;
mod self_wake;
mod shards;
#[path = "sources/source.rs"]
mod source;
#[path = "context/text.rs"]
mod text;
mod trigger;
mod turn;
mod writes;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use kube::Resource;

use self::attempt::Failed;
use self::cache::Cache;
pub use self::context::{Action, Context, ReconcileError};
#[cfg(feature = "serve")]
pub(crate) use self::failures::Failure;
pub(crate) use self::failures::Failures;
use self::mapping::Mapping;
pub use self::own_object::Phase;
use self::reads::FetchOptions;
pub use self::runner::{Runner, Subject};
pub(crate) use self::running::{Job, Oversight};
pub use self::source::Source;
use self::trigger::Trigger;
use crate::election::LeaderElection;
use crate::error::{Error, describe};
use crate::informer::Informer;
use crate::key::Key;
use crate::queue::{WorkQueue, WorkQueueBuilder};

/// Calls a function for the key of each object that changes, deleted ones included, until it succeeds.
///
/// ```no_run
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::{Pod, Secret}};
/// # use kube::ResourceExt;
/// use kube_informer::{Action, Cluster, Controller};
///
/// # async fn run(cluster: Cluster) -> Result<(), kube_informer::Error> {
/// let apps = cluster.informer::<ReplicaSet>().start();
/// let pods = cluster.informer::<Pod>().start();
/// let secrets = cluster.informer::<Secret>().start();
/// let apps_using = apps.index("secret", |app| app.annotations().get("secret").cloned());
///
/// Controller::new(&apps)
///     .owns(&pods)
///     .watches(&secrets, move |secret| apps_using.keys(&secret.name_any()))
///     .workers(8)
///     .run(async move |key, ctx| {
///         match ctx.object() {
///             Some(app) => println!("{key} wants {:?}", app.spec),
///             None => println!("{key} is gone"),
///         }
///         Ok(Action::done())
///     })
///     .await
/// # }
/// ```
///
/// No key is reconciled twice at once, and changes that come meanwhile cost one more reconcile. An error or
/// a panic is logged and retried with backoff, and disturbs no other key. A key is not reconciled before
/// every informer given here has listed its namespace.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K> {
    name: String,
    primary: Source<K>,
    caches: Vec<Arc<dyn Cache>>,
    /// All but the primary's.
    triggers: Vec<Trigger>,
    workers: u32,
    queue: WorkQueueBuilder,
    election: Option<LeaderElection>,
    shutdown: BoxFuture<'static, ()>,
    shutdown_timeout: Option<Duration>,
    start_timeout: Duration,
    write_timeout: Duration,
    debounce: Duration,
    fetch: FetchOptions,
    /// The function is not called for an object that is gone.
    must_exist: bool,
    /// Why these options cannot work.
    invalid: Option<String>,
}

impl<K: Resource + Send + Sync + 'static> Controller<K> {
    /// Begins a controller for the objects of one informer, the primary.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let mut reconciled = record(Controller::new(&maps));
    /// assert_eq!(reconciled.next().await, "default/settings");
    /// api.create(&Default::default(), &map("flags")).await?;
    /// assert_eq!(reconciled.next().await, "default/flags");
    /// # Ok(()) }) }
    /// ```
    pub fn new(primary: impl Into<Source<K>>) -> Self {
        let primary = primary.into();
        Self {
            name: primary.informer.0.scope.kind.to_lowercase(),
            caches: vec![primary.informer.0.clone()],
            primary,
            triggers: Vec::new(),
            workers: 4,
            queue: WorkQueue::builder(),
            election: None,
            shutdown: Box::pin(std::future::pending()),
            shutdown_timeout: None,
            start_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(300),
            debounce: Duration::ZERO,
            fetch: FetchOptions::default(),
            must_exist: false,
            invalid: None,
        }
    }

    fn follows<T: Resource + Send + Sync + 'static>(
        mut self,
        source: Source<T>,
        mapping: Mapping<T>,
    ) -> Self {
        self.caches.push(source.informer.0.clone());
        self.triggers.push(Box::new(move |triggers| drop(triggers.follow(source, mapping))));
        self
    }

    /// Reconciles an object when one of its children changes or goes. If an owner reference moves, both
    /// owners are reconciled.
    ///
    /// A reference counts by its group, kind and name, whether or not it is the controller's. An owner that
    /// is not in the primary informer is not woken. The children must be unsharded, or sharded by namespace
    /// just as the primary is.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, pods, .. }| {
    /// let sets = cluster.informer::<ReplicaSet>().start();
    /// let mut reconciled = record(Controller::new(&sets).owns(&pods));
    /// reconciled.next().await;
    /// server.unload(&*pods.get("default/web-0").unwrap())?;
    /// assert_eq!(reconciled.woken_by("default/web-0 was deleted").await, "default/web");
    /// # Ok(()) }) }
    /// ```
    pub fn owns<T: Resource + Send + Sync + 'static>(mut self, children: impl Into<Source<T>>) -> Self {
        let (children, owners) = (children.into(), self.primary.informer.0.clone());
        let scope = &children.informer.0.scope;
        if scope
            .selection
            .shard
            .is_some_and(|shard| !shard.by_namespace || owners.scope.selection.shard != Some(shard))
        {
            self.invalid = Some(format!(
                "its shard of {} would hide children: shard both by namespace, with the same numbers, or start the \
                 children's informer without a shard",
                scope.resource
            ));
        }
        self.follows(children, Mapping::owners_among(owners))
    }

    /// Reconciles the keys that `keys_of` gives for each object that changes, in its old and its new state.
    ///
    /// If it panics, that is logged, and that state wakes nobody. A key that the primary lacks costs a request,
    /// to tell a deleted object from one that is still on its way.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, api, .. }| {
    /// let services = cluster.informer::<Service>().start();
    /// let mut reconciled = record(Controller::new(&services).watches(&maps, |_| ["default/web"]));
    /// reconciled.next().await;
    /// api.create(&Default::default(), &map("flags")).await?;
    /// assert_eq!(reconciled.woken_by("default/flags was added").await, "default/web");
    /// # Ok(()) }) }
    /// ```
    pub fn watches<T, I>(
        self,
        source: impl Into<Source<T>>,
        keys_of: impl Fn(&T) -> I + Send + 'static,
    ) -> Self
    where
        T: Resource + Send + Sync + 'static,
        I: IntoIterator<Item: Into<Key>>,
    {
        let source: Source<T> = source.into();
        let mind = shards::warn_of_lost_keys(self.primary.informer.0.clone(), &source.informer.0.scope);
        let keys_of = move |object: &T| keys_of(object).into_iter().map(Into::into).inspect(&mind).collect();
        self.follows(source, Mapping::Object(Box::new(keys_of)))
    }

    /// Reconciles each key that a stream gives. The controller goes on when the stream ends.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let webhook = futures::stream::iter(["shop/db-0"]);
    /// let mut reconciled = record(Controller::new(&pods).triggers(webhook));
    /// assert_eq!(reconciled.woken_by("triggers").await, "shop/db-0");
    /// # Ok(()) }) }
    /// ```
    pub fn triggers(mut self, keys: impl Stream<Item: Into<Key>> + Send + 'static) -> Self {
        let keys = keys.map(|key| key.into()).boxed();
        self.triggers.push(Box::new(move |triggers| triggers.forward(keys)));
        self
    }

    /// The number of keys that are reconciled at once, each in a task of its own. The default is 4.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let all = Arc::new(tokio::sync::Barrier::new(3));
    /// let (note, mut passed) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&pods).workers(3).run(async move |key, _| {
    ///     all.wait().await; // With two workers, none would get past this.
    ///     note.send(key)?;
    ///     Ok(Action::done())
    /// }));
    /// assert!(passed.recv().await.is_some());
    /// # Ok(()) }) }
    /// ```
    pub fn workers(mut self, workers: usize) -> Self {
        if workers == 0 {
            self.invalid = Some("it has no workers".to_owned());
        }
        self.workers = workers.min(1 << 20) as u32;
        self
    }

    /// Reconciles a key only when its changes have paused for this long, so that a burst costs one reconcile. If they
    /// never pause, it waits five times as long. First lists, retries and requeues do not wait. The default is zero.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let mut reconciled = record(Controller::new(&maps).debounce(Duration::from_secs(60)));
    /// assert_eq!(reconciled.next().await, "default/settings"); // The first list does not wait.
    /// # Ok(()) }) }
    /// ```
    pub fn debounce(mut self, pause: Duration) -> Self {
        self.debounce = pause;
        self
    }

    /// The number of names that [`Context::fetch`] follows by a watch each. It polls the rest. The default is 256.
    pub fn max_fetch_watches(mut self, watches: usize) -> Self {
        self.fetch.max_watches = watches;
        self
    }

    /// Lets [`Context::fetch`] poll a name of this kind when `informer` shows a change of it, and not by the clock.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let names = cluster.informer::<PartialObjectMeta<Secret>>().lazy().start();
    /// let (note, mut found) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&maps).max_fetch_watches(0).fetch_with_metadata(&names).run(async move |_, ctx| {
    ///     Ok(note.send(ctx.fetch::<Secret>("default/db").await?.is_some()).map(|()| Action::done())?)
    /// }));
    /// assert_eq!(found.recv().await, Some(true));
    /// Api::<Secret>::default_namespaced(cluster.client()).delete("db", &Default::default()).await?;
    /// assert_eq!(found.recv().await, Some(false));
    /// # Ok(()) }) }
    /// ```
    ///
    /// That is for more names than [`max_fetch_watches`](Self::max_fetch_watches), and needs the rights to list and
    /// watch the whole kind. The informer can have neither selectors nor a shard.
    pub fn fetch_with_metadata<T: Resource + Send + Sync + 'static>(
        mut self,
        informer: &Informer<T>,
    ) -> Self {
        let (options, resource) = (&informer.0.server.options, &informer.0.scope.resource);
        if !options.labels.is_empty() || !options.fields.is_empty() || options.shard.is_some() {
            self.invalid = Some(format!("a selector or a shard would hide changes of {resource} from fetch"));
        }
        self.caches.push(informer.0.clone());
        self.fetch.hints.push(informer.0.clone());
        self
    }

    /// The name in logs and metrics. The default is the primary's kind, in lower case.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let [backup, audit] = ["backup", "audit"].map(|name| Controller::new(&maps).name(name).run_with((), reconcile));
    /// let manager = Manager::new(&cluster).add(backup).add(audit); // It would refuse two named `configmap`.
    /// assert!(manager.shutdown_on(async {}).run().await.is_ok());
    /// # Ok(()) }) }
    /// ```
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The backoff and the rate limits. The queue takes the controller's name.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let options = WorkQueue::builder().backoff(Duration::from_millis(1), Duration::from_secs(60));
    /// let (note, mut tries) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&maps).queue(options).run(async move |key, _| {
    ///     note.send(key)?;
    ///     Err("not yet".into())
    /// }));
    /// assert_eq!(tries.recv().await.unwrap(), tries.recv().await.unwrap());
    /// # Ok(()) }) }
    /// ```
    pub fn queue(mut self, options: WorkQueueBuilder) -> Self {
        self.queue = options;
        self
    }

    /// Reconciles only while this replica is the leader. A standby keeps its informers running.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let election = LeaderElection::new(&cluster, "my-operator");
    /// record(Controller::new(&maps).leader_election(&election)).next().await;
    /// assert!(election.is_leader());
    /// # Ok(()) }) }
    /// ```
    pub fn leader_election(mut self, election: &LeaderElection) -> Self {
        self.election = Some(election.clone());
        self
    }

    /// Shuts down when `signal` is ready: no more reconciles begin, those under way finish, the lease is
    /// given up, and [`run`](Self::run) returns. Of several signals, the first to be ready counts.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    /// let running = tokio::spawn(Controller::new(&maps).shutdown_on(stopped).run_with((), reconcile));
    /// stop.send(()).unwrap();
    /// assert!(running.await?.is_ok());
    /// # Ok(()) }) }
    /// ```
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown =
            Box::pin(futures::future::select(self.shutdown, Box::pin(signal.map(drop))).map(drop));
        self
    }

    /// How long a shutdown waits for the reconciles under way. After that they are cancelled, and the lease is
    /// given up once their tasks have ended. By default it waits for as long as they take.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let stop = Arc::new(Notify::new());
    /// let controller = Controller::new(&maps).shutdown_on(stop.clone().notified_owned());
    /// let ended = controller.shutdown_timeout(Duration::ZERO).run(async move |_, _| {
    ///     stop.notify_one();
    ///     std::future::pending().await // It never ends, so it is cancelled.
    /// });
    /// assert!(ended.await.is_ok());
    /// # Ok(()) }) }
    /// ```
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = Some(timeout);
        self
    }

    /// How long a first list may keep failing, or the Lease stay forbidden, before [`run`](Self::run) gives
    /// up. A list that is merely long is waited for. The default is 30 s.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// server.inject(Fault::status(403).resource("secrets"))?;
    /// let controller = Controller::new(&cluster.informer::<Secret>().start()).start_timeout(Duration::ZERO);
    /// assert_eq!(controller.run_with((), reconcile).await.unwrap_err().kind(), ErrorKind::Forbidden);
    /// # Ok(()) }) }
    /// ```
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = timeout;
        self
    }

    /// How long a key waits for the caches to show what it [wrote](Context::wrote). After that it is
    /// reconciled all the same, with a warning. The default is 5 min.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }

    /// Runs until the [shutdown signal](Self::shutdown_on). The future can be spawned. Dropping it cancels
    /// the reconciles under way, and leaves the lease to expire.
    ///
    /// `reconcile` is cloned for each call, so keep any state that it shares in an `Arc`. For a plain `async fn`,
    /// and for a [`Manager`](crate::Manager), see [`run_with`](Self::run_with).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let (note, mut notes) = mpsc::unbounded_channel();
    /// tokio::spawn(Controller::new(&maps).run(async move |key, ctx| {
    ///     note.send(format!("{key} {}", if ctx.object().is_some() { "exists" } else { "is gone" }))?;
    ///     Ok(Action::done())
    /// }));
    /// assert_eq!(notes.recv().await.unwrap(), "default/settings exists");
    /// api.delete("settings", &Default::default()).await?;
    /// assert_eq!(notes.recv().await.unwrap(), "default/settings is gone");
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the options conflict, or the controller cannot start within [`start_timeout`](Self::start_timeout).
    /// Also when it can no longer hear changes: an informer has stopped, or a filter or mapper has not returned
    /// for a minute. It then shuts down as for a signal, but waits at most 30 s for its reconciles.
    ///
    /// The error names the resource and the cause. A reconcile's error is retried, and never ends up here.
    pub fn run<F, R>(self, reconcile: F) -> impl Future<Output = Result<(), Error>> + Send + 'static
    where
        // Only `FnOnce` can name an async closure's future, to require that it is `Send`. `AsyncFn` refuses
        // a closure that changes its captures, which would change only a clone.
        F: FnOnce(Key, Context<K>) -> R + Clone + Send + 'static,
        F: AsyncFn(Key, Context<K>) -> Result<Action, ReconcileError>,
        R: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
    {
        let reconciler: dispatcher::Reconciler<K> = Box::new(move || {
            let reconcile = reconcile.clone();
            let failed = |error: ReconcileError| Failed { why: describe(&*error), action: None };
            Box::new(move |key, context| reconcile(key, context).map_err(failed).boxed())
        });
        (Job::new(self, reconciler).run)(Oversight::default())
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("name", &self.name)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}
