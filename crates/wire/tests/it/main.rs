//! The wire crate through its API.

mod fixtures;
mod gzip;
mod json;
mod protobuf;
mod real_server;
mod support;
