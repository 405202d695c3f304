//! Random values from a pattern in JSON.
//!
//! A field whose name ends in `?` is there half of the time, and one in `!` mostly. A list gives some of its items, in
//! any order. A string with `|` gives one of its parts, read as JSON if it can be.

use fastrand::Rng;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Every `!` is there, and no list is empty.
    Valid,
    Object,
    /// With more nulls.
    MergePatch,
    /// With directives too.
    StrategicPatch,
}

pub(super) fn draw(rng: &mut Rng, pattern: &Value, purpose: Purpose) -> Value {
    match pattern {
        Value::String(choices) if choices.contains('|') => {
            let choice = rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap();
            serde_json::from_str(choice).unwrap_or_else(|_| choice.into())
        }
        Value::Array(items) => {
            let mut items: Vec<&Value> = items.iter().collect();
            rng.shuffle(&mut items);
            let least = usize::from(purpose == Purpose::Valid || rng.f32() > 0.1);
            items.truncate(rng.usize(least..=items.len()));
            items.into_iter().map(|item| draw(rng, item, purpose)).collect()
        }
        Value::Object(fields) => Value::Object(draw_fields(rng, fields, purpose)),
        constant => constant.clone(),
    }
}

fn draw_fields(rng: &mut Rng, patterns: &Map<String, Value>, purpose: Purpose) -> Map<String, Value> {
    let mut fields = Map::new();
    for (marked, pattern) in patterns {
        let name = marked.trim_end_matches(['?', '!']);
        let (present, null) = match (&marked[name.len()..], purpose) {
            ("", _) | ("!", Purpose::Valid) => (1.0, 0.0),
            (_, Purpose::Valid) => (0.0, 0.0),
            ("!", Purpose::Object) => (0.96, 0.0),
            ("!", _) => (0.7, 0.0),
            (_, Purpose::Object) => (0.5, 0.03),
            _ => (0.4, 0.25),
        };
        if rng.f32() < present {
            let mut value = if rng.f32() < null { Value::Null } else { draw(rng, pattern, purpose) };
            if purpose == Purpose::StrategicPatch {
                fields.extend(directive(rng, name, pattern, &mut value));
            }
            fields.insert(name.to_owned(), value);
        }
    }
    fields
}

/// Perhaps puts a directive in a field's value, or gives one to put beside it.
fn directive(rng: &mut Rng, name: &str, pattern: &Value, value: &mut Value) -> Option<(String, Value)> {
    let key = match name {
        "containers" | "env" | "volumes" => "name",
        "ownerReferences" => "uid",
        "conditions" => "type",
        "ports" if pattern[0]["port"].is_null() => "containerPort",
        "ports" => "port",
        _ => "",
    };
    match (name, value, rng.u8(..8)) {
        ("finalizers", Value::Array(items), 0 | 1) => {
            return Some((format!("$deleteFromPrimitiveList/{name}"), json!([items.pop()?])));
        }
        ("strategy", Value::Object(fields), 0..4) => {
            let kept = fields.keys().cloned().collect();
            fields.insert("$retainKeys".into(), kept);
        }
        ("labels" | "data", Value::Object(fields), 0) => _ = fields.insert("$patch".into(), "replace".into()),
        _ if key.is_empty() => {}
        (_, Value::Array(items), 0 | 1) => {
            let deleted = items.pop()?;
            items.push(json!({key: deleted[key], "$patch": "delete"}));
        }
        (_, Value::Array(items), 2) => items.push(json!({"$patch": "replace"})),
        (_, Value::Array(items), 3 | 4) => {
            let order = items.iter().map(|item| json!({key: item[key]})).collect();
            items.truncate(rng.usize(1..=items.len().max(1)));
            return Some((format!("$setElementOrder/{name}"), order));
        }
        _ => {}
    }
    None
}
