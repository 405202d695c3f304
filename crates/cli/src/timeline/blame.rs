//! Who made a change, as far as `managedFields` tells. Where it does not, nobody is named.

use kube_informer_model::field_set::owns_a_change;
use serde::Deserialize;
use serde_json::Value;

/// An entry of `managedFields`, without its fields.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Stamp {
    manager: String,
    operation: String,
    subresource: String,
    time: Option<String>,
}

/// The managers whose entries are new or have a new time. A second write within one second does not show.
pub(crate) fn by_stamps(old: &[Stamp], new: &[Stamp]) -> Vec<String> {
    distinct(new.iter().filter(|stamp| !old.contains(stamp)).map(|stamp| stamp.manager.clone()))
}

/// Adds the managers that own a value that changed, since writing a field makes one its owner.
pub(crate) fn by_fields(old: Option<&Value>, new: &Value) -> Vec<String> {
    let before = old.unwrap_or(&Value::Null);
    let (old_stamps, new_stamps) = (stamps(before), stamps(new));
    // A state file keeps no entries, and then every one would look new.
    let has_stamps = !old_stamps.is_empty();
    let newest = new_stamps.iter().filter_map(|stamp| stamp.time.as_deref()).max();
    // An owner with an older time was not at work just now: admission changed its field.
    let recent = entries(new).filter(|entry| !has_stamps || entry["time"].as_str() == newest);
    let owners = recent.filter(|entry| owns_a_change(&entry["fieldsV1"], before, new));
    let stamped = if has_stamps { by_stamps(&old_stamps, &new_stamps) } else { Vec::new() };
    distinct(owners.filter_map(|entry| entry["manager"].as_str()).map(String::from).chain(stamped))
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn stamps(object: &Value) -> Vec<Stamp> {
    entries(object).filter_map(|entry| Stamp::deserialize(entry).ok()).collect()
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    names.filter(|name| !name.is_empty()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(replicas: u32, image: &str, node: &str) -> Value {
        let entry =
            |manager, fields| json!({"manager": manager, "time": "2026-01-05T10:00:04Z", "fieldsV1": fields});
        json!({
            "metadata": {"managedFields": [
                entry("autoscaler", json!({"f:spec": {"f:replicas": {}}})),
                entry("helm", json!({"f:spec": {"f:containers": {"k:{\"name\":\"web\"}": {".": {}, "f:image": {}}}}})),
            ]},
            "spec": {"replicas": replicas, "containers": [{"name": "web", "image": image}], "nodeName": node},
        })
    }

    #[test]
    fn writers_within_one_second_are_told_apart_and_an_unowned_change_blames_nobody() {
        let old = deployment(1, "a", "");
        assert_eq!(by_fields(Some(&old), &deployment(2, "a", "")), ["autoscaler"]);
        assert_eq!(by_fields(Some(&old), &deployment(1, "b", "")), ["helm"]);
        assert_eq!(by_fields(None, &old), ["autoscaler", "helm"]);
        assert!(by_fields(Some(&old), &deployment(1, "a", "node-7")).is_empty());
    }

    #[test]
    fn whoever_made_a_map_is_not_blamed_when_another_removes_its_last_owned_entry() {
        let object = |owned, data| {
            let entry =
                json!({"manager": "creator", "time": "2026-01-05T10:00:04Z", "fieldsV1": {"f:data": owned}});
            json!({"metadata": {"managedFields": [entry]}, "data": data})
        };
        let old = object(json!({".": {}, "f:a": {}}), json!({"a": "1", "b": "2"}));
        assert!(by_fields(Some(&old), &object(json!({}), json!({"b": "2"}))).is_empty());
    }
}
