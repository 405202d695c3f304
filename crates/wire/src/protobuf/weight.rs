//! Counts a message's values for the [census](crate::census).

use super::reader::{Raw, fields};
use super::schema::{Message, Shape, Type};
use crate::census::{MAP, weigh_json};

/// Deeper than any message is decoded.
const DEEPEST: usize = 64;

pub(super) fn of(message: &Message, bytes: &[u8], depth: usize) -> usize {
    let weights = fields(bytes).flatten().map(|(number, raw)| {
        let field =
            usize::try_from(number).ok().and_then(|number| *message.fields().by_number.get(number)?);
        match (field, raw) {
            (Some(field), Raw::Bytes(entry)) if field.shape == Shape::Map => {
                1 + inner(entry, 2).map(|value| of_value(field.of, value, depth)).sum::<usize>()
            }
            (Some(field), Raw::Bytes(value)) => of_value(field.of, value, depth),
            _ => 1,
        }
    });
    weights.sum()
}

fn of_value(kind: Type, bytes: &[u8], depth: usize) -> usize {
    match kind {
        Type::Message(message) if depth < DEEPEST => MAP + of(message, bytes, depth + 1),
        Type::Json => 1 + inner(bytes, 1).map(weigh_json).sum::<usize>(),
        Type::Strings => 1 + inner(bytes, 1).count(),
        _ => 1,
    }
}

fn inner(message: &[u8], wanted: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).flatten().filter_map(move |field| match field {
        (number, Raw::Bytes(bytes)) if number == wanted => Some(bytes),
        _ => None,
    })
}
