//! Shapes: what a write needs to know of a type. Which values have parts that can be owned and merged one by one, and
//! how the items of two lists are paired.

mod builtin;
mod check;
mod open_api;
mod tidy;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

pub use self::check::Mismatch;

/// The shape of an object, or of a value in one. The default takes any value: maps have parts, and lists have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape(pub(crate) Form);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Form {
    #[default]
    Any,
    String,
    Number,
    Bool,
    /// A string or a number, kept as a string.
    Quantity,
    /// A string, a number or a boolean.
    Scalar,
    List(Arc<List>),
    Map(Arc<Map>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct List {
    pub(crate) item: Shape,
    /// The fields that identify an item. Empty in a set, whose items go by their values; `None` in an atomic list.
    pub(crate) keys: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Map {
    pub(crate) fields: BTreeMap<String, Field>,
    /// The shape under every other name, if others are allowed.
    pub(crate) others: Option<Shape>,
    pub(crate) atomic: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Field {
    pub(crate) shape: Shape,
    pub(crate) default: Option<Value>,
    pub(crate) when_empty: WhenEmpty,
    pub(crate) strategy: Strategy,
    /// A client's strategic merge patch lists the fields to keep.
    pub(crate) retains_keys: bool,
}

/// What a server makes of a field that is absent, null, or its type's zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum WhenEmpty {
    /// Null is absent, and a zero stays.
    #[default]
    Optional,
    Omit,
    Zero,
    Null,
}

/// What a strategic merge patch does to a field.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Strategy {
    /// Merges a map, and replaces anything else.
    #[default]
    Plain,
    Replace,
    /// Merges a list by this field of its items, or by their values if it is empty.
    Merge(String),
}

/// A field or an item that can have owners of its own.
pub(crate) struct Part<'a> {
    /// The step to it, as `fieldsV1` spells it.
    pub(crate) step: String,
    pub(crate) shape: &'a Shape,
    pub(crate) value: &'a Value,
    /// The schema names it, which it does not for an item or for a label.
    pub(crate) declared: bool,
}

static ANY: Shape = Shape(Form::Any);

impl Shape {
    fn list(item: Self, keys: Option<Vec<String>>) -> Self {
        Self(Form::List(Arc::new(List { item, keys })))
    }

    fn map(map: Map) -> Self {
        Self(Form::Map(Arc::new(map)))
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Field> {
        let Form::Map(map) = &self.0 else { return None };
        map.fields.get(name)
    }

    /// The shape of a map's value.
    pub fn under(&self, name: &str) -> &Self {
        let Form::Map(map) = &self.0 else { return &ANY };
        map.fields.get(name).map(|field| &field.shape).or(map.others.as_ref()).unwrap_or(&ANY)
    }

    /// The shape of a list's items.
    pub fn item(&self) -> &Self {
        if let Form::List(list) = &self.0 { &list.item } else { &ANY }
    }

    /// Whether this value is a map or a list whose parts, if it has any, are owned one by one.
    pub(crate) fn is_granular(&self, value: &Value) -> bool {
        match (&self.0, value) {
            (Form::Any, Value::Object(_)) => true,
            (Form::Map(map), Value::Object(_)) => !map.atomic,
            (Form::List(list), Value::Array(_)) => list.keys.is_some(),
            _ => false,
        }
    }

    /// That of a type of which nothing is known.
    pub fn any() -> &'static Self {
        &ANY
    }

    /// Whether it says anything.
    pub fn is_known(&self) -> bool {
        !matches!(self.0, Form::Any)
    }

    /// The fields that identify a list's items, if it has any.
    pub fn list_keys(&self) -> &[String] {
        if let Form::List(list) = &self.0 { list.keys.as_deref().unwrap_or_default() } else { &[] }
    }

    /// Whether it is a map or a list that can only be owned as a whole.
    pub fn is_atomic(&self) -> bool {
        match &self.0 {
            Form::Map(map) => map.atomic,
            Form::List(list) => list.keys.is_none(),
            _ => false,
        }
    }

    pub(crate) fn parts<'a>(&'a self, value: &'a Value) -> Vec<Part<'a>> {
        let field = |(name, value): (&String, &'a Value)| Part {
            step: format!("f:{name}"),
            shape: self.under(name),
            value,
            declared: self.field(name).is_some(),
        };
        let item = |value| Part { step: self.step_to(value), shape: self.item(), value, declared: false };
        match value {
            _ if !self.is_granular(value) => Vec::new(),
            Value::Object(fields) => fields.iter().map(field).collect(),
            _ => value.as_array().into_iter().flatten().map(item).collect(),
        }
    }

    /// The step from a list to this item. A key that the item leaves out counts as its default.
    pub(crate) fn step_to(&self, item: &Value) -> String {
        let keys = if let Form::List(list) = &self.0 { list.keys.as_deref() } else { None };
        let Some(keys @ [_, ..]) = keys else { return format!("v:{item}") };
        let value_of = |key: &str| item.get(key).cloned().or_else(|| self.item().field(key)?.when_absent());
        let found: Vec<_> = keys.iter().filter_map(|key| Some((key.as_str(), value_of(key)?))).collect();
        key_step(found.iter().map(|(key, value)| (*key, value)))
    }
}

/// Sorted by hand, since a program may have turned on serde_json's `preserve_order`.
pub(crate) fn key_step<'a>(keys: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let sorted: BTreeMap<&str, &Value> = keys.collect();
    format!("k:{}", serde_json::to_string(&sorted).unwrap_or_default())
}

/// A step as a server's messages spell it: `.name`, `[port=80,protocol="TCP"]` or `[="value"]`.
pub(crate) fn spell(step: &str) -> String {
    match step.split_once(':') {
        Some(("f", name)) => format!(".{name}"),
        Some(("k", keys)) => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            let keys: Vec<String> = keys.iter().map(|(key, value)| format!("{key}={value}")).collect();
            format!("[{}]", keys.join(","))
        }
        Some(("v", value)) => format!("[={value}]"),
        _ => format!("[{}]", step.trim_start_matches("i:")),
    }
}
