//! The files that `kubectl deltas watch --record` writes: a header, then one [`Record`] of JSON on each line.
//! They may be compressed, and one [`Recording`] may lie in several.
//!
//! **Internal to `kube-informer`.** Any release may change this API. The files' format is what stays.

mod cluster;
mod error;
mod format;
mod frames;
mod header;
mod held;
mod inventory;
mod keep;
mod output;
mod part;
mod reader;
mod recording;
mod runs;
mod seams;
mod segments;
#[cfg(test)]
mod tests;
mod writer;

pub use cluster::ClusterId;
pub use error::Error;
pub use format::{Delta, Note, Pop, Record, Resource};
pub use inventory::{Before, Break, Id, Identity, Inventory};
pub use keep::Keep;
pub use output::Rotation;
pub use reader::Reader;
pub use recording::Recording;
pub use writer::Writer;
