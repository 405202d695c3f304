//! How a change of a masked value shows, although nothing of the value is kept.
//!
//! While both values are at hand they are compared, and the change notes the place. Where the earlier one is
//! gone, as in a state file, a new version of the object only says that they may differ.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{
    MASK,
    places::{behind_masks, leaves, mask_like, masked_texts, place},
};
use crate::timeline::{object::Object, pop::UNKNOWN_VALUES, shown::Cursor};

pub(crate) const AFTER: &str = "*** (after)";
const BEFORE: &str = "*** (before)";

/// An object with and without its masks. Both have the same keys.
pub(super) struct Version {
    pub(super) plain: Value,
    pub(super) masked: Value,
    /// The keys that are masked, as they were.
    pub(super) keys: Vec<String>,
}

impl Version {
    /// By path, what each mask stands for. That is a mask again if an earlier run has made it.
    fn hidden(&mut self) -> BTreeMap<String, Vec<String>> {
        let mut texts = Vec::new();
        leaves(&mut self.plain, &mut |_, leaf| {
            texts.push(leaf.as_str().map_or_else(|| leaf.to_string(), str::to_owned));
        });
        let (mut texts, mut hidden) = (texts.iter(), BTreeMap::<String, Vec<String>>::new());
        leaves(&mut self.masked, &mut |path, leaf| {
            let values =
                leaf.as_str().zip(texts.next()).and_then(|(masked, plain)| behind_masks(masked, plain));
            if let Some(values) = values {
                hidden.entry(path.to_owned()).or_default().extend(values.into_iter().map(str::to_owned));
            }
        });
        hidden
    }
}

/// The places whose masked values differ. The old version gets the masks of the new, as in [`mark_changed`].
pub(super) fn changed(old: &mut Version, new: &mut Version) -> Vec<String> {
    mask_like(&mut new.masked, &mut old.masked);
    let (before, mut places) = (old.hidden(), Vec::new());
    for (path, now) in new.hidden() {
        let Some(earlier) = before.get(&path) else { continue };
        let all_earlier: HashSet<&String> = earlier.iter().collect();
        for (position, (was, is)) in earlier.iter().zip(&now).enumerate() {
            let has_only_moved = earlier.len() != now.len() && all_earlier.contains(is);
            if was != is && !was.contains(MASK) && !is.contains(MASK) && !has_only_moved {
                places.push(place(&path, position));
            }
        }
    }
    if !old.keys.is_empty() && !new.keys.is_empty() && old.keys != new.keys {
        places.push(UNKNOWN_VALUES.to_owned());
    }
    places
}

/// Makes a masked value that changed differ between the two sides of a diff.
///
/// What the new side masks, the old one does: it may be the credential's last value, which this run never saw.
pub(crate) fn mark_changed(places: &[String], before: &mut Value, after: &mut Value) {
    mask_like(after, before);
    let places: HashSet<&String> = places.iter().collect();
    for (side, mark) in [(before, BEFORE), (after, AFTER)].into_iter().filter(|_| !places.is_empty()) {
        let mut counts = HashMap::<String, usize>::new();
        leaves(side, &mut |path, leaf| {
            let Some(text) = leaf.as_str().filter(|text| text.contains(MASK)) else { return };
            let (count, mut pieces) = (counts.entry(path.to_owned()).or_default(), text.split(MASK));
            let mut marked = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                marked.extend([if places.contains(&place(path, *count)) { mark } else { MASK }, piece]);
                *count += 1;
            }
            *leaf = marked.into();
        });
    }
}

/// How many changed values [`mark_changed`] has marked on a new side, but for those in its copy of itself.
pub(crate) fn marks(mut after: Value) -> usize {
    let texts = masked_texts(&mut after).into_iter().filter(|(path, _)| !path.contains("last-applied"));
    texts.flat_map(|(_, texts)| texts).map(|text| text.matches(AFTER).count()).sum()
}

/// Whether a value that an earlier run has masked can be another by now.
pub(crate) fn may_have_changed(earlier: &Object, now: &Object) -> bool {
    if !earlier.is_masked() || earlier.resource_version() == now.resource_version() {
        return false;
    }
    // The server counts the changes of a spec.
    let (mut was, is) = (earlier.value(), now.value());
    let generation = &is["metadata"]["generation"];
    let has_same_spec =
        earlier.uid() == now.uid() && generation.is_u64() && *generation == was["metadata"]["generation"];
    let is_vouched_for = |path: &String| path.starts_with("spec.") || path.contains("last-applied");
    let paths = masked_texts(&mut was);
    !has_same_spec || paths.is_empty() || !paths.keys().all(is_vouched_for)
}

/// Whether two objects differ at most in how much of them is masked.
pub(crate) fn are_alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, it)| other.get(key).is_some_and(|other| are_alike(it, other)))
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_alike(one, other))
        }
        (Value::String(one), Value::String(other)) => {
            one == other || behind_masks(one, other).is_some() || behind_masks(other, one).is_some()
        }
        _ => one == other,
    }
}

/// The places that the first and the last version mask, and the one between does not. They may hold new values.
pub(crate) fn returned(versions: [&Object; 3]) -> Vec<String> {
    let [first, between, last] = versions.map(|version| {
        let texts = masked_texts(&mut version.value()).into_iter();
        let places = texts.flat_map(|(path, texts)| {
            (0..texts.iter().map(|text| text.matches(MASK).count()).sum()).map(move |at| place(&path, at))
        });
        places.collect::<HashSet<String>>()
    });
    first.into_iter().filter(|place| last.contains(place) && !between.contains(place)).collect()
}

/// Whether a mask is among what the cursor shows of an object.
pub(crate) fn shows_a_mask(cursor: &Cursor<'_>, object: &Value) -> bool {
    cursor.finds_where(object, &|value| match value {
        Value::String(text) => text.contains(MASK),
        Value::Object(fields) => fields.keys().any(|key| key.contains(MASK)),
        _ => false,
    })
}
