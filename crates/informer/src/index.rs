//! The handle to an index, for both wirings.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use crate::error::Error;
use crate::key::Key;
use crate::store as cache;

/// Finds the objects of a store by the values that a function gives for each.
///
/// It changes in the same step as its store. Results come in no order. Clones share the index, and
/// dropping the last one removes it. An informer's index keeps the informer running.
pub struct Index<K, V> {
    pub(crate) index: Arc<cache::Index<K, V>>,
    /// The informer, if it has one.
    pub(crate) owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl<K, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    pub(crate) fn new(index: cache::Index<K, V>, owner: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { index: Arc::new(index), owner }
    }

    /// The objects that have this value.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_app = pods.index("app", |pod| pod.labels().get("app").cloned());
    /// assert_eq!(by_app.get("db")[0].name_any(), "db-0");
    /// assert!(by_app.get("cache").is_empty());
    /// # Ok(()) }) }
    /// ```
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Arc<K>>
    where
        V: Borrow<Q>,
    {
        self.index.get(value)
    }

    /// The keys of the objects that have this value. In a packed store this decodes nothing.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_app = pods.index("app", |pod| pod.labels().get("app").cloned());
    /// assert_eq!(by_app.keys("db"), ["shop/db-0"]);
    /// # Ok(()) }) }
    /// ```
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.index.keys(value)
    }

    /// The values that at least one object has.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let mut nodes = pods.index("node", |pod| pod.spec.as_ref()?.node_name.clone()).values();
    /// nodes.sort();
    /// assert_eq!(nodes, ["node-1", "node-2"]);
    /// # Ok(()) }) }
    /// ```
    pub fn values(&self) -> Vec<V> {
        self.index.values()
    }

    /// An error for each object on which the index function panics, in the order of their keys. They are in
    /// the store and in other indexes, but not in this one.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_owner = pods.index("owner", |pod| [pod.owner_references()[0].name.clone()]);
    /// assert_eq!(by_owner.failures()[0].key().unwrap(), "shop/db-0"); // It has no owner.
    /// assert_eq!(by_owner.get("web").len(), 2);
    /// # Ok(()) }) }
    /// ```
    pub fn failures(&self) -> Vec<Error> {
        let error = |(key, message): (Key, String)| {
            let text = format!("the index function panicked on {key}: {message}");
            Error::unreadable(key, text)
        };
        self.index.failures().into_iter().map(error).collect()
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self { index: self.index.clone(), owner: self.owner.clone() }
    }
}

impl<K, V> fmt::Debug for Index<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}
