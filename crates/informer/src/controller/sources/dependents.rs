//! Which keys depend on what in one informer, arranged so that a change finds its own and visits no others.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use imbl::{OrdMap, OrdSet};
use kube::Resource;
use kube::core::Expression;

use crate::coop::yield_if_due;
use crate::key::Key;
use crate::scope::LabelQuery;
use crate::table::{Change, Head, Purpose};

/// When a selector's terms are compared, the other selectors at each are counted up to this.
const CROWDED: usize = 16;

/// Something that can be read: a group and a hash. Two that are equal by accident cost a reconcile.
///
/// The group is 0 for a name or a change of health, an index's number for one of its values, and an anchor for a selector.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::controller) struct Topic(u64, u64);

/// What a key can wait for besides a change of an object.
#[derive(Hash)]
pub(in crate::controller) enum HealthChange {
    /// The watch of a namespace is live, or with `None` every watch.
    Live(Option<String>),
    /// The type is served, or is not.
    Served(bool),
}

fn hash(value: impl Hash) -> u64 {
    // Seeded per process, because whoever may create objects chooses their labels.
    static SEED: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    SEED.hash_one(value)
}

/// A namespace, a label and a value that an object must have, as far as they are given. No index has its number.
fn anchor(namespace: Option<&str>, label: Option<&str>, value: Option<&str>) -> u64 {
    hash((namespace, label, value)) | 1 << 63
}

fn group(number: u64) -> RangeInclusive<Topic> {
    Topic(number, 0)..=Topic(number, u64::MAX)
}

impl Topic {
    pub(in crate::controller) fn name(key: &Key) -> Self {
        Self(0, hash(key))
    }

    pub(in crate::controller) fn health(awaited: &HealthChange) -> Self {
        Self(0, hash(("health", awaited)))
    }

    pub(in crate::controller) fn index_value(index: u64, value: impl Hash) -> Self {
        Self(index, hash(value))
    }

    /// The objects whose values an index does not know.
    pub(in crate::controller) fn unindexed(index: u64) -> Self {
        Self(index, 0)
    }
}

/// The topics that an index gives for an object.
pub(in crate::controller) type IndexTopics<T> = Arc<dyn Fn(&Key, &Arc<T>) -> Vec<Topic> + Send + Sync>;

/// A clone costs nothing, so a change is matched under no lock.
pub(in crate::controller) struct Dependents<T> {
    /// With `None` to search from.
    readers: OrdSet<(Topic, Option<Key>)>,
    selectors: OrdMap<Topic, Arc<LabelQuery>>,
    pub(in crate::controller) indexes: OrdMap<u64, IndexTopics<T>>,
}

impl<T> Dependents<T> {
    pub(in crate::controller) fn new() -> Self {
        Self { readers: OrdSet::new(), selectors: OrdMap::new(), indexes: OrdMap::new() }
    }

    pub(in crate::controller) fn add(&mut self, topic: Topic, reader: &Key) -> Topic {
        // Most reads were made last time too, and an insert copies what a clone shares.
        let entry = (topic, Some(reader.clone()));
        if !self.readers.contains(&entry) {
            self.readers.insert(entry);
        }
        topic
    }

    /// Files a selector under the one of its terms that the fewest others have. A term has an anchor for each value.
    pub(in crate::controller) fn add_selector(
        &mut self,
        namespace: Option<&str>,
        query: &Arc<LabelQuery>,
        reader: &Key,
    ) -> Vec<Topic> {
        let own = hash(query.selector().to_string());
        let anchors = |term: Expression| match term {
            Expression::Equal(label, value) => Some(vec![anchor(namespace, Some(&label), Some(&value))]),
            Expression::In(label, values) => {
                Some(values.iter().map(|value| anchor(namespace, Some(&label), Some(value))).collect())
            }
            Expression::Exists(label) => Some(vec![anchor(namespace, Some(&label), None)]),
            Expression::NotEqual(..) | Expression::NotIn(..) | Expression::DoesNotExist(_) => None,
        };
        let others = |anchors: &Vec<u64>| {
            let filed = anchors.iter().flat_map(|anchor| self.selectors.range(group(*anchor)));
            filed.filter(|(topic, _)| topic.1 != own).take(CROWDED).count()
        };
        let best = query.selector().clone().into_iter().filter_map(anchors).min_by_key(others);
        let topics = best.unwrap_or_else(|| vec![anchor(namespace, None, None)]).into_iter();
        let file = |anchor: u64| {
            self.selectors.entry(Topic(anchor, own)).or_insert_with(|| query.clone());
            self.add(Topic(anchor, own), reader)
        };
        topics.map(file).collect()
    }

