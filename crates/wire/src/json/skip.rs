//! Finds the end of a JSON value without looking at what it says.

use wide::u8x16;

const BLOCK: usize = 64;

/// The levels of maps and arrays in a JSON text, found without recursion. `None` unless it is exactly one value.
pub fn depth(text: &[u8]) -> Option<usize> {
    let (mut skipper, mut rest) = (Skipper::default(), text.trim_ascii());
    // Only what follows a number tells that it has ended.
    let depth = skipper.skip(&mut rest).or_else(|| skipper.skip(&mut &b" "[..]))?;
    rest.is_empty().then_some(depth)
}

/// Passes over one value, in as many pieces as it comes in.
#[derive(Default)]
pub(super) struct Skipper {
    state: SkipState,
    depth: usize,
    deepest: usize,
    in_string: bool,
    escaped: bool,
}

#[derive(Default)]
enum SkipState {
    #[default]
    Start,
    Scalar,
    String,
    Nested,
}

impl Skipper {
    /// Call first with `input` at the value's first byte. Gives the value's depth once `input` is past its last.
    pub(super) fn skip(&mut self, input: &mut &[u8]) -> Option<usize> {
        if let SkipState::Start = self.state {
            let (first, rest) = input.split_first()?;
            *input = rest;
            self.state = match first {
                b'"' => SkipState::String,
                b'{' | b'[' => {
                    (self.depth, self.deepest) = (1, 1);
                    SkipState::Nested
                }
                _ => SkipState::Scalar,
            };
        }
        let end = match self.state {
            SkipState::String => string_end(input, &mut self.escaped),
            SkipState::Nested => self.nested_end(input),
            _ => input.iter().position(|byte| !(byte.is_ascii_alphanumeric() || b"+-.".contains(byte))),
        };
        *input = &input[end.unwrap_or(input.len())..];
        end.map(|_| std::mem::take(self).deepest)
    }

    /// Goes by blocks, with a bit per byte, so that only brackets outside strings cost a step of their own.
    fn nested_end(&mut self, input: &[u8]) -> Option<usize> {
        let (blocks, tail) = input.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = self.block_end(block, BLOCK) {
                return Some(index * BLOCK + end);
            }
        }
        if tail.is_empty() {
            return None;
        }
        let mut padded = [b' '; BLOCK];
        padded[..tail.len()].copy_from_slice(tail);
        self.block_end(&padded, tail.len()).map(|end| blocks.len() * BLOCK + end)
    }

    #[inline(always)]
    fn block_end(&mut self, block: &[u8; BLOCK], len: usize) -> Option<usize> {
        // With this bit set, a square bracket is a brace.
        const FOLD: u8 = b'[' ^ b'{';
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        let mut backslashes = matches(block, 0, b'\\') & !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            self.escaped = first == 1 << (len - 1);
            escaped |= first << 1;
            backslashes &= !(first | first << 1);
        }
        // A running XOR turns the quotes into the stretches between them.
        let mut strings = matches(block, 0, b'"') & !escaped ^ u64::from(self.in_string);
        for shift in [1, 2, 4, 8, 16, 32] {
            strings ^= strings << shift;
        }
        self.in_string = strings >> (BLOCK - 1) == 1;

        let opening = matches(block, FOLD, b'{');
        let mut brackets = (opening | matches(block, FOLD, b'}')) & !strings;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            self.depth = self.depth + 2 * (opening >> at & 1) as usize - 1;
            self.deepest = self.deepest.max(self.depth);
            if self.depth == 0 {
                return Some(at as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }
}

/// A bit for each byte that equals `wanted` once the bits of `fold` are set in it.
#[inline(always)]
fn matches(block: &[u8; BLOCK], fold: u8, wanted: u8) -> u64 {
    let mut bits = 0;
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let equal = (u8x16::from_array(*lane) | u8x16::splat(fold)).simd_eq(u8x16::splat(wanted));
        bits |= u64::from(equal.to_bitmask()) << (16 * index);
    }
    bits
}

/// The offset just past the closing quote, for `input` that starts inside a string.
pub(crate) fn string_end(input: &[u8], escaped: &mut bool) -> Option<usize> {
    let mut at = 0;
    loop {
        if *escaped {
            input.get(at)?;
            at += 1;
            *escaped = false;
        }
        at += memchr::memchr2(b'"', b'\\', &input[at..])? + 1;
        if input[at - 1] == b'"' {
            return Some(at);
        }
        *escaped = true;
    }
}
