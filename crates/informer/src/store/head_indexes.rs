//! The library's own indexes, which go by heads and so decode nothing. Each is made at its first use, in steps, and lives
//! as long as its informer.

use std::hash::Hash;
use std::sync::Arc;

use kube::Resource;
use smallvec::SmallVec;

use super::registration::{Filling, Registration};
use super::{IndexFunction, Store, next_id};
use crate::key::KeyRef;
use crate::scope::LabelQuery;
use crate::table::labels::{LABELS, label_hash};
use crate::table::postings::{Extracted, IndexId, Values};
use crate::table::{Body, Head};

type ValuesOfHead<V> = fn(&Head<'_>) -> SmallVec<[V; 1]>;

struct OfHead<V>(IndexId, ValuesOfHead<V>);

impl<K: Resource, V: Eq + Send + Sync + 'static> IndexFunction<K> for OfHead<V> {
    fn id(&self) -> IndexId {
        self.0
    }

    fn needs_object(&self) -> bool {
        false
    }

    fn values(&self, _: &Store<K>, _: KeyRef<'_>, body: &Body<K>, _: Option<&K>) -> Option<Values> {
        let values = (self.1)(&body.last_good()?.head(K::meta));
        (!values.is_empty()).then(|| Arc::new(Extracted::<V>::Ok(values)) as Values)
    }
}

fn label_hashes(head: &Head<'_>) -> SmallVec<[u64; 1]> {
    head.labels().flat_map(|(name, value)| [None, Some(value)].map(|value| label_hash(name, value))).collect()
}

impl<K: Resource> Store<K> {
    /// Does a step of making the index of labels, and says whether one was left. Any caller may go on where another has stopped.
    pub(crate) fn index_some_labels(&self) -> bool {
        self.labels
            .get_or_init(|| Filling::begin::<u64>(self, Arc::new(OfHead(LABELS, label_hashes))))
            .step(self)
    }

    /// Makes all of it, if that is of use to the query.
    pub(crate) fn index_labels_for(&self, query: &LabelQuery) {
        while !query.required.is_empty() && self.index_some_labels() {}
    }

    /// The index is of use once its filling is complete.
    pub(crate) fn begin_index<V: Clone + Eq + Hash + Send + Sync + 'static>(
        self: &Arc<Self>,
        values: ValuesOfHead<V>,
    ) -> (Registration<K>, Filling<K>) {
        let id = IndexId(next_id());
        (Registration { store: self.clone(), id }, Filling::begin::<V>(self, Arc::new(OfHead(id, values))))
    }
}
