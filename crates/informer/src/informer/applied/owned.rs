//! The fields of a child that our last apply has set, and that nobody has changed since.
//!
//! `managedFields` tells them. Wherever that leaves a doubt, the field counts as changed, which costs a request and never
//! a repair.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::set::{Set, Text};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    BuiltIn,
    Secret,
    Custom,
}

/// The names are short, since a store keeps this as JSON.
#[derive(Deserialize, Serialize)]
pub(super) enum Owned<'a> {
    #[serde(rename = "w")]
    Whole,
    /// Of a custom resource whose content the informer does not get. It is whole, unless it is a map with fields.
    #[serde(rename = "u")]
    Unseen,
    /// A Secret's value, by its hash.
    #[serde(rename = "h")]
    Hashed(u64),
    /// It is another manager's, or nothing is known.
    #[serde(rename = "n")]
    Nothing,
    #[serde(rename = "f")]
    Fields(#[serde(borrow)] Fields<'a>),
    /// Each with its key in JSON. They are in the child's order, or where that is not known, in the order of their keys.
    #[serde(rename = "i")]
    Items {
        #[serde(rename = "o")]
        is_ordered: bool,
        #[serde(borrow, rename = "i")]
        items: Vec<(Text<'a>, Owned<'a>)>,
    },
}

/// Sorted by name.
type Fields<'a> = Vec<(Text<'a>, Owned<'a>)>;

/// One place in an object, and in the sets of its managers.
struct Place<'a> {
    ours: &'a Set<'a>,
    others: Vec<&'a Set<'a>>,
    actual: &'a Value,
}

fn position_of(fields: &Fields<'_>, name: &str) -> Option<usize> {
    fields.binary_search_by(|(known, _)| (*known.0).cmp(name)).ok()
}

/// What tells an item from the others in a list whose keys are like this one, as text.
fn identity(item: &Value, like: &Value) -> String {
    match like.as_object() {
        Some(names) => Value::from_iter(names.keys().map(|name| item[name].clone())).to_string(),
        None => item.to_string(),
    }
}

impl<'a> Place<'a> {
    fn child(&self, (step, ours): (&str, &'a Set<'a>), actual: &'a Value) -> Self {
        Self { ours, others: self.others.iter().filter_map(|set| set.get(step)).collect(), actual }
    }

    fn owned(&self, kind: Kind) -> Owned<'a> {
        match self.ours {
            ours if ours.is_leaf() => self.leaf(kind),
            ours if ours.is_list() => self.items(kind),
            _ => self.fields(kind),
        }
    }

    /// In a custom resource, a map's value that has lost all its fields to others looks like one that is owned whole.
    fn leaf(&self, kind: Kind) -> Owned<'a> {
        let is_shared = self.others.iter().any(|set| !set.is_leaf());
        match self.actual {
            _ if kind != Kind::Custom => Owned::Whole,
            Value::Null if !is_shared => Owned::Unseen,
            Value::Object(fields) if !is_shared => {
                sorted(fields.keys().map(|name| (Text(name.into()), Owned::Whole)).collect())
            }
            Value::Array(items) if is_shared || items.is_empty() => {
                Owned::Items { is_ordered: true, items: Vec::new() }
            }
            Value::Null | Value::Object(_) => Owned::Fields(Vec::new()),
            _ => Owned::Whole,
        }
    }

    fn fields(&self, kind: Kind) -> Owned<'a> {
        let ours = self.ours.children().filter_map(|child| {
            let name = child.0.strip_prefix("f:")?;
            Some((Text(name.into()), self.child(child, &self.actual[name]).owned(kind)))
        });
        // An empty list that we have applied is in our set only if it is atomic. So its absence says nothing, unless
        // another manager has it whole.
        let anothers = self.others.iter().flat_map(|set| set.children()).filter(|(_, set)| set.is_leaf());
        let anothers = anothers.filter_map(|(step, _)| step.strip_prefix("f:"));
        let may_be_a_list = |name: &&str| matches!(self.actual[*name], Value::Array(_) | Value::Null);
        sorted(
            ours.chain(anothers.filter(may_be_a_list).map(|name| (Text(name.into()), Owned::Nothing)))
                .collect(),
        )
    }

    fn items(&self, kind: Kind) -> Owned<'a> {
        let item = |child: (&'a str, &'a Set<'a>), actual: &'a Value| {
            (Text(child.0.get(2..).unwrap_or_default().into()), self.child(child, actual).owned(kind))
        };
        if self.ours.children().len() == 1 && self.actual.is_null() {
            return Owned::Items {
                is_ordered: true,
                items: self.ours.children().map(|it| item(it, self.actual)).collect(),
            };
        }
        let key_of = |child: (&'a str, &'a Set<'a>)| {
            Some((serde_json::from_str::<Value>(child.0.get(2..)?).ok()?, child))
        };
        let mut keys = Vec::from_iter(self.ours.children().filter_map(key_of));
        let Some(like) = keys.first().map(|(key, _)| key.clone()) else { return Owned::Nothing };
        let actual = self.actual.as_array().into_iter().flatten().enumerate();
        let positions: HashMap<String, usize> =
            actual.map(|(at, item)| (identity(item, &like), at)).collect();
        let position = |key: &Value| positions.get(&identity(key, &like)).copied();
        let is_ordered = keys.iter().all(|(key, _)| position(key).is_some());
        keys.sort_by_cached_key(|(key, _)| (position(key).filter(|_| is_ordered), identity(key, &like)));
        let items = keys
            .into_iter()
            .map(|(key, child)| item(child, position(&key).map_or(&Value::Null, |at| &self.actual[at])));
        Owned::Items { is_ordered, items: items.collect() }
    }
}

