//! One watched type, wired by hand: a Reflector feeds a DeltaFifo whose known objects are an Indexer.

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube_informer::{Cluster, DeltaFifo, Indexer, PackedObject, Reflector};
use kube_informer_model::FieldSelector;
use kube_informer_recording::Resource;

use crate::{
    args::{Target, Watch},
    state::{Selection, sorted_terms},
    types::{Catalog, full_name},
};

/// At this many queued deltas the Reflector stops reading, and says that it is stale.
const QUEUE_LIMIT: usize = 100_000;

#[derive(Clone)]
pub(super) struct Source {
    pub(super) resource: Resource,
    pub(super) selection: Selection,
    pub(super) known: Indexer<PackedObject>,
    pub(super) fifo: DeltaFifo<PackedObject>,
}

impl Source {
    /// In an order that does not depend on how the types were spelled, since a state file relies on it.
    pub(super) fn all(
        targets: &[Target],
        catalog: &Catalog,
        namespace: &str,
        args: &Watch,
    ) -> Result<Vec<Self>> {
        let [labels, fields] = [&args.view.selector, &args.view.field_selector]
            .map(|selector| sorted_terms(selector.as_deref().unwrap_or_default()));
        let mut sources = Vec::new();
        for target in targets {
            for resource in catalog.resolve(&target.type_name, "the server")? {
                let selection = Selection {
                    resource: full_name(&resource),
                    name: target.name.clone().unwrap_or_default(),
                    namespace: if resource.namespaced { namespace.to_owned() } else { String::new() },
                    labels: labels.clone(),
                    fields: fields.clone(),
                };
                let known = Indexer::new();
                let fifo = DeltaFifo::builder().known_objects(&known).emit_replaced(args.view.emit_replaced);
                sources.push(Self { resource, selection, fifo: fifo.limit(QUEUE_LIMIT).build(), known });
            }
        }
        sources.sort_by_key(|source| (source.selection.clone(), source.resource.version.clone()));
        sources.dedup_by(|a, b| a.selection == b.selection && a.resource == b.resource);
        Ok(sources)
    }

    pub(super) fn start(&self, cluster: &Cluster, args: &Watch) -> Reflector<DynamicObject> {
        let Resource { group, version, kind, plural, .. } = &self.resource;
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        let Selection { name, namespace, .. } = &self.selection;
        let by_name = (!name.is_empty()).then(|| format!("metadata.name={}", FieldSelector::escape(name)));
        let fields: Vec<_> =
            args.view.field_selector.iter().chain(&by_name).filter(|it| !it.is_empty()).cloned().collect();

        let mut builder = Reflector::<DynamicObject>::builder_with(cluster, resource)
            .labels(args.view.selector.clone().unwrap_or_default())
            .fields(fields.join(","))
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
        builder.spawn_packed(&self.fifo)
    }

    /// The URL path of its list.
    pub(super) fn path(&self) -> String {
        let Resource { group, version, plural, .. } = &self.resource;
        let root = if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
        match &*self.selection.namespace {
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
