//! Label, field and shard selectors. The first two are each a list of terms, separated by commas, all of which must hold.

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

/// Whether parentheses hold a set of values, whose commas do not end a term.
#[derive(Clone, Copy, PartialEq)]
enum Parentheses {
    Group,
    Literal,
}

/// Splits at the commas that are not escaped. A blank selector has no terms.
fn split(selector: &str, parentheses: Parentheses) -> impl Iterator<Item = &str> {
    let (mut in_set, mut escaped) = (false, false);
    let separates = move |character| {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '(' | ')' if parentheses == Parentheses::Group => in_set = character == '(',
            ',' => return !in_set,
            _ => {}
        }
        false
    };
    (!selector.trim().is_empty()).then(|| selector.split(separates)).into_iter().flatten()
}
