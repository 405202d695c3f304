//! Typed multi-value indexes.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashSet;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::item::Item;
use crate::key::{Key, KeyMap};
use crate::panic::catch_panic;
use crate::rows::Row;
use crate::shared_map::SharedKeySet;
use crate::store::Store;
use crate::tables::{Action, AnyBuckets, Buckets, Change, Tables};

/// Unique in the process, so that an index finds nothing in another store's snapshot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct IndexId(u64);

/// Index values worked out while a packed object was at hand decoded.
pub(crate) type StagedValues = Vec<(IndexId, Box<dyn Any + Send>)>;

type Values<V> = SmallVec<[V; 1]>;
/// An index function's values, or the message of its panic.
type Extracted<V> = Result<Values<V>, String>;
/// `None` for no values.
type Shared<V> = Option<Arc<Values<V>>>;
type Failures = Arc<Mutex<KeyMap<String>>>;

/// The writing side of an index. Users' functions run in `stage` and `prepare`, which block no reader.
pub(crate) trait Maintain<K>: Send {
    fn id(&self) -> IndexId;
    fn stage(&self, object: &K) -> Box<dyn Any + Send>;
    fn prepare(&mut self, changes: &mut [Change<K>]);
    /// Writes what was prepared for these changes, once they have been applied.
    fn publish(&mut self, changes: &[Change<K>], buckets: &mut AnyBuckets);
}

struct Maintainer<F, V> {
    id: IndexId,
    name: String,
    function: F,
    /// Remembered, not worked out again from the old object: that may be packed, and a function that
    /// answers differently the second time would leave entries behind.
    by_row: Vec<Shared<V>>,
    /// One copy of each set of values that is in use. Hundreds of Pods have the same node.
    distinct: HashSet<Arc<Values<V>>, foldhash::fast::RandomState>,
    /// The values for each change that is being made.
    prepared: SmallVec<[Shared<V>; 2]>,
    failures: Failures,
    has_failures: bool,
}

impl<F, V: Eq + Hash> Maintainer<F, V> {
    fn share(&mut self, values: Values<V>) -> Shared<V> {
        if values.is_empty() {
            return None;
        }
        Some(match self.distinct.get(&values) {
            Some(known) => known.clone(),
            None => self.distinct.get_or_insert(Arc::new(values)).clone(),
        })
    }

    fn extract<K, I: IntoIterator<Item = V>>(&self, object: &K) -> Extracted<V>
    where
        F: Fn(&K) -> I,
    {
        catch_panic(|| (self.function)(object).into_iter().collect())
    }

    fn note(&mut self, key: &Key, failure: Option<String>) {
        let mut failures = self.failures.lock();
        match failure {
            Some(message) => {
                if failures.insert(key.clone(), message.clone()).is_none() {
                    tracing::warn!(index = self.name, %key, message, "index function panicked");
                }
            }
            None => drop(failures.remove(key)),
        }
        self.has_failures = !failures.is_empty();
    }
}

impl<K, F, I, V> Maintain<K> for Maintainer<F, V>
where
    F: Fn(&K) -> I + Send,
    I: IntoIterator<Item = V>,
    V: Clone + Eq + Hash + Send + Sync + 'static,
{
    fn id(&self) -> IndexId {
        self.id
    }

    fn stage(&self, object: &K) -> Box<dyn Any + Send> {
        Box::new(self.extract(object))
    }

    fn prepare(&mut self, changes: &mut [Change<K>]) {
        self.prepared = SmallVec::with_capacity(changes.len());
        for Change { key, action, .. } in changes {
            let extracted: Extracted<V> = match action {
                Action::Put(Item::Whole(object), _) => self.extract(&**object),
                Action::Put(Item::Packed(packed), staged) => {
                    let position = staged.iter().position(|(id, _)| *id == self.id);
                    match position.and_then(|position| staged.swap_remove(position).1.downcast().ok()) {
                        Some(extracted) => *extracted,
                        None => self.extract(&*packed.unpack()),
                    }
                }
                Action::Remove(_) => Ok(Values::new()),
                Action::SetAside(_) => {
                    self.prepared.push(None);
                    continue;
                }
            };
            if self.has_failures || extracted.is_err() {
                self.note(key, extracted.as_ref().err().cloned());
            }
            let values = self.share(extracted.unwrap_or_default());
            self.prepared.push(values);
        }
    }

    fn publish(&mut self, changes: &[Change<K>], buckets: &mut AnyBuckets) {
        for (Change { key, row, .. }, after) in changes.iter().zip(std::mem::take(&mut self.prepared)) {
            let Some(position) = row.map(Row::position) else { continue };
            if self.by_row.len() <= position {
                self.by_row.resize(position + 1, None);
            }
            let held = &mut self.by_row[position];
            if held.as_ref().map(Arc::as_ptr) == after.as_ref().map(Arc::as_ptr) {
                continue;
            }
            let buckets: &mut Buckets<V> = unshared(buckets);
            if let Some(before) = std::mem::replace(held, after) {
                before.iter().for_each(|value| buckets.remove(value, key));
                // The last two are this one and the set's own.
                if Arc::strong_count(&before) == 2 {
                    self.distinct.remove(&before);
                }
            }
            held.iter().flat_map(|after| after.iter()).for_each(|value| buckets.insert(value.clone(), key));
        }
    }
}

