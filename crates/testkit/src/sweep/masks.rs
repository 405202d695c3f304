//! Keeps the values of a run's Secrets out of what a sweep prints and saves, also where a controller has copied them.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::json::meta;

const MASK: &str = "***";
/// A shorter value turns up inside other words by chance.
const SHORTEST: usize = 8;

pub(super) struct Masks {
    /// Plain and in base64. The longest first, since one may hold another.
    values: Vec<String>,
}

impl Masks {
    /// A value that is a part of some object's name is no secret, and a mask would make the run hard to follow.
    pub(super) fn of<'a>(objects: impl Iterator<Item = &'a Value>) -> Self {
        let (mut names, mut values) = (BTreeSet::new(), BTreeSet::new());
        for object in objects {
            names.extend([meta(object, "name"), meta(object, "namespace")]);
            let data =
                object["data"].as_object().filter(|_| object["kind"] == "Secret").into_iter().flatten();
            for encoded in data.filter_map(|(_, value)| value.as_str()) {
                let plain = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                let plain = plain.as_deref().unwrap_or_default().trim();
                // As it stands in a message, or in JSON within a text.
                let quoted = Value::from(plain).to_string();
                values.extend([encoded, plain, &quoted[1..quoted.len() - 1]].map(str::to_owned));
            }
        }
        values.retain(|value| value.len() >= SHORTEST && !names.iter().any(|name| name.contains(value)));
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { values }
    }

    /// Says whether it had one.
    pub(super) fn mask_text(&self, text: &mut String) -> bool {
        let mut has_masked = false;
        for value in &self.values {
            if text.contains(value) {
                (*text, has_masked) = (text.replace(value, MASK), true);
            }
        }
        has_masked
    }

    /// Says whether it had one.
    pub(super) fn mask_object(&self, object: &mut Value) -> bool {
        let is_secret = object["kind"] == "Secret";
        if is_secret {
            let data = object.get_mut("data").and_then(Value::as_object_mut);
            data.into_iter().flatten().for_each(|(_, value)| *value = MASK.into());
            let copy =
                object.pointer_mut("/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration");
            copy.into_iter().for_each(|copy| *copy = MASK.into());
        }
        self.mask_value(object) || is_secret
    }

    fn mask_value(&self, value: &mut Value) -> bool {
        let below: Vec<&mut Value> = match value {
            Value::String(text) => return self.mask_text(text),
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields.values_mut().collect(),
            _ => return false,
        };
        below.into_iter().map(|value| self.mask_value(value)).filter(|has_masked| *has_masked).count() > 0
    }
}
