//! How far a local copy can be trusted: the status, and the watches' reports that add up to it.

mod moment;
mod status;
mod watches;

pub(crate) use moment::Moment;
pub use status::{State, Status};
pub(crate) use watches::{Condition, Health, WatchHealth};
