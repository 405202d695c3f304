//! Takes the values out of Secrets. No output or file sees a Pop before this is done to it.

mod barrier;
mod seen;

use kube_informer::DeltaKind;
use parking_lot::RwLock;
use serde_json::Value;

pub(crate) use self::barrier::Secrets;
use self::{barrier::Barrier, seen::Seen};
use crate::timeline::{
    object::Object,
    pop::{Pop, UNKNOWN_VALUES},
};

/// Not base64, so the server refuses a masked Secret that is applied by mistake.
pub(crate) const MASK: &str = "***";
const VALUE_FIELDS: [&str; 2] = ["data", "stringData"];
const NOTE_FIELDS: [&str; 2] = ["metadata.annotations", "metadata.labels"];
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

/// Remembers the values of every Secret of a run, since a copy can outlive its rotation.
#[derive(Default)]
pub(crate) struct Masker {
    seen: RwLock<Seen>,
    pub(crate) barrier: Barrier,
}

fn pointer(field: &str) -> String {
    format!("/{}", field.replace('.', "/"))
}

fn members<'a>(secret: &'a Value, field: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    secret.pointer(&pointer(field)).and_then(Value::as_object).into_iter().flatten()
}

impl Masker {
    pub(crate) fn new(tells_objects: bool) -> Self {
        Self { barrier: Barrier::new(tells_objects), ..Self::default() }
    }

    pub(crate) fn learn(&self, secret: &Object, is_secret: bool) {
        if is_secret && !secret.is_masked() {
            self.learn_values(&secret.secret_values());
        }
    }

    pub(crate) fn learn_values(&self, values: &[String]) {
        values.iter().for_each(|value| self.seen.write().add_value(value));
    }

    /// A label or an annotation that an earlier run has masked stays so, unless it is known to have changed. That
    /// run may have seen a value which this one has not.
    pub(crate) fn inherit(&self, masked: &Object, later: &Object, changed: &[String]) {
        let (masked, later) = (masked.value(), later.value());
        for field in NOTE_FIELDS {
            for (name, text) in members(&later, field).filter_map(|(name, text)| Some((name, text.as_str()?)))
            {
                if masked.pointer(&pointer(field)).is_some_and(|notes| notes[name] == MASK)
                    && !changed.contains(&format!("{field}.{name}"))
                {
                    self.seen.write().add_text(text);
                }
            }
        }
    }

    /// Masks every object of a Pop of Secrets, and notes which values each change altered.
    pub(crate) fn pop(&self, pop: &mut Pop, resource: &kube_informer_recording::Resource) {
        if !crate::types::is_secret(resource) {
            return;
        }
        let mut before = pop.previous.clone();
        before
            .iter()
            .chain(pop.changes.iter().map(|change| &change.object))
            .for_each(|secret| self.learn(secret, true));
        for change in &mut pop.changes {
            match &before {
                Some(before) if before.is_masked() => {
                    self.inherit(before, &change.object, &change.changed_values)
                }
                Some(before)
                    if !change.object.is_masked()
                        && !change.changed_values.iter().any(|it| it == UNKNOWN_VALUES) =>
                {
                    change.changed_values = changed(&before.value(), &change.object.value());
                }
                _ => {}
            }
            before = (change.kind != DeltaKind::Deleted).then(|| change.object.clone());
        }
        pop.previous = pop.previous.as_ref().map(|secret| self.object(secret, true));
        pop.changes.iter_mut().for_each(|change| change.object = self.object(&change.object, true));
    }

