//! One state of a store, for reads that must agree.

use std::fmt;
use std::sync::{Arc, Weak};

use kube::Resource;
use kube::core::Selector;

use crate::key::{AsKey, Key};
use crate::scope::{LabelQuery, Shard};
use crate::store::Store;
use crate::table::{Lookup, Purpose, Table, scan, sort_by_siblings};

/// An informer's store at one moment. For each watch it is a state that the server really had.
///
/// Taking one costs the same for any size of store, and holds nobody up. It keeps its objects in memory,
/// but not its informer running. Lists come in no order.
pub struct Snapshot<K>(pub(crate) Table<K>, pub(crate) Option<Shard>, pub(crate) Weak<Store<K>>);

impl<K> Snapshot<K> {
    /// See [`Informer::get`](crate::Informer::get).
    pub fn get(&self, key: impl AsKey) -> Option<Arc<K>> {
        self.0.get(key.key_ref())
    }

    /// See [`Informer::lookup`](crate::Informer::lookup).
    pub fn lookup(&self, key: impl AsKey) -> Lookup<K> {
        self.0.lookup(key.key_ref()).in_shard(self.1, key.key_ref())
    }

    /// Every object. A large store decodes them all for this, and keeps them so until they have gone unread for a minute or two.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.list()
    }

    /// Every object, one at a time. Unlike `list`, one such pass does not hold them all decoded at once. A second pass
    /// within a minute or two keeps them decoded, unless the store is [packed](crate::InformerBuilder::packed).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let scheduled = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    /// assert_eq!(pods.snapshot().iter().filter(|pod| scheduled(pod)).count(), 3);
    /// # Ok(()) }) }
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = Arc<K>> {
        scan(self.0.bodies(), Purpose::Read)
    }

    /// Every object's key.
    pub fn keys(&self) -> Vec<Key> {
        self.0.keys()
    }

    /// The objects of one namespace, without looking at the others.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.0.in_namespace(namespace)
    }

    /// The objects whose labels match. The first call indexes the store's labels, and on later snapshots it costs what it finds.
    ///
    /// A selector that only rules labels out looks at every object.
    pub fn matching(&self, selector: &Selector) -> Vec<Arc<K>>
    where
        K: Resource,
    {
        let query = LabelQuery::new(selector);
        if let Some(store) = self.2.upgrade() {
            store.index_labels_for(&query);
        }
        self.select(&query)
    }

    pub(super) fn select(&self, query: &LabelQuery) -> Vec<Arc<K>>
    where
        K: Resource,
    {
        let mut found = self.0.candidates(None, &query.required);
        sort_by_siblings(&mut found);
        found.retain(|(_, body)| body.last_good().is_some_and(|body| query.matches(&body.head(K::meta))));
        scan(found, Purpose::Read).collect()
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether every namespace had had its first list.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let secrets = cluster.informer::<Secret>().start();
    /// let early = secrets.snapshot();
    /// secrets.synced().await?;
    /// assert!(!early.is_synced() && secrets.snapshot().is_synced());
    /// # Ok(()) }) }
    /// ```
    pub fn is_synced(&self) -> bool {
        self.0.is_synced()
    }
}

impl<K> Clone for Snapshot<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1, self.2.clone())
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.len()).finish_non_exhaustive()
    }
}
