//! Takes the values out of Secrets. It is the first thing done to a Pop, so no output or file sees them.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube_informer::DeltaKind;
use serde_json::Value;

use crate::timeline::{object::Object, pop::Pop};

/// Not base64, so the server refuses a masked Secret that is applied by mistake.
pub(crate) const MASK: &str = "***";
const VALUE_FIELDS: [&str; 2] = ["data", "stringData"];
/// Parts of the names of annotations that hold a copy of the object or of a value, or a digest to try guesses on.
const REVEALING: [&str; 9] = [
    "last-applied",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "openshift.io/token-secret.value",
    "hash",
    "checksum",
    "digest",
    "sha256",
    "md5",
];
/// A shorter value turns up in other text by chance.
const TELLING_LENGTH: usize = 8;

/// Masks every object of a Pop of Secrets, and notes which values each change altered.
pub(crate) fn pop(pop: &mut Pop) {
    let mut before = pop.previous.as_ref().filter(|object| !object.is_masked()).map(Object::value);
    pop.previous = pop.previous.as_ref().map(object);
    for change in &mut pop.changes {
        let after = (!change.object.is_masked()).then(|| change.object.value());
        if let (Some(before), Some(after)) = (&before, &after) {
            change.changed_values = changed(before, after);
        }
        change.object = object(&change.object);
        before = after.filter(|_| change.kind != DeltaKind::Deleted);
    }
}

pub(crate) fn object(secret: &Object) -> Object {
    if secret.is_masked() {
        return secret.clone();
    }
    let mut secret = secret.value();
    let spellings = spellings(&secret);
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        for (name, value) in annotations {
            let text = value.as_str().unwrap_or_default();
            if is_revealing(name)
                || embedded_data(text).is_some()
                || spellings.iter().any(|it| text.contains(it))
            {
                *value = MASK.into();
            }
        }
    }
    for field in VALUE_FIELDS {
        match secret.get_mut(field) {
            Some(Value::Object(values)) => values.values_mut().for_each(|value| *value = MASK.into()),
            Some(Value::Null) | None => {}
            Some(malformed) => *malformed = MASK.into(),
        }
    }
    Object::from_json(secret.to_string(), true)
}

fn is_revealing(annotation: &str) -> bool {
    let name = annotation.to_ascii_lowercase().replace("hashicorp", "");
    REVEALING.iter().any(|part| name.contains(part))
}

fn changed(before: &Value, after: &Value) -> Vec<String> {
    let fields = VALUE_FIELDS.into_iter().map(|field| (field, &before[field], &after[field]));
    let annotations =
        ("metadata.annotations", &before["metadata"]["annotations"], &after["metadata"]["annotations"]);
    let mut paths = Vec::new();
    for (field, before, after) in fields.chain([annotations]) {
        let differing = after
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| before.get(key).is_some_and(|it| it != *value));
        paths.extend(differing.map(|(key, _)| format!("{field}.{key}")));
    }
    paths
}

/// Makes a masked value that changed differ between the two sides of a diff.
pub(crate) fn mark_changed(paths: &[String], before: &mut Value, after: &mut Value) {
    for (side, label) in [(before, "before"), (after, "after")] {
        for field in VALUE_FIELDS.into_iter().chain(["metadata.annotations"]) {
            let Some(values) = side.pointer_mut(&format!("/{}", field.replace('.', "/"))) else { continue };
            for key in paths.iter().filter_map(|path| path.strip_prefix(field)?.strip_prefix('.')) {
                if let Some(value) = values.get_mut(key).filter(|value| *value == MASK) {
                    *value = format!("{MASK} ({label})").into();
                }
            }
        }
    }
}

/// The Secret's values, both as they are sent and decoded, where they are long enough to recognise.
pub(crate) fn spellings(secret: &Value) -> Vec<String> {
    let values =
        VALUE_FIELDS.into_iter().filter_map(|field| secret[field].as_object()).flat_map(|it| it.values());
    let both = values.filter_map(Value::as_str).flat_map(|sent| {
        let decoded = STANDARD.decode(sent).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        [sent.to_owned()].into_iter().chain(decoded.map(|text| text.trim().to_owned()))
    });
    both.filter(|text| text.len() >= TELLING_LENGTH).collect()
}

/// Masks a message: the values that we know, and whatever follows a quoted object's `data`.
pub(crate) fn message(mut text: String, spellings: impl Iterator<Item = String>) -> String {
    for spelling in spellings {
        if text.contains(&spelling) {
            text = text.replace(&spelling, MASK);
        }
    }
    if let Some(at) = embedded_data(&text) {
        text.replace_range(at.., &format!(" {MASK}"));
    }
    text
}

/// The end of the first `data` key in text that quotes an object, as JSON or as Go prints it.
fn embedded_data(text: &str) -> Option<usize> {
    let keys = ["\"data\":", "\"data\\\":", "\"stringData\":", "\"stringData\\\":", "Data:map[", "data:map["];
    keys.into_iter().filter_map(|key| Some(text.find(key)? + key.len())).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_masked_wherever_a_secret_repeats_it() {
        let secret = json!({
            "metadata": {"annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": "old-value",
                "another.tool/copy": "{\"stringData\":{\"a\":\"old-value\"}}",
                "token": "is correct-horse",
                "reconcile.external-secrets.io/data-hash": "3cb4e732",
                "checksum/config": "3cb4e732",
                "banzaicloud.com/last-applied": "UEsDBBQ",
                "vault.hashicorp.com/role": "ads",
                "team": "ads",
            }},
            "data": {"a": STANDARD.encode("correct-horse")},
            "stringData": {"b": "x"},
        });
        let masked = object(&Object::from_json(secret.to_string(), false)).value();
        let annotations = masked["metadata"]["annotations"].as_object().unwrap();
        assert_eq!(annotations.values().filter(|value| *value != MASK).collect::<Vec<_>>(), ["ads", "ads"]);
        assert_eq!((&masked["data"], &masked["stringData"]), (&json!({"a": MASK}), &json!({"b": MASK})));

        let error = "bad correct-horse in {\"kind\":\"Secret\",\"data\":{\"new\":\"eA==\"}}";
        let masked = message(error.into(), spellings(&secret).into_iter());
        assert_eq!(masked, "bad *** in {\"kind\":\"Secret\",\"data\": ***");
    }
}
