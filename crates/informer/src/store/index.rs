//! Typed multi-value indexes: their functions, their filling, and their reading.

use std::borrow::Borrow;
use std::cell::Cell;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::{IndexFunction, Store, next_id};
use crate::key::{AsKey, Key, KeyRef};
use crate::panic::catch_panic;
use crate::table::postings::{Bucket, Extracted, IndexId, IndexTable, Values, typed};
use crate::table::{Body, Table};

/// Up to this many keys are read under the table's lock. More are read from a snapshot.
const READ_IN_PLACE: usize = 256;

struct Function<F> {
    id: IndexId,
    name: String,
    /// The function need not be `Sync`. With it, whether it is running, which only its own thread can see.
    function: ReentrantMutex<(F, Cell<bool>)>,
}

impl<F> Function<F> {
    fn call<K, I: IntoIterator>(&self, object: &K) -> Extracted<I::Item>
    where
        F: Fn(&K) -> I,
    {
        let (function, running) = &*self.function.lock();
        if running.replace(true) {
            return Err("it stored an object, and so would call itself".to_owned());
        }
        let extracted = catch_panic(|| function(object).into_iter().collect());
        running.set(false);
        extracted
    }
}

impl<K, F, I, V> IndexFunction<K> for Function<F>
where
    F: Fn(&K) -> I + Send,
    I: IntoIterator<Item = V>,
    V: Eq + Send + Sync + 'static,
{
    fn id(&self) -> IndexId {
        self.id
    }

    fn values(&self, store: &Store<K>, key: KeyRef<'_>, object: &K) -> Option<Values> {
        let extracted = self.call(object);
        let failed_before = |index: &IndexTable| index.postings::<V>().failed.keys.get(&key).is_some();
        match &extracted {
            Ok(values) if values.is_empty() => return None,
            Err(message) if !store.read(|table| table.index(self.id).is_some_and(failed_before)) => {
                tracing::warn!(index = self.name, key = %key.to_key(), message, "index function panicked");
            }
            _ => {}
        }
        Some(Arc::new(extracted))
    }
}

/// The reading side of an index. Dropping it removes the index from its store.
pub struct Index<K, V> {
    store: Arc<Store<K>>,
    pub(super) id: IndexId,
    values: PhantomData<fn() -> V>,
}

