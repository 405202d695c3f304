//! A custom resource against its schema.
//!
//! An update is *ratcheted*: a value that it leaves as it was may go on breaking a rule that came later. So each value
//! is paired with its old self: a field by its name, and an item of a keyed list by its keys. Other items have none.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{format, pattern, rules, schema_of};
use crate::embedded::field::{Field, causes_of};
use crate::embedded::object::text;
use crate::json::items;

/// `old` is `None` for a create.
pub(crate) fn validate(schema: &Value, object: &Field<'_>, old: Option<&Value>, is_to_status: bool) {
    if is_to_status {
        let mut status = parts(schema, object, old);
        status.retain(|part| std::ptr::eq(part.field.value, &object.value["status"]));
        status.iter().for_each(|part| check(part.schema, &part.field, part.old));
    } else {
        check(schema, object, old);
    }
    if old.is_none_or(|old| causes_of(old, |it| distinct_items(schema, it)).is_empty()) {
        distinct_items(schema, object);
    }
    // Rules count on types, on required fields and on sizes.
    if !object.has_cause(|cause| !matches!(cause.reason, "FieldValueInvalid" | "FieldValueDuplicate")) {
        rules::check(schema, object, old);
    }
}

/// A field or an item that has a schema.
pub(super) struct Part<'a> {
    pub(super) schema: &'a Value,
    pub(super) field: Field<'a>,
    pub(super) old: Option<&'a Value>,
}

pub(super) fn parts<'a>(schema: &'a Value, field: &Field<'a>, old: Option<&'a Value>) -> Vec<Part<'a>> {
    if let Some(fields) = field.value.as_object() {
        let part = |(name, value): (&String, &'a Value)| {
            let old = old.and_then(|old| old.get(name));
            Some(Part { schema: schema_of(schema, name)?, field: field.child(name, value), old })
        };
        return fields.iter().filter_map(part).collect();
    }
    let Some(of_items) = schema.get("items").filter(|_| field.value.is_array()) else { return Vec::new() };
    let former = old.filter(|_| schema["x-kubernetes-list-type"] == "map").map_or(&[][..], items);
    let former: HashMap<String, &Value> = former.iter().map(|item| (identity(schema, item), item)).collect();
    let part = |field: Field<'a>| {
        let old = if former.is_empty() { None } else { former.get(&identity(schema, field.value)).copied() };
        Part { schema: of_items, field, old }
    };
    field.items().into_iter().map(part).collect()
}

/// What tells an item of a set or of a keyed list from the others.
pub(super) fn identity(list_schema: &Value, item: &Value) -> String {
    match items(&list_schema["x-kubernetes-list-map-keys"]) {
        [] => item.to_string(),
        keys => keys.iter().map(|key| format!("{} ", item[text(key)])).collect(),
    }
}

pub(super) fn is_unordered(schema: &Value) -> bool {
    matches!(text(&schema["x-kubernetes-list-type"]), "set" | "map")
}

fn distinct_items(schema: &Value, field: &Field<'_>) {
    if is_unordered(schema) {
        let mut seen = HashSet::new();
        for item in field.items() {
            if let Some(again) = seen.replace(identity(schema, item.value)) {
                item.duplicate(again.trim_end());
            }
        }
    }
    parts(schema, field, None).iter().for_each(|part| distinct_items(part.schema, &part.field));
}

