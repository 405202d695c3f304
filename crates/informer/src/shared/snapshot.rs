//! One state of a store, for reads that must agree.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use kube::Resource;
use kube::core::{Expression, ObjectMeta, Selector, SelectorExt};
use kube_informer_cache::{AsKey, Body, Head, Key, Lookup, Table};

use crate::index::Index;

/// An informer's store at one moment. For each watch it is a state that the server really had.
///
/// Taking one costs the same for any size of store, and holds nobody up. It keeps its objects in memory,
/// but not its informer running. Lists come in no order.
pub struct Snapshot<K>(pub(super) Table<K>);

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

    /// Every object, one at a time. On a lazy or packed store this does not hold them all unpacked at once.
    pub fn iter(&self) -> impl Iterator<Item = Arc<K>> {
        self.0.bodies().filter_map(|(key, body)| body.object(key))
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
        let names: Vec<String> = selector.clone().into_iter().map(label_in).collect();
        let matches = |body: &Body<K>| match body.head(K::meta) {
            Some(Head::Decoded(ObjectMeta { labels: Some(labels), .. })) => selector.matches(labels),
            // kube wants a map, which need only have the labels that it will look for.
            head => {
                let label = |name: &String| Some((name.clone(), head.as_ref()?.label(name)?.to_owned()));
                selector.matches(&names.iter().filter_map(label).collect::<BTreeMap<String, String>>())
            }
        };
        self.0.bodies().filter(|(_, body)| matches(body)).filter_map(|(key, body)| body.object(key)).collect()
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

fn label_in(expression: Expression) -> String {
    use Expression::{DoesNotExist, Equal, Exists, In, NotEqual, NotIn};
    let (In(name, _)
    | NotIn(name, _)
    | Equal(name, _)
    | NotEqual(name, _)
    | Exists(name)
    | DoesNotExist(name)) = expression;
    name
}

impl<K, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    /// The objects that had this value in a snapshot. `None` if the snapshot is older than the index, or
    /// is of another store.
    pub fn get_in<Q: Eq + Hash + ?Sized>(&self, snapshot: &Snapshot<K>, value: &Q) -> Option<Vec<Arc<K>>>
    where
        V: Borrow<Q>,
    {
        self.index.get_in(&snapshot.0, value)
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
