//! Carries a function's changes over to the JSON that was sent, so that fields which its type lacks are kept.
//!
//! There are three forms of an object: as it was `sent`, as the type writes it `before` the function, and `after` it.
//! Only what differs between the last two is changed in the first.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use kube_informer_model::list_key;
use serde_json::Value;

/// In the search for one that tells the items of a list apart.
const MOST_FIELDS_COMPARED: usize = 16;

/// With `Null` for `before`, all of `after` is laid over `sent`.
pub(super) fn merge(sent: &Value, before: &Value, after: &Value) -> Value {
    match (sent, after) {
        // The second case only saves time: each level below would copy all those under it.
        _ if before == after || (before.is_null() && sent == after) => sent.clone(),
        (Value::Object(sent), Value::Object(after)) => {
            let is_removed =
                |name: &str| !before[name].is_null() && after.get(name).is_none_or(Value::is_null);
            let kept = sent.iter().filter(|(name, _)| !is_removed(name));
            let mut merged: serde_json::Map<String, Value> =
                kept.map(|(name, value)| (name.clone(), value.clone())).collect();
            for (name, value) in
                after.iter().filter(|(name, value)| !value.is_null() && before[name] != **value)
            {
                merged.insert(
                    name.clone(),
                    merge(sent.get(name).unwrap_or(&Value::Null), &before[name], value),
                );
            }
            Value::Object(merged)
        }
        (Value::Array(sent), Value::Array(after)) => merge_lists(sent, before.as_array(), after),
        _ => after.clone(),
    }
}

/// An item's unknown fields must follow it when the function inserts, removes or sorts.
fn merge_lists(sent: &[Value], before: Option<&Vec<Value>>, after: &[Value]) -> Value {
    let Some(before) = before else {
        let overlaid = |(item, origin): (&Value, Option<usize>)| {
            origin.map_or_else(|| item.clone(), |origin| merge(&sent[origin], &Value::Null, item))
        };
        return after.iter().zip(origins(sent, after)).map(overlaid).collect();
    };
    // The type itself may have sorted them, if it is a set.
    let mut in_sent = origins(sent, before);
    // It writes some items otherwise than they were sent, but adds and drops none.
    if sent.len() == before.len() {
        let taken: HashSet<usize> = in_sent.iter().flatten().copied().collect();
        let mut left = (0..sent.len()).filter(|place| !taken.contains(place));
        in_sent.iter_mut().filter(|origin| origin.is_none()).for_each(|origin| *origin = left.next());
    }
    let merged = |(item, origin): (&Value, Option<usize>)| {
        let earlier = origin.and_then(|origin| Some((&sent[in_sent[origin]?], &before[origin])));
        earlier.map_or_else(|| item.clone(), |(sent, before)| merge(sent, before, item))
    };
    after.iter().zip(origins(before, after)).map(merged).collect()
}

/// For each new item, the place of the old one that it comes from. The surest signs are tried first.
fn origins(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let mut pairs = Pairs { old, new, origins: vec![None; new.len()], is_taken: vec![false; old.len()] };
    pairs.pair_by(|place, item| format!("{place} {item}"));
    pairs.pair_by(|_, item| item.to_string());
    if let Some(key) = list_key::find(old, new) {
        pairs.pair_by(|_, item| list_key::name_of(item, Some(key)));
        // An item that has only been renamed.
        pairs.pair_by(|place, item| {
            let mut nameless = item.clone();
            nameless[key] = Value::Null;
            format!("{place} {nameless}")
        });
    } else if old.len() == new.len() {
        // As many are left on each side, so they are paired in their order.
        pairs.pair_by(|_, _| String::new());
    } else {
        let names: BTreeSet<&String> =
            old.iter().filter_map(Value::as_object).flat_map(|item| item.keys()).collect();
        for name in names.into_iter().take(MOST_FIELDS_COMPARED) {
            let tells_apart = |items: &[Value]| {
                let mut seen: HashSet<String> = HashSet::new();
                items.iter().all(|item| !item[name].is_null() && seen.insert(item[name].to_string()))
            };
            if tells_apart(old) && tells_apart(new) {
                pairs.pair_by(|_, item| item[name].to_string());
            }
        }
        pairs.pair_by(|place, _| place.to_string());
    }
    pairs.origins
}

struct Pairs<'a> {
    old: &'a [Value],
    new: &'a [Value],
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Pairs<'_> {
    /// Pairs those items that are still single and have the same sign.
    fn pair_by(&mut self, sign: impl Fn(usize, &Value) -> String) {
        let mut single: HashMap<String, VecDeque<usize>> = HashMap::new();
        for (place, item) in self.old.iter().enumerate().filter(|(place, _)| !self.is_taken[*place]) {
            single.entry(sign(place, item)).or_default().push_back(place);
        }
        for (place, item) in self.new.iter().enumerate() {
            if self.origins[place].is_none()
                && let Some(origin) = single.get_mut(&sign(place, item)).and_then(VecDeque::pop_front)
            {
                self.origins[place] = Some(origin);
                self.is_taken[origin] = true;
            }
        }
    }
}
