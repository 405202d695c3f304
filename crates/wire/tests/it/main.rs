//! The wire crate through its API.

mod fixtures;
mod json;
mod packing;
mod protobuf;
mod real_server;
mod support;
