//! Every version of one object, as lines of YAML. Each is stored as its edits to the one before.
//!
//! The script gets only text, so no number of a cluster goes through one of JavaScript's.

use anyhow::Result;
use serde::Serialize;
use similar::DiffTag;

use super::safe;
use crate::render::{change, diff};
use crate::timeline::pairing::edits;
use crate::timeline::shown::ShownFields;
use crate::timeline::step::Step;

#[derive(Default)]
pub(super) struct History {
    /// Each is the JSON of a [`Version`].
    versions: Vec<String>,
    /// The latest version, with a line feed after each line.
    latest: String,
}

#[derive(Serialize)]
struct Version<'a> {
    notes: Vec<String>,
    /// The lines of `-o diff`. There are none where that is the whole object.
    diff: Vec<String>,
    /// In order: a position in the new version, how many lines go there, and those that come.
    edits: Vec<(usize, usize, &'a [&'a str])>,
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.versions.len()
    }

    /// Gives the bytes that it takes.
    pub(super) fn add(&mut self, step: &Step<'_>, whole: &ShownFields) -> Result<usize> {
        let mut text = String::new();
        for line in diff::lines(None, Some(step.sides().1), step.shape, whole) {
            text.extend([&*"  ".repeat(line.indent), &safe(&line.text), "\n"]);
        }
        let [old, new] = [&self.latest, &text].map(|text| text.lines().collect::<Vec<&str>>());
        let changed = edits(&old, &new).into_iter().filter(|edit| edit.tag() != DiffTag::Equal);
        let mut moved = 0_isize;
        let edit = |edit: similar::DiffOp| {
            let (gone, come) = (edit.old_range(), edit.new_range());
            let position = gone.start.saturating_add_signed(moved);
            moved += come.len().cast_signed() - gone.len().cast_signed();
            (position, gone.len(), &new[come])
        };
        let has_diff = step.before.is_some() && !step.is_delete();
        let diff = if has_diff { change::lines(step) } else { Vec::new() };
        let version = serde_json::to_string(&Version {
            notes: change::notes(step).iter().map(|note| safe(note)).collect(),
            diff: diff.iter().map(|line| safe(&line.to_string())).collect(),
            edits: changed.map(edit).collect(),
        })?;
        let bytes = version.len();
        self.versions.push(version);
        self.latest = text;
        Ok(bytes)
    }

    pub(super) fn into_json(self) -> String {
        format!("[{}]", self.versions.join(","))
    }
}
