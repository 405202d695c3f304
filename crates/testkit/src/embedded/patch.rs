//! The kinds of patch.

use serde_json::Value;

use super::{
    failure::{Failure, Outcome},
    object,
    resource::Resource,
};

pub(super) const MERGE: &str = "application/merge-patch+json";
pub(super) const JSON: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

/// Refuses a kind of patch before the object is looked for, since an apply would create a missing one.
pub(super) fn check_type(resource: &Resource, content_type: &str) -> Outcome<()> {
    match content_type {
        MERGE | JSON => Ok(()),
        STRATEGIC if !resource.custom => Ok(()),
        _ if content_type.starts_with("application/apply-patch") => {
            Err(Failure::unimplemented("server-side apply"))
        }
        _ => {
            Err(Failure::new(415, format!("{} takes {MERGE} and {JSON}, not {content_type:?}", resource.id)))
        }
    }
}

pub(super) fn apply(content_type: &str, body: &[u8], target: &mut Value) -> Outcome<()> {
    let patch = object::parse(body)?;
    if content_type == JSON {
        let steps: json_patch::Patch = serde_json::from_value(patch)
            .map_err(|cause| Failure::new(400, format!("bad JSON patch: {cause}")))?;
        for step in steps.0 {
            if !tests_for_absence(&step, target) {
                json_patch::patch(target, &[step]).map_err(|cause| Failure::new(422, cause))?;
            }
        }
        return Ok(());
    }
    if !patch.is_object() {
        return Err(Failure::new(400, "a merge patch must be a JSON object"));
    }
    if content_type == STRATEGIC && needs_strategy(&patch, target) {
        return Err(Failure::unimplemented(
            "a strategic merge patch that changes a list or has a $directive (a merge or JSON patch works)",
        ));
    }
    json_patch::merge(target, &patch);
    Ok(())
}

/// Unlike RFC 6902, a real server lets a missing field pass a test for null. kube's `finalizer` relies on it.
fn tests_for_absence(step: &json_patch::PatchOperation, target: &Value) -> bool {
    let json_patch::PatchOperation::Test(test) = step else { return false };
    let parent = test.path.parent().and_then(|parent| target.pointer(parent.as_str()));
    test.value.is_null()
        && parent.is_some_and(Value::is_object)
        && target.pointer(test.path.as_str()).is_none()
}

/// Without directives, and with no list on both sides, a strategic merge patch is a merge patch.
fn needs_strategy(patch: &Value, target: &Value) -> bool {
    match patch {
        Value::Array(items) => {
            target.is_array() || items.iter().any(|item| needs_strategy(item, &Value::Null))
        }
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| key.starts_with('$') || needs_strategy(value, &target[key]))
        }
        _ => false,
    }
}
