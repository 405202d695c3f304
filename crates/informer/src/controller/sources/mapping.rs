//! From one change to the keys that it wakes. Only a filter or a user's mapper needs a decoded object.

use std::collections::BTreeSet;

use kube::Resource;

use super::Surroundings;
use super::source::Source;
use crate::error::{Error, ErrorKind};
use crate::informer::Cache;
use crate::key::Key;
use crate::panic::catch_panic;
use crate::table::{Body, Change, Head, Purpose};

type KeysOfObject<K> = Box<dyn Fn(&K) -> Vec<Key> + Send>;

/// How the keys are found.
pub(in crate::controller) enum Mapping<K> {
    /// The object's own: this is the primary.
    Own,
    /// Its owners in the primary.
    Owners,
    /// Those that a user's function gives.
    Object(KeysOfObject<K>),
    /// Its own, from its delete on: see `leavers`.
    Terminating,
    Nothing,
}

pub(super) struct Mapper<K> {
    pub(super) source: Source<K>,
    pub(super) mapping: Mapping<K>,
}

impl<K: Resource + Send + Sync + 'static> Mapper<K> {
    pub(super) fn add_keys(&self, change: &Change<K>, surroundings: &Surroundings, keys: &mut BTreeSet<Key>) {
        let Change { key, old, new, final_state } = change;
        match &self.mapping {
            Mapping::Own | Mapping::Nothing => {}
            Mapping::Owners => {
                // Readers are given an unreadable object's last good version, which may name other owners.
                let last_good =
                    old.iter().filter(|old| matches!(old, Body::Unreadable(_))).filter_map(Body::last_good);
                for body in old.iter().chain(new).chain(last_good).chain(final_state.as_deref()) {
                    keys.extend(owners(key, &body.head(K::meta), &*surroundings.primary));
                }
            }
            Mapping::Object(keys_of) => {
                let (old, new) =
                    (old.as_ref().and_then(Body::last_good), new.as_ref().and_then(Body::last_good));
                let before = old.map(|old| old.object_for(key, Purpose::Passing));
                let new = new.filter(|new| old.is_none_or(|old| !old.reads_as(new)));
                // A packed state that no longer decodes may have been read by any key.
                if matches!(before, Some(None)) && (new.is_some() || change.new.is_none()) {
                    surroundings.waker.wake_all();
                }
                let after = new
                    .into_iter()
                    .chain(final_state.as_deref())
                    .filter_map(|body| body.object_for(key, Purpose::Passing));
                for state in before.flatten().into_iter().chain(after) {
                    let mapped =
                        self.guarded("mapper", key, surroundings, || keys_of(&state)).unwrap_or_default();
                    self.refuse_other_shards(&mapped, surroundings);
                    keys.extend(mapped);
                }
            }
            Mapping::Terminating => {
                if old.iter().chain(new).any(|body| body.head(K::meta).deletion_time().is_some()) {
                    keys.insert(key.clone());
                }
            }
        }
    }

    /// Only this shard sees the object that was mapped, so the shard that has such a key would never be woken.
    fn refuse_other_shards(&self, keys: &[Key], surroundings: &Surroundings) {
        let (ours, primary) = (self.source.informer.scope(), surroundings.primary.scope());
        let is_lost = |key: &&Key| ours.selection.shard.is_some() && primary.selection.is_another_shards(key);
        if let Some(key) = keys.iter().find(is_lost) {
            let (controller, resource) = (&surroundings.controller, &ours.resource);
            let text = format!(
                "controller {controller} cannot go on: the mapper of {resource} wakes {key}, whose shard does not hear \
                 of it. Start the informer of {resource} from the unsharded Cluster"
            );
            surroundings.fail(Error::new(ErrorKind::Invalid, text));
        }
    }

    pub(super) fn passes(
        &self,
        Change { key, old, new, .. }: &Change<K>,
        surroundings: &Surroundings,
    ) -> bool {
        let Source { predicates, by_generation, .. } = &self.source;
        if predicates.is_empty() && !by_generation {
            return true;
        }
        let is_readable = |body: &&Body<K>| !matches!(body, Body::Unreadable(_));
        let Some((old, new)) = old.as_ref().filter(is_readable).zip(new.as_ref().filter(is_readable)) else {
            return true;
        };
        let (before, after) = (old.head(K::meta), new.head(K::meta));
        if before.deletion_time() != after.deletion_time()
            || before.finalizers().ne(after.finalizers())
            || before.owners().ne(after.owners())
        {
            return true;
        }
        // A type that has no generation would never be heard of.
        if *by_generation && before.generation() == after.generation() && after.generation() != 0 {
            return false;
        }
        let judge = || {
            let (old, new) = (old.object_for(key, Purpose::Passing)?, new.object_for(key, Purpose::Passing)?);
            self.guarded("filter", key, surroundings, || predicates.iter().all(|matters| matters(&old, &new)))
        };
        predicates.is_empty() || judge().unwrap_or(true)
    }

    fn guarded<T>(
        &self,
        function: &str,
        key: &Key,
        surroundings: &Surroundings,
        call: impl FnOnce() -> T,
    ) -> Option<T> {
        let report = |message: &String| {
            surroundings.metrics.source_panics.increment(1);
            let resource = &self.source.informer.scope().resource;
            tracing::error!("the {function} panicked on {resource} {key}: {message}");
        };
        catch_panic(call).inspect_err(report).ok()
    }
}

/// An owner that is not in the primary is left out. It may be in another shard, outside the selectors, or still on its
/// way, and its own add or delete is reconciled in any case.
fn owners(child: &Key, head: &Head<'_>, primary: &dyn Cache) -> Vec<Key> {
    let scope = primary.scope();
    let references = head.owners().filter(|owner| {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        owner.kind == scope.kind && group == scope.group
    });
    // A reference does not say whether its owner is namespaced, but only one of the two keys can exist.
    let key_of = |name: &str| {
        [child.namespace(), None]
            .into_iter()
            .map(|namespace| Key::new(namespace, name))
            .find(|key| primary.contains(key))
    };
    references.filter_map(|owner| key_of(owner.name)).collect()
}
