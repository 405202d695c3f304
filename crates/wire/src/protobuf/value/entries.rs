//! Messages and maps as serde maps.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::{Node, Value, parts};
use crate::protobuf::error::{Error, misfit, other_shape, passed_under};
use crate::protobuf::peek::text;
use crate::protobuf::reader::{self, Raw};
use crate::protobuf::schema::{Field, Message, Shape, Type};

/// `ObjectMeta.managedFields`
pub(in crate::protobuf) const MANAGED_FIELDS: u64 = 17;

/// One type for both messages and maps, so that each visitor is compiled once.
pub(in crate::protobuf) struct Entries<'a> {
    /// `Type::Message` for a message. For a map, the type of its values.
    of: Type,
    is_map: bool,
    /// Every key that the visitor reads, if it says so.
    wanted: Option<&'static [&'static str]>,
    level: Level<'a>,
    /// The messages that `level` is inlined in, innermost first.
    outer: [Option<Level<'a>>; 2],
    /// `apiVersion` and `kind`, as far as they are still to be given.
    type_meta: [Option<&'a str>; 2],
    /// Empty unless the visitor is at an entry.
    key: &'a str,
    value: Value<'a>,
}

#[derive(Clone, Copy)]
struct Level<'a> {
    /// By number. A map has none.
    fields: &'static [Option<Field>],
    bytes: &'a [u8],
    /// A lower number than this would be out of order.
    lowest: u64,
    /// A bit for each collection that JSON would have even if it is empty, and that has not come yet.
    owed: u64,
}

impl<'a> Level<'a> {
    #[inline]
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        let fields = message.fields();
        Self { fields: &fields.by_number, bytes, lowest: 0, owed: fields.always_written }
    }

    /// A level that is no message.
    #[inline]
    fn flat(bytes: &'a [u8]) -> Self {
        Self { fields: &[], bytes, lowest: 0, owed: 0 }
    }
}

