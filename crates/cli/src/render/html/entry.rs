//! One change as the page lists it: its role in the story, and a few words.

use serde::Serialize;
use serde_json::Value;

use super::safe;
use crate::render::{brief, excerpt};
use crate::timeline::echo::is_echo;
use crate::timeline::fields::FieldChange;
use crate::timeline::step::Step;
use crate::timeline::symptoms;

/// In characters. The whole object has the rest.
const LONGEST_MESSAGE: usize = 400;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Role {
    /// A Warning Event, or a status that reports trouble.
    Warning,
    /// A delete, or the request for one.
    Delete,
    /// What a person or a tool has done.
    Change,
    /// One change of a fight or a loop.
    Repeat,
    /// Any other Event.
    Event,
    Echo,
    /// The object was there when the recording began.
    Baseline,
}

#[derive(Serialize)]
pub(super) struct Entry {
    pub(super) time: i64,
    pub(super) lane: usize,
    /// Its position in the lane's history.
    version: usize,
    pub(super) role: Role,
    pub(super) writers: Vec<String>,
    /// A reason, or what has become of the object.
    pub(super) label: String,
    pub(super) message: String,
    fields: Vec<Field>,
    /// How many other fields have changed.
    others: usize,
    /// Those of all changed fields.
    #[serde(skip)]
    pub(super) paths: Vec<String>,
}

#[derive(Serialize)]
struct Field {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
}

impl Entry {
    pub(super) fn new(step: &Step<'_>, lane: usize, version: usize) -> Self {
        let (role, label, message) = tell(step);
        let has_fields = step.is_update() && !step.is_event;
        let (fields, others) = if has_fields { brief::foremost(step) } else { Default::default() };
        let mut writers = if step.is_baseline() { Vec::new() } else { step.writers() };
        writers.iter_mut().for_each(|name| *name = safe(name));
        Self {
            time: step.time.as_millisecond(),
            lane,
            version,
            role,
            writers,
            label: safe(&label),
            message: safe(&excerpt::start(&message, LONGEST_MESSAGE)),
            fields: fields.into_iter().map(Field::new).collect(),
            others,
            paths: step.fields().map(|field| field.path.clone()).collect(),
        }
    }
}

/// The role, the label and the message.
fn tell(step: &Step<'_>) -> (Role, String, String) {
    let earlier = if step.is_baseline() { "before the recording began: " } else { "" };
    if let Some(event) = step.event() {
        let role = match event.is_warning {
            true => Role::Warning,
            false if step.is_baseline() => Role::Baseline,
            false => Role::Event,
        };
        let count = if event.count > 1 { format!(" (x{})", event.count) } else { String::new() };
        return (role, event.reason, format!("{earlier}{}{count}", event.message));
    }
    let symptoms = symptoms::new_in(step);
    if let Some(first) = symptoms.first() {
        let words = symptoms.iter().enumerate().map(|(at, it)| {
            let parts = [if at == 0 { "" } else { &it.reason }, &it.place, &it.message];
            Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
        });
        return (
            Role::Warning,
            first.reason.clone(),
            format!("{earlier}{}", Vec::from_iter(words).join("; ")),
        );
    }
    let is_request = |it: &FieldChange| it.path == "metadata.deletionTimestamp" && it.old.is_none();
    if step.is_update() && step.fields().any(is_request) {
        return (Role::Delete, "delete requested".into(), String::new());
    }
    let role = match () {
        () if step.is_delete() || step.recreates() => Role::Delete,
        () if step.is_baseline() => Role::Baseline,
        () if is_echo(step) => Role::Echo,
        () => Role::Change,
    };
    let message = match () {
        () if step.has_unknown_values() => "its masked values may have changed",
        () if step.has_unknown_writers() => "found by comparing two states; some fields have no known writer",
        () => "",
    };
    (role, brief::outcome(step).unwrap_or_default().into(), message.into())
}

impl Field {
    fn new(field: &FieldChange) -> Self {
        let sides = [field.old.as_ref(), field.new.as_ref()];
        let mut values = match sides {
            _ if field.is_reordered => [String::new(), "reordered".into()],
            [Some(Value::String(old)), Some(Value::String(new))]
                if let Some(lines) = only_changed_line(old, new) =>
            {
                lines
            }
            _ => brief::values(sides),
        }
        .map(|text| Some(safe(&text)));
        for (value, side) in values.iter_mut().zip(sides) {
            value.take_if(|text| side.is_none() || text.is_empty());
        }
        let [old, new] = values;
        Self { path: safe(&field.path), old, new, context: brief::context(field).as_deref().map(safe) }
    }
}

/// Of a file in which one line has changed, that line says most.
fn only_changed_line(old: &str, new: &str) -> Option<[String; 2]> {
    let count = old.lines().count();
    let mut changed = old.lines().zip(new.lines()).filter(|(old, new)| old != new);
    let (before, after) = changed.next().map(|(old, new)| (old.trim(), new.trim()))?;
    let is_only = count > 1 && count == new.lines().count() && changed.next().is_none() && before != after;
    is_only.then(|| excerpt::at_first_difference(before, after))
}
