//! Strategic merge patches: merge patches that can also merge lists, and that have `$` directives.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Map, Value};

use crate::shape::{Shape, Strategy};

const PATCH: &str = "$patch";
const RETAIN: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE: &str = "$deleteFromPrimitiveList/";

/// Why a patch cannot be applied.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    /// A directive has a value of the wrong form. A server calls this a bad request.
    #[error("{0}")]
    Malformed(String),
    /// The patch does not fit the list that it is for. A server calls this an internal error.
    #[error("{0}")]
    Unfit(String),
}

type Fields = Map<String, Value>;

/// Applies a patch to an object of this shape.
pub fn patch(shape: &Shape, mut target: Fields, mut patch: Fields) -> Result<Fields, PatchError> {
    match patch.remove(PATCH) {
        None => {}
        Some(how) if how == "replace" => return Ok(verbatim_fields(patch)),
        Some(how) if how == "delete" => return Ok(Fields::new()),
        Some(how) => return Err(unknown(&how)),
    }
    if let Some(kept) = patch.remove(RETAIN) {
        retain(&mut target, &patch, &list(RETAIN, kept)?)?;
    }
    let (mut orders, mut deletions, mut changes) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (name, value) in patch {
        if let Some(field) = name.strip_prefix(ORDER) {
            orders.insert(field.to_owned(), list(&name, value)?);
        } else if let Some(field) = name.strip_prefix(DELETE) {
            deletions.push((field.to_owned(), list(&name, value)?));
        } else {
            changes.push((name, value));
        }
    }
    for (name, change) in changes {
        let order = orders.remove(&name);
        let is_empty = |list: &Value| list.as_array().is_some_and(Vec::is_empty);
        // A real server cannot tell what kind of items it is to order.
        if order.is_some() && is_empty(&change) && target.get(&name).is_none_or(is_empty) {
            return Err(PatchError::Unfit(format!("{ORDER}{name} orders a list that has no items")));
        }
        if let Some(value) = patch_field(shape, &name, target.remove(&name), change, order)? {
            target.insert(name, value);
        }
    }
    for (name, order) in orders {
        if let Some(Value::Array(items)) = target.get_mut(&name) {
            let key = Key(merge_key(shape, &name).unwrap_or_default());
            *items = key.arrange(std::mem::take(items), &order, None)?;
        }
    }
    for (name, unwanted) in deletions {
        let unwanted: HashSet<String> = unwanted.iter().map(Value::to_string).collect();
        if let Some(Value::Array(items)) = target.get_mut(&name) {
            items.retain(|item| !unwanted.contains(&item.to_string()));
            if items.is_empty() {
                target.remove(&name);
            }
        }
    }
    Ok(target)
}

fn merge_key<'a>(shape: &'a Shape, name: &str) -> Option<&'a str> {
    if let Strategy::Merge(key) = &shape.field(name)?.strategy { Some(key) } else { None }
}

fn patch_field(
    parent: &Shape,
    name: &str,
    old: Option<Value>,
    change: Value,
    order: Option<Vec<Value>>,
) -> Result<Option<Value>, PatchError> {
    let shape = parent.under(name);
    let replaces = parent.field(name).is_some_and(|field| field.strategy == Strategy::Replace);
    Ok(match (old, change, merge_key(parent, name)) {
        (Some(Value::Object(old)), Value::Object(change), _) if !replaces => {
            Some(Value::Object(patch(shape, old, change)?))
        }
        (Some(Value::Array(old)), Value::Array(change), Some(key)) => {
            let items = Key(key).merge(shape.item(), old, change, order)?;
            (!items.is_empty()).then_some(Value::Array(items))
        }
        (_, change, _) => literal(change),
    })
}

fn retain(target: &mut Fields, patch: &Fields, kept: &[Value]) -> Result<(), PatchError> {
    let kept: HashSet<&str> = kept.iter().filter_map(Value::as_str).collect();
    let mut set = patch.iter().filter(|(name, value)| !value.is_null() && !is_directive(name));
    if let Some((name, _)) = set.find(|(name, _)| !kept.contains(name.as_str())) {
        return Err(PatchError::Malformed(format!("the patch sets {name:?}, which its {RETAIN} leaves out")));
    }
    target.retain(|name, _| kept.contains(name.as_str()));
    Ok(())
}

