//! What was compiled from a text, kept for all the servers of a process: a sweep starts hundreds with the same CRDs.

use std::collections::BTreeMap;

use parking_lot::Mutex;

const MAX_ENTRIES: usize = 10_000;

pub(super) struct Memo<T>(Mutex<BTreeMap<String, T>>);

impl<T: Clone> Memo<T> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Holds its lock while it compiles, so that servers which start side by side do not all do the same work.
    pub(super) fn get(&self, text: &str, compile: impl FnOnce() -> T) -> T {
        let mut known = self.0.lock();
        if let Some(compiled) = known.get(text) {
            return compiled.clone();
        }
        if known.len() == MAX_ENTRIES {
            known.clear();
        }
        known.entry(text.to_owned()).or_insert_with(compile).clone()
    }
}
