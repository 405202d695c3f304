//! Keeps the values of the Secrets of all its runs out of what a sweep prints and saves, also where a controller has copied them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::state::LONGEST_VALUE;
use crate::json::meta;

const MASK: &str = "***";
/// A shorter value turns up inside other words by chance.
const SHORTEST: usize = 8;

#[derive(Default)]
pub(super) struct Masks {
    /// Plain and in base64. The longest first, since one may hold another.
    values: BTreeSet<(Reverse<usize>, String)>,
    /// A value that is also an object's name is no secret, and a mask would make the run hard to follow.
    names: BTreeSet<String>,
}

impl Masks {
    pub(super) fn learn(&mut self, object: &Value) {
        self.names.extend(["name", "namespace"].map(|field| meta(object, field).to_owned()));
        let data = object["data"].as_object().filter(|_| object["kind"] == "Secret").into_iter().flatten();
        for encoded in data.filter_map(|(_, value)| value.as_str()) {
            let plain = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let plain = plain.as_deref().unwrap_or_default().trim();
            // As it stands in a message, or in JSON within a text.
            let quoted = Value::from(plain).to_string();
            let forms = [encoded, plain, &quoted[1..quoted.len() - 1]].into_iter();
            self.values
                .extend(forms.filter(|it| it.len() >= SHORTEST).map(|it| (Reverse(it.len()), it.to_owned())));
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|(_, value)| value.as_str()).filter(|value| !self.names.contains(*value))
    }

    /// A report cuts a long text short, perhaps amid a value.
    pub(super) fn mask_report(&self, text: &mut String) {
        // These first, since a shorter value may stand within one.
        let is_cut = text.contains("...");
        for value in self.secrets().filter(|_| is_cut) {
            let beginnings =
                (SHORTEST..value.len().min(4 * LONGEST_VALUE)).rev().filter_map(|end| value.get(..end));
            beginnings.for_each(|it| *text = text.replace(&format!("{it}..."), MASK));
        }
        self.mask_text(text);
    }

    /// Whether some text differs between two versions only in what is masked.
    pub(super) fn hides_a_change(&self, old: &Value, new: &Value) -> bool {
        match (old, new) {
            (Value::Object(old), _) => old.iter().any(|(name, old)| self.hides_a_change(old, &new[name])),
            (Value::Array(old), _) => {
                old.iter().enumerate().any(|(at, old)| self.hides_a_change(old, &new[at]))
            }
            (Value::String(old), Value::String(new)) if old != new => {
                let (mut old, mut new) = (old.clone(), new.clone());
                self.mask_text(&mut old) && self.mask_text(&mut new) && old == new
            }
            _ => false,
        }
    }

    /// Says whether it had one.
    fn mask_text(&self, text: &mut String) -> bool {
        let mut has_masked = false;
        for value in self.secrets() {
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

#[test]
fn a_value_that_is_cut_short_is_masked_and_a_name_is_not() {
    let mut masks = Masks::default();
    let data = serde_json::json!({"a": STANDARD.encode("correct-horse-battery"), "b": STANDARD.encode("database"), "c": STANDARD.encode("rect-hor")});
    masks.learn(&serde_json::json!({"kind": "Secret", "metadata": {"name": "database"}, "data": data}));
    let mut text = "database has correct-horse-battery, and is correct-horse...".to_owned();
    masks.mask_report(&mut text);
    assert_eq!(text, "database has ***, and is ***");
    let copy = |text: &str| serde_json::json!({"data": [text]});
    assert!(masks.hides_a_change(&copy("is correct-horse-battery"), &copy("is rect-hor")));
    assert!(!masks.hides_a_change(&copy("is rect-hor"), &copy("was rect-hor")));
}
