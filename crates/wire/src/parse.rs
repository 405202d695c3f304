//! Bodies that are read whole, in either encoding.

use std::borrow::Cow;

use crate::object::Body;
use crate::{ApiStatus, Encoding, FrameError, Limits, Object, json, protobuf};

impl<'a> Object<'a> {
    /// Reads one object on its own, as a `GET` returns it.
    pub fn parse(encoding: Encoding, bytes: &'a [u8], limits: Limits) -> Result<Self, FrameError> {
        match encoding {
            Encoding::Json => json::parse(bytes, limits),
            Encoding::Protobuf => protobuf::parse(bytes, limits),
        }
    }
}

/// Spares a parser what is often most of an object. Whatever is no object in JSON stays as it is.
pub fn without_managed_fields(text: &[u8]) -> Cow<'_, [u8]> {
    match json::parse(text, Limits::default()).map(|object| object.body) {
        Ok(Body::Json(text, layout)) if !layout.managed_fields.is_empty() => {
            [&text[..layout.managed_fields.start], &text[layout.managed_fields.end..]].concat().into()
        }
        _ => text.into(),
    }
}

impl ApiStatus {
    /// Reads JSON or enveloped protobuf. `None` if the body is no Status.
    pub fn parse(body: &[u8]) -> Option<Self> {
        if body.starts_with(protobuf::MAGIC) { protobuf::parse_status(body) } else { Self::from_json(body) }
    }
}

#[test]
fn only_the_objects_own_managed_fields_are_cut() {
    let cut = |text: &str| String::from_utf8(without_managed_fields(text.as_bytes()).into()).unwrap();
    assert_eq!(cut(r#"{"metadata":{"name":"a","managedFields":[{}]}}"#), r#"{"metadata":{"name":"a"}}"#);
    assert_eq!(cut(r#"{"metadata":{"managedFields":[],"name":"a"}}"#), r#"{"metadata":{"name":"a"}}"#);
    for other in
        [r#"{"spec":{"metadata":{"managedFields":[]}}}"#, r#"{"metadata":{"managedFields":["#, "[]", ""]
    {
        assert_eq!(cut(other), other);
    }
}
