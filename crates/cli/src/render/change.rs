//! `-o diff`: a heading for each change, then its difference.

use std::fmt::Write;

use anstyle::Style;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;

use super::{Printer, style};
use crate::{
    render::diff::{self, Line, Mark},
    text::{BOLD, CYAN, DIM, GREEN, MAGENTA, RED, YELLOW},
    timeline::{
        managers, mask,
        object::Object,
        pop::{Change, Pop, UNKNOWN_VALUES},
    },
    types::full_name,
};

impl Printer {
    pub(super) fn diff(
        &self,
        pop: &Pop,
        resource: &Resource,
        before: Option<&Object>,
        change: &Change,
    ) -> String {
        let mut old = before.map(Object::value);
        let mut new = change.object.value();
        if let Some(old) = &mut old {
            mask::mark_changed(&change.changed_values, old, &mut new);
        }
        let recreated = change.recreates(before);
        let note = if change.tombstone {
            let version = change.object.resource_version();
            Some(format!(
                "tombstone: the delete was not seen; last known state, at resourceVersion {version}"
            ))
        } else if recreated {
            Some("recreated: a delete was not seen; this is a new object under the old name".into())
        } else if change.changed_values.iter().any(|path| path == UNKNOWN_VALUES) {
            Some("its values may have changed; the state file does not hold them".into())
        } else {
            None
        };
        let (lines, writers) = match change.kind {
            DeltaKind::Deleted => (diff::lines(Some(&new), None, &self.fields), Vec::new()),
            _ => (
                diff::lines(old.as_ref(), Some(&new), &self.fields),
                managers::by_fields(old.as_ref().filter(|_| !recreated), &new),
            ),
        };
        // A heartbeat or an unchanged object of a relist would bury the real changes.
        let is_noise = before.is_some() && matches!(change.kind, DeltaKind::Updated | DeltaKind::Replaced);
        if lines.is_empty() && note.is_none() && is_noise && !self.show_noise {
            return String::new();
        }

        let paint = |style, text: &str| self.paint.with(style, text);
        let mut out = format!(
            "{} {}  {}",
            paint(style(change).bold(), &change.kind.to_string()),
            paint(BOLD, &pop.key),
            paint(DIM, &format!("{}  {:.3}", full_name(resource), pop.time)),
        );
        if !writers.is_empty() {
            let _ = write!(out, "  by {}", paint(CYAN, &writers.join(", ")));
        }
        if let Some(note) = note {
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
}
