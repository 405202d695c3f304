//! `-o brief`: a line for each change.

use kube_informer::DeltaKind;
use kube_informer_recording::Resource;
use serde_json::Value;

use super::{by, excerpt, style, yaml};
use crate::text::{BOLD, Colours, DIM};
use crate::timeline::fields::FieldChange;
use crate::timeline::step::Step;
use crate::types::full_name;

const MOST_FIELDS: usize = 3;

pub(super) fn line(key: &str, resource: &Resource, step: &Step<'_>, paint: Colours) -> String {
    let exists = step.is_first_list && step.before.is_none() && !step.is_delete();
    let lacks_start = step.before.is_none() && step.change.kind == DeltaKind::Updated;
    let what = match step.change {
        change if change.left => "left the selection".to_owned(),
        change if change.may_have_left && change.tombstone => "deleted or left, unseen".to_owned(),
        change if change.may_have_left => "deleted or left".to_owned(),
        change if change.tombstone => "deleted, unseen".to_owned(),
        _ if step.is_delete() => "deleted".to_owned(),
        _ if step.recreates() => "deleted unseen, and added again".to_owned(),
        _ if exists && !step.follows_a_state => "exists".to_owned(),
        _ if lacks_start => "changed, from an unknown state".to_owned(),
        _ if step.before.is_none() => "added".to_owned(),
        _ => fields(step),
    };
    let by = if (exists && !step.follows_a_state) || lacks_start { String::new() } else { by(step, paint) };
    // Nothing says which of them made it.
    let has_several = !by.is_empty() && !step.is_update() && step.writers().len() > 1;
    let what = if has_several { what + ", with fields" } else { what };
    let (time, resource) =
        (step.time.strftime("%H:%M:%S").to_string(), paint.with(DIM, &full_name(resource)));
    format!(
        "{} {resource} {}  {}{by}\n",
        paint.with(DIM, &time),
        paint.with(BOLD, key),
        paint.with(style(step.change), &what)
    )
}

fn fields(step: &Step<'_>) -> String {
    let mut fields: Vec<&FieldChange> = step.fields().collect();
    // A cause before its effects.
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
    let mut parts: Vec<String> = fields.iter().take(MOST_FIELDS).map(|it| field(it)).collect();
    parts.extend((fields.len() > MOST_FIELDS).then(|| format!("and {} more", fields.len() - MOST_FIELDS)));
    parts.extend(step.has_unknown_values().then(|| "its values may have changed".to_owned()));
    if parts.is_empty() { "unchanged".to_owned() } else { parts.join(", ") }
}

fn field(FieldChange { path, old, new, is_reordered, .. }: &FieldChange) -> String {
    if *is_reordered {
        return format!("{path} reordered");
    }
    let [old, new] = values([old.as_ref(), new.as_ref()]);
    format!("{path} {old} -> {new}")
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
