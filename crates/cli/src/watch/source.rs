//! One watched type, wired by hand: a Reflector feeds a DeltaFifo whose known objects are an Indexer.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube_informer::{Cluster, DeltaFifo, Indexer, PackedObject, Reflector};
use kube_informer_model::FieldSelector;
use kube_informer_recording::Resource;

use super::wanted::{Reason, Spec};
use crate::args::Watch;
use crate::state::Selection;
use crate::timeline::mask::Masker;
use crate::timeline::object::SecretValues;
use crate::types::is_secret;

/// At this many queued deltas the Reflector stops reading, and says that it is stale.
const QUEUE_LIMIT: usize = 100_000;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) resource: Resource,
    pub(super) selection: Selection,
    pub(super) reason: Reason,
    /// Its kind was installed after the start, so all its objects are news.
    pub(super) is_late: bool,
    pub(super) known: Indexer<PackedObject>,
    pub(super) fifo: DeltaFifo<PackedObject>,
}

/// Makes sources, and starts their Reflectors.
pub(super) struct SourceFactory {
    pub(super) cluster: Cluster,
    pub(super) args: Arc<Watch>,
    pub(super) masker: Arc<Masker>,
    /// For each watch of the state file that has no source yet, its objects as placeholders.
    pub(super) restored: BTreeMap<Selection, Vec<Indexer<PackedObject>>>,
}

impl SourceFactory {
    pub(super) fn source(&mut self, Spec { resource, selection, reason }: Spec, is_late: bool) -> Source {
        let restored = self.restored.get_mut(&selection).filter(|all| !all.is_empty());
        let known = restored.map_or_else(Indexer::new, |all| all.remove(0));
        let mut fifo = DeltaFifo::builder().known_objects(&known).emit_replaced(self.args.view.emit_replaced);
        if is_secret(&resource) {
            // On arrival, since an object that is popped earlier may have a copy.
            let masker = self.masker.clone();
            fifo = fifo.transform(move |secret: &mut PackedObject| {
                masker.learn_secret(&secret.decode::<SecretValues>().unwrap_or_default());
            });
        }
        Source { resource, selection, reason, is_late, fifo: fifo.limit(QUEUE_LIMIT).build(), known }
    }

    pub(super) fn start(&self, source: &Source) -> Reflector<DynamicObject> {
        let (Resource { group, version, kind, plural, .. }, args) = (&source.resource, &self.args);
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        let Selection { name, namespace, .. } = &source.selection;
        let [labels, fields] = [&args.view.selector, &args.view.field_selector]
            .map(|it| it.clone().filter(|_| source.reason != Reason::Child));
        let by_name = (!name.is_empty()).then(|| format!("metadata.name={}", FieldSelector::escape(name)));

        let mut builder = Reflector::<DynamicObject>::builder_with(&self.cluster, resource)
            .labels(labels.unwrap_or_default())
            .fields(fields.unwrap_or_default())
            .fields(by_name.unwrap_or_default())
            // They say who made a change.
            .managed_fields(true)
            .max_object_bytes(args.max_object_bytes)
            .max_objects(args.max_objects)
            .max_depth(args.view.max_depth);
        if !namespace.is_empty() {
            builder = builder.namespace(namespace);
        }
        if let Some(period) = args.resync.filter(|period| !period.is_zero()) {
            builder = builder.resync(period);
        }
        if let Some(period) = args.relist.filter(|period| !period.is_zero()) {
            builder = builder.relist_every(period);
        }
        builder.spawn_packed(&source.fifo)
    }
}

impl Source {
    /// The URL path of its list in a namespace, which is empty for all.
    pub(super) fn path(&self, namespace: &str) -> String {
        let Resource { group, version, plural, .. } = &self.resource;
        let root = if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
        match namespace {
            "" => format!("{root}/{version}/{plural}"),
            namespace => format!("{root}/{version}/namespaces/{namespace}/{plural}"),
        }
    }

    /// `configmaps/busy in namespace lab`.
    pub(super) fn describe(&self) -> String {
        let Selection { resource, name, namespace, .. } = &self.selection;
        let what = if name.is_empty() { resource.clone() } else { format!("{resource}/{name}") };
        if namespace.is_empty() { what } else { format!("{what} in namespace {namespace}") }
    }
}
