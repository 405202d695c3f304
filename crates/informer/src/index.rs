//! Reading an index, in both wirings. `store::registration` fills it, and `table::postings` holds it.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::error::Error;
use crate::informer::Snapshot;
use crate::key::{AsKey, Key};
use crate::store::{Registration, Store};
use crate::table::postings::{Bucket, Extracted, typed};
use crate::table::{Body, Purpose, Table, scan};

/// Up to this many keys are read under the table's lock. More are read from a snapshot.
const READ_IN_PLACE: usize = 256;

/// Finds the objects of a store by the values that a function gives for each.
///
/// It changes in the same step as its store. Results come in no order. Clones share the index, and
/// dropping the last one removes it. An informer's index keeps the informer running.
///
/// A value's `Hash`, `Eq`, `Borrow` and `Clone` run while the store is locked, so they must not use the store.
pub struct Index<K, V> {
    registration: Arc<Registration<K>>,
    /// The informer, if it has one.
    pub(crate) owner: Option<Arc<dyn Any + Send + Sync>>,
    values: PhantomData<fn() -> V>,
}

impl<K> Store<K> {
    /// Adds an index, filled with the objects that the store has. Writers go on meanwhile.
    pub fn index<V, I>(
        self: &Arc<Self>,
        name: &str,
        function: impl Fn(&K) -> I + Send + 'static,
    ) -> Index<K, V>
    where
        I: IntoIterator<Item = V>,
        V: Clone + Eq + Hash + Send + Sync + 'static,
    {
        Index::of(Registration::new(self, name, function))
    }
}

impl<K, V> Index<K, V> {
    pub(crate) fn of(registration: Registration<K>) -> Self {
        Self { registration: Arc::new(registration), owner: None, values: PhantomData }
    }

    /// The same index, keeping this informer running, or with `None` keeping none.
    pub(crate) fn with_owner(self, owner: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { owner, ..self }
    }
}

