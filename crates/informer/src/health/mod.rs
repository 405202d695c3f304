//! How far a local copy can be trusted: errors, the status, and the watches' reports that add up to it.

mod error;
mod gauge;
mod rights;
mod status;
mod watches;

pub use error::{Error, ErrorKind};
#[cfg(feature = "serve")]
pub(crate) use gauge::recorder_has_come;
pub(crate) use gauge::{Registered, SAMPLING, Share, with};
pub(crate) use kube_informer_connect::describe;
pub(crate) use rights::with_missing_rule;
pub use status::{State, Status};
pub(crate) use watches::{Condition, Health, WatchHealth};
