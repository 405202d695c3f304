//! A custom resource's schema. This file prunes and fills in defaults, and the others validate.

mod cel;
mod format;
mod memo;
mod pattern;
mod rule_types;
mod rules;
mod structural;
mod validate;

use serde_json::Value;

pub(super) use self::structural::check as check_schema;
pub(super) use self::validate::validate;

/// What becomes of a null in a field that is not nullable and has no default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nulls {
    Drop,
    /// For validation to refuse, as a real server does after an apply.
    Keep,
}

/// Fills in the schema's defaults, drops the fields that it does not know, and gives their paths.
pub(super) fn shape(schema: &Value, object: &mut Value, nulls: Nulls) -> Vec<String> {
    let mut unknown = Vec::new();
    shape_value(schema, object, "", nulls, &mut unknown);
    unknown
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

fn shape_value(schema: &Value, value: &mut Value, path: &str, nulls: Nulls, unknown: &mut Vec<String>) {
    match value {
        Value::Array(list) if schema["items"].is_object() => {
            for (index, item) in list.iter_mut().enumerate() {
                shape_value(&schema["items"], item, &format!("{path}[{index}]"), nulls, unknown);
            }
        }
        Value::Object(fields) => {
            let is_standard = |name: &str| is_standard(schema, path.is_empty(), name);
            let open = is_open(schema);
            fields.retain(|name, field| match schema_of(schema, name) {
                _ if is_standard(name) => true,
                Some(inner) if !field.is_null() || inner["nullable"] == true => true,
                Some(inner) => nulls == Nulls::Keep && inner["default"].is_null(),
                None => {
                    unknown.extend((!open).then(|| child(path, name)));
                    open
                }
            });
            for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = inner.get("default").filter(|default| !default.is_null()) {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, field) in fields.iter_mut().filter(|(name, _)| !is_standard(name)) {
                if let Some(inner) = schema_of(schema, name) {
                    shape_value(inner, field, &child(path, name), nulls, unknown);
                }
            }
        }
        _ => {}
    }
}

fn schema_of<'a>(schema: &'a Value, field: &str) -> Option<&'a Value> {
    schema["properties"].get(field).or(schema.get("additionalProperties")).filter(|inner| inner.is_object())
}

/// Drops the fields that the schema does not know, and adds none.
pub(super) fn prune(schema: &Value, value: &mut Value, is_root: bool) {
    match value {
        Value::Array(list) if schema["items"].is_object() => {
            list.iter_mut().for_each(|item| prune(&schema["items"], item, false));
        }
        Value::Object(fields) => fields.retain(|name, field| {
            is_standard(schema, is_root, name)
                || schema_of(schema, name).map(|inner| prune(inner, field, false)).is_some()
                || is_open(schema)
        }),
        _ => {}
    }
}

/// Whether this is a field that every resource has, whatever its schema says.
fn is_standard(schema: &Value, is_root: bool, name: &str) -> bool {
    matches!(name, "apiVersion" | "kind" | "metadata")
        && (is_root || schema["x-kubernetes-embedded-resource"] == true)
}

fn is_open(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true
}
