//! Masks the values of one object, each by its text and by the field that it stands in.
//!
//! What identifies an object is never masked: its type, name and uid, its owners, and its field managers.
//! Nor is a Secret's value where it is plainly a name, as `postgres` is in the image `postgres:16`. A mask there would
//! make the object useless, and tell the reader the password.

use serde_json::{Map, Value};

use super::{
    MASK,
    known::Known,
    names::{Hint, can_be_a_name, is_word, looks_random},
    text,
};

const IDENTITY: [&str; 9] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "ownerReferences",
];
/// The fields that have an image, or the name of a container or of another object.
const NAMES: [&str; 6] = ["image", "imageID", "name", "secretName", "serviceAccountName", "serviceName"];
/// The fields of a `secretKeyRef`, and of its like in custom resources.
const KEY_REF: [&str; 4] = ["name", "key", "namespace", "optional"];
/// Parts of the names of a Secret's annotations that hold a copy of it or of a value, or a digest to try guesses on.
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

pub(super) struct Walk<'a> {
    known: &'a Known,
    /// The object's name, which is printed in any case.
    name: String,
    pub(super) has_masked: bool,
    /// Some key of a map holds a credential. [`mask_keys`] sees to that.
    pub(super) has_met_a_key: bool,
    /// What it has masked and will surely be a credential in other places too.
    pub(super) learned: Vec<String>,
}

impl<'a> Walk<'a> {
    /// Masks the values, and leaves the keys and the order of everything as they are.
    pub(super) fn over(object: &mut Value, is_secret: bool, known: &'a Known) -> Self {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let mut walk = Self { known, name, has_masked: false, has_met_a_key: false, learned: Vec::new() };
        for (name, value) in object.as_object_mut().into_iter().flatten() {
            match (&**name, value) {
                ("apiVersion" | "kind", Value::String(_)) => {}
                ("metadata", Value::Object(metadata)) => walk.metadata(metadata, is_secret),
                ("data" | "stringData", values) if is_secret => walk.everything(values),
                (_, value) => walk.value(value, Hint::of(name)),
            }
        }
        walk
    }

    fn metadata(&mut self, metadata: &mut Map<String, Value>, is_secret: bool) {
        for (name, value) in metadata.iter_mut().filter(|(name, _)| !IDENTITY.contains(&name.as_str())) {
            if is_secret && name == "annotations" {
                let annotations = value.as_object_mut().into_iter().flatten();
                annotations.filter(|(name, _)| is_revealing(name)).for_each(|(_, it)| self.everything(it));
            }
            // Its keys only repeat what the object has.
            if name != "managedFields" {
                self.value(value, Hint::None);
            }
        }
    }

