//! One watch for many names: it shows which version each object has, in a namespace or in the whole cluster.
//!
//! A fetch is then a tracked read of that informer, with all that such a read promises. The object itself is a
//! [`Content`], which is read from the server when the informer shows another version than the one that is kept.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use imbl::OrdSet;
use kube::Resource;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Fetchable;
use super::backoff::WatchBackoff;
use super::kind::Kind;
use super::name::Version;
use crate::controller::context::{Call, Tracked};
use crate::controller::keys::Wake;
use crate::controller::sources::Topic;
use crate::coop::time_sliced;
use crate::error::{Error, ErrorKind};
use crate::informer::{Cache, Informer, READ_TIMEOUT};
use crate::key::Key;
use crate::reflector::{Collection, get_by_name};
use crate::signal::Signal;
use crate::table::Head;
use crate::task::Task;

/// An informer of any type, of which only the versions matter.
pub(in crate::controller) trait Versions: Send + Sync {
    fn cache(&self) -> Arc<dyn Cache>;
    /// A tracked read.
    fn of<'a>(&'a self, key: &'a Key, call: &'a Call) -> BoxFuture<'a, Result<Version, Error>>;
}

impl<T: Resource + Send + Sync + 'static> Versions for Informer<T> {
    fn cache(&self) -> Arc<dyn Cache> {
        Informer::cache(self)
    }

    fn of<'a>(&'a self, key: &'a Key, call: &'a Call) -> BoxFuture<'a, Result<Version, Error>> {
        Box::pin(async move {
            if let Some(cached) = call.child(self, key).await? {
                return Ok(Version::of(key, Some(cached.head())));
            }
            // This waits for an object that is only late. If the informer never had it, nor would it tell of its delete.
            let object = call.get(self, key).await?;
            Ok(Version::of(key, object.as_ref().map(|object| Head::Decoded(object.meta()))))
        })
    }
}

/// Its task runs for as long as a key has tried it, also in vain.
pub(super) struct Overview<T: 'static> {
    shared: Arc<Shared<T>>,
    _task: Task,
}

struct Shared<T: 'static> {
    kind: Arc<Kind<T>>,
    /// Empty for the whole cluster.
    namespace: Key,
    state: Signal<State>,
    /// They are woken when it begins or ceases to work, and so choose anew.
    readers: Mutex<OrdSet<Key>>,
}

enum State {
    Starting,
    Working(Arc<dyn Versions>),
    Failing,
}

impl<T: Fetchable> Overview<T> {
    pub(super) fn start(kind: &Arc<Kind<T>>, namespace: &Key) -> Self {
        let (kind, namespace, state) = (kind.clone(), namespace.clone(), Signal::new(State::Starting));
        let shared = Arc::new(Shared { kind, namespace, state, readers: Mutex::default() });
        Self { _task: Task::spawn(time_sliced(shared.clone().run())), shared }
    }

    pub(super) fn add_reader(&self, reader: &Key) {
        self.shared.readers.lock().insert(reader.clone());
    }

    /// `None` if it does not work at present.
    pub(super) async fn versions(&self) -> Option<Arc<dyn Versions>> {
        let look = |state: &State| match state {
            State::Starting => None,
            State::Working(versions) => Some(Some(versions.clone())),
            State::Failing => Some(None),
        };
        self.shared.state.until(look).await
    }
}

impl<T: Fetchable> Tracked for Overview<T> {
    fn release(&self, _: Topic, reader: &Key) {
        self.shared.readers.lock().remove(reader);
    }

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        None
    }
}

impl<T> Drop for Overview<T> {
    fn drop(&mut self) {
        self.shared.kind.overviews.forget(&self.shared.namespace);
    }
}

