//! An object's bytes, apart from the response that brought them.

use std::fmt;

use serde::Deserialize;

use crate::object::Body;
use crate::protobuf::reader::{self, Raw};
use crate::{DecodeError, Decoder, Head, HeadBytes, Object, json};

/// One byte of these flags, and four of the JSON's depth or of the limit on the protobuf's.
const PREFIX: usize = 5;
const JSON: u8 = 1;
/// A protobuf field with a head comes next.
const HAS_HEAD: u8 = 2;
/// That field is a copy, and no part of the object.
const HEAD_APART: u8 = 4;
const SECRET: u8 = 8;

/// An object that is neither decoded nor compressed. It has its type, and no `managedFields` unless they are wanted.
#[derive(Clone)]
pub struct Plain {
    pub(crate) bytes: Vec<u8>,
    pub(crate) decoder: Decoder,
}

impl Decoder {
    /// Takes an object out of its response. It will decode as it would have there. Fails beyond the limits.
    pub fn keep(&self, object: &Object<'_>) -> Result<Plain, DecodeError> {
        self.check_limits(object)?;
        let mut bytes = vec![0; PREFIX];
        let (flags, depth) = match &object.body {
            Body::Json(text, layout) => {
                self.0.json.rewrite(text, layout, &mut bytes);
                let says_secret = memchr::memmem::find(&text[layout.kind.clone()], b"\"Secret\"").is_some();
                (JSON | if says_secret { SECRET } else { 0 }, layout.depth)
            }
            Body::Protobuf(payload, type_meta) => {
                self.0.protobuf.check_type(*type_meta)?;
                self.0.protobuf.rewrite(payload, &mut bytes)?;
                let is_own_head = first_field(&bytes).is_some_and(|(metadata, _)| Head(metadata).is_exact());
                (if is_own_head { HAS_HEAD } else { 0 }, object.limits.max_depth)
            }
            Body::Dropped(_) => return Err(object.too_large()),
        };
        write_prefix(&mut bytes, flags | if self.0.is_of_secrets { SECRET } else { 0 }, depth);
        Ok(Plain { bytes, decoder: self.clone() })
    }
}

fn write_prefix(bytes: &mut [u8], flags: u8, depth: usize) {
    bytes[0] = flags;
    bytes[1..PREFIX].copy_from_slice(&u32::try_from(depth).unwrap_or(u32::MAX).to_le_bytes());
}

/// Protobuf field 1, if that follows the prefix, and where it ends.
fn first_field(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let mut rest = &bytes[PREFIX..];
    let Ok((1, Raw::Bytes(field))) = reader::field(&mut rest) else { return None };
    Some((field, bytes.len() - rest.len()))
}

fn head_of(bytes: &[u8]) -> (&[u8], usize) {
    (bytes[0] & HAS_HEAD != 0).then(|| first_field(bytes)).flatten().unwrap_or((&[], PREFIX))
}

impl Plain {
    /// Its head, or `None` until it is [given one](Self::ensure_head). Protobuf nearly always is its own.
    pub fn head(&self) -> Option<Head<'_>> {
        (self.bytes[0] & HAS_HEAD != 0).then(|| Head(head_of(&self.bytes).0))
    }

    /// Gives it a head, if it has none.
    pub fn ensure_head(&mut self, make: impl FnOnce() -> HeadBytes) {
        if self.bytes[0] & HAS_HEAD != 0 {
            return;
        }
        let mut field = Vec::new();
        reader::write_delimited(1, &make().0, &mut field);
        self.bytes.splice(PREFIX..PREFIX, field);
        self.bytes[0] |= HAS_HEAD | HEAD_APART;
    }

    /// Reads it as any type, which may borrow from it.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        let depth =
            self.bytes[1..PREFIX].first_chunk().map_or(0, |depth| u32::from_le_bytes(*depth)) as usize;
        match self.payload() {
            Some(payload) => self.decoder.0.protobuf.decode(payload, depth),
            None => json::decode(self.body(), depth),
        }
    }

    /// Whether a type that failed with this error might read it [as JSON](Self::to_json).
    ///
    /// Protobuf has no text to borrow for a time, say, and `serde_json` bends types in ways of its own. Go writes
    /// `<`, `>` and `&` as escapes, which cannot be borrowed either.
    pub fn might_do_as_json(&self, error: &DecodeError) -> bool {
        match self.payload() {
            Some(_) => matches!(error, DecodeError::NeedsJson(_)),
            None => memchr::memmem::find(self.body(), b"\\u").is_some(),
        }
    }

    /// The same object as `serde_json` writes it, without a head. If the field table cannot name all of it, the
    /// decoder [gives up protobuf](Decoder::on_giving_up_protobuf).
    pub fn to_json(&self) -> Result<Self, DecodeError> {
        let value: serde_json::Value = self.decode().inspect_err(|error| {
            if let DecodeError::NeedsJson(why) = error {
                self.decoder.give_up_protobuf(why);
            }
        })?;
        let mut bytes = vec![0; PREFIX];
        serde_json::to_writer(&mut bytes, &value).expect("a Value is JSON");
        let depth = json::depth(&bytes[PREFIX..]).unwrap_or_default();
        write_prefix(&mut bytes, JSON | self.bytes[0] & SECRET, depth);
        Ok(Self { bytes, decoder: self.decoder.clone() })
    }

    /// Its protobuf, unless it is JSON.
    pub(crate) fn payload(&self) -> Option<&[u8]> {
        (self.bytes[0] & JSON == 0).then(|| self.body())
    }

    fn body(&self) -> &[u8] {
        &self.bytes[if self.bytes[0] & HEAD_APART == 0 { PREFIX } else { self.head_end() }..]
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.bytes[0] & SECRET != 0
    }

    pub(crate) fn head_end(&self) -> usize {
        head_of(&self.bytes).1
    }

    /// The head among the bytes up to [`head_end`](Self::head_end).
    pub(crate) fn cut_head(mut bytes: Vec<u8>) -> HeadBytes {
        bytes.drain(..bytes.len() - head_of(&bytes).0.len());
        HeadBytes(bytes)
    }
}

impl PartialEq for Plain {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

// The bytes stay out of logs: they may be a Secret's.
impl fmt::Debug for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plain").field("size", &self.bytes.len()).finish_non_exhaustive()
    }
}
