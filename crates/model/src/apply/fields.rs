//! A set of fields, as a tree.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::shape::{Shape, key_step, spell};

/// The fields at and below one place in an object. No branch of it is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Fields {
    /// The place itself is in the set.
    pub(super) here: bool,
    below: BTreeMap<String, Self>,
}

static NONE: Fields = Fields { here: false, below: BTreeMap::new() };

impl Fields {
    /// One field, by the names that lead to it.
    pub(super) fn at(path: &[&str]) -> Self {
        path.iter().rev().fold(Self { here: true, ..Self::default() }, |inner, name| Self {
            here: false,
            below: BTreeMap::from([(format!("f:{name}"), inner)]),
        })
    }

    /// What a manager comes to own by applying this value: not a declared map or list, but only what is in it.
    pub(super) fn of(shape: &Shape, value: &Value) -> Self {
        let mut fields = Self { here: !shape.is_granular(value), ..Self::default() };
        for part in shape.parts(value) {
            let mut inner = Self::of(part.shape, part.value);
            inner.here |= !part.declared || part.value.as_object().is_some_and(Map::is_empty);
            // Items with one key count as one item, without parts.
            if fields.below.contains_key(&part.step) {
                inner.below.clear();
            }
            fields.put(part.step, inner);
        }
        fields
    }

    /// `None` if it is no `fieldsV1`.
    pub(super) fn parse(json: &Value) -> Option<Self> {
        let mut fields = Self::default();
        for (step, inner) in json.as_object()? {
            let step = match step.split_once(':') {
                None if step == "." => {
                    fields.here = true;
                    continue;
                }
                Some(("f" | "i", _)) => step.clone(),
                Some(("v", value)) => format!("v:{}", serde_json::from_str::<Value>(value).ok()?),
                Some(("k", keys)) => {
                    let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
                    key_step(keys.iter().map(|(key, value)| (key.as_str(), value)))
                }
                _ => return None,
            };
            let mut inner = Self::parse(inner)?;
            inner.here |= inner.below.is_empty();
            fields.put(step, inner);
        }
        Some(fields)
    }

    pub(super) fn to_json(&self) -> Value {
        let itself =
            (self.here && !self.below.is_empty()).then(|| (".".to_owned(), Value::Object(Map::new())));
        let below = self.below.iter().map(|(step, inner)| (step.clone(), inner.to_json()));
        Value::Object(itself.into_iter().chain(below).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.here && self.below.is_empty()
    }

    pub(super) fn has_any_below(&self) -> bool {
        !self.below.is_empty()
    }

    pub(super) fn get(&self, step: &str) -> &Self {
        self.below.get(step).unwrap_or(&NONE)
    }

    pub(super) fn put(&mut self, step: String, inner: Self) {
        if !inner.is_empty() {
            self.below.insert(step, inner);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.here |= other.here;
        for (step, inner) in &other.below {
            self.below.entry(step.clone()).or_default().add(inner);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.here &= !other.here;
        self.below.retain(|step, inner| {
            if let Some(other) = other.below.get(step) {
                inner.subtract(other);
            }
            !inner.is_empty()
        });
    }

    pub(super) fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self { here: self.here && other.here, ..Self::default() };
        for (step, inner) in &self.below {
            if let Some(other) = other.below.get(step) {
                shared.put(step.clone(), inner.shared_with(other));
            }
        }
        shared
    }

    /// Takes out a field and all that is below it.
    pub(super) fn cut(&mut self, path: &[&str]) {
        let Some((name, rest)) = path.split_first() else { return *self = Self::default() };
        if let Some((step, mut inner)) = self.below.remove_entry(&format!("f:{name}")) {
            inner.cut(rest);
            self.put(step, inner);
        }
    }

    /// Whoever owned a part of a value that a changed schema has made atomic owns all of it.
    pub(super) fn fit(&mut self, shape: &Shape) {
        if shape.is_atomic() && self.has_any_below() {
            *self = Self::at(&[]);
        }
        for (step, inner) in &mut self.below {
            inner.fit(step.strip_prefix("f:").map_or(shape.item(), |name| shape.under(name)));
        }
    }

    /// Each field, as a server's messages spell it.
    pub(super) fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.spell_into(&mut String::new(), &mut paths);
        paths
    }

    fn spell_into(&self, path: &mut String, paths: &mut Vec<String>) {
        paths.extend(self.here.then(|| path.clone()));
        let length = path.len();
        for (step, inner) in &self.below {
            path.push_str(&spell(step));
            inner.spell_into(path, paths);
            path.truncate(length);
        }
    }
}
