//! `--at --restore`: the objects of a moment as `kubectl apply` takes them, whether they still exist or not.
//!
//! What the server sets is taken out. What a controller makes again by itself is left out. So is an object with a
//! masked value, which would take the place of the real one: that is an error, after all others are printed.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use kube_informer_recording::Id;
use serde_json::Value;

use crate::args::Format;
use crate::render::list::print_list;
use crate::stderr::say;
use crate::text::count;
use crate::timeline::object::{MASK, Object};
use crate::types::NAMESPACES;

/// Others need these, so they come first.
const FIRST: [&str; 2] = [NAMESPACES, "customresourcedefinitions.apiextensions.k8s.io"];
/// They tell what happened or who is alive, and are nothing that anyone has asked for.
const REPORTS: [&str; 3] = ["events", "events.events.k8s.io", "leases.coordination.k8s.io"];
/// An owner that was made again has another uid, and the garbage collector deletes what names the old one.
const METADATA: [&str; 7] = [
    "resourceVersion",
    "uid",
    "creationTimestamp",
    "generation",
    "managedFields",
    "selfLink",
    "ownerReferences",
];
const ANNOTATIONS: [&str; 4] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
];
const JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

pub(super) fn print(mut objects: Vec<(Id, Object)>, format: Format) -> Result<()> {
    objects.sort_by_key(|((name, _), _)| !FIRST.contains(&&**name));
    let uids: HashSet<String> = objects.iter().map(|(_, object)| object.uid().to_owned()).collect();
    let (mut left_out, mut masked) = (BTreeMap::<&str, u64>::new(), 0);
    let restorable = objects.into_iter().filter_map(|((name, key), object)| {
        let mut value = object.value();
        if let Some(why) = why_left_out(&name, &value, &uids) {
            *left_out.entry(why).or_default() += 1;
            return None;
        }
        strip(&name, &mut value);
        let json = value.to_string();
        if object.is_masked() && json.contains(MASK) || value["unreadable"] == true {
            say(format!("not restored: {name} {key}"));
            masked += 1;
            return None;
        }
        Some(Object::from_json(json, false))
    });
    print_list(restorable, format, false)?;
    left_out
        .into_iter()
        .for_each(|(why, number)| say(format!("left out {}: {why}", count(number, "object"))));
    ensure!(
        masked == 0,
        "{} with masked values cannot be restored; that takes --show-secrets, both to record and to replay",
        count(masked, "object")
    );
    Ok(())
}

fn why_left_out(type_name: &str, object: &Value, uids: &HashSet<String>) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let is_restored_controller = |owner: &Value| {
        owner["controller"] == true && owner["uid"].as_str().is_some_and(|it| uids.contains(it))
    };
    let is_of_a_service = type_name == "endpoints"
        && (metadata["labels"]["endpoints.kubernetes.io/managed-by"].is_string()
            || metadata["annotations"]["endpoints.kubernetes.io/last-change-trigger-time"].is_string());
    if REPORTS.contains(&type_name) {
        Some("Events and Leases are not restored")
    } else if !metadata["deletionTimestamp"].is_null() {
        Some("being deleted at that time")
    } else if is_of_a_service
        || metadata["ownerReferences"].as_array().is_some_and(|it| it.iter().any(is_restored_controller))
    {
        Some("a controller makes these")
    } else {
        None
    }
}

/// Takes out what the server sets, and what it would refuse for an object that has been made again.
fn strip(type_name: &str, object: &mut Value) {
    remove(object, "", &["status"]);
    remove(object, "/metadata", &METADATA);
    remove(object, "/metadata/annotations", &ANNOTATIONS);
    match type_name {
        "services" if object["spec"]["clusterIP"] != "None" => {
            remove(object, "/spec", &["clusterIP", "clusterIPs"])
        }
        "pods" => remove(object, "/spec", &["nodeName", "ephemeralContainers"]),
        "persistentvolumes" => remove(object, "/spec/claimRef", &["uid", "resourceVersion"]),
        "jobs.batch" if object["spec"]["manualSelector"] != true => {
            remove(object, "/spec", &["selector"]);
            remove(object, "/metadata/labels", &JOB_LABELS);
            remove(object, "/spec/template/metadata/labels", &JOB_LABELS);
        }
        _ => {}
    }
}

fn remove(object: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|name, _| !names.contains(&&**name));
    }
}
