//! Kubernetes protobuf, presented to serde as the JSON that the server would have sent.

mod check;
mod decode;
mod delete_options;
mod error;
mod framer;
mod head;
mod peek;
pub(crate) mod reader;
mod schema;
#[cfg(test)]
mod specimens;
mod value;
mod weight;

pub(crate) use check::Known;
pub(crate) use decode::MessageDecoder;
pub use delete_options::parse_delete_options;
pub(crate) use framer::{ListFramer, WatchFramer};
pub use head::{Head, HeadBytes, HeadFields, Owner, owner_of};
pub(crate) use peek::{MAGIC, parse, parse_status};
