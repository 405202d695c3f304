//! JSON. Framing and peeking are one resumable pass without recursion; only [`decode`] validates the text.

mod decode;
mod framer;
mod peek;
mod skip;
mod tokens;

pub use decode::with_stack_for;
pub(crate) use decode::{SHALLOW, decode};
pub(crate) use framer::{ListFramer, WatchFramer};
pub(crate) use peek::parse;
pub use skip::depth;
pub(crate) use skip::string_end;
