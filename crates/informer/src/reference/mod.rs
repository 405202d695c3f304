//! The rules that span many items. These modules have no code.

#[doc = include_str!("connecting.md")]
pub mod connecting {}

#[doc = include_str!("controllers.md")]
pub mod controllers {}

#[doc = include_str!("faults.md")]
pub mod faults {}

#[doc = include_str!("limits.md")]
pub mod limits {}

#[doc = include_str!("shards.md")]
pub mod shards {}

#[doc = include_str!("telemetry.md")]
pub mod telemetry {}
