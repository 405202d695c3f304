//! One object of a run, in a form that is equal in another run.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::aliases::Aliases;
use super::api::title;
use crate::json::{is_terminating, items, meta, owner_references};

pub(super) const BOOKKEEPING: [&str; 5] = [
    "/metadata/uid",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    // `Context::apply`'s hash of the owner's uid and of the other fields.
    "/metadata/annotations/kube-informer~1applied",
];
const ALLOCATED: [&str; 3] = ["/spec/clusterIPs", "/spec/ports/*/nodePort", "/spec/healthCheckNodePort"];
/// Their order tells only which write came first.
const UNORDERED: [&str; 3] = ["conditions", "finalizers", "ownerReferences"];
/// The cluster takes these away by itself.
const BUILT_IN_FINALIZERS: [&str; 4] =
    ["kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "foregroundDeletion", "orphan"];
/// A case tries these first when it edits a child, since a controller is sure to have set them.
const MAIN_FIELDS: [&str; 3] =
    ["/spec/template/spec/containers/0/image", "/spec/containers/0/image", "/spec/selector/"];
const EDITS_TRIED: usize = 8;

pub(super) struct Ignored {
    pub(super) kind: String,
    pub(super) pointer: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Origin {
    /// The user made it, or the server had it.
    #[default]
    User,
    /// The same, but the controller has changed it.
    Managed,
    Controller,
}

#[derive(Clone)]
pub(super) struct Item {
    pub(super) kind: String,
    /// With its real name.
    pub(super) title: String,
    /// The same in every run. Objects with generated names share one.
    pub(super) alias: String,
    /// What is compared.
    pub(super) content: Value,
    /// As the server has it, and where.
    pub(super) object: Arc<Value>,
    pub(super) path: String,
    pub(super) origin: Origin,
}

impl Item {
    /// None if all of it is ignored.
    pub(super) fn new(object: &Arc<Value>, aliases: &Aliases, ignored: &[Ignored]) -> Option<Self> {
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        let mut content = Value::clone(object);
        BOOKKEEPING.iter().for_each(|pointer| remove(&mut content, pointer));
        if kind == "Service" && object["spec"]["clusterIP"] != "None" {
            ALLOCATED.iter().chain(&["/spec/clusterIP"]).for_each(|pointer| remove(&mut content, pointer));
        }
        let mut content = plain(&content, &object["metadata"]["generation"], aliases);
        // Their order means nothing, and Go operators often take it from a map.
        if let Some(ports) =
            content.pointer_mut("/spec/ports").and_then(Value::as_array_mut).filter(|_| kind == "Service")
        {
            ports.sort_by_cached_key(Value::to_string);
        }
        for field in ignored.iter().filter(|field| field.kind.eq_ignore_ascii_case(&kind)) {
            remove(&mut content, &field.pointer);
        }
        prune(&mut content);
        let [title, alias] =
            [object, &content].map(|form| title(&kind, meta(form, "namespace"), meta(form, "name")));
        let (object, path, origin) = (object.clone(), String::new(), Origin::default());
        (!content.is_null()).then_some(Self { kind, title, alias, content, object, path, origin })
    }

    pub(super) fn name(&self) -> &str {
        meta(&self.object, "name")
    }

    pub(super) fn namespace(&self) -> &str {
        meta(&self.object, "namespace")
    }

    pub(super) fn uid(&self) -> &str {
        meta(&self.object, "uid")
    }

    pub(super) fn is_terminating(&self) -> bool {
        is_terminating(&self.object)
    }

    pub(super) fn is_custom(&self) -> bool {
        let group = self.object["apiVersion"].as_str().and_then(|version| version.split_once('/'));
        group.is_some_and(|(group, _)| group.contains('.') && !group.ends_with(".k8s.io"))
    }

    pub(super) fn own_finalizers(&self) -> impl Iterator<Item = &str> {
        let names = items(&self.object["metadata"]["finalizers"]).iter().filter_map(Value::as_str);
        names.filter(|name| !BUILT_IN_FINALIZERS.contains(name))
    }

    /// Their uids.
    pub(super) fn owners(&self) -> impl Iterator<Item = &str> {
        owner_references(&self.object).iter().filter_map(|owner| owner["uid"].as_str())
    }

    /// Whether its spec has a field with this value.
    pub(super) fn mentions(&self, name: &str) -> bool {
        leaves("/spec", &self.object["spec"]).iter().any(|(_, value)| *value == name)
    }

    /// Whether its name, or the value of a label, has the other's name in it.
    pub(super) fn is_named_for(&self, other: &Self) -> bool {
        let labels = leaves("", &self.object["metadata"]["labels"]);
        let mut texts = labels.iter().filter_map(|(_, value)| value.as_str()).chain([self.name()]);
        texts.any(|text| text.contains(other.name()) || text.contains(other.uid()))
    }

    /// Pointers to fields that are compared, each with another value that the server may take.
    pub(super) fn editable_fields(&self) -> Vec<(String, Value)> {
        if self.object["immutable"] == true || matches!(&*self.kind, "Job" | "PersistentVolumeClaim") {
            return Vec::new();
        }
        let mut fields = leaves("/data", &self.object["data"]);
        fields.extend(leaves("/spec", &self.object["spec"]));
        fields.retain(|(pointer, _)| self.content.pointer(pointer).is_some());
        fields.sort_by_key(|(pointer, _)| {
            MAIN_FIELDS.iter().position(|main| pointer.starts_with(main)).unwrap_or(MAIN_FIELDS.len())
        });
        let edit = |(pointer, value): (String, &Value)| {
            let edited: Value = match value {
                // "edited" in base64.
                Value::String(_) if self.kind == "Secret" => "ZWRpdGVk".into(),
                Value::String(text) => format!("{text}-edited").into(),
                Value::Bool(flag) => (!flag).into(),
                number => number.as_i64()?.checked_add(1)?.into(),
            };
            Some((pointer, edited))
        };
        fields.into_iter().filter_map(edit).take(EDITS_TRIED).collect()
    }
}

/// The values that have no parts, each with its pointer.
pub(super) fn leaves<'a>(pointer: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    let inner = |key: &str, value| leaves(&format!("{pointer}/{}", escape(key)), value);
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => fields.iter().flat_map(|(key, value)| inner(key, value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(index, value)| inner(&index.to_string(), value)).collect()
        }
        leaf => vec![(pointer.to_owned(), leaf)],
    }
}

