//! What consumers are told: a subscriber's events, and a DeltaFIFO's deltas.

mod delta;

use std::sync::Arc;

pub use self::delta::{Delta, DeltaKind, Gone};

/// What a subscriber is told.
///
/// Changes that a subscriber has not read yet are merged per key: many updates become one, and an add
/// followed by a delete becomes nothing.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Event<K> {
    /// An object that this subscriber did not know.
    Added(Arc<K>),
    /// The same object, by uid, in a later state.
    #[non_exhaustive]
    Updated {
        /// The state that this subscriber was last given.
        old: Arc<K>,
        /// The current state.
        new: Arc<K>,
        /// Nothing changed: the subscriber's resync period repeats the object.
        resync: bool,
    },
    /// An object that this subscriber knew is gone.
    Deleted(Gone<K>),
    /// This subscriber has had the initial objects. It comes once.
    Synced,
}

impl<K> Event<K> {
    /// An [`Event::Updated`] for a real change, to test a handler with.
    pub fn updated(old: impl Into<Arc<K>>, new: impl Into<Arc<K>>) -> Self {
        Self::Updated { old: old.into(), new: new.into(), resync: false }
    }

    /// An [`Event::Updated`] for a resync, to test a handler with.
    pub fn resynced(object: impl Into<Arc<K>>) -> Self {
        let new = object.into();
        Self::Updated { old: new.clone(), new, resync: true }
    }

    /// The newest state that the event carries. Only `Synced` has none.
    ///
    /// ```
    /// # use {kube_informer::Event, std::sync::Arc};
    /// assert_eq!(Event::<u32>::updated(2, 3).object(), Some(&Arc::new(3)));
    /// assert_eq!(Event::<u32>::Synced.object(), None);
    /// ```
    pub fn object(&self) -> Option<&Arc<K>> {
        match self {
            Self::Added(object) | Self::Updated { new: object, .. } => Some(object),
            Self::Deleted(gone) => Some(gone.last_known()),
            Self::Synced => None,
        }
    }
}

impl<K> Clone for Event<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Added(object) => Self::Added(object.clone()),
            Self::Updated { old, new, resync } => {
                Self::Updated { old: old.clone(), new: new.clone(), resync: *resync }
            }
            Self::Deleted(gone) => Self::Deleted(gone.clone()),
            Self::Synced => Self::Synced,
        }
    }
}
