//! Finds what a text has in common with a source. It knows nothing of protobuf or JSON.

use wide::u8x32;

use super::delta::{Steps, WINDOW};

/// The shortest copy that is looked up by its hash.
const WORD: usize = 8;
/// A match that is found late is extended backwards, so few places need be tried. Every second one would make a
/// Pod 4% smaller, and take a quarter more time.
const STRIDE: usize = 4;

/// Where each run of [`WORD`] bytes was last seen. An entry is only a guess, and is checked before it is used, so
/// none is ever cleared.
pub(super) struct Places(Box<[u32]>);

impl Places {
    pub(super) fn with_room_for(entries: usize) -> Self {
        Self(vec![0; entries.next_power_of_two()].into())
    }

    pub(super) fn note_every(&mut self, stride: usize, source: &[u8]) {
        for (at, word) in source.array_windows::<WORD>().enumerate().step_by(stride) {
            self.replace(u64::from_le_bytes(*word), at);
        }
    }

    #[inline(always)]
    fn slot(&self, word: u64) -> usize {
        (word.wrapping_mul(0xcf1b_bcdc_b7a5_6463) >> 44) as usize & (self.0.len() - 1)
    }

    #[inline(always)]
    fn guess(&self, word: u64) -> usize {
        self.0[self.slot(word)] as usize
    }

    #[inline(always)]
    fn replace(&mut self, word: u64, at: usize) -> usize {
        let slot = self.slot(word);
        std::mem::replace(&mut self.0[slot], at as u32) as usize
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// A bit for each place at which the two agree.
#[inline(always)]
fn agreement(one: &[u8; 32], other: &[u8; 32]) -> u32 {
    u8x32::from(*one).simd_eq(u8x32::from(*other)).to_bitmask()
}

#[inline(always)]
fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let mut len = 0;
    for (one, other) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        match agreement(one, other).trailing_ones() {
            32 => len += 32,
            part => return len + part as usize,
        }
    }
    len + one[len..].iter().zip(&other[len..]).take_while(|(one, other)| one == other).count()
}

/// How far before `at` and `place` the two agree, as far as the text has no steps yet.
#[inline(always)]
fn common_before(steps: &Steps<'_>, at: usize, source: &[u8], place: usize) -> usize {
    let pairs = steps.text[steps.done..at].iter().rev().zip(source[..place].iter().rev());
    pairs.take_while(|(one, other)| one == other).count()
}

/// Writes the longest copy that takes in `at` from `place`.
#[inline(always)]
fn copy_around(steps: &mut Steps<'_>, at: usize, source: &[u8], place: usize) {
    let (before, after) =
        (common_before(steps, at, source, place), common_prefix(&steps.text[at..], &source[place..]));
    steps.copy(at - before, before + after, place - before);
}

/// The first six bytes in a row that agree, if they begin among the next 27.
#[inline(always)]
fn first_run(text: &[u8], at: usize, source: &[u8], place: usize) -> Option<usize> {
    let single = agreement(text.get(at..)?.first_chunk()?, source.get(place..)?.first_chunk()?);
    let double = single & single >> 1;
    let runs = double & double >> 2 & double >> 4;
    (runs != 0).then(|| runs.trailing_zeros() as usize)
}

/// Where the text meets the source again after a value that differs: one of the same length, such as an id or a
/// time, or one that is a little longer or shorter, such as an address.
#[inline(always)]
fn rejoin(steps: &Steps<'_>, source: &[u8]) -> Option<(usize, usize)> {
    let meet =
        |at: usize, place: usize| first_run(steps.text, at, source, place).map(|run| (at + run, place + run));
    let (at, place) = (steps.done, steps.cursor);
    let shifted = |shift: isize| meet(at, place.checked_add_signed(shift)?);
    meet(at, place)
        .or_else(|| [1, -1, 2, -2, 3, -3].into_iter().filter_map(shifted).min())
        .or_else(|| meet(at + 27, place + 27))
        .or_else(|| meet(at + 54, place + 54))
}

/// For a text that nearly lines up with its source. `noted` says whether `places` is of that source yet, since it
/// is seldom needed. Gives up, with `false`, once the text has strayed for over `budget` bytes in all.
pub(super) fn beside_sibling(
    steps: &mut Steps<'_>,
    source: &[u8],
    (places, noted): (&mut Places, &mut bool),
    mut budget: usize,
) -> bool {
    loop {
        let found = rejoin(steps, source).or_else(|| {
            (steps.done..steps.text.len().min(steps.done + budget + 1)).find_map(|at| {
                let (word, in_step) = (word_at(steps.text, at)?, steps.cursor + at - steps.done);
                if word_at(source, in_step) == Some(word) {
                    return Some((at, in_step));
                }
                if !std::mem::replace(noted, true) {
                    places.note_every(5, source);
                }
                Some((at, places.guess(word))).filter(|(_, place)| word_at(source, *place) == Some(word))
            })
        });
        let strayed = found.map_or(steps.text.len(), |(at, _)| at) - steps.done;
        let Some(left) = budget.checked_sub(strayed) else { return false };
        let Some((at, place)) = found else { return true };
        copy_around(steps, at, source, place);
        budget = left;
    }
}

/// For a text that has pieces in common with the source, and with its own earlier parts.
pub(super) fn among_strangers(steps: &mut Steps<'_>, source: &[u8], places: &Places, own: &mut Places) {
    let (text, mut at) = (steps.text, steps.done);
    while let Some(word) = word_at(text, at) {
        let (in_step, place) = (steps.cursor + at - steps.done, places.guess(word));
        let earlier = own.replace(word, at);
        if word_at(source, in_step) == Some(word) {
            copy_around(steps, at, source, in_step);
        } else if (1..=WINDOW).contains(&at.wrapping_sub(earlier)) && word_at(text, earlier) == Some(word) {
            let before = common_before(steps, at, text, earlier);
            steps.repeat(at - before, before + common_prefix(&text[at..], &text[earlier..]), at - earlier);
        } else if word_at(source, place) == Some(word) {
            copy_around(steps, at, source, place);
        } else {
            // The longer nothing has matched, the likelier it is a key or a certificate.
            at += STRIDE + (at - steps.done) / 32;
            continue;
        }
        at = steps.done;
    }
}
