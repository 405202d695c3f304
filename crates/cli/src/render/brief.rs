//! `-o brief`: a line for each change.

use anstyle::Style;
use kube::api::{ApiResource, GroupVersionKind};
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;
use serde_json::Value;

use super::{by, excerpt, style, yaml};
use crate::text::{BOLD, Colours, DIM, RED};
use crate::timeline::event::Reference;
use crate::timeline::fields::FieldChange;
use crate::timeline::step::Step;
use crate::timeline::symptoms;
use crate::types::full_name;

const MOST_FIELDS: usize = 3;
/// In characters, of a value that has not changed.
const LONGEST_CONTEXT: usize = 40;

/// An Event stands under the object that it is about, whose type is among `types` if it has been seen.
pub(super) fn line(
    key: &str,
    resource: &Resource,
    step: &Step<'_>,
    types: &[Resource],
    paint: Colours,
) -> String {
    let lacks_start = step.before.is_none() && step.change.kind == DeltaKind::Updated;
    let by = if step.is_baseline() || lacks_start { String::new() } else { by(step, paint) };
    let (type_name, key, what, style) = match step.event() {
        Some(event) => {
            let earlier = if step.is_baseline() { "earlier: " } else { "" };
            let style = if event.is_warning { RED } else { Style::new() };
            (
                type_of(&event.about, types),
                event.about.key.clone(),
                format!("{earlier}{}", event.words()),
                style,
            )
        }
        None => {
            let what = outcome(step).map_or_else(|| fields(step), str::to_owned);
            // Nothing says which of them made it.
            let has_several = !by.is_empty() && !step.is_update() && step.writers().len() > 1;
            let what = if has_several { what + ", with fields" } else { what };
            (full_name(resource), key.to_owned(), what, style(step.change))
        }
    };
    let (time, resource) = (step.time.strftime("%H:%M:%S").to_string(), paint.with(DIM, &type_name));
    format!(
        "{} {resource} {}  {}{by}\n",
        paint.with(DIM, &time),
        paint.with(BOLD, &key),
        paint.with(style, &what)
    )
}

fn type_of(Reference { group, kind, .. }: &Reference, types: &[Resource]) -> String {
    types.iter().find(|it| it.group == *group && it.kind == *kind).map_or_else(
        || {
            // kube's guess overflows on a kind of one letter.
            let plural = match kind.len() {
                ..2 => kind.to_lowercase(),
                _ => ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural,
            };
            full_name(&Resource::new(group, "", kind, &plural, true))
        },
        full_name,
    )
}

/// What has become of the object. `None` if only its fields have changed.
pub(super) fn outcome(step: &Step<'_>) -> Option<&'static str> {
    Some(match step.change {
        change if change.left => "left the selection",
        change if change.may_have_left && change.tombstone => "deleted or left, unseen",
        change if change.may_have_left => "deleted or left",
        change if change.tombstone => "deleted, unseen",
        _ if step.is_delete() => "deleted",
        _ if step.recreates() => "deleted unseen, and added again",
        _ if step.is_baseline() => "exists",
        change if step.before.is_none() && change.kind == DeltaKind::Updated => {
            "changed, from an unknown state"
        }
        _ if step.before.is_none() => "added",
        _ => return None,
    })
}

/// The few fields that a line has room for, and the number of the others. A cause comes before its effects.
pub(super) fn foremost<'a>(step: &'a Step<'_>) -> (Vec<&'a FieldChange>, usize) {
    let mut fields: Vec<&FieldChange> = step.fields().collect();
    let rank = |field: &&FieldChange| {
        let ends = |endings: &[&str]| endings.iter().any(|ending| field.path.ends_with(ending));
        let is_bookkeeping = ends(&["Time", "observedGeneration", "deletionGracePeriodSeconds"]);
        (
            is_bookkeeping,
            field.path.starts_with("status"),
            field.path.starts_with("metadata"),
            field.path.contains("conditions["),
        )
    };
    fields.sort_by_key(rank);
    let others = fields.len().saturating_sub(MOST_FIELDS);
    fields.truncate(MOST_FIELDS);
    (fields, others)
}

fn fields(step: &Step<'_>) -> String {
    let (fields, others) = foremost(step);
    let symptoms = symptoms::new_in(step).into_iter().map(|it| format!("{} ({})", it.reason, it.place));
    let mut parts: Vec<String> = symptoms.chain(fields.into_iter().map(field)).collect();
    parts.extend((others > 0).then(|| format!("and {others} more")));
    parts.extend(step.has_unknown_values().then(|| "its values may have changed".to_owned()));
    if parts.is_empty() { "unchanged".to_owned() } else { parts.join(", ") }
}

fn field(field: &FieldChange) -> String {
    let FieldChange { path, old, new, .. } = field;
    let context = context(field).map(|it| format!(" (where {it})")).unwrap_or_default();
    if field.is_reordered {
        return format!("{path} reordered{context}");
    }
    let [old, new] = values([old.as_ref(), new.as_ref()]);
    format!("{path} {old} -> {new}{context}")
}

/// Which item of a list without keys the field is in: `resources=["secrets"]`.
pub(super) fn context(field: &FieldChange) -> Option<String> {
    // The core group is `[""]`, which tells a reader nothing, and a map is too long.
    let is_telling =
        |text: &String| text.contains(|c: char| c.is_alphanumeric() || c == '*') && !text.contains('{');
    let part = |(name, value): &(String, Value)| {
        let value = Some(yaml::inline(value)).filter(is_telling)?;
        Some(format!("{name}={}", excerpt::start(&value, LONGEST_CONTEXT)))
    };
    let parts: Vec<String> = field.context.as_ref()?.iter().filter_map(part).take(MOST_FIELDS).collect();
    (!parts.is_empty()).then(|| parts.join(" "))
}

/// What stands before the line of a change, unless its day goes without saying.
pub(super) fn date(step: &Step<'_>, undated_day: Option<jiff::civil::Date>, paint: Colours) -> String {
    let day = jiff::tz::Offset::UTC.to_datetime(step.time).date();
    if undated_day == Some(day) { String::new() } else { format!("{} ", paint.with(DIM, &day.to_string())) }
}

/// Two values of one field, short enough for a line.
pub(super) fn values(sides: [Option<&Value>; 2]) -> [String; 2] {
    // An item that comes or goes is named by its path, so a condition need only say how it stands.
    let inline = |value: &Value| match (value.get("status"), value.get("type")) {
        (Some(status), Some(_)) => status.as_str().map_or_else(|| status.to_string(), str::to_owned),
        _ => yaml::inline(value),
    };
    let [old, new] = sides.map(|side| side.map_or_else(|| "<none>".to_owned(), inline));
    excerpt::at_first_difference(&old, &new)
}