impl<K, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    /// Adds an index to `store`, filled with the objects that it has. Writers go on meanwhile.
    pub fn new<I: IntoIterator<Item = V>>(
        store: &Arc<Store<K>>,
        name: &str,
        function: impl Fn(&K) -> I + Send + 'static,
    ) -> Self {
        let index = Self { store: store.clone(), id: IndexId(next_id()), values: PhantomData };
        let function = ReentrantMutex::new((function, Cell::new(false)));
        let function: Arc<dyn IndexFunction<K>> =
            Arc::new(Function { id: index.id, name: name.to_owned(), function });
        let before = {
            let mut state = store.state.write();
            state.functions = state.functions.iter().chain([&function]).cloned().collect();
            state.table.indexes.push(IndexTable::new::<V>(index.id));
            state.table.parts().clone()
        };
        // From here on every writer looks after what it changes, which leaves what nobody has changed.
        for (namespace, part) in before.iter() {
            let watch = namespace.cloned();
            for (key, entry) in part.entries.iter() {
                let Some(object) = entry.body.object(key) else { continue };
                let values = function.values(store, key.key_ref(), &object);
                let table = &mut store.state.write().table;
                let now = table.parts().get(&watch).and_then(|part| part.entries.get(key));
                if let Some(row) = now.filter(|now| now.body.reads_as(&entry.body)).map(|now| now.row)
                    && let Some(index) = table.index_mut(index.id)
                {
                    index.set(&watch, key, row, values.as_ref());
                }
            }
        }
        store.state.write().table.index_mut(index.id).into_iter().for_each(|index| index.complete = true);
        index
    }

    /// What a key's column says, which is the truth.
    fn values_of<'a>(&self, table: &'a Table<K>, key: &Key) -> Option<&'a Extracted<V>> {
        let column = table.index(self.id)?.columns.covering(|| key.namespace())?;
        Some(typed(&**column.get(table.entry(key.key_ref())?.row)?))
    }

    fn bucket<'a, Q: Eq + Hash + ?Sized>(&self, table: &'a Table<K>, value: &Q) -> Option<&'a Bucket>
    where
        V: Borrow<Q>,
    {
        table.index(self.id)?.postings::<V>().by_value.get(value)
    }

    fn having<'a, Q: Eq + ?Sized>(
        &'a self,
        table: &'a Table<K>,
        bucket: Option<&'a Bucket>,
        value: &'a Q,
    ) -> impl Iterator<Item = &'a Key>
    where
        V: Borrow<Q>,
    {
        let has = move |values: &Extracted<V>| values.iter().flatten().any(|held| held.borrow() == value);
        let keys = bucket.into_iter().flat_map(|bucket| bucket.keys.keys());
        keys.filter(move |key| table.unsettled == 0 || self.values_of(table, key).is_some_and(has))
    }

    /// Looks at the keys that have this value, each with its body. `look` must decode nothing.
    fn read<Q: Eq + Hash + ?Sized, T>(&self, value: &Q, look: impl Fn(&[(&Key, &Body<K>)]) -> T) -> T
    where
        V: Borrow<Q>,
    {
        // All are found before any is cloned, so that their cache misses overlap.
        let all = |table: &Table<K>, bucket: Option<&Bucket>| {
            let mut all = Vec::with_capacity(bucket.map_or(0, |bucket| bucket.keys.len()));
            self.having(table, bucket, value)
                .for_each(|key| all.extend(table.body_of(key).map(|body| (key, body))));
            look(&all)
        };
        let few = self.store.read(|table| match self.bucket(table, value) {
            Some(bucket) if bucket.keys.len() > READ_IN_PLACE => None,
            bucket => Some(all(table, bucket)),
        });
        few.unwrap_or_else(|| {
            let table = self.store.snapshot();
            all(&table, self.bucket(&table, value))
        })
    }

    /// The objects that have this value.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Arc<K>>
    where
        V: Borrow<Q>,
    {
        let (mut objects, undecoded) = self.read(value, |found| {
            let (mut objects, mut undecoded) = (Vec::with_capacity(found.len()), Vec::new());
            for &(key, body) in found {
                match body {
                    Body::Decoded(object) => objects.push(object.clone()),
                    other => undecoded.push((key.clone(), other.clone())),
                }
            }
            (objects, undecoded)
        });
        objects.extend(undecoded.iter().filter_map(|(key, body)| body.object(key)));
        objects
    }

    /// The same in a snapshot, or `None` if the snapshot does not have this index.
    pub fn get_in<Q: Eq + Hash + ?Sized>(&self, table: &Table<K>, value: &Q) -> Option<Vec<Arc<K>>>
    where
        V: Borrow<Q>,
    {
        table.index(self.id).filter(|index| index.complete)?;
        let keys = self.having(table, self.bucket(table, value), value);
        Some(keys.filter_map(|key| table.get(key.key_ref())).collect())
    }

    /// The keys of the objects that have this value.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.read(value, |found| found.iter().map(|&(key, _)| key.clone()).collect())
    }

    /// The same keys, each with its current body.
    pub fn entries<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<(Key, Body<K>)>
    where
        V: Borrow<Q>,
    {
        self.read(value, |found| found.iter().map(|&(key, body)| (key.clone(), body.clone())).collect())
    }

    /// What the index function gives for any state of an object, or `None` if it panics.
    pub fn values_for(&self, key: &Key, object: &K) -> Option<Vec<V>> {
        let functions = self.store.state.read().functions.clone();
        let function = functions.iter().find(|function| function.id() == self.id);
        let values = function.and_then(|function| function.values(&self.store, key.key_ref(), object));
        values.map_or(Some(Vec::new()), |values| Some(typed::<V>(&*values).as_ref().ok()?.to_vec()))
    }

    /// Any object whose values are not known, with the reason: the function panics on it, or it has never been readable.
    /// With a namespace, one of the second sort counts only if it is not in another.
    pub fn any_unindexed(&self, namespace: Option<&str>) -> Option<(Key, Arc<str>)> {
        self.store.read(|table| {
            let failed =
                table.index(self.id).into_iter().flat_map(|index| index.postings::<V>().failed.keys.keys());
            let panicked = failed.filter(|key| self.values_of(table, key).is_some_and(Result::is_err));
            let never_read = table.parts().iter().filter_map(|(_, part)| {
                let first = part.never_read.get_min()?;
                let key = match namespace.filter(|_| first.namespace().is_some()) {
                    Some(namespace) => {
                        let mut from = part.never_read.range(Key::from(format!("{namespace}/"))..);
                        from.next().filter(|key| key.namespace() == Some(namespace))?
                    }
                    None => first,
                };
                Some((key.clone(), part.set_aside.get(key)?.reason.clone()))
            });
            panicked
                .map(|key| (key.clone(), "the index function panicked on it".into()))
                .chain(never_read)
                .next()
        })
    }

    /// A number that no other index in the process has. It is never 0.
    pub fn number(&self) -> u64 {
        self.id.0
    }

    /// The values that at least one object has.
    pub fn values(&self) -> Vec<V> {
        let table = self.store.snapshot();
        let buckets = table.index(self.id).into_iter().flat_map(|index| &index.postings::<V>().by_value);
        let had =
            buckets.filter(|(value, bucket)| self.having(&table, Some(bucket), *value).next().is_some());
        had.map(|(value, _)| value.clone()).collect()
    }

    /// The keys on whose objects the index function panics, each with the panic's message.
    pub fn failures(&self) -> Vec<(Key, String)> {
        let table = self.store.snapshot();
        let keys =
            table.index(self.id).into_iter().flat_map(|index| index.postings::<V>().failed.keys.keys());
        let failure = |key: &Key| Some((key.clone(), self.values_of(&table, key)?.clone().err()?));
        let mut failures: Vec<(Key, String)> = keys.filter_map(failure).collect();
        failures.sort_unstable();
        failures
    }
}

