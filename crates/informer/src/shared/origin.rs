//! What a controller needs to know about an informer, beyond what its users can ask.

use futures::StreamExt;
use kube::Resource;
use kube::api::ObjectMeta;
use kube_informer_cache::Lookup;
use kube_informer_wire::Meta;

use super::informer::Informer;
use super::namespaces::NamespaceSet;
use super::registry::Scope;
use super::shard::Shard;
use crate::options::WatchOptions;
use crate::reflector::Collection;

/// Where an informer's objects come from, and which of them it keeps.
pub(crate) struct Origin {
    pub(crate) group: String,
    pub(crate) kind: String,
    /// As kubectl names it.
    pub(crate) resource: String,
    pub(crate) options: WatchOptions,
    namespaces: Option<NamespaceSet>,
}

impl Origin {
    pub(super) fn of<K: Resource>(
        dynamic_type: &K::DynamicType,
        scope: &Scope,
        options: &WatchOptions,
    ) -> Self {
        Self {
            group: K::group(dynamic_type).into_owned(),
            kind: K::kind(dynamic_type).into_owned(),
            resource: Collection::of::<K>(dynamic_type, None).resource,
            options: options.clone(),
            namespaces: if let Scope::Changing(set) = scope { Some(set.0.clone()) } else { None },
        }
    }

    /// Runs `look` while no namespace is half added to, or half removed from, the informers of our set.
    pub(crate) fn between_namespace_changes<T>(&self, look: impl FnOnce() -> T) -> T {
        match &self.namespaces {
            Some(set) => set.unchanging(look),
            None => look(),
        }
    }

    /// Whether an object with this metadata belongs to our shard.
    pub(crate) fn shard_holds(&self, namespace: Option<&str>, uid: Option<&str>) -> bool {
        let (namespace, uid) = (namespace.unwrap_or_default().into(), uid.unwrap_or_default().into());
        self.options.shard.is_none_or(|shard| shard.holds(&Meta { namespace, uid, ..Meta::default() }))
    }

    pub(crate) fn is_sharded_by_uid(&self) -> bool {
        matches!(self.options.shard, Some(Shard { by_namespace: false, count: 2.., .. }))
    }

    pub(crate) fn is_sharded_by_namespace(&self) -> bool {
        matches!(self.options.shard, Some(Shard { by_namespace: true, count: 2.., .. }))
    }
}

impl<K> Informer<K> {
    pub(crate) fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// Whether the first list that covers this namespace, or with `None` any first list, is still to come.
    pub(crate) fn awaits_list(&self, namespace: Option<&str>) -> bool {
        match namespace {
            // No object has an empty name, so the answer is about the namespace.
            Some(namespace) => matches!(self.lookup((namespace, "")), Lookup::NotSynced),
            None => !self.0.store.read(|tables| tables.is_synced()),
        }
    }

    pub(crate) async fn listed(&self, namespace: Option<&str>) {
        let mut changes = self.status_changes();
        while changes.next().await.is_some() && self.awaits_list(namespace) {}
    }

    /// Whether the watch has applied everything up to this object's resourceVersion.
    pub(crate) fn has_reached(&self, object: &ObjectMeta) -> bool {
        let version = object.resource_version.as_deref();
        version.is_some_and(|version| self.0.board.has_reached(object.namespace.as_deref(), version))
    }

    /// Waits until `look` gives an answer. It looks again after each change of status or content.
    pub(crate) async fn until<T>(&self, look: impl FnMut() -> Option<T>) -> T {
        self.0.board.until(look).await
    }
}
