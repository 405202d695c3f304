//! Tracked reads of single objects that no informer has. `kind` says how a name is followed.

mod backoff;
mod content;
mod follow;
mod kind;
mod name;
mod overview;
mod versions;

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use kube_informer_connect::Connection;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use self::content::Content;
use self::kind::Kind;
use self::name::Name;
use self::overview::{Overview, State};
use self::versions::Versions;
use super::{Call, Read, Tracked};
use crate::cluster::{Cluster, Registry};
use crate::controller::keys::Waker;
use crate::controller::sources::Topic;
use crate::coop::time_sliced;
use crate::error::{Error, ErrorKind};
use crate::informer::Cache;
use crate::key::Key;
use crate::reflector::Answer;
use crate::scope::{check_key, resource_name};
use crate::task::Task;

/// The time between two polls of one name, if there are few names.
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// The least time between two polls of any names.
const POLLS_APART: Duration = Duration::from_millis(20);
/// The least time between two tries of watches that were refused. Each try is up to three requests.
const REFUSED_WATCHES_APART: Duration = Duration::from_secs(2);

/// A type that can be fetched.
pub(in crate::controller) trait Fetchable:
    Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static
{
}

impl<T: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static> Fetchable for T {}

pub(in crate::controller) struct FetchOptions {
    pub(in crate::controller) max_watches: usize,
    /// Those that stand in for watches of metadata.
    pub(in crate::controller) informers: Vec<Arc<dyn Versions>>,
}

impl Default for FetchOptions {
    fn default() -> Self {
        Self { max_watches: 256, informers: Vec::new() }
    }
}

/// Those of one controller.
pub(in crate::controller) struct Fetches {
    connection: Connection,
    cluster: OnceLock<Cluster>,
    /// That of the primary's cluster.
    registry: Arc<Registry>,
    waker: Waker,
    options: FetchOptions,
    kinds: Mutex<HashMap<TypeId, Weak<dyn Any + Send + Sync>>>,
    /// For single names.
    watches: Semaphore,
    namespace_watches: Semaphore,
    polls: Pace,
    refused_names: Pace,
    refused_namespaces: Pace,
}

/// Keeps requests apart.
struct Pace {
    apart: Duration,
    next: tokio::sync::Mutex<Instant>,
}

impl Pace {
    fn new(apart: Duration) -> Self {
        Self { apart, next: Instant::now().into() }
    }

    /// Those who wait stand in line and reserve nothing, so one that is cancelled delays nobody.
    async fn wait(&self) {
        let mut next = self.next.lock().await;
        sleep_until(*next).await;
        *next = Instant::now() + self.apart;
    }
}

impl Fetches {
    pub(in crate::controller) fn new(
        connection: &Connection,
        registry: Arc<Registry>,
        waker: Waker,
        options: FetchOptions,
    ) -> Self {
        let permits = || Semaphore::new(options.max_watches.min(Semaphore::MAX_PERMITS));
        Self {
            connection: connection.clone(),
            cluster: OnceLock::new(),
            registry,
            waker,
            watches: permits(),
            namespace_watches: permits(),
            options,
            kinds: Mutex::default(),
            polls: Pace::new(POLLS_APART),
            refused_names: Pace::new(REFUSED_WATCHES_APART),
            refused_namespaces: Pace::new(REFUSED_WATCHES_APART),
        }
    }

    /// For the watches of single names. Another controller's might lag behind what this one has written.
    fn cluster(&self) -> &Cluster {
        self.cluster.get_or_init(|| Cluster::on(self.connection.clone()))
    }

    /// For overviews, which all controllers share. Each controller's first read of a name goes to the server anyway.
    fn shared_cluster(&self) -> Cluster {
        self.cluster().with_registry(self.registry.of_fetches())
    }

    fn kind<T: Fetchable>(self: &Arc<Self>) -> Arc<Kind<T>> {
        let mut kinds = self.kinds.lock();
        kinds.get(&TypeId::of::<T>()).and_then(|kind| kind.upgrade()?.downcast().ok()).unwrap_or_else(|| {
            let kind = Arc::new(Kind::<T>::new(self));
            kinds.insert(TypeId::of::<T>(), Arc::downgrade(&kind) as Weak<dyn Any + Send + Sync>);
            kind
        })
    }
}

/// A name that is followed by itself, for as long as a key has read it so.
struct Followed<T: 'static> {
    name: Arc<Name<T>>,
    _task: Task,
}

impl<T: Fetchable> Tracked for Followed<T> {
    fn release(&self, _: Topic, reader: &Key) {
        self.name.remove_reader(reader);
    }

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        self.name.watch().map(|informer| informer.cache())
    }
}

impl<T> Drop for Followed<T> {
    fn drop(&mut self) {
        self.name.kind.followed.forget(&self.name.key);
    }
}

impl Call {
    pub(super) async fn fetch<T: Fetchable>(&self, key: &Key) -> Result<Option<Arc<T>>, Error> {
        // A bare name would have us watch that name in every namespace.
        let scope = TypeId::of::<T::Scope>();
        let fits = match key.namespace() {
            None if scope == TypeId::of::<NamespaceResourceScope>() => Err(Answer::NAMESPACED),
            Some(_) if scope == TypeId::of::<ClusterResourceScope>() => Err(Answer::CLUSTER_SCOPED),
            _ => check_key(key),
        };
        fits.map_err(|why| {
            let resource = resource_name::<T>(&T::DynamicType::default());
            Error::new(ErrorKind::Invalid, format!("cannot fetch {resource} {key:?}: {why}"))
        })?;
        let kind = self.services.fetches.kind::<T>();
        let mut tried = self.try_overview(kind.overview_of_all(key), key).await;
        if !matches!(tried, Some((_, State::Working(_)))) {
            let is_hopeless = matches!(tried, Some((_, State::Failing)));
            tried = self.try_overview(kind.overview_of_namespace(key, is_hopeless), key).await;
        }
        if let Some((overview, State::Working(versions))) = tried {
            let content = kind.contents.get_or_make(key, || Content::new(&kind, key));
            self.track(|| [Read(content.clone(), Topic::default())]);
            return content.read(&overview, &versions, self).await;
        }
        let followed = kind.followed.get_or_make(key, || {
            let name = Arc::new(Name::new(&kind, key));
            Followed { _task: Task::spawn(time_sliced(name.clone().follow())), name }
        });
        self.track(|| {
            followed.name.add_reader(&self.key);
            [Read(followed.clone(), Topic::default())]
        });
        followed.name.read(&self.key, self.term_began).await
    }

    async fn try_overview<T: Fetchable>(
        &self,
        overview: Option<Arc<Overview<T>>>,
        key: &Key,
    ) -> Option<(Arc<Overview<T>>, State)> {
        let overview = overview?;
        self.track(|| {
            overview.add_reader(&self.key);
            [Read(overview.clone(), Topic::default())]
        });
        let state = overview.state(&self.key, key).await;
        Some((overview, state))
    }
}
