//! Which item of a list's old version is which of its new one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use kube_informer_model::Shape;
use kube_informer_model::list_key::{self, name_of};
use serde_json::Value;
use similar::{Algorithm, DiffOp, DiffTag};

use super::shown::Cursor;

/// Of an item's unchanged fields, this many are shown.
const MOST_CONTEXT: usize = 8;

pub(crate) struct Pairing<'a> {
    /// Without keys, only the items that differ.
    pub(crate) pairs: Vec<Pair<'a>>,
    pub(crate) is_reordered: bool,
}

pub(crate) struct Pair<'a> {
    /// Each with its position.
    pub(crate) old: Option<(usize, &'a Value)>,
    pub(crate) new: Option<(usize, &'a Value)>,
    /// The field that tells a reader which item this is.
    pub(crate) key: Option<&'a str>,
    /// What a path calls it. Empty if it has only a position.
    pub(crate) name: String,
}

impl Pair<'_> {
    pub(crate) fn position(&self) -> usize {
        self.new.or(self.old).map_or(0, |(position, _)| position)
    }

    /// What tells a reader which item this is, if it has no key: those of its shown fields that have not changed.
    pub(crate) fn context(&self, at: &Cursor<'_>, depth: usize) -> Vec<(String, Value)> {
        let (None, Some((_, Value::Object(old))), Some((_, Value::Object(new)))) =
            (self.key, self.old, self.new)
        else {
            return Vec::new();
        };
        let unchanged = new.iter().filter(|(name, value)| old.get(*name) == Some(value));
        let shown = unchanged.filter_map(|(name, value)| {
            Some((name.clone(), at.field(name).filter(Cursor::in_focus)?.pruned(value, depth + 1)))
        });
        let mut context: Vec<(String, Value)> = shown.collect();
        context.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        context.truncate(MOST_CONTEXT);
        context
    }
}

/// By the type's own keys where it has them, else by a field that looks like one, else by content.
pub(crate) fn pair<'a>(old: &'a [Value], new: &'a [Value], shape: &'a Shape) -> Pairing<'a> {
    let declared = |item: &Value| {
        let values = shape.list_keys().iter().map(|key| name_of(item, Some(key)));
        values.collect::<Vec<String>>().join("/")
    };
    let is_unique =
        |list: &[Value]| list.iter().map(declared).collect::<HashSet<String>>().len() == list.len();
    let first_declared = shape.list_keys().first().filter(|_| is_unique(old) && is_unique(new));
    let guessed = list_key::find(old, new);
    let identity = |item: &Value| match (first_declared, guessed) {
        (Some(_), _) => declared(item),
        (None, Some(_)) => name_of(item, guessed),
        (None, None) => item.to_string(),
    };
    let [old_ids, new_ids] = [old, new].map(|list| list.iter().map(identity).collect::<Vec<String>>());
    let (positions, is_reordered) = match first_declared.is_some() || guessed.is_some() {
        true => by_identity(&old_ids, &new_ids),
        false => (by_content(&old_ids, &new_ids), false),
    };
    let pair = |(from, to): Positions| {
        let (old, new) = (from.map(|at| (at, &old[at])), to.map(|at| (at, &new[at])));
        let item = new.or(old).map_or(&Value::Null, |(_, item)| item);
        // People know a port or a volume mount by its name, unless that is what changed.
        let familiar = guessed.filter(|key| old.is_none_or(|(_, old)| old[key] == item[key]));
        let name = match (familiar, first_declared) {
            (None, Some(_)) => declared(item),
            _ => name_of(item, familiar),
        };
        Pair { old, new, key: familiar.or(first_declared.map(String::as_str)), name }
    };
    Pairing { pairs: positions.into_iter().map(pair).collect(), is_reordered }
}

type Positions = (Option<usize>, Option<usize>);

fn by_identity(old: &[String], new: &[String]) -> (Vec<Positions>, bool) {
    let mut unmatched: HashMap<&String, usize> = old.iter().zip(0..).collect();
    let matched: Vec<Positions> =
        new.iter().zip(0..).map(|(id, to)| (unmatched.remove(id), Some(to))).collect();
    let is_reordered = !matched.iter().filter_map(|(from, _)| *from).is_sorted();
    let removed = unmatched.into_values().collect::<BTreeSet<usize>>().into_iter();
    (removed.map(|from| (Some(from), None)).chain(matched).collect(), is_reordered)
}

fn by_content(old: &[String], new: &[String]) -> Vec<Positions> {
    let mut pairs: Vec<Positions> = Vec::new();
    for edit in edits(old, new).into_iter().filter(|edit| edit.tag() != DiffTag::Equal) {
        let (from, to) = (edit.old_range(), edit.new_range());
        if from.len() == to.len() {
            pairs.extend(from.map(Some).zip(to.map(Some)));
        } else {
            pairs.extend(from.map(|from| (Some(from), None)).chain(to.map(|to| (None, Some(to)))));
        }
    }
    pairs
}

/// Past the deadline the edits are still right, only not the fewest.
pub(crate) fn edits<T: std::hash::Hash + Ord>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        old,
        new,
        Some(Instant::now() + Duration::from_secs(1)),
    )
}

#[test]
fn a_known_kind_pairs_by_its_own_keys() {
    let ports = |ports: [(&str, &str); 2]| {
        ports.map(|(name, protocol)| serde_json::json!({"name": name, "port": 53, "protocol": protocol}))
    };
    let (old, new) = (ports([("a", "TCP"), ("b", "UDP")]), ports([("a", "TCP"), ("c", "UDP")]));
    let names =
        |shape: &Shape| Vec::from_iter(pair(&old, &new, shape).pairs.into_iter().map(|pair| pair.name));
    assert_eq!(names(Shape::builtin("v1", "Service").unwrap().under("spec").under("ports")), ["a", "53/UDP"]);
    assert_eq!(names(&Shape::default()), ["b", "a", "c"]);
}
