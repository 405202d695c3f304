//! How changes are shown: each format, the summary, and the objects of one moment.

mod brief;
mod change;
mod diff;
mod excerpt;
mod fold;
pub(crate) mod html;
mod json;
pub(crate) mod list;
pub(crate) mod narrator;
mod pop;
pub(crate) mod summary;
mod yaml;

use anstyle::Style;
use kube_informer::DeltaKind;
pub(crate) use pop::pop_lines;

use crate::text::{CYAN, Colours, DIM, GREEN, RED, YELLOW};
use crate::timeline::pop::Change;
use crate::timeline::step::Step;

/// What is said of a delete that is, or may be, only the work of a selector.
fn departure(change: &Change) -> Option<&'static str> {
    if change.left {
        Some("left: it still exists, and no longer matches the selector")
    } else {
        change.may_have_left.then_some("deleted or left: it may still exist, outside the selector")
    }
}

fn style(change: &Change) -> Style {
    match change.kind {
        DeltaKind::Added => GREEN,
        DeltaKind::Updated => YELLOW,
        DeltaKind::Deleted => RED,
        DeltaKind::Replaced => CYAN,
        DeltaKind::Sync => DIM,
    }
}

/// The end of a line that names the writers. It is empty if none is known.
fn by(step: &Step<'_>, paint: Colours) -> String {
    let (writers, rest) = (step.writers(), if step.has_unknown_writers() { " and unknown" } else { "" });
    if writers.is_empty() {
        String::new()
    } else {
        format!("  by {}{rest}", paint.with(CYAN, &writers.join(", ")))
    }
}
