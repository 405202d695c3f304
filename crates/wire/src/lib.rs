//! The API server's bytes to objects: framing, metadata peek, decoding and packing.
//!
//! **Internal to `kube-informer`.** Any release may change this API.
//!
//! A [`Framer`] cuts a response body into [`Frame`]s as it arrives. Each [`Object`] knows its name, uid and
//! resourceVersion without being decoded, so the caller can skip it, hand it to a [`Decoder`], or keep it small
//! with a [`Packer`]. Nothing here touches a socket or a clock.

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
mod protobuf;
mod spool;
mod status;

pub use decode::Decoder;
pub use error::{DecodeError, FrameError};
pub use frame::{EventType, Frame, ListMeta};
pub use framer::Framer;
pub use inflate::Inflater;
pub use json::depth as json_depth;
pub use object::{Encoding, Limits, Meta, Object};
pub use options::DecoderOptions;
pub use pack::{Packed, Packer};
pub use protobuf::parse_delete_options;
pub use status::{ApiStatus, StatusCause};
