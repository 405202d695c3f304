//! Kubernetes protobuf, presented to serde as the JSON that the server would have sent.

mod decode;
mod delete_options;
mod error;
mod framer;
mod peek;
mod reader;
mod schema;
mod value;

pub(crate) use decode::MessageDecoder;
pub use delete_options::parse_delete_options;
pub(crate) use framer::{ListFramer, WatchFramer};
pub(crate) use peek::{MAGIC, parse, parse_status};