pub(super) fn check(schema: &Value, field: &Field<'_>, old: Option<&Value>) {
    let value = field.value;
    if old == Some(value) || (value.is_null() && schema["nullable"] == true) {
        return;
    }
    if !has_its_type(schema, value) {
        return field.wrong_type(schema["type"].as_str().unwrap_or("integer or string"));
    }
    if schema["enum"].as_array().is_some_and(|allowed| !allowed.iter().any(|it| are_equal(it, value))) {
        field.unsupported(&schema["enum"]);
    }
    match value {
        Value::Number(number) => check_number(schema, field, number.as_f64().unwrap_or_default()),
        Value::String(text) => check_text(schema, field, text),
        Value::Array(list) => check_count(schema, field, list.len(), ["minItems", "maxItems"]),
        Value::Object(fields) => {
            check_count(schema, field, fields.len(), ["minProperties", "maxProperties"]);
            let embeds = schema["x-kubernetes-embedded-resource"] == true;
            let standard = ["apiVersion", "kind"].into_iter().filter(|_| embeds);
            for name in items(&schema["required"]).iter().map(text).chain(standard) {
                if !fields.contains_key(name) {
                    field.child(name, &Value::Null).missing("");
                }
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
    parts(schema, field, old).iter().for_each(|part| check(part.schema, &part.field, part.old));
    check_alternatives(schema, field);
}

fn are_equal(one: &Value, other: &Value) -> bool {
    one == other || (one.is_number() && one.as_f64() == other.as_f64())
}

fn has_its_type(schema: &Value, value: &Value) -> bool {
    let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    match text(&schema["type"]) {
        _ if schema["x-kubernetes-int-or-string"] == true => is_integer || value.is_string(),
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => is_integer,
        _ => true,
    }
}

fn check_number(schema: &Value, field: &Field<'_>, number: f64) {
    let bounds =
        [("minimum", "exclusiveMinimum", -1.0, "greater"), ("maximum", "exclusiveMaximum", 1.0, "less")];
    for (bound, exclusive, sign, side) in bounds {
        let (Some(limit), is_exclusive) = (schema[bound].as_f64(), schema[exclusive] == true) else {
            continue;
        };
        if (number - limit) * sign > 0.0 || (number == limit && is_exclusive) {
            field.invalid(format_args!(
                "should be {side} than {}{limit}",
                if is_exclusive { "" } else { "or equal to " }
            ));
        }
    }
    // With fractions, a real server allows for rounding.
    if let Some(factor) =
        schema["multipleOf"].as_f64().filter(|factor| *factor >= 1.0 && factor.fract() == 0.0)
        && field.value.is_i64()
        && number % factor != 0.0
    {
        field.invalid(format_args!("should be a multiple of {factor}"));
    }
}

fn check_text(schema: &Value, field: &Field<'_>, value: &str) {
    let length = || value.chars().count() as u64;
    // A real server names only the first of these three.
    if let Some(most) = schema["maxLength"].as_u64().filter(|&most| length() > most) {
        field.too_long(most);
    } else if let Some(least) = schema["minLength"].as_u64().filter(|&least| length() < least) {
        field.invalid(format_args!("should be at least {least} chars long"));
    } else if let Some(pattern) =
        schema["pattern"].as_str().filter(|it| pattern::is_match(it, value) == Some(false))
    {
        field.invalid(format_args!("should match '{pattern}'"));
    }
    if let Some(format) = schema["format"].as_str().filter(|format| !format::fits(format, value)) {
        field.wrong_type(format);
    }
}

fn check_count(schema: &Value, field: &Field<'_>, count: usize, [least, most]: [&str; 2]) {
    if let Some(least) = schema[least].as_u64().filter(|&least| (count as u64) < least) {
        field.invalid(format_args!("should have at least {least} items"));
    }
    if let Some(most) = schema[most].as_u64().filter(|&most| count as u64 > most) {
        field.too_many(most);
    }
}

fn check_alternatives(schema: &Value, field: &Field<'_>) {
    let fits = |alternative: &&Value| causes_of(field.value, |it| check(alternative, it, None)).is_empty();
    items(&schema["allOf"]).iter().for_each(|part| check(part, field, None));
    if let alternatives @ [_, ..] = items(&schema["anyOf"])
        && !alternatives.iter().any(|it| fits(&it))
    {
        field.invalid("must validate at least one schema (anyOf)");
    }
    let surely_fits = |alternative: &&Value| is_checked_exactly(alternative) && fits(alternative);
    if let alternatives @ [_, ..] = items(&schema["oneOf"])
        && let count = alternatives.iter().filter(fits).count()
        && (count == 0 || alternatives.iter().filter(surely_fits).count() > 1)
    {
        field.invalid(format_args!(
            "must validate one and only one schema (oneOf). Found {count} valid alternatives"
        ));
    }
    if schema.get("not").filter(|not| not.is_object()).is_some_and(|not| surely_fits(&not)) {
        field.invalid("must not validate the schema (not)");
    }
}

/// A format, or a pattern that cannot be read, lets more pass here than in Go.
fn is_checked_exactly(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            !schema["format"].is_string()
                && schema["pattern"].as_str().is_none_or(|it| pattern::is_match(it, "").is_some())
                && fields.values().all(is_checked_exactly)
        }
        Value::Array(list) => list.iter().all(is_checked_exactly),
        _ => true,
    }
}
