//! The difference between two strings, where showing both whole would bury it.

use base64::{Engine, engine::general_purpose::STANDARD};
use similar::DiffTag;

use super::{Label, Line, Mark, line};
use crate::{
    render::{excerpt, yaml},
    timeline::pairing::edits,
};

/// In bytes. A value or a line that is no longer is shown whole.
const LONG: usize = 1000;

/// `None` if both are better shown whole.
pub(super) fn compare(label: Label, old: &str, new: &str, indent: usize) -> Option<Vec<Line>> {
    let is_long = old.len().min(new.len()) > LONG;
    let are_blocks = yaml::is_block(old) && yaml::is_block(new);
    if !is_long && !are_blocks {
        return None;
    }
    let note = |words: &str| line(Mark::Note, indent + 1, format!("# {words}"));
    let [old_bytes, new_bytes] = [old, new].map(|text| STANDARD.decode(text).ok());
    let Some((before, after)) = old_bytes.zip(new_bytes) else {
        return Some(blocks(label, old, new, indent));
    };
    Some(match (str::from_utf8(&before), str::from_utf8(&after)) {
        (Ok(before), Ok(after)) => {
            let mut lines = blocks(label, before, after, indent);
            lines.push(note("decoded from base64"));
            lines
        }
        _ => {
            let first = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
            let words = format!(
                "binary: {} bytes, then {}; they first differ at byte {first}",
                before.len(),
                after.len()
            );
            vec![line(Mark::Same, indent, label.with("")), note(&words)]
        }
    })
}

pub(super) fn block_header(label: Label, text: &str) -> String {
    label.with(match text.len() - text.trim_end_matches('\n').len() {
        0 => "|-",
        1 => "|",
        _ => "|+",
    })
}

fn blocks(label: Label, old: &str, new: &str, indent: usize) -> Vec<Line> {
    let (before, after) = (block_header(label, old), block_header(label, new));
    let mut out = if before == after {
        vec![line(Mark::Same, indent, after)]
    } else {
        vec![line(Mark::Removed, indent, before), line(Mark::Added, indent, after)]
    };
    let [old, new] = [old, new].map(|text| text.split_terminator('\n').collect::<Vec<&str>>());
    let row = |mark: Mark, text: &str| line(mark, indent + 1, text.to_owned());
    for group in similar::group_diff_ops(edits(&old, &new), 2) {
        if group.first().is_some_and(|edit| edit.old_range().start > 0) {
            out.push(row(Mark::Same, "..."));
        }
        for edit in group {
            let (removed, added) = (&old[edit.old_range()], &new[edit.new_range()]);
            if edit.tag() == DiffTag::Equal {
                let short = |text: &str| {
                    if text.len() > LONG {
                        format!("{}...", &text[..text.floor_char_boundary(80)])
                    } else {
                        text.to_owned()
                    }
                };
                out.extend(removed.iter().map(|text| row(Mark::Same, &short(text))));
            } else if removed.len() == added.len() && removed.iter().any(|text| text.len() > LONG) {
                for (removed, added) in removed.iter().zip(added) {
                    let (places, count) = excerpt::places(removed, added);
                    out.extend(
                        places.iter().flat_map(|[old, new]| [row(Mark::Removed, old), row(Mark::Added, new)]),
                    );
                    out.extend((count > places.len()).then(|| {
                        row(Mark::Note, &format!("# and {} more in this line", count - places.len()))
                    }));
                }
            } else {
                out.extend(removed.iter().map(|text| row(Mark::Removed, text)));
                out.extend(added.iter().map(|text| row(Mark::Added, text)));
            }
        }
    }
    out
}
