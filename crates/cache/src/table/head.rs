//! What is known of an object without decoding it.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hashbrown::HashSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

type Labels = BTreeMap<String, String>;

/// A view of an object's identity, labels, owners and finalizers, in whatever form its body has.
#[derive(Clone, Copy)]
pub enum Head<'a> {
    /// That of a decoded object.
    Decoded(&'a ObjectMeta),
    /// That of any other.
    Stored(&'a StoredHead),
}

impl<'a> Head<'a> {
    /// `metadata.uid`, or "".
    pub fn uid(self) -> &'a str {
        match self {
            Self::Decoded(meta) => meta.uid.as_deref().unwrap_or_default(),
            Self::Stored(head) => &head.identity[..head.uid_len],
        }
    }

    /// `metadata.resourceVersion`, or "".
    pub fn resource_version(self) -> &'a str {
        match self {
            Self::Decoded(meta) => meta.resource_version.as_deref().unwrap_or_default(),
            Self::Stored(head) => &head.identity[head.uid_len..],
        }
    }

    /// `metadata.generation`, or 0.
    pub fn generation(self) -> i64 {
        match self {
            Self::Decoded(meta) => meta.generation.unwrap_or_default(),
            Self::Stored(head) => head.generation,
        }
    }

    /// `metadata.deletionTimestamp`, in seconds.
    pub fn deletion_time(self) -> Option<i64> {
        match self {
            Self::Decoded(meta) => meta.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            Self::Stored(head) => head.deletion_time,
        }
    }

    /// `metadata.labels`
    pub fn labels(self) -> &'a Labels {
        static NONE: Labels = Labels::new();
        match self {
            Self::Decoded(meta) => meta.labels.as_ref().unwrap_or(&NONE),
            Self::Stored(head) => &head.labels,
        }
    }

    /// `metadata.ownerReferences`
    pub fn owners(self) -> &'a [OwnerReference] {
        match self {
            Self::Decoded(meta) => meta.owner_references.as_deref().unwrap_or_default(),
            Self::Stored(head) => &head.ties.owners,
        }
    }

    /// `metadata.finalizers`
    pub fn finalizers(self) -> &'a [String] {
        match self {
            Self::Decoded(meta) => meta.finalizers.as_deref().unwrap_or_default(),
            Self::Stored(head) => &head.ties.finalizers,
        }
    }
}

/// The head of a body that has no `ObjectMeta` to look into: a compressed or an unreadable one.
#[derive(Clone)]
pub struct StoredHead {
    /// The uid, then the resourceVersion.
    identity: Box<str>,
    uid_len: usize,
    generation: i64,
    deletion_time: Option<i64>,
    labels: Arc<Labels>,
    ties: Arc<Ties>,
}

#[derive(Clone, PartialEq)]
struct Ties {
    owners: Vec<OwnerReference>,
    finalizers: Vec<String>,
}

impl Eq for Ties {}

impl Hash for Ties {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.owners.iter().for_each(|owner| (&owner.uid, &owner.name).hash(state));
        self.finalizers.hash(state);
    }
}

/// Makes heads that share what is equal. The Pods of one ReplicaSet have the same labels and owner, which
/// would outweigh their packed bytes.
#[derive(Default)]
pub struct HeadMaker {
    labels: Interner<Labels>,
    ties: Interner<Ties>,
}

impl HeadMaker {
    /// The head of an object with this metadata.
    pub fn head_of(&mut self, meta: &ObjectMeta) -> StoredHead {
        let head = Head::Decoded(meta);
        let ties = Ties { owners: head.owners().to_vec(), finalizers: head.finalizers().to_vec() };
        StoredHead {
            identity: [head.uid(), head.resource_version()].concat().into(),
            uid_len: head.uid().len(),
            generation: head.generation(),
            deletion_time: head.deletion_time(),
            labels: self.labels.share(head.labels()),
            ties: self.ties.share(&ties),
        }
    }
}

struct Interner<T> {
    known: HashSet<Arc<T>, foldhash::fast::RandomState>,
    /// Values are forgotten wholesale, since looking for the unused ones would take as long as the store is
    /// large. One that is still in use is then merely stored once more.
    older: HashSet<Arc<T>, foldhash::fast::RandomState>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { known: HashSet::default(), older: HashSet::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    const GENERATION: usize = 1024;

    fn share(&mut self, value: &T) -> Arc<T> {
        if let Some(known) = self.known.get(value) {
            return known.clone();
        }
        let shared = self.older.take(value).unwrap_or_else(|| Arc::new(value.clone()));
        if self.known.len() >= Self::GENERATION {
            self.older = std::mem::take(&mut self.known);
        }
        self.known.insert(shared.clone());
        shared
    }
}

#[test]
fn a_stored_head_says_what_the_decoded_one_does_and_siblings_share() {
    let meta: ObjectMeta = k8s_openapi::serde_json::from_str(
        r#"{"uid":"u1","resourceVersion":"17","generation":3,"deletionTimestamp":"2020-01-01T00:00:00Z",
        "labels":{"a":"b"},"finalizers":["f"],
        "ownerReferences":[{"apiVersion":"v1","kind":"K","name":"n","uid":"o"}]}"#,
    )
    .unwrap();
    let mut maker = HeadMaker::default();
    let (stored, sibling) = (maker.head_of(&meta), maker.head_of(&meta));
    for head in [Head::Decoded(&meta), Head::Stored(&stored)] {
        assert_eq!((head.uid(), head.resource_version(), head.generation()), ("u1", "17", 3));
        assert_eq!((head.deletion_time(), &*head.labels()["a"]), (Some(1_577_836_800), "b"));
        assert_eq!((&*head.owners()[0].name, &*head.finalizers()[0]), ("n", "f"));
    }
    assert!(Arc::ptr_eq(&stored.labels, &sibling.labels) && Arc::ptr_eq(&stored.ties, &sibling.ties));
}
