//! One random write.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

use super::kinds::Kind;
use super::pattern::Purpose;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum How {
    Apply,
    Force,
    Create,
    /// A PUT of the body, under the present resourceVersion.
    Replace,
    /// A PUT of the present object, with the body merged in.
    Edit,
    Merge,
    Strategic,
    JsonPatch,
    Delete,
}

#[derive(Clone)]
pub(super) struct Step {
    how: How,
    manager: &'static str,
    /// Empty, `/status` or `/scale`.
    door: &'static str,
    dry_run: bool,
    body: Value,
}

impl Step {
    /// `present` is null if the object does not exist.
    pub(super) fn random(rng: &mut Rng, kind: &Kind, name: &str, present: &Value) -> Self {
        let how = match rng.u8(..20) {
            0..6 if present.is_null() => How::Create,
            6..19 if present.is_null() => How::Apply,
            0..6 => How::Apply,
            6..11 => How::Force,
            11 => How::Replace,
            12 | 13 => How::Edit,
            14 | 15 if !kind.is_custom() => How::Strategic,
            14..17 => How::Merge,
            17 => How::JsonPatch,
            18 => How::Delete,
            _ => rng.choice([How::Create, How::Merge, How::Delete, How::Force]).unwrap(),
        };
        let replicas = rng.u8(..3);
        let door = match (how, rng.u8(..10)) {
            (How::Create | How::Delete | How::JsonPatch, _) => "",
            _ if present.is_null() && rng.f32() < 0.9 => "",
            (_, 0 | 1) if kind.has_status() => "/status",
            (How::Apply | How::Force | How::Replace | How::Merge, 2) if kind.scales => "/scale",
            _ => "",
        };
        let door = if meets_a_real_fault(how, door, kind, present, replicas) { "" } else { door };
        let mut draw = |purpose| kind.random(rng, purpose, door == "/status");
        let mut body = match how {
            _ if door == "/scale" => json!({
                "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": name}, "spec": {"replicas": replicas},
            }),
            How::Apply | How::Force | How::Create | How::Replace => kind.named(name, draw(Purpose::Object)),
            How::Edit | How::Merge => draw(Purpose::MergePatch),
            How::Strategic => draw(Purpose::StrategicPatch),
            How::JsonPatch => json!([{"op": "remove", "path": random_pointer(rng, present)}]),
            How::Delete => json!({}),
        };
        if !matches!(how, How::Create | How::JsonPatch | How::Delete)
            && !present.is_null()
            && rng.f32() < 0.02
        {
            body["metadata"]["resourceVersion"] = "1".into();
        }
        Self {
            how,
            manager: rng.choice(["ann", "bob", "cat"]).unwrap(),
            door,
            dry_run: rng.f32() < 0.03,
            body,
        }
    }

    pub(super) fn is_apply(&self) -> bool {
        matches!(self.how, How::Apply | How::Force)
    }

    pub(super) fn applies_an_empty_part_of_metadata(&self) -> bool {
        let empty = [Value::Null, json!({}), json!([])];
        let mut parts = self.body["metadata"].as_object().into_iter().flatten();
        self.is_apply() && parts.any(|(_, part)| empty.contains(part))
    }

    pub(super) fn is_delete(&self) -> bool {
        self.how == How::Delete
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// `present` is the object as this server has it.
    pub(super) async fn send(&self, http: &Http, kind: &Kind, name: &str, present: &Value) -> Reply {
        let (method, content_type) = match self.how {
            How::Apply | How::Force => ("PATCH", APPLY),
            How::Create => ("POST", "application/json"),
            How::Replace | How::Edit => ("PUT", "application/json"),
            How::Merge => ("PATCH", MERGE),
            How::Strategic => ("PATCH", STRATEGIC),
            How::JsonPatch => ("PATCH", "application/json-patch+json"),
            How::Delete => ("DELETE", "application/json"),
        };
        let mut body = self.body.clone();
        match self.how {
            How::Replace if body["metadata"]["resourceVersion"].is_null() => {
                body["metadata"]["resourceVersion"] = version(present).into();
            }
            How::Edit => {
                body = present.clone();
                json_patch::merge(&mut body, &self.body);
            }
            How::Delete if self.dry_run => body["dryRun"] = json!(["All"]),
            _ => {}
        }
        let object = if self.how == How::Create { String::new() } else { format!("/{name}{}", self.door) };
        let force = if self.how == How::Force { "&force=true" } else { "" };
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}{object}?fieldManager={}{force}{dry_run}", kind.path, self.manager);
        http.call(method, &path, ("content-type", content_type), body.to_string()).await
    }
}

/// Faults of kube-apiserver 1.34 that the embedded server does not have.
fn meets_a_real_fault(how: How, door: &str, kind: &Kind, present: &Value, replicas: u8) -> bool {
    let mut entries = present["metadata"]["managedFields"].as_array().into_iter().flatten();
    let updated_replicas = |entry: &Value| {
        entry["operation"] == "Update" && entry["fieldsV1"]["f:spec"]["f:replicas"].is_object()
    };
    match door {
        // It creates the Service.
        "/status" => kind.name == "Service" && present.is_null(),
        // It answers 500.
        "/scale" if kind.is_custom() && matches!(how, How::Apply | How::Force) => true,
        // It splits in two the entry of an updater that keeps the replicas, and later drops one of them.
        "/scale" => present["spec"]["replicas"] == replicas && entries.any(updated_replicas),
        _ => false,
    }
}

/// Leads to a value that a client wrote, if there is any.
fn random_pointer(rng: &mut Rng, object: &Value) -> String {
    let roots = ["/spec", "/spec", "/data", "/metadata/labels", "/metadata/finalizers"];
    let roots: Vec<&str> = roots.into_iter().filter(|root| object.pointer(root).is_some()).collect();
    let mut pointer = rng.choice(roots).unwrap_or("/missing").to_owned();
    loop {
        let steps: Vec<String> = match object.pointer(&pointer) {
            Some(Value::Object(fields)) => fields.keys().cloned().collect(),
            Some(Value::Array(items)) => (0..items.len()).map(|index| index.to_string()).collect(),
            _ => Vec::new(),
        };
        match rng.choice(steps).filter(|_| pointer == "/spec" || rng.f32() < 0.7) {
            Some(step) => pointer = format!("{pointer}/{step}"),
            None => return pointer,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dry_run = if self.dry_run { " (dry run)" } else { "" };
        write!(f, "{} {:?}{}{dry_run} {}", self.manager, self.how, self.door, self.body)
    }
}
