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
        object.check_limits()?;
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
        bytes[0] = flags | if self.0.is_of_secrets { SECRET } else { 0 };
        bytes[1..PREFIX].copy_from_slice(&u32::try_from(depth).unwrap_or(u32::MAX).to_le_bytes());
        Ok(Plain { bytes, decoder: self.clone() })
    }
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
