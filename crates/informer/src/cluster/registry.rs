//! Finds the running informer that a new request can share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::scope::{Namespaces, WatchOptions};

/// All that makes two informers the same.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) rust_type: TypeId,
    /// The URL path and the kind, which tell dynamic types apart.
    pub(crate) resource: (String, String),
    pub(crate) namespaces: Namespaces,
    pub(crate) options: WatchOptions,
    pub(crate) decoded_objects: Option<usize>,
}

/// Holds no informer alive.
#[derive(Default)]
pub(crate) struct Registry(Mutex<HashMap<Identity, Weak<dyn Any + Send + Sync>>>);

impl Registry {
    pub(crate) fn share<T: Any + Send + Sync>(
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
