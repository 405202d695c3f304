//! Bytes written as a delta: literals, and copies from a source that the reader has too.
//!
//! A delta is a run of steps, each a literal and then a copy. A step is, in this order:
//!
//! 1. two bytes, of which six bits are the literal's length, two the copy's [`Origin`] and eight its length;
//! 2. the copy's place, in as many bytes as its origin needs;
//! 3. a varint for what each length is beyond its bits, if those are all set;
//! 4. the literal.
//!
//! A *cursor* moves through the source in step with the output, so a copy that lines up needs no place. Deltas
//! never leave the process, and are read as they were written.

use crate::protobuf::reader::{varint, write_varint};

const LONG_LITERAL: usize = 63;
const LONG_COPY: usize = 255;
/// A short piece is copied as this many bytes, which takes no call and no loop. The next step overwrites the excess.
const BLOCK: usize = 64;

/// Places in a source have three bytes.
pub(super) const LARGEST_SOURCE: usize = 1 << 24;
/// How far back a copy from the output itself can reach.
pub(super) const WINDOW: usize = u16::MAX as usize;

/// Where a copy comes from. Each number is also the size of its place.
#[derive(Clone, Copy)]
enum Origin {
    Cursor = 0,
    NearCursor = 1,
    Output = 2,
    Source = 3,
}

/// Writes the steps that give `text`.
pub(super) struct Steps<'a> {
    pub(super) text: &'a [u8],
    /// The text up to here has its steps.
    pub(super) done: usize,
    /// The place in the source that lines up with `done`.
    pub(super) cursor: usize,
    head: usize,
    /// How much of the source it takes to give the first `head` bytes.
    source_for_head: usize,
    out: &'a mut Vec<u8>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(text: &'a [u8], head: usize, out: &'a mut Vec<u8>) -> Self {
        out.clear();
        Self { text, done: 0, cursor: 0, head, source_for_head: 0, out }
    }

    /// The `len` bytes at `at` are those at `place` in the source.
    #[inline(always)]
    pub(super) fn copy(&mut self, at: usize, len: usize, place: usize) {
        let shift = place.wrapping_sub(self.cursor + at - self.done) as isize;
        match i8::try_from(shift) {
            Ok(0) => self.step(at, len, Origin::Cursor, 0),
            Ok(shift) => self.step(at, len, Origin::NearCursor, usize::from(shift as u8)),
            Err(_) => self.step(at, len, Origin::Source, place),
        }
        self.cursor = place + len;
        if at < self.head {
            self.source_for_head = self.source_for_head.max(place + len.min(self.head - at));
        }
    }

    /// The `len` bytes at `at` are those `distance` before them.
    #[inline(always)]
    pub(super) fn repeat(&mut self, at: usize, len: usize, distance: usize) {
        self.cursor += at + len - self.done;
        self.step(at, len, Origin::Output, distance);
    }

    /// Writes the rest as it is. Says how much of the source the head needs.
    pub(super) fn finish(mut self) -> usize {
        if self.done < self.text.len() {
            self.step(self.text.len(), 0, Origin::Cursor, 0);
        }
        self.source_for_head
    }

    #[inline(always)]
    fn step(&mut self, at: usize, len: usize, origin: Origin, place: usize) {
        let (literal, origin) = (&self.text[self.done..at], origin as usize);
        let token = literal.len().min(LONG_LITERAL) | origin << 6 | len.min(LONG_COPY) << 8;
        let end = self.out.len() + 2 + origin;
        self.out.extend_from_slice(&(token as u64 | (place as u64) << 16).to_le_bytes());
        self.out.truncate(end);
        literal.len().checked_sub(LONG_LITERAL).inspect(|beyond| write_varint(*beyond as u64, self.out));
        len.checked_sub(LONG_COPY).inspect(|beyond| write_varint(*beyond as u64, self.out));
        self.out.extend_from_slice(literal);
        self.done = at + len;
    }
}

/// Makes the front of `out` the first `len` bytes that the steps give. It may leave more behind them.
pub(super) fn expand(mut steps: &[u8], source: &[u8], len: usize, out: &mut Vec<u8>) {
    if out.len() < len + BLOCK {
        out.resize(len + BLOCK, 0);
    }
    let (out, mut at, mut cursor) = (&mut out[..], 0, 0_usize);
    while at < len {
        let word = first_word(steps);
        let (mut literal, origin, mut copied) =
            (word as usize & 63, word as usize >> 6 & 3, word as usize >> 8 & 255);
        let place = (word >> 16) as usize & ((1 << (8 * origin)) - 1);
        steps = &steps[2 + origin..];
        for (length, long) in [(&mut literal, LONG_LITERAL), (&mut copied, LONG_COPY)] {
            if *length == long {
                *length += varint(&mut steps).expect("written by `step`") as usize;
            }
        }
        put::<32>(steps, literal.min(len - at), &mut out[at..]);
        (steps, at, cursor) = (&steps[literal..], at + literal, cursor + literal);
        if at >= len {
            break;
        }
        let copied = copied.min(len - at);
        if origin == Origin::Output as usize {
            repeat(out, at, copied, place);
        } else {
            let near = cursor.wrapping_add_signed(isize::from(place as i8));
            cursor = if origin == Origin::Source as usize { place } else { near };
            put::<BLOCK>(&source[cursor..], copied, &mut out[at..]);
        }
        (at, cursor) = (at + copied, cursor + copied);
    }
}

#[inline(always)]
fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}

#[inline(always)]
fn put<const BLOCK: usize>(from: &[u8], len: usize, to: &mut [u8]) {
    /// Apart, or the compiler makes one call of both cases.
    #[inline(never)]
    fn exactly(from: &[u8], len: usize, to: &mut [u8]) {
        to[..len].copy_from_slice(&from[..len]);
    }
    match (from.first_chunk::<BLOCK>(), to.first_chunk_mut::<BLOCK>()) {
        (Some(from), Some(to)) if len <= BLOCK => *to = *from,
        _ => exactly(from, len, to),
    }
}

/// A copy that overlaps itself repeats a pattern, of which each round has twice as much.
#[inline(always)]
fn repeat(out: &mut [u8], mut at: usize, len: usize, distance: usize) {
    let (start, end) = (at - distance, at + len);
    while at < end {
        let (written, rest) = out.split_at_mut(at);
        let piece = (at - start).min(end - at);
        put::<BLOCK>(&written[start..], piece, rest);
        at += piece;
    }
}
