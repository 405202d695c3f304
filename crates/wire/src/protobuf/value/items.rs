//! Repeated fields as serde sequences.

use serde::de::{DeserializeSeed, SeqAccess};

use super::{Nesting, Node, Value};
use crate::protobuf::error::{Error, misfit, other_shape, passed_under};
use crate::protobuf::reader::{self, Raw};
use crate::protobuf::schema::Type;

pub(super) struct Items<'a> {
    of: Type,
    rest: &'a [u8],
    nesting: Nesting,
    count: usize,
    /// How many have been given, until the visitor has been told that there are no more.
    given: usize,
}

impl<'a> Items<'a> {
    #[inline]
    pub(super) fn new(value: &Value<'a>) -> Result<Self, Error> {
        let (of, rest, count) = match value.node {
            Node::List(of, rest, count) => (of, rest, count),
            Node::One(Type::Strings, Raw::Bytes(rest)) => (Type::String, rest, count_strings(rest)?),
            _ => return Err(other_shape("a list")),
        };
        Ok(Self { of, rest, nesting: value.nesting.descend(1)?, count, given: 0 })
    }

    /// A tuple or an array may stop asking before the end.
    #[inline]
    pub(super) fn end(&mut self) -> Result<(), Error> {
        self.given = 0;
        if self.rest.is_empty() { Ok(()) } else { Err(other_shape("fewer items")) }
    }
}

fn count_strings(message: &[u8]) -> Result<usize, Error> {
    reader::fields(message).map(|field| if let Ok((1, _)) = field { Ok(1) } else { Err(misfit()) }).sum()
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.rest.is_empty() {
            (self.count, self.given) = (0, 0);
            return Ok(None);
        }
        let (_, raw) = reader::field(&mut self.rest)?;
        self.given += 1;
        seed.deserialize(&Value { node: Node::One(self.of, raw), nesting: self.nesting }).map(Some)
    }

    /// Exact, so that a `Vec` of large structs has no spare capacity.
    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.count.saturating_sub(self.given))
    }
}

impl Drop for Items<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.given > 0 {
            passed_under(format_args!("[{}]", self.given - 1));
        }
    }
}
