//! An informer with a controller's options for it.

use std::fmt;
use std::time::Duration;

use crate::shared::Informer;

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
    pub(super) predicates: Vec<Predicate<K>>,
    pub(super) resync: Duration,
}

impl<K> Source<K> {
    /// Every change wakes the controller.
    pub fn new(informer: &Informer<K>) -> Self {
        Self { informer: informer.clone(), predicates: Vec::new(), resync: Duration::ZERO }
    }

    /// Ignores an update unless `matters(old, new)`. Several filters must all agree.
    ///
    /// What a controller cannot do without always passes: an add, a delete, a new uid, a resync, and a
    /// change of `deletionTimestamp`, finalizers or owners. So does an update on which `matters` panics,
    /// or of which one side cannot be read.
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
