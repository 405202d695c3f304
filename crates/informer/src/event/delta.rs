//! One change to one object, as a DeltaFIFO queues it.

use std::fmt;
use std::sync::Arc;

use crate::key::Key;

/// One change to one object. These five are client-go's, and there will be no more.
#[derive(Debug, PartialEq)]
pub enum Delta<K> {
    /// The watch saw the object appear.
    Added(Arc<K>),
    /// The watch saw the object change.
    Updated(Arc<K>),
    /// The object is gone: the watch saw it go, or a list no longer had it.
    Deleted(Gone<K>),
    /// The object was in a list. It may be new, changed, unchanged, or another object of the same name.
    Replaced(Arc<K>),
    /// A resync repeats the known object. With `emit_replaced` off, a list's objects come this way too.
    Sync(Arc<K>),
}

/// A [`Delta`] without its object. It displays as the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeltaKind {
    /// See [`Delta::Added`].
    Added,
    /// See [`Delta::Updated`].
    Updated,
    /// See [`Delta::Deleted`].
    Deleted,
    /// See [`Delta::Replaced`].
    Replaced,
    /// See [`Delta::Sync`].
    Sync,
}

impl<K> Delta<K> {
    /// Which variant this is.
    pub fn kind(&self) -> DeltaKind {
        match self {
            Self::Added(_) => DeltaKind::Added,
            Self::Updated(_) => DeltaKind::Updated,
            Self::Deleted(_) => DeltaKind::Deleted,
            Self::Replaced(_) => DeltaKind::Replaced,
            Self::Sync(_) => DeltaKind::Sync,
        }
    }

    /// The object after the change, or its last known state if it was deleted.
    pub fn object(&self) -> &Arc<K> {
        match self {
            Self::Added(object) | Self::Updated(object) | Self::Replaced(object) | Self::Sync(object) => {
                object
            }
            Self::Deleted(gone) => gone.last_known(),
        }
    }

    /// What the key holds after the change.
    pub(crate) fn state(&self) -> Option<&Arc<K>> {
        (!matches!(self, Self::Deleted(_))).then(|| self.object())
    }
}

impl<K> Clone for Delta<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Added(object) => Self::Added(object.clone()),
            Self::Updated(object) => Self::Updated(object.clone()),
            Self::Deleted(gone) => Self::Deleted(gone.clone()),
            Self::Replaced(object) => Self::Replaced(object.clone()),
            Self::Sync(object) => Self::Sync(object.clone()),
        }
    }
}

impl fmt::Display for DeltaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Added => "Added",
            Self::Updated => "Updated",
            Self::Deleted => "Deleted",
            Self::Replaced => "Replaced",
            Self::Sync => "Sync",
        })
    }
}

/// A deleted object. It always has a key and a state, however the delete came to be known.
#[derive(Debug, PartialEq)]
pub struct Gone<K> {
    key: Key,
    last_known: Arc<K>,
    tombstone: bool,
}

impl<K> Gone<K> {
    /// A delete that the watch saw, with the object's final state.
    pub fn observed(key: impl Into<Key>, final_state: impl Into<Arc<K>>) -> Self {
        Self { key: key.into(), last_known: final_state.into(), tombstone: false }
    }

    /// A delete whose final state is unknown.
    pub fn tombstone(key: impl Into<Key>, last_known: impl Into<Arc<K>>) -> Self {
        Self { key: key.into(), last_known: last_known.into(), tombstone: true }
    }

    /// The deleted object's key.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The object as it was last seen.
    pub fn last_known(&self) -> &Arc<K> {
        &self.last_known
    }

    /// Whether this is client-go's `DeletedFinalStateUnknown`: the object may have changed again after
    /// [`last_known`](Self::last_known). The watch missed the delete, or its final state was unreadable.
    pub fn is_tombstone(&self) -> bool {
        self.tombstone
    }
}

impl<K> Clone for Gone<K> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), last_known: self.last_known.clone(), tombstone: self.tombstone }
    }
}
