//! The fields of a child that our last apply has set, and that nobody has changed since.
//!
//! `managedFields` gives them as a tree whose keys are `f:NAME` for a field, `k:{..}` for a list's item by its key
//! fields, and `v:VALUE` for an item of a set. A leaf is owned whole. Wherever that leaves a doubt, the field counts as
//! changed, which costs a request and never a repair.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    BuiltIn,
    Secret,
    Custom,
}

/// The names are short, since a store keeps this as JSON.
#[derive(Deserialize, Serialize)]
pub(super) enum Owned {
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
    Fields(BTreeMap<String, Owned>),
    /// Each with its key. They are in the child's order, or where that is not known, in the order of their keys.
    #[serde(rename = "i")]
    Items { is_ordered: bool, items: Vec<(Value, Owned)> },
}

/// One place in an object, and in the sets of its managers.
struct Place<'a> {
    ours: &'a Value,
    others: Vec<&'a Value>,
    actual: &'a Value,
}

fn children(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.as_object().into_iter().flatten().filter(|(step, _)| *step != ".")
}

/// What tells an item from the others in a list whose keys are like this one, as text.
fn identity(item: &Value, like: &Value) -> String {
    match like.as_object() {
        Some(names) => Value::from_iter(names.keys().map(|name| item[name].clone())).to_string(),
        None => item.to_string(),
    }
}

impl<'a> Place<'a> {
    fn child(&self, step: &str, actual: &'a Value) -> Self {
        let others = self.others.iter().filter_map(|set| set.get(step)).collect();
        Self { ours: &self.ours[step], others, actual }
    }

    fn owned(&self, kind: Kind) -> Owned {
        match children(self.ours).next() {
            None => self.leaf(kind),
            Some((step, _)) if step.starts_with("f:") => self.fields(kind),
            Some(_) => self.items(kind),
        }
    }

    /// In a custom resource, a map's value that has lost all its fields to others looks like one that is owned whole.
    fn leaf(&self, kind: Kind) -> Owned {
        let is_shared = self.others.iter().any(|set| children(set).next().is_some());
        match self.actual {
            _ if kind != Kind::Custom => Owned::Whole,
            Value::Null if !is_shared => Owned::Unseen,
            Value::Object(fields) if !is_shared => {
                Owned::Fields(fields.keys().map(|name| (name.clone(), Owned::Whole)).collect())
            }
            Value::Array(items) if is_shared || items.is_empty() => {
                Owned::Items { is_ordered: true, items: Vec::new() }
            }
            Value::Null | Value::Object(_) => Owned::Fields(BTreeMap::new()),
            _ => Owned::Whole,
        }
    }

    fn fields(&self, kind: Kind) -> Owned {
        let name_of = |step: &'a String| step.strip_prefix("f:");
        // An empty list that we have applied is in our set only if it is atomic. So its absence says nothing, unless
        // another manager has it whole.
        let anothers = self.others.iter().flat_map(|set| children(set));
        let anothers =
            anothers.filter(|(_, set)| children(set).next().is_none()).filter_map(|(step, _)| name_of(step));
        let may_be_a_list = |name: &&str| matches!(self.actual[*name], Value::Array(_) | Value::Null);
        let anothers = anothers.filter(may_be_a_list).map(|name| (name.to_owned(), Owned::Nothing));
        let ours = children(self.ours).filter_map(|(step, _)| {
            let name = name_of(step)?;
            Some((name.to_owned(), self.child(step, &self.actual[name]).owned(kind)))
        });
        let mut fields: BTreeMap<String, Owned> = anothers.collect();
        fields.extend(ours);
        Owned::Fields(fields)
    }

    fn items(&self, kind: Kind) -> Owned {
        let key_of = |step: &'a String| Some((serde_json::from_str::<Value>(step.get(2..)?).ok()?, step));
        let mut keys: Vec<(Value, &String)> =
            children(self.ours).filter_map(|(step, _)| key_of(step)).collect();
        let Some(like) = keys.first().map(|(key, _)| key.clone()) else { return Owned::Nothing };
        let actual = self.actual.as_array().into_iter().flatten().enumerate();
        let positions: HashMap<String, usize> =
            actual.map(|(at, item)| (identity(item, &like), at)).collect();
        let position = |key: &Value| positions.get(&identity(key, &like)).copied();
        let is_ordered = keys.iter().all(|(key, _)| position(key).is_some());
        keys.sort_by_cached_key(|(key, _)| (position(key).filter(|_| is_ordered), identity(key, &like)));
        let items = keys.into_iter().map(|(key, step)| {
            let owned =
                self.child(step, position(&key).map_or(&Value::Null, |at| &self.actual[at])).owned(kind);
            (key, owned)
        });
        Owned::Items { is_ordered, items: items.collect() }
    }
}

impl Owned {
    /// From an object with its `managedFields`.
    pub(super) fn of(object: &Value, kind: Kind, is_our_manager: impl Fn(&str) -> bool) -> Self {
        let is_ours = |entry: &&Value| {
            entry["operation"] == "Apply"
                && entry["subresource"].as_str().is_none_or(str::is_empty)
                && entry["manager"].as_str().is_some_and(&is_our_manager)
        };
        let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        let (ours, others): (Vec<&Value>, Vec<&Value>) = entries.partition(is_ours);
        let [ours] = ours[..] else { return Self::Nothing };
        let others = others.iter().map(|entry| &entry["fieldsV1"]).collect();
        let mut owned = Place { ours: &ours["fieldsV1"], others, actual: object }.owned(kind);
        if let (Kind::Secret, Self::Fields(fields)) = (kind, &mut owned)
            && let Some(Self::Fields(data)) = fields.get_mut("data")
        {
            for (name, owned) in data.iter_mut().filter(|(_, owned)| matches!(owned, Self::Whole)) {
                *owned = hash_of(&object["data"][name]).map_or(Self::Nothing, Self::Hashed);
            }
        }
        owned
    }

    /// Whether every field of a whole object is ours, but for those that no manager has.
    pub(super) fn has_object(&self, wanted: &Value) -> bool {
        let (Self::Fields(owned), Some(wanted)) = (self, wanted.as_object()) else { return false };
        let (Some(Self::Fields(owned_meta)), Some(Value::Object(meta))) =
            (owned.get("metadata"), wanted.get("metadata"))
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
                let mut wanted: Vec<&Value> = wanted.iter().collect();
                if let Some((like, _)) = items.first().filter(|_| !is_ordered) {
                    wanted.sort_by_cached_key(|item| identity(item, like));
                }
                items.iter().zip(wanted).all(|((key, owned), item)| has_key(item, key) && owned.has(item))
            }
            _ => false,
        }
    }
}

fn has_fields(owned: &BTreeMap<String, Owned>, wanted: &Map<String, Value>, but: &[&str]) -> bool {
    wanted.iter().filter(|(name, _)| !but.contains(&name.as_str())).all(|(name, value)| {
        match owned.get(name) {
            Some(owned) => owned.has(value),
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
