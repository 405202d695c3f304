//! `-o diff`: a heading for each change, then its difference.

use std::fmt::Write;

use anstyle::Style;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;

use super::diff::{self, Line, Mark};
use super::{by, departure, style};
use crate::text::{BOLD, Colours, DIM, GREEN, MAGENTA, RED, YELLOW};
use crate::timeline::shown::ShownFields;
use crate::timeline::step::Step;
use crate::types::full_name;

pub(super) fn section(
    key: &str,
    resource: &Resource,
    step: &Step<'_>,
    fields: &ShownFields,
    paint: Colours,
) -> String {
    let (change, (old, new), narrowed) = (step.change, step.sides(), step.narrowed());
    let lines = match step.is_delete() {
        true => diff::lines(Some(new), None, step.shape, fields),
        false => diff::lines(old, Some(narrowed.as_ref().unwrap_or(new)), step.shape, fields),
    };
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

    let by = by(step, paint);
    let paint = |style: Style, text: &str| paint.with(style, text);
    let mut out = format!(
        "{} {}  {}{by}",
        paint(style(change).bold(), &change.kind.to_string()),
        paint(BOLD, key),
        paint(DIM, &format!("{}  {:.3}", full_name(resource), step.time)),
    );
    for note in note.as_deref().into_iter().chain(departure(change)) {
        let _ = write!(out, "\n{}", paint(MAGENTA.bold(), &format!("! {note}")));
    }
    for Line { mark, indent, text } in lines {
        let (sign, style) = match mark {
            Mark::Same => (' ', Style::new()),
            Mark::Removed => ('-', RED),
            Mark::Added => ('+', GREEN),
            Mark::Note => ('~', YELLOW),
        };
        let _ = write!(out, "\n{}", paint(style, &format!("{sign} {}{text}", "  ".repeat(indent))));
    }
    out + "\n\n"
}
