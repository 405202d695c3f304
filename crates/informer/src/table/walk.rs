//! Entries in the order of their keys, in steps that stay short however many there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::entry::{Body, Entry};
use super::part::Part;
use super::rows::RowSet;
use crate::key::{Key, KeyMap};

/// A merge sort: each flat table is sorted in a step of its own, and the runs are merged as they are read.
pub(crate) struct Walk<K> {
    unsorted: Vec<Arc<KeyMap<Entry<K>>>>,
    left_out: RowSet,
    /// Each in descending order, so that its next entry is its last.
    runs: Vec<Vec<(Key, Body<K>)>>,
    next_keys: BinaryHeap<Reverse<(Key, usize)>>,
    len: usize,
}

impl<K> Walk<K> {
    pub(crate) fn new<'a>(parts: impl IntoIterator<Item = &'a Part<K>>, left_out: RowSet) -> Self
    where
        K: 'a,
    {
        let unsorted: Vec<Arc<KeyMap<Entry<K>>>> =
            parts.into_iter().flat_map(|part| part.entries.pieces()).collect();
        let len = unsorted.iter().map(|piece| piece.len()).sum();
        Self { unsorted, left_out, runs: Vec::new(), next_keys: BinaryHeap::new(), len }
    }

    /// At most this many are still to come.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Sorts one more table, and says whether there was one. [`next`](Self::next) waits for the last.
    pub(crate) fn sort_some(&mut self) -> bool {
        let Some(piece) = self.unsorted.pop() else { return false };
        let wanted = piece.iter().filter(|(_, entry)| !self.left_out.contains(entry.row));
        let mut run: Vec<(Key, Body<K>)> =
            wanted.map(|(key, entry)| (key.clone(), entry.body.clone())).collect();
        run.sort_unstable_by(|(one, _), (other, _)| other.cmp(one));
        self.len -= piece.len() - run.len();
        self.next_keys.extend(run.last().map(|(key, _)| Reverse((key.clone(), self.runs.len()))));
        self.runs.push(run);
        true
    }

    pub(crate) fn next(&mut self) -> Option<(Key, Body<K>)> {
        debug_assert!(self.unsorted.is_empty());
        let Reverse((_, number)) = self.next_keys.pop()?;
        let run = &mut self.runs[number];
        let next = run.pop();
        self.next_keys.extend(run.last().map(|(key, _)| Reverse((key.clone(), number))));
        self.len -= 1;
        next
    }
}
