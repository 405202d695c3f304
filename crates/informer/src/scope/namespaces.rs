//! The namespaces that an informer watches, which may come and go while it runs.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Two changing ones are equal only if they are clones of one set.
#[derive(Clone)]
pub(crate) enum Namespaces {
    All,
    Fixed(BTreeSet<String>),
    Changing(NamespaceSet),
}

/// An informer, as its namespaces see it. Both methods run under a set's lock, and so must be quick.
pub(crate) trait NamespaceWatcher: Send + Sync {
    /// `None` stands for all namespaces.
    fn watch(&self, namespaces: &[Option<&str>]);
    /// Gives what is left of the namespace, to be dropped under no lock.
    fn unwatch(&self, namespace: &str) -> Box<dyn Send>;
}

impl Namespaces {
    /// Has the watcher watch them, now and as they change.
    pub(crate) fn lead(&self, watcher: &Arc<dyn NamespaceWatcher>) {
        let watch = |names: &BTreeSet<String>| {
            watcher.watch(&names.iter().map(|name| Some(name.as_str())).collect::<Vec<Option<&str>>>());
        };
        match self {
            Self::All => watcher.watch(&[None]),
            Self::Fixed(names) => watch(names),
            Self::Changing(set) => {
                let mut members = set.0.lock();
                watch(&members.names);
                members.watchers.retain(|watcher| watcher.strong_count() > 0);
                members.watchers.push(Arc::downgrade(watcher));
            }
        }
    }

    /// Runs `look` while no namespace is half added to, or half removed from, the informers of a set.
    pub(crate) fn between_changes<T>(&self, look: impl FnOnce() -> T) -> T {
        let _members = if let Self::Changing(set) = self { Some(set.0.lock()) } else { None };
        look()
    }

    fn identity(&self) -> (Option<&BTreeSet<String>>, usize) {
        match self {
            Self::All => (None, 0),
            Self::Fixed(names) => (Some(names), 0),
            Self::Changing(set) => (None, Arc::as_ptr(&set.0).addr()),
        }
    }
}

impl PartialEq for Namespaces {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Namespaces {}

impl Hash for Namespaces {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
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
    watchers: Vec<Weak<dyn NamespaceWatcher>>,
}

impl Members {
    fn watchers(&mut self) -> Vec<Arc<dyn NamespaceWatcher>> {
        self.watchers.retain(|watcher| watcher.strong_count() > 0);
        self.watchers.iter().filter_map(Weak::upgrade).collect()
    }
}

impl NamespaceSet {
    /// An empty set.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let tenants = NamespaceSet::new();
    /// let pods = cluster.informer::<Pod>().namespace_set(&tenants).start();
    /// assert_eq!(pods.lookup("shop/db-0"), Lookup::Unwatched);
    /// # Ok(()) }) }
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts watching a namespace, and says whether it is new. The informers are not synced again until
    /// it has been listed.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let tenants = NamespaceSet::new();
    /// let pods = cluster.informer::<Pod>().namespace_set(&tenants).start();
    /// assert!(tenants.insert("shop"));
    /// pods.synced().await?;
    /// assert_eq!(pods.keys(), ["shop/db-0"]);
    /// # Ok(()) }) }
    /// ```
    pub fn insert(&self, namespace: &str) -> bool {
        let mut members = self.0.lock();
        let new = members.names.insert(namespace.to_owned());
        let watchers = if new { members.watchers() } else { Vec::new() };
        watchers.iter().for_each(|watcher| watcher.watch(&[Some(namespace)]));
        // Ours may be the last handle of an informer, and so free a whole store.
        drop(members);
        new
    }

    /// Stops watching a namespace, and says whether it was watched. Its objects leave the stores at once.
    /// Subscribers get tombstones for them, and a lookup says `Unwatched`, not `Absent`.
    pub fn remove(&self, namespace: &str) -> bool {
        let mut members = self.0.lock();
        let was = members.names.remove(namespace);
        let watchers = if was { members.watchers() } else { Vec::new() };
        let _left: Vec<Box<dyn Send>> = watchers.iter().map(|watcher| watcher.unwatch(namespace)).collect();
        drop(members);
        was
    }

    /// The namespaces, in order.
    ///
    /// ```
    /// # use kube_informer::NamespaceSet;
    /// assert_eq!(NamespaceSet::from_iter(["shop", "ads", "shop"]).to_vec(), ["ads", "shop"]);
    /// ```
    pub fn to_vec(&self) -> Vec<String> {
        self.0.lock().names.iter().cloned().collect()
    }
}

impl<S: Into<String>> FromIterator<S> for NamespaceSet {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        Self(Arc::new(Mutex::new(Members { names, watchers: Vec::new() })))
    }
}

impl fmt::Debug for NamespaceSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.to_vec()).finish()
    }
}
