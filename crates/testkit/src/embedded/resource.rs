//! One served version of one type.

use std::sync::LazyLock;

use kube_informer_model::Shape;
use serde_json::Value;

use super::{defaults, schema};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Resource {
    /// `plural.group`: what messages call it, and the same for all its versions.
    pub(super) id: String,
    pub(super) group: String,
    pub(super) version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    pub(super) singular: String,
    pub(super) short_names: Vec<String>,
    pub(super) categories: Vec<String>,
    pub(super) namespaced: bool,
    pub(super) has_status: bool,
    pub(super) has_generation: bool,
    pub(super) custom: bool,
    /// Dotted paths that a field selector may name, beside the name and the namespace.
    pub(super) selectable: Vec<String>,
    pub(super) schema: Option<Value>,
    /// What that schema says about merging. A built-in kind's is looked up when it is needed.
    pub(super) shape: Option<Shape>,
    /// The storage version's schema, if it is another. Objects are stored with its fields and its defaults.
    pub(super) stored_schema: Option<Value>,
    /// Only a conversion webhook could serve this version.
    pub(super) needs_webhook: bool,
    pub(super) scale: Option<ScalePaths>,
}

/// The dotted paths of what the `scale` subresource shows.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ScalePaths {
    pub(super) wanted: String,
    pub(super) actual: String,
    pub(super) selector: String,
}

pub(super) const NAMESPACES: &str = "namespaces";
pub(super) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
/// Questions, which are answered and not stored.
pub(super) const ACCESS_REVIEWS: &str = "selfsubjectaccessreviews.authorization.k8s.io";
const NEW_EVENTS: &str = "events.events.k8s.io";

/// The two Event APIs show the same objects: each field's name in the core group, then in `events.k8s.io`.
const EVENT_FIELDS: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

impl Resource {
    pub(super) fn new(group: &str, version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            id: if group.is_empty() { plural.to_owned() } else { format!("{plural}.{group}") },
            group: group.to_owned(),
            version: version.to_owned(),
            kind: kind.to_owned(),
            plural: plural.to_owned(),
            singular: kind.to_lowercase(),
            namespaced,
            ..Self::default()
        }
    }

    pub(super) fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub(super) fn shape(&self) -> &Shape {
        static UNKNOWN: LazyLock<Shape> = LazyLock::new(|| Shape::of_schema(&Value::Null));
        self.shape.as_ref().or_else(|| self.builtin_shape()).unwrap_or(&UNKNOWN)
    }

    /// CustomResourceDefinitions and APIServices are built in, and yet have none.
    pub(super) fn builtin_shape(&self) -> Option<&'static Shape> {
        if self.custom { None } else { Shape::builtin(&self.api_version(), &self.kind) }
    }

    /// Gives an object of a built-in kind the form that Go gives it.
    pub(super) fn tidy(&self, object: &mut Value) {
        if let Some(shape) = self.builtin_shape() {
            shape.tidy(object);
        }
    }

    /// Tidies it, and fills in its defaults.
    pub(super) fn complete(&self, object: &mut Value) {
        self.tidy(object);
        defaults::fill_in(&self.id, object);
    }

    /// The name of the collection that holds its objects.
    pub(super) fn storage(&self) -> &str {
        if self.is_converted() { "events" } else { &self.id }
    }

    /// Whether its objects are stored under other field names.
    pub(super) fn is_converted(&self) -> bool {
        self.id == NEW_EVENTS
    }

    pub(super) fn to_stored(&self, object: &mut Value) {
        if self.is_converted() {
            rename(object, EVENT_FIELDS.map(|(stored, served)| (served, stored)));
        }
        if let Some(stored) = &self.stored_schema {
            schema::shape(stored, object, schema::Nulls::Drop);
        }
    }

    pub(super) fn to_served(&self, object: &mut Value) {
        if self.is_converted() {
            rename(object, EVENT_FIELDS);
        }
        if let (Some(_), Some(own)) = (&self.stored_schema, &self.schema) {
            schema::prune(own, object);
        }
    }

    /// A selectable field's path in the stored object.
    pub(super) fn stored_path(&self, path: &str) -> String {
        let (head, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
        match EVENT_FIELDS.iter().find(|(_, served)| self.is_converted() && *served == head) {
            Some((stored, _)) => format!("{stored}{rest}"),
            None if self.id == "events" && path == "source" => "source.component".to_owned(),
            None if self.id == "jobs.batch" && path == "status.successful" => "status.succeeded".to_owned(),
            None => path.to_owned(),
        }
    }
}

fn rename(object: &mut Value, names: [(&str, &str); 7]) {
    let Some(fields) = object.as_object_mut() else { return };
    for (from, to) in names {
        if let Some(value) = fields.remove(from) {
            fields.insert(to.to_owned(), value);
        }
    }
}
