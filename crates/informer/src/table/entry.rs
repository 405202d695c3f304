//! The one record that a table holds for a key, and the change from one record to the next.

use std::borrow::Cow;
use std::error::Error;
use std::hash::BuildHasher;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_informer_wire::HeadBytes;

use super::head::Head;
use super::rows::Row;
use crate::informer::Applied;
use crate::key::Key;

/// Everything that is known about a key that exists. It is replaced, and never edited.
pub(crate) struct Entry<K> {
    pub(crate) body: Body<K>,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) row: Row,
}

/// Which object this is, and which state of it. Both come from the bytes, without decoding.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    /// In pieces that leave no gap in an entry beside its row.
    uid: [u32; 2],
    content: [u32; 3],
}

impl Fingerprint {
    /// From the object's uid and a hash of its content.
    pub fn new(uid: &str, content: u128) -> Self {
        let uid = foldhash::quality::FixedState::default().hash_one(uid);
        Self {
            uid: [uid as u32, (uid >> 32) as u32],
            content: [0, 32, 64].map(|shift| (content >> shift) as u32),
        }
    }

    pub(crate) fn is_same_object(self, other: Self) -> bool {
        self.uid == other.uid
    }
}

/// The form in which an entry has its object.
pub enum Body<K> {
    /// The object itself.
    Decoded(Arc<K>),
    /// The means to make it.
    Packed(Arc<dyn Packed<K>>),
    /// One of those two, of a child that `Context::apply` has written.
    Applied(Arc<(Body<K>, Applied)>),
    /// It exists, and its current version cannot be read. With the newest version that could, if any.
    Unreadable(Arc<(Arc<Unreadable>, Option<Body<K>>)>),
}

/// An object that is kept as bytes, and decoded when it is read.
pub trait Packed<K>: Send + Sync {
    /// The object, or why bytes that once decoded no longer do.
    fn decode(self: Arc<Self>, key: &Key, purpose: Purpose) -> Result<Arc<K>, Arc<str>>;
    /// Its head.
    fn head(&self) -> HeadBytes;
    /// The object, if it is kept decoded as well. This runs no code of the user's.
    fn decoded(&self) -> Option<Arc<K>> {
        None
    }
    /// Equal for siblings.
    fn family(&self) -> usize {
        0
    }
}

/// Why an object is decoded, which tells whether it may soon be wanted again.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// For the only subscriber, as it is told of all objects. Each would be kept until its memory had gone cold, in vain.
    Once,
    /// For a subscriber, a mapper, an index or an apply, each of which sees a version once or twice.
    Passing,
    /// Somebody has asked for it.
    Read,
    /// Somebody has asked for every object at once.
    ListAll,
}

/// Why an object is set aside.
pub struct Unreadable {
    /// In words.
    pub(crate) reason: Arc<str>,
    /// As a status reports it.
    pub(crate) error: Box<dyn Error + Send + Sync>,
    /// As much of it as could be read.
    pub(crate) head: HeadBytes,
}

impl<K> Body<K> {
    /// The body of an object that is set aside. The table adds the last good version.
    pub(crate) fn unreadable(why: Unreadable) -> Self {
        Self::Unreadable(Arc::new((Arc::new(why), None)))
    }

    /// The body without what is known of its last apply.
    #[inline]
    pub(crate) fn bare(&self) -> &Self {
        if let Self::Applied(applied) = self { &applied.0 } else { self }
    }

    pub(crate) fn why_unreadable(&self) -> Option<&Arc<Unreadable>> {
        if let Self::Unreadable(unreadable) = self { Some(&unreadable.0) } else { None }
    }

    /// What readers are given: this version, or the last good one in place of an unreadable one.
    #[inline]
    pub(crate) fn last_good(&self) -> Option<&Self> {
        match self {
            Self::Decoded(_) | Self::Packed(_) => Some(self),
            Self::Applied(applied) => Some(&applied.0),
            Self::Unreadable(unreadable) => unreadable.1.as_ref(),
        }
    }

