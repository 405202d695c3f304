//! The samples against which the first object of a family is written.
//!
//! A dictionary never changes. Objects that it serves badly are collected, and make the next one together with it.
//! An older one lives for as long as anything that was written against it.

use std::sync::{Arc, Weak};

use super::search::Places;

const FULL: usize = 256 << 10;
/// A larger object would crowd out the others, and has enough in common with itself.
const LARGEST_SAMPLE: usize = 16 << 10;
/// While the dictionaries that are in use take this much, no new one is made.
const MOST_IN_USE: usize = 8 * FULL;
/// A full dictionary takes one sample for this many objects that it serves badly.
const RENEWAL: u32 = 64;

/// Boxed once more, so that its memory goes with its last strong reference and that reference is thin.
pub(super) type Dictionary = Arc<Box<[u8]>>;

/// The newest dictionary, with what it takes to write against it.
pub(super) struct Edition {
    pub(super) dictionary: Dictionary,
    pub(super) places: Places,
}

pub(super) struct Samples {
    pub(super) current: Arc<Edition>,
    pending: Vec<u8>,
    passed_over: u32,
    editions: Vec<Weak<Box<[u8]>>>,
}

impl Edition {
    pub(super) fn of(bytes: Vec<u8>) -> Arc<Self> {
        let mut places = Places::with_room_for(bytes.len() / 8);
        places.note_every(1, &bytes);
        Arc::new(Self { dictionary: Arc::new(bytes.into()), places })
    }
}

impl Samples {
    pub(super) fn new() -> Self {
        Self { current: Edition::of(Vec::new()), pending: Vec::new(), passed_over: 0, editions: Vec::new() }
    }

    /// Considers an object whose delta took `packed` bytes.
    pub(super) fn offer(&mut self, object: &[u8], packed: usize) {
        let held = &self.current.dictionary[..];
        // The fuller the dictionary, the more unusual an object has to be.
        if object.len() > LARGEST_SAMPLE || packed * 100 < object.len() * (25 + 25 * held.len() / FULL) {
            return;
        }
        self.passed_over += 1;
        if held.len() == FULL && self.passed_over < RENEWAL {
            return;
        }
        self.passed_over = 0;
        self.editions.retain(|edition| edition.strong_count() > 0);
        let in_use: usize = self.editions.iter().filter_map(Weak::upgrade).map(|edition| edition.len()).sum();
        if in_use >= MOST_IN_USE {
            return;
        }
        self.pending.extend_from_slice(object);
        // Growing by halves keeps all the earlier editions together to twice the size of the newest.
        if self.pending.len() * 2 >= held.len() {
            let dropped = (held.len() + self.pending.len()).saturating_sub(FULL);
            self.current = Edition::of([&held[dropped..], &std::mem::take(&mut self.pending)].concat());
            self.editions.push(Arc::downgrade(&self.current.dictionary));
        }
    }
}
