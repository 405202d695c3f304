//! The index of labels. It is made for the first selector that it can help, and lives as long as its store.

use std::sync::Arc;

use kube::Resource;

use super::registration::Filling;
use super::{IndexFunction, Store};
use crate::key::KeyRef;
use crate::table::Body;
use crate::table::labels::{LABELS, label_hash};
use crate::table::postings::{Extracted, IndexId, Values};

struct Labels;

impl<K: Resource> IndexFunction<K> for Labels {
    fn id(&self) -> IndexId {
        LABELS
    }

    fn values(&self, _: &Store<K>, _: KeyRef<'_>, body: &Body<K>, _: Option<&K>) -> Option<Values> {
        let head = body.last_good()?.head(K::meta);
        head.labels().next()?;
        let hashes =
            head.labels().flat_map(|(name, value)| [None, Some(value)].map(|value| label_hash(name, value)));
        Some(Arc::new(Extracted::<u64>::Ok(hashes.collect())))
    }
}

impl<K: Resource> Store<K> {
    /// Does a step of making the index, and says whether one was left. Any caller may go on where another has stopped.
    pub(crate) fn index_some_labels(&self) -> bool {
        self.labels.get_or_init(|| Filling::begin::<u64>(self, Arc::new(Labels))).step(self)
    }
}
