//! Whether a value has a shape.

use std::collections::HashSet;

use serde_json::Value;

use super::{Form, List, Shape, spell};
use crate::Quantity;

/// Where a value departs from its shape, and how.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}: {why}", self.path())]
pub struct Mismatch {
    /// From the inside out.
    steps: Vec<String>,
    why: String,
}

impl Mismatch {
    fn new(why: impl Into<String>) -> Self {
        Self { steps: Vec::new(), why: why.into() }
    }

    fn within(mut self, step: String) -> Self {
        self.steps.push(step);
        self
    }

    /// Such as `.spec.ports[0].port`.
    pub fn path(&self) -> String {
        self.steps.iter().rev().map(String::as_str).collect()
    }

    /// What is wrong there.
    pub fn why(&self) -> &str {
        &self.why
    }
}

#[derive(Clone, Copy)]
struct Checks {
    known_fields: bool,
    distinct_items: bool,
}

impl Shape {
    /// Checks the type of each value. Null has every type.
    pub fn check_types(&self, value: &Value) -> Result<(), Mismatch> {
        self.check(value, Checks { known_fields: false, distinct_items: false })
    }

    /// Checks the types, and that the shape knows each field.
    pub fn check_fields(&self, value: &Value) -> Result<(), Mismatch> {
        self.check(value, Checks { known_fields: true, distinct_items: false })
    }

    /// Checks all that, and that each item of a set or a keyed list can be named, and is there once.
    pub fn check_applied(&self, value: &Value) -> Result<(), Mismatch> {
        self.check(value, Checks { known_fields: true, distinct_items: true })
    }

    fn check(&self, value: &Value, checks: Checks) -> Result<(), Mismatch> {
        let expected = match (&self.0, value) {
            (Form::Quantity, Value::String(text)) if Quantity::parse(text).is_none() => {
                return Err(Mismatch::new(format!(
                    "quantities must be like 500m, 1G or 1Gi, and {value} is not"
                )));
            }
            (Form::Any, _)
            | (_, Value::Null)
            | (Form::String | Form::Quantity | Form::Scalar, Value::String(_))
            | (Form::Number | Form::Quantity | Form::Scalar, Value::Number(_))
            | (Form::Bool | Form::Scalar, Value::Bool(_)) => return Ok(()),
            (Form::List(list), Value::Array(items)) => return self.check_list(list, items, checks),
            (Form::Map(map), Value::Object(fields)) => {
                return fields.iter().try_for_each(|(name, value)| {
                    let known = map.others.is_some() || map.fields.contains_key(name);
                    let checked = if checks.known_fields && !known {
                        Err(Mismatch::new("field not declared in schema"))
                    } else {
                        self.under(name).check(value, checks)
                    };
                    checked.map_err(|mismatch| mismatch.within(format!(".{name}")))
                });
            }
            (Form::String, _) => "string",
            (Form::Number, _) => "numeric (int or float)",
            (Form::Bool, _) => "boolean",
            (Form::Quantity | Form::Scalar, _) => "any scalar",
            (Form::List(_), _) => "list",
            (Form::Map(_), _) => "map",
        };
        let found = match value {
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
            Value::String(_) => "a string",
            Value::Number(_) => "a number",
            _ => "a boolean",
        };
        Err(Mismatch::new(format!("expected {expected}, got {found}")))
    }

    fn check_list(&self, list: &List, items: &[Value], checks: Checks) -> Result<(), Mismatch> {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let here = |mismatch: Mismatch| mismatch.within(format!("[{index}]"));
            list.item.check(item, checks).map_err(here)?;
            let Some(keys) = list.keys.as_ref().filter(|_| checks.distinct_items) else { continue };
            let step = self.step_to(item);
            if keys.is_empty() && (item.is_null() || item.is_object() || item.is_array()) {
                return Err(here(Mismatch::new("an item of a set must be a string, a number or a boolean")));
            }
            if !keys.is_empty() && (!item.is_object() || step == "k:{}") {
                return Err(here(Mismatch::new(format!("the item omits all key fields {keys:?}"))));
            }
            if let Some(step) = seen.replace(step) {
                return Err(Mismatch::new(format!("duplicate entries for key {}", spell(&step))));
            }
        }
        Ok(())
    }
}
