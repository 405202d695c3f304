//! The fields of one manager, as `managedFields` gives them: a tree whose steps are `f:NAME` for a field, `k:{..}` for a
//! list's item by its key fields, and `v:VALUE` for an item of a set. It borrows from the server's bytes.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Borrowed, unless it had escapes.
#[derive(Default, Deserialize, Serialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// Sorted by step. It lacks the `.` that stands for a place itself, and the object's status, of which nothing is applied.
#[derive(Default)]
pub(super) struct Set<'a>(Vec<(Text<'a>, Set<'a>)>);

impl<'a> Set<'a> {
    pub(super) fn children(&self) -> impl ExactSizeIterator<Item = (&str, &Self)> {
        self.0.iter().map(|(step, set)| (&*step.0, set))
    }

    pub(super) fn get(&self, step: &str) -> Option<&Self> {
        let position = self.0.binary_search_by(|(known, _)| (*known.0).cmp(step)).ok()?;
        Some(&self.0[position].1)
    }

    /// It is owned whole.
    pub(super) fn is_leaf(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_list(&self) -> bool {
        self.children().next().is_some_and(|(step, _)| !step.starts_with("f:"))
    }

    /// Whether it has a list of several items anywhere. Only the object shows their order.
    pub(super) fn has_an_order(&self) -> bool {
        (self.is_list() && self.0.len() > 1) || self.children().any(|(_, set)| set.has_an_order())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Set<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        SetVisitor { is_root: true }.deserialize(from)
    }
}

struct SetVisitor {
    is_root: bool,
}

impl<'de> DeserializeSeed<'de> for SetVisitor {
    type Value = Set<'de>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Set<'de>, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for SetVisitor {
    type Value = Set<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a set of fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Set<'de>, A::Error> {
        let mut children = Vec::new();
        while let Some(step) = entries.next_key::<Text<'de>>()? {
            if step.0 == "." || (self.is_root && step.0 == "f:status") {
                entries.next_value::<IgnoredAny>()?;
            } else {
                children.push((step, entries.next_value_seed(Self { is_root: false })?));
            }
        }
        children.sort_unstable_by(|(one, _), (other, _)| one.0.cmp(&other.0));
        Ok(Set(children))
    }
}
