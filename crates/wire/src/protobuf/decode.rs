use serde::de::{self, Deserialize, DeserializeOwned, Visitor};

use super::error::{Error, insisting_on_json};
use super::peek::text;
use super::reader::{self, Malformed, Raw};
use super::schema::Message;
use super::value::{Entries, MANAGED_FIELDS, Nesting, Value};
use crate::object::TypeMeta;
use crate::{DecodeError, DecoderOptions};

/// Decodes the protobuf of one resource.
pub(crate) struct MessageDecoder {
    /// `None` for a kind that the table lacks.
    pub(super) message: Option<&'static Message>,
    options: DecoderOptions,
}

impl MessageDecoder {
    pub(crate) fn new(options: DecoderOptions) -> Self {
        let message = match options.metadata_only {
            true => Message::of_kind("meta.k8s.io/v1", "PartialObjectMetadata"),
            false => Message::of_kind(&options.api_version, &options.kind),
        };
        Self { message, options }
    }

    /// A type that takes any key at all, like `DynamicObject`, would lose whatever is newer than the table.
    pub(crate) fn suits<K: DeserializeOwned>(&self) -> bool {
        let mut is_struct = false;
        let _ = K::deserialize(Probe(&mut is_struct));
        self.is_built_in() && (is_struct || self.options.metadata_only)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.message.is_some()
    }

    pub(crate) fn weigh(&self, payload: &[u8]) -> usize {
        self.message.map_or(0, |message| super::weight::of(message, payload, 0))
    }

    /// The same field numbers mean other things in another kind.
    pub(crate) fn check_type(&self, sent: TypeMeta<'_>) -> Result<(), DecodeError> {
        match self.message.and_then(|message| message.kind) {
            Some([api_version, kind])
                if (api_version.as_bytes(), kind.as_bytes()) == (sent.api_version, sent.kind) =>
            {
                Ok(())
            }
            _ => Err(DecodeError::NeedsJson(format!(
                "{} {} was not expected",
                text(sent.api_version),
                text(sent.kind)
            ))),
        }
    }

    /// For a payload that has passed [`Self::check_type`].
    pub(crate) fn decode<'a, K: Deserialize<'a>>(
        &'a self,
        payload: &'a [u8],
        max_depth: usize,
    ) -> Result<K, DecodeError> {
        let message =
            self.message.ok_or_else(|| DecodeError::NeedsJson("the kind is not built in".into()))?;
        let max_depth = u32::try_from(max_depth).unwrap_or(u32::MAX);
        let nesting = Nesting { depth: 0, max_depth, skip_managed_fields: !self.options.managed_fields };
        let value = Value::message(message, payload, nesting);
        let root = Root { value, type_meta: [&self.options.api_version, &self.options.kind] };
        insisting_on_json(|| K::deserialize(root))
    }

    /// Appends the payload, less `managedFields` unless that is wanted.
    pub(crate) fn rewrite(&self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
        let mut rest = payload;
        match reader::field(&mut rest) {
            Ok((1, Raw::Bytes(metadata))) if !self.options.managed_fields => {
                let [before, after] = without_managed_fields(metadata).map_err(Error::from)?;
                out.reserve(before.len() + after.len() + rest.len() + 8);
                reader::write_varint(1 << 3 | reader::DELIMITED, out);
                reader::write_varint((before.len() + after.len()) as u64, out);
                [before, after, rest].iter().for_each(|piece| out.extend_from_slice(piece));
            }
            _ => out.extend_from_slice(payload),
        }
        Ok(())
    }
}

/// What comes before the run of `managedFields` entries, and what comes after it.
fn without_managed_fields(metadata: &[u8]) -> Result<[&[u8]; 2], Malformed> {
    let (mut rest, mut cut) = (metadata, None);
    while !rest.is_empty() {
        let start = metadata.len() - rest.len();
        if reader::field(&mut rest)?.0 == MANAGED_FIELDS {
            cut.get_or_insert(start..start).end = metadata.len() - rest.len();
        } else if cut.is_some() {
            break;
        }
    }
    let cut = cut.unwrap_or_default();
    Ok([&metadata[..cut.start], &metadata[cut.end..]])
}

/// The object itself, which goes by the resource's type even when only its metadata was sent.
struct Root<'a> {
    value: Value<'a>,
    type_meta: [&'a str; 2],
}

impl<'de> de::Deserializer<'de> for Root<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        Entries::visit(&self.value, None, Some(self.type_meta), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        Entries::visit(&self.value, Some(wanted), Some(self.type_meta), visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Notes whether a type names the fields that it reads, and gives it nothing.
struct Probe<'a>(&'a mut bool);

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only a probe"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _wanted: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = true;
        self.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
