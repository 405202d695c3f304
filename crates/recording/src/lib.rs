//! The files that `kubectl deltas watch --record` writes: a header, then one [`Record`] of JSON on each line.
//!
//! **Internal to `kube-informer`.** Any release may change this API. The files' format is what stays.

mod cluster;
mod error;
mod format;
mod header;
mod inventory;
mod reader;
mod runs;
#[cfg(test)]
mod tests;
mod writer;

pub use cluster::ClusterId;
pub use error::Error;
pub use format::{Delta, Note, Pop, Record, Resource};
pub use inventory::{Before, Break, Id, Identity, Inventory};
pub use reader::Reader;
pub use writer::{Rotation, Writer};