    /// The last good version's object, if that takes no decode.
    #[inline]
    pub(crate) fn decoded(&self) -> Option<Arc<K>> {
        match self.last_good()? {
            Self::Decoded(object) => Some(object.clone()),
            Self::Packed(packed) => packed.decoded(),
            Self::Applied(_) | Self::Unreadable(_) => None,
        }
    }

    /// The last good version's object. This may run a user's `Deserialize`, so hold no lock.
    #[inline]
    pub(crate) fn object_for(&self, key: &Key, purpose: Purpose) -> Option<Arc<K>> {
        match self.last_good()? {
            Self::Packed(packed) => packed.clone().decode(key, purpose).ok(),
            other => other.decoded(),
        }
    }

    /// The same, for a reader.
    #[inline]
    pub(crate) fn object(&self, key: &Key) -> Option<Arc<K>> {
        self.object_for(key, Purpose::Read)
    }

    /// The same, without touching the count of an object that is decoded already.
    #[inline]
    pub(crate) fn into_object(self, key: &Key, purpose: Purpose) -> Option<Arc<K>> {
        match self {
            Self::Decoded(object) => Some(object),
            Self::Packed(packed) => packed.decode(key, purpose).ok(),
            other => other.object_for(key, purpose),
        }
    }

    /// The current version's head, which costs no decode.
    pub(crate) fn head(&self, meta: impl FnOnce(&K) -> &ObjectMeta) -> Head<'_> {
        match self {
            Self::Decoded(object) => Head::Decoded(meta(object)),
            Self::Packed(packed) => Head::Bytes(Cow::Owned(packed.head())),
            Self::Applied(applied) => applied.0.head(meta),
            Self::Unreadable(unreadable) => Head::Bytes(Cow::Borrowed(&unreadable.0.head)),
        }
    }

    /// Equal for siblings, which unpack sooner one right after the other.
    pub(crate) fn family(&self) -> usize {
        if let Some(Self::Packed(packed)) = self.last_good() { packed.family() } else { 0 }
    }

    /// Whether both give readers the very same version.
    pub(crate) fn reads_as(&self, other: &Self) -> bool {
        match (self.last_good(), other.last_good()) {
            (Some(Self::Decoded(one)), Some(Self::Decoded(other))) => Arc::ptr_eq(one, other),
            (Some(Self::Packed(one)), Some(Self::Packed(other))) => Arc::ptr_eq(one, other),
            (one, other) => one.is_none() && other.is_none(),
        }
    }
}

/// One step of one object, and the only way in which anything leaves a store unasked.
///
/// Both sides have the same uid: a new uid under an old name is a delete and then an add.
pub(crate) struct Change<K> {
    /// The object's key.
    pub(crate) key: Key,
    /// `None` for an add.
    pub(crate) old: Option<Body<K>>,
    /// `None` for a delete.
    pub(crate) new: Option<Body<K>>,
    /// What the watch said of a delete. Without it, a delete is a tombstone. Boxed, since a list has a change for each object.
    pub(crate) final_state: Option<Box<Body<K>>>,
}

impl<K> Change<K> {
    #[inline]
    pub(crate) fn new(key: Key, old: Option<Body<K>>, new: Option<Body<K>>) -> Self {
        Self { key, old, new, final_state: None }
    }
}

impl<K> Clone for Entry<K> {
    fn clone(&self) -> Self {
        Self { body: self.body.clone(), ..*self }
    }
}

impl<K> Clone for Body<K> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Decoded(object) => Self::Decoded(object.clone()),
            Self::Packed(packed) => Self::Packed(packed.clone()),
            Self::Applied(applied) => Self::Applied(applied.clone()),
            Self::Unreadable(unreadable) => Self::Unreadable(unreadable.clone()),
        }
    }
}

impl<K> Clone for Change<K> {
    fn clone(&self) -> Self {
        Self {
            final_state: self.final_state.clone(),
            ..Self::new(self.key.clone(), self.old.clone(), self.new.clone())
        }
    }
}
