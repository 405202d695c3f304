//! How changes are shown: each format, the summary, and the objects of one moment.

mod brief;
mod change;
mod diff;
mod excerpt;
mod json;
pub(crate) mod list;
pub(crate) mod narrator;
mod pop;
pub(crate) mod summary;
mod yaml;

use anstyle::Style;
use kube_informer::DeltaKind;
pub(crate) use pop::pop_lines;

use crate::{
    text::{CYAN, DIM, GREEN, RED, YELLOW},
    timeline::pop::Change,
};

/// What is said of a delete by a selector.
const LEFT: &str = "left: it still exists, and no longer matches the selector";

fn style(change: &Change) -> Style {
    match change.kind {
        DeltaKind::Added => GREEN,
        DeltaKind::Updated => YELLOW,
        DeltaKind::Deleted => RED,
        DeltaKind::Replaced => CYAN,
        DeltaKind::Sync => DIM,
    }
}
