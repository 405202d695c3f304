//! A map of keys whose clone is a snapshot.
//!
//! It is about √n flat hash tables, each shared until one side changes it. A lookup costs what it does in one flat
//! table, where a persistent trie follows a pointer per level. The first write after a snapshot copies one table
//! and the list of them.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use equivalent::Equivalent;

use crate::key::{ByKeyHash, Key, KeyMap};

/// Up to this many keys to a table, copying one is too cheap to be worth more tables.
const SMALL_TABLE: usize = 64;
const GROWTH: usize = 4;

pub(crate) struct SharedKeyMap<V> {
    /// A power of two of them.
    tables: Arc<[Arc<KeyMap<V>>]>,
    len: usize,
}

pub(crate) type SharedKeySet = SharedKeyMap<()>;

impl<V> Default for SharedKeyMap<V> {
    fn default() -> Self {
        Self { tables: Arc::new([Arc::default()]), len: 0 }
    }
}

impl<V> Clone for SharedKeyMap<V> {
    fn clone(&self) -> Self {
        Self { tables: self.tables.clone(), len: self.len }
    }
}

/// From the middle of the hash: a table places by its low bits, and tags by its high ones.
#[inline]
fn table_of(key: &impl Hash, tables: usize) -> usize {
    (ByKeyHash::default().hash_one(key) >> 32) as usize & (tables - 1)
}

impl<V> SharedKeyMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn get(&self, key: &(impl Hash + Equivalent<Key>)) -> Option<&V> {
        self.tables[table_of(key, self.tables.len())].get(key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &V)> {
        self.tables.iter().flat_map(|table| table.iter())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.iter().map(|(key, _)| key)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<V: Clone> SharedKeyMap<V> {
    #[inline]
    fn table_mut(&mut self, key: &Key) -> &mut KeyMap<V> {
        let tables = Arc::make_mut(&mut self.tables);
        Arc::make_mut(&mut tables[table_of(key, tables.len())])
    }

    /// This unshares the key's table, whether or not it has the key.
    #[inline]
    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        self.table_mut(key).get_mut(key)
    }

    /// Gives what the key held.
    pub(crate) fn insert(&mut self, key: &Key, value: V) -> Option<V> {
        let table = self.table_mut(key);
        if let Some(held) = table.get_mut(key) {
            return Some(std::mem::replace(held, value));
        }
        table.insert(key.clone(), value);
        self.len += 1;
        let tables = self.tables.len();
        if self.len > tables * SMALL_TABLE.max(tables * GROWTH) {
            self.spread_over(tables * GROWTH);
        }
        None
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<V> {
        self.get(key)?;
        self.len -= 1;
        let table = self.table_mut(key);
        let removed = table.remove(key);
        // Memory, and the cost of a copy, follow the keys back down.
        if table.len() * 2 * GROWTH < table.capacity() {
            table.shrink_to_fit();
        }
        removed
    }

    fn spread_over(&mut self, count: usize) {
        let mut tables = vec![KeyMap::default(); count];
        for (key, value) in self.iter() {
            tables[table_of(key, count)].insert(key.clone(), value.clone());
        }
        self.tables = tables.into_iter().map(Arc::new).collect();
    }
}

#[test]
fn every_snapshot_keeps_its_state_through_growth_and_shrinkage() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut map, mut model) = (SharedKeyMap::default(), std::collections::BTreeMap::new());
    let mut snapshots = Vec::new();
    for step in 0..30_000 {
        let key = Key::from(random.u32(..3000).to_string());
        if step < 10_000 && random.u8(..4) > 0 {
            assert_eq!(map.insert(&key, step), model.insert(key, step));
        } else {
            assert_eq!(map.remove(&key), model.remove(&key));
        }
        if step % 701 == 0 {
            snapshots.push((map.clone(), model.clone()));
        }
    }
    assert_eq!(map.tables.len(), 64);
    for (map, model) in snapshots {
        assert_eq!((map.len(), map.iter().count()), (model.len(), model.len()));
        assert!(model.iter().all(|(key, value)| map.get(key) == Some(value)));
    }
}
