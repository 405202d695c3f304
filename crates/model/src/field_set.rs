//! Field sets: the `fieldsV1` of an entry of `managedFields`, which says what one manager owns.

use serde_json::Value;

/// Whether the set `owned` has a value that `new` adds or alters. Pass `null` as `old` for a new object.
pub fn owns_a_change(owned: &Value, old: &Value, new: &Value) -> bool {
    let Some(owned) = owned.as_object() else { return false };
    owned.iter().any(|(step, below)| {
        if step == "." {
            return old.is_null() && !new.is_null();
        }
        let (old, new) = (follow(old, step), follow(new, step));
        match below.as_object() {
            // On a map or a list, an empty set can mean that only its presence is owned.
            Some(set) if set.is_empty() => {
                old != new && !new.is_null() && !old.is_object() && !old.is_array()
            }
            _ => owns_a_change(below, old, new),
        }
    })
}

/// Takes one step of the `FieldsV1` notation: a field, an item by its keys, or an item by its value.
fn follow<'a>(value: &'a Value, step: &str) -> &'a Value {
    let Some((how, what)) = step.split_once(':') else { return &Value::Null };
    if how == "f" {
        return &value[what];
    }
    let wanted: Value = serde_json::from_str(what).unwrap_or_default();
    let is_it = |item: &&Value| match wanted.as_object() {
        Some(keys) if how == "k" => keys.iter().all(|(key, expected)| item[key] == *expected),
        _ => **item == wanted,
    };
    value.as_array().and_then(|list| list.iter().find(is_it)).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_step_leads_to_its_value() {
        let old = json!({"n": 1, "ports": [{"port": 80, "name": "a"}], "finalizers": ["x"]});
        let new =
            json!({"n": 1, "ports": [{"port": 53}, {"port": 80, "name": "b"}], "finalizers": ["x", "y"]});
        for (owned, expected) in [
            (json!({"f:n": {}}), false),
            (json!({"f:ports": {}}), false),
            (json!({"f:ports": {r#"k:{"port":80}"#: {".": {}}}}), false),
            (json!({"f:ports": {r#"k:{"port":80}"#: {"f:name": {}}}}), true),
            (json!({"f:ports": {r#"k:{"port":53}"#: {".": {}}}}), true),
            (json!({"f:finalizers": {r#"v:"x""#: {}}}), false),
            (json!({"f:finalizers": {r#"v:"y""#: {}}}), true),
        ] {
            assert_eq!(owns_a_change(&owned, &old, &new), expected, "{owned}");
        }
    }
}
