//! The field table of the built-in kinds, which `cargo xtask schema` generates as `schema.txt`.
//!
//! A message is a line `NAME [API_VERSION KIND]`, followed by an indented line per field, in the order of
//! their numbers: `NUMBER JSON_NAME SHAPE TYPE`. A `?` after the shape says that JSON omits the zero value.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

static MESSAGES: LazyLock<HashMap<&str, Message>> = LazyLock::new(|| {
    let mut messages = HashMap::new();
    let mut rest = include_str!("schema.txt");
    while let Some((heading, after)) = rest.split_once('\n') {
        let lines = after.split_inclusive('\n').take_while(|line| line.starts_with('\t'));
        let text;
        (text, rest) = after.split_at(lines.map(str::len).sum());
        let mut words = heading.split_ascii_whitespace();
        if let Some(name) = words.next().filter(|name| *name != "#") {
            let kind = words.next().zip(words.next()).map(<[&str; 2]>::from);
            messages.insert(name, Message { name, kind, text, fields: OnceLock::new() });
        }
    }
    messages
});

pub(super) struct Message {
    pub(super) name: &'static str,
    /// Its `apiVersion` and `kind`, which JSON has and protobuf leaves to the envelope.
    pub(super) kind: Option<[&'static str; 2]>,
    /// Parsed on first use: a program meets few of the messages.
    text: &'static str,
    fields: OnceLock<Fields>,
}

pub(super) struct Fields {
    pub(super) by_number: Box<[Option<Field>]>,
    /// A bit for each list or map that JSON has even when it is empty, which protobuf cannot write.
    pub(super) always_written: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    pub(super) omit_empty: bool,
    pub(super) of: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    One,
    List,
    Map,
    /// A message whose fields JSON writes as its parent's.
    Inline,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    Bool,
    Int32,
    Int64,
    String,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// A message around JSON text.
    Json,
    /// A message around a list of strings.
    Strings,
    Message(&'static Message),
    Unsupported,
}

impl Message {
    pub(super) fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        MESSAGES.values().find(|message| message.kind == Some([api_version, kind]))
    }

    #[inline]
    pub(super) fn fields(&self) -> &Fields {
        self.fields.get_or_init(|| Fields::parse(self.text).expect("generated lines"))
    }

    /// Whether the table knows this JSON key.
    pub(super) fn has(&self, key: &str) -> bool {
        (self.kind.is_some() && matches!(key, "apiVersion" | "kind"))
            || self.fields().by_number.iter().flatten().any(|field| match (field.shape, field.of) {
                (Shape::Inline, Type::Message(inner)) => inner.has(key),
                _ => field.name == key,
            })
    }
}

impl Fields {
    fn parse(text: &'static str) -> Option<Self> {
        let (mut by_number, mut always_written) = (Vec::new(), 0);
        for line in text.lines() {
            let (number, field) =
                Field::parse(line).filter(|(number, _)| *number as usize >= by_number.len())?;
            if matches!(field.shape, Shape::List | Shape::Map) && !field.omit_empty {
                always_written |= 1_u64.checked_shl(number)?;
            }
            by_number.resize(number as usize, None);
            by_number.push(Some(field));
        }
        Some(Self { by_number: by_number.into(), always_written })
    }
}

impl Field {
    /// With its number.
    fn parse(line: &'static str) -> Option<(u32, Self)> {
        let mut words = line.split_ascii_whitespace();
        let (number, name, shape) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let omit_empty = shape.ends_with('?');
        let shape = match shape.trim_end_matches('?') {
            "one" => Shape::One,
            "list" => Shape::List,
            "map" => Shape::Map,
            "inline" => Shape::Inline,
            _ => return None,
        };
        let of = match words.next()? {
            "bool" => Type::Bool,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "time" => Type::Time,
            "microtime" => Type::MicroTime,
            "quantity" => Type::Quantity,
            "intorstring" => Type::IntOrString,
            "json" => Type::Json,
            "strings" => Type::Strings,
            "unsupported" => Type::Unsupported,
            message => Type::Message(MESSAGES.get(message)?),
        };
        Some((number, Self { name, shape, omit_empty, of }))
    }
}

#[test]
fn every_line_of_the_table_parses_and_is_in_order() {
    assert!(MESSAGES.len() > 500);
    for message in MESSAGES.values() {
        assert!(Fields::parse(message.text).is_some(), "{}", message.name);
    }
}
