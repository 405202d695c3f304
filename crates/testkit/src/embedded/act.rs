//! The verbs that answer with one object, and the delete of a collection.

use serde_json::{Value, json};

use super::delete::Deleted;
use super::failure::{Failure, Outcome};
use super::intent::Write;
use super::object::{self, Form};
use super::patch::Patch;
use super::resource::{ACCESS_REVIEWS, Resource};
use super::scale::{Rescale, SCALE};
use super::selector::Selection;
use super::{State, admission, list, protobuf};
use crate::json::{items, meta};
use crate::{Request, Verb};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Gives the HTTP status and the body.
pub(super) fn act(
    state: &mut State,
    request: &Request,
    resource: &Resource,
    form: Form,
    body: &[u8],
) -> Outcome<(u16, String)> {
    let content_type =
        request.header("content-type").unwrap_or(JSON).split(';').next().unwrap_or(JSON).trim();
    let decode = |resource: &Resource| match content_type {
        JSON => object::parse(body),
        YAML => object::parse_yaml(body),
        PROTOBUF if request.verb == Verb::Delete => protobuf::delete_options(body),
        PROTOBUF => protobuf::object(body, resource),
        other => Err(Failure::unimplemented(format_args!("request bodies in {other}"))),
    };
    let patch = || Patch::read(request, resource, content_type, body);
    let mut write = Write::of(request, resource)?;
    let scale = resource.scale.as_ref().filter(|_| write.subresource == "scale");
    let (code, object) = match (request.verb, request.name(), scale) {
        (Verb::Get, Some(name), Some(paths)) => (200, state.scale(write, paths, name)?),
        (Verb::Update, Some(name), Some(paths)) => {
            (200, state.rescale(write, paths, name, Rescale::Replace(decode(&SCALE)?))?)
        }
        (Verb::Patch, Some(name), Some(paths)) => {
            (200, state.rescale(write, paths, name, Rescale::Patch(patch()?))?)
        }
        (Verb::Get, Some(name), None) => (200, state.current(resource, write.namespace, name)?),
        (Verb::Create, None, _) if resource.id == ACCESS_REVIEWS => {
            let mut review = decode(resource)?;
            admission::check_shape(write, &mut review)?;
            // There is no RBAC.
            review["status"] = json!({"allowed": true});
            (201, review)
        }
        (Verb::Create, None, _) => (201, state.create(write, decode(resource)?)?),
        (Verb::Update, Some(name), None) => {
            let is_new = state.store.get(resource, &object::key(write.namespace, name)).is_none();
            (if is_new { 201 } else { 200 }, state.update(write, name, decode(resource)?)?)
        }
        (Verb::Patch, Some(name), None) => match patch()? {
            Patch::Apply(apply) => state.apply(write, name, &apply)?,
            Patch::Edit(edit) => {
                let object = state.current(resource, write.namespace, name)?;
                let version = object["metadata"]["resourceVersion"].clone();
                let mut object = edit.to(resource, object)?;
                // A patch that drops the resourceVersion applies to the current one.
                if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                    metadata.entry("resourceVersion").or_insert(version);
                }
                (200, state.update(write, name, object)?)
            }
        },
        (Verb::Delete, name, _) => {
            let options =
                delete_options(request, if body.is_empty() { json!({}) } else { decode(resource)? })?;
            write.dry_run |= !items(&options["dryRun"]).is_empty();
            let Some(name) = name else { return delete_collection(state, request, write, form, &options) };
            match state.delete(write, name, &options)? {
                Deleted::Marked(object) => (200, object),
                Deleted::Gone(object) if matches!(resource.id.as_str(), "pods" | "services") => (200, object),
                Deleted::Gone(object) => return Ok((200, success(resource, &object).to_string())),
            }
        }
        _ => return Err(Failure::not_allowed()),
    };
    Ok((code, object::render(&object, form)))
}

fn delete_options(request: &Request, mut options: Value) -> Outcome<Value> {
    if !options.is_object() {
        return Err(Failure::new(400, "DeleteOptions must be a JSON object"));
    }
    if let Some(seconds) = list::number(request, "gracePeriodSeconds")? {
        options["gracePeriodSeconds"] = seconds.into();
    }
    if let Some(policy) = request.option("propagationPolicy") {
        options["propagationPolicy"] = policy.into();
    }
    if let Some(orphan) = request.flag("orphanDependents") {
        options["orphanDependents"] = orphan.into();
    }
    Ok(options)
}

fn delete_collection(
    state: &mut State,
    request: &Request,
    write: Write<'_>,
    form: Form,
    options: &Value,
) -> Outcome<(u16, String)> {
    let resource = write.resource;
    let selection = Selection::of(request, resource, state.cuts_shards)?;
    let metadata = json!({"resourceVersion": state.store.revision.to_string()});
    let doomed: Vec<_> =
        state.store.all(resource).filter(|object| selection.matches(object)).cloned().collect();
    for object in &doomed {
        state.delete(write, &object.name, options)?;
    }
    let items = doomed.iter().map(|object| object.render_item(resource, form)).collect();
    Ok((200, list::envelope(resource, form, &metadata, items)))
}

fn success(resource: &Resource, object: &Value) -> Value {
    let (name, uid) = (meta(object, "name"), meta(object, "uid"));
    let details = json!({"name": name, "group": resource.group, "kind": resource.plural, "uid": uid});
    json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
}
