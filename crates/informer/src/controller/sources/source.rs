//! An informer with a controller's options for it.

use std::fmt;
use std::time::Duration;

use crate::informer::Informer;

type Predicate<K> = Box<dyn Fn(&K, &K) -> bool + Send + Sync>;

/// An informer, with options for how it wakes a [`Controller`](crate::Controller).
///
/// A plain `&Informer` will do wherever one is taken. Sources of one informer share the shortest of their resync periods.
///
/// Filters and mappers see every change in order, so a label that goes from 1 to 2 and back wakes the key that read the 2.
/// If they fall more than 4,096 changes behind, changes are merged, and each reconcile that runs meanwhile is repeated 2 s later.
#[must_use]
pub struct Source<K> {
    pub(in crate::controller) informer: Informer<K>,
    pub(in crate::controller) predicates: Vec<Predicate<K>>,
    pub(in crate::controller) by_generation: bool,
    pub(in crate::controller) resync: Duration,
}

impl<K> Source<K> {
    /// Every change wakes the controller.
    pub fn new(informer: &Informer<K>) -> Self {
        Self {
            informer: informer.clone(),
            predicates: Vec::new(),
            by_generation: false,
            resync: Duration::ZERO,
        }
    }

    /// Ignores an update unless `matters(old, new)`. Several filters must all agree.
    ///
    /// What a controller cannot do without always passes: an add, a delete, a new uid, a resync, and a
    /// change of `deletionTimestamp`, finalizers or owners. So does an update on which `matters` panics,
    /// or of which one side cannot be read.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let controller = Controller::new(Source::new(&maps).filter(|old, new| old.data != new.data));
    /// # let mut reconciled = record(controller);
    /// # assert_eq!(reconciled.next().await, "default/settings");
    /// # let label = Patch::Merge(json!({ "metadata": { "labels": { "team": "ads" } } }));
    /// # api.patch("settings", &Default::default(), &label).await?;
    /// # api.create(&Default::default(), &map("flags")).await?;
    /// # assert_eq!(reconciled.next().await, "default/flags");
    /// # Ok(()) }) }
    /// ```
    pub fn filter(mut self, matters: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(matters));
        self
    }

    /// A [`filter`](Self::filter) that ignores an update unless `metadata.generation` has moved, which it does with
    /// the spec, and not with the status or the labels. It decodes nothing. For a type that has no generation, such as
    /// a ConfigMap, every update passes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let sets = cluster.informer::<ReplicaSet>().start();
    /// let controller = Controller::new(Source::new(&sets).generation_changed());
    /// # let mut reconciled = record(controller);
    /// # reconciled.next().await;
    /// # let (api, params) = (Api::<ReplicaSet>::default_namespaced(cluster.client()), Default::default());
    /// # api.patch_status("web", &params, &Patch::Merge(json!({ "status": { "replicas": 1 } }))).await?;
    /// # assert!(stays_pending(reconciled.next()).await);
    /// # api.patch("web", &params, &Patch::Merge(json!({ "spec": { "replicas": 3 } }))).await?;
    /// # assert_eq!(reconciled.woken_by("updated").await, "default/web");
    /// # Ok(()) }) }
    /// ```
    pub fn generation_changed(mut self) -> Self {
        self.by_generation = true;
        self
    }

    /// Treats every object as changed at this period, at low priority. Zero, the default, is never.
    /// A period is skipped while the last one's objects are still being mapped to keys.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, .. }| {
    /// let controller = Controller::new(Source::new(&maps).resync(Duration::from_secs(1)));
    /// # let mut reconciled = record(controller);
    /// # assert_eq!(reconciled.next().await, reconciled.next().await);
    /// # Ok(()) }) }
    /// ```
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