/// A key as a step of a JSON pointer.
pub(super) fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn plain(value: &Value, generation: &Value, aliases: &Aliases) -> Value {
    match value {
        Value::String(text) => aliases.apply(text).into(),
        Value::Array(items) => items.iter().map(|item| plain(item, generation, aliases)).collect(),
        Value::Object(fields) => {
            let mut entries = Vec::new();
            for (key, value) in fields.iter().filter(|(key, _)| *key != "resourceVersion") {
                let mut value = plain(value, generation, aliases);
                // How many writes it took is no part of the outcome, but whether the last was noticed is.
                if key == "observedGeneration" && value.is_number() {
                    value = if value == *generation { "<the latest>" } else { "<an earlier one>" }.into();
                }
                if let Some(items) = value.as_array_mut().filter(|_| UNORDERED.contains(&key.as_str())) {
                    items.sort_by_cached_key(|item| (item["type"].to_string(), item.to_string()));
                }
                entries.push((aliases.apply(key), value));
            }
            // Keys that were generated names are now equal.
            entries.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.to_string().cmp(&b.1.to_string())));
            let mut fields = Map::new();
            for (mut key, value) in entries {
                while fields.contains_key(&key) {
                    key.push('\'');
                }
                fields.insert(key, value);
            }
            fields.into()
        }
        other => other.clone(),
    }
}

fn remove(value: &mut Value, pointer: &str) {
    let Some(pointer) = pointer.strip_prefix('/') else { return *value = Value::Null };
    let (first, rest) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
    let first = first.replace("~1", "/").replace("~0", "~");
    let named = |key: &str| first == "*" || first == key;
    match value {
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| named(key)).for_each(|(_, inner)| remove(inner, rest));
        }
        Value::Array(items) => {
            let items = items.iter_mut().enumerate();
            items.filter(|(index, _)| named(&index.to_string())).for_each(|(_, inner)| remove(inner, rest));
        }
        _ => {}
    }
}

/// A map that has lost its last key is the same as one that never had any. But an empty selector selects everything,
/// and an empty item, such as a NetworkPolicy's rule, is still an item.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, inner| {
            prune(inner);
            match inner {
                Value::Object(fields) => !fields.is_empty() || key.ends_with("elector"),
                Value::Array(items) => !items.iter().all(Value::is_null),
                other => !other.is_null(),
            }
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}
