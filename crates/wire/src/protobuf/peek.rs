//! The few messages that are read without the table: envelope, identity, bookmark and Status.

use std::borrow::Cow;

use super::reader::{self, Extent, Malformed, Raw, fields, pick};
use crate::frame::INITIAL_EVENTS_END;
use crate::object::{Body, TypeMeta};
use crate::status::retry_after;
use crate::{ApiStatus, FrameError, Limits, Meta, Object, StatusCause};

pub(crate) const MAGIC: &[u8] = b"k8s\0";

impl<'a> TypeMeta<'a> {
    pub(super) fn parse(message: &'a [u8]) -> Result<Self, Malformed> {
        pick(message, [1, 2], Extent::Whole).map(|[api_version, kind]| Self { api_version, kind })
    }
}

pub(super) fn no_magic() -> FrameError {
    FrameError::new("malformed protobuf: it does not start with Kubernetes' magic number")
}

/// The type and the payload.
pub(super) fn open_envelope(bytes: &[u8], extent: Extent) -> Result<(TypeMeta<'_>, &[u8]), FrameError> {
    let [type_meta, payload] = pick(bytes.strip_prefix(MAGIC).ok_or_else(no_magic)?, [1, 2], extent)?;
    if payload.is_empty() {
        return Err(FrameError::new("malformed protobuf: the envelope holds no object"));
    }
    Ok((TypeMeta::parse(type_meta)?, payload))
}

pub(crate) fn parse(bytes: &[u8], limits: Limits) -> Result<Object<'_>, FrameError> {
    let (type_meta, payload) = open_envelope(bytes, Extent::Whole)?;
    let meta = identity(payload, Extent::Whole)?;
    Ok(Object { meta, body: Body::Protobuf(payload, type_meta), size: bytes.len(), limits })
}

/// Fields are written in the order of their numbers, so these four are within an object's first bytes.
pub(super) fn identity(payload: &[u8], extent: Extent) -> Result<Meta<'_>, Malformed> {
    let [metadata] = pick(payload, [1], extent)?;
    let [name, namespace, uid, resource_version] = pick(metadata, [1, 3, 5, 6], extent)?.map(text);
    Ok(Meta { name, namespace, uid, resource_version })
}

/// Protobuf carries any bytes as a string. Go's JSON writes U+FFFD for each byte that is not UTF-8.
#[inline]
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    #[cold]
    fn mend(bytes: &[u8]) -> Cow<'_, str> {
        let chunks = bytes.utf8_chunks();
        chunks
            .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '\u{fffd}')))
            .collect()
    }
    reader::utf8(bytes).map_or_else(|| mend(bytes), Cow::Borrowed)
}

pub(super) fn ends_initial_events(bookmark: &[u8]) -> Result<bool, Malformed> {
    const ANNOTATIONS: u64 = 12;
    let [metadata] = pick(bookmark, [1], Extent::Whole)?;
    for field in fields(metadata) {
        if let (ANNOTATIONS, Raw::Bytes(entry)) = field?
            && pick(entry, [1, 2], Extent::Whole)? == [INITIAL_EVENTS_END.as_bytes(), b"true"]
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn parse_status(bytes: &[u8]) -> Option<ApiStatus> {
    let (type_meta, payload) = open_envelope(bytes, Extent::Whole).ok()?;
    (type_meta.kind == b"Status").then(|| status(payload).ok())?
}

fn status(payload: &[u8]) -> Result<ApiStatus, Malformed> {
    let mut status = ApiStatus::default();
    let mut details: &[u8] = &[];
    for field in fields(payload) {
        match field? {
            (3, Raw::Bytes(message)) => status.message = text(message).into(),
            (4, Raw::Bytes(reason)) => status.reason = text(reason).into(),
            (5, Raw::Bytes(bytes)) => details = bytes,
            (6, Raw::Varint(code)) => status.code = code.try_into().map_err(|_| Malformed)?,
            _ => {}
        }
    }
    for field in fields(details) {
        match field? {
            (1, Raw::Bytes(name)) => status.name = text(name).into(),
            (4, Raw::Bytes(cause)) => {
                let [reason, message, field] =
                    pick(cause, [1, 2, 3], Extent::Whole)?.map(|bytes| text(bytes).into());
                status.causes.push(StatusCause { reason, field, message });
            }
            (5, Raw::Varint(seconds)) => status.retry_after_seconds = retry_after(seconds as i64),
            _ => {}
        }
    }
    Ok(status)
}
