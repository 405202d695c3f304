//! A schema's `x-kubernetes-validations`, on an object that is written.
//!
//! A rule with `oldSelf` runs only on a value that has an old self, unless it has `optionalOldSelf`. Any other rule is
//! ratcheted: it does not run on a value that is as it was.

use kube_cel::cel::Value as Cel;
use serde_json::Value;

use super::cel::{self, Answer, Compiled, Scope};
use super::validate::parts;
use crate::embedded::field::Field;
use crate::embedded::object::text;
use crate::json::items;

pub(super) const RULES: &str = "x-kubernetes-validations";

pub(super) fn check(schema: &Value, object: &Field<'_>, old: Option<&Value>) {
    if schema.get(RULES).is_some() {
        // Of the metadata, rules see only the names.
        let visible = |object: &Value| {
            let mut object = object.clone();
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.retain(|field, _| field == "name" || field == "generateName");
            }
            object
        };
        let (new, old) = (visible(object.value), old.map(visible));
        run(schema, &object.holding(&new), old.as_ref(), old.as_ref() == Some(&new));
    }
    parts(schema, object, old).iter().for_each(|part| walk(part.schema, &part.field, part.old, false));
}

fn walk(schema: &Value, field: &Field<'_>, old: Option<&Value>, is_in_unchanged: bool) {
    if field.value.is_null() {
        return;
    }
    let old = old.filter(|old| !old.is_null());
    let is_unchanged = is_in_unchanged || old == Some(field.value);
    run(schema, field, old, is_unchanged);
    parts(schema, field, old).iter().for_each(|part| walk(part.schema, &part.field, part.old, is_unchanged));
}

fn run(schema: &Value, field: &Field<'_>, old: Option<&Value>, is_unchanged: bool) {
    let scope_of = |sorted| {
        let old = match old {
            Some(old) => Some(cel::to_cel(schema, old, sorted)?),
            None => None,
        };
        Some(Scope { new: cel::to_cel(schema, field.value, sorted)?, old })
    };
    let mut scope = None;
    for rule in items(&schema[RULES]) {
        let Compiled::Program(program) = cel::compile(text(&rule["rule"])) else { continue };
        let is_optional = rule["optionalOldSelf"] == true;
        let applies = if program.uses_old_self { old.is_some() || is_optional } else { !is_unchanged };
        if !applies {
            continue;
        }
        let Some(scope) = scope.get_or_insert_with(|| scope_of(false)) else { return };
        let fails =
            |scope: &Scope| matches!(program.run(scope, is_optional), Answer::Value(Cel::Bool(false)));
        match program.run(scope, is_optional) {
            // In Go, two sets or keyed lists are equal whatever the order of their items.
            Answer::Value(Cel::Bool(false)) if scope_of(true).as_ref().is_some_and(fails) => {
                report(rule, field, &message(rule, scope));
            }
            Answer::NoSuchKey(key) => {
                field.invalid(format_args!("no such key: {key} evaluating rule: {}", text(&rule["rule"])))
            }
            _ => {}
        }
    }
}

fn message(rule: &Value, scope: &Scope) -> String {
    if let Some(Compiled::Program(program)) = rule["messageExpression"].as_str().map(cel::compile)
        && let Answer::Value(Cel::String(message)) = program.run(scope, rule["optionalOldSelf"] == true)
    {
        return message.to_string();
    }
    rule["message"].as_str().map_or_else(|| format!("failed rule: {}", text(&rule["rule"])), str::to_owned)
}

fn report(rule: &Value, field: &Field<'_>, message: &str) {
    let field = match text(&rule["fieldPath"]).trim_start_matches('.') {
        "" => field.clone(),
        below => field.at(below),
    };
    match text(&rule["reason"]) {
        "FieldValueForbidden" => field.forbidden(message),
        "FieldValueRequired" => field.missing(message),
        "FieldValueDuplicate" => field.duplicate(message),
        _ => field.invalid(message),
    }
}