    fn everything(&mut self, value: &mut Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.values_mut().for_each(|it| self.everything(it)),
            Value::Array(items) => items.iter_mut().for_each(|it| self.everything(it)),
            _ => (*value, self.has_masked) = (MASK.into(), true),
        }
    }

    fn value(&mut self, value: &mut Value, hint: Hint) {
        match value {
            Value::String(text) => self.text(text, hint),
            Value::Number(number) => {
                let digits = number.to_string();
                let is_known = digits.len() >= 8 && !self.known.find(&digits).is_empty();
                if is_known || (hint == Hint::Password && digits.len() >= 4) {
                    self.everything(value);
                }
            }
            Value::Object(fields) => self.map(fields),
            Value::Array(items) => {
                // `["--password", "VALUE"]`
                let mut flag = Hint::None;
                for item in items {
                    let next = item.as_str().filter(|it| it.starts_with('-'));
                    let hint = if flag > hint && next.is_none() { flag } else { hint };
                    flag = next.filter(|it| !it.contains(['=', ' '])).map_or(Hint::None, Hint::of);
                    self.value(item, hint);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn map(&mut self, fields: &mut Map<String, Value>) {
        let text_of = |name: &str| fields.get(name).and_then(Value::as_str);
        // An env variable, a header or a Helm parameter.
        let named =
            fields.contains_key("value").then(|| text_of("name")).flatten().map_or(Hint::None, Hint::of);
        let is_secret = text_of("kind") == Some("Secret");
        // Elsewhere, a `key` may be the credential itself.
        let is_key_ref = fields.contains_key("name") && fields.keys().all(|it| KEY_REF.contains(&&**it));
        for (name, value) in fields {
            self.has_met_a_key |= masked_key(name, self.known).is_some();
            match &**name {
                "stringData" if value.is_object() && value.get("type").is_none_or(|it| it != "object") => {
                    self.everything(value)
                }
                "data" if is_secret => self.everything(value),
                "value" => self.value(value, named),
                _ if value.is_object() => self.value(value, Hint::None),
                _ if (is_key_ref || NAMES.contains(&&**name)) && self.is_only_a_name(value) => {}
                _ => self.value(value, Hint::of(name)),
            }
        }
    }

    fn is_only_a_name(&self, value: &Value) -> bool {
        let is_one_word =
            |text: &&str| text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_./:@".contains(&it));
        let text = value.as_str().filter(is_one_word);
        text.is_some_and(|text| text::credentials_but(text, self.known, &can_be_a_name).is_empty())
    }

    fn text(&mut self, text: &mut String, hint: Hint) {
        let is_own_name = |value: &str| can_be_a_name(value) && self.name.contains(value);
        let mut spans = text::credentials_but(text, self.known, &is_own_name);
        if hint.covers(text) {
            if spans.is_empty() {
                self.learn(text.trim(), hint);
            }
            spans = Vec::from_iter(Some(0..text.len()));
        }
        if !spans.is_empty() {
            spans.iter().for_each(|span| self.learn(&text[span.clone()], Hint::None));
            (*text, self.has_masked) = (text::replace(text, &spans), true);
        }
    }

    /// A mistake would spread, so a value that may be a name is not learned.
    fn learn(&mut self, value: &str, hint: Hint) {
        let is_sure = looks_random(value) || (hint == Hint::Password && !is_word(value));
        if is_sure && value.len() >= 8 && !value.contains(MASK) && self.known.find(value).is_empty() {
            self.learned.push(value.to_owned());
        }
    }
}

fn is_revealing(annotation: &str) -> bool {
    let name = annotation.to_ascii_lowercase().replace("hashicorp", "");
    REVEALING.iter().any(|part| name.contains(part))
}

/// A password such as `password` must not cost every object its keys, so only one that is no word counts.
fn masked_key(key: &str, known: &Known) -> Option<String> {
    let mut spans = known.find(key);
    spans.retain(|span| !is_word(&key[span.clone()]));
    spans.dedup_by(|later, earlier| later.start < earlier.end);
    (!spans.is_empty()).then(|| text::replace(key, &spans))
}

/// Masks the keys of maps, and adds them as they were to `hidden`.
pub(super) fn mask_keys(value: &mut Value, known: &Known, hidden: &mut Vec<String>) {
    rename_keys(value, &|key| masked_key(key, known), hidden);
}

/// The keys of `managedFields` quote the items of lists, as in `v:"ITEM"` and `k:{"name":"ITEM"}`.
pub(super) fn mask_managed_fields(object: &mut Value, known: &Known) {
    let rename = |key: &str| {
        let spans =
            if key.starts_with("f:") { return masked_key(key, known) } else { text::credentials(key, known) };
        (!spans.is_empty()).then(|| text::replace(key, &spans))
    };
    if let Some(entries) = object.pointer_mut("/metadata/managedFields") {
        rename_keys(entries, &rename, &mut Vec::new());
    }
}

fn rename_keys(value: &mut Value, rename: &dyn Fn(&str) -> Option<String>, hidden: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(|it| rename_keys(it, rename, hidden));
            let renamed =
                fields.keys().filter_map(|key| Some((key.clone(), rename(key).filter(|it| it != key)?)));
            for (number, (key, mut masked)) in renamed.collect::<Vec<_>>().into_iter().enumerate() {
                if fields.contains_key(&masked) {
                    masked = format!("{masked}#{}", number + 1);
                }
                let value = fields.remove(&key).unwrap_or_default();
                fields.insert(masked, value);
                hidden.push(key);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| rename_keys(it, rename, hidden)),
        _ => {}
    }
}
