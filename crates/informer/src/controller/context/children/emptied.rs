//! Where an apply takes the last item out of a custom resource's list or map, the server may put a null there, and then
//! refuses its own result. No apply gets past that, so such a field is emptied by a JSON patch first.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::controller::json_patch::{add, test};

/// Those that a refusal calls of the wrong type, as paths such as `spec.parts[0].tags`.
pub(super) fn refused_fields(error: &kube::Error) -> BTreeSet<&str> {
    let kube::Error::Api(status) = error else { return BTreeSet::new() };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    causes.filter(|cause| cause.reason == "FieldValueTypeInvalid").map(|cause| &*cause.field).collect()
}

/// The patch for this very version of the object, if any of the fields has items there and none in what is wanted.
pub(super) fn steps(object: &Value, wanted: &Value, fields: &BTreeSet<&str>) -> Option<Vec<Value>> {
    let mut steps = vec![test("/metadata/resourceVersion", &object["metadata"]["resourceVersion"])];
    collect(object, wanted, ("", ""), fields, &mut steps);
    (steps.len() > 1).then_some(steps)
}

fn collect(
    actual: &Value,
    wanted: &Value,
    (path, pointer): (&str, &str),
    fields: &BTreeSet<&str>,
    steps: &mut Vec<Value>,
) {
    let empty = if actual.is_array() { json!([]) } else { json!({}) };
    match actual {
        Value::Array(_) | Value::Object(_) if fields.contains(path) && !path.ends_with(']') => {
            steps.extend((wanted.is_null() || *wanted == empty).then(|| add(pointer, &empty)));
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                collect(
                    item,
                    &wanted[at],
                    (&format!("{path}[{at}]"), &format!("{pointer}/{at}")),
                    fields,
                    steps,
                );
            }
        }
        Value::Object(all) => {
            for (name, field) in all {
                let (dot, escaped) =
                    (if path.is_empty() { "" } else { "." }, name.replace('~', "~0").replace('/', "~1"));
                collect(
                    field,
                    &wanted[name],
                    (&format!("{path}{dot}{name}"), &format!("{pointer}/{escaped}")),
                    fields,
                    steps,
                );
            }
        }
        _ => {}
    }
}