/// The field by which a list's items are told apart. Empty if they go by their values.
#[derive(Clone, Copy)]
struct Key<'a>(&'a str);

impl Key<'_> {
    fn of(self, item: &Value) -> Result<String, PatchError> {
        let value = if self.0.is_empty() { Some(item) } else { item.get(self.0) };
        let missing = || PatchError::Unfit(format!("{item} does not contain declared merge key: {}", self.0));
        value.map(Value::to_string).ok_or_else(missing)
    }

    /// Where each key first comes.
    fn positions(self, items: &[Value]) -> Result<HashMap<String, usize>, PatchError> {
        items.iter().enumerate().rev().map(|(position, item)| Ok((self.of(item)?, position))).collect()
    }

    fn merge(
        self,
        shape: &Shape,
        mut items: Vec<Value>,
        change: Vec<Value>,
        order: Option<Vec<Value>>,
    ) -> Result<Vec<Value>, PatchError> {
        let (directives, change): (Vec<_>, Vec<_>) =
            change.into_iter().partition(|item| item.get(PATCH).is_some());
        let mut deleted = HashSet::new();
        for directive in &directives {
            match directive[PATCH].as_str() {
                Some("delete") => _ = deleted.insert(self.of(directive)?),
                Some("replace") => return Ok(change.into_iter().map(verbatim).collect()),
                _ => return Err(unknown(&directive[PATCH])),
            }
        }
        if let Some(order) = order.as_ref().filter(|order| !order.is_empty()) {
            self.check_order(&change, order)?;
        }
        let length = items.len();
        items.retain(|item| !self.of(item).is_ok_and(|key| deleted.contains(&key)));
        // Under a stated order, a real server counts a new item that fills a deleted one's room as its last old item.
        let old = if order.is_some() { length } else { items.len() };
        let order = order.unwrap_or_else(|| change.iter().map(|item| self.stub(item)).collect());

        let mut positions = self.positions(&items)?;
        for item in change {
            let position = *positions.entry(self.of(&item)?).or_insert(items.len());
            match (items.get_mut(position), item) {
                (None, item) => items.push(verbatim(item)),
                (Some(Value::Object(old)), Value::Object(item)) => {
                    *old = patch(shape, std::mem::take(old), item)?
                }
                _ => {}
            }
        }
        self.arrange(items, &order, Some(old))
    }

    /// As much of an item as says which it is.
    fn stub(self, item: &Value) -> Value {
        match item.get(self.0) {
            Some(key) => Value::Object(Fields::from_iter([(self.0.to_owned(), key.clone())])),
            None => item.clone(),
        }
    }

    fn check_order(self, change: &[Value], order: &[Value]) -> Result<(), PatchError> {
        let mut order = order.iter().map(|item| self.of(item)).collect::<Result<Vec<_>, _>>()?.into_iter();
        for item in change {
            let key = self.of(item)?;
            if !order.any(|listed| listed == key) {
                return Err(PatchError::Unfit(format!(
                    "the item {key} is missing or out of place in {ORDER}"
                )));
            }
        }
        Ok(())
    }

    /// Puts the items that `order` lists in that order. Each of the others comes before the first listed item that it
    /// came before, and after a new one. The first `old` items were there before the patch.
    fn arrange(
        self,
        items: Vec<Value>,
        order: &[Value],
        old: Option<usize>,
    ) -> Result<Vec<Value>, PatchError> {
        let (ranks, first_positions) = (self.positions(order)?, self.positions(&items)?);
        let (mut listed, mut others) = (Vec::new(), Vec::new());
        for item in items {
            let key = self.of(&item)?;
            match ranks.get(&key) {
                Some(rank) => listed.push((rank, first_positions[&key], item)),
                None => others.push((first_positions[&key], item)),
            }
        }
        listed.sort_by_key(|(rank, ..)| *rank);
        others.sort_by_key(|(position, _)| *position);
        let (mut arranged, mut others) = (Vec::new(), others.into_iter().peekable());
        for (_, position, item) in listed {
            let was_there = old.is_none_or(|old| position < old);
            while let Some((_, other)) = others.next_if(|(other, _)| was_there && *other < position) {
                arranged.push(other);
            }
            arranged.push(item);
        }
        arranged.extend(others.map(|(_, other)| other));
        Ok(arranged)
    }
}

