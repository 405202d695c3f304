//! Create and update: what the server checks, keeps and fills in.

use kube_informer_model::name::{is_label_key, is_label_value, is_subdomain};
use serde_json::{Value, json};

use super::{
    State, builtin, crd,
    failure::{Failure, Outcome},
    object::{self, carry, items, meta, take, text},
    resource::{CRDS, NAMESPACES, Resource},
    schema,
};

/// Where and how a request writes.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub(super) resource: &'a Resource,
    /// Empty for a cluster-scoped resource.
    pub(super) namespace: &'a str,
    /// To the status subresource.
    pub(super) status: bool,
    pub(super) dry_run: bool,
    /// A field that the schema does not know is an error, where it would else be dropped.
    pub(super) strict: bool,
}

impl<'a> Write<'a> {
    pub(super) fn plain(resource: &'a Resource, namespace: &'a str) -> Self {
        Self { resource, namespace, status: false, dry_run: false, strict: false }
    }
}

const SET_BY_SERVER: [&str; 6] = [
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

impl State {
    pub(super) fn current(&self, resource: &Resource, namespace: &str, name: &str) -> Outcome<Value> {
        let found = self.store.get(resource, &object::key(namespace, name));
        found.map(|object| object.value(resource)).ok_or_else(|| Failure::not_found(resource, name))
    }

    pub(super) fn create(&mut self, write: Write<'_>, mut new: Value) -> Outcome<Value> {
        let resource = write.resource;
        check_shape(write, &mut new)?;
        if meta(&new, "name").is_empty() && !meta(&new, "generateName").is_empty() {
            let prefix = meta(&new, "generateName").chars().take(58);
            let suffix = (0..5).filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789"));
            new["metadata"]["name"] =
                prefix.chain(suffix.map(|&byte| char::from(byte))).collect::<String>().into();
        }
        let name = meta(&new, "name").to_owned();
        self.check_home(write)?;
        check_name(resource, &name)?;
        if !meta(&new, "resourceVersion").is_empty() {
            return Err(Failure::new(500, "resourceVersion should not be set on objects to be created"));
        }
        for field in SET_BY_SERVER {
            take(&mut new["metadata"], field);
        }
        new["metadata"]["uid"] = object::new_uid();
        new["metadata"]["creationTimestamp"] = object::now();
        if resource.has_generation {
            new["metadata"]["generation"] = 1.into();
        }
        if resource.has_status
            && let Some(status) = builtin::first_status(resource, take(&mut new, "status"))
        {
            new["status"] = status;
        }
        admit(write, &mut new)?;
        if self.current(resource, write.namespace, &name).is_ok() {
            return Err(Failure::already_exists(resource, &name));
        }
        Ok(self.save(write, new))
    }

    pub(super) fn update(&mut self, write: Write<'_>, name: &str, mut new: Value) -> Outcome<Value> {
        let resource = write.resource;
        check_shape(write, &mut new)?;
        if meta(&new, "name") != name {
            let sent = meta(&new, "name");
            return Err(Failure::new(
                400,
                format!("the object is named {sent:?}, but the URL says {name:?}"),
            ));
        }
        let old = match self.current(resource, write.namespace, name) {
            Err(_)
                if builtin::creates_on_update(resource) && !write.status && meta(&new, "uid").is_empty() =>
            {
                take(&mut new["metadata"], "resourceVersion");
                return self.create(write, new);
            }
            found => found?,
        };
        check_preconditions(resource, &old, meta(&new, "uid"), meta(&new, "resourceVersion"))?;
        if meta(&new, "resourceVersion").is_empty() && !builtin::allows_blind_update(resource) {
            let why = "must be specified for an update";
            return Err(Failure::invalid(&resource.kind, name, "metadata.resourceVersion", why));
        }
        if write.status {
            let sent = std::mem::replace(&mut new, old.clone());
            carry(&sent, &mut new, "status");
        } else if resource.has_status {
            carry(&old, &mut new, "status");
        }
        for field in SET_BY_SERVER {
            carry(&old["metadata"], &mut new["metadata"], field);
        }
        if new["metadata"]["managedFields"].is_null() {
            carry(&old["metadata"], &mut new["metadata"], "managedFields");
        }
        admit(write, &mut new)?;
        if resource.has_generation && is_new_generation(resource, &old, &new) {
            new["metadata"]["generation"] =
                old["metadata"]["generation"].as_i64().unwrap_or(0).saturating_add(1).into();
        }
        if !old["metadata"]["deletionTimestamp"].is_null() {
            let (before, after) =
                (items(&old["metadata"]["finalizers"]), items(&new["metadata"]["finalizers"]));
            if after.iter().any(|finalizer| !before.contains(finalizer)) {
                let why = "Forbidden: no new finalizers can be added if the object is being deleted";
                return Err(Failure::invalid(&resource.kind, name, "metadata.finalizers", why));
            }
            if self.is_due(resource, &new) {
                if !write.dry_run {
                    // Watches never see this last write, only the delete.
                    self.remove(resource, old);
                }
                return Ok(new);
            }
        }
        Ok(if new == old { old } else { self.save(write, new) })
    }

    fn save(&mut self, write: Write<'_>, new: Value) -> Value {
        if write.dry_run {
            return new;
        }
        let saved = self.put(write.resource, new).value(write.resource);
        if write.resource.id == CRDS {
            self.serve_crd(&saved);
        }
        saved
    }

    /// A new object needs its namespace and its definition to be there, and to be staying.
    fn check_home(&self, write: Write<'_>) -> Outcome<()> {
        let leaving = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        if write.resource.namespaced
            && leaving(&self.current(&self.store.builtin(NAMESPACES), "", write.namespace)?)
        {
            let namespace = write.namespace;
            let why = format!(
                "unable to create new content in namespace {namespace} because it is being terminated"
            );
            return Err(Failure::new(403, why));
        }
        if self.current(&self.store.builtin(CRDS), "", &write.resource.id).is_ok_and(|crd| leaving(&crd)) {
            return Err(Failure::new(
                405,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        Ok(())
    }
}

/// Empty values are not checked.
pub(super) fn check_preconditions(resource: &Resource, old: &Value, uid: &str, version: &str) -> Outcome<()> {
    let conflict = |why: &str| Err(Failure::conflict(resource, meta(old, "name"), why));
    if !uid.is_empty() && uid != meta(old, "uid") {
        return conflict(&format!("Precondition failed: the uid is {}, not {uid}", meta(old, "uid")));
    }
    if !version.is_empty() && version != meta(old, "resourceVersion") {
        return conflict(
            "the object has been modified; please apply your changes to the latest version and try again",
        );
    }
    Ok(())
}

/// Refuses what a real server could not decode. After this, indexing `metadata` cannot panic.
fn check_shape(write: Write<'_>, object: &mut Value) -> Outcome<()> {
    let resource = write.resource;
    let bad = |why: String| Err(Failure::new(400, why));
    if !object.is_object() || !(object["metadata"].is_object() || object["metadata"].is_null()) {
        return bad("the body and its metadata must be JSON objects".into());
    }
    for (field, expected) in [("apiVersion", resource.api_version()), ("kind", resource.kind.clone())] {
        let omitted = object[field].is_null() && !resource.custom;
        if !omitted && object[field] != expected {
            return bad(format!("{field} is {}, but {} takes {expected:?}", object[field], resource.id));
        }
        object[field] = expected.into();
    }
    if object["metadata"].is_null() {
        object["metadata"] = json!({});
    }
    let metadata = &mut object["metadata"];
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]) && *value != "");
    }
    for field in ["name", "generateName", "namespace", "uid", "resourceVersion"] {
        if metadata.get(field).is_some_and(|value| !value.is_string()) {
            return bad(format!("metadata.{field} must be a string"));
        }
    }
    for field in ["labels", "annotations"] {
        if !builtin::tidy_string_map(metadata, field) {
            return bad(format!("metadata.{field} must map strings to strings"));
        }
    }
    for (field, fits) in
        [("finalizers", Value::is_string as fn(&Value) -> bool), ("ownerReferences", Value::is_object)]
    {
        if metadata.get(field).is_some_and(|list| !list.as_array().is_some_and(|list| list.iter().all(fits)))
        {
            return bad(format!("metadata.{field} is not a list of the right type"));
        }
    }
    let sent = take(metadata, "namespace");
    if resource.namespaced {
        if sent.is_some_and(|sent| sent != write.namespace) {
            return bad(
                "the namespace of the provided object does not match the namespace sent on the request"
                    .into(),
            );
        }
        metadata["namespace"] = write.namespace.into();
    }
    Ok(())
}

