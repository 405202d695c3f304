//! What must be the same on both servers: all but uids, resourceVersions, times, addresses and the words of errors.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::Reply;

pub(super) fn replies(real: &Reply, embedded: &Reply) -> Option<String> {
    if real.code != embedded.code {
        let [real, embedded] =
            [real, embedded].map(|reply| format!("{} {}", reply.code, reply.body["message"]));
        return Some(format!("the real server answers {real}, and the embedded one {embedded}"));
    }
    difference("the answer", &comparable(&real.body), &comparable(&embedded.body))
}

pub(super) fn events(real: &[Value], embedded: &[Value]) -> Option<String> {
    let times = |event: &Value| -> Vec<Value> {
        managers(&event["object"]).iter().map(|entry| entry["time"].clone()).collect()
    };
    let mut unmatched = embedded.iter().map(event).peekable();
    for (index, sent) in real.iter().enumerate() {
        let wanted = event(sent);
        if unmatched.next_if_eq(&wanted).is_some() {
            continue;
        }
        // If the clock has ticked, a real server may store a write that changes only a manager's time.
        let last = &real[index.saturating_sub(1)];
        if sent["type"] != "MODIFIED"
            || event(last)["object"] != wanted["object"]
            || times(last) == times(sent)
        {
            let Some(found) = unmatched.next() else {
                return Some(format!("only the real server sent event {index}"));
            };
            return difference(&format!("event {index}"), &wanted, &found);
        }
    }
    unmatched
        .next()
        .map(|_| format!("the embedded server sent more than the real one's {} events", real.len()))
}

/// The events, less those that leave the object as it was.
pub(super) fn changes(events: &[Value]) -> Vec<Value> {
    let mut changes: Vec<Value> = events.iter().map(event).collect();
    changes.dedup_by(|next, last| next["type"] == "MODIFIED" && next["object"] == last["object"]);
    changes
}

fn event(sent: &Value) -> Value {
    json!({"type": sent["type"], "object": comparable(&sent["object"])})
}

pub(super) fn has_shared_field(object: &Value) -> bool {
    let label = |entry: &&Value| entry["fieldsV1"]["f:metadata"]["f:labels"]["f:a"].is_object();
    managers(object).iter().filter(label).count() > 1
}

fn managers(object: &Value) -> &[Value] {
    object["metadata"]["managedFields"].as_array().map_or(&[], Vec::as_slice)
}

fn comparable(body: &Value) -> Value {
    if body["kind"] == "Status" {
        let causes = body["details"]["causes"].as_array().into_iter().flatten();
        let conflicts = causes.filter(|cause| cause["reason"] == "FieldManagerConflict");
        let conflicts: BTreeSet<String> =
            conflicts.map(|cause| format!("{} {}", cause["field"], cause["message"])).collect();
        return json!({"reason": body["reason"].as_str().filter(|_| body["code"] != 500), "conflicts": conflicts});
    }
    // A Job's uid is also in its labels.
    let uid = body["metadata"]["uid"].as_str().unwrap_or("no uid");
    let body: &Value = &serde_json::from_str(&body.to_string().replace(uid, "uid")).unwrap();
    let mut object = body.clone();
    // The managers' order follows from their times.
    let manager = |entry: &Value| {
        let who = ["manager", "operation", "apiVersion", "subresource"]
            .map(|field| entry[field].as_str().unwrap_or("-"));
        (who.join(" "), entry["fieldsV1"].clone())
    };
    object["metadata"]["managedFields"] = Value::Object(managers(body).iter().map(manager).collect());
    for field in ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp"] {
        if let Some(value) = object["metadata"].get_mut(field) {
            *value = "set".into();
        }
    }
    // A real server echoes the untidy metadata of an apply that lets a custom resource go, since it stores nothing.
    if body["metadata"]["deletionTimestamp"].is_string()
        && body["metadata"]["finalizers"][0].is_null()
        && body["kind"] == "Widget"
    {
        let tidied =
            json!({"labels": null, "annotations": null, "finalizers": null, "ownerReferences": null});
        json_patch::merge(&mut object["metadata"], &tidied);
    }
    let ports = (0..3).map(|index| format!("/spec/ports/{index}/nodePort"));
    for allocated in ["/spec/clusterIP", "/spec/clusterIPs/0", "/spec/healthCheckNodePort"]
        .map(String::from)
        .into_iter()
        .chain(ports)
    {
        if let Some(value) = object.pointer_mut(&allocated).filter(|value| **value != "None") {
            *value = "set".into();
        }
    }
    // The embedded server does not count a DaemonSet's templates in an annotation.
    if body["kind"] == "DaemonSet" {
        json_patch::merge(&mut object["metadata"], &json!({"annotations": null, "managedFields": null}));
    }
    object
}

/// The first place where the two differ.
fn difference(path: &str, real: &Value, embedded: &Value) -> Option<String> {
    let inner = match (real, embedded) {
        _ if real == embedded => return None,
        (Value::Object(one), Value::Object(other)) => one.keys().chain(other.keys()).find_map(|key| {
            let [one, other] =
                [one, other].map(|fields| fields.get(key).cloned().unwrap_or("(absent)".into()));
            difference(&format!("{path}/{key}"), &one, &other)
        }),
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => (0..one.len())
            .find_map(|index| difference(&format!("{path}/{index}"), &one[index], &other[index])),
        _ => None,
    };
    inner.or_else(|| Some(format!("{path}: the real server has {real}, and the embedded one {embedded}")))
}
