//! The store that a DeltaFIFO's consumer keeps.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use kube_informer_cache::{self as cache, AsKey, Delta, Deltas, Key, Table};

use crate::index::Index;

/// Objects by key, with indexes. It changes only when it is told to.
///
/// Clones share the same objects, and can be used from any thread.
pub struct Indexer<K>(pub(super) Arc<cache::Store<K>>);

impl<K> Indexer<K> {
    /// An empty Indexer.
    pub fn new() -> Self {
        Self(cache::Store::by_hand())
    }

    /// Takes in one Pop, tombstones too, and gives what the key held before.
    pub fn apply(&self, deltas: &Deltas<K>) -> Option<Arc<K>> {
        match deltas.newest() {
            Delta::Deleted(_) => self.0.set(deltas.key(), None),
            delta => self.0.set(deltas.key(), Some(delta.object().clone())),
        }
    }

    /// Stores an object, and gives what the key held before.
    ///
    /// Objects that are put in before a Reflector starts are known objects: those that its first list
    /// lacks get tombstones.
    pub fn insert(&self, key: impl Into<Key>, object: impl Into<Arc<K>>) -> Option<Arc<K>> {
        self.0.set(&key.into(), Some(object.into()))
    }

    /// Removes an object, and gives it.
    pub fn remove(&self, key: impl AsKey) -> Option<Arc<K>> {
        self.0.set(&key.key_ref().to_key(), None)
    }

    /// The object with this key.
    pub fn get(&self, key: impl AsKey) -> Option<Arc<K>> {
        self.0.get(key.key_ref())
    }

    /// Every object, in no order.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.snapshot().list()
    }

    /// Every key, in no order.
    pub fn keys(&self) -> Vec<Key> {
        self.0.snapshot().keys()
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.0.read(Table::len)
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an index, as [`Informer::index`](crate::Informer::index) does.
    pub fn index<V, I>(&self, name: &str, values: impl Fn(&K) -> I + Send + 'static) -> Index<K, V>
    where
        I: IntoIterator<Item = V>,
        V: Clone + Eq + Hash + Send + Sync + 'static,
    {
        Index::new(cache::Index::new(&self.0, name, values), None)
    }
}

impl<K> Default for Indexer<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for Indexer<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Indexer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Indexer").field("len", &self.len()).finish_non_exhaustive()
    }
}
