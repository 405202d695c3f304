//! `-o diff`: a heading for each change, then its difference.

use std::fmt::Write;

use anstyle::Style;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;

use super::diff::{self, Line, Mark};
use super::{by, departure, style};
use crate::text::{BOLD, Colours, DIM, GREEN, MAGENTA, RED, YELLOW};
use crate::timeline::step::Step;
use crate::types::full_name;

/// A delete gives the whole object, as does a change without an earlier state.
pub(super) fn lines(step: &Step<'_>) -> Vec<Line> {
    let ((old, new), narrowed) = (step.sides(), step.narrowed());
    match step.is_delete() {
        true => diff::lines(Some(new), None, step.shape, step.shown()),
        false => diff::lines(old, Some(narrowed.as_ref().unwrap_or(new)), step.shape, step.shown()),
    }
}

/// What a reader must know to read the difference right.
pub(super) fn notes(step: &Step<'_>) -> Vec<String> {
    let change = step.change;
    let note = if change.tombstone {
        let version = change.object.resource_version();
        let event = if departure(change).is_some() { "its going" } else { "the delete" };
        Some(format!("tombstone: {event} was not seen; last known state, at resourceVersion {version}"))
    } else if step.recreates() {
        Some("recreated: a delete was not seen; this is a new object under the old name".into())
    } else if step.before.is_none() && change.kind == DeltaKind::Updated {
        Some("its earlier state is not known; this is the whole object".into())
    } else {
        step.has_unknown_values()
            .then(|| "its values may have changed; the earlier ones were not kept".into())
    };

    note.into_iter().chain(departure(change).map(str::to_owned)).collect()
}

pub(super) fn section(key: &str, resource: &Resource, step: &Step<'_>, paint: Colours) -> String {
    let (change, by) = (step.change, by(step, paint));
    let paint = |style: Style, text: &str| paint.with(style, text);
    let mut out = format!(
        "{} {}  {}{by}",
        paint(style(change).bold(), &change.kind.to_string()),
        paint(BOLD, key),
        paint(DIM, &format!("{}  {:.3}", full_name(resource), step.time)),
    );
    let event = step.event().map(|it| format!("{} {}: {}", it.about.kind, it.about.key, it.words()));
    for note in event.into_iter().chain(notes(step)) {
        let _ = write!(out, "\n{}", paint(MAGENTA.bold(), &format!("! {note}")));
    }
    for line in lines(step) {
        let style = match line.mark {
            Mark::Same => Style::new(),
            Mark::Removed => RED,
            Mark::Added => GREEN,
            Mark::Note => YELLOW,
        };
        let _ = write!(out, "\n{}", paint(style, &line.to_string()));
    }
    out + "\n\n"
}
