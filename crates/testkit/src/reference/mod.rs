//! The rules that span many items. These modules have no code.

#[doc = include_str!("server.md")]
pub mod server {}

#[doc = include_str!("sweep.md")]
pub mod sweep {}
