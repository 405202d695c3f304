//! Label, field and shard selectors. The first two are each a list of terms, separated by commas, all of which must hold.
//!
//! Nothing is accepted that kube-apiserver refuses. The testkit's differential test holds them to a real one.

mod field;
mod label;
mod shard;

pub use field::{FieldSelector, FieldTerm};
pub use label::LabelSelector;
pub use shard::ShardRange;

/// A selector has a term that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unable to parse the {language} selector at \"{term}\"")]
pub struct ParseError {
    language: &'static str,
    term: String,
}

impl ParseError {
    /// The first such term, as it was written.
    pub fn term(&self) -> &str {
        &self.term
    }
}
