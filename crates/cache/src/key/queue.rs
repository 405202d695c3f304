//! The idea that the three queues share: keys in arrival order, each at most once, each with a slot.
//!
//! The DeltaFIFO's slot holds every delta, a subscriber's only the first and last state, and the work
//! queue's no object at all.

use hashlink::LinkedHashMap;

use super::{ByKeyHash, Key};

/// Linked, so that a key can leave from the middle and leave nothing behind.
///
/// A burst is no reason to keep memory: room for more than `KEPT` keys goes back once it is mostly unused.
pub(crate) struct KeyQueue<V, const KEPT: usize>(LinkedHashMap<Key, V, ByKeyHash>);

impl<V, const KEPT: usize> Default for KeyQueue<V, KEPT> {
    fn default() -> Self {
        Self(LinkedHashMap::default())
    }
}

impl<V, const KEPT: usize> KeyQueue<V, KEPT> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&V> {
        self.0.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    /// Adds a key that is not queued.
    pub(crate) fn push(&mut self, key: Key, slot: V) {
        self.0.insert(key, slot);
    }

    /// Puts back a key that was just popped.
    pub(crate) fn push_front(&mut self, key: Key, slot: V) {
        self.0.insert_front(key, slot);
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<V> {
        let removed = self.0.remove(key);
        self.shrink();
        removed
    }

    #[inline]
    fn shrink(&mut self) {
        if self.0.capacity() > KEPT.max(16 * self.0.len()) {
            self.0.shrink_to_fit();
        }
    }

    pub(crate) fn front(&self) -> Option<&V> {
        self.0.front().map(|(_, slot)| slot)
    }

    pub(crate) fn pop(&mut self) -> Option<(Key, V)> {
        let popped = self.0.pop_front();
        self.shrink();
        popped
    }

    /// Takes the oldest key that is `ready`. The others keep their places.
    pub(crate) fn pop_where(&mut self, ready: impl Fn(&Key) -> bool) -> Option<(Key, V)> {
        if ready(self.0.front()?.0) {
            return self.pop();
        }
        let key = self.0.keys().find(|key| ready(key))?.clone();
        self.0.remove_entry(&key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    pub(crate) fn slots_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.values_mut()
    }
}
