//! Reads from an informer that give a true answer or an error, and never a guess.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use kube::core::Selector;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Reading;
use super::dependents::{IndexTopics, Topic};
use crate::coop::yield_if_due;
use crate::error::{Error, ErrorKind};
use crate::index::Index;
use crate::informer::{LOOKUP_INTERVAL, Running};
use crate::key::{AsKey, Key};
use crate::reflector::Answer;
use crate::scope::{LabelQuery, Shard, is_namespace};
use crate::store::Awaited;
use crate::table::Body;

/// How long a read waits for a cache that is in trouble, or lags.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

impl Reading {
    pub(in crate::controller) async fn get<T>(
        &self,
        informer: &Arc<Running<T>>,
        key: &Key,
    ) -> Result<Option<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        self.track(informer, |tracker, reader| [tracker.dependents.lock().add(Topic::name(key), reader)]);
        get(informer, key).await
    }

    pub(in crate::controller) async fn matching<T>(
        &self,
        informer: &Arc<Running<T>>,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        refuse_shard(informer, |shard| {
            shard.by_namespace && namespace.is_some_and(|it| shard.holds(it, ""))
        })?;
        if let Some(namespace) = namespace.filter(|namespace| !is_namespace(namespace)) {
            return Err(invalid(
                informer,
                namespace,
                "that is not the name of a namespace; None is all of them",
            ));
        }
        let query = Arc::new(LabelQuery::new(selector));
        self.track(informer, |tracker, reader| {
            tracker.dependents.lock().add_selector(namespace, &query, reader)
        });
        listed(informer, namespace).await?;
        let (table, mut found) = (informer.store.snapshot(), Vec::new());
        if namespace.is_some() && table.has_listed(namespace) != Some(true) {
            return Err(invalid(
                informer,
                namespace.unwrap_or_default(),
                "the namespace is no longer watched",
            ));
        }
        for (key, body) in table.entries(namespace) {
            if query.matches(&body.head(T::meta)) {
                found.push((key.clone(), body.clone()));
            }
            yield_if_due().await;
        }
        objects(informer, found).await
    }

    pub(in crate::controller) async fn indexed<T, V, Q>(
        &self,
        index: &Index<T, V>,
        value: &Q,
    ) -> Result<Vec<Arc<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
        V: Borrow<Q> + Clone + Eq + Hash + Send + Sync + 'static,
        Q: Eq + Hash + ?Sized,
    {
        let informer =
            index.owner.clone().and_then(|owner| owner.downcast::<Running<T>>().ok()).ok_or_else(|| {
                Error::new(
                    ErrorKind::Invalid,
                    "the index is an Indexer's, and only an informer's can be tracked",
                )
            })?;
        refuse_shard(&informer, |shard| shard.by_namespace)?;
        let number = index.number();
        self.track(&informer, |tracker, reader| {
            let (mut dependents, index) = (tracker.dependents.lock(), index.clone().with_owner(None));
            dependents.indexes.entry(number).or_insert_with(|| -> IndexTopics<T> {
                Arc::new(move |key, object| match index.values_for(key, object) {
                    Some(values) => values.iter().map(|value| Topic::index_value(number, value)).collect(),
                    None => vec![Topic::unindexed(number)],
                })
            });
            [dependents.add(Topic::index_value(number, value), reader)]
        });
        listed(&informer, None).await?;
        let found = index.entries(value);
        if index.any_unindexed(self.key.namespace()).is_none() {
            return objects(&informer, found).await;
        }
        // Only a read that fails depends on such objects. As ever, it is tracked before it is made.
        self.track(&informer, |tracker, reader| {
            [tracker.dependents.lock().add(Topic::unindexed(number), reader)]
        });
        let found = index.entries(value);
        let Some((key, why)) = index.any_unindexed(self.key.namespace()) else {
            return objects(&informer, found).await;
        };
        let text =
            format!("the index cannot tell whether {} {key} has the value: {why}", informer.scope.resource);
        Err(Error::unreadable(key, text))
    }
}

/// Another shard's objects have neither labels nor index values here, and would be left out in silence.
fn refuse_shard<T>(
    Running { scope, .. }: &Running<T>,
    has_all: impl FnOnce(Shard) -> bool,
) -> Result<(), Error> {
    if scope.selection.shard.is_none_or(has_all) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Invalid,
        format!("cannot select among {}: some may be in another shard", scope.resource),
    ))
}