impl<K, V: Clone + Eq + Hash + Send + Sync + 'static> Index<K, V> {
    /// The objects that have this value.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_app = pods.index("app", |pod| pod.labels().get("app").cloned());
    /// assert_eq!(by_app.get("db")[0].name_any(), "db-0");
    /// assert!(by_app.get("cache").is_empty());
    /// # Ok(()) }) }
    /// ```
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Arc<K>>
    where
        V: Borrow<Q>,
    {
        let (mut objects, undecoded) = self.read(value, |found| {
            let (mut objects, mut undecoded) = (Vec::with_capacity(found.len()), Vec::new());
            for &(key, body) in found {
                match body.decoded() {
                    Some(object) => objects.push(object),
                    None => undecoded.push((key.clone(), body.clone())),
                }
            }
            (objects, undecoded)
        });
        objects.extend(scan(undecoded.iter().map(|(key, body)| (key, body)), Purpose::Read));
        objects
    }

    /// The keys of the objects that have this value. This decodes nothing.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Key>
    where
        V: Borrow<Q>,
    {
        self.read(value, |found| found.iter().map(|&(key, _)| key.clone()).collect())
    }

    /// The objects that had this value in a snapshot. `None` if the snapshot is older than the index, or
    /// is of another store.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let older = pods.snapshot();
    /// let by_app = pods.index("app", |pod| pod.labels().get("app").cloned());
    /// assert_eq!(by_app.get_in(&pods.snapshot(), "web").unwrap().len(), 2);
    /// assert_eq!(by_app.get_in(&older, "web"), None);
    /// # Ok(()) }) }
    /// ```
    pub fn get_in<Q: Eq + Hash + ?Sized>(&self, snapshot: &Snapshot<K>, value: &Q) -> Option<Vec<Arc<K>>>
    where
        V: Borrow<Q>,
    {
        let Snapshot(table, ..) = snapshot;
        table.index(self.registration.id).filter(|index| index.complete)?;
        let keys = self.having(table, self.bucket(table, value), value);
        Some(keys.filter_map(|key| table.get(key.key_ref())).collect())
    }

    /// The values that at least one object has.
    pub fn values(&self) -> Vec<V> {
        let table = self.registration.store.snapshot();
        let buckets =
            table.index(self.registration.id).into_iter().flat_map(|index| &index.postings::<V>().by_value);
        let had =
            buckets.filter(|(value, bucket)| self.having::<V>(&table, Some(bucket), value).next().is_some());
        had.map(|(value, _)| V::clone(value)).collect()
    }

    /// An error for each object on which the index function panics, in the order of their keys. They are in
    /// the store and in other indexes, but not in this one.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_owner = pods.index("owner", |pod| [pod.owner_references()[0].name.clone()]);
    /// assert_eq!(by_owner.failures()[0].key().unwrap(), "shop/db-0"); // It has no owner.
    /// assert_eq!(by_owner.get("web").len(), 2);
    /// # Ok(()) }) }
    /// ```
    pub fn failures(&self) -> Vec<Error> {
        let table = self.registration.store.snapshot();
        let mut failures: Vec<(&Key, &String)> = self.panics(&table).collect();
        failures.sort_unstable();
        let error = |(key, message): (&Key, &String)| {
            Error::unreadable(key.clone(), format!("the index function panicked on {key}: {message}"))
        };
        failures.into_iter().map(error).collect()
    }

    /// The keys that have this value, each with its current body.
    pub(crate) fn entries<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<(Key, Body<K>)>
    where
        V: Borrow<Q>,
    {
        self.read(value, |found| found.iter().map(|&(key, body)| (key.clone(), body.clone())).collect())
    }

    /// What the index function gives for any state of an object, or `None` if it panics.
    pub(crate) fn values_for(&self, key: &Key, object: &Arc<K>) -> Option<Vec<V>> {
        let values = self.registration.values_for(key, object);
        values.map_or(Some(Vec::new()), |values| Some(typed::<V>(&*values).as_ref().ok()?.to_vec()))
    }

    /// Any object whose values are not known, with the reason: the function panics on it, or it has never been readable.
    /// With a namespace, one of the second sort counts only if it is not in another.
    pub(crate) fn any_unindexed(&self, namespace: Option<&str>) -> Option<(Key, Arc<str>)> {
        self.registration.store.read(|table| {
            let panicked = self.panics(table).next();
            let panicked = panicked.map(|(key, _)| (key.clone(), "the index function panicked on it".into()));
            panicked.or_else(|| table.any_never_read(namespace))
        })
    }

    /// A number that no other index in the process has. It is never 0.
    pub(crate) fn number(&self) -> u64 {
        self.registration.id.0
    }

    /// The keys on whose objects the index function panics, each with the panic's message.
    fn panics<'a>(&'a self, table: &'a Table<K>) -> impl Iterator<Item = (&'a Key, &'a String)> {
        let keys = table
            .index(self.registration.id)
            .into_iter()
            .flat_map(|index| index.postings::<V>().failed.keys.keys());
        keys.filter_map(|key| Some((key, self.values_of(table, key)?.as_ref().err()?)))
    }

    /// What a key's column says, which is the truth.
    fn values_of<'a>(&self, table: &'a Table<K>, key: &Key) -> Option<&'a Extracted<V>> {
        let column = table.index(self.registration.id)?.columns.covering(|| key.namespace())?;
        Some(typed(&**column.get(table.entry(key.key_ref())?.row)?))
    }

    fn bucket<'a, Q: Eq + Hash + ?Sized>(&self, table: &'a Table<K>, value: &Q) -> Option<&'a Bucket>
    where
        V: Borrow<Q>,
    {
        table.index(self.registration.id)?.postings::<V>().bucket(value)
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
        let few = self.registration.store.read(|table| match self.bucket(table, value) {
            Some(bucket) if bucket.keys.len() > READ_IN_PLACE => None,
            bucket => Some(all(table, bucket)),
        });
        few.unwrap_or_else(|| {
            let table = self.registration.store.snapshot();
            all(&table, self.bucket(&table, value))
        })
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self { registration: self.registration.clone(), owner: self.owner.clone(), values: PhantomData }
    }
}

impl<K, V> fmt::Debug for Index<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

#[test]
fn an_index_keeps_no_value_that_no_object_has() {
    let (store, values) = (Store::by_hand(), [Arc::new(0), Arc::new(1), Arc::new(2)]);
    let index = store.index("same", |object: &Arc<i32>| Some(object.clone()));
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
