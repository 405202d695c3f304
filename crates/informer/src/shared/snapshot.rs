//! One state of a store, for reads that must agree.

use std::fmt;
use std::sync::Arc;

use kube::Resource;
use kube::core::{Selector, SelectorExt};
use kube_informer_cache::{AsKey, Item, Key, Labels, Lookup, Tables};

/// An informer's store at one moment. For each watch it is a state that the server really had.
///
/// Taking one costs the same for any size of store, and holds nobody up. It keeps its objects in memory,
/// but not its informer running. Lists come in no order.
pub struct Snapshot<K>(pub(crate) Tables<K>);

impl<K> Snapshot<K> {
    /// See [`Informer::get`](crate::Informer::get).
    pub fn get(&self, key: impl AsKey) -> Option<Arc<K>> {
        self.0.get(key.key_ref())
    }

    /// See [`Informer::lookup`](crate::Informer::lookup).
    pub fn lookup(&self, key: impl AsKey) -> Lookup<K> {
        self.0.lookup(key.key_ref())
    }

    /// Every object.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.list()
    }

    /// Every object, one at a time. On a packed store this does not hold them all decoded at once.
    pub fn iter(&self) -> impl Iterator<Item = Arc<K>> {
        self.0.items().cloned().map(Item::into_object)
    }

    /// Every object's key.
    pub fn keys(&self) -> Vec<Key> {
        self.0.keys()
    }

    /// The objects of one namespace, without looking at the others.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.0.in_namespace(namespace)
    }

    /// The objects whose labels match. This looks at every object's labels; an index would not.
    pub fn matching(&self, selector: &Selector) -> Vec<Arc<K>>
    where
        K: Resource,
    {
        let none = Labels::new();
        let matches = |item: &&Item<K>| match item {
            Item::Whole(object) => selector.matches(object.meta().labels.as_ref().unwrap_or(&none)),
            Item::Packed(packed) => selector.matches(packed.labels()),
        };
        self.0.items().filter(matches).cloned().map(Item::into_object).collect()
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every namespace had had its first list.
    pub fn is_synced(&self) -> bool {
        self.0.is_synced()
    }
}

impl<K> Clone for Snapshot<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.len()).finish_non_exhaustive()
    }
}
