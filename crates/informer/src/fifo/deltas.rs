//! One Pop of a DeltaFIFO, which keeps its key in flight.

use std::fmt;
use std::ops::Deref;

use super::queue::{DeltaFifo, Slot};
use crate::event::Delta;
use crate::key::Key;

/// One Pop: all of one key's deltas, oldest first, and never none. It dereferences to a slice.
///
/// The key is *in flight* until this is dropped, and is not popped again meanwhile. Apply the deltas to
/// the known objects before dropping it. It holds no lock, so it may be kept across an `.await` or sent
/// to another task.
#[must_use = "dropping the deltas marks them as handled"]
pub struct Deltas<K> {
    pub(super) fifo: DeltaFifo<K>,
    pub(super) key: Key,
    pub(super) slot: Slot<K>,
    pub(super) before_first_list: bool,
}

impl<K> Deltas<K> {
    /// The key that the deltas belong to.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The first of the deltas.
    pub fn oldest(&self) -> &Delta<K> {
        &self[0]
    }

    /// The last of the deltas, which is all that most consumers need.
    pub fn newest(&self) -> &Delta<K> {
        &self[self.len() - 1]
    }

    /// Whether this Pop belongs to the first list: client-go's `isInInitialList`.
    pub fn is_initial(&self) -> bool {
        self.slot.initial || self.before_first_list
    }
}

impl<K> Deref for Deltas<K> {
    type Target = [Delta<K>];

    fn deref(&self) -> &[Delta<K>] {
        &self.slot.deltas
    }
}

impl<'a, K> IntoIterator for &'a Deltas<K> {
    type Item = &'a Delta<K>;
    type IntoIter = std::slice::Iter<'a, Delta<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: fmt::Debug> fmt::Debug for Deltas<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deltas").field("key", &self.key).field("deltas", &self.slot.deltas).finish()
    }
}

impl<K> Drop for Deltas<K> {
    fn drop(&mut self) {
        self.fifo.end_pop(&self.key, self.slot.initial);
    }
}
