//! The idea that all the queues share: keys in arrival order, each at most once, each with a slot.
//!
//! The DeltaFIFO's slot holds every delta, a subscriber's only the first and last state, and the work
//! queue's no object at all.

use std::collections::BTreeMap;

use hashlink::LinkedHashMap;

use super::shared_map::SharedKeyMap;
use super::{ByKeyHash, Key};

/// A flat table moves all of its keys when it grows, which for this many takes about a millisecond.
const MOST_LINKED: usize = if cfg!(test) { 4 } else { 14_000 };

/// A key can leave from the middle and leave nothing behind.
///
/// A burst is no reason to keep memory: room for more than `KEPT` keys goes back once it is mostly unused.
pub(crate) struct KeyQueue<V, const KEPT: usize> {
    linked: LinkedHashMap<Key, V, ByKeyHash>,
    /// The keys behind those. It is never empty.
    overflow: Option<Box<Overflow<V>>>,
}

/// Slower than a linked table, but no step of it grows with its size.
struct Overflow<V> {
    by_arrival: BTreeMap<u64, (Key, V)>,
    arrivals: SharedKeyMap<u64>,
}

impl<V, const KEPT: usize> Default for KeyQueue<V, KEPT> {
    fn default() -> Self {
        Self { linked: LinkedHashMap::default(), overflow: None }
    }
}

impl<V, const KEPT: usize> KeyQueue<V, KEPT> {
    pub(crate) fn len(&self) -> usize {
        self.linked.len() + self.overflow.as_ref().map_or(0, |overflow| overflow.by_arrival.len())
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&V> {
        self.linked.get(key).or_else(|| {
            let Overflow { by_arrival, arrivals } = self.overflow.as_deref()?;
            by_arrival.get(arrivals.get(key)?).map(|(_, slot)| slot)
        })
    }

    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        self.linked.get_mut(key).or_else(|| {
            let Overflow { by_arrival, arrivals } = self.overflow.as_deref_mut()?;
            by_arrival.get_mut(arrivals.get(key)?).map(|(_, slot)| slot)
        })
    }

    /// Adds a key that is not queued.
    pub(crate) fn push(&mut self, key: Key, slot: V) {
        if self.overflow.is_none() && self.linked.len() < MOST_LINKED {
            self.linked.insert(key, slot);
            return;
        }
        let empty = || Box::new(Overflow { by_arrival: BTreeMap::new(), arrivals: SharedKeyMap::default() });
        let Overflow { by_arrival, arrivals } = &mut **self.overflow.get_or_insert_with(empty);
        let arrival = by_arrival.last_key_value().map_or(0, |(last, _)| last + 1);
        arrivals.insert(&key, arrival);
        by_arrival.insert(arrival, (key, slot));
    }

    /// Adds a key that is not queued, ahead of the others.
    pub(crate) fn push_front(&mut self, key: Key, slot: V) {
        self.linked.insert_front(key, slot);
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<V> {
        let removed = self.linked.remove(key);
        self.shrink();
        removed.or_else(|| {
            let Overflow { by_arrival, arrivals } = self.overflow.as_deref_mut()?;
            let (_, slot) = by_arrival.remove(&arrivals.remove(key)?)?;
            self.overflow.take_if(|overflow| overflow.by_arrival.is_empty());
            Some(slot)
        })
    }

    #[inline]
    fn shrink(&mut self) {
        if self.linked.capacity() > KEPT.max(16 * self.linked.len()) {
            self.linked.shrink_to_fit();
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&Key, &V)> {
        let overflow = self.overflow.iter().flat_map(|overflow| overflow.by_arrival.values());
        self.linked.iter().chain(overflow.map(|(key, slot)| (key, slot)))
    }

    pub(crate) fn front(&self) -> Option<&V> {
        self.iter().next().map(|(_, slot)| slot)
    }

    pub(crate) fn pop(&mut self) -> Option<(Key, V)> {
        self.pop_where(|_| true)
    }

    /// Takes the oldest key that is `ready`. The others keep their places.
    #[inline]
    pub(crate) fn pop_where(&mut self, ready: impl Fn(&Key) -> bool) -> Option<(Key, V)> {
        if self.linked.front().is_some_and(|(key, _)| ready(key)) {
            let popped = self.linked.pop_front();
            self.shrink();
            return popped;
        }
        let key = self.keys().find(|key| ready(key))?.clone();
        self.remove(&key).map(|slot| (key, slot))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.iter().map(|(key, _)| key)
    }

    pub(crate) fn slots_mut(&mut self) -> impl Iterator<Item = &mut V> {
        let overflow = self.overflow.iter_mut().flat_map(|overflow| overflow.by_arrival.values_mut());
        self.linked.values_mut().chain(overflow.map(|(_, slot)| slot))
    }
}

#[test]
fn it_agrees_with_a_plain_list_on_both_sides_of_the_overflow() {
    let (mut rng, mut queue) = (fastrand::Rng::with_seed(1), KeyQueue::<u32, 2>::default());
    let (mut plain, mut overflows) = (Vec::<(Key, u32)>::new(), 0);
    for step in 0..20_000 {
        let key = Key::from(rng.u8(..12).to_string());
        let position = plain.iter().position(|(queued, _)| *queued == key);
        match (rng.u8(..8), position) {
            (0, _) => assert_eq!(queue.remove(&key), position.map(|at| plain.remove(at).1)),
            (1, _) => {
                let first = plain.iter().position(|(queued, _)| *queued >= key);
                assert_eq!(queue.pop_where(|queued| *queued >= key), first.map(|at| plain.remove(at)));
            }
            (2, _) => queue.pop().into_iter().for_each(|(key, slot)| queue.push_front(key, slot)),
            (3, _) => assert_eq!(queue.pop(), (!plain.is_empty()).then(|| plain.remove(0))),
            (_, Some(at)) => (*queue.get_mut(&key).unwrap(), plain[at].1) = (step, step),
            (_, None) => {
                queue.push(key.clone(), step);
                plain.push((key, step));
            }
        }
        assert!(queue.keys().eq(plain.iter().map(|(key, _)| key)) && queue.len() == plain.len());
        assert!(queue.slots_mut().map(|slot| *slot).eq(plain.iter().map(|(_, slot)| *slot)));
        assert!(plain.iter().all(|(key, slot)| queue.get(key) == Some(slot)));
        assert_eq!(queue.front(), plain.first().map(|(_, slot)| slot));
        overflows += usize::from(queue.overflow.is_some());
    }
    assert!((1000..19_000).contains(&overflows), "{overflows}");
}