/// The cached object, or `None` if the server says that there is none within the informer's selectors.
pub(super) async fn get<T>(informer: &Running<T>, key: &Key) -> Result<Option<Arc<T>>, Error> {
    let (Running { store, server, scope, .. }, namespace) = (informer, key.namespace());
    let mut deadline: Option<Instant> = None;
    loop {
        yield_if_due().await;
        match store.read(|table| (table.body(key.key_ref()).cloned(), table.has_listed(namespace))) {
            (Some(body), _) => return object(informer, key, body).map(Some),
            (_, None) if namespace.is_none() => {
                return Err(invalid(informer, key.as_str(), Answer::NAMESPACED));
            }
            (_, Some(true)) => {}
            _ => {
                listed(informer, namespace).await?;
                continue;
            }
        }
        if scope.selection.is_another_shards(key) {
            return Err(invalid(informer, key.as_str(), Answer::OTHER_SHARD));
        }
        server.learn_scope(|| store.snapshot().bodies().next().map(|(key, _)| key.clone()));
        let version = match server.about(key, scope.selection.hides_key(key)).await? {
            // Its arrival would wake nobody.
            Answer::Nothing if scope.selection.shard.is_some_and(|shard| !shard.by_namespace) => {
                return Err(invalid(informer, key.as_str(), "it may come to be in another shard"));
            }
            Answer::Nothing => return Ok(None),
            Answer::OtherShard => return Err(invalid(informer, key.as_str(), Answer::OTHER_SHARD)),
            Answer::Impossible(why) => return Err(invalid(informer, key.as_str(), why)),
            Answer::Object(version) => version,
        };
        let has_come = || {
            let has_passed = store.has_reached(namespace, &version);
            let is_known = store.read(|table| table.body(key.key_ref()).is_some());
            (is_known || has_passed).then_some(is_known)
        };
        let awaited = Awaited { namespace, key: Some(key), resource_version: Some(&version), synced: false };
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
        match timeout_at(deadline, store.until(awaited, has_come)).await {
            Ok(true) => {}
            // It has gone again.
            Ok(false) if Instant::now() < deadline => sleep(LOOKUP_INTERVAL).await,
            _ => {
                let (resource, status) = (&scope.resource, informer.health.status());
                let text =
                    format!("the server has {resource} {key}, and the cache does not yet. It is {status:#}");
                return Err(Error::new(ErrorKind::Timeout, text));
            }
        }
    }
}

/// Waits for the first list of a namespace, or of all, for as long as nothing is wrong with it.
async fn listed<T>(
    Running { store, health, scope, .. }: &Running<T>,
    namespace: Option<&str>,
) -> Result<(), Error> {
    let look = || match store.read(|table| table.has_listed(namespace)) {
        Some(true) => Some(Ok(())),
        Some(false) => health.check(namespace).err().map(Err),
        None => {
            let (resource, namespace) = (&scope.resource, namespace.unwrap_or_default());
            let text = format!("the informer of {resource} does not watch namespace {namespace:?}");
            Some(Err(Error::new(ErrorKind::Invalid, text)))
        }
    };
    loop {
        let waited = match namespace {
            Some(_) => {
                timeout(PATIENCE, store.until(Awaited { namespace, ..Awaited::default() }, look)).await
            }
            None => timeout(PATIENCE, health.synced()).await,
        };
        if let Some(outcome) = waited.ok().or_else(|| health.status().cause().cloned().map(Err)) {
            return outcome;
        }
    }
}

/// In the order of their keys, so that what is made from them does not change by chance.
async fn objects<T>(informer: &Running<T>, mut bodies: Vec<(Key, Body<T>)>) -> Result<Vec<Arc<T>>, Error> {
    bodies.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    let mut objects: Vec<Arc<T>> = Vec::with_capacity(bodies.len());
    for (key, body) in bodies {
        yield_if_due().await;
        objects.push(object(informer, &key, body)?);
    }
    Ok(objects)
}

fn object<T>(informer: &Running<T>, key: &Key, body: Body<T>) -> Result<Arc<T>, Error> {
    match body {
        Body::Decoded(object) => Ok(object),
        Body::Packed(packed) => packed.decode(key),
        Body::Unreadable(set_aside) => Err(set_aside.0.reason.clone()),
    }
    .map_err(|reason| unreadable(&informer.scope.resource, key, &reason))
}

pub(super) fn unreadable(resource: &str, key: &Key, reason: &str) -> Error {
    Error::unreadable(key.clone(), format!("{resource} {key} is unreadable: {reason}"))
}

fn invalid<T>(informer: &Running<T>, what: &str, why: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot read {} {what:?}: {why}", informer.scope.resource))
}