impl<T: Fetchable> Shared<T> {
    fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }

    async fn run(self: Arc<Self>) {
        let (fetches, mut backoff) = (&self.kind.fetches, WatchBackoff::default());
        loop {
            let is_counted = self.kind.given.is_none() && self.namespace().is_some();
            let permit = match is_counted.then(|| fetches.namespace_watches.try_acquire()) {
                Some(Err(_)) => {
                    self.set(State::Failing).await;
                    fetches.namespace_watches.acquire().await.ok()
                }
                permit => permit.and_then(Result::ok),
            };
            let began = Instant::now();
            let Err(error) = self.work_until_stuck().await;
            drop(permit);
            tracing::debug!("cannot watch the metadata of {} for fetch: {error}", self.kind.resource);
            self.set(State::Failing).await;
            backoff.fail(&error, began.elapsed());
            backoff.wait(fetches).await;
        }
    }

    async fn work_until_stuck(&self) -> Result<Infallible, Error> {
        let namespace = self.namespace();
        let versions: Arc<dyn Versions> = self.kind.given.clone().unwrap_or_else(|| {
            let all = self.kind.fetches.cluster().informer::<T>().only_versions();
            Arc::new(namespace.into_iter().fold(all, |all, namespace| all.namespace(namespace)).start())
        });
        let cache = versions.cache();
        let health = cache.health();
        let mut live = pin!(health.until(|| match health.is_live(namespace) {
            true => Some(Ok(())),
            false => health.check(namespace).err().map(Err),
        }));
        match timeout(READ_TIMEOUT, &mut live).await {
            Ok(result) => result?,
            // A long list goes on, and readers need not wait for it.
            Err(_) => {
                self.set(State::Failing).await;
                live.await?;
            }
        }
        self.set(State::Working(versions)).await;
        self.take_over().await;
        Err(health.until(|| health.check(namespace).err()).await)
    }

    async fn set(&self, new: State) {
        let is_failing = matches!(new, State::Failing);
        match self.state.modify(|state| std::mem::replace(state, new)) {
            State::Starting => {}
            State::Failing if is_failing => {}
            _ => self.wake(self.readers()).await,
        }
    }

    /// Wakes those who have a narrower watch, or none. That ends when the last of them has come here.
    async fn take_over(&self) {
        let namespace = self.namespace();
        for (key, followed) in self.kind.followed.all() {
            if namespace.is_none() || key.namespace() == namespace {
                self.wake(followed.name.readers()).await;
            }
        }
        for (_, other) in self.kind.overviews.all() {
            if namespace.is_none() && other.shared.namespace().is_some() {
                self.wake(other.shared.readers()).await;
            }
        }
    }

    fn readers(&self) -> OrdSet<Key> {
        self.readers.lock().clone()
    }

    async fn wake(&self, readers: OrdSet<Key>) {
        self.kind.fetches.waker.wake_each(readers, &Wake::Low).await;
    }
}

/// The object of one name, for as long as a key has read it through an overview.
pub(super) struct Content<T: 'static> {
    kind: Arc<Kind<T>>,
    key: Key,
    /// Locked during the request, which serves all who read the name at that moment.
    object: tokio::sync::Mutex<Option<Arc<T>>>,
}

impl<T: Fetchable> Content<T> {
    pub(super) fn new(kind: &Arc<Kind<T>>, key: &Key) -> Self {
        Self { kind: kind.clone(), key: key.clone(), object: Default::default() }
    }

    /// The object at the version that the informer shows, or a later one.
    pub(super) async fn read(&self, versions: &dyn Versions, call: &Call) -> Result<Option<Arc<T>>, Error> {
        let key = &self.key;
        let shown = versions.of(key, call).await?;
        let is_shown = |object: &Arc<T>| {
            shown != Version::Present(None) && shown == Version::of(key, Some(Head::Decoded(object.meta())))
        };
        let of_own_watch = || self.kind.followed.get(key)?.name.watch()?.get(key);
        let mut kept = self.object.lock().await;
        *kept = kept.take().or_else(of_own_watch).filter(is_shown);
        if kept.is_none() && shown != Version::Absent {
            let json = Box::pin(self.request(&*versions.cache())).await?;
            *kept = json.map(|json| self.kind.decode(key, &json)).transpose()?;
        }
        Ok(kept.clone())
    }

    /// A get is the quicker. A list of the one name needs no right that the informer lacks.
    async fn request(&self, informer: &dyn Cache) -> Result<Option<Vec<u8>>, Error> {
        let (Kind { fetches, throttle, .. }, key) = (&*self.kind, &self.key);
        let collection = Collection::of::<T>(&T::DynamicType::default(), key.namespace());
        match get_by_name(&fetches.connection, throttle, &collection, key.name(), T::metadata_api()).await {
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                Ok(informer.server().whole(key).await?.map(|object| object.to_string().into_bytes()))
            }
            result => result,
        }
    }
}

impl<T: Fetchable> Tracked for Content<T> {
    fn release(&self, _: Topic, _: &Key) {}

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        None
    }
}

impl<T> Drop for Content<T> {
    fn drop(&mut self) {
        self.kind.contents.forget(&self.key);
    }
}
