//! Which fields are shown.

use kube_informer_model::list_key::{self, name_of};
use serde_json::Value;

use super::object::MASK;
use crate::field_path::FieldPath;

/// Below this a value is not taken apart, or paths and indentation alone would grow with the square of the depth.
pub(crate) const DEEPEST: usize = 40;

const NOISE: [&str; 8] = [
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.annotations[kubectl.kubernetes.io/last-applied-configuration]",
    "metadata.annotations[control-plane.alpha.kubernetes.io/leader]",
    "metadata.annotations[endpoints.kubernetes.io/last-change-trigger-time]",
    "status.conditions.lastHeartbeatTime",
    "status.conditions.lastProbeTime",
    "spec.renewTime",
];

#[derive(Default)]
pub(crate) struct ShownFields {
    focus: Vec<FieldPath>,
    ignore: Vec<FieldPath>,
}

impl ShownFields {
    pub(crate) fn new(focus: &[FieldPath], ignore: &[FieldPath], noise: bool, managed_fields: bool) -> Self {
        let hidden =
            NOISE.into_iter().filter(|_| !noise).chain((!managed_fields).then_some("metadata.managedFields"));
        let hidden = hidden.filter_map(|path| path.parse::<FieldPath>().ok());
        // Noise that a focus names is what the user came for.
        let hidden =
            hidden.filter(|path| !focus.iter().any(|it| path.0.last().is_some_and(|end| it.0.contains(end))));
        Self { focus: focus.to_vec(), ignore: hidden.chain(ignore.iter().cloned()).collect() }
    }

    pub(crate) fn root(&self) -> Cursor<'_> {
        fn rests(paths: &[FieldPath]) -> Vec<&[String]> {
            paths.iter().map(|path| &path.0[..]).collect()
        }
        Cursor { focus: (!self.focus.is_empty()).then(|| rests(&self.focus)), ignore: rests(&self.ignore) }
    }
}

/// A place in an object, as what is left of each path there.
pub(crate) struct Cursor<'a> {
    /// `None` once everything below is in focus.
    focus: Option<Vec<&'a [String]>>,
    ignore: Vec<&'a [String]>,
}

impl<'a> Cursor<'a> {
    /// The cursor for a field, or `None` if the field is hidden.
    pub(crate) fn field(&self, name: &str) -> Option<Self> {
        self.step(&[name], false)
    }

    /// The cursor for a list item, or `None` if the item is hidden.
    pub(crate) fn item(&self, position: usize, name: &str) -> Option<Self> {
        self.step(&[&position.to_string(), name], true)
    }

    pub(crate) fn in_focus(&self) -> bool {
        self.focus.is_none()
    }

    /// A value that is in focus, without what is ignored inside it.
    pub(crate) fn pruned(&self, value: &Value, depth: usize) -> Value {
        match value {
            _ if self.ignore.is_empty() || depth > DEEPEST => value.clone(),
            Value::Object(fields) => fields
                .iter()
                .filter_map(|(name, it)| Some((name, self.field(name)?.pruned(it, depth + 1))))
                .collect(),
            Value::Array(items) => {
                self.items(items).map(|(cursor, item)| cursor.pruned(item, depth + 1)).collect()
            }
            _ => value.clone(),
        }
    }

    /// Whether anything of the value is in focus.
    pub(crate) fn finds(&self, value: &Value) -> bool {
        self.finds_where(value, &|_| true)
    }

    /// Whether anything of the value that is in focus is also `wanted`.
    pub(crate) fn finds_where(&self, value: &Value, wanted: &dyn Fn(&Value) -> bool) -> bool {
        match value {
            _ if self.in_focus() && wanted(value) => true,
            Value::Object(fields) => {
                fields.iter().any(|(name, it)| self.field(name).is_some_and(|at| at.finds_where(it, wanted)))
            }
            Value::Array(items) => self.items(items).any(|(cursor, item)| cursor.finds_where(item, wanted)),
            _ => false,
        }
    }

    fn items<'v>(&self, items: &'v [Value]) -> impl Iterator<Item = (Self, &'v Value)> {
        let key = list_key::find(items, &[]);
        items
            .iter()
            .enumerate()
            .filter_map(move |(at, item)| Some((self.item(at, &name_of(item, key))?, item)))
    }

    fn step(&self, names: &[&str], optional: bool) -> Option<Self> {
        let advance = |paths: &[&'a [String]], takes_any: bool| {
            let matching =
                paths.iter().filter(|path| takes_any || path[0] == "*" || names.contains(&&*path[0]));
            matching
                .map(|path| &path[1..])
                .chain(paths.iter().copied().filter(|_| optional))
                .collect::<Vec<_>>()
        };
        let arrived = |paths: &Vec<&[String]>| paths.iter().any(|path| path.is_empty());
        let ignore = advance(&self.ignore, false);
        // A name that is masked may be the one in focus.
        let is_masked = names.iter().any(|name| name.contains(MASK));
        let focus =
            self.focus.as_deref().map(|paths| advance(paths, is_masked)).filter(|paths| !arrived(paths));
        (!arrived(&ignore) && !focus.as_ref().is_some_and(Vec::is_empty)).then_some(Self { focus, ignore })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_of_noise_parses() {
        assert_eq!(ShownFields::new(&[], &[], false, true).ignore.len(), NOISE.len());
    }
}
