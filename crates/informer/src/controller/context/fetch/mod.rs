//! Tracked reads of single objects that no informer has. Each name has a task, which watches it or polls it.

mod follow;
mod name;

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use kube_informer_connect::Connection;
use parking_lot::{Mutex, Once};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use self::name::Name;
use super::{Call, Read, Tracked};
use crate::cluster::Cluster;
use crate::controller::keys::Waker;
use crate::controller::sources::Topic;
use crate::coop::time_sliced;
use crate::error::{Error, ErrorKind};
use crate::informer::Cache;
use crate::key::Key;
use crate::reflector::{Answer, Throttle};
use crate::scope::{check_key, resource_name};
use crate::task::Task;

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
    /// Informers that tell when to poll.
    pub(in crate::controller) hints: Vec<Arc<dyn Cache>>,
}

impl Default for FetchOptions {
    fn default() -> Self {
        Self { max_watches: 256, hints: Vec::new() }
    }
}

/// Those of one controller.
pub(in crate::controller) struct Fetches {
    connection: Connection,
    cluster: OnceLock<Cluster>,
    waker: Waker,
    names: Mutex<HashMap<(TypeId, Key), Weak<dyn Tracked>>>,
    watches: Semaphore,
    hints: Vec<Arc<dyn Cache>>,
    kinds: Mutex<HashMap<String, Arc<Kind>>>,
    polls: Pace,
    refused_watches: Pace,
}

/// What the names of one resource share.
#[derive(Default)]
struct Kind {
    throttle: Throttle,
    warning: Once,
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
    pub(in crate::controller) fn new(connection: &Connection, waker: Waker, options: FetchOptions) -> Self {
        Self {
            connection: connection.clone(),
            cluster: OnceLock::new(),
            waker,
            names: Mutex::default(),
            watches: Semaphore::new(options.max_watches.min(Semaphore::MAX_PERMITS)),
            hints: options.hints,
            kinds: Mutex::default(),
            polls: Pace::new(POLLS_APART),
            refused_watches: Pace::new(REFUSED_WATCHES_APART),
        }
    }

    fn followed<T: Fetchable>(self: &Arc<Self>, key: &Key) -> Arc<Followed<T>> {
        let (mut names, id) = (self.names.lock(), (TypeId::of::<T>(), key.clone()));
        let known = names.get(&id).and_then(Weak::upgrade).map(|known| known as Arc<dyn Any + Send + Sync>);
        known.and_then(|known| known.downcast().ok()).unwrap_or_else(|| {
            let name = Arc::new(Name::new(self, key));
            let followed =
                Arc::new(Followed { _task: Task::spawn(time_sliced(name.clone().follow())), name });
            names.insert(id, Arc::downgrade(&followed) as Weak<dyn Tracked>);
            followed
        })
    }

    fn cluster(&self) -> &Cluster {
        self.cluster.get_or_init(|| Cluster::on(self.connection.clone()))
    }

    fn kind(&self, resource: &str) -> Arc<Kind> {
        self.kinds.lock().entry(resource.to_owned()).or_default().clone()
    }
}

/// A name, for as long as a key has read it.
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
        let (mut names, id) = (self.name.fetches.names.lock(), (TypeId::of::<T>(), self.name.key.clone()));
        // A successor may have its place already.
        if names.get(&id).is_some_and(|followed| followed.strong_count() == 0) {
            names.remove(&id);
        }
        if names.capacity() / 8 > names.len() + 16 {
            names.shrink_to_fit();
        }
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
        let followed = self.services.fetches.followed::<T>(key);
        self.track(|| {
            followed.name.add_reader(&self.key);
            [Read(followed.clone(), Topic::default())]
        });
        followed.name.read(&self.key, self.term_began).await
    }
}