fn unshared<V: Clone + Send + Sync + 'static>(buckets: &mut AnyBuckets) -> &mut Buckets<V> {
    if Arc::get_mut(buckets).is_none() {
        *buckets = Arc::new(typed::<V>(buckets).clone());
    }
    Arc::get_mut(buckets).and_then(|buckets| buckets.downcast_mut()).expect("unshared just above")
}

fn typed<V: 'static>(buckets: &AnyBuckets) -> &Buckets<V> {
    buckets.downcast_ref().expect("an index id belongs to one value type")
}

/// The reading side of an index. Dropping it removes the index from its store.
pub struct Index<K, V> {
    store: Arc<Store<K>>,
    id: IndexId,
    failures: Failures,
    values: std::marker::PhantomData<fn() -> V>,
}

impl<K, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    /// Adds an index to `store`, filled with the objects that it has.
    pub fn new<I: IntoIterator<Item = V>>(
        store: &Arc<Store<K>>,
        name: &str,
        function: impl Fn(&K) -> I + Send + 'static,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = IndexId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let failures = Failures::default();
        let maintainer = Maintainer {
            id,
            name: name.to_owned(),
            function,
            by_row: Vec::new(),
            distinct: HashSet::default(),
            prepared: SmallVec::new(),
            failures: failures.clone(),
            has_failures: false,
        };
        store.add_index(Box::new(maintainer), Arc::new(Buckets::<V>::default()));
        Self { store: store.clone(), id, failures, values: std::marker::PhantomData }
    }

    fn buckets<'a>(&self, tables: &'a Tables<K>) -> Option<&'a Buckets<V>> {
        tables.indexes.iter().find(|(id, _)| *id == self.id).map(|(_, buckets)| typed(buckets))
    }

    /// The objects that have this value.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Arc<K>>
    where
        V: Borrow<Q>,
    {
        let items =
            self.store.read(|tables| tables.items_of(self.buckets(tables).and_then(|all| all.get(value))));
        items.into_iter().map(Item::into_object).collect()
    }

    /// The same in a snapshot, or `None` if the snapshot does not have this index.
    pub fn get_in<Q: Eq + Hash + ?Sized>(&self, tables: &Tables<K>, value: &Q) -> Option<Vec<Arc<K>>>
    where
        V: Borrow<Q>,
    {
        Some(tables.items_of(self.buckets(tables)?.get(value)).into_iter().map(Item::into_object).collect())
    }

    /// The keys of the objects that have this value.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.store.read(|tables| {
            self.buckets(tables)
                .and_then(|all| all.get(value))
                .into_iter()
                .flat_map(SharedKeySet::keys)
                .cloned()
                .collect()
        })
    }

    /// The values that at least one object has.
    pub fn values(&self) -> Vec<V> {
        self.buckets(&self.store.snapshot()).map(Buckets::values).unwrap_or_default()
    }

    /// The keys on whose objects the index function panics, each with the panic's message.
    pub fn failures(&self) -> Vec<(Key, String)> {
        let mut failures: Vec<(Key, String)> = self.failures.lock().clone().into_iter().collect();
        failures.sort_unstable();
        failures
    }
}

impl<K, V> Drop for Index<K, V> {
    fn drop(&mut self) {
        self.store.remove_index(self.id);
    }
}

#[test]
fn an_index_keeps_no_value_that_no_object_has() {
    let (store, values) = (Store::new(), [Arc::new(0), Arc::new(1), Arc::new(2)]);
    let index = Index::new(&store, "same", |object: &Arc<i32>| Some(object.clone()));
    let set = |key: &str, value: Option<usize>| {
        store.set(key.into(), value.map(|value| Arc::new(values[value].clone())));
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
