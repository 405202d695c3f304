//! Tells when a store shows a write whose answer is known.

use kube::Resource;
use kube::api::ObjectMeta;

use super::running::Running;
use crate::health::Moment;
use crate::key::{AsKey, Key};
use crate::scope::Selection;
use crate::store::Awaited;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WriteKind {
    /// A create, an update or a patch.
    Put,
    Delete,
    /// The removal of a terminating object's last finalizer. The version in its answer may never be stored.
    Release,
}

/// How the wait for a write ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sighting {
    Shown,
    /// It may have vanished. Or a field selector that we cannot judge hides it.
    Unsure,
    /// The watch is past this write, and may have had no event for it or for what undid it.
    Vanished,
}

pub(crate) struct OwnWrite {
    key: Key,
    /// Either is empty if the object had none.
    uid: String,
    version: String,
    kind: WriteKind,
    /// Some moment before the write.
    before: Moment,
    /// What it means if the store lacks the object. `Shown` is for one that the selectors or the shard hide.
    if_missing: Sighting,
    /// Whether the store is known to have had the object.
    pub(crate) was_cached: bool,
}

impl OwnWrite {
    /// If it `is_hidden` from the informer in a way that its metadata does not show, the object's absence will do.
    pub(crate) fn new(
        meta: &ObjectMeta,
        kind: WriteKind,
        before: Moment,
        selection: &Selection,
        is_hidden: bool,
    ) -> Self {
        let key = Key::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default());
        let if_missing = match is_hidden || selection.hides(&key, meta) {
            true => Sighting::Shown,
            false if selection.is_exact() => Sighting::Vanished,
            false => Sighting::Unsure,
        };
        let [uid, version] = [&meta.uid, &meta.resource_version].map(|text| text.clone().unwrap_or_default());
        Self { key, uid, version, kind, before, if_missing, was_cached: false }
    }

    pub(super) async fn wait<K: Resource>(mut self, informer: &Running<K>) -> Sighting {
        let (key, version) = (self.key.clone(), self.version.clone());
        let resource_version = Some(version.as_str()).filter(|version| !version.is_empty());
        let awaited = Awaited { namespace: key.namespace(), key: Some(&key), resource_version };
        informer.store.until(awaited, || self.look(informer)).await
    }

    pub(super) fn look<K: Resource>(
        &mut self,
        Running { store, health, server, .. }: &Running<K>,
    ) -> Option<Sighting> {
        let namespace = self.key.namespace();
        // Its readers ask the server by now.
        if server.options.is_fetch && health.check(namespace).is_err() {
            return Some(Sighting::Shown);
        }
        // Asked before the lookup, so that the lookup is at least as new as the answer.
        let reached = store.has_reached(namespace, &self.version);
        let body = match store
            .read(|table| (table.body(self.key.key_ref()).cloned(), table.has_listed(namespace)))
        {
            (_, None) => return Some(Sighting::Shown),
            // A first list that is blocked may never come, and if it does, it will have the write.
            (_, Some(false)) => return health.check(namespace).err().map(|_| Sighting::Shown),
            (body, Some(true)) => body,
        };
        let is_ours = |uid: &str| uid == self.uid || uid.is_empty() || self.uid.is_empty();
        let cached = body.as_ref().map(|body| body.head(K::meta)).filter(|head| is_ours(head.uid()));
        self.was_cached |= cached.is_some();
        let (is_hidden, has_version) = (self.if_missing == Sighting::Shown, !self.version.is_empty());
        let shown_if = |holds: bool| holds.then_some(Sighting::Shown);
        match (self.kind, cached) {
            // An aggregated API's versions may have no order, which leaves equality.
            (WriteKind::Put, Some(cached)) if has_version && cached.resource_version() == self.version => {
                Some(Sighting::Shown)
            }
            // Only a list can skip our version. A filter may then see no change, though the write was undone.
            (WriteKind::Put, Some(_)) => {
                let has_listed_since = health.watch(namespace, |watch| watch.listed_at > self.before);
                reached.then_some(if has_listed_since == Some(true) {
                    Sighting::Vanished
                } else {
                    Sighting::Shown
                })
            }
            (WriteKind::Put, None) => (reached || is_hidden).then_some(self.if_missing),
            (WriteKind::Delete, Some(cached)) => shown_if(cached.deletion_time().is_some()),
            (WriteKind::Release, Some(cached)) => {
                shown_if(cached.deletion_time().is_some() && cached.finalizers().next().is_none())
            }
            // Absence proves nothing while the object's own add is still on its way.
            (WriteKind::Delete | WriteKind::Release, None) => {
                shown_if(reached || self.was_cached || is_hidden || !has_version)
            }
        }
    }
}
