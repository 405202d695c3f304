//! What a CRD's schema itself must be like.
//!
//! As on a real server, defaults are checked only if the structure is sound, and rules only if the defaults are too.

use serde_json::json;

use super::cel::{self, Compiled};
use super::rules::RULES;
use super::{pattern, prune_value, rule_types, validate};
use crate::embedded::field::Field;
use crate::embedded::object::text;
use crate::json::items;

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 6] =
    ["$ref", "id", "definitions", "dependencies", "patternProperties", "additionalItems"];
const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LIST_TYPE: &str = "x-kubernetes-list-type";

/// A schema in a schema.
struct Node<'a> {
    schema: Field<'a>,
    /// Its values can be paired with their old selves.
    has_old_self: bool,
}

pub(crate) fn check(root: &Field<'_>) {
    let (mut nodes, before) = (Vec::new(), root.causes_so_far());
    collect(root.clone(), true, &mut nodes);
    nodes.iter().for_each(|node| keywords(&node.schema));
    if nodes.iter().any(|node| UNSUPPORTED.iter().any(|keyword| node.schema.value.get(keyword).is_some())) {
        return;
    }
    nodes.iter().for_each(|node| structure(&node.schema));
    check_root(root);
    if root.causes_so_far() == before {
        nodes.iter().for_each(|node| default(&node.schema));
    }
    if root.causes_so_far() == before {
        nodes.iter().for_each(|node| rules(node, node.schema.path == root.path));
    }
}

fn collect<'a>(schema: Field<'a>, has_old_self: bool, nodes: &mut Vec<Node<'a>>) {
    for (part, is_item) in parts(&schema) {
        collect(part, has_old_self && (!is_item || schema.value[LIST_TYPE] == "map"), nodes);
    }
    nodes.push(Node { schema, has_old_self });
}

/// The schemas of the fields and of the items, each with whether it is that of the items.
fn parts<'a>(schema: &Field<'a>) -> Vec<(Field<'a>, bool)> {
    let mut parts = Vec::new();
    if let Some(properties) = present(schema, "properties") {
        parts.extend(properties.entries().into_iter().map(|(_, property)| (property, false)));
    }
    for keyword in ["additionalProperties", "items"] {
        let part = present(schema, keyword).filter(|part| part.value.is_object());
        parts.extend(part.map(|part| (part, keyword == "items")));
    }
    parts
}

/// A schema has thousands of nodes, so no path is spelled out for a keyword that one lacks.
fn present<'a>(schema: &Field<'a>, keyword: &str) -> Option<Field<'a>> {
    schema.value.get(keyword).filter(|value| !value.is_null()).map(|value| schema.child(keyword, value))
}

fn keywords(schema: &Field<'_>) {
    for (keyword, value) in schema.value.as_object().into_iter().flatten() {
        let field = || schema.child(keyword, value);
        match keyword.as_str() {
            "type" if !TYPES.contains(&text(value)) => field().one_of(&TYPES),
            "uniqueItems" if value == true => {
                field().forbidden(
                    "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
                );
            }
            "additionalProperties"
                if value != true
                    && schema.value["properties"].as_object().is_some_and(|it| !it.is_empty()) =>
            {
                field().forbidden("additionalProperties and properties are mutual exclusive");
            }
            "items" if value.is_array() => {
                field().forbidden("items must be a schema object and not an array")
            }
            "pattern" => {
                if let Some(why) = pattern::unsupported_syntax(text(value)) {
                    field().invalid(format_args!("must be a valid regular expression, but isn't: {why}"));
                }
            }
            OPEN if value == false => field().invalid("must be true or undefined"),
            LIST_TYPE => list_type(schema),
            unsupported if UNSUPPORTED.contains(&unsupported) && !value.is_null() => {
                field().forbidden(format_args!("{unsupported} is not supported"));
            }
            _ => {}
        }
    }
}

