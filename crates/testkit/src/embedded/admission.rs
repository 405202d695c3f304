//! What a server checks and fills in before it stores an object.

use kube_informer_model::Shape;
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::field::{Field, causes_of};
use super::intent::Write;
use super::object::take;
use super::resource::{CRDS, Resource};
use super::schema::{self, Nulls};
use super::{builtin, crd, validation};
use crate::json::meta;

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

/// Drops unknown fields and fills in defaults, as a real server does while it reads a body.
pub(super) fn decode(write: Write<'_>, object: &mut Value) -> Outcome<()> {
    let resource = write.resource;
    let unknown = |paths: &[&str]| {
        let fields: Vec<String> = paths.iter().map(|path| format!("unknown field {path:?}")).collect();
        Failure::new(400, format!("strict decoding error: {}", fields.join(", ")))
    };
    if let Some(schema) = &resource.schema {
        Shape::metadata().tidy(&mut object["metadata"]);
        let dropped = schema::shape(schema, object, if write.recorded { Nulls::Keep } else { Nulls::Drop });
        let all = || unknown(&dropped.iter().map(String::as_str).collect::<Vec<_>>());
        return if write.strict && !dropped.is_empty() { Err(all()) } else { Ok(()) };
    }
    builtin::normalize(resource, object)?;
    if let Some(shape) = resource.builtin_shape() {
        shape.check_types(object).map_err(|mismatch| {
            Failure::new(400, format!("the body cannot be handled as a {}: {mismatch}", resource.kind))
        })?;
        if write.strict {
            shape
                .check_fields(object)
                .map_err(|mismatch| unknown(&[mismatch.path().trim_start_matches('.')]))?;
        }
        resource.complete(object);
    }
    Ok(())
}

/// Validation, on every write. `old` is `None` for a create.
pub(super) fn admit(write: Write<'_>, object: &mut Value, old: Option<&Value>) -> Outcome<()> {
    let resource = write.resource;
    if resource.id == CRDS {
        crd::complete(object)?;
    }
    // A status that was dropped comes back as its default.
    if resource.has_status && old.is_none() && resource.schema.is_some() {
        decode(write, object)?;
    }
    let check_state = |object: &Field<'_>| {
        validation::check_metadata(resource, &object.at("metadata"));
        match resource.id.as_str() {
            _ if resource.custom || write.is_to_status() => {}
            CRDS => crd::check(object),
            _ => validation::check(resource, object),
        }
    };
    let mut causes = causes_of(object, check_state);
    // An object that was loaded may break any rule, and must still take other changes.
    if let Some(old) = old.filter(|_| !causes.is_empty()) {
        let former = causes_of(old, check_state);
        causes.retain(|cause| !former.contains(cause));
    }
    causes.extend(causes_of(object, |object| match (&resource.schema, old) {
        (Some(schema), _) => schema::validate(schema, object, old, write.is_to_status()),
        (None, Some(old)) if resource.id == CRDS => object.immutable(old, &["spec.scope", "spec.names.kind"]),
        (None, Some(old)) if !write.is_to_status() => validation::check_change(resource, object, old),
        (None, _) => {}
    }));
    Failure::unless_valid(&resource.kind, meta(object, "name"), causes)
}
