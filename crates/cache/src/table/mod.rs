//! One state of a store. Its maps are persistent, so a clone is a snapshot.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use equivalent::Equivalent;

use crate::index::{IndexId, StagedValues};
use crate::item::Item;
use crate::key::{Key, KeyRef, SharedMap};
use crate::rows::{Row, Rows};
use crate::shared_map::{SharedKeyMap, SharedKeySet};

/// What a store knows about a key.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Lookup<K> {
    /// The object exists.
    Found(Arc<K>),
    /// No such object is among those watched. This is the only answer that proves absence.
    Absent,
    /// The object exists, but its current version could not be read.
    #[non_exhaustive]
    Unreadable {
        /// Why not.
        reason: Arc<str>,
        /// The newest version that could be read, if any.
        last_good: Option<Arc<K>>,
    },
    /// The first list has not arrived yet.
    NotSynced,
    /// The key's namespace is not watched, or its object belongs to another shard.
    Unwatched,
}

impl<K> Lookup<K> {
    /// The object, or `None` if it is certainly absent.
    ///
    /// # Errors
    /// When the store cannot tell. A reconciler passes this on with `?`, and so is retried.
    pub fn certain(self) -> Result<Option<Arc<K>>, LookupError> {
        match self {
            Self::Found(object) => Ok(Some(object)),
            Self::Absent => Ok(None),
            Self::Unreadable { reason, .. } => Err(LookupError(reason)),
            Self::NotSynced => Err(LookupError("the informer has not synced yet".into())),
            Self::Unwatched => {
                Err(LookupError("the key is outside the informer's namespaces or shard".into()))
            }
        }
    }
}

/// A [`Lookup`] that is neither an object nor its absence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupError(Arc<str>);

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LookupError {}

pub(crate) struct Change<K> {
    pub(crate) key: Key,
    pub(crate) action: Action<K>,
    /// What the key held before. Filled in when the change is applied.
    pub(crate) old: Option<Item<K>>,
    /// The row that the key has, or had until this change. Filled in likewise.
    pub(crate) row: Option<Row>,
}

pub(crate) enum Action<K> {
    Put(Item<K>, StagedValues),
    /// With the final state, where that is known.
    Remove(Option<Item<K>>),
    SetAside(Aside),
}

/// Why an object that exists is not in the store in its current version.
#[derive(Clone)]
pub(crate) enum Aside {
    Unreadable(Arc<str>),
    /// It belongs to another shard.
    Elsewhere,
}

impl<K> Change<K> {
    pub(crate) fn new(key: Key, action: Action<K>) -> Self {
        Self { key, action, old: None, row: None }
    }
}

/// Keys grouped by a value. No group is empty.
#[derive(Clone)]
pub(crate) struct Buckets<V>(SharedMap<V, SharedKeySet>);

impl<V> Default for Buckets<V> {
    fn default() -> Self {
        Self(SharedMap::default())
    }
}

impl<V: Clone + Eq + Hash> Buckets<V> {
    pub(crate) fn insert(&mut self, value: V, key: &Key) {
        self.0.entry(value).or_default().insert(key, ());
    }

    pub(crate) fn remove<Q: Eq + Hash + ?Sized>(&mut self, value: &Q, key: &Key)
    where
        V: Borrow<Q>,
    {
        if let Some(keys) = self.0.get_mut(value) {
            keys.remove(key);
            if keys.is_empty() {
                self.0.remove(value);
            }
        }
    }

    pub(crate) fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Option<&SharedKeySet>
    where
        V: Borrow<Q>,
    {
        self.0.get(value)
    }

    pub(crate) fn values(&self) -> Vec<V> {
        self.0.keys().cloned().collect()
    }
}

/// An index's [`Buckets`], whose value type only the index knows.
pub(crate) type AnyBuckets = Arc<dyn Any + Send + Sync>;

/// See the module.
pub struct Tables<K> {
    pub(crate) objects: SharedKeyMap<(Item<K>, Row)>,
    pub(crate) indexes: Vec<(IndexId, AnyBuckets)>,
    namespaces: Buckets<String>,
    aside: SharedKeyMap<Aside>,
    /// The watched namespaces, with "" for all of them, and whether each has had its first list.
    scopes: SharedMap<String, bool>,
    unsynced: usize,
}

impl<K> Default for Tables<K> {
    fn default() -> Self {
        Self {
            objects: SharedKeyMap::default(),
            indexes: Vec::new(),
            namespaces: Buckets::default(),
            aside: SharedKeyMap::default(),
            scopes: SharedMap::default(),
            unsynced: 0,
        }
    }
}

