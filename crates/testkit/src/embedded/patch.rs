//! The kinds of patch.

use kube_informer_model::strategic::{self, PatchError};
use serde_json::{Map, Value};

use super::{
    apply::Apply,
    failure::{Failure, Outcome},
    object,
    resource::Resource,
};
use crate::Request;

const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
pub(super) const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub(super) enum Patch {
    Apply(Apply),
    Edit(Edit),
}

/// A patch that makes an ordinary update of an object that exists.
pub(super) enum Edit {
    Json(json_patch::Patch),
    Merge(Value),
    Strategic(Map<String, Value>),
}

pub(super) fn content_types(resource: &Resource) -> &'static [&'static str] {
    if resource.custom { &[JSON, MERGE, APPLY] } else { &[JSON, MERGE, APPLY, STRATEGIC] }
}

impl Patch {
    pub(super) fn read(
        request: &Request,
        resource: &Resource,
        content_type: &str,
        body: &[u8],
    ) -> Outcome<Self> {
        let known = content_types(resource);
        if !known.contains(&content_type) {
            return Err(Failure::new(
                415,
                format!("{} takes {}, not {content_type:?}", resource.id, known.join(", ")),
            ));
        }
        let invalid = |option, why| Err(Failure::invalid("PatchOptions", "", option, why));
        match (content_type == APPLY, request.flag("force")) {
            (true, _) if request.option("fieldManager").is_none() => {
                invalid("fieldManager", "Required value: is required for apply patch")
            }
            (true, force) => match object::parse_yaml(body)? {
                sent @ Value::Object(_) => Ok(Self::Apply(Apply { sent, force: force == Some(true) })),
                _ => Err(Failure::new(400, "the body of an apply must be an object")),
            },
            (false, Some(_)) => invalid("force", "Forbidden: may not be specified for non-apply patch"),
            (false, None) => Edit::read(content_type, object::parse(body)?).map(Self::Edit),
        }
    }
}

impl Edit {
    fn read(content_type: &str, patch: Value) -> Outcome<Self> {
        match (content_type, patch) {
            (JSON, steps) => serde_json::from_value(steps)
                .map(Self::Json)
                .map_err(|cause| Failure::new(400, format!("bad JSON patch: {cause}"))),
            (STRATEGIC, Value::Object(fields)) => Ok(Self::Strategic(fields)),
            (_, patch @ Value::Object(_)) => Ok(Self::Merge(patch)),
            _ => Err(Failure::new(400, "a merge patch must be a JSON object")),
        }
    }

    pub(super) fn to(self, resource: &Resource, mut target: Value) -> Outcome<Value> {
        match self {
            Self::Json(steps) => {
                for step in steps.0 {
                    if !tests_for_absence(&step, &target) {
                        json_patch::patch(&mut target, &[step]).map_err(|cause| Failure::new(422, cause))?;
                    }
                }
            }
            Self::Merge(mut patch) => {
                drop_nulls_in_lists(&mut patch, false);
                json_patch::merge(&mut target, &patch);
            }
            Self::Strategic(patch) => {
                let fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
                target = strategic::patch(resource.shape(), fields, patch).map(Value::Object).map_err(
                    |error| {
                        Failure::new(if matches!(error, PatchError::Malformed(_)) { 400 } else { 500 }, error)
                    },
                )?;
            }
        }
        Ok(target)
    }
}

/// Unlike RFC 7386, a real server also reads a null in a list's item as "no such field".
fn drop_nulls_in_lists(patch: &mut Value, in_list: bool) {
    match patch {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls_in_lists(item, true)),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls_in_lists(field, in_list);
            !(in_list && field.is_null())
        }),
        _ => {}
    }
}

/// Unlike RFC 6902, a real server lets a missing field pass a test for null. kube's `finalizer` relies on it.
fn tests_for_absence(step: &json_patch::PatchOperation, target: &Value) -> bool {
    let json_patch::PatchOperation::Test(test) = step else { return false };
    let parent = test.path.parent().and_then(|parent| target.pointer(parent.as_str()));
    test.value.is_null()
        && parent.is_some_and(Value::is_object)
        && target.pointer(test.path.as_str()).is_none()
}
