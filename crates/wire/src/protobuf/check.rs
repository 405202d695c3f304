//! Proves that an object will decode, for a tenth of what decoding it costs.
//!
//! It goes by precedent. A type whose fields are judged one by one, and only by their JSON types, takes or refuses a
//! field for nothing but its path and whether it is filled, empty or absent. So an object decodes if it is well
//! formed, and each of its fields has been seen in that state, at that path, in an object that did decode. That holds
//! whichever Kubernetes version the type is of, and for fields that the table lacks.

use super::decode::MessageDecoder;
use super::reader::{self, Raw};
use super::schema::{Message, Shape, Type};

/// Paths have no end in a recursive message. Those beyond these limits are never vouched for.
const MOST_PATHS: usize = 4096;
const DEEPEST: usize = 32;
/// The last second of the year 9999 that any time zone has, roughly.
const LAST_SECOND: u64 = 253_402_000_000;

/// The states in which each field has been seen.
pub(crate) struct Known(Vec<Path>);

/// A message at one place in the object.
struct Path {
    message: &'static Message,
    rules: [Rule; 64],
    seen: States,
}

#[derive(Clone, Copy)]
struct Rule {
    expects: Expects,
    shape: Shape,
    /// The path of a message's value, or 0 until one has been met.
    inner: u16,
}

#[derive(Clone, Copy)]
enum Expects {
    Number,
    Text,
    Time,
    Quantity,
    IntOrString,
    Message,
    /// The table lacks the field.
    Anything,
    /// Only a decode can tell.
    Nothing,
}

/// A bit for each field number.
#[derive(Clone, Copy, Default)]
struct States {
    filled: u64,
    empty: u64,
    absent: u64,
}

impl Path {
    fn new(message: &'static Message) -> Self {
        let rule = |number: usize| match message.fields().by_number.get(number) {
            Some(Some(field)) => {
                let expects = match field.of {
                    Type::Bool | Type::Int32 | Type::Int64 => Expects::Number,
                    Type::String | Type::Bytes => Expects::Text,
                    Type::Time | Type::MicroTime => Expects::Time,
                    Type::Quantity => Expects::Quantity,
                    Type::IntOrString => Expects::IntOrString,
                    Type::Message(_) => Expects::Message,
                    Type::Json | Type::Strings | Type::Unsupported => Expects::Nothing,
                };
                Rule { expects, shape: field.shape, inner: 0 }
            }
            _ => Rule { expects: Expects::Anything, shape: Shape::List, inner: 0 },
        };
        Self { message, rules: std::array::from_fn(rule), seen: States::default() }
    }
}

/// The paths, as a walk that asks and one that teaches use them.
trait Paths {
    fn rule(&self, path: usize, number: usize) -> Rule;
    /// The path of a message that has none yet.
    fn open(&mut self, path: usize, number: usize) -> Option<usize>;
    fn conclude(&mut self, path: usize, states: States) -> Option<()>;
}

impl Paths for &[Path] {
    #[inline(always)]
    fn rule(&self, path: usize, number: usize) -> Rule {
        self[path].rules[number]
    }

    fn open(&mut self, _: usize, _: usize) -> Option<usize> {
        None
    }

    #[inline(always)]
    fn conclude(&mut self, path: usize, States { filled, empty, absent }: States) -> Option<()> {
        let seen = &self[path].seen;
        (filled & !seen.filled | empty & !seen.empty | absent & !seen.absent == 0).then_some(())
    }
}

impl Paths for Vec<Path> {
    fn rule(&self, path: usize, number: usize) -> Rule {
        self[path].rules[number]
    }

    fn open(&mut self, path: usize, number: usize) -> Option<usize> {
        let Type::Message(message) = self[path].message.fields().by_number[number]?.of else { return None };
        let inner = Some(self.len()).filter(|inner| *inner < MOST_PATHS)?;
        self[path].rules[number].inner = inner as u16;
        self.push(Path::new(message));
        Some(inner)
    }

    fn conclude(&mut self, path: usize, States { filled, empty, absent }: States) -> Option<()> {
        let seen = &mut self[path].seen;
        *seen =
            States { filled: seen.filled | filled, empty: seen.empty | empty, absent: seen.absent | absent };
        Some(())
    }
}

/// `None` for anything that is not just as a server writes it.
fn walk(paths: &mut impl Paths, path: usize, mut message: &[u8], depth: usize) -> Option<()> {
    let (mut filled, mut empty, mut lowest) = (0_u64, 0_u64, 0);
    while !message.is_empty() {
        let (number, mut raw) =
            reader::field(&mut message).ok().filter(|(number, _)| (lowest..64).contains(number))?;
        let rule = paths.rule(path, number as usize);
        lowest = number + u64::from(matches!(rule.shape, Shape::One | Shape::Inline));
        if rule.shape == Shape::Map {
            let Raw::Bytes(entry) = raw else { return None };
            let [Raw::Bytes(key), value] = reader::two_fields(entry)? else { return None };
            raw = key.is_ascii().then_some(value)?;
        }
        let is_filled = match (raw, rule.expects) {
            (Raw::Bytes(bytes), Expects::Text) => !bytes.is_empty(),
            (Raw::Varint(value), Expects::Number) => value != 0,
            (_, Expects::Anything) => true,
            (Raw::Bytes(_), Expects::Number | Expects::Nothing) | (Raw::Varint(_) | Raw::Fixed, _) => {
                return None;
            }
            // JSON may leave out an empty message, so it says nothing of what a filled one can lack.
            (Raw::Bytes([]), _) => false,
            (Raw::Bytes(bytes), Expects::Message) => {
                let inner = match rule.inner {
                    0 if depth < DEEPEST => paths.open(path, number as usize)?,
                    0 => return None,
                    inner => usize::from(inner),
                };
                walk(paths, inner, bytes, depth + 1).map(|()| true)?
            }
            (Raw::Bytes(bytes), leaf) => is_well_formed(leaf, bytes).then_some(true)?,
        };
        filled |= u64::from(is_filled) << number;
        empty |= u64::from(!is_filled) << number;
    }
    paths.conclude(path, States { filled, empty, absent: !(filled | empty) })
}

#[inline]
fn is_well_formed(leaf: Expects, mut bytes: &[u8]) -> bool {
    if let Expects::Time = leaf {
        return matches!(
            reader::two_fields(bytes),
            Some([Raw::Varint(..LAST_SECOND), Raw::Varint(..1_000_000_000)])
        );
    }
    let mut next = || reader::field(&mut bytes).ok();
    let has_its_fields = match leaf {
        Expects::Quantity => matches!(next(), Some((1, Raw::Bytes(_)))),
        _ => matches!(
            (next(), next(), next()),
            (Some((1, Raw::Varint(0 | 1))), Some((2, Raw::Varint(_))), Some((3, Raw::Bytes(_))))
        ),
    };
    has_its_fields && bytes.is_empty()
}

impl Known {
    pub(crate) fn new(decoder: &MessageDecoder) -> Self {
        Self(decoder.message.map(Path::new).into_iter().collect())
    }

    pub(crate) fn covers(&self, payload: &[u8]) -> bool {
        walk(&mut &self.0[..], 0, payload, 0).is_some()
    }

    pub(crate) fn add(&mut self, payload: &[u8]) {
        // What it has learnt before it meets something unusual is true all the same.
        walk(&mut self.0, 0, payload, 0);
    }
}
