//! Messages and maps as serde maps, and repeated fields as serde sequences.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::error::Error;
use super::peek::text;
use super::reader::{self, Raw};
use super::schema::{Field, Message, Shape, Type};
use super::value::{Node, Place, Value, misfit, parts};

/// `ObjectMeta.managedFields`
pub(super) const MANAGED_FIELDS: u64 = 17;

#[cold]
fn other_shape(wanted: &str) -> Error {
    Error::needs_json(format_args!("the Rust type wants {wanted}, and the field table has something else"))
}

pub(super) struct Items<'a> {
    of: Type,
    rest: &'a [u8],
    place: Place,
    index: usize,
}

impl<'a> Items<'a> {
    pub(super) fn new(value: &Value<'a>) -> Result<Self, Error> {
        let (of, rest) = match value.node {
            Node::List(of, rest) => (of, rest),
            Node::One(Type::Strings, Raw::Bytes(rest)) => {
                if reader::fields(rest).any(|field| !matches!(field, Ok((1, _)))) {
                    return Err(misfit());
                }
                (Type::String, rest)
            }
            _ => return Err(other_shape("a list")),
        };
        Ok(Self { of, rest, place: value.place.descend(1)?, index: 0 })
    }

    /// A tuple or an array may stop asking before the end.
    pub(super) fn end(&self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(other_shape("fewer items")) }
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let (_, raw) = reader::field(&mut self.rest)?;
        self.index += 1;
        match seed.deserialize(&Value { node: Node::One(self.of, raw), place: self.place }) {
            Ok(value) => Ok(Some(value)),
            Err(mut error) => {
                error.under(format_args!("[{}]", self.index - 1));
                Err(error)
            }
        }
    }

    /// Exact, so that a `Vec` of large structs has no spare capacity.
    fn size_hint(&self) -> Option<usize> {
        Some(reader::fields(self.rest).count())
    }
}

/// One type for both messages and maps, so that each visitor is compiled once.
pub(super) struct Entries<'a> {
    source: Source<'a>,
    skip_managed_fields: bool,
    key: &'a str,
    value: Value<'a>,
}

#[allow(clippy::large_enum_variant, reason = "it lives on the stack, and nearly all are messages")]
enum Source<'a> {
    Message(Walk<'a>),
    Map(Type, &'a [u8]),
}

impl<'a> Entries<'a> {
    /// `wanted` has every key that the visitor reads, if it says so.
    #[inline]
    pub(super) fn new(value: &Value<'a>, wanted: Option<&'static [&'static str]>) -> Result<Self, Error> {
        let source = match value.node {
            Node::One(Type::Message(message), Raw::Bytes(bytes)) => Source::Message(Walk {
                message,
                wanted,
                api_version: message.kind.map(|(api_version, _)| api_version),
                kind: message.kind.map(|(_, kind)| kind),
                level: Level::new(message, bytes),
                outer: [None; 2],
            }),
            Node::Map(of, rest) => Source::Map(of, rest),
            _ => return Err(other_shape("a map")),
        };
        let place = value.place.descend(1)?;
        Ok(Self {
            source,
            skip_managed_fields: place.skip_managed_fields,
            key: "",
            value: Value { node: Node::Null, place },
        })
    }

    pub(super) fn with_type(mut self, api_version: &'a str, kind: &'a str) -> Self {
        if let Source::Message(walk) = &mut self.source {
            (walk.api_version, walk.kind) = (Some(api_version), Some(kind));
        }
        self
    }

    /// Moves `key` and `value` to the next entry, if there is one.
    #[inline(never)]
    fn advance(&mut self) -> Result<bool, Error> {
        (self.key, self.value.node) = match &mut self.source {
            Source::Message(walk) => {
                let skip_managed_fields = self.skip_managed_fields && self.value.place.depth == 2;
                return walk.next(skip_managed_fields, &mut self.key, &mut self.value.node);
            }
            Source::Map(_, []) => return Ok(false),
            Source::Map(of, rest) => {
                let (_, Raw::Bytes(entry)) = reader::field(rest)? else { return Err(misfit()) };
                let [Raw::Bytes(key), value] = parts(entry, [Raw::Bytes(b""), Raw::Fixed])? else {
                    return Err(misfit());
                };
                let key = str::from_utf8(key)
                    .map_err(|_| Error::needs_json(format_args!("the key {:?} is not UTF-8", text(key))))?;
                // Go leaves out a nil value, which JSON has as null.
                (key, if let Raw::Fixed = value { Node::Null } else { Node::One(*of, value) })
            }
        };
        Ok(true)
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(Key(self.key)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.place.skip_managed_fields = self.skip_managed_fields && self.key == "metadata";
        // Changed in place: a `map_err` would copy the value, which may be kilobytes.
        let mut outcome = seed.deserialize(&self.value);
        if let Err(error) = &mut outcome {
            error.under(format_args!(".{}", self.key));
        }
        outcome
    }
}

/// Like serde's own string deserializer, but it also fills a newtype.
struct Key<'a>(&'a str);

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// Steps through a message and its part of the table together. Both are in the order of field numbers.
struct Walk<'a> {
    message: &'static Message,
    wanted: Option<&'static [&'static str]>,
    /// These two come first, and are `None` once given.
    api_version: Option<&'a str>,
    kind: Option<&'a str>,
    level: Level<'a>,
    /// The messages that `level` is inlined in, innermost first.
    outer: [Option<Level<'a>>; 2],
}

#[derive(Clone, Copy)]
struct Level<'a> {
    fields: &'static [Field],
    bytes: &'a [u8],
    /// A lower number than this would be out of order.
    lowest: u64,
}

