//! The store that a DeltaFIFO's consumer keeps.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use crate::event::Delta;
use crate::fifo::Deltas;
use crate::index::Index;
use crate::key::{AsKey, Key};
use crate::store::Store;
use crate::table::Table;

/// Objects by key, with indexes. It changes only when it is told to.
///
/// Clones share the same objects, and can be used from any thread.
pub struct Indexer<K>(pub(super) Arc<Store<K>>);

impl<K> Indexer<K> {
    /// An empty Indexer.
    pub fn new() -> Self {
        Self(Store::by_hand())
    }

    /// Takes in one Pop, tombstones too, and gives what the key held before.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// # let flags = map("flags");
    /// let store = Indexer::<ConfigMap>::new();
    /// let fifo = DeltaFifo::builder().known_objects(&store).build();
    /// fifo.add(flags.clone());
    /// assert_eq!(store.apply(&fifo.try_pop().unwrap()), None);
    /// fifo.delete(flags.clone());
    /// assert_eq!(store.apply(&fifo.try_pop().unwrap()), Some(Arc::new(flags)));
    /// # assert!(store.is_empty());
    /// # }
    /// ```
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
    ///
    /// ```
    /// # use kube_informer::Indexer;
    /// let replicas = Indexer::<u32>::new();
    /// assert_eq!(replicas.insert("default/web", 2), None);
    /// assert_eq!(replicas.insert("default/web", 3).as_deref(), Some(&2));
    /// ```
    pub fn insert(&self, key: impl Into<Key>, object: impl Into<Arc<K>>) -> Option<Arc<K>> {
        self.0.set(&key.into(), Some(object.into()))
    }

    /// Removes an object, and gives it.
    ///
    /// ```
    /// # use kube_informer::Indexer;
    /// let replicas = Indexer::<u32>::new();
    /// replicas.insert("default/web", 2);
    /// assert_eq!(replicas.remove("default/web").as_deref(), Some(&2));
    /// assert!(replicas.is_empty());
    /// ```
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
    ///
    /// ```
    /// # use kube_informer::Indexer;
    /// let replicas = Indexer::<u32>::new();
    /// let by_count = replicas.index("count", |count| [*count]);
    /// replicas.insert("default/web", 2);
    /// replicas.insert("shop/db", 0);
    /// assert_eq!(by_count.keys(&0), ["shop/db"]);
    /// ```
    pub fn index<V, I>(&self, name: &str, values: impl Fn(&K) -> I + Send + 'static) -> Index<K, V>
    where
        I: IntoIterator<Item = V>,
        V: Clone + Eq + Hash + Send + Sync + 'static,
    {
        self.0.index(name, values)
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
