//! The reads behind a reconcile's context. They give a true answer or an error, and never a guess.
//!
//! Each first waits until the store has caught up with the moment `since`, for as long as nothing is wrong with it.

use std::borrow::Borrow;
use std::collections::BinaryHeap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use tokio::time::{Instant, sleep, timeout_at};

use super::cache::Cached;
use super::children::Child;
use super::handle::Informer;
use super::running::LOOKUP_INTERVAL;
use crate::coop::yield_if_due;
use crate::error::{Error, ErrorKind};
use crate::health::{Condition, Moment};
use crate::index::Index;
use crate::key::Key;
use crate::reflector::Answer;
use crate::scope::{LabelQuery, Shard, is_namespace};
use crate::table::{Body, Purpose};

/// How long a read waits for a store that is in trouble, or lags.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

impl<K: Resource + Send + Sync + 'static> Informer<K> {
    /// The cached object, or `None` if the server says that there is none within the informer's selectors.
    pub(crate) async fn get_strictly(&self, key: &Key, since: Moment) -> Result<Option<Arc<K>>, Error> {
        let (scope, namespace) = (self.scope(), key.namespace());
        let mut deadline: Option<Instant> = None;
        loop {
            yield_if_due().await;
            if namespace.is_none() && self.0.health.watch(None, |_| ()).is_none() {
                return Err(self.invalid(key.as_str(), Answer::NAMESPACED));
            }
            self.caught_up(namespace, since).await?;
            match self.resolve(key) {
                Cached::Found(object) => return Ok(Some(object)),
                Cached::Unreadable(reason) => return Err(unreadable(&scope.resource, key, &reason)),
                Cached::Unlisted => continue,
                Cached::Unwatched => return Err(self.unwatched(namespace)),
                Cached::Missing if !self.0.health.is_served() && self.0.server.options.is_optional => {
                    return Ok(None);
                }
                Cached::Missing => {}
            }
            let version = match self.ask(key).await? {
                // Its arrival would wake nobody.
                Answer::Nothing if scope.selection.may_not_hear_of(key) => {
                    return Err(self.invalid(key.as_str(), "it may come to be in another shard"));
                }
                Answer::Nothing => return Ok(None),
                Answer::OtherShard => return Err(self.invalid(key.as_str(), Answer::OTHER_SHARD)),
                Answer::Impossible(why) => return Err(self.invalid(key.as_str(), why)),
                Answer::Object(version) => version,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + READ_TIMEOUT);
            match timeout_at(deadline, self.arrival(key, &version)).await {
                Ok(true) => {}
                Ok(false) if Instant::now() < deadline => sleep(LOOKUP_INTERVAL).await,
                _ => {
                    let (resource, status) = (&scope.resource, self.status());
                    let text = format!(
                        "the server has {resource} {key}, and the cache does not yet. It is {status:#}"
                    );
                    return Err(Error::new(ErrorKind::Timeout, text));
                }
            }
        }
    }

    /// The cached objects whose labels match, in a namespace or with `None` in all.
    pub(crate) async fn matching_strictly(
        &self,
        namespace: Option<&str>,
        query: &LabelQuery,
        since: Moment,
    ) -> Result<Vec<Arc<K>>, Error> {
        self.refuse_shard(|shard| shard.by_namespace && namespace.is_some_and(|it| shard.holds(it, "")))?;
        if let Some(namespace) = namespace.filter(|namespace| !is_namespace(namespace)) {
            return Err(self.invalid(namespace, "that is not the name of a namespace; None is all of them"));
        }
        self.caught_up(namespace, since).await?;
        while !query.required.is_empty() && self.0.store.index_some_labels() {
            yield_if_due().await;
        }
        let (table, mut found) = (self.0.store.snapshot(), Vec::new());
        if namespace.is_some() && table.has_listed(namespace) != Some(true) {
            return Err(self.unwatched(namespace));
        }
        let candidates = table.candidates(namespace, &query.required);
        // A heap puts siblings together in steps, where a sort could not yield.
        let mut by_family: BinaryHeap<(usize, usize)> = BinaryHeap::with_capacity(candidates.len());
        for (place, (_, body)) in candidates.iter().enumerate() {
            by_family.push((body.family(), place));
            yield_if_due().await;
        }
        while let Some((_, place)) = by_family.pop() {
            let (key, body) = candidates[place];
            if query.matches(&body.head(K::meta)) {
                found.push((key.clone(), body.clone()));
            }
            yield_if_due().await;
        }
        self.objects(self.in_order(found)).await
    }

    /// The cached objects that have a value in one of this informer's indexes. Trouble in another namespace than the
    /// reader's own is no error, since one tenant could then stop all.
    pub(crate) async fn indexed_strictly<V, Q>(
        &self,
        index: &Index<K, V>,
        value: &Q,
        readers_namespace: Option<&str>,
        since: Moment,
    ) -> Result<Vec<Child<K>>, Error>
    where
        V: Borrow<Q> + Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + ?Sized,
    {
        self.refuse_shard(|shard| shard.by_namespace)?;
        let health = &self.0.health;
        self.caught_up(readers_namespace.filter(|own| health.watch(Some(own), |_| ()).is_some()), since)
            .await?;
        let mut coming = health.behind(since, usize::MAX);
        coming.retain(|other| health.watch(other.as_deref(), |watch| watch.cause.is_none()) == Some(true));
        futures::future::join_all(coming.iter().map(|other| self.caught_up(other.as_deref(), since))).await;
        let found = index.entries(value);
        let Some((key, why)) = index.any_unindexed(readers_namespace) else {
            return Ok(self.in_order(found));
        };
        let text =
            format!("the index cannot tell whether {} {key} has the value: {why}", self.scope().resource);
        Err(Error::unreadable(key, text))
    }

    /// Fails as soon as a watch that is behind is blocked, and after [`READ_TIMEOUT`] if one has any other trouble.
    pub(super) async fn caught_up(&self, namespace: Option<&str>, since: Moment) -> Result<(), Error> {
        let health = &self.0.health;
        if health.is_current(namespace, since) {
            return Ok(());
        }
        Box::pin(self.until_caught_up(namespace, since)).await
    }

    async fn until_caught_up(&self, namespace: Option<&str>, since: Moment) -> Result<(), Error> {
        let health = &self.0.health;
        let trouble = |counts: fn(&Condition) -> bool| {
            let cause = |watch: &Condition| {
                watch.cause.clone().filter(|_| watch.current_as_of <= since && counts(watch))
            };
            match namespace {
                Some(_) => health.watch(namespace, cause).flatten(),
                None => health.find(cause),
            }
        };
        let late = async {
            sleep(READ_TIMEOUT).await;
            health.until(|| trouble(|_| true)).await
        };
        tokio::select! {
            biased;
            error = health.until(|| trouble(|watch| watch.state.is_stuck())) => Err(error),
            () = self.0.catch_up(namespace, since) => Ok(()),
            error = late => Err(error),
        }
    }

    /// Another shard's objects have neither labels nor index values here, and would be left out in silence.
    fn refuse_shard(&self, has_all: impl FnOnce(Shard) -> bool) -> Result<(), Error> {
        if self.scope().selection.shard.is_none_or(has_all) {
            return Ok(());
        }
        let text = format!("cannot select among {}: some may be in another shard", self.scope().resource);
        Err(Error::new(ErrorKind::Invalid, text))
    }

    /// In the order of their keys, so that what is made from them does not change by chance.
    pub(crate) fn in_order(&self, mut bodies: Vec<(Key, Body<K>)>) -> Vec<Child<K>> {
        bodies.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        bodies.into_iter().map(|(key, body)| Child { key, body }).collect()
    }

    pub(crate) async fn objects(&self, found: Vec<Child<K>>) -> Result<Vec<Arc<K>>, Error> {
        let mut objects: Vec<Arc<K>> = Vec::with_capacity(found.len());
        for one in found {
            yield_if_due().await;
            objects.push(self.object_of(one, Purpose::Read)?);
        }
        Ok(objects)
    }

    fn invalid(&self, what: &str, why: &str) -> Error {
        Error::new(ErrorKind::Invalid, format!("cannot read {} {what:?}: {why}", self.scope().resource))
    }

    pub(super) fn unwatched(&self, namespace: Option<&str>) -> Error {
        let (resource, namespace) = (&self.scope().resource, namespace.unwrap_or_default());
        Error::new(
            ErrorKind::Invalid,
            format!("the informer of {resource} does not watch namespace {namespace:?}"),
        )
    }
}

pub(crate) fn unreadable(resource: &str, key: &Key, reason: &str) -> Error {
    Error::unreadable(key.clone(), format!("{resource} {key} is unreadable: {reason}"))
}
