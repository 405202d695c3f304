//! What a server checks and fills in before it stores an object.

use kube_informer_model::Shape;
use kube_informer_model::name::{is_label_key, is_label_value, is_subdomain};
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::intent::Write;
use super::object::{items, meta, take, text};
use super::resource::{CRDS, NAMESPACES, Resource};
use super::schema::{self, Nulls};
use super::{builtin, crd};

pub(super) fn check_url_name(object: &Value, name: &str) -> Outcome<()> {
    match meta(object, "name") {
        sent if sent == name => Ok(()),
        sent => Err(Failure::new(400, format!("the object is named {sent:?}, but the URL says {name:?}"))),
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
pub(super) fn check_shape(write: Write<'_>, object: &mut Value) -> Outcome<()> {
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

pub(super) fn check_name(resource: &Resource, name: &str) -> Outcome<()> {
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

/// Drops unknown fields and fills in defaults, as a real server does while it reads a body.
pub(super) fn decode(write: Write<'_>, object: &mut Value) -> Outcome<()> {
    let resource = write.resource;
    let unknown = |path: &str| Failure::new(400, format!("strict decoding error: unknown field {path:?}"));
    if let Some(schema) = &resource.schema {
        Shape::metadata().tidy(&mut object["metadata"]);
        let dropped = schema::shape(schema, object, if write.recorded { Nulls::Keep } else { Nulls::Drop });
        return dropped.first().filter(|_| write.strict).map_or(Ok(()), |path| Err(unknown(path)));
    }
    builtin::normalize(resource, object)?;
    if let Some(shape) = resource.builtin_shape() {
        shape.check_types(object).map_err(|mismatch| {
            Failure::new(400, format!("the body cannot be handled as a {}: {mismatch}", resource.kind))
        })?;
        if write.strict {
            shape
                .check_fields(object)
                .map_err(|mismatch| unknown(mismatch.path().trim_start_matches('.')))?;
        }
        resource.complete(object);
    }
    Ok(())
}

/// Validation, on every write.
pub(super) fn admit(write: Write<'_>, object: &mut Value) -> Outcome<()> {
    let resource = write.resource;
    check_metadata(resource, object)?;
    if resource.id == CRDS {
        return crd::admit(object);
    }
    let Some(schema) = &resource.schema else { return Ok(()) };
    // A status that was dropped comes back as its default.
    decode(write, object)?;
    let invalid = |field: &str, why: &str| Failure::invalid(&resource.kind, meta(object, "name"), field, why);
    schema::validate(schema, object, "").map_err(|(field, why)| invalid(&field, &why))?;
    let distinct = resource.shape().check_items(object);
    distinct.map_err(|mismatch| invalid(mismatch.path().trim_start_matches('.'), mismatch.why()))
}

fn check_metadata(resource: &Resource, object: &Value) -> Outcome<()> {
    let name = meta(object, "name").to_owned();
    let invalid = |field: &str, why: &str| Failure::invalid(&resource.kind, &name, field, why);
    for (key, value) in object["metadata"]["labels"].as_object().into_iter().flatten() {
        if !is_label_key(key) || !is_label_value(text(value)) {
            let wrong = if is_label_key(key) { text(value) } else { key };
            return Err(invalid(
                "metadata.labels",
                &format!("Invalid value: {wrong:?}: in the label {key:?}"),
            ));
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
    Ok(())
}
