//! Adds an index function to a store, fills the index, and removes both again.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, ReentrantMutex};

use super::{IndexFunction, Store, next_id};
use crate::key::{AsKey, Key, KeyMap, KeyRef};
use crate::panic::catch_panic;
use crate::table::by_watch::WatchName;
use crate::table::entry::Entry;
use crate::table::postings::{Extracted, IndexId, IndexTable, ReleasedValues, Values};
use crate::table::{Body, Purpose};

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

    fn values(
        &self,
        store: &Store<K>,
        key: KeyRef<'_>,
        body: &Body<K>,
        object: Option<&K>,
    ) -> Option<Values> {
        let extracted = match object {
            Some(object) => self.call(object),
            None => self.call(&*body.object_for(&key.to_key(), Purpose::Passing)?),
        };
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

/// Some of the entries of one watch.
type Piece<K> = (WatchName, Arc<KeyMap<Entry<K>>>);

/// The objects that a store had before an index. Every writer looks after what it changes, which leaves those that nobody
/// has changed.
pub(crate) struct Filling<K> {
    function: Arc<dyn IndexFunction<K>>,
    pieces: Mutex<Vec<Piece<K>>>,
    /// With the pieces that are being worked on.
    unfinished: AtomicUsize,
}

impl<K> Filling<K> {
    pub(super) fn begin<V: Clone + Eq + Hash + Send + Sync + 'static>(
        store: &Store<K>,
        function: Arc<dyn IndexFunction<K>>,
    ) -> Self {
        let before = {
            let mut state = store.state.write();
            state.functions = state.functions.iter().chain([&function]).cloned().collect();
            state.table.indexes.push(IndexTable::new::<V>(function.id()));
            state.table.parts().clone()
        };
        // A store without a watch needs a step too, to call the index complete.
        let mut pieces: Vec<Piece<K>> = vec![Piece::default()];
        for (namespace, part) in before.iter() {
            pieces.extend(part.entries.pieces().into_iter().map(|piece| (namespace.cloned(), piece)));
        }
        Self { function, unfinished: pieces.len().into(), pieces: pieces.into() }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
    }

    /// Takes in one piece, and says whether there was one.
    pub(crate) fn step(&self, store: &Store<K>) -> bool {
        let Some((watch, entries)) = self.pieces.lock().pop() else { return false };
        let id = self.function.id();
        for (key, entry) in entries.iter() {
            let Some(values) = self.function.values(store, key.key_ref(), &entry.body, None) else {
                continue;
            };
            let mut released = ReleasedValues::new();
            let table = &mut store.state.write().table;
            let now = table.parts().get(&watch).and_then(|part| part.entries.get(key));
            if let Some(row) = now.filter(|now| now.body.reads_as(&entry.body)).map(|now| now.row)
                && let Some(index) = table.index_mut(id)
            {
                index.set(&watch, key, row, Some(&values), &mut released);
            }
        }
        if self.unfinished.fetch_sub(1, Ordering::AcqRel) == 1 {
            store.state.write().table.index_mut(id).into_iter().for_each(|index| index.complete = true);
        }
        true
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
        let filling = Filling::begin::<V>(store, function);
        while filling.step(store) {}
        index
    }

    /// What the function gives for any state of an object.
    pub(crate) fn values_for(&self, key: &Key, object: &Arc<K>) -> Option<Values> {
        let functions = self.store.state.read().functions.clone();
        let function = functions.iter().find(|function| function.id() == self.id)?;
        function.values(&self.store, key.key_ref(), &Body::Decoded(object.clone()), Some(object))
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
