//! Adds an index function to a store, fills the index, and removes both again.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::{IndexFunction, Store, next_id};
use crate::key::{AsKey, Key, KeyRef};
use crate::panic::catch_panic;
use crate::table::postings::{Extracted, IndexId, IndexTable, ReleasedValues, Values};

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

/// An index's place in a store. Dropping it removes the index.
pub(crate) struct Registration<K> {
    pub(crate) store: Arc<Store<K>>,
    pub(crate) id: IndexId,
}

impl<K> Registration<K> {
    pub(crate) fn new<V: Clone + Eq + Hash + Send + Sync + 'static, I: IntoIterator<Item = V>>(
        store: &Arc<Store<K>>,
        name: &str,
        function: impl Fn(&K) -> I + Send + 'static,
    ) -> Self {
        let index = Self { store: store.clone(), id: IndexId(next_id()) };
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
                let mut released = ReleasedValues::new();
                let table = &mut store.state.write().table;
                let now = table.parts().get(&watch).and_then(|part| part.entries.get(key));
                if let Some(row) = now.filter(|now| now.body.reads_as(&entry.body)).map(|now| now.row)
                    && let Some(index) = table.index_mut(index.id)
                {
                    index.set(&watch, key, row, values.as_ref(), &mut released);
                }
            }
        }
        store.state.write().table.index_mut(index.id).into_iter().for_each(|index| index.complete = true);
        index
    }

    /// What the function gives for any state of an object.
    pub(crate) fn values_for(&self, key: &Key, object: &K) -> Option<Values> {
        let functions = self.store.state.read().functions.clone();
        functions.iter().find(|function| function.id() == self.id)?.values(&self.store, key.key_ref(), object)
    }
}

impl<K> Drop for Registration<K> {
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
