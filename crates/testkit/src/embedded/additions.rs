//! What a server adds to an object beyond its defaults. No manager owns these fields.

use serde_json::{Value, json};

use super::failure::Outcome;
use super::object::carry;
use super::resource::{NAMESPACES, Resource};
use super::{State, protection};
use crate::json::{items, meta};

impl State {
    /// `old` is `None` for a create.
    pub(super) fn add_to(&self, resource: &Resource, new: &mut Value, old: Option<&Value>) -> Outcome<()> {
        match (resource.id.as_str(), old) {
            ("services", _) => self.allocate(new, old)?,
            ("jobs.batch", None) => job_selector(new),
            ("pods", None) => new_pod(new),
            ("pods", Some(old)) => {
                for field in ["priority", "preemptionPolicy"] {
                    if new["spec"][field].is_null() {
                        carry(&old["spec"], &mut new["spec"], field);
                    }
                }
                if !self.store.loaded.contains(meta(old, "uid")) {
                    tolerate_lost_nodes(&mut new["spec"]);
                }
            }
            (NAMESPACES, None) => new["spec"] = json!({"finalizers": ["kubernetes"]}),
            (NAMESPACES, Some(old)) => carry(old, new, "spec"),
            (_, None) => protection::add_finalizer(resource, new),
            (_, Some(_)) => {}
        }
        Ok(())
    }
}

fn job_selector(job: &mut Value) {
    if job["spec"]["manualSelector"] == true {
        return;
    }
    let (name, uid) = (job["metadata"]["name"].clone(), job["metadata"]["uid"].clone());
    let labels = &mut job["spec"]["template"]["metadata"]["labels"];
    for (key, value) in [("job-name", &name), ("controller-uid", &uid)] {
        for key in [key.to_owned(), format!("batch.kubernetes.io/{key}")] {
            if labels[&key].is_null() {
                labels[&key] = value.clone();
            }
        }
    }
    job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"] = uid;
}

/// A Job that is created without labels has those of its Pods, with the generated ones.
pub(super) fn label_job(job: &mut Value) {
    let template = job["spec"]["template"]["metadata"].clone();
    carry(&template, &mut job["metadata"], "labels");
}

fn new_pod(pod: &mut Value) {
    pod["status"]["qosClass"] = qos_class(&pod["spec"]).into();
    let spec = &mut pod["spec"];
    tolerate_lost_nodes(spec);
    if spec["priorityClassName"].is_null() && spec["priority"].is_null() {
        (spec["priority"], spec["preemptionPolicy"]) = (0.into(), "PreemptLowerPriority".into());
    }
}

fn tolerate_lost_nodes(spec: &mut Value) {
    let mut tolerations = items(&spec["tolerations"]).to_vec();
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |it: &Value| {
            (it["key"] == key || it["key"].is_null())
                && (it["effect"] == "NoExecute" || it["effect"].is_null())
        };
        if !tolerations.iter().any(covers) {
            tolerations.push(
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}),
            );
        }
    }
    spec["tolerations"] = tolerations.into();
}

fn qos_class(spec: &Value) -> &'static str {
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let bounds = containers.map(|container| &container["resources"]).flat_map(|resources| {
        ["cpu", "memory"].map(|name| (&resources["requests"][name], &resources["limits"][name]))
    });
    let bounds: Vec<_> = bounds.collect();
    if bounds.iter().all(|(request, limit)| request.is_null() && limit.is_null()) {
        "BestEffort"
    } else if bounds.iter().all(|(request, limit)| !limit.is_null() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