fn list_type(list: &Field<'_>) {
    let (kind, item, keys) = (list.at(LIST_TYPE), list.at("items"), list.at("x-kubernetes-list-map-keys"));
    kind.one_of(&["atomic", "set", "map"]);
    if kind.value == "set"
        && item.value["type"] == "object"
        && item.value["x-kubernetes-map-type"] != "atomic"
    {
        item.at("x-kubernetes-map-type")
            .invalid("must be atomic as item of a list with x-kubernetes-list-type=set");
    }
    let Some(keys) = (kind.value == "map").then(|| keys.required()).flatten() else { return };
    for key in items(keys.value) {
        let property = item.at("properties").keyed(text(key), &item.value["properties"][text(key)]);
        if !property.is_set() {
            keys.invalid("entries must all be names of item properties");
        } else if !items(&item.value["required"]).contains(key) && property.value["default"].is_null() {
            property.at("default").missing("a key of a list must have a default or be a required property");
        }
    }
}

fn structure(schema: &Field<'_>) {
    let value = schema.value;
    if text(&value["type"]).is_empty() && value[INT_OR_STRING] != true && value[OPEN] != true {
        schema.at("type").missing("must not be empty for specified fields");
    }
    if value["type"] == "array" && value["items"].is_null() {
        schema.at("items").missing("must be specified");
    }
    alternatives(schema);
}

/// Under `allOf`, `anyOf`, `oneOf` and `not`, a schema may only restrict values.
fn alternatives(schema: &Field<'_>) {
    let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| present(schema, keyword));
    let int_or_string = |list: &Field<'_>| *list.value == json!([{"type": "integer"}, {"type": "string"}]);
    for alternative in
        lists.filter(|list| !int_or_string(list)).flat_map(|list| list.items()).chain(present(schema, "not"))
    {
        restriction(&alternative);
    }
}

fn restriction(schema: &Field<'_>) {
    for keyword in ["type", "default", "title", "description", "nullable"] {
        if let Some(field) =
            present(schema, keyword).filter(|it| keyword == "default" || (it.is_set() && it.value != false))
        {
            field.forbidden("must be empty to be structural");
        }
    }
    parts(schema).iter().for_each(|(part, _)| restriction(part));
    alternatives(schema);
}

fn check_root(root: &Field<'_>) {
    if root.at("type").is_set() && root.value["type"] != "object" {
        root.at("type").invalid("must be object at the root");
    }
    let metadata = root.at("properties").keyed("metadata", &root.value["properties"]["metadata"]);
    if metadata.at("properties").entries().iter().any(|(name, _)| !matches!(*name, "name" | "generateName")) {
        metadata.forbidden("must not specify anything other than name and generateName");
    }
}

fn default(schema: &Field<'_>) {
    let Some(default) = present(schema, "default") else { return };
    let (mut pruned, mut unknown) = (default.value.clone(), Vec::new());
    prune_value(schema.value, &mut pruned, &default.path, false, &mut unknown);
    // Unknown fields are allowed in an embedded object's metadata.
    if !unknown.is_empty() && !schema.path.contains("[metadata]") {
        default.invalid("must not have unknown fields");
    }
    validate::check(schema.value, &default, None);
}

fn rules(node: &Node<'_>, is_root: bool) {
    for rule in present(&node.schema, RULES).iter().flat_map(Field::items) {
        let Some(source) = rule.at("rule").required() else { continue };
        match cel::compile(source.text()) {
            Compiled::SyntaxError(why) => source.invalid(format_args!("compilation failed: {why}")),
            Compiled::Program(program) if program.uses_old_self && !node.has_old_self => {
                source.invalid("oldSelf cannot be used on the uncorrelatable portion of the schema");
            }
            Compiled::Program(program) => {
                let is_optional = rule.value["optionalOldSelf"] == true;
                if let Err(why) =
                    rule_types::check(&program.expression, node.schema.value, is_root, is_optional)
                {
                    source.invalid(format_args!("compilation failed: {why}"));
                }
            }
            Compiled::Unknown => {}
        }
    }
}
