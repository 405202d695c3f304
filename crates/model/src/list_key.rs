//! List keys: the field by which the items of two versions of a list are paired, guessed without a schema.

use std::collections::HashSet;

use serde_json::Value;

/// Fields that identify a list's items, best first.
const CANDIDATES: [&str; 9] =
    ["name", "type", "mountPath", "containerPort", "port", "key", "ip", "uid", "manager"];

/// A field that every item of both lists has, with a value of its own.
pub fn find(old: &[Value], new: &[Value]) -> Option<&'static str> {
    let identifies = |key: &str, list: &[Value]| {
        let mut seen = HashSet::new();
        list.iter().all(|item| {
            (item[key].is_string() || item[key].is_number()) && seen.insert(name_of(item, Some(key)))
        })
    };
    CANDIDATES.into_iter().find(|key| identifies(key, old) && identifies(key, new))
}

/// What an item goes by under that key. Empty in a list that has none.
pub fn name_of(item: &Value, key: Option<&str>) -> String {
    match key.map(|key| &item[key]) {
        Some(Value::String(name)) => name.clone(),
        Some(other) => other.to_string(),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_must_tell_apart_the_items_of_both_lists() {
        let distinct = [json!({"name": "a", "port": 1}), json!({"name": "b", "port": 2})];
        let repeated = [json!({"name": "a", "port": 1}), json!({"name": "a", "port": 2})];
        assert_eq!(find(&distinct, &[]), Some("name"));
        assert_eq!(find(&distinct, &repeated), Some("port"));
        assert_eq!(find(&distinct, &[json!("a")]), None);
        assert_eq!([Some("name"), Some("port"), None].map(|key| name_of(&distinct[0], key)), ["a", "1", ""]);
    }
}
