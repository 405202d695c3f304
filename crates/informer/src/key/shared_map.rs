//! A map of keys whose clone is a snapshot.
//!
//! It is about √n flat hash tables, each shared until one side changes it. A lookup costs what it does in one flat
//! table, where a persistent trie follows a pointer per level. The first write after a snapshot copies one table
//! and the list of them. It grows and shrinks by linear hashing, one table at a time, so no write moves every key.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use equivalent::Equivalent;

use super::{ByKeyHash, Key, KeyMap, shrink};

/// Up to this many keys to a table, copying one is too cheap to be worth more tables.
const SMALL_TABLE: usize = 64;

pub(crate) struct SharedKeyMap<V> {
    tables: Arc<[Arc<KeyMap<V>>]>,
    len: usize,
}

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
    let position = (ByKeyHash::default().hash_one(key) >> 32) as usize & (tables.next_power_of_two() - 1);
    if position < tables { position } else { parent_of(position) }
}

/// The table from which this one is split off.
#[inline]
fn parent_of(table: usize) -> usize {
    table - (1 << table.ilog2())
}

/// The number of keys that this many tables are meant for.
fn room_in(tables: usize) -> usize {
    tables * SMALL_TABLE.max(tables)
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

    #[inline]
    pub(crate) fn get_key_value(&self, key: &(impl Hash + Equivalent<Key>)) -> Option<(&Key, &V)> {
        self.tables[table_of(key, self.tables.len())].get_key_value(key)
    }

    /// The flat tables, for work that is done a piece at a time.
    pub(crate) fn pieces(&self) -> Vec<Arc<KeyMap<V>>> {
        self.tables.to_vec()
    }
}

impl<V: Clone> SharedKeyMap<V> {
    #[inline]
    fn table_mut(&mut self, key: &impl Hash) -> &mut KeyMap<V> {
        let tables = Arc::make_mut(&mut self.tables);
        Arc::make_mut(&mut tables[table_of(key, tables.len())])
    }

    /// This unshares the key's table, whether or not it has the key.
    #[inline]
    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut V> {
        self.table_mut(key).get_mut(key)
    }

    /// Likewise.
    #[inline]
    pub(crate) fn get_key_value_mut(
        &mut self,
        key: &(impl Hash + Equivalent<Key>),
    ) -> Option<(&Key, &mut V)> {
        self.table_mut(key).get_key_value_mut(key)
    }

    /// Adds a key that the map lacks.
    pub(crate) fn insert(&mut self, key: &Key, value: V) {
        let replaced = self.table_mut(key).insert(key.clone(), value);
        debug_assert!(replaced.is_none());
        self.len += 1;
        if self.len > room_in(self.tables.len()) {
            self.split();
        }
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<V> {
        self.get(key)?;
        self.len -= 1;
        let table = self.table_mut(key);
        let removed = table.remove(key);
        shrink(table);
        while self.tables.len() > 1 && self.len < room_in(self.tables.len()) / 4 {
            self.join();
        }
        removed
    }

    fn split(&mut self) {
        let new = self.tables.len();
        let tables = Arc::make_mut(&mut self.tables);
        // Unless a snapshot has them, they are moved. A copy would touch the count of every key and object, twice.
        let parent = Arc::unwrap_or_clone(std::mem::take(&mut tables[parent_of(new)]));
        let moves = |key: &Key| table_of(key, new + 1) == new;
        let moving = parent.keys().filter(|key| moves(key)).count();
        let mut halves = [parent.len() - moving, moving]
            .map(|keys| KeyMap::with_capacity_and_hasher(keys, ByKeyHash::default()));
        for (key, value) in parent {
            halves[usize::from(moves(&key))].insert(key, value);
        }
        let [kept, moved] = halves.map(Arc::new);
        tables[parent_of(new)] = kept;
        self.tables = self.tables.iter().cloned().chain([moved]).collect();
    }

    fn join(&mut self) {
        let last = self.tables.len() - 1;
        let mut tables = self.tables[..last].to_vec();
        Arc::make_mut(&mut tables[parent_of(last)]).extend(KeyMap::clone(&self.tables[last]));
        self.tables = tables.into();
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
            match model.insert(key.clone(), step) {
                Some(held) => assert_eq!(std::mem::replace(map.get_mut(&key).unwrap(), step), held),
                None => map.insert(&key, step),
            }
        } else {
            assert_eq!(map.remove(&key), model.remove(&key));
        }
        if step % 701 == 0 {
            snapshots.push((map.clone(), model.clone()));
        }
    }
    assert_eq!(map.tables.len(), 1);
    assert!(snapshots.iter().any(|(map, _)| map.tables.len() > 30));
    for (map, model) in snapshots {
        assert_eq!((map.len(), map.iter().count()), (model.len(), model.len()));
        assert!(model.iter().all(|(key, value)| map.get(key) == Some(value)));
    }
}
