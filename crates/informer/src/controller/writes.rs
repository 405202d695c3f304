//! Read your own writes: the notes that a reconcile makes, and the wait until the caches show them.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use kube::Resource;
use kube::api::ObjectMeta;
use kube_informer_cache::{AsKey, Awaited, Body, Key};
use parking_lot::Mutex;

use super::cache::Cache;
use super::ledger::{Seen, Stamp};
use crate::health::Health;
use crate::shared::Running;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    /// A create, an update or a patch.
    Put,
    Delete,
}

pub(super) struct Pending {
    /// The resource and the key.
    pub(super) what: String,
    /// The stamp that a delete of this object has.
    pub(super) object: Stamp,
    pub(super) seen: BoxFuture<'static, Seen>,
}

/// All that one reconcile has noted.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) pending: Vec<Pending>,
    pub(super) stamps: HashSet<Stamp>,
}

#[derive(Clone)]
pub(super) struct Writes(Arc<Noting>);

struct Noting {
    /// Each of the controller's informers, with its count of relists when the reconcile began.
    relists: Vec<(Arc<Health>, u64)>,
    notes: Mutex<Notes>,
}

impl Writes {
    pub(super) fn new(caches: &[Arc<dyn Cache>]) -> Self {
        let relists = caches.iter().map(|cache| (cache.health().clone(), cache.health().relists())).collect();
        Self(Arc::new(Noting { relists, notes: Mutex::default() }))
    }

    pub(super) fn note<K>(&self, informer: &Arc<Running<K>>, object: &ObjectMeta, write: Write)
    where
        K: Resource + Send + Sync + 'static,
    {
        let key = Key::new(object.namespace.as_deref(), object.name.as_deref().unwrap_or_default());
        let [uid, version] =
            [&object.uid, &object.resource_version].map(|text| text.clone().unwrap_or_default());
        let (what, selection) = (format!("{} {key}", informer.scope.resource), &informer.scope.selection);
        if write == Write::Put && version.is_empty() {
            tracing::error!(
                "{what} has no resourceVersion to wait for: note the server's answer to the write"
            );
        }
        let deleted = Stamp::of_delete(&key, &uid);
        let stamp = if write == Write::Put { Stamp::of_put(&key, &uid, &version) } else { Some(deleted) };
        let vanished = Seen::Vanished(stamp.unwrap_or(deleted));
        let if_missing = match selection.hides(&key, object) {
            true => Seen::Shown,
            false if selection.is_exact() => vanished,
            false => Seen::Unsure,
        };
        let counted = self.0.relists.iter().find(|(health, _)| Arc::ptr_eq(health, &informer.health));
        let relists = counted.map_or_else(|| informer.health.relists(), |(_, relists)| *relists);
        let mut note = Note { key, uid, version, vanished, relists, write, if_missing, was_cached: false };
        let pending = (note.look(informer) != Some(Seen::Shown)).then(|| {
            let informer = informer.clone();
            Pending { what, object: deleted, seen: Box::pin(async move { note.wait(&informer).await }) }
        });
        let mut notes = self.0.notes.lock();
        notes.pending.extend(pending);
        notes.stamps.extend(stamp);
    }

    pub(super) fn take(&self) -> Notes {
        std::mem::take(&mut self.0.notes.lock())
    }
}

struct Note {
    key: Key,
    /// Either is empty if the object had none.
    uid: String,
    version: String,
    vanished: Seen,
    /// The informer's, before the write.
    relists: u64,
    write: Write,
    /// What it means if the cache lacks the object. `Shown` is for one that the selection hides.
    if_missing: Seen,
    was_cached: bool,
}

impl Note {
    async fn wait<K: Resource>(mut self, informer: &Running<K>) -> Seen {
        let (key, version) = (self.key.clone(), self.version.clone());
        let resource_version = Some(version.as_str()).filter(|version| !version.is_empty());
        let awaited =
            Awaited { namespace: key.namespace(), key: Some(&key), resource_version, synced: false };
        informer.store.until(awaited, || self.look(informer)).await
    }

    fn look<K: Resource>(&mut self, Running { store, health, .. }: &Running<K>) -> Option<Seen> {
        let namespace = self.key.namespace();
        // Asked before the lookup, so that the lookup is at least as new as the answer.
        let reached = store.has_reached(namespace, &self.version);
        let body = match store
            .read(|table| (table.body(self.key.key_ref()).cloned(), table.has_listed(namespace)))
        {
            (Some(Body::OtherShard), _) | (_, None) => return Some(Seen::Shown),
            (_, Some(false)) => return None,
            (body, Some(true)) => body,
        };
        let is_ours = |uid: &str| uid == self.uid || uid.is_empty() || self.uid.is_empty();
        let cached = body.as_ref().and_then(|body| body.head(K::meta)).filter(|head| is_ours(head.uid()));
        self.was_cached |= cached.is_some();
        let (hidden, has_version) = (self.if_missing == Seen::Shown, !self.version.is_empty());
        match (self.write, cached) {
            // An aggregated API's versions may have no order, which leaves equality.
            (Write::Put, Some(cached)) if has_version && cached.resource_version() == self.version => {
                Some(Seen::Shown)
            }
            // Only a list can skip our version. A filter may then see no change, though the write was undone.
            (Write::Put, Some(_)) => {
                reached.then(|| if health.relists() == self.relists { Seen::Shown } else { self.vanished })
            }
            (Write::Put, None) => (reached || hidden).then_some(self.if_missing),
            (Write::Delete, Some(cached)) => cached.deletion_time().map(|_| Seen::Shown),
            // Absence proves nothing while the object's own add is still on its way.
            (Write::Delete, None) => {
                (reached || self.was_cached || hidden || !has_version).then_some(Seen::Shown)
            }
        }
    }
}
