//! An index's side of a table: the keys that have each value, and the values that each entry has.
//!
//! An entry's values are remembered in a column, not worked out again from the old object. That may be packed,
//! and a function that answers differently the second time would leave keys behind.
//!
//! The columns are exact, and are swapped together with their parts. The postings are counted links, shared by
//! all parts. A list makes its links before its swap and removes the old ones after it, so that neither is done
//! in one piece. While that goes on, readers check each posting against the column.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use equivalent::Equivalent;
use smallvec::SmallVec;

use super::by_watch::{ByWatch, WatchName};
use super::rows::{Column, Row};
use crate::key::shared_map::SharedKeyMap;
use crate::key::{Key, SharedMap};

/// Unique in the process, so that an index finds nothing in another store's snapshot.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct IndexId(pub(crate) u64);

/// An index function's values for one object, or the message of its panic.
pub(crate) type Extracted<V> = Result<SmallVec<[V; 1]>, String>;

/// An [`Extracted`] whose type only the index knows. An object that has no values has none of these.
pub(crate) type Values = Arc<dyn AnyValues>;

/// The values that a write has let go of. Their `Drop` is the user's, so keep this until the table is unlocked.
pub(crate) type ReleasedValues = SmallVec<[Arc<dyn Any + Send + Sync>; 2]>;

pub(crate) trait AnyValues: Any + Send + Sync {
    fn equals(&self, other: &dyn AnyValues) -> bool;
}

impl<V: Eq + Send + Sync + 'static> AnyValues for Extracted<V> {
    fn equals(&self, other: &dyn AnyValues) -> bool {
        self == typed::<V>(other)
    }
}

pub(crate) fn typed<V: 'static>(values: &dyn AnyValues) -> &Extracted<V> {
    (values as &dyn Any).downcast_ref().expect("an index has one type of value")
}

pub(crate) fn same_values(one: Option<&Values>, other: Option<&Values>) -> bool {
    one.zip(other).map_or(one.is_none() && other.is_none(), |(one, other)| one.equals(&**other))
}

/// Keys, each with the number of its links.
#[derive(Clone, Default)]
pub(crate) struct Bucket {
    pub(crate) keys: SharedKeyMap<u32>,
    /// Hundreds of Pods have the same node, and share one copy of it.
    last_linked: Option<Weak<dyn AnyValues>>,
}

impl Bucket {
    fn link(&mut self, key: &Key) {
        match self.keys.get_mut(key) {
            Some(links) => *links += 1,
            None => self.keys.insert(key, 1),
        }
    }

    fn unlink(&mut self, key: &Key) {
        match self.keys.get_mut(key) {
            Some(links @ 2..) => *links -= 1,
            _ => drop(self.keys.remove(key)),
        }
    }

    fn share(&mut self, values: &Values, released: &mut ReleasedValues) -> Values {
        match self.last_linked.as_ref().and_then(Weak::upgrade) {
            Some(known) if known.equals(&**values) => return known,
            // A snapshot that had it may have gone meanwhile.
            other => released.extend(other.map(|other| other as _)),
        }
        self.last_linked = Some(Arc::downgrade(values));
        values.clone()
    }
}

#[derive(Clone)]
pub(crate) struct Postings<V> {
    /// No bucket is empty. With each value in an `Arc`, the map clones and drops none when it copies a node.
    pub(crate) by_value: SharedMap<Arc<V>, Bucket>,
    /// The keys on whose objects the function panicked.
    pub(crate) failed: Bucket,
}

impl<V: Eq + Hash> Postings<V> {
    #[inline]
    pub(crate) fn bucket<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Option<&Bucket>
    where
        V: Borrow<Q>,
    {
        self.by_value.get(&Borrowed(value))
    }
}

/// Finds an `Arc<V>` by anything that `V` can be borrowed as.
#[derive(Hash)]
struct Borrowed<'a, Q: ?Sized>(&'a Q);

impl<V: Borrow<Q>, Q: Eq + ?Sized> Equivalent<Arc<V>> for Borrowed<'_, Q> {
    #[inline]
    fn equivalent(&self, value: &Arc<V>) -> bool {
        V::borrow(value) == self.0
    }
}

trait AnyPostings: Any + Send + Sync {
    fn link(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues) -> Values;
    fn unlink(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues);
    fn copy(&self) -> Arc<dyn AnyPostings>;
}

impl<V: Clone + Eq + Hash + Send + Sync + 'static> AnyPostings for Postings<V> {
    fn link(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues) -> Values {
        let Ok(extracted) = typed::<V>(&**values) else {
            self.failed.link(key);
            return self.failed.share(values, released);
        };
        let mut shared = None;
        for value in extracted {
            let bucket = match self.by_value.get_mut(value) {
                Some(bucket) => bucket,
                None => self.by_value.entry(Arc::new(value.clone())).or_default(),
            };
            bucket.link(key);
            shared.get_or_insert_with(|| bucket.share(values, released));
        }
        shared.unwrap_or_else(|| values.clone())
    }

    fn unlink(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues) {
        let Ok(extracted) = typed::<V>(&**values) else { return self.failed.unlink(key) };
        for value in extracted {
            let Some(bucket) = self.by_value.get_mut(value) else { continue };
            bucket.unlink(key);
            if bucket.keys.is_empty() {
                released.extend(self.by_value.remove_with_key(value).map(|(value, _)| value as _));
            }
        }
    }

    fn copy(&self) -> Arc<dyn AnyPostings> {
        Arc::new(self.clone())
    }
}

#[derive(Clone)]
pub(crate) struct IndexTable {
    pub(crate) id: IndexId,
    /// Whether the objects from before its time have been taken in.
    pub(crate) complete: bool,
    pub(crate) columns: ByWatch<Column<Values>>,
    postings: Arc<dyn AnyPostings>,
}

impl IndexTable {
    pub(crate) fn new<V: Clone + Eq + Hash + Send + Sync + 'static>(id: IndexId) -> Self {
        let postings = Postings::<V> { by_value: SharedMap::default(), failed: Bucket::default() };
        Self { id, complete: false, columns: ByWatch::default(), postings: Arc::new(postings) }
    }

    pub(crate) fn postings<V: 'static>(&self) -> &Postings<V> {
        (&*self.postings as &dyn Any).downcast_ref().expect("an index has one type of value")
    }

    fn postings_mut(&mut self) -> &mut dyn AnyPostings {
        if Arc::get_mut(&mut self.postings).is_none() {
            self.postings = self.postings.copy();
        }
        Arc::get_mut(&mut self.postings).expect("unshared just above")
    }

    /// Gives the copy of the values that a column should hold.
    pub(crate) fn link(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues) -> Values {
        self.postings_mut().link(key, values, released)
    }

    pub(crate) fn unlink(&mut self, key: &Key, values: &Values, released: &mut ReleasedValues) {
        self.postings_mut().unlink(key, values, released);
    }

    /// Changes the column and the postings together.
    #[inline]
    pub(crate) fn set(
        &mut self,
        watch: &WatchName,
        key: &Key,
        row: Row,
        values: Option<&Values>,
        released: &mut ReleasedValues,
    ) {
        if same_values(self.columns.get(watch).and_then(|column| column.get(row)), values) {
            return;
        }
        let values = values.map(|values| self.link(key, values, released));
        if self.columns.get(watch).is_none() {
            self.columns.replace(watch, Some(Column::default()));
        }
        if let Some(old) = self.columns.get_mut(watch).and_then(|column| column.replace(row, values)) {
            self.unlink(key, &old, released);
            released.push(old);
        }
    }
}
