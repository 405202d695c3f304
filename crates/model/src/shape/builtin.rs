//! The shapes of the built-in kinds, from a generated table.
//!
//! A struct is its name and then a line for each field, after every struct that it contains. `= APIVERSION KIND STRUCT`
//! makes one a kind. A field is a tab and `NAME SHAPE WHEN_EMPTY`, then any of `merge=KEY`, `replace`, `retain` and
//! `default=JSON`. A shape is a scalar's or a struct's name, `{}SHAPE` for a map, `[KEY,KEY]SHAPE` for a keyed list or
//! `[]SHAPE` for a set, and is atomic after a `!`.

use std::{collections::HashMap, sync::LazyLock};

use super::{Field, Form, Map, Shape, Strategy, WhenEmpty};

/// Structs by their names, and kinds by `APIVERSION KIND`.
type Table = HashMap<&'static str, Shape>;

static TABLE: LazyLock<Table> =
    LazyLock::new(|| parse(include_str!("builtin.txt")).expect("the generated table is well formed"));

impl Shape {
    /// The shape of a built-in kind in a stable version, if `k8s.io/api` has it.
    pub fn builtin(api_version: &str, kind: &str) -> Option<&'static Self> {
        TABLE.get(format!("{api_version} {kind}").as_str())
    }

    /// The shape of every object's `metadata`.
    pub fn metadata() -> &'static Self {
        &TABLE["meta/v1.ObjectMeta"]
    }
}

fn parse(text: &'static str) -> Option<Table> {
    let mut table = Table::new();
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).peekable();
    while let Some(line) = lines.next() {
        if let Some(kind) = line.strip_prefix("= ") {
            let (kind, name) = kind.rsplit_once(' ')?;
            table.insert(kind, shape(name, &table)?);
            continue;
        }
        let mut map = Map::default();
        while let Some(line) = lines.next_if(|line| line.starts_with('\t')) {
            let (name, rest) = line.trim().split_once(' ')?;
            map.fields.insert(name.to_owned(), field(rest, &table)?);
        }
        table.insert(line, Shape::map(map));
    }
    Some(table)
}

fn field(text: &str, table: &Table) -> Option<Field> {
    let mut words = text.split(' ');
    let mut field = Field { shape: shape(words.next()?, table)?, ..Field::default() };
    for word in words {
        match word.split_once('=').unwrap_or((word, "")) {
            ("optional", _) => field.when_empty = WhenEmpty::Optional,
            ("omit", _) => field.when_empty = WhenEmpty::Omit,
            ("zero", _) => field.when_empty = WhenEmpty::Zero,
            ("null", _) => field.when_empty = WhenEmpty::Null,
            ("merge", key) => field.strategy = Strategy::Merge(key.to_owned()),
            ("replace", _) => field.strategy = Strategy::Replace,
            ("retain", _) => field.retains_keys = true,
            ("default", json) => field.default = Some(serde_json::from_str(json).ok()?),
            _ => return None,
        }
    }
    Some(field)
}

fn shape(text: &str, table: &Table) -> Option<Shape> {
    let (atomic, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
    if let Some(value) = text.strip_prefix("{}") {
        return Some(Shape::map(Map { others: Some(shape(value, table)?), atomic, ..Map::default() }));
    }
    if let Some((keys, item)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let keys = keys.split_terminator(',').map(String::from).collect();
        return Some(Shape::list(shape(item, table)?, (!atomic).then_some(keys)));
    }
    Some(Shape(match text {
        "any" => Form::Any,
        "string" => Form::String,
        "number" => Form::Number,
        "bool" => Form::Bool,
        "quantity" => Form::Quantity,
        "scalar" => Form::Scalar,
        name => match &table.get(name)?.0 {
            Form::Map(map) if atomic => return Some(Shape::map(Map { atomic, ..Map::clone(map) })),
            form => form.clone(),
        },
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_table_has_list_keys_with_their_defaults() {
        let spec = Shape::builtin("v1", "Service").unwrap().under("spec");
        assert_eq!(spec.under("ports").step_to(&json!({"port": 80})), r#"k:{"port":80,"protocol":"TCP"}"#);
        assert!(spec.under("selector").is_atomic());
        assert_eq!(Shape::metadata().under("finalizers").step_to(&json!("a")), r#"v:"a""#);
        assert!(Shape::metadata().under("ownerReferences").item().is_atomic());
        assert_eq!(Shape::builtin("v1", "Widget"), None);
    }
}
