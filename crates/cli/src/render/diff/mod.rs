//! The difference between two objects, as lines of YAML: what changed, under the fields that lead to it.

mod fields;
mod yaml;

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use kube_informer_model::list_key::{self, name_of};
use serde_json::{Map, Value};
use similar::{Algorithm, DiffOp, DiffTag};

use fields::Cursor;
pub(crate) use fields::ShownFields;

/// Below this a value is one line of JSON, or indentation alone would grow with the square of the depth.
const DEEPEST: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mark {
    Same,
    Removed,
    Added,
    /// Something that is no line of the object, such as a list's new order.
    Note,
}

pub(crate) struct Line {
    pub(crate) mark: Mark,
    pub(crate) indent: usize,
    pub(crate) text: String,
}

/// No lines if nothing that `fields` shows has changed. An absent side gives the whole of the other.
pub(crate) fn lines(old: Option<&Value>, new: Option<&Value>, fields: &ShownFields) -> Vec<Line> {
    let empty = Map::new();
    let [old, new] = [old, new].map(|side| side.and_then(Value::as_object).unwrap_or(&empty));
    maps(old, new, &fields.root(), 0)
}

fn line(mark: Mark, indent: usize, text: String) -> Line {
    Line { mark, indent, text }
}

/// What stands before a value: `key:` or a list's dash.
#[derive(Clone, Copy)]
enum Label<'a> {
    Field(&'a str),
    Item,
}

impl Label<'_> {
    fn with(self, value: &str) -> String {
        let space = if value.is_empty() { "" } else { " " };
        match self {
            Label::Field(name) => format!("{}:{space}{value}", yaml::string(name)),
            Label::Item => format!("-{space}{value}"),
        }
    }

    /// Puts the label before `body`, which stands one level deeper than `indent`.
    fn above(self, mut body: Vec<Line>, mark: Mark, indent: usize) -> Vec<Line> {
        match (self, body.first_mut()) {
            (_, None) => {}
            (Label::Item, Some(first)) if first.mark == mark && first.indent == indent + 1 => {
                *first = line(mark, indent, self.with(&first.text));
            }
            _ => body.insert(0, line(mark, indent, self.with(""))),
        }
        body
    }
}

fn maps(old: &Map<String, Value>, new: &Map<String, Value>, at: &Cursor, indent: usize) -> Vec<Line> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changes = names.into_iter().filter_map(|name| {
        Some(compare(Label::Field(name), old.get(name), new.get(name), &at.field(name)?, indent))
    });
    changes.flatten().collect()
}

