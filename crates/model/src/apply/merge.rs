//! The two things that an apply does to an object: it lays what was sent over it, and takes out what was given up.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::fields::Fields;
use crate::shape::Shape;

pub(super) fn overlay(shape: &Shape, live: Value, sent: &Value) -> Value {
    if !shape.is_granular(&live) {
        return sent.clone();
    }
    match (live, sent) {
        (Value::Object(mut fields), Value::Object(sent)) => {
            for (name, sent) in sent {
                let field = fields.entry(name).or_insert(Value::Null);
                *field = overlay(shape.under(name), field.take(), sent);
            }
            Value::Object(fields)
        }
        (Value::Array(items), Value::Array(sent)) => Value::Array(overlay_list(shape, items, sent)),
        // Null says that the sender has no parts here, and nothing about those of others.
        (live, Value::Null) if !is_hollow(&live) => live,
        _ => sent.clone(),
    }
}

fn is_hollow(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|fields| fields.is_empty())
}

/// The sent items come in the order sent. The others keep their order, and each comes before the first sent item
/// that it came before; a new item comes as late as that allows.
fn overlay_list(shape: &Shape, live: Vec<Value>, sent: &[Value]) -> Vec<Value> {
    let steps: Vec<String> = sent.iter().map(|item| shape.step_to(item)).collect();
    let wanted: HashSet<&String> = steps.iter().collect();
    let (mut shared, mut others) = (HashMap::new(), Vec::new());
    for (position, item) in live.into_iter().enumerate() {
        let step = shape.step_to(&item);
        if wanted.contains(&step) {
            // Items that have one key are all replaced.
            shared.entry(step).and_modify(|(_, item)| *item = Value::Null).or_insert((position, item));
        } else {
            others.push((position, item));
        }
    }
    let positions: Vec<usize> = steps.iter().filter_map(|step| Some(shared.get(step)?.0)).collect();
    let (mut positions, mut others) = (positions.into_iter().peekable(), others.into_iter().peekable());
    let (mut merged, mut reached) = (Vec::new(), 0);
    for (step, item) in steps.iter().zip(sent) {
        // Once the sender has turned the order round, no place is better than another for the rest.
        reached = positions.peek().copied().filter(|&next| next >= reached).unwrap_or(usize::MAX);
        while let Some((_, other)) = others.next_if(|(position, _)| *position < reached) {
            merged.push(other);
        }
        let old = shared.remove(step).inspect(|_| _ = positions.next());
        merged.push(overlay(shape.item(), old.map_or(Value::Null, |(_, old)| old), item));
    }
    merged.extend(others.map(|(_, other)| other));
    merged
}

/// What is known of one place in an object, while the fields that an applier has given up are taken out.
#[derive(Clone, Copy)]
pub(super) struct Claims<'a> {
    /// What the object has.
    present: &'a Fields,
    /// What the applier owned before.
    before: &'a Fields,
    /// What anybody owns now.
    owned: &'a Fields,
    /// The applier owned this place, or one above it.
    was_its: bool,
    /// Nobody owns this place any more, or one above it.
    abandoned: bool,
}

impl<'a> Claims<'a> {
    pub(super) fn new(present: &'a Fields, before: &'a Fields, owned: &'a Fields) -> Self {
        Self { present, before, owned, was_its: false, abandoned: false }
    }

    /// A map or a list that loses its last part becomes null.
    pub(super) fn prune(self, shape: &Shape, value: &mut Value) {
        if !self.before.has_any_below() || is_hollow(value) {
            return;
        }
        match value {
            _ if !shape.is_granular(value) => return,
            Value::Object(fields) => fields.retain(|name, field| {
                self.keeps(&format!("f:{name}"), shape.field(name).is_some(), shape.under(name), field)
            }),
            Value::Array(items) => {
                items.retain_mut(|item| self.keeps(&shape.step_to(item), false, shape.item(), item))
            }
            _ => {}
        }
        if is_hollow(value) {
            *value = Value::Null;
        }
    }

    fn keeps(self, step: &str, declared: bool, shape: &Shape, value: &mut Value) -> bool {
        let [present, before, owned] = [self.present, self.before, self.owned].map(|fields| fields.get(step));
        // To own something in a declared field is to have a claim on the field. An item must be owned itself.
        let has = |fields: &Fields| fields.here || (declared && fields.has_any_below());
        let was_its = self.was_its || has(before);
        let abandoned = self.abandoned || (was_its && has(present) && !has(owned));
        if abandoned && has(before) && has(present) {
            return false;
        }
        Claims { present, before, owned, was_its, abandoned }.prune(shape, value);
        true
    }
}
