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
use super::field::path_below;

/// What becomes of a null in a field that is not nullable and has no default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nulls {
    Drop,
    /// For validation to refuse, as a real server does after an apply.
    Keep,
}

/// Fills in the schema's defaults, drops the fields that it does not know, and gives their paths.
pub(super) fn shape(schema: &Value, object: &mut Value, nulls: Nulls) -> Vec<String> {
    let unknown = prune(schema, object);
    fill_in_defaults(schema, object, true, nulls);
    unknown
}

fn fill_in_defaults(schema: &Value, value: &mut Value, is_root: bool, nulls: Nulls) {
    let is_misplaced_null = |schema: &Value, value: &Value| value.is_null() && schema["nullable"] != true;
    if is_misplaced_null(schema, value) {
        *value = schema["default"].clone();
    }
    match value {
        Value::Array(list) => {
            list.iter_mut().for_each(|item| fill_in_defaults(&schema["items"], item, false, nulls))
        }
        Value::Object(fields) => {
            for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = inner.get("default").filter(|default| !default.is_null()) {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            fields.retain(|name, field| {
                let inner = schema_of(schema, name).filter(|_| !is_standard(schema, is_root, name));
                inner.is_none_or(|inner| {
                    fill_in_defaults(inner, field, false, nulls);
                    nulls == Nulls::Keep || !is_misplaced_null(inner, field)
                })
            });
        }
        _ => {}
    }
}

fn schema_of<'a>(schema: &'a Value, field: &str) -> Option<&'a Value> {
    schema["properties"].get(field).or(schema.get("additionalProperties")).filter(|inner| inner.is_object())
}

/// Drops the fields that the schema does not know, and gives their paths.
pub(super) fn prune(schema: &Value, object: &mut Value) -> Vec<String> {
    let mut unknown = Vec::new();
    prune_value(schema, object, "", false, &mut unknown);
    unknown
}

/// A list that keeps unknown fields does so for its items.
fn prune_value(
    schema: &Value,
    value: &mut Value,
    path: &str,
    is_in_open_list: bool,
    unknown: &mut Vec<String>,
) {
    let open = is_in_open_list || is_open(schema);
    match value {
        Value::Array(list) if schema["items"].is_object() => {
            for (index, item) in list.iter_mut().enumerate() {
                prune_value(&schema["items"], item, &format!("{path}[{index}]"), open, unknown);
            }
        }
        Value::Object(fields) => fields.retain(|name, field| {
            match schema_of(schema, name) {
                _ if is_standard(schema, path.is_empty(), name) => {}
                Some(inner) => prune_value(inner, field, &path_below(path, name), false, unknown),
                None if open => {}
                None => {
                    unknown.push(path_below(path, name));
                    return false;
                }
            }
            true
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
