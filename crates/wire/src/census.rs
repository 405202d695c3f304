//! A limit on the values in one object. An empty map takes two bytes on the wire, and kilobytes as a struct.

use crate::json::string_end;
use crate::object::Body;
use crate::{DecodeError, Object};

/// A map weighs as much as this many other values.
pub(crate) const MAP: usize = 8;
/// More than anything that fits in etcd's 1.5 MiB, but for a list of empty maps.
const LEAST_LIMIT: usize = 2 << 20;

#[inline]
pub(crate) fn check(
    object: &Object<'_>,
    weigh_protobuf: impl FnOnce(&[u8]) -> usize,
) -> Result<(), DecodeError> {
    let limit = LEAST_LIMIT.max(object.limits.max_bytes / 16);
    let weight = match &object.body {
        _ if object.size.saturating_mul(MAP) <= limit => 0,
        Body::Json(text, _) => weigh_json(text),
        Body::Protobuf(payload, _) => weigh_protobuf(payload),
        Body::Dropped(_) => 0,
    };
    if weight <= limit {
        return Ok(());
    }
    let maps = limit / MAP;
    Err(DecodeError::Invalid(format!(
        "it has too many values: the limit is {maps} maps, or {limit} of another kind"
    )))
}

pub(crate) fn weigh_json(mut text: &[u8]) -> usize {
    let mut weight = 0;
    while let Some(byte) = text.split_off_first() {
        match byte {
            b'{' => weight += MAP - 1,
            b'[' | b',' => weight += 1,
            b'"' => text = &text[string_end(text, &mut false).unwrap_or(text.len())..],
            _ => {}
        }
    }
    weight
}
