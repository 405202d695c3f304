//! Finds the running informer that a new request can share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::informer::{Budget, Cache};
use crate::scope::{Namespaces, WatchOptions};

/// All that makes two informers the same.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) rust_type: TypeId,
    /// The URL path and the kind, which tell dynamic types apart.
    pub(crate) resource: (String, String),
    pub(crate) namespaces: Namespaces,
    pub(crate) options: WatchOptions,
    pub(crate) budget: Option<Budget>,
}

/// Locked while its informer starts, so that two requests at once share one watch.
type Slot = Arc<Mutex<Option<Weak<dyn Any + Send + Sync>>>>;

/// Holds no informer alive.
#[derive(Default)]
pub(crate) struct Registry {
    slots: Mutex<HashMap<Identity, Slot>>,
    /// Those that cannot be shared too.
    all: Mutex<Vec<Weak<dyn Cache>>>,
    of_fetches: OnceLock<Arc<Registry>>,
}

impl Registry {
    /// For the watches of metadata that controllers share for `fetch`. They are none of the user's informers.
    pub(crate) fn of_fetches(&self) -> Arc<Self> {
        self.of_fetches.get_or_init(Arc::default).clone()
    }

    pub(crate) fn add(&self, cache: &Arc<dyn Cache>) {
        let (mut all, new) = (self.all.lock(), Arc::downgrade(cache));
        all.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&new));
        all.push(new);
    }

    pub(crate) fn all(&self) -> Vec<Arc<dyn Cache>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// `start` runs the user's code, which may ask for another informer. So only this identity's slot is locked then.
    pub(crate) fn share<T: Any + Send + Sync>(
        &self,
        identity: Identity,
        start: impl FnOnce() -> Arc<T>,
    ) -> Arc<T> {
        let slot = {
            let mut slots = self.slots.lock();
            let is_running = |slot: &Slot| slot.lock().as_ref().is_some_and(|it| it.strong_count() > 0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_running(slot));
            slots.entry(identity).or_default().clone()
        };
        let mut informer = slot.lock();
        if let Some(running) = informer.as_ref().and_then(|informer| informer.upgrade()?.downcast().ok()) {
            return running;
        }
        let started = start();
        *informer = Some(Arc::downgrade(&started) as Weak<dyn Any + Send + Sync>);
        started
    }
}
