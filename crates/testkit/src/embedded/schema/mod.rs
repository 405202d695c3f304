//! A custom resource's schema: pruning, defaults, and the checks that need no regular expressions or CEL.

use serde_json::Value;

use super::failure::WRONG_TYPE;
use super::object::{items, text};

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
            let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
            let is_standard = |name: &str| is_resource && matches!(name, "apiVersion" | "kind" | "metadata");
            let open = schema["x-kubernetes-preserve-unknown-fields"] == true
                || schema["additionalProperties"] == true;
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

/// The first field that breaks the schema, and how.
pub(super) fn validate(schema: &Value, value: &Value, path: &str) -> Result<(), (String, String)> {
    let broken = |why: String| Err((path.to_owned(), why));
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let fits = match text(&schema["type"]) {
        _ if value.is_null() && schema["nullable"] == true => return Ok(()),
        _ if schema["x-kubernetes-int-or-string"] == true => is_integer || value.is_string(),
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => is_integer,
        _ => true,
    };
    if !fits {
        return broken(format!("{WRONG_TYPE} {}", schema["type"].as_str().unwrap_or("integer or string")));
    }
    if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
        return broken(format!("Unsupported value: supported values: {}", schema["enum"]));
    }
    let (size, low, high) = match value {
        Value::Number(number) => (number.as_f64().unwrap_or_default(), "minimum", "maximum"),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength"),
        Value::Array(list) => (list.len() as f64, "minItems", "maxItems"),
        Value::Object(fields) => (fields.len() as f64, "minProperties", "maxProperties"),
        _ => return Ok(()),
    };
    for (bound, sign, exclusive) in [(low, -1.0, "exclusiveMinimum"), (high, 1.0, "exclusiveMaximum")] {
        let Some(limit) = schema[bound].as_f64() else { continue };
        if (size - limit) * sign > 0.0 || (size == limit && schema[exclusive] == true) {
            return broken(format!("is beyond the schema's {bound} of {limit}"));
        }
    }
    if let Some(fields) = value.as_object() {
        if let Some(missing) = items(&schema["required"]).iter().find(|name| !fields.contains_key(text(name)))
        {
            return Err((child(path, text(missing)), "Required value".to_owned()));
        }
        for (name, field) in fields {
            if let Some(inner) = schema_of(schema, name) {
                validate(inner, field, &child(path, name))?;
            }
        }
    }
    if schema["items"].is_object() {
        for (index, item) in items(value).iter().enumerate() {
            validate(&schema["items"], item, &format!("{path}[{index}]"))?;
        }
    }
    Ok(())
}
