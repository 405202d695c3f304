//! The API server's bytes to objects: framing, metadata peek, decoding and packing.
//!
//! **Internal to `kube-informer`.** Any release may change this API.
//!
//! A [`Framer`] cuts a response body into [`Frame`]s as it arrives. Each [`Object`] knows its name, uid and
//! resourceVersion without being decoded, so the caller can skip it, hand it to a [`Decoder`], or keep it as
//! [`Plain`] bytes, which [`Precedents`] can vouch for and a [`Packer`] makes small. Nothing here touches a socket or a clock.

mod census;
mod decode;
mod error;
mod frame;
mod framer;
mod inflate;
mod json;
mod layout;
mod object;
mod options;
mod pack;
mod parse;
mod plain;
mod precedents;
mod protobuf;
mod redact;
mod spool;
mod status;

pub use decode::Decoder;
pub use error::{DecodeError, FrameError};
pub use frame::{EventType, Frame, ListMeta};
pub use framer::Framer;
pub use inflate::Inflater;
pub use json::{depth as json_depth, with_stack_for};
pub use object::{Encoding, Limits, Meta, Needle, Object};
pub use options::DecoderOptions;
pub use pack::{Packed, Packer};
pub use parse::without_managed_fields;
pub use plain::Plain;
pub use precedents::Precedents;
pub use protobuf::{Head, HeadBytes, HeadFields, Owner, owner_of, parse_delete_options};
pub use redact::describe_json_error;
pub use status::{ApiStatus, StatusCause};