impl<K, V> Drop for Index<K, V> {
    fn drop(&mut self) {
        let mut state = self.store.state.write();
        let others = state.functions.iter().filter(|function| function.id() != self.id).cloned().collect();
        let functions = std::mem::replace(&mut state.functions, others);
        let index = state.table.indexes.extract_if(.., |index| index.id == self.id).next();
        // The function may own another index of this store, whose drop comes here too.
        drop(state);
        drop((functions, index));
    }
}

#[test]
fn an_index_keeps_no_value_that_no_object_has() {
    let (store, values) = (Store::by_hand(), [Arc::new(0), Arc::new(1), Arc::new(2)]);
    let index = Index::new(&store, "same", |object: &Arc<i32>| Some(object.clone()));
    let set = |key: &str, value: Option<usize>| {
        store.set(&key.into(), value.map(|value| Arc::new(values[value].clone())));
        values.each_ref().map(|value| Arc::strong_count(value) > 1)
    };
    set("a", Some(0));
    set("b", Some(0));
    assert_eq!(set("a", Some(1)), [true, true, false]);
    assert_eq!(set("b", None), [false, true, false]);
    // It gets the row that `b` had.
    assert_eq!(set("c", Some(2)), [false, true, true]);
    assert_eq!(index.keys(&values[2]), ["c"]);
    assert_eq!(set("a", None), [false, false, true]);
}
