//! From a change to a reconcile: informers feed a work queue, and workers take its keys.

mod attempt;
mod context;
#[path = "../lease/mod.rs"]
mod election;
mod metrics;
mod running;
#[path = "../scope/selection.rs"]
mod selector;
#[path = "trigger.rs"]
mod source;
mod writes;

use std::fmt;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use kube::Resource;
use kube_informer_cache::{Key, WorkQueue, WorkQueueBuilder};

pub use self::context::{Action, Context, ReconcileError};
pub use self::election::LeaderElection;
pub use self::source::Source;
use self::source::{Cache, Pump, owner_keys, trigger_pump};
use crate::{Error, Informer, Keyed};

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
    primary: Informer<K>,
    caches: Vec<Box<dyn Cache>>,
    pumps: Vec<Pump>,
    workers: u32,
    queue: WorkQueueBuilder,
    election: Option<LeaderElection>,
    shutdown: BoxFuture<'static, ()>,
    start_timeout: Duration,
    write_timeout: Duration,
    /// Why these options cannot work.
    flaw: Option<String>,
}

impl<K: Resource + Send + Sync + 'static> Controller<K> {
    /// Begins a controller for the objects of one informer, the primary.
    pub fn new(primary: impl Into<Source<K>>) -> Self {
        let source = primary.into();
        let controller = Self {
            name: source.informer.origin().kind.to_lowercase(),
            primary: source.informer.clone(),
            caches: Vec::new(),
            pumps: Vec::new(),
            workers: 4,
            queue: WorkQueue::builder(),
            election: None,
            shutdown: Box::pin(std::future::pending()),
            start_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(300),
            flaw: None,
        };
        controller.watches(source, |object: &K| [object.key()])
    }

    /// Reconciles an object when one of its children changes or goes. If an owner reference moves, both
    /// owners are reconciled.
    ///
    /// A reference counts by its group, kind and name, whether or not it is the controller's. An owner that
    /// is not in the primary informer is not woken. The children must be unsharded, or sharded by namespace
    /// just as the primary is.
    pub fn owns<T: Resource + Send + Sync + 'static>(mut self, children: impl Into<Source<T>>) -> Self {
        let (children, owners) = (children.into(), self.primary.clone());
        let origin = children.informer.origin();
        if origin.is_sharded_by_uid()
            || (origin.is_sharded_by_namespace() && origin.options.shard != owners.origin().options.shard)
        {
            let resource = &origin.resource;
            self.flaw = Some(format!("its shard of {resource} would hide children: shard both by namespace"));
        }
        self.watches(children, move |child: &T| owner_keys(&owners, child))
    }

    /// Reconciles the keys that `keys_of` gives for each object that changes, in its old and its new state.
    ///
    /// If it panics, that is logged, and that state wakes nobody.
    pub fn watches<T, I>(
        mut self,
        source: impl Into<Source<T>>,
        keys_of: impl Fn(&T) -> I + Send + 'static,
    ) -> Self
    where
        T: Resource + Send + Sync + 'static,
        I: IntoIterator<Item: Into<Key>>,
    {
        let source = source.into();
        self.caches.push(Box::new(source.informer.clone()));
        self.pumps.push(source.pump(move |object| keys_of(object).into_iter().map(Into::into).collect()));
        self
    }

    /// Reconciles each key that a stream gives. The controller goes on when the stream ends.
    pub fn triggers(mut self, keys: impl Stream<Item: Into<Key>> + Send + 'static) -> Self {
        self.pumps.push(trigger_pump(keys.map(|key| key.into()).boxed()));
        self
    }

    /// The number of keys that are reconciled at once, each in a task of its own. The default is 4.
    pub fn workers(mut self, workers: usize) -> Self {
        if workers == 0 {
            self.flaw = Some("it has no workers".to_owned());
        }
        self.workers = workers.min(1 << 20) as u32;
        self
    }

    /// The name in logs and metrics. The default is the primary's kind, in lower case.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The backoff and the rate limits. The queue takes the controller's name.
    pub fn queue(mut self, options: WorkQueueBuilder) -> Self {
        self.queue = options;
        self
    }

    /// Reconciles only while this replica is the leader. A standby keeps its informers running.
    pub fn leader_election(mut self, election: &LeaderElection) -> Self {
        self.election = Some(election.clone());
        self
    }

    /// Shuts down when `signal` is ready: no more reconciles begin, those under way finish, the lease is
    /// given up, and [`run`](Self::run) returns. Of several signals, the first to be ready counts.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown =
            Box::pin(futures::future::select(self.shutdown, Box::pin(signal.map(drop))).map(drop));
        self
    }

    /// How long a first list may keep failing, or the Lease stay forbidden, before [`run`](Self::run) gives
    /// up. A list that is merely long is waited for. The default is 30 s.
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
    /// `reconcile` is cloned for each call, so keep any state that it shares in an `Arc`.
    ///
    /// # Errors
    /// When the options conflict, or the controller cannot start within [`start_timeout`](Self::start_timeout).
    /// The error names the resource and the cause. A reconcile's error is retried, and never ends up here.
    pub fn run<F, R>(self, reconcile: F) -> impl Future<Output = Result<(), Error>> + Send + 'static
    where
        // Only `FnOnce` can name an async closure's future, to require that it is `Send`. `AsyncFn` refuses
        // a closure that changes its captures, which would change only a clone.
        F: FnOnce(Key, Context<K>) -> R + Clone + Send + 'static,
        F: AsyncFn(Key, Context<K>) -> Result<Action, ReconcileError>,
        R: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
    {
        let reconciler: running::Reconciler<K> = Box::new(move || {
            let reconcile = reconcile.clone();
            Box::new(move |key, context| Box::pin(reconcile(key, context)))
        });
        running::run(self, reconciler)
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