fn compare(label: Label, old: Option<&Value>, new: Option<&Value>, at: &Cursor, indent: usize) -> Vec<Line> {
    match (old, new) {
        _ if old == new => Vec::new(),
        (Some(Value::Object(old)), Some(Value::Object(new))) if indent < DEEPEST => {
            label.above(maps(old, new, at, indent + 1), Mark::Same, indent)
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if indent < DEEPEST => {
            label.above(lists(old, new, at, indent + 1), Mark::Same, indent)
        }
        (Some(Value::String(old)), Some(Value::String(new)))
            if yaml::is_block(old) && yaml::is_block(new) && at.in_focus() =>
        {
            blocks(label, old, new, indent)
        }
        _ => {
            let sides = [(old, Mark::Removed), (new, Mark::Added)].into_iter();
            sides.filter_map(|(side, mark)| Some(whole(label, side?, mark, at, indent))).flatten().collect()
        }
    }
}

fn whole(label: Label, value: &Value, mark: Mark, at: &Cursor, indent: usize) -> Vec<Line> {
    let body: Vec<Vec<Line>> = match value {
        Value::Object(map) if !map.is_empty() && indent < DEEPEST => {
            let mut fields: Vec<_> = map.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            let field = |(name, value): (&String, &Value)| {
                Some(whole(Label::Field(name), value, mark, &at.field(name)?, indent + 1))
            };
            fields.into_iter().filter_map(field).collect()
        }
        Value::Array(list) if !list.is_empty() && indent < DEEPEST => {
            let key = list_key::find(list, &[]);
            let item = |(position, value)| {
                Some(whole(Label::Item, value, mark, &at.item(position, &name_of(value, key))?, indent + 1))
            };
            list.iter().enumerate().filter_map(item).collect()
        }
        _ if !at.in_focus() => return Vec::new(),
        Value::String(text) if yaml::is_block(text) => {
            let rows = text.split_terminator('\n').map(|row| line(mark, indent + 1, row.to_owned()));
            return [line(mark, indent, block_header(label, text))].into_iter().chain(rows).collect();
        }
        _ => return vec![line(mark, indent, label.with(&yaml::inline(value)))],
    };
    label.above(body.into_iter().flatten().collect(), mark, indent)
}

fn block_header(label: Label, text: &str) -> String {
    label.with(if text.ends_with('\n') { "|" } else { "|-" })
}

fn blocks(label: Label, old: &str, new: &str, indent: usize) -> Vec<Line> {
    let (before, after) = (block_header(label, old), block_header(label, new));
    let mut out = if before == after {
        vec![line(Mark::Same, indent, after)]
    } else {
        vec![line(Mark::Removed, indent, before), line(Mark::Added, indent, after)]
    };
    let [old, new] = [old, new].map(|text| text.split_terminator('\n').collect::<Vec<_>>());
    for group in similar::group_diff_ops(edits(&old, &new), 2) {
        if group.first().is_some_and(|edit| edit.old_range().start > 0) {
            out.push(line(Mark::Same, indent + 1, "...".into()));
        }
        for edit in group {
            let mut push =
                |mark, rows: &[&str]| out.extend(rows.iter().map(|&row| line(mark, indent + 1, row.into())));
            if edit.tag() == DiffTag::Equal {
                push(Mark::Same, &old[edit.old_range()]);
            } else {
                push(Mark::Removed, &old[edit.old_range()]);
                push(Mark::Added, &new[edit.new_range()]);
            }
        }
    }
    out
}

/// Past the deadline the edits are still right, only not the fewest.
fn edits<T: std::hash::Hash + Ord>(old: &[T], new: &[T]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        old,
        new,
        Some(Instant::now() + Duration::from_secs(1)),
    )
}