    pub(crate) fn object(&self, secret: &Object, is_secret: bool) -> Object {
        if !is_secret {
            return secret.clone();
        }
        self.learn(secret, true);
        let (mut secret, seen) = (secret.value(), self.seen.read());
        for field in NOTE_FIELDS {
            let Some(Value::Object(notes)) = secret.pointer_mut(&pointer(field)) else { continue };
            for (name, value) in notes {
                let text = value.as_str().unwrap_or_default();
                if (field == NOTE_FIELDS[0] && is_revealing(name)) || is_copy(text) || seen.is_in(text) {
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

    /// Masks the values that we know in a message, and whatever follows a quoted object's `data`.
    pub(crate) fn message(&self, text: &str) -> String {
        let mut text = self.seen.read().replace_in(text, MASK);
        if let Some(at) = embedded_data(&text) {
            text.replace_range(at.., &format!(" {MASK}"));
        }
        text
    }
}

pub(crate) fn may_have_changed(earlier: &Object, now: &Object) -> bool {
    earlier.is_masked() && earlier.resource_version() != now.resource_version()
}

pub(crate) fn returned(versions: [&Object; 3]) -> Vec<String> {
    let [first, last, now] = versions.map(Object::value);
    let keys = first["data"].as_object().into_iter().flat_map(|data| data.keys());
    let back = keys.filter(|key| last["data"][key].is_null() && !now["data"][key].is_null());
    back.map(|key| format!("data.{key}")).collect()
}

fn is_revealing(annotation: &str) -> bool {
    let name = annotation.to_ascii_lowercase().replace("hashicorp", "");
    REVEALING.iter().any(|part| name.contains(part))
}

/// Whether it quotes a Secret, in YAML too.
fn is_copy(text: &str) -> bool {
    let opens_values =
        |line: &str| line.trim().split_once(':').is_some_and(|(key, _)| VALUE_FIELDS.contains(&key));
    embedded_data(text).is_some() || (text.contains('\n') && text.lines().any(opens_values))
}

fn changed(before: &Value, after: &Value) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for field in VALUE_FIELDS.into_iter().chain(NOTE_FIELDS) {
        let old = before.pointer(&pointer(field)).unwrap_or(&Value::Null);
        let differing =
            members(after, field).filter(|(key, value)| old.get(key).is_some_and(|it| it != *value));
        paths.extend(differing.map(|(key, _)| format!("{field}.{key}")));
    }
    paths
}

/// Makes a masked value that changed differ between the two sides of a diff. What the new side masks, the old one does.
pub(crate) fn mark_changed(paths: &[String], before: &mut Value, after: &mut Value) {
    for field in VALUE_FIELDS.into_iter().chain(NOTE_FIELDS) {
        let Some(Value::Object(old)) = before.pointer_mut(&pointer(field)) else { continue };
        let Some(Value::Object(new)) = after.pointer_mut(&pointer(field)) else { continue };
        for (key, new) in new.iter_mut() {
            let Some(old) = old.get_mut(key) else { continue };
            if *new == MASK {
                *old = MASK.into();
            }
            if paths.contains(&format!("{field}.{key}")) {
                for (side, label) in
                    [(old, "before"), (new, "after")].into_iter().filter(|(side, _)| **side == MASK)
                {
                    *side = format!("{MASK} ({label})").into();
                }
            }
        }
    }
}

/// The end of the first `data` key in text that quotes an object, as JSON or as Go prints it.
fn embedded_data(text: &str) -> Option<usize> {
    let keys = ["\"data\":", "\"data\\\":", "\"stringData\":", "\"stringData\\\":", "Data:map[", "data:map["];
    keys.into_iter().filter_map(|key| Some(text.find(key)? + key.len())).min()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_masked_wherever_a_secret_repeats_it() {
        let secret = json!({
            "metadata": {
                "annotations": {
                    "kubectl.kubernetes.io/last-applied-configuration": "old-value",
                    "another.tool/copy": "{\"stringData\":{\"a\":\"old-value\"}}",
                    "yaml": "kind: Secret\nstringData:\n  a: b\n",
                    "indented": "key: |\n  first of two\n  second of two\n",
                    "token": "is correct-horse",
                    "auth-0": STANDARD.encode("me:correct-horse@db"),
                    "auth-1": STANDARD.encode("you:correct-horse"),
                    "auth-2": STANDARD.encode("they:correct-horse!"),
                    "dsn": "db://me:p%40ss%20w%2Frd@db",
                    "lenient": "db://me:p%40ss%20w/rd@db",
                    "query": "?password=p%40ss+w%2Frd",
                    "escaped": r#"{"password":"p\u0040ss w\/rd"}"#,
                    "reconcile.external-secrets.io/data-hash": "3cb4e732",
                    "checksum/config": "3cb4e732",
                    "banzaicloud.com/last-applied": "UEsDBBQ",
                    "vault.hashicorp.com/role": "ads",
                    "team": "ads",
                },
                "labels": {"short": "ad", "sent": "Y29ycmVjdC1ob3JzZQ", "team": "ads"},
            },
            "data": {"a": STANDARD.encode("correct-horse"), "c": STANDARD.encode("first of two\nsecond of two")},
            "stringData": {"b": "ad", "d": "p@ss w/rd"},
        });
        let masker = Masker::default();
        let masked = masker.object(&Object::from_json(secret.to_string(), false), true).value();
        let all = NOTE_FIELDS.into_iter().chain(VALUE_FIELDS).flat_map(|field| members(&masked, field));
        assert_eq!(
            all.map(|(_, value)| value).filter(|value| *value != MASK).collect::<Vec<_>>(),
            ["ads"; 3]
        );

        let error = "bad correct-horse in {\"kind\":\"Secret\",\"data\":{\"new\":\"eA==\"}}";
        assert_eq!(masker.message(error), "bad *** in {\"kind\":\"Secret\",\"data\": ***");
    }
}