    /// Gives an index that nobody reads any more, to be dropped under no lock.
    pub(in crate::controller) fn remove(&mut self, topic: Topic, reader: &Key) -> Option<IndexTopics<T>> {
        self.readers.remove(&(topic, Some(reader.clone())));
        if self.readers(topic).next().is_none() {
            self.selectors.remove(&topic);
        }
        let is_last = self.readers_among(group(topic.0)).next().is_none();
        is_last.then(|| self.indexes.remove(&topic.0)).flatten()
    }

    pub(in crate::controller) fn readers(&self, topic: Topic) -> impl Iterator<Item = &Key> {
        self.readers_among(topic..=topic)
    }

    fn readers_among(&self, topics: RangeInclusive<Topic>) -> impl Iterator<Item = &Key> {
        let later = self.readers.range((*topics.start(), None)..);
        later.take_while(move |(topic, _)| topics.contains(topic)).filter_map(|(_, key)| key.as_ref())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    /// The readers of the object's name, and of the selectors and index values that it has on either side.
    pub(super) async fn readers_of(&self, Change { key, old, new, .. }: &Change<T>, found: &mut BTreeSet<Key>)
    where
        T: Resource,
    {
        let (mut topics, mut whole_indexes) = (vec![Topic::name(key)], Vec::<u64>::new());
        for body in old.iter().chain(new) {
            if self.has_selectors() {
                let head = body.head(T::meta);
                for (topic, query) in self.candidates(key, &head) {
                    topics.extend(query.matches(&head).then_some(*topic));
                    yield_if_due().await;
                }
            }
            match body
                .last_good()
                .filter(|_| !self.indexes.is_empty())
                .map(|body| body.object_for(key, Purpose::Passing))
            {
                Some(Some(object)) => {
                    topics.extend(self.indexes.values().flat_map(|index| index(key, &object)))
                }
                // A packed state that no longer decodes may have had any value.
                Some(None) => whole_indexes.extend(self.indexes.keys()),
                None => topics.extend(self.indexes.keys().map(|index| Topic::unindexed(*index))),
            }
        }
        topics.sort_unstable();
        topics.dedup();
        let ranges =
            topics.into_iter().map(|topic| topic..=topic).chain(whole_indexes.into_iter().map(group));
        for range in ranges {
            for reader in self.readers_among(range) {
                found.insert(reader.clone());
                yield_if_due().await;
            }
        }
    }

    fn has_selectors(&self) -> bool {
        !self.selectors.is_empty()
    }

    /// The selectors that may match an object.
    fn candidates(
        &self,
        key: &Key,
        head: &Head<'_>,
    ) -> impl Iterator<Item = (&Topic, &Arc<LabelQuery>)> + use<'_, T> {
        let mut anchors: Vec<u64> = Vec::new();
        for namespace in key.namespace().map(Some).into_iter().chain([None]) {
            anchors.push(anchor(namespace, None, None));
            for (label, value) in head.labels() {
                anchors.extend([None, Some(value)].map(|value| anchor(namespace, Some(label), value)));
            }
        }
        anchors.into_iter().flat_map(|anchor| self.selectors.range(group(anchor)))
    }
}

impl<T> Clone for Dependents<T> {
    fn clone(&self) -> Self {
        Self {
            readers: self.readers.clone(),
            selectors: self.selectors.clone(),
            indexes: self.indexes.clone(),
        }
    }
}

#[test]
fn a_change_visits_few_of_the_selectors_that_share_a_term_and_nothing_is_left_of_them() {
    let mut dependents = Dependents::<()>::new();
    let labels = |n: usize| [("app".to_owned(), "web".to_owned()), ("instance".to_owned(), n.to_string())];
    let mut add = |n: usize| {
        let selector = labels(n).into_iter().map(|(label, value)| Expression::Equal(label, value)).collect();
        let reader = Key::from(n.to_string());
        (dependents.add_selector(Some("ns"), &Arc::new(LabelQuery::new(&selector)), &reader), reader)
    };
    let added: Vec<_> = (0..1000).map(&mut add).collect();
    let meta = kube::api::ObjectMeta { labels: Some(labels(500).into()), ..Default::default() };
    let visited = |key: &str| dependents.candidates(&key.into(), &Head::Decoded(&meta)).count();
    assert_eq!((visited("ns/a"), visited("other/a")), (2, 0));
    added.iter().for_each(|(topics, reader)| drop(dependents.remove(topics[0], reader)));
    assert!(dependents.readers.is_empty() && !dependents.has_selectors());
}
