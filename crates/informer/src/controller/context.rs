//! What a reconcile is given, and what it gives back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;

use super::writes::{Write, Writes};
use crate::shared::Informer;

/// Any error. `?` makes one from a `kube::Error`, an `anyhow::Error`, or whatever else implements `Error`.
pub type ReconcileError = Box<dyn std::error::Error + Send + Sync>;

/// What is to happen after a reconcile that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) again_after: Option<Duration>,
}

impl Action {
    /// Nothing, until something changes.
    pub fn done() -> Self {
        Self { again_after: None }
    }

    /// Reconcile the key again after this long, and also whenever something changes.
    pub fn requeue_after(delay: Duration) -> Self {
        Self { again_after: Some(delay) }
    }
}

/// One reconcile's object, and its notes of what it wrote.
///
/// Notes count however the reconcile ends, also in an error or a panic. Those made after its end do not.
pub struct Context<K> {
    pub(super) object: Option<Arc<K>>,
    pub(super) writes: Writes,
}

impl<K> Context<K> {
    /// The object as it was when this reconcile began.
    ///
    /// `None` means that it is deleted, or does not match the informer's selectors: either the informer saw it
    /// leave, or the server has said so since the key was woken. It never means that the object is merely too new
    /// for the cache, unreadable, not listed yet, in another shard or in an unwatched namespace.
    ///
    /// A successor with the same name may have been made since, and is then reconciled next.
    pub fn object(&self) -> Option<Arc<K>> {
        self.object.clone()
    }

    /// Holds back this key's next reconcile until `informer` shows a write, or something later.
    ///
    /// `written` is the server's answer to the create, update or patch. If the informer's label selector
    /// hides it, the wait is only for an earlier version to leave the cache. The wait takes up no worker,
    /// and ends at the latest after [`write_timeout`](crate::Controller::write_timeout).
    ///
    /// If this reconcile fails, the write's own event does not cut its backoff short. Anyone else's does.
    pub fn wrote<T>(&self, informer: &Informer<T>, written: &impl Resource)
    where
        T: Resource + Send + Sync + 'static,
    {
        self.writes.note(&informer.0, written.meta(), Write::Put);
    }

    /// Like [`wrote`](Self::wrote), until `informer` shows that an object is gone or terminating.
    ///
    /// `object` is any version from before the delete: the cached one, or the answer to its creation.
    pub fn deleted<T>(&self, informer: &Informer<T>, object: &impl Resource)
    where
        T: Resource + Send + Sync + 'static,
    {
        self.writes.note(&informer.0, object.meta(), Write::Delete);
    }
}

impl<K> Clone for Context<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), writes: self.writes.clone() }
    }
}

impl<K> fmt::Debug for Context<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("exists", &self.object.is_some()).finish_non_exhaustive()
    }
}