/// A part of a patch that has nothing to be merged with, less its nulls and its directives.
fn literal(value: Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Object(fields) if fields.contains_key(PATCH) => None,
        Value::Object(fields) => Some(Value::Object(literal_fields(fields))),
        Value::Array(items) => Some(items.into_iter().filter_map(literal).collect()),
        scalar => Some(scalar),
    }
}

fn literal_fields(fields: Fields) -> Fields {
    let fields = fields.into_iter().filter(|(name, _)| !is_directive(name));
    fields.filter_map(|(name, value)| Some((name, literal(value)?))).collect()
}

/// A replacement or a new item. A server heeds neither nulls nor directives in it, and drops the latter as unknown fields.
fn verbatim(value: Value) -> Value {
    match value {
        Value::Object(fields) => Value::Object(verbatim_fields(fields)),
        Value::Array(items) => items.into_iter().map(verbatim).collect(),
        scalar => scalar,
    }
}

fn verbatim_fields(fields: Fields) -> Fields {
    fields
        .into_iter()
        .filter(|(name, _)| !is_directive(name))
        .map(|(name, value)| (name, verbatim(value)))
        .collect()
}

fn is_directive(name: &str) -> bool {
    name == PATCH || name == RETAIN || name.starts_with(ORDER) || name.starts_with(DELETE)
}

fn list(directive: &str, value: Value) -> Result<Vec<Value>, PatchError> {
    let Value::Array(items) = value else {
        return Err(PatchError::Malformed(format!("{directive} must be a list")));
    };
    Ok(items)
}

fn unknown(how: &Value) -> PatchError {
    PatchError::Unfit(format!("unknown patch type: {PATCH} must be \"replace\" or \"delete\", not {how}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(change: Value) -> Result<Value, PatchError> {
        let old = json!({"labels": {"a": "1"}, "finalizers": ["a", "b"], "ownerReferences": [{"uid": "1"}, {"uid": "2"}]});
        let [old, change] = [old, change].map(|value| serde_json::from_value(value).unwrap());
        patch(Shape::metadata(), old, change).map(Value::Object)
    }

    #[test]
    fn each_directive_does_its_part() {
        let owners = "ownerReferences";
        for (change, field, expected) in [
            (json!({"finalizers": ["c", "a"]}), "finalizers", json!(["c", "a", "b"])),
            (json!({"$deleteFromPrimitiveList/finalizers": ["a"]}), "finalizers", json!(["b"])),
            (json!({"$setElementOrder/finalizers": ["b", "a"]}), "finalizers", json!(["b", "a"])),
            (
                json!({owners: [{"uid": "2", "name": "n"}]}),
                owners,
                json!([{"uid": "1"}, {"uid": "2", "name": "n"}]),
            ),
            (json!({owners: [{"uid": "1", "$patch": "delete"}]}), owners, json!([{"uid": "2"}])),
            (json!({owners: [{"uid": "3"}, {"$patch": "replace"}]}), owners, json!([{"uid": "3"}])),
            (json!({"labels": {"$patch": "replace", "b": null}}), "labels", json!({"b": null})),
            (json!({"$retainKeys": ["labels"]}), "finalizers", Value::Null),
        ] {
            assert_eq!(patched(change.clone()).unwrap()[field], expected, "{change}");
        }
        assert!(matches!(patched(json!({owners: [{"name": "n"}]})), Err(PatchError::Unfit(_))));
        assert!(matches!(patched(json!({"$retainKeys": [], "name": "n"})), Err(PatchError::Malformed(_))));
    }

    #[test]
    fn an_order_needs_an_item_on_one_side() {
        let change = json!({"$setElementOrder/finalizers": [], "finalizers": []});
        assert_eq!(patched(change.clone()).unwrap()["finalizers"], json!(["a", "b"]));
        let on_nothing = patch(Shape::metadata(), Fields::new(), serde_json::from_value(change).unwrap());
        assert!(matches!(on_nothing, Err(PatchError::Unfit(_))));
    }
}