impl<K> Clone for Tables<K> {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.clone(),
            indexes: self.indexes.clone(),
            namespaces: self.namespaces.clone(),
            aside: self.aside.clone(),
            scopes: self.scopes.clone(),
            unsynced: self.unsynced,
        }
    }
}

impl<K> Tables<K> {
    pub(crate) fn apply(&mut self, Change { key, action, old, row }: &mut Change<K>, rows: &mut Rows) {
        match action {
            Action::Put(item, _) => match self.objects.get_mut(key) {
                Some(held) => {
                    (*old, *row) = (Some(std::mem::replace(&mut held.0, item.clone())), Some(held.1))
                }
                None => {
                    self.objects.insert(key, (item.clone(), *row.insert(rows.take())));
                    self.namespaces.insert(key.namespace().unwrap_or_default().to_owned(), key);
                }
            },
            Action::Remove(_) => {
                (*old, *row) = self.objects.remove(key).unzip();
                row.iter().for_each(|row| rows.give_back(*row));
                self.namespaces.remove(key.namespace().unwrap_or_default(), key);
            }
            Action::SetAside(reason) => {
                self.aside.insert(key, reason.clone());
                return;
            }
        }
        if !self.aside.is_empty() {
            self.aside.remove(key);
        }
    }

    /// Records whether a scope has synced, or with `None` that it is no longer watched.
    pub(crate) fn set_scope(&mut self, scope: &str, synced: Option<bool>) {
        let before = match synced {
            Some(synced) => self.scopes.insert(scope.to_owned(), synced),
            None => self.scopes.remove(scope),
        };
        self.unsynced =
            self.unsynced + usize::from(synced == Some(false)) - usize::from(before == Some(false));
    }

    /// Every key of a namespace, readable or not, in order.
    pub(crate) fn all_keys_of(&self, namespace: &str) -> Vec<Key> {
        let aside = self.aside.keys().filter(|key| key.namespace() == Some(namespace));
        let mut keys: Vec<Key> = self
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(SharedKeySet::keys)
            .chain(aside)
            .cloned()
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    #[inline]
    pub(crate) fn item(&self, key: &(impl Hash + Equivalent<Key>)) -> Option<Item<K>> {
        self.objects.get(key).map(|(item, _)| item.clone())
    }

    pub(crate) fn sorted_items(&self) -> Vec<(&Key, &Item<K>)> {
        let mut items: Vec<(&Key, &Item<K>)> =
            self.objects.iter().map(|(key, (item, _))| (key, item)).collect();
        items.sort_unstable_by_key(|(key, _)| *key);
        items
    }

    pub(crate) fn items_of(&self, keys: Option<&SharedKeySet>) -> Vec<Item<K>> {
        let Some(keys) = keys else { return Vec::new() };
        let mut items = Vec::with_capacity(keys.len());
        items.extend(keys.keys().filter_map(|key| self.item(key)));
        items
    }

    /// All of a lookup but the decoding, which a caller that holds a lock does after releasing it.
    pub(crate) fn find(&self, key: KeyRef<'_>) -> impl FnOnce() -> Lookup<K> + use<K> {
        let item = self.item(&key);
        let reason = self.aside.get(&key).cloned();
        let scope = || self.scopes.get("").or_else(|| self.scopes.get(key.namespace()?)).copied();
        let synced = if item.is_some() { Some(true) } else { scope() };
        move || match (item.map(Item::into_object), reason, synced) {
            (last_good, Some(Aside::Unreadable(reason)), _) => Lookup::Unreadable { reason, last_good },
            (Some(object), None, _) => Lookup::Found(object),
            (None, None, Some(true)) => Lookup::Absent,
            (None, None, Some(false)) => Lookup::NotSynced,
            (_, Some(Aside::Elsewhere), _) | (None, None, None) => Lookup::Unwatched,
        }
    }

    /// What is known about the key.
    pub fn lookup(&self, key: KeyRef<'_>) -> Lookup<K> {
        self.find(key)()
    }

    /// The key's last good object.
    pub fn get(&self, key: KeyRef<'_>) -> Option<Arc<K>> {
        self.item(&key).map(Item::into_object)
    }

    /// Every item, in no order.
    pub fn items(&self) -> impl Iterator<Item = &Item<K>> {
        self.objects.values().map(|(item, _)| item)
    }

    /// Every object, in no order.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.items().cloned().map(Item::into_object).collect()
    }

    /// Every key that has an object, in no order.
    pub fn keys(&self) -> Vec<Key> {
        self.objects.keys().cloned().collect()
    }

    /// The objects of one namespace, in no order.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.items_of(self.namespaces.get(namespace)).into_iter().map(Item::into_object).collect()
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// Whether every watched scope has had its first list.
    pub fn is_synced(&self) -> bool {
        self.unsynced == 0
    }
}
