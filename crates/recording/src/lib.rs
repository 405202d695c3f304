//! The files that `kubectl deltas watch --record` writes: a header, then one [`Record`] of JSON on each line.
//!
//! **Internal to `kube-informer`.** Any release may change this API. The files' format is what stays.

mod file;
mod format;

pub use file::{Error, Reader, Writer};
pub use format::{Delta, Note, Pop, Record, Resource};
