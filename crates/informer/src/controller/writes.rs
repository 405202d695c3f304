//! Read your own writes: the notes that a reconcile makes, and the wait until the caches show them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use kube::Resource;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

use super::cause::Stamp;
use super::ledger::Seen;
use super::self_wake::Put;
use crate::health::Health;
use crate::informer::Running;
use crate::key::{AsKey, Key};
use crate::store::Awaited;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    /// A create, an update or a patch.
    Put,
    Delete,
    /// The removal of a terminating object's last finalizer. The version in its answer may never be stored.
    Release,
}

/// A write, with the metadata that was given for it.
pub(super) struct Written<'a> {
    pub(super) key: Key,
    meta: &'a ObjectMeta,
    write: Write,
    /// The stamp that a delete of the object has.
    deleted: Stamp,
    stamp: Option<Stamp>,
}

impl<'a> Written<'a> {
    pub(super) fn new(meta: &'a ObjectMeta, write: Write) -> Self {
        let key = Key::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default());
        let [uid, version] =
            [&meta.uid, &meta.resource_version].map(|text| text.as_deref().unwrap_or_default());
        let deleted = Stamp::of_delete(&key, uid);
        let stamp = if write == Write::Put { Stamp::of_put(&key, uid, version) } else { Some(deleted) };
        Self { key, meta, write, deleted, stamp }
    }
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
    pub(super) puts: Vec<Put>,
}

pub(super) struct Writes {
    /// Each of the controller's informers, with its count of relists when the reconcile began.
    relists: Vec<(Arc<Health>, u64)>,
    notes: Mutex<Notes>,
}

impl Writes {
    pub(super) fn new(informers: impl Iterator<Item = Arc<Health>>) -> Self {
        let relists = informers.map(|health| (health.clone(), health.relists())).collect();
        Self { relists, notes: Mutex::default() }
    }

    /// A note that is made by hand.
    pub(super) fn note<K>(&self, informer: &Arc<Running<K>>, object: &ObjectMeta, write: Write)
    where
        K: Resource + Send + Sync + 'static,
    {
        let (written, resource) = (Written::new(object, write), &informer.scope.resource);
        if written.stamp.is_none() {
            let key = &written.key;
            tracing::error!(
                "{resource} {key} has no resourceVersion to wait for: note the server's answer to the write"
            );
        }
        self.stamp(resource, &written, None);
        self.expect(informer, &written, false);
    }

    /// Makes the write's event known as our own.
    pub(super) fn stamp(&self, resource: &str, written: &Written<'_>, request: Option<(String, Bytes)>) {
        let (Some(stamp), mut notes) = (written.stamp, self.notes.lock()) else { return };
        notes.stamps.insert(stamp);
        if written.write == Write::Put {
            notes.puts.push(Put { stamp, object: format!("{resource} {}", written.key), request });
        }
    }

    /// Holds back the key until an informer shows the write. If it `is_hidden`, the object's absence will do.
    pub(super) fn expect<K>(&self, informer: &Arc<Running<K>>, written: &Written<'_>, is_hidden: bool)
    where
        K: Resource + Send + Sync + 'static,
    {
        let (&Written { meta, write, deleted, stamp, .. }, key) = (written, written.key.clone());
        let [uid, version] = [&meta.uid, &meta.resource_version].map(|text| text.clone().unwrap_or_default());
        let (what, selection) = (format!("{} {key}", informer.scope.resource), &informer.scope.selection);
        let vanished = Seen::Vanished(stamp.unwrap_or(deleted));
        let if_missing = match is_hidden || selection.hides(&key, meta) {
            true => Seen::Shown,
            false if selection.is_exact() => vanished,
            false => Seen::Unsure,
        };
        let counted = self.relists.iter().find(|(health, _)| Arc::ptr_eq(health, &informer.health));
        let relists = counted.map_or_else(|| informer.health.relists(), |(_, relists)| *relists);
        let mut note = Note { key, uid, version, vanished, relists, write, if_missing, was_cached: false };
        if note.look(informer) != Some(Seen::Shown) {
            let informer = informer.clone();
            let seen = Box::pin(async move { note.wait(&informer).await });
            self.notes.lock().pending.push(Pending { what, object: deleted, seen });
        }
    }

    pub(super) fn take(&self) -> Notes {
        std::mem::take(&mut self.notes.lock())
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
            (_, None) => return Some(Seen::Shown),
            (_, Some(false)) => return None,
            (body, Some(true)) => body,
        };
        let is_ours = |uid: &str| uid == self.uid || uid.is_empty() || self.uid.is_empty();
        let cached = body.as_ref().map(|body| body.head(K::meta)).filter(|head| is_ours(head.uid()));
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
            (Write::Release, Some(cached)) => (cached.deletion_time().is_some()
                && cached.finalizers().next().is_none())
            .then_some(Seen::Shown),
            // Absence proves nothing while the object's own add is still on its way.
            (Write::Delete | Write::Release, None) => {
                (reached || self.was_cached || hidden || !has_version).then_some(Seen::Shown)
            }
        }
    }
}
