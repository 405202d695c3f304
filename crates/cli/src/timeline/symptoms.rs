//! The trouble that an object's status reports: a container that cannot run, or a condition that has gone bad.

use serde_json::Value;

use super::step::Step;
use crate::field_path::item_below;
use crate::json::{items, text};

/// A container waits for these on its way to a healthy start.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// Each condition, with a status that is bad. Those that fail in every rollout, such as `Available`, are not here.
const BAD_CONDITIONS: [(&str, &str); 12] = [
    ("PodScheduled", "False"),
    ("Progressing", "False"),
    ("ReplicaFailure", "True"),
    ("Failed", "True"),
    ("Degraded", "True"),
    ("Stalled", "True"),
    ("MemoryPressure", "True"),
    ("DiskPressure", "True"),
    ("PIDPressure", "True"),
    ("NamespaceFinalizersRemaining", "True"),
    ("Ready", "False"),
    ("Ready", "Unknown"),
];

pub(crate) struct Symptom {
    /// The field that reports it.
    path: String,
    pub(crate) reason: String,
    /// The container or the condition.
    pub(crate) place: String,
    pub(crate) message: String,
}

/// Those that this step brings, in fields that are shown.
pub(crate) fn new_in(step: &Step<'_>) -> Vec<Symptom> {
    if step.is_delete() {
        return Vec::new();
    }
    let (old, new) = step.sides();
    let mut symptoms = all(new);
    if let Some(old) = old.filter(|_| step.is_update() && !symptoms.is_empty()) {
        let earlier = all(old);
        let is_shown =
            |path: &str| step.fields().any(|it| it.path.starts_with(path) || path.starts_with(&it.path));
        symptoms.retain(|it| {
            is_shown(&it.path) && !earlier.iter().any(|was| was.path == it.path && was.reason == it.reason)
        });
    } else if step.shown().root().field("status").is_none() {
        symptoms.clear();
    }
    symptoms
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn all(object: &Value) -> Vec<Symptom> {
    let (status, mut symptoms) = (&object["status"], Vec::new());
    let mut add = |path: String, place: String, source: &Value, fallback: String| {
        let reason = source["reason"].as_str().filter(|it| !it.is_empty()).map_or(fallback, str::to_owned);
        symptoms.push(Symptom { path, reason, place, message: text(&source["message"]).to_owned() });
    };
    // The containers of a Pod that is being deleted are killed by right.
    for list in ["initContainerStatuses", "containerStatuses"].into_iter().filter(|_| !is_terminating(object))
    {
        for (at, container) in items(&status[list]).enumerate() {
            let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
            let state = match (waiting["reason"].as_str(), ended["exitCode"].as_i64()) {
                (Some(reason), _) if !STARTING.contains(&reason) => waiting,
                (_, Some(code)) if code != 0 => ended,
                _ => continue,
            };
            let name = text(&container["name"]);
            add(
                item_below(&format!("status.{list}"), at, name),
                format!("container {name}"),
                state,
                "Error".into(),
            );
        }
    }
    let is_pod = object["kind"] == "Pod";
    if is_pod && status["phase"] == "Failed" && status["reason"].is_string() {
        add("status.reason".into(), "phase Failed".into(), status, String::new());
    }
    for (at, condition) in items(&status["conditions"]).enumerate() {
        let (name, value) = (text(&condition["type"]), text(&condition["status"]));
        // Every Pod is unready at first. Outside Deployments, not to be progressing means to be done. Many operators
        // say `Unknown` while they work.
        let is_normal = (is_pod && name == "Ready")
            || (name == "Progressing" && object["kind"] != "Deployment")
            || (value == "Unknown" && object["kind"] != "Node");
        if BAD_CONDITIONS.contains(&(name, value)) && !is_normal {
            let place = format!("condition {name}={value}");
            add(item_below("status.conditions", at, name), place, condition, format!("{name}={value}"));
        }
    }
    symptoms
}

/// The finalizers that keep an object which is being deleted.
pub(crate) fn holding_finalizers(object: &Value) -> Vec<&str> {
    let of_namespace = items(&object["spec"]["finalizers"]).filter(|_| object["kind"] == "Namespace");
    let finalizers = items(&object["metadata"]["finalizers"]).chain(of_namespace);
    finalizers.filter(|_| is_terminating(object)).map(text).collect()
}
