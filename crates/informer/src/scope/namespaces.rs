//! Namespaces that come and go while informers run.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// An informer, as a set sees it.
pub(super) trait Follower: Send + Sync {
    fn watch(&self, namespaces: &[Option<&str>]);
    fn unwatch(&self, namespace: &str);
}

/// A set of namespaces that any number of informers follow. See
/// [`InformerBuilder::namespace_set`](crate::InformerBuilder::namespace_set).
///
/// Clones share the set. Dropping them leaves the informers with the namespaces that they have.
#[derive(Clone, Default)]
pub struct NamespaceSet(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    names: BTreeSet<String>,
    followers: Vec<Weak<dyn Follower>>,
}

impl Members {
    fn followers(&mut self) -> Vec<Arc<dyn Follower>> {
        self.followers.retain(|follower| follower.strong_count() > 0);
        self.followers.iter().filter_map(Weak::upgrade).collect()
    }
}

impl NamespaceSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts watching a namespace, and says whether it is new. The informers are not synced again until
    /// it has been listed.
    pub fn insert(&self, namespace: &str) -> bool {
        let mut members = self.0.lock();
        let new = members.names.insert(namespace.to_owned());
        if new {
            members.followers().iter().for_each(|follower| follower.watch(&[Some(namespace)]));
        }
        new
    }

    /// Stops watching a namespace, and says whether it was watched. Its objects leave the stores at once.
    /// Subscribers get tombstones for them, and a lookup says `Unwatched`, not `Absent`.
    pub fn remove(&self, namespace: &str) -> bool {
        let mut members = self.0.lock();
        let was = members.names.remove(namespace);
        if was {
            members.followers().iter().for_each(|follower| follower.unwatch(namespace));
        }
        was
    }

    /// The namespaces, in order.
    pub fn to_vec(&self) -> Vec<String> {
        self.0.lock().names.iter().cloned().collect()
    }

    pub(super) fn lead(&self, follower: &Arc<dyn Follower>) {
        let mut members = self.0.lock();
        follower.watch(&members.names.iter().map(|name| Some(name.as_str())).collect::<Vec<Option<&str>>>());
        members.followers.retain(|follower| follower.strong_count() > 0);
        members.followers.push(Arc::downgrade(follower));
    }

    pub(super) fn unchanging<T>(&self, look: impl FnOnce() -> T) -> T {
        let _members = self.0.lock();
        look()
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl<S: Into<String>> FromIterator<S> for NamespaceSet {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self(Arc::new(Mutex::new(Members { names, followers: Vec::new() })))
    }
}

impl fmt::Debug for NamespaceSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.to_vec()).finish()
    }
}
