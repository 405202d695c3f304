//! The wire crate through its API.

mod json;
mod packing;
mod support;
