//! Finds the running informer that a new request can share.

use std::any::{Any, TypeId};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::namespaces::NamespaceSet;
use crate::options::WatchOptions;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Cluster,
    Fixed(BTreeSet<String>),
    Changing(NamespaceSetId),
}

/// Equal only for clones of one set.
#[derive(Clone)]
pub(super) struct NamespaceSetId(pub(super) NamespaceSet);

impl PartialEq for NamespaceSetId {
    fn eq(&self, other: &Self) -> bool {
        self.0.address() == other.0.address()
    }
}

impl Eq for NamespaceSetId {}

impl std::hash::Hash for NamespaceSetId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.address().hash(state);
    }
}

/// All that makes two informers the same.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) rust_type: TypeId,
    /// The URL path and the kind, which tell dynamic types apart.
    pub(super) resource: (String, String),
    pub(super) scope: Scope,
    pub(super) options: WatchOptions,
    pub(super) decoded_objects: Option<usize>,
}

/// Holds no informer alive.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<Identity, Weak<dyn Any + Send + Sync>>>);

impl Registry {
    pub(super) fn share<T: Any + Send + Sync>(
        &self,
        identity: Identity,
        start: impl FnOnce() -> Arc<T>,
    ) -> Arc<T> {
        let mut informers = self.0.lock();
        informers.retain(|_, informer| informer.strong_count() > 0);
        if let Some(running) =
            informers.get(&identity).and_then(|informer| informer.upgrade()?.downcast().ok())
        {
            return running;
        }
        let started = start();
        informers.insert(identity, Arc::downgrade(&started) as Weak<dyn Any + Send + Sync>);
        started
    }
}
