//! A stored object, and its forms on the wire.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::builtin;
use super::failure::{Failure, Outcome};
use super::ownership::{Owner, Propagation};
use super::resource::Resource;
use crate::json::meta;

const MAX_DEPTH: usize = 10_000;

/// Kept as text, which is cheap to serve and, unlike a deep `Value`, safe to drop on any thread.
pub(super) struct Object {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) owners: Vec<Owner>,
    pub(super) deleting: bool,
    /// What its deletion waits for the garbage collector to do.
    pub(super) propagation: Option<Propagation>,
    pub(super) labels: BTreeMap<String, String>,
    /// The selectable fields, by stored path.
    pub(super) fields: BTreeMap<String, String>,
    /// Without `kind` and `apiVersion`, which depend on who asks.
    json: String,
}

/// How much of each object a client asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Whole,
    Metadata,
}

impl Object {
    /// `value` is in the served form of `resource`, and has a `metadata` object.
    pub(super) fn new(resource: &Resource, mut value: Value, revision: u64) -> Self {
        take(&mut value, "kind");
        take(&mut value, "apiVersion");
        resource.to_stored(&mut value);
        value["metadata"]["resourceVersion"] = revision.to_string().into();
        let mut paths: Vec<String> =
            resource.selectable.iter().map(|path| resource.stored_path(path)).collect();
        if resource.is_converted() {
            paths.push("source.component".to_owned());
        }
        let field = |path: String| {
            let found = match path.split('.').fold(&value, |value, step| &value[step]) {
                Value::Null if resource.custom => String::new(),
                Value::Null => builtin::zero_of(&path).to_owned(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            (path, found)
        };
        let labels = value["metadata"]["labels"].as_object().into_iter().flatten();
        let deleting = !value["metadata"]["deletionTimestamp"].is_null();
        Self {
            namespace: meta(&value, "namespace").to_owned(),
            name: meta(&value, "name").to_owned(),
            uid: meta(&value, "uid").to_owned(),
            owners: Owner::all_of(&value),
            deleting,
            propagation: Propagation::of(&value).filter(|_| deleting),
            labels: labels.map(|(key, label)| (key.clone(), text(label).to_owned())).collect(),
            fields: paths.into_iter().map(field).collect(),
            json: value.to_string(),
        }
    }

    pub(super) fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }

    pub(super) fn stored_value(&self) -> Value {
        parse_unbounded(self.json.as_bytes()).expect("the server wrote this JSON")
    }

    pub(super) fn value(&self, resource: &Resource) -> Value {
        let mut value = self.stored_value();
        resource.to_served(&mut value);
        value["kind"] = resource.kind.clone().into();
        value["apiVersion"] = resource.api_version().into();
        value
    }

    pub(super) fn render(&self, resource: &Resource, form: Form) -> String {
        match form {
            Form::Metadata => partial(&self.value(resource)),
            Form::Whole if resource.is_converted() || resource.stored_schema.is_some() => {
                self.value(resource).to_string()
            }
            Form::Whole => {
                let (kind, api_version) = (Value::from(&*resource.kind), Value::from(resource.api_version()));
                format!(r#"{{"kind":{kind},"apiVersion":{api_version},{}"#, &self.json[1..])
            }
        }
    }

    /// In a list, items of a built-in kind do not say their type.
    pub(super) fn render_item(&self, resource: &Resource, form: Form) -> String {
        if form == Form::Metadata || resource.custom {
            return self.render(resource, form);
        }
        if !resource.is_converted() {
            return self.json.clone();
        }
        let mut value = self.value(resource);
        take(&mut value, "kind");
        take(&mut value, "apiVersion");
        value.to_string()
    }
}

pub(super) fn render(value: &Value, form: Form) -> String {
    if form == Form::Metadata { partial(value) } else { value.to_string() }
}

fn partial(value: &Value) -> String {
    format!(
        r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{}}}"#,
        value["metadata"]
    )
}

/// Sorts as etcd's keys do.
pub(super) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

/// Makes `to`'s field the same as `from`'s, absent included.
pub(super) fn carry(from: &Value, to: &mut Value, field: &str) {
    match from.get(field) {
        Some(value) => to[field] = value.clone(),
        None => _ = take(to, field),
    }
}

pub(super) fn now() -> Value {
    timestamp(jiff::Timestamp::now())
}

pub(super) fn timestamp(time: jiff::Timestamp) -> Value {
    format!("{time:.0}").into()
}

pub(super) fn new_uid() -> Value {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]).into()
}

/// Parses a request's body, as deep as a real server allows.
pub(super) fn parse(body: &[u8]) -> Outcome<Value> {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for &byte in body {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Failure::new(400, format!("the body is nested more than {MAX_DEPTH} deep")));
        }
    }
    parse_unbounded(body).map_err(|cause| Failure::new(400, format!("the body is not JSON: {cause}")))
}

/// Most clients send JSON where YAML is asked for, and JSON may be nested deeper.
pub(super) fn parse_yaml(body: &[u8]) -> Outcome<Value> {
    parse(body).or_else(|_| {
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            with_snippet: false,
        };
        serde_saphyr::from_slice_with_options(body, options)
            .map_err(|cause| Failure::new(400, format!("error decoding YAML: {cause}")))
    })
}

fn parse_unbounded(json: &[u8]) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    let value = Value::deserialize(&mut reader)?;
    reader.end().map(|()| value)
}