fn check_name(resource: &Resource, name: &str) -> Outcome<()> {
    let loose = resource.group.starts_with("rbac.")
        || resource.group == "certificates.k8s.io"
        || resource.id == "events";
    let why = match name {
        "" => "Required value: name or generateName is required",
        "." | ".." => "may not be '.' or '..'",
        _ if name.contains(['/', '%']) => "may not contain '/' or '%'",
        _ if !loose && !is_subdomain(name) => {
            "must be a lowercase RFC 1123 subdomain of at most 253 characters"
        }
        _ if matches!(resource.id.as_str(), NAMESPACES | "services")
            && (name.len() > 63 || name.contains('.')) =>
        {
            "must be a lowercase RFC 1123 label of at most 63 characters"
        }
        _ => return Ok(()),
    };
    Err(Failure::invalid(&resource.kind, name, "metadata.name", why))
}

/// Defaults and validation, on every write.
fn admit(write: Write<'_>, object: &mut Value) -> Outcome<()> {
    let resource = write.resource;
    let name = meta(object, "name").to_owned();
    let invalid = |field: &str, why: &str| Failure::invalid(&resource.kind, &name, field, why);
    for (key, value) in object["metadata"]["labels"].as_object().into_iter().flatten() {
        if !is_label_key(key) || !is_label_value(text(value)) {
            return Err(invalid("metadata.labels", &format!("Invalid value: {key:?}: {value}")));
        }
    }
    let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    if let Some((key, _)) = annotations.find(|(key, _)| !is_label_key(&key.to_lowercase())) {
        return Err(invalid("metadata.annotations", &format!("Invalid value: {key:?}")));
    }
    let needs_a_domain = matches!(resource.group.as_str(), "" | "apps" | "batch");
    for finalizer in items(&object["metadata"]["finalizers"]).iter().map(text) {
        let standard = matches!(finalizer, "kubernetes" | "orphan" | "foregroundDeletion");
        if !is_label_key(finalizer) || (needs_a_domain && !standard && !finalizer.contains('/')) {
            let why = format!(
                "Invalid value: {finalizer:?}: must be a qualified name, such as example.com/cleanup"
            );
            return Err(invalid("metadata.finalizers", &why));
        }
    }
    let owners = items(&object["metadata"]["ownerReferences"]);
    for field in ["apiVersion", "kind", "name", "uid"] {
        if owners.iter().any(|owner| text(&owner[field]).is_empty()) {
            return Err(invalid(&format!("metadata.ownerReferences.{field}"), "must not be empty"));
        }
    }
    if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        return Err(invalid(
            "metadata.ownerReferences",
            "Only one reference can have Controller set to true",
        ));
    }
    match &resource.schema {
        Some(schema) => {
            if let Some(unknown) = schema::shape(schema, object).first().filter(|_| write.strict) {
                return Err(Failure::new(400, format!("strict decoding error: unknown field {unknown:?}")));
            }
            schema::validate(schema, object, "").map_err(|(field, why)| invalid(&field, &why))
        }
        None if resource.id == CRDS => crd::admit(object),
        None => builtin::normalize(resource, object),
    }
}

fn is_new_generation(resource: &Resource, old: &Value, new: &Value) -> bool {
    let counts = |field: &&String| *field != "metadata" && !(resource.has_status && *field == "status");
    let fields = [old, new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    fields.filter(counts).any(|field| old[field] != new[field])
        // A Deployment's annotations are copied to its ReplicaSets, so they count as its spec does.
        || (resource.id == "deployments.apps" && old["metadata"]["annotations"] != new["metadata"]["annotations"])
}
