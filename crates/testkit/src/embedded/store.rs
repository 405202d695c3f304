//! What etcd and the watch cache hold: objects, their recent changes, and one revision counter for all types.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use super::failure::{Failure, Outcome};
use super::object::{self, Object};
use super::ownership::{Dependents, Place};
use super::resource::Resource;
use super::{State, builtin};

#[derive(Clone)]
pub(crate) struct Store {
    pub(super) revision: u64,
    pub(super) resources: Vec<Arc<Resource>>,
    pub(super) dependents: Dependents,
    /// The uids of the objects of which a real server would have stored more than it serves, so that any next write
    /// is a change.
    pub(super) untidy: HashSet<String>,
    /// The uids of the objects that were stored as they were recorded, past every rule.
    pub(super) loaded: HashSet<String>,
    collections: BTreeMap<String, Collection>,
    history: usize,
    compacted_at: u64,
    started_at: u64,
}

#[derive(Clone, Default)]
struct Collection {
    objects: BTreeMap<String, Arc<Object>>,
    changes: VecDeque<Change>,
    /// The newest change that was pushed out of `changes`.
    trimmed_at: u64,
    /// When its watch cache was last rebuilt, apart from restarts.
    cached_at: u64,
}

#[derive(Clone)]
pub(super) struct Change {
    pub(super) revision: u64,
    key: String,
    pub(super) old: Option<Arc<Object>>,
    /// For a delete, the last state, under the revision of the delete.
    pub(super) new: Arc<Object>,
    pub(super) deleted: bool,
}

impl Store {
    pub(super) fn new(history: usize) -> Self {
        Self {
            revision: 1,
            resources: builtin::resources().map(Arc::new).collect(),
            dependents: Dependents::default(),
            untidy: HashSet::new(),
            loaded: HashSet::new(),
            collections: BTreeMap::new(),
            history,
            compacted_at: 0,
            started_at: 1,
        }
    }

    pub(super) fn find(&self, wanted: impl Fn(&Resource) -> bool) -> Option<Arc<Resource>> {
        self.resources.iter().find(|resource| wanted(resource)).cloned()
    }

    pub(super) fn builtin(&self, id: &str) -> Arc<Resource> {
        self.find(|resource| resource.id == id).expect("built-in resources are never removed")
    }

    pub(super) fn get(&self, resource: &Resource, key: &str) -> Option<Arc<Object>> {
        self.collections.get(resource.storage())?.objects.get(key).cloned()
    }

    pub(super) fn all(&self, resource: &Resource) -> impl Iterator<Item = &Arc<Object>> {
        self.collections
            .get(resource.storage())
            .into_iter()
            .flat_map(|collection| collection.objects.values())
    }

    /// Those of one namespace, or all if it is empty.
    pub(super) fn within<'a>(
        &'a self,
        resource: &Resource,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let collection = self.collections.get(resource.storage()).into_iter();
        let later =
            collection.flat_map(move |collection| collection.objects.range(object::key(namespace, "")..));
        later
            .map(|(_, object)| object)
            .take_while(move |object| namespace.is_empty() || object.namespace == namespace)
    }

    /// The objects with keys after `after`, as they were at `revision`.
    pub(super) fn at(&self, resource: &Resource, revision: u64, after: &str) -> Outcome<Vec<Arc<Object>>> {
        let collection = self.collections.get(resource.storage());
        let oldest = self.compacted_at.max(collection.map_or(0, |collection| collection.trimmed_at));
        if revision < oldest {
            return Err(Failure::too_old(revision, oldest));
        }
        let Some(collection) = collection else { return Ok(Vec::new()) };
        let later = collection.objects.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let mut objects: BTreeMap<&String, &Arc<Object>> = later.collect();
        let undone = collection.changes.iter().rev().take_while(|change| change.revision > revision);
        for change in undone.filter(|change| change.key.as_str() > after) {
            match &change.old {
                Some(old) => objects.insert(&change.key, old),
                None => objects.remove(&change.key),
            };
        }
        Ok(objects.into_values().cloned().collect())
    }

    pub(super) fn changes_since(&self, resource: &Resource, revision: u64) -> Outcome<Vec<Change>> {
        let collection = self.collections.get(resource.storage());
        let own = collection.map_or(0, |collection| collection.trimmed_at.max(collection.cached_at));
        let oldest = self.compacted_at.max(self.started_at).max(own);
        if revision < oldest {
            return Err(Failure::too_old(revision, oldest));
        }
        let changes = collection.into_iter().flat_map(|collection| &collection.changes);
        Ok(changes.filter(|change| change.revision > revision).cloned().collect())
    }

    /// A restart empties the watch cache. etcd still has the history, so continue tokens live on.
    pub(super) fn restart(&mut self) {
        self.started_at = self.revision;
    }

    pub(super) fn compact(&mut self) {
        self.compacted_at = self.revision;
        self.collections.values_mut().for_each(|collection| collection.changes.clear());
    }

    /// Rebuilds one watch cache, reading each object anew under the resourceVersion that it has.
    pub(super) fn recache(&mut self, resource: &Resource, reread: impl Fn(&Object) -> Object) {
        let collection = self.collections.entry(resource.storage().to_owned()).or_default();
        collection.cached_at = self.revision;
        collection.objects.values_mut().for_each(|object| *object = Arc::new(reread(object)));
    }
}

impl State {
    pub(super) fn put(&mut self, resource: &Resource, value: Value) -> Arc<Object> {
        self.commit(resource, value, false)
    }

    pub(super) fn erase(&mut self, resource: &Resource, last_state: Value) -> Arc<Object> {
        self.commit(resource, last_state, true)
    }

    fn commit(&mut self, resource: &Resource, value: Value, deleted: bool) -> Arc<Object> {
        let store = &mut self.store;
        store.revision += 1;
        let new = Arc::new(Object::new(resource, value, store.revision));
        let key = new.key();
        let collection = store.collections.entry(resource.storage().to_owned()).or_default();
        store.untidy.remove(&new.uid);
        let old = if deleted {
            store.loaded.remove(&new.uid);
            collection.objects.remove(&key)
        } else {
            collection.objects.insert(key.clone(), new.clone())
        };
        let change = Change { revision: store.revision, key, old, new: new.clone(), deleted };
        self.watchers.retain(|watcher| watcher.offer(resource.storage(), &change));
        // Events are never garbage, whoever owns them.
        if resource.storage() != "events" {
            let place = Place { storage: resource.storage().to_owned(), key: change.key.clone() };
            let before = change.old.as_ref().map_or(&[][..], |old| &old.owners);
            store.dependents.replace(&place, before, if deleted { &[] } else { &new.owners });
            self.uncollected.push_back((place, change.clone()));
        }
        collection.changes.push_back(change);
        if collection.changes.len() > store.history
            && let Some(oldest) = collection.changes.pop_front()
        {
            collection.trimmed_at = oldest.revision;
        }
        new
    }
}
