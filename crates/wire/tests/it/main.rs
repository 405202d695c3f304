//! The wire crate through its API.

mod fixtures;
mod json;
mod packing;
mod protobuf;
mod support;