impl<'a> Entries<'a> {
    /// Hands a message or a map to a visitor. `type_meta` takes the place of the message's own.
    ///
    /// The result is not looked at on its way out, which would copy a value that may be kilobytes.
    #[inline]
    pub(in crate::protobuf) fn visit<V: Visitor<'a>>(
        value: &Value<'a>,
        wanted: Option<&'static [&'static str]>,
        type_meta: Option<[&'a str; 2]>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (of, is_map, level, type_meta) = match value.node {
            Node::One(of @ Type::Message(message), Raw::Bytes(bytes)) => {
                (of, false, Level::new(message, bytes), type_meta.or(message.kind))
            }
            Node::Map(of, bytes) => (of, true, Level::flat(bytes), None),
            _ => return Err(other_shape("a map")),
        };
        // A visitor may go by the kind, so that comes first: at the end of a level that has nothing else.
        let (level, outer, type_meta) = match type_meta {
            Some(both) => (Level::flat(&[]), [Some(level), None], both.map(Some)),
            None => (level, [None; 2], [None; 2]),
        };
        let value = Value { node: Node::Null, nesting: value.nesting.descend(1)? };
        visitor.visit_map(&mut Self { of, is_map, wanted, level, outer, type_meta, key: "", value })
    }

    /// Moves `key` and `value` to the next entry, if there is one. It runs hundreds of times for a Pod, so all
    /// but a single value is left to other functions.
    #[inline(never)]
    fn advance(&mut self) -> Result<bool, Error> {
        self.key = "";
        loop {
            let mut rest = self.level.bytes;
            if rest.is_empty() {
                if self.level.owed == 0 && self.outer[0].is_none() {
                    return Ok(false);
                }
                if self.conclude() {
                    return Ok(true);
                }
                continue;
            }
            let (number, raw) = reader::field(&mut rest)?;
            match usize::try_from(number).ok().and_then(|number| self.level.fields.get(number)) {
                Some(Some(field)) if field.shape == Shape::One && number >= self.level.lowest => {
                    (self.level.bytes, self.level.lowest) = (rest, number + 1);
                    if !(field.omit_empty && matches!(raw, Raw::Varint(0) | Raw::Bytes([]))) {
                        return Ok(self.found(field.name, Node::One(field.of, raw)));
                    }
                }
                _ if self.is_map => return self.next_in_map(),
                field if self.next_compound(field.and_then(Option::as_ref))? => return Ok(true),
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn found(&mut self, key: &'a str, node: Node<'a>) -> bool {
        (self.key, self.value.node) = (key, node);
        true
    }

    #[inline(never)]
    fn next_in_map(&mut self) -> Result<bool, Error> {
        let (_, Raw::Bytes(entry)) = reader::field(&mut self.level.bytes)? else { return Err(misfit()) };
        let [Raw::Bytes(key), value] = parts(entry, [Raw::Bytes(b""), Raw::Fixed])? else {
            return Err(misfit());
        };
        let key = reader::utf8(key)
            .ok_or_else(|| Error::needs_json(format_args!("the key {:?} is not UTF-8", text(key))))?;
        // Go leaves out a nil value, which JSON has as null.
        Ok(self.found(key, if let Raw::Fixed = value { Node::Null } else { Node::One(self.of, value) }))
    }

    /// Takes a collection, an inlined message or an unknown field, and says whether that gave an entry.
    #[inline(never)]
    fn next_compound(&mut self, field: Option<&'static Field>) -> Result<bool, Error> {
        let start = self.level.bytes;
        let mut rest = start;
        let (number, raw) = reader::field(&mut rest)?;
        if number < self.level.lowest {
            return Err(Error::needs_json("its fields are repeated or out of order"));
        }
        (self.level.bytes, self.level.lowest) = (rest, number + u64::from(field.is_some()));
        let Some(field) = field else { return self.pass_unknown(number).map(|()| false) };
        if field.shape == Shape::Inline {
            let (Type::Message(inner), Raw::Bytes(bytes), None) = (field.of, raw, self.outer[1]) else {
                return Err(misfit());
            };
            self.outer = [Some(self.level), self.outer[0]];
            self.level = Level::new(inner, bytes);
            return Ok(false);
        }
        let mut count = 1;
        while !rest.is_empty() && reader::field(&mut rest)?.0 == number {
            (self.level.bytes, count) = (rest, count + 1);
        }
        self.level.owed &= !1_u64.unbounded_shl(number as u32);
        let (run, nesting) = (&start[..start.len() - self.level.bytes.len()], self.value.nesting);
        Ok(match field.shape {
            _ if nesting.skip_managed_fields && nesting.depth == 2 && field.name == "managedFields" => false,
            Shape::Map => self.found(field.name, Node::Map(field.of, run)),
            _ => self.found(field.name, Node::List(field.of, run, count)),
        })
    }

    /// After a level's last field: gives an entry that JSON has and protobuf leaves out, or else leaves the level.
    #[inline(never)]
    fn conclude(&mut self) -> bool {
        let owed = self.level.owed;
        self.level.owed &= owed.wrapping_sub(1);
        if owed != 0
            && let Some(field) = &self.level.fields[owed.trailing_zeros() as usize]
        {
            let is_map = field.shape == Shape::Map;
            let empty = if is_map { Node::Map(field.of, &[]) } else { Node::List(field.of, &[], 0) };
            return self.found(field.name, empty);
        }
        if let [Some(text), next] = self.type_meta {
            self.type_meta = [next, None];
            return self.found(if next.is_none() { "kind" } else { "apiVersion" }, Node::Text(text));
        }
        if let [Some(parent), grandparent] = self.outer {
            (self.level, self.outer) = (parent, [grandparent, None]);
        }
        false
    }

    /// A field that the table lacks has no name. It is safe to drop only if the visitor reads no such field.
    #[cold]
    fn pass_unknown(&self, number: u64) -> Result<(), Error> {
        let Type::Message(message) = self.of else { return Err(misfit()) };
        if self.wanted.is_some_and(|wanted| wanted.iter().all(|key| message.has(key))) {
            return Ok(());
        }
        Err(Error::needs_json(format_args!("field {number} of {} is not in the field table", message.name)))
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
        seed.deserialize(&self.value)
    }
}

impl Drop for Entries<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.key.is_empty() {
            passed_under(format_args!(".{}", self.key));
        }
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
