//! A controller's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use kube::Resource;

use super::context::FetchOptions;
use super::keys;
use super::sources::{Mapping, Source, Sources};
use crate::election::LeaderElection;
use crate::informer::{Cache, Informer};
use crate::key::Key;
use crate::queue::WorkQueueBuilder;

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
/// every informer given here has listed its namespace. [The reference](crate::reference::controllers) has the rules
/// for loops, stalls, the start and the end.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K> {
    pub(super) name: String,
    pub(super) primary: Informer<K>,
    pub(super) sources: Sources,
    /// The informers that it was given, the primary first, but for the other optional ones.
    pub(super) caches: Vec<Arc<dyn Cache>>,
    pub(super) optional_caches: Vec<Arc<dyn Cache>>,
    pub(super) keys: keys::Options,
    pub(super) election: Option<LeaderElection>,
    pub(super) shutdown: BoxFuture<'static, ()>,
    pub(super) shutdown_timeout: Duration,
    pub(super) start_timeout: Duration,
    pub(super) reconcile_timeout: Duration,
    pub(super) write_timeout: Duration,
    pub(super) fetch: FetchOptions,
    /// Why these options cannot work.
    pub(super) invalid: Option<String>,
}

impl<K: Resource + Send + Sync + 'static> Controller<K> {
    /// Begins a controller for the objects of one informer, the primary.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let maps = cluster.informer::<ConfigMap>().start();
    /// let controller = Controller::new(&maps);
    /// # assert_eq!(record(controller).next().await, "default/settings");
    /// # Ok(()) }) }
    /// ```
    pub fn new(primary: impl Into<Source<K>>) -> Self {
        let primary: Source<K> = primary.into();
        let controller = Self {
            name: primary.informer.scope().kind.to_lowercase(),
            primary: primary.informer.clone(),
            sources: Sources::default(),
            caches: Vec::new(),
            optional_caches: Vec::new(),
            keys: keys::Options::default(),
            election: None,
            shutdown: Box::pin(std::future::pending()),
            shutdown_timeout: Duration::MAX,
            start_timeout: Duration::from_secs(30),
            reconcile_timeout: Duration::from_secs(600),
            write_timeout: Duration::from_secs(300),
            fetch: FetchOptions::default(),
            invalid: None,
        };
        controller.follows(primary, Mapping::Own)
    }

    fn follows<T: Resource + Send + Sync + 'static>(
        mut self,
        source: Source<T>,
        mapping: Mapping<T>,
    ) -> Self {
        let cache = source.informer.cache();
        let is_optional = cache.server().options.is_optional && !self.primary.is(&*cache);
        let caches = if is_optional { &mut self.optional_caches } else { &mut self.caches };
        if !caches.iter().any(|known| source.informer.is(&**known)) {
            caches.push(cache);
        }
        self.sources.add(source, mapping);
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
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// let sets = cluster.informer::<ReplicaSet>().start();
    /// let pods = cluster.informer::<Pod>().start();
    /// let controller = Controller::new(&sets).owns(&pods);
    /// # let mut reconciled = record(controller);
    /// # reconciled.next().await;
    /// # server.unload(&*pods.get("default/web-0").unwrap())?;
    /// # assert_eq!(reconciled.woken_by("default/web-0 was deleted").await, "default/web");
    /// # Ok(()) }) }
    /// ```
    pub fn owns<T: Resource + Send + Sync + 'static>(mut self, children: impl Into<Source<T>>) -> Self {
        let children: Source<T> = children.into();
        let (scope, owners_shard) = (children.informer.scope(), self.primary.scope().selection.shard);
        if scope.selection.shard.is_some_and(|shard| !shard.by_namespace || owners_shard != Some(shard)) {
            self.invalid = Some(format!(
                "its shard of {} would hide children: shard both by namespace, with the same numbers, or start the \
                 children's informer without a shard",
                scope.resource
            ));
        }
        self.follows(children, Mapping::Owners)
    }

    /// Reconciles the keys that `keys_of` gives for each object that changes, in its old and its new state.
    ///
    /// If it panics, that is logged, and that state wakes nobody. A key that the primary lacks costs a request,
    /// to tell a deleted object from one that is still on its way. So do not name many keys that do not exist: look
    /// them up in an index of the primary.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// let services = cluster.informer::<Service>().start();
    /// let pods = cluster.informer::<Pod>().start();
    /// // A Pod with the label `app` wakes the Service of that name.
    /// let controller = Controller::new(&services)
    ///     .watches(&pods, |pod| pod.labels().get("app").map(|app| Key::new(pod.namespace().as_deref(), app)));
    /// # let mut reconciled = record(controller);
    /// # reconciled.next().await;
    /// # server.unload(&*pods.get("default/web-0").unwrap())?;
    /// # assert_eq!(reconciled.woken_by("default/web-0 was deleted").await, "default/web");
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
        let keys_of = move |object: &T| keys_of(object).into_iter().map(Into::into).collect();
        self.follows(source.into(), Mapping::Object(Box::new(keys_of)))
    }

    /// Reconciles each key that a stream gives. The controller goes on when the stream ends.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let (trigger, mut triggered) = tokio::sync::mpsc::channel::<Key>(16);
    /// let keys = futures::stream::poll_fn(move |context| triggered.poll_recv(context));
    /// let controller = Controller::new(&pods).triggers(keys);
    ///
    /// trigger.send(Key::from("shop/db-0")).await?;
    /// # assert_eq!(record(controller).woken_by("triggers").await, "shop/db-0");
    /// # Ok(()) }) }
    /// ```
    pub fn triggers(mut self, keys: impl Stream<Item: Into<Key>> + Send + 'static) -> Self {
        self.sources.add_stream(keys.map(|key| Some(key.into())).boxed());
        self
    }

    /// Reconciles every object again whenever a stream gives anything, as when the operator's settings have changed. Like a resync,
    /// that gives way to real changes. Several items within a second count as one more.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, api, .. }| {
    /// let services = cluster.informer::<Service>().start();
    /// let controller = Controller::new(&services).reconcile_all_on(maps.subscribe());
    /// # let mut reconciled = record(controller);
    /// # reconciled.next().await;
    /// # api.create(&Default::default(), &map("flags")).await?;
    /// # assert_eq!(reconciled.next().await, "default/web");
    /// # Ok(()) }) }
    /// ```
    pub fn reconcile_all_on(mut self, signals: impl Stream + Send + 'static) -> Self {
        self.sources.add_stream(signals.map(|_| None).boxed());
        self
    }

    /// The most keys that are reconciled at once, each in a task of its own.
    ///
    /// Without this call there are 4 workers, and a reconcile that has run for 30 s no longer takes up one, so that a few
    /// which hang cannot stop the rest. With it, only the [timeout](Self::reconcile_timeout) frees such a worker.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let controller = Controller::new(&pods).workers(2);
    /// # tokio::spawn(controller.run(hang));
    /// # CALLS.acquire_many(2).await?.forget();
    /// # assert!(stays_pending(CALLS.acquire()).await);
    /// # Ok(()) }) }
    /// ```
    pub fn workers(mut self, workers: usize) -> Self {
        if workers == 0 {
            self.invalid = Some("it has no workers".to_owned());
        }
        (self.keys.workers, self.keys.replaces_slow_workers) = (workers, false);
        self
    }

    /// Reconciles a key only when its changes have paused for this long, so that a burst costs one reconcile. If they
    /// never pause, it waits five times as long. First lists, retries and requeues do not wait. The default is zero.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let controller = Controller::new(&maps).debounce(Duration::from_secs(20));
    /// # let mut reconciled = record(controller);
    /// # assert_eq!(reconciled.next().await, "default/settings");
    /// # maps.reached(&api.create(&Default::default(), &map("flags")).await?).await?;
    /// # assert!(stays_pending(reconciled.next()).await);
    /// # Ok(()) }) }
    /// ```
    pub fn debounce(mut self, pause: Duration) -> Self {
        self.keys.debounce = pause;
        self
    }

    /// The most watches that [`Context::fetch`](super::Context::fetch) opens for single names, and the most for single
    /// namespaces. It polls the names that are left. The default is 256, and with 0 it opens none at all.
    pub fn max_fetch_watches(mut self, watches: usize) -> Self {
        self.fetch.max_watches = watches;
        self
    }

    /// Has [`Context::fetch`](super::Context::fetch) follow the names of this kind by an informer that you have anyway, and not by watches of its own.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, maps, .. }| {
    /// let secrets = cluster.informer::<PartialObjectMeta<Secret>>().lazy().start();
    /// let controller = Controller::new(&maps).fetch_with_metadata(&secrets);
    /// # tokio::spawn(controller.run(async |_, ctx| {
    /// #     ctx.fetch::<Secret>("default/db").await?;
    /// #     CALLS.add_permits(1);
    /// #     Ok(Action::done())
    /// # }));
    /// # CALLS.acquire().await?.forget();
    /// # let is_of_one_name = |it: &kube_informer_testkit::Request| it.query("fieldSelector").is_some();
    /// # assert!(!server.requests()?.iter().any(is_of_one_name));
    /// # Ok(()) }) }
    /// ```
    ///
    /// The informer can have neither selectors nor a shard.
    pub fn fetch_with_metadata<T: Resource + Send + Sync + 'static>(
        mut self,
        informer: &Informer<T>,
    ) -> Self {
        let cache = informer.cache();
        let (options, resource) = (&cache.server().options, &cache.scope().resource);
        if !options.labels.is_empty() || !options.fields.is_empty() || options.shard.is_some() {
            self.invalid = Some(format!("a selector or a shard would hide changes of {resource} from fetch"));
        }
        self.fetch.informers.push(Arc::new(informer.clone()));
        self.follows(Source::new(informer), Mapping::Nothing)
    }

    /// The name in logs and metrics. The default is the primary's kind, in lower case.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// # let (back_up, audit) = (reconcile, reconcile);
    /// let manager = Manager::new(&cluster)
    ///     .add(Controller::new(&maps).name("backup").run_with((), back_up))
    ///     .add(Controller::new(&maps).name("audit").run_with((), audit));
    /// # manager.shutdown_on(async {}).run().await?;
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
    /// let options = WorkQueue::builder().backoff(Duration::from_secs(30), Duration::from_secs(600));
    /// let controller = Controller::new(&maps).queue(options);
    /// # tokio::spawn(controller.run(async |_, _| { CALLS.add_permits(1); Err("not yet".into()) }));
    /// # CALLS.acquire().await?.forget();
    /// # assert!(stays_pending(CALLS.acquire()).await);
    /// # Ok(()) }) }
    /// ```
    pub fn queue(mut self, options: WorkQueueBuilder) -> Self {
        self.keys.queue = options;
        self
    }

    /// Reconciles only while this replica is the leader. A standby keeps its informers running.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, maps, .. }| {
    /// let election = LeaderElection::new(&cluster, "my-operator");
    /// let controller = Controller::new(&maps).leader_election(&election);
    /// # record(controller).next().await;
    /// # assert!(election.is_leader());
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
    ///
    /// drop(stop);
    /// running.await??;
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
    /// # let signal = CALLS.acquire();
    /// let controller = Controller::new(&maps).shutdown_on(signal).shutdown_timeout(Duration::from_secs(1));
    /// # controller.run(hang).await?;
    /// # Ok(()) }) }
    /// ```
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// How long [`run`](Self::run) waits while nothing can start: an informer cannot list any of its namespaces, or the
    /// Lease is forbidden. A list that is merely long is waited for. The default is 30 s.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// # server.inject(Fault::status(403).resource("secrets"))?;
    /// let secrets = cluster.informer::<Secret>().start();
    /// let controller = Controller::new(&secrets).start_timeout(Duration::from_secs(1));
    /// # assert_eq!(controller.run_with((), reconcile).await.unwrap_err().kind(), ErrorKind::Forbidden);
    /// # Ok(()) }) }
    /// ```
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = timeout;
        self
    }

    /// How long a reconcile may run. After that it is cancelled at its next `.await`, and has failed. The default is
    /// 10 min, and zero is no limit.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let controller = Controller::new(&maps).reconcile_timeout(Duration::from_secs(1));
    /// # tokio::spawn(controller.run(hang));
    /// # CALLS.acquire_many(2).await?.forget();
    /// # Ok(()) }) }
    /// ```
    pub fn reconcile_timeout(mut self, timeout: Duration) -> Self {
        self.reconcile_timeout = if timeout.is_zero() { Duration::MAX } else { timeout };
        self
    }

    /// How long a key waits for the caches to show what it [wrote](super::Context::wrote). After that it is
    /// reconciled all the same, with a warning. The default is 5 min.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("name", &self.name)
            .field("workers", &self.keys.workers)
            .finish_non_exhaustive()
    }
}