/// Of two with one name, the first counts.
fn sorted(mut fields: Fields<'_>) -> Owned<'_> {
    fields.sort_by(|(one, _), (other, _)| one.0.cmp(&other.0));
    fields.dedup_by(|(later, _), (first, _)| later.0 == first.0);
    Owned::Fields(fields)
}

impl<'a> Owned<'a> {
    /// Of a built-in kind, the object is needed only for a Secret, and for [an order](Set::has_an_order). It may be null.
    pub(super) fn of(ours: &'a Set<'a>, others: Vec<&'a Set<'a>>, object: &'a Value, kind: Kind) -> Self {
        let mut owned = Place { ours, others, actual: object }.owned(kind);
        if let (Kind::Secret, Self::Fields(fields)) = (kind, &mut owned)
            && let Some((_, Self::Fields(data))) = fields.iter_mut().find(|(name, _)| name.0 == "data")
        {
            for (name, owned) in data.iter_mut().filter(|(_, owned)| matches!(owned, Self::Whole)) {
                *owned = hash_of(&object["data"][&*name.0]).map_or(Self::Nothing, Self::Hashed);
            }
        }
        owned
    }

    /// Whether every field of a whole object is ours, but for those that no manager has.
    pub(super) fn has_object(&self, wanted: &Value) -> bool {
        let (Self::Fields(owned), Some(wanted)) = (self, wanted.as_object()) else { return false };
        let (Some(Self::Fields(owned_meta)), Some(Value::Object(meta))) =
            (position_of(owned, "metadata").map(|at| &owned[at].1), wanted.get("metadata"))
        else {
            return false;
        };
        has_fields(owned, wanted, &["apiVersion", "kind", "metadata"])
            && has_fields(owned_meta, meta, &["name", "namespace"])
    }

    fn has(&self, wanted: &Value) -> bool {
        match (self, wanted) {
            (Self::Whole, _) => true,
            (Self::Unseen, _) => wanted.as_object().is_none_or(Map::is_empty),
            (Self::Hashed(hash), _) => hash_of(wanted) == Some(*hash),
            (Self::Fields(owned), Value::Object(wanted)) => has_fields(owned, wanted, &[]),
            (Self::Items { is_ordered, items }, Value::Array(wanted)) if items.len() == wanted.len() => {
                let keys = items.iter().map(|(key, _)| serde_json::from_str(&key.0));
                let Ok(keys) = keys.collect::<Result<Vec<Value>, _>>() else { return false };
                let mut wanted: Vec<&Value> = wanted.iter().collect();
                if let Some(like) = keys.first().filter(|_| !is_ordered) {
                    wanted.sort_by_cached_key(|item| identity(item, like));
                }
                keys.iter()
                    .zip(items)
                    .zip(wanted)
                    .all(|((key, (_, owned)), item)| has_key(item, key) && owned.has(item))
            }
            _ => false,
        }
    }
}

fn has_fields(owned: &Fields<'_>, wanted: &Map<String, Value>, but: &[&str]) -> bool {
    wanted.iter().filter(|(name, _)| !but.contains(&name.as_str())).all(|(name, value)| {
        match position_of(owned, name) {
            Some(at) => owned[at].1.has(value),
            None => value.as_array().is_some_and(Vec::is_empty),
        }
    })
}

/// A key field that the item leaves out has its default, as a port's `protocol`.
fn has_key(item: &Value, key: &Value) -> bool {
    match key.as_object() {
        Some(fields) => fields.iter().all(|(name, value)| item.get(name).is_none_or(|given| given == value)),
        None => item == key,
    }
}

fn hash_of(base64: &Value) -> Option<u64> {
    base64.as_str().map(|text| xxh3_64(text.as_bytes()))
}
