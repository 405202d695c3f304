//! The fields in which two values differ.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fields::Fields;
use crate::shape::Shape;

#[derive(Default)]
pub(super) struct Difference {
    /// Added, or given another value.
    pub(super) written: Fields,
    pub(super) removed: Fields,
}

impl Difference {
    pub(super) fn between(shape: &Shape, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut pairs: BTreeMap<String, (&Shape, [Vec<&Value>; 2])> = BTreeMap::new();
        for (side, value) in [old, new].into_iter().enumerate() {
            for part in value.map(|value| shape.parts(value)).unwrap_or_default() {
                pairs.entry(part.step).or_insert((part.shape, Default::default())).1[side].push(part.value);
            }
        }
        let is_whole = |value: &Value| !value.is_null() && !shape.is_granular(value);
        let mut difference = Self::default();
        match (old, new) {
            (None, _) => difference.written.here = new.is_some(),
            (_, None) => difference.removed.here = true,
            (Some(old), Some(new)) if pairs.is_empty() => difference.written.here = old != new,
            (Some(old), Some(new)) => difference.written.here = is_whole(old) || is_whole(new),
        }
        for (step, (shape, [old, new])) in pairs {
            let inner = Self::between_items(shape, &old, &new);
            difference.written.put(step.clone(), inner.written);
            difference.removed.put(step, inner.removed);
        }
        difference
    }

    /// Several items with one key are one value without parts, and are not the item that had that key alone.
    fn between_items(shape: &Shape, old: &[&Value], new: &[&Value]) -> Self {
        let [only_old, only_new] =
            [old, new].map(|items| items.first().copied().filter(|_| items.len() == 1));
        let mut difference = Self::between(shape, only_old, only_new);
        difference.written.here |= new.len() > 1 && old != new;
        difference.removed.here |= old.len() > 1 && new.len() <= 1;
        difference
    }
}
