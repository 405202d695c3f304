//! One protobuf value as a `serde::Deserializer`.

mod entries;
mod items;

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::fmt::StdIoWrite;
use jiff::fmt::temporal::DateTimePrinter;
use serde::de::value::StrDeserializer;
use serde::de::{self, Visitor};

pub(super) use self::entries::{Entries, MANAGED_FIELDS};
use self::items::Items;
use super::error::{Error, misfit};
use super::peek::text;
use super::reader::{self, Raw};
use super::schema::{Message, Type};
use crate::{DecodeError, json};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) node: Node<'a>,
    pub(super) nesting: Nesting,
}

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    /// Not looked at until serde asks for it.
    One(Type, Raw<'a>),
    /// All the occurrences of a repeated field, tags included, and how many they are.
    List(Type, &'a [u8], usize),
    Map(Type, &'a [u8]),
    Text(&'a str),
    Null,
}

/// Where in its object a value stands.
#[derive(Clone, Copy)]
pub(super) struct Nesting {
    pub(super) depth: u32,
    pub(super) max_depth: u32,
    /// The `managedFields` of the object's own metadata are not wanted.
    pub(super) skip_managed_fields: bool,
}

impl Nesting {
    /// The nesting of what lies `levels` further in.
    #[inline]
    pub(super) fn descend(self, levels: usize) -> Result<Self, Error> {
        let (depth, limit) = (self.depth as usize + levels, self.max_depth as usize);
        if depth > limit {
            Err(Error::new(DecodeError::TooDeep { depth, limit }))
        } else if depth > json::SHALLOW {
            // Only the JSON decoder knows the depth beforehand, and can make room on the stack.
            Err(Error::needs_json("it is nested very deeply"))
        } else {
            Ok(Self { depth: depth as u32, ..self })
        }
    }
}

/// What a value is in JSON's terms, for all but messages, lists and maps.
enum Leaf<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Text(std::borrow::Cow<'a, str>),
    /// A time's text, and its length.
    Time([u8; TIME_BYTES], usize),
    Json(&'a str),
}

/// Room for the longest, `-009999-01-02T01:59:59.000000Z`.
const TIME_BYTES: usize = 32;

/// Kept apart from the visitors, so that it is compiled once and not once per type.
#[inline(never)]
fn leaf<'a>(of: Type, raw: Raw<'a>, nesting: Nesting) -> Result<Leaf<'a>, Error> {
    Ok(match (of, raw) {
        (Type::String, Raw::Bytes(bytes)) => Leaf::Text(text(bytes)),
        (Type::Bool, Raw::Varint(value)) => Leaf::Bool(value != 0),
        (Type::Int32, Raw::Varint(value)) => Leaf::Int((value as i32).into()),
        (Type::Int64, Raw::Varint(value)) => Leaf::Int(value as i64),
        (Type::Bytes, Raw::Bytes(bytes)) => Leaf::Text(BASE64_STANDARD.encode(bytes).into()),
        (Type::Time | Type::MicroTime | Type::Json, Raw::Bytes([])) => Leaf::Null,
        (Type::Time | Type::MicroTime, Raw::Bytes(bytes)) => {
            let [Raw::Varint(seconds), Raw::Varint(nanos)] = parts(bytes, [Raw::Varint(0); 2])? else {
                return Err(misfit());
            };
            let (digits, nanos) = if let Type::Time = of { (0, 0) } else { (6, nanos as i32) };
            let time = Timestamp::new(seconds as i64, nanos)
                .map_err(|_| Error::needs_json("a time is out of range"))?;
            let mut text = Cursor::new([0; TIME_BYTES]);
            let printer = DateTimePrinter::new().precision(Some(digits));
            printer.print_timestamp(&time, StdIoWrite(&mut text)).map_err(Error::needs_json)?;
            Leaf::Time(*text.get_ref(), text.position() as usize)
        }
        (Type::Quantity, Raw::Bytes(bytes)) => match parts(bytes, [Raw::Bytes(b"0")])? {
            [Raw::Bytes(quantity)] => Leaf::Text(text(quantity)),
            _ => return Err(misfit()),
        },
        (Type::IntOrString, Raw::Bytes(bytes)) => {
            match parts(bytes, [Raw::Varint(0), Raw::Varint(0), Raw::Bytes(b"")])? {
                [Raw::Varint(0), Raw::Varint(value), _] => Leaf::Int((value as i32).into()),
                [Raw::Varint(1), _, Raw::Bytes(name)] => Leaf::Text(text(name)),
                _ => return Err(misfit()),
            }
        }
        (Type::Json, Raw::Bytes(bytes)) => match parts(bytes, [Raw::Fixed])? {
            [Raw::Bytes([])] => Leaf::Null,
            [Raw::Bytes(bytes)] => {
                let (Some(depth), Ok(text)) = (json::depth(bytes), str::from_utf8(bytes)) else {
                    return Err(Error::needs_json("an embedded object is not JSON"));
                };
                nesting.descend(depth)?;
                Leaf::Json(text)
            }
            _ => return Err(misfit()),
        },
        _ => return Err(misfit()),
    })
}

/// Fields 1 to N of a small message that can have no others.
#[inline]
pub(super) fn parts<'a, const N: usize>(
    mut message: &'a [u8],
    mut values: [Raw<'a>; N],
) -> Result<[Raw<'a>; N], Error> {
    while !message.is_empty() {
        let (number, raw) = reader::field(&mut message)?;
        *usize::try_from(number - 1).ok().and_then(|index| values.get_mut(index)).ok_or_else(misfit)? = raw;
    }
    Ok(values)
}

impl<'a> Value<'a> {
    pub(super) fn message(message: &'static Message, bytes: &'a [u8], nesting: Nesting) -> Self {
        Self { node: Node::One(Type::Message(message), Raw::Bytes(bytes)), nesting }
    }

    #[inline]
    fn is_null(&self) -> bool {
        match self.node {
            Node::One(Type::Time | Type::MicroTime, Raw::Bytes(bytes)) => bytes.is_empty(),
            Node::One(Type::Json, Raw::Bytes(bytes)) => matches!(bytes, b"" | b"\x0a\x00" | b"\x0a\x04null"),
            Node::Null | Node::List(_, [], _) | Node::Map(_, []) => true,
            _ => false,
        }
    }

    fn embedded<'de, V: Visitor<'de>>(text: &'de str, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_any(&mut serde_json::Deserializer::from_str(text), visitor)
            .map_err(Error::in_embedded_json)
    }
}

/// By reference, so that a value is not copied at every step.
impl<'de> de::Deserializer<'de> for &Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node {
            // The server stores protobuf too, so its JSON has null for an empty collection.
            Node::Null | Node::List(_, [], _) | Node::Map(_, []) => visitor.visit_unit(),
            Node::Text(text) => visitor.visit_borrowed_str(text),
            Node::List(..) | Node::One(Type::Strings, _) => self.deserialize_seq(visitor),
            Node::Map(..) | Node::One(Type::Message(_), _) => self.deserialize_map(visitor),
            Node::One(of, raw) => match leaf(of, raw, self.nesting)? {
                Leaf::Null => visitor.visit_unit(),
                Leaf::Bool(value) => visitor.visit_bool(value),
                Leaf::Int(value @ 0..) => visitor.visit_u64(value as u64),
                Leaf::Int(value) => visitor.visit_i64(value),
                Leaf::Text(std::borrow::Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
                Leaf::Text(std::borrow::Cow::Owned(text)) => visitor.visit_string(text),
                Leaf::Time(bytes, len) => visitor.visit_str(&text(&bytes[..len])),
                Leaf::Json(text) => Value::embedded(text, visitor),
            },
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Node::One(Type::String, Raw::Bytes(bytes)) = self.node
            && let Some(text) = reader::utf8(bytes)
        {
            return visitor.visit_borrowed_str(text);
        }
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node {
            Node::One(Type::Bool, Raw::Varint(value)) => visitor.visit_bool(value != 0),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node {
            Node::One(Type::Int32, Raw::Varint(value @ ..0x8000_0000)) => visitor.visit_u64(value),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut items = Items::new(self)?;
        let value = visitor.visit_seq(&mut items)?;
        items.end()?;
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        Entries::visit(self, None, None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        Entries::visit(self, Some(wanted), None, visitor)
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
        let Node::One(Type::String, Raw::Bytes(bytes)) = self.node else {
            return Err(Error::needs_json("an enum is read from something other than a string"));
        };
        visitor.visit_enum(StrDeserializer::new(&text(bytes)))
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        tuple tuple_struct identifier
    }
}
