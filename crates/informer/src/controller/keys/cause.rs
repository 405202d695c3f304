//! What has woken a key.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use kube::Resource;

use crate::key::Key;
use crate::queue::Reasons;
use crate::table::{Change, Head};

/// The most causes that are kept for one reconcile.
const MOST_CAUSES: usize = 8;

/// Names one write, both in the server's answer and in the event that follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub(crate) fn of_put(key: &Key, uid: &str, resource_version: &str) -> Option<Self> {
        (!resource_version.is_empty()).then(|| Self::of(key, uid, resource_version))
    }

    pub(crate) fn of_delete(key: &Key, uid: &str) -> Self {
        Self::of(key, uid, "")
    }

    /// Names the object of a write, whatever its version.
    pub(crate) fn of_name(resource: &str, key: &Key) -> Self {
        Self::of(key, resource, "/")
    }

    fn of(key: &Key, uid: &str, resource_version: &str) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one((key.as_str(), uid, resource_version)))
    }

    /// That of the write behind a change. The end of an object that was already terminating has none.
    fn of_change(key: &Key, old: Option<Head<'_>>, new: Option<Head<'_>>) -> Option<Self> {
        match old.filter(|old| old.deletion_time().is_none()) {
            Some(old) if new.as_ref().is_none_or(|new| new.deletion_time().is_some()) => {
                Some(Self::of_delete(key, old.uid()))
            }
            _ => new.and_then(|new| Self::of_put(key, new.uid(), new.resource_version())),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Added,
    Updated,
    Deleted,
}

impl Verb {
    pub(crate) fn between(existed: bool, exists: bool) -> Self {
        match (existed, exists) {
            (false, true) => Self::Added,
            (true, true) => Self::Updated,
            (_, false) => Self::Deleted,
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Cause {
    Change {
        resource: Arc<str>,
        key: Key,
        verb: Verb,
        stamp: Option<Stamp>,
    },
    /// A user's stream of keys.
    Stream,
    /// The cache has passed a write of the last reconcile without showing it.
    UnseenWrite,
    /// A read that failed would now succeed.
    Readable,
    /// A kind that the key has asked about has come or gone.
    Served {
        resource: Arc<str>,
        is_served: bool,
    },
}

impl Cause {
    pub(crate) fn of<K: Resource>(resource: &Arc<str>, Change { key, old, new, .. }: &Change<K>) -> Self {
        let [old, new] = [old, new].map(|body| body.as_ref().map(|body| body.head(K::meta)));
        let is_same_object = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.uid() == new.uid());
        Self::Change {
            resource: resource.clone(),
            key: key.clone(),
            verb: Verb::between(is_same_object, new.is_some()),
            stamp: Stamp::of_change(key, old, new),
        }
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        if let Self::Change { stamp, .. } = self { *stamp } else { None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change { resource, key, verb, .. } => {
                let verb = ["added", "updated", "deleted"][*verb as usize];
                write!(f, "{resource} {} was {verb}", key.as_str().escape_debug())
            }
            Self::Stream => f.write_str("a stream of triggers"),
            Self::UnseenWrite => f.write_str("its write was undone before the cache showed it"),
            Self::Served { resource, is_served } => {
                write!(f, "{resource} is {} served", if *is_served { "now" } else { "no longer" })
            }
            Self::Readable => f.write_str("a read that failed works again"),
        }
    }
}

/// The first few since a key's last reconcile began.
#[derive(Default)]
pub(crate) struct Causes {
    first: Vec<Cause>,
    has_more: bool,
}

impl Causes {
    pub(crate) fn add(&mut self, cause: &Cause) {
        match self.first.len() {
            _ if self.first.contains(cause) => {}
            MOST_CAUSES => self.has_more = true,
            _ => {
                self.first.reserve_exact(1);
                self.first.push(cause.clone());
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_empty()
    }
}

/// Why one reconcile runs.
#[derive(Default)]
pub(crate) struct Why {
    pub(crate) causes: Causes,
    pub(crate) reasons: Reasons,
}

impl Why {
    /// Whether nothing but updates of objects has woken the key.
    pub(crate) fn is_only_updates(&self) -> bool {
        let is_update = |cause: &Cause| matches!(cause, Cause::Change { verb: Verb::Updated, .. });
        self.reasons == Reasons::default() && self.causes.first.iter().all(is_update)
    }
}

impl fmt::Debug for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = [
            (Reasons::LOW, "a first list or a resync"),
            (Reasons::ALL_KEYS, "reconcile_all_on or a new term as leader"),
            (Reasons::DELAY, "a requeue"),
            (Reasons::RETRY, "a retry"),
            (Reasons::PUT_BACK, "an attempt that had to wait"),
        ];
        let mut parts: Vec<String> = self.causes.first.iter().map(Cause::to_string).collect();
        parts.dedup();
        parts.extend(self.causes.has_more.then(|| "more changes".to_owned()));
        parts.extend(
            reasons
                .iter()
                .filter(|(reason, _)| self.reasons.has(*reason))
                .map(|(_, words)| (*words).to_owned()),
        );
        f.write_str(&parts.join("; "))
    }
}