fn lists(old: &[Value], new: &[Value], at: &Cursor, indent: usize) -> Vec<Line> {
    let key = list_key::find(old, new);
    let [old_names, new_names] = [old, new].map(|list| {
        let name = |item| if key.is_some() { name_of(item, key) } else { item.to_string() };
        list.iter().map(name).collect::<Vec<_>>()
    });
    let mut pairs: Vec<(Option<usize>, Option<usize>)> = Vec::new();
    let mut reordered = false;
    if key.is_some() {
        let mut unmatched: HashMap<_, _> = old_names.iter().zip(0..).collect();
        let matched: Vec<_> =
            new_names.iter().zip(0..).map(|(name, to)| (unmatched.remove(name), Some(to))).collect();
        reordered = !matched.iter().filter_map(|(from, _)| *from).is_sorted();
        pairs.extend(
            unmatched.into_values().collect::<BTreeSet<_>>().into_iter().map(|from| (Some(from), None)),
        );
        pairs.extend(matched);
    } else {
        for edit in edits(&old_names, &new_names).into_iter().filter(|edit| edit.tag() != DiffTag::Equal) {
            let (from, to) = (edit.old_range(), edit.new_range());
            if from.len() == to.len() {
                pairs.extend(from.map(Some).zip(to.map(Some)));
            } else {
                pairs.extend(from.map(|from| (Some(from), None)).chain(to.map(|to| (None, Some(to)))));
            }
        }
    }

    let mut out = Vec::new();
    for (from, to) in pairs {
        let (before, after) = (from.map(|from| &old[from]), to.map(|to| &new[to]));
        let (Some(position), Some(item)) = (to.or(from), after.or(before)) else { continue };
        let Some(at) = at.item(position, &name_of(item, key)) else { continue };
        match (key, before, after) {
            (Some(key), Some(Value::Object(before)), Some(Value::Object(after))) => {
                let mut body = maps(before, after, &at, indent + 1);
                if !body.is_empty() {
                    body.insert(
                        0,
                        line(Mark::Same, indent + 1, Label::Field(key).with(&yaml::inline(&item[key]))),
                    );
                }
                out.extend(Label::Item.above(body, Mark::Same, indent));
            }
            _ => out.extend(compare(Label::Item, before, after, &at, indent)),
        }
    }
    // Order matters for init containers and environment variables, so it gets a line.
    if reordered && at.in_focus() {
        out.push(line(Mark::Note, indent, format!("# new order: {}", new_names.join(", "))));
    }
    out
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn show(old: &Value, new: &Value, focus: &[&str], ignore: &[&str]) -> Vec<String> {
        let [focus, ignore] =
            [focus, ignore].map(|paths| paths.iter().map(|it| it.parse().unwrap()).collect::<Vec<_>>());
        let show = |line: Line| {
            format!("{}{}{}", [" ", "-", "+", "~"][line.mark as usize], "  ".repeat(line.indent), line.text)
        };
        lines(Some(old), Some(new), &ShownFields::new(&focus, &ignore, false, false))
            .into_iter()
            .map(show)
            .collect()
    }

    #[test]
    fn items_are_matched_by_name_and_a_new_order_is_one_line() {
        let old =
            json!({"c": [{"name": "a", "image": "1.x"}, {"name": "b", "image": "z"}, {"name": "gone"}]});
        let new = json!({"c": [{"name": "b", "image": "z"}, {"name": "a", "image": "2.x"}]});
        let expected = [
            " c:",
            "-  - name: gone",
            "   - name: a",
            "-    image: 1.x",
            "+    image: 2.x",
            "~  # new order: b, a",
        ];
        assert_eq!(show(&old, &new, &[], &[]), expected);
        for focus in ["c.image", "c[*].image", "c[a].image", "c[1].image"] {
            assert_eq!(
                show(&old, &new, &[focus], &[]),
                [" c:", "   - name: a", "-    image: 1.x", "+    image: 2.x"]
            );
        }
        assert!(show(&old, &new, &["c[b]"], &[]).is_empty());
        assert_eq!(show(&old, &new, &[], &["c.image"]).len(), 3);
    }

    #[test]
    fn noise_is_hidden_unless_it_is_the_focus() {
        let node = |at: &str| {
            json!({"metadata": {"resourceVersion": at, "managedFields": [at]},
                   "status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": at}]}})
        };
        assert!(show(&node("a"), &node("b"), &[], &[]).is_empty());
        assert!(show(&node("a"), &node("b"), &["status"], &[]).is_empty());
        assert_eq!(show(&node("a"), &node("b"), &["status.conditions[*].lastHeartbeatTime"], &[]).len(), 5);
    }

    #[test]
    fn a_long_text_shows_only_the_lines_around_a_change() {
        let [old, new] = ["a\nb\nc\nd\ne\nf\n", "a\nb\nc\nd\ne\nF\n"].map(|text| json!({"t": text}));
        assert_eq!(show(&old, &new, &[], &[]), [" t: |", "   ...", "   d", "   e", "-  f", "+  F"]);
    }

    #[test]
    fn no_two_different_values_look_alike() {
        let values = json!([
            null, 1, "1", true, "true", "", {}, [], "{}", [[]], [{}], {"a": {}}, {"a": null}, [1, 2], [2, 1], [1, 1],
            "a\nb", "a\nb\n", "a\nb\n\n", "a\r\nb", [{"name": "a"}], [{"name": "a"}, {"name": "a"}],
            [{"name": "a"}, {"name": "b"}], [{"name": "b"}, {"name": "a"}], [{"name": 1}], [{"name": "1"}]
        ]);
        for old in values.as_array().unwrap() {
            for new in values.as_array().unwrap() {
                let shown = show(&json!({"v": old}), &json!({"v": new}), &[], &[]);
                assert_eq!(shown.iter().any(|line| !line.starts_with(' ')), old != new, "{old} to {new}");
            }
        }
    }
}
