//! How far a local copy can be trusted: errors, the status, and the watches' reports that add up to it.

mod describe;
mod error;
mod gauge;
mod rights;
mod status;
mod watches;

pub(crate) use describe::describe;
pub use error::{Error, ErrorKind};
#[cfg(feature = "serve")]
pub(crate) use gauge::recorder_has_come;
pub(crate) use gauge::{Registered, SAMPLING, Share, with};
pub(crate) use rights::{with_missing_rule, with_missing_rules_for};
pub use status::{State, Status};
pub(crate) use watches::{Condition, Health, WatchHealth};
