//! A small number for each stored object, so that an index finds what it knows of one without a hash lookup.

use std::num::NonZeroU32;

/// An object's number, from its add until its delete.
#[derive(Clone, Copy)]
pub(crate) struct Row(NonZeroU32);

impl Row {
    #[inline]
    pub(crate) fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Reuses numbers, so that they stay below the most objects that the store has ever held.
#[derive(Default)]
pub(crate) struct Rows {
    made: u32,
    free: Vec<Row>,
}

impl Rows {
    pub(crate) fn take(&mut self) -> Row {
        self.free.pop().unwrap_or_else(|| {
            let number = NonZeroU32::MIN.checked_add(self.made).expect("fewer than 2^32 objects");
            self.made = number.get();
            Row(number)
        })
    }

    pub(crate) fn give_back(&mut self, row: Row) {
        self.free.push(row);
    }
}
