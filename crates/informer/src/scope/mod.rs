//! Which objects an informer keeps: their type, namespaces, selectors and shard.

mod label_query;
mod namespaces;
mod options;
mod ordinal;
mod selection;
mod shard;

use kube::Resource;
pub(crate) use label_query::LabelQuery;
pub use namespaces::NamespaceSet;
pub(crate) use namespaces::{NamespaceWatcher, Namespaces};
pub(crate) use options::{WatchOptions, check_key, is_namespace, require, watch_option_methods};
pub(crate) use selection::Selection;
pub use shard::Shard;

pub(crate) struct Scope {
    pub(crate) group: String,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    /// As kubectl names it: `deployments.apps`.
    pub(crate) resource: String,
    pub(crate) namespaces: Namespaces,
    pub(crate) selection: Selection,
}

impl Scope {
    pub(crate) fn of<K: Resource>(
        dynamic_type: &K::DynamicType,
        namespaces: Namespaces,
        options: &WatchOptions,
    ) -> Self {
        Self {
            group: K::group(dynamic_type).into_owned(),
            api_version: K::api_version(dynamic_type).into_owned(),
            kind: K::kind(dynamic_type).into_owned(),
            resource: resource_name::<K>(dynamic_type),
            namespaces,
            selection: Selection::of(options),
        }
    }
}

/// As kubectl names it: `deployments.apps`.
pub(crate) fn resource_name<K: Resource>(dynamic_type: &K::DynamicType) -> String {
    let (plural, group) = (K::plural(dynamic_type), K::group(dynamic_type));
    if group.is_empty() { plural.into_owned() } else { format!("{plural}.{group}") }
}
