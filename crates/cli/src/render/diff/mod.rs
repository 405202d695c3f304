//! The difference between two objects, as lines of YAML: what changed, under the fields that lead to it.

mod text;

use std::collections::BTreeSet;

use kube_informer_model::Shape;
use kube_informer_model::list_key::{self, name_of};
use serde_json::{Map, Value};

use self::text::block_header;
use super::{excerpt, yaml};
use crate::timeline::fields::shape_under;
use crate::timeline::pairing::{Pair, pair};
use crate::timeline::shown::{Cursor, DEEPEST, ShownFields};

/// In characters, of an unchanged value.
const LONGEST_CONTEXT: usize = 120;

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

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = match self.mark {
            Mark::Same => ' ',
            Mark::Removed => '-',
            Mark::Added => '+',
            Mark::Note => '~',
        };
        write!(f, "{sign} {}{}", "  ".repeat(self.indent), self.text)
    }
}

/// No lines if nothing that `fields` shows has changed. An absent side gives the whole of the other.
pub(crate) fn lines(
    old: Option<&Value>,
    new: Option<&Value>,
    shape: &Shape,
    fields: &ShownFields,
) -> Vec<Line> {
    let empty = Map::new();
    let [old, new] = [old, new].map(|side| side.and_then(Value::as_object).unwrap_or(&empty));
    maps(old, new, shape, &fields.root(), 0)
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

fn maps(
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    shape: &Shape,
    at: &Cursor,
    indent: usize,
) -> Vec<Line> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changes = names.into_iter().filter_map(|name| {
        Some(compare(
            Label::Field(name),
            old.get(name),
            new.get(name),
            shape_under(shape, name, indent),
            &at.field(name)?,
            indent,
        ))
    });
    changes.flatten().collect()
}

fn compare(
    label: Label,
    old: Option<&Value>,
    new: Option<&Value>,
    shape: &Shape,
    at: &Cursor,
    indent: usize,
) -> Vec<Line> {
    match (old, new) {
        _ if old == new => Vec::new(),
        (Some(Value::Object(old)), Some(Value::Object(new))) if indent < DEEPEST => {
            label.above(maps(old, new, shape, at, indent + 1), Mark::Same, indent)
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if indent < DEEPEST => {
            label.above(lists(old, new, shape, at, indent + 1), Mark::Same, indent)
        }
        (Some(Value::String(old)), Some(Value::String(new)))
            if at.in_focus()
                && let Some(lines) = text::compare(label, old, new, indent) =>
        {
            lines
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

fn unchanged(label: Label, value: &Value, indent: usize) -> Line {
    line(Mark::Same, indent, label.with(&excerpt::start(&yaml::inline(value), LONGEST_CONTEXT)))
}

/// In a list of arguments, the unchanged flag whose value the item is.
fn flag_before<'a>(pair: &Pair<'_>, old: &'a [Value], new: &[Value]) -> Option<&'a Value> {
    let (flag, now) = (&old[pair.old?.0.checked_sub(1)?], &new[pair.new?.0.checked_sub(1)?]);
    let is_flag = flag.as_str().is_some_and(|it| it.starts_with('-') && !it.contains('='));
    (is_flag && flag == now).then_some(flag)
}

fn lists(old: &[Value], new: &[Value], shape: &Shape, at: &Cursor, indent: usize) -> Vec<Line> {
    let (pairing, mut out) = (pair(old, new, shape), Vec::new());
    for pair in &pairing.pairs {
        let (list, Some(at)) = (at, at.item(pair.position(), &pair.name)) else { continue };
        let [before, after] = [pair.old, pair.new].map(|side| side.map(|(_, item)| item));
        match (pair.key, before, after) {
            (Some(key), Some(Value::Object(before)), Some(item @ Value::Object(after))) => {
                let mut body = maps(before, after, shape.item(), &at, indent + 1);
                if !body.is_empty() {
                    body.insert(
                        0,
                        line(Mark::Same, indent + 1, Label::Field(key).with(&yaml::inline(&item[key]))),
                    );
                }
                out.extend(Label::Item.above(body, Mark::Same, indent));
            }
            (None, Some(Value::Object(before)), Some(Value::Object(after))) if indent < DEEPEST => {
                let changes = maps(before, after, shape.item(), &at, indent + 1);
                let context = pair.context(&at, indent).into_iter().filter(|_| !changes.is_empty());
                let context = context.map(|(name, value)| unchanged(Label::Field(&name), &value, indent + 1));
                let mut body: Vec<Line> = context.collect();
                body.extend(changes);
                out.extend(Label::Item.above(body, Mark::Same, indent));
            }
            _ => {
                let changes = compare(Label::Item, before, after, shape.item(), &at, indent);
                let flag = flag_before(pair, old, new).filter(|_| !changes.is_empty());
                let flag =
                    flag.filter(|_| list.item(pair.position() - 1, "").is_some_and(|it| it.in_focus()));
                out.extend(flag.map(|flag| unchanged(Label::Item, flag, indent)));
                out.extend(changes);
            }
        }
    }
    // Order matters for init containers and environment variables, so it gets a line.
    if pairing.is_reordered && at.in_focus() {
        let names: Vec<&str> =
            pairing.pairs.iter().filter(|it| it.new.is_some()).map(|it| &*it.name).collect();
        out.push(line(Mark::Note, indent, format!("# new order: {}", names.join(", "))));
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
        lines(Some(old), Some(new), Shape::any(), &ShownFields::new(&focus, &ignore, false, false))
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
