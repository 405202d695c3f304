//! The idea that the three queues share: keys in arrival order, each at most once, each with a slot.
//!
//! The DeltaFIFO's slot holds every delta, a subscriber's only the first and last state, and the work
//! queue's no object at all.

use hashlink::LinkedHashMap;

use crate::key::{ByKeyHash, Key};

/// Linked, so that a key can leave from the middle and leave nothing behind.
pub(crate) struct KeyQueue<V>(LinkedHashMap<Key, V, ByKeyHash>);

/// An emptied queue larger than this gives its memory back: a list's burst is no reason to keep it.
const KEPT_CAPACITY: usize = 16 * 1024;

impl<V> Default for KeyQueue<V> {
    fn default() -> Self {
        Self(LinkedHashMap::default())
    }
}

impl<V> KeyQueue<V> {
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
        self.0.remove(key)
    }

    pub(crate) fn front(&self) -> Option<&V> {
        self.0.front().map(|(_, slot)| slot)
    }

    pub(crate) fn pop(&mut self) -> Option<(Key, V)> {
        let popped = self.0.pop_front();
        if self.0.is_empty() && self.0.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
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