impl<'a> Level<'a> {
    #[inline]
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self { fields: message.fields(), bytes, lowest: 0 }
    }
}

impl<'a> Walk<'a> {
    /// Writes the next entry in place, if there is one.
    #[inline(always)]
    fn next(
        &mut self,
        skip_managed_fields: bool,
        key: &mut &'a str,
        value: &mut Node<'a>,
    ) -> Result<bool, Error> {
        let mut found = |name, node| {
            (*key, *value) = (name, node);
            Ok(true)
        };
        if let Some(kind) = self.kind {
            if let Some(api_version) = self.api_version.take() {
                return found("apiVersion", Node::Text(api_version));
            }
            self.kind = None;
            return found("kind", Node::Text(kind));
        }
        loop {
            let level = &mut self.level;
            let start = level.bytes;
            let mut rest = start;
            let (number, raw) =
                if rest.is_empty() { (u64::MAX, Raw::Fixed) } else { reader::field(&mut rest)? };
            while let [field, others @ ..] = level.fields
                && field.number < number
            {
                level.fields = others;
                // Protobuf has no way to write an empty collection, where JSON insists on the key.
                match field.shape {
                    Shape::List if !field.omit_empty => {
                        return found(field.name, Node::List(field.of, &[]));
                    }
                    Shape::Map if !field.omit_empty => {
                        return found(field.name, Node::Map(field.of, &[]));
                    }
                    _ => {}
                }
            }
            if start.is_empty() {
                let [Some(parent), grandparent] = self.outer else { return Ok(false) };
                (self.level, self.outer) = (parent, [grandparent, None]);
                continue;
            }
            if number < level.lowest {
                return Err(Error::needs_json("its fields are repeated or out of order"));
            }
            (level.bytes, level.lowest) = (rest, number);
            let Some((field, others)) =
                level.fields.split_first().filter(|(field, _)| field.number == number)
            else {
                self.pass_unknown(number)?;
                continue;
            };
            (level.fields, level.lowest) = (others, number + 1);
            let node = match (field.shape, field.of, raw) {
                (Shape::One, ..) if field.omit_empty && matches!(raw, Raw::Varint(0) | Raw::Bytes([])) => {
                    continue;
                }
                (Shape::One, ..) => Node::One(field.of, raw),
                (Shape::Inline, Type::Message(inner), Raw::Bytes(bytes)) if self.outer[1].is_none() => {
                    self.outer = [Some(self.level), self.outer[0]];
                    self.level = Level::new(inner, bytes);
                    continue;
                }
                (Shape::Inline, ..) => return Err(misfit()),
                (Shape::List | Shape::Map, ..) => {
                    while !rest.is_empty() && reader::field(&mut rest)?.0 == number {
                        level.bytes = rest;
                    }
                    let run = &start[..start.len() - level.bytes.len()];
                    match field.shape {
                        _ if skip_managed_fields && number == MANAGED_FIELDS => continue,
                        Shape::List => Node::List(field.of, run),
                        _ => Node::Map(field.of, run),
                    }
                }
            };
            return found(field.name, node);
        }
    }

    /// A field that the table lacks has no name. It is safe to drop only if the visitor reads no such field.
    #[cold]
    fn pass_unknown(&self, number: u64) -> Result<(), Error> {
        if self.wanted.is_some_and(|wanted| wanted.iter().all(|key| self.message.has(key))) {
            return Ok(());
        }
        Err(Error::needs_json(format_args!(
            "field {number} of {} is not in the field table",
            self.message.name
        )))
    }
}
