//! Read your own writes: the notes that a reconcile makes, and the wait until the caches show them.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;
use kube::api::ObjectMeta;
use kube_informer_cache::{Key, Lookup};
use parking_lot::Mutex;

use super::selector::hides;
use crate::Informer;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Wrote,
    Deleted,
}

/// How a wait ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seen {
    Shown,
    /// The watch is past the write, and the object is not there. If it came and went during an outage,
    /// no event says so.
    Vanished,
}

pub(super) struct Pending {
    /// The resource and the key.
    pub(super) what: String,
    pub(super) seen: BoxFuture<'static, Seen>,
}

#[derive(Clone, Default)]
pub(super) struct Writes(Arc<Mutex<Vec<Pending>>>);

impl Writes {
    pub(super) fn note<K>(&self, informer: &Informer<K>, object: &ObjectMeta, change: Change)
    where
        K: Resource + Send + Sync + 'static,
    {
        let key = Key::new(object.namespace.as_deref(), object.name.as_deref().unwrap_or_default());
        let what = format!("{} {key}", informer.origin().resource);
        if change == Change::Wrote && object.resource_version.is_none() {
            tracing::error!(
                "{what} has no resourceVersion to wait for: note the server's answer to the write"
            );
        }
        let hidden = hides(informer.origin(), object);
        let ObjectMeta { namespace, uid, resource_version, .. } = object;
        let (namespace, uid, resource_version) = (namespace.clone(), uid.clone(), resource_version.clone());
        let object = ObjectMeta { namespace, uid, resource_version, ..ObjectMeta::default() };
        let mut note = Note { key, object, change, hidden, was_cached: false };
        if note.look(informer).is_none() {
            let informer = informer.clone();
            let seen = Box::pin(async move { informer.until(|| note.look(&informer)).await });
            self.0.lock().push(Pending { what, seen });
        }
    }

    pub(super) fn take(&self) -> Vec<Pending> {
        std::mem::take(&mut self.0.lock())
    }
}

struct Note {
    key: Key,
    object: ObjectMeta,
    change: Change,
    hidden: bool,
    was_cached: bool,
}

impl Note {
    fn look<K: Resource>(&mut self, informer: &Informer<K>) -> Option<Seen> {
        // Asked before the lookup, so that the lookup is at least as new as the answer.
        let reached = informer.has_reached(&self.object);
        let cached = match informer.lookup(&self.key) {
            Lookup::Found(cached) => Some(cached),
            Lookup::Absent => None,
            Lookup::Unwatched => return Some(Seen::Shown),
            Lookup::Unreadable { .. } => {
                return (reached && self.change == Change::Wrote).then_some(Seen::Shown);
            }
            _ => return None,
        };
        let cached =
            cached.as_deref().map(Resource::meta).filter(|cached| match (&cached.uid, &self.object.uid) {
                (Some(cached), Some(noted)) => cached == noted,
                _ => true,
            });
        self.was_cached |= cached.is_some();
        let version = &self.object.resource_version;
        match (self.change, cached) {
            // An aggregated API's versions may have no order, which leaves equality.
            (Change::Wrote, Some(cached)) => {
                (reached || (version.is_some() && cached.resource_version == *version)).then_some(Seen::Shown)
            }
            (Change::Wrote, None) if self.hidden => Some(Seen::Shown),
            (Change::Wrote, None) => reached.then_some(Seen::Vanished),
            (Change::Deleted, Some(cached)) => cached.deletion_timestamp.is_some().then_some(Seen::Shown),
            // Absence proves nothing while the object's own add is still on its way.
            (Change::Deleted, None) => {
                (reached || self.was_cached || self.hidden || version.is_none()).then_some(Seen::Shown)
            }
        }
    }
}
