//! Tracked reads: what a reconcile reads through its context wakes its key when it changes.
//!
//! A read is registered before it is made, so no change can fall between the two. What is read has a [`Tracked`] that
//! wakes its readers: the follower of an informer, or the task of a name that is fetched.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use kube::Resource;
use kube::core::Selector;

use super::call::Call;
use crate::controller::sources::{Follower, HealthChange, Topic};
use crate::error::{Error, ErrorKind};
use crate::index::Index;
use crate::informer::{Cache, Child, Informer};
use crate::key::Key;
use crate::scope::LabelQuery;
use crate::store::MergeClock;

pub(in crate::controller) trait Tracked: std::any::Any + Send + Sync {
    /// The key no longer depends on the topic.
    fn release(&self, topic: Topic, reader: &Key);
    /// The informer behind it, if there is one now.
    fn cache(&self) -> Option<Arc<dyn Cache>>;
}

/// It keeps what was read alive.
#[derive(Clone)]
pub(in crate::controller) struct Read(pub(super) Arc<dyn Tracked>, pub(super) Topic);

impl Read {
    pub(in crate::controller) fn release(self, reader: &Key) {
        self.0.release(self.1, reader);
    }

    fn identity(&self) -> (usize, Topic) {
        (Arc::as_ptr(&self.0).addr(), self.1)
    }
}

impl PartialEq for Read {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Read {}

impl Hash for Read {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Those of one reconcile.
#[derive(Default)]
pub(in crate::controller) struct Reads {
    /// Each once, in the order in which they were made.
    pub(in crate::controller) all: Vec<Read>,
    known: HashSet<(usize, Topic)>,
    /// The clock of each follower that can wake the key, with its time before the first read.
    pub(in crate::controller) merge_times: Vec<(MergeClock, u64)>,
    /// The addresses of those followers that it has read from.
    followers: Vec<usize>,
}

impl Reads {
    pub(super) fn new(merge_times: Vec<(MergeClock, u64)>) -> Self {
        Self { merge_times, ..Self::default() }
    }

    fn add(&mut self, reads: impl IntoIterator<Item = Read>) {
        self.all.extend(reads.into_iter().filter(|read| self.known.insert(read.identity())));
    }
}

impl Call {
    /// Registers reads, unless the reconcile has ended.
    pub(super) fn track<I: IntoIterator<Item = Read>>(&self, register: impl FnOnce() -> I) {
        if let Some(reads) = &mut *self.reads.lock() {
            reads.add(register());
        }
    }

    fn track_topics<T, I>(&self, informer: &Informer<T>, register: impl FnOnce(&Follower<T>) -> I)
    where
        T: Resource + Send + Sync + 'static,
        I: IntoIterator<Item = Topic>,
    {
        let follower = self.services.followers.of(informer);
        let Some(reads) = &mut *self.reads.lock() else { return };
        let address = Arc::as_ptr(&follower).addr();
        if !reads.followers.contains(&address) {
            reads.followers.push(address);
            reads.merge_times.push(follower.merge_time());
        }
        reads.add(register(&follower).into_iter().map(|topic| Read(follower.clone(), topic)));
    }

    fn track_name<T: Resource + Send + Sync + 'static>(&self, informer: &Informer<T>, key: &Key) {
        self.track_topics(informer, |follower| {
            [follower.dependents().lock().add(Topic::name(key), &self.key)]
        });
    }

    /// A read that fails while its watch is down, as for a missing CRD, may be followed by no change at all. So it
    /// depends on the watch's recovery.
    async fn or_await_recovery<T, R>(
        &self,
        informer: &Informer<T>,
        namespace: Option<&str>,
        read: impl Future<Output = Result<R, Error>>,
    ) -> Result<R, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let cache = informer.cache();
        let works = || cache.health().is_live(namespace) && cache.health().is_served();
        let has_worked = works();
        let result = read.await;
        if result.is_err() && !(has_worked && works()) {
            let recovery = HealthChange::Live(namespace.map(str::to_owned));
            self.track_topics(informer, |follower| [follower.await_health(recovery, &self.key)]);
        }
        result
    }

    /// The one read that is registered afterwards, since it waits for a state and not for a change.
    pub(super) fn is_served<T: Resource + Send + Sync + 'static>(&self, informer: &Informer<T>) -> bool {
        let is_served = informer.is_served();
        if !is_served {
            self.children.found_unserved(&informer.scope().resource);
        }
        self.track_topics(informer, |follower| {
            [follower.await_health(HealthChange::Served(!is_served), &self.key)]
        });
        is_served
    }

    pub(super) async fn get<T>(&self, informer: &Informer<T>, key: &Key) -> Result<Option<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        self.track_name(informer, key);
        self.or_await_recovery(informer, key.namespace(), informer.get_strictly(key, self.term_began)).await
    }

    /// Like [`get`](Self::get), but it does not ask the server about an object that the cache lacks.
    pub(super) async fn child<T>(&self, informer: &Informer<T>, key: &Key) -> Result<Option<Child<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        self.track_name(informer, key);
        self.or_await_recovery(informer, key.namespace(), informer.child(key, self.term_began)).await
    }

    pub(super) async fn is_namespaced<T>(&self, informer: &Informer<T>) -> Result<bool, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        self.or_await_recovery(informer, None, informer.is_namespaced(self.term_began)).await
    }

    pub(super) async fn matching<T>(
        &self,
        informer: &Informer<T>,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let query = Arc::new(LabelQuery::new(selector));
        self.track_topics(informer, |follower| {
            follower.dependents().lock().add_selector(namespace, &query, &self.key)
        });
        self.or_await_recovery(
            informer,
            namespace,
            informer.matching_strictly(namespace, &query, self.term_began),
        )
        .await
    }

    pub(super) async fn indexed<T, V, Q>(&self, index: &Index<T, V>, value: &Q) -> Result<Vec<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
        V: Borrow<Q> + Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + Sync + ?Sized,
    {
        let informer = Informer::of_index(index).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the index is an Indexer's, and only an informer's can be tracked")
        })?;
        informer.objects(self.undecoded(&informer, index, value).await?).await
    }

    /// What [`indexed`](Self::indexed) finds, before any of it is decoded.
    pub(super) async fn undecoded<T, V, Q>(
        &self,
        informer: &Informer<T>,
        index: &Index<T, V>,
        value: &Q,
    ) -> Result<Vec<Child<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
        V: Borrow<Q> + Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + Sync + ?Sized,
    {
        let number = index.number();
        self.track_topics(informer, |follower| {
            let (mut dependents, index) = (follower.dependents().lock(), index.clone());
            dependents.indexes.entry(number).or_insert_with(|| {
                Arc::new(move |key, object| match index.values_for(key, object) {
                    Some(values) => values.iter().map(|value| Topic::index_value(number, value)).collect(),
                    None => vec![Topic::unindexed(number)],
                })
            });
            [dependents.add(Topic::index_value(number, value), &self.key)]
        });
        let is_watched = |own: &&str| informer.cache().health().watch(Some(own), |_| ()).is_some();
        let (own, needed) = (self.key.namespace(), self.key.namespace().filter(is_watched));
        let read = || {
            self.or_await_recovery(
                informer,
                needed,
                informer.indexed_strictly(index, value, own, self.term_began),
            )
        };
        match read().await {
            // Only a read that fails depends on the objects whose values are not known.
            Err(error) if error.kind() == ErrorKind::Unreadable => {
                self.track_topics(informer, |follower| {
                    [follower.dependents().lock().add(Topic::unindexed(number), &self.key)]
                });
                read().await
            }
            result => result,
        }
    }
}
