//! From one change to the keys that it wakes. Only a filter or a user's mapper needs a decoded object.

use std::sync::Arc;

use kube::Resource;

use super::cause::Cause;
use super::ledger::{Ledger, Wake};
use super::metrics::ControllerMetrics;
use super::source::Source;
use crate::informer::Running;
use crate::key::{Key, KeyRef};
use crate::panic::catch_panic;
use crate::store::Origin;
use crate::table::{Body, Change, Head};

type KeysOfHead = Box<dyn Fn(&Key, &Head<'_>) -> Vec<Key> + Send>;
type KeysOfObject<K> = Box<dyn Fn(&K) -> Vec<Key> + Send>;

/// How the keys are found.
pub(super) enum Mapping<K> {
    /// The object's own: this is the primary.
    Own,
    Head(KeysOfHead),
    Object(KeysOfObject<K>),
}

impl<K> Mapping<K> {
    /// An owner that is not there is left out. It may be in another shard, outside the selectors, or still on its
    /// way, and its own add or delete is reconciled in any case.
    pub(super) fn owners_among<O: Send + Sync + 'static>(owners: Arc<Running<O>>) -> Self {
        Self::Head(Box::new(move |child, head| {
            let Running { store, scope, .. } = &*owners;
            let exists = |key: &KeyRef<'_>| store.read(|table| table.body(*key).is_some());
            let references = head.owners().filter(|owner| {
                let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
                owner.kind == scope.kind && group == scope.group
            });
            // A reference does not say whether its owner is namespaced, but only one of the two keys can exist.
            let keys = references.filter_map(|owner| {
                [child.namespace(), None]
                    .map(|namespace| KeyRef::new(namespace, owner.name))
                    .into_iter()
                    .find(exists)
            });
            keys.map(KeyRef::to_key).collect()
        }))
    }
}

pub(super) struct Mapper<K> {
    pub(super) source: Source<K>,
    pub(super) resource: Arc<str>,
    pub(super) mapping: Mapping<K>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) metrics: Arc<ControllerMetrics>,
}

impl<K: Resource> Mapper<K> {
    /// The keys that are still to be woken for a change, and how. The primary's own is woken at once.
    pub(super) fn map(&self, mut change: Change<K>, origin: Origin) -> (Vec<Key>, Wake) {
        if origin == Origin::Resync {
            change.old = None;
        }
        let wake = if origin == Origin::Watch {
            Wake::Urgent(Cause::of(&self.resource, &change))
        } else {
            Wake::Low
        };
        (if self.passes(&change) { self.keys(&change, &wake) } else { Vec::new() }, wake)
    }

    fn keys(&self, change: &Change<K>, wake: &Wake) -> Vec<Key> {
        let Change { key, old, new, final_state } = change;
        let mut keys: Vec<Key> = Vec::new();
        match &self.mapping {
            Mapping::Own => self.ledger.wake_own(key, wake, new.is_none()),
            Mapping::Head(keys_of) => {
                // Readers are given an unreadable object's last good version, which may name other owners.
                let last_good =
                    old.iter().filter(|old| matches!(old, Body::Unreadable(_))).filter_map(Body::last_good);
                let bodies = old.iter().chain(new).chain(last_good).chain(final_state);
                keys.extend(bodies.map(|body| body.head(K::meta)).flat_map(|head| keys_of(key, &head)));
            }
            Mapping::Object(keys_of) => {
                let (old, new) =
                    (old.as_ref().and_then(Body::last_good), new.as_ref().and_then(Body::last_good));
                let before = old.map(|old| old.object(key));
                let new = new.filter(|new| old.is_none_or(|old| !old.reads_as(new)));
                // A packed state that no longer decodes may have been read by any key.
                if matches!(before, Some(None)) && (new.is_some() || change.new.is_none()) {
                    self.ledger.wake_everyone();
                }
                let after = new.into_iter().chain(final_state).filter_map(|body| body.object(key));
                for state in before.flatten().into_iter().chain(after) {
                    keys.extend(self.guarded("mapper", key, || keys_of(&state)).unwrap_or_default());
                }
            }
        }
        // Added twice, a key that a worker takes in between would be reconciled twice.
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn passes(&self, Change { key, old, new, .. }: &Change<K>) -> bool {
        let Source { predicates, by_generation, .. } = &self.source;
        let is_readable = |body: &&Body<K>| matches!(body, Body::Decoded(_) | Body::Packed(_));
        let judged = || {
            let (old, new) = old.as_ref().filter(is_readable).zip(new.as_ref().filter(is_readable))?;
            let (before, after) = (old.head(K::meta), new.head(K::meta));
            if before.deletion_time() != after.deletion_time()
                || before.finalizers().ne(after.finalizers())
                || before.owners().ne(after.owners())
            {
                return None;
            }
            // A type that has no generation would never be heard of.
            if *by_generation && before.generation() == after.generation() && after.generation() != 0 {
                return Some(false);
            }
            if predicates.is_empty() {
                return None;
            }
            let (old, new) = (old.object(key)?, new.object(key)?);
            self.guarded("filter", key, || predicates.iter().all(|matters| matters(&old, &new)))
        };
        (predicates.is_empty() && !by_generation) || judged().unwrap_or(true)
    }

    fn guarded<T>(&self, function: &str, key: &Key, call: impl FnOnce() -> T) -> Option<T> {
        let report = |message: &String| {
            self.metrics.source_panics.increment(1);
            let resource = &self.resource;
            tracing::error!("the {function} panicked on {resource} {key}: {message}");
        };
        catch_panic(call).inspect_err(report).ok()
    }
}
