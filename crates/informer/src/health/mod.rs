//! How far a local copy can be trusted: errors, the status, and the watches' reports that add up to it.

mod error;
mod gauge;
mod status;
mod watches;

pub use error::{Error, ErrorKind};
pub(crate) use gauge::{SAMPLING, Share, with};
pub(crate) use kube_informer_connect::describe;
pub use status::{State, Status};
pub(crate) use watches::{Condition, Health, WatchHealth};
