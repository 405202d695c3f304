//! Finds the objects that may match a label selector, by the index that `store::head_indexes` keeps.
//!
//! That index has a hash of each label's name, and one of its name with its value. Two hashes may be equal by accident,
//! and a posting may be out of date, so whatever is found here must still be held against the selector.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use super::postings::IndexId;
use super::{Body, Table};
use crate::key::{AsKey, Key};

/// No other index has this id.
pub(crate) const LABELS: IndexId = IndexId(0);

/// The hashes of which an object must have one to match a term of a selector.
pub(crate) type Required = Vec<u64>;

pub(crate) fn label_hash(name: &str, value: Option<&str>) -> u64 {
    // Seeded per process, because whoever may create objects chooses their labels.
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    SEED.hash_one((name, value))
}

impl<K> Table<K> {
    /// The current bodies that may meet all these terms, in a namespace or with `None` in all. Those that are unreadable
    /// are always among them, since the index goes by their last good versions.
    pub(crate) fn candidates<'a>(
        &'a self,
        namespace: Option<&'a str>,
        terms: &[Required],
    ) -> Vec<(&'a Key, &'a Body<K>)> {
        let is_inside = |key: &&Key| namespace.is_none() || key.namespace() == namespace;
        let with_body = |key: &'a Key| Some((key, self.body_of(key)?));
        let mut found: Vec<(&Key, &Body<K>)> = match self.labelled(namespace, terms) {
            Some(keys) => keys.into_iter().filter(is_inside).filter_map(with_body).collect(),
            None => self.entries(namespace).collect(),
        };
        if self.totals.set_aside > 0 {
            found.retain(|(_, body)| body.why_unreadable().is_none());
            let parts = match namespace {
                Some(_) => Vec::from_iter(self.parts.covering(|| namespace)),
                None => self.parts.iter().map(|(_, part)| part).collect(),
            };
            let unreadable = parts.into_iter().flat_map(|part| part.set_aside.keys());
            found.extend(unreadable.filter(is_inside).filter_map(with_body));
        }
        found
    }

    /// The keys of the term that has the fewest. `None` if it is no more work to look at every object.
    fn labelled(&self, namespace: Option<&str>, terms: &[Required]) -> Option<Vec<&Key>> {
        let postings = self.index(LABELS).filter(|index| index.complete)?.postings::<u64>();
        let buckets = |term: &Required| Vec::from_iter(term.iter().filter_map(|hash| postings.bucket(hash)));
        let (count, buckets) = terms
            .iter()
            .map(buckets)
            .map(|buckets| (buckets.iter().map(|bucket| bucket.keys.len()).sum::<usize>(), buckets))
            .min_by_key(|(count, _)| *count)?;
        let in_namespace =
            |name: &str| self.parts.covering(|| namespace).map_or(0, |part| part.len_in(name.key_ref()));
        if namespace.is_some_and(|name| in_namespace(name) < count) {
            return None;
        }
        let mut keys: Vec<&Key> = buckets.iter().flat_map(|bucket| bucket.keys.keys()).collect();
        if buckets.len() > 1 {
            keys.sort_unstable();
            keys.dedup();
        }
        Some(keys)
    }
}
