//! From an informer's events to keys in the queue.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use kube::Resource;
use kube_informer_cache::{Event, Key, Lookup, WorkQueue, catch_panic};

use super::metrics::ControllerMetrics;
use crate::shared::Origin;
use crate::{Informer, Keyed, Status};

type Predicate<K> = Box<dyn Fn(&K, &K) -> bool + Send + Sync>;

/// An informer, with options for how it wakes a [`Controller`](crate::Controller).
///
/// A plain `&Informer` will do wherever one is taken.
///
/// ```no_run
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # use kube_informer::{Controller, Informer, Source};
/// # fn wire(apps: Informer<Deployment>) -> Controller<Deployment> {
/// Controller::new(Source::new(&apps).filter(|old, new| old.metadata.generation != new.metadata.generation))
/// # }
/// ```
#[must_use]
pub struct Source<K> {
    pub(super) informer: Informer<K>,
    predicates: Vec<Predicate<K>>,
    resync: Duration,
}

impl<K> Source<K> {
    /// Every change wakes the controller.
    pub fn new(informer: &Informer<K>) -> Self {
        Self { informer: informer.clone(), predicates: Vec::new(), resync: Duration::ZERO }
    }

    /// Ignores an update unless `matters(old, new)`. Several filters must all agree.
    ///
    /// What a controller cannot do without always passes: an add, a delete, a new uid, a resync, and a
    /// change of `deletionTimestamp`, finalizers or owners. So does an update on which `matters` panics.
    pub fn filter(mut self, matters: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(matters));
        self
    }

    /// Treats every object as changed at this period, at low priority. Zero, the default, is never.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }
}

impl<K> From<&Informer<K>> for Source<K> {
    fn from(informer: &Informer<K>) -> Self {
        Self::new(informer)
    }
}

impl<K> fmt::Debug for Source<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("informer", &self.informer).finish_non_exhaustive()
    }
}

/// An informer, whatever its type.
pub(super) trait Cache: Send + Sync {
    fn origin(&self) -> &Origin;
    fn status(&self) -> Status;
    fn statuses(&self) -> BoxStream<'static, Status>;
    fn awaits_list(&self, namespace: Option<&str>) -> bool;
    fn listed<'a>(&'a self, namespace: Option<&'a str>) -> BoxFuture<'a, ()>;
}

impl<K: Send + Sync + 'static> Cache for Informer<K> {
    fn origin(&self) -> &Origin {
        self.origin()
    }

    fn status(&self) -> Status {
        self.status()
    }

    fn statuses(&self) -> BoxStream<'static, Status> {
        self.status_changes().boxed()
    }

    fn awaits_list(&self, namespace: Option<&str>) -> bool {
        self.awaits_list(namespace)
    }

    fn listed<'a>(&'a self, namespace: Option<&'a str>) -> BoxFuture<'a, ()> {
        Box::pin(self.listed(namespace))
    }
}

/// Feeds the queue until its future is dropped.
pub(super) type Pump = Box<dyn FnOnce(WorkQueue, Arc<ControllerMetrics>) -> BoxFuture<'static, ()> + Send>;

impl<K: Resource + Send + Sync + 'static> Source<K> {
    /// The pump subscribes when it is called, not when its future is first polled.
    pub(super) fn pump(self, keys_of: impl Fn(&K) -> Vec<Key> + Send + 'static) -> Pump {
        Box::new(move |queue, metrics| {
            let mut events = self.informer.subscribe().resync(self.resync).with_fleeting_states();
            Box::pin(async move {
                let mut initial = true;
                while let Some(event) = events.next().await {
                    let (states, urgent) = match &event {
                        Event::Added(new) => ([None, Some(new)], !initial),
                        Event::Updated { new, resync: true, .. } => ([None, Some(new)], false),
                        Event::Updated { old, new, .. } if self.passes(old, new, &metrics) => {
                            ([Some(old), Some(new)], true)
                        }
                        Event::Deleted(gone) => ([Some(gone.last_known()), None], true),
                        other => {
                            initial &= !matches!(other, Event::Synced);
                            continue;
                        }
                    };
                    let mut keys: Vec<Key> = Vec::new();
                    for state in states.into_iter().flatten() {
                        match catch_panic(|| keys_of(state)) {
                            Ok(mapped) => keys.extend(mapped),
                            Err(message) => self.report("mapper", state, &message, &metrics),
                        }
                    }
                    // Added twice, a key that a worker takes in between would be reconciled twice.
                    keys.sort_unstable();
                    keys.dedup();
                    for key in keys {
                        if urgent { queue.add(key) } else { queue.add_low_priority(key) }
                    }
                }
            })
        })
    }

    fn passes(&self, old: &K, new: &K, metrics: &ControllerMetrics) -> bool {
        let (before, after) = (old.meta(), new.meta());
        before.deletion_timestamp != after.deletion_timestamp
            || before.finalizers != after.finalizers
            || before.owner_references != after.owner_references
            || catch_panic(|| self.predicates.iter().all(|matters| matters(old, new))).unwrap_or_else(
                |message| {
                    self.report("filter", new, &message, metrics);
                    true
                },
            )
    }

    fn report(&self, function: &str, object: &K, message: &str, metrics: &ControllerMetrics) {
        metrics.source_panics.increment(1);
        let (resource, key) = (&self.informer.origin().resource, object.key());
        tracing::error!("the {function} panicked on {resource} {key}: {message}");
    }
}

/// The keys of a child's owners among `owners`.
///
/// One that is not there is left out, and so never looks deleted. It may be in another shard, outside the
/// selectors, or still on its way, and its own add or delete is reconciled in any case.
pub(super) fn owner_keys<K>(owners: &Informer<K>, child: &impl Resource) -> Vec<Key> {
    let (origin, child) = (owners.origin(), child.meta());
    let exists = |key: &Key| matches!(owners.lookup(key), Lookup::Found(_) | Lookup::Unreadable { .. });
    let references = child.owner_references.iter().flatten();
    references
        .filter(|owner| {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            owner.kind == origin.kind && group == origin.group
        })
        // A reference does not say whether its owner is namespaced, but only one of the two keys can exist.
        .filter_map(|owner| {
            [child.namespace.as_deref(), None]
                .into_iter()
                .map(|namespace| Key::new(namespace, &owner.name))
                .find(exists)
        })
        .collect()
}

pub(super) fn trigger_pump(keys: BoxStream<'static, Key>) -> Pump {
    Box::new(move |queue, metrics| {
        Box::pin(async move {
            let mut keys = std::panic::AssertUnwindSafe(keys).catch_unwind();
            while let Some(key) = keys.next().await {
                match key {
                    Ok(key) => queue.add(key),
                    Err(_) => {
                        metrics.source_panics.increment(1);
                        tracing::error!("a stream of triggers panicked, and has ended");
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
        })
    })
}
