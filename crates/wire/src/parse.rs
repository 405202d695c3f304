//! Bodies that are read whole, in either encoding.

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

impl ApiStatus {
    /// Reads JSON or enveloped protobuf. `None` if the body is no Status.
    pub fn parse(body: &[u8]) -> Option<Self> {
        if body.starts_with(protobuf::MAGIC) { protobuf::parse_status(body) } else { Self::from_json(body) }
    }
}
