//! The handle to a shared informer.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures::Stream;
use kube::Resource;
use kube::core::Selector;

use super::running::{LOOKUP_INTERVAL, Running};
use super::snapshot::Snapshot;
use super::subscription::Subscription;
use crate::cluster::Registry;
use crate::error::{Error, ErrorKind};
use crate::health::Status;
use crate::index::Index;
use crate::key::{AsKey, Key};
use crate::reflector::Answer;
use crate::scope::LabelQuery;
use crate::store::Awaited;
use crate::table::{Lookup, Table};

/// A read-only store that follows a collection on the server, with indexes and subscribers.
///
/// # What it promises
///
/// 1. Once faults stop, the store and its indexes equal the server's collection.
/// 2. Whoever was told of an object is told when it goes, with its last known state.
/// 3. A key's changes arrive in order, and never merge with another key's.
/// 4. A new uid under an old name is a delete and then an add, never an update.
/// 5. A [`snapshot`](Self::snapshot) is a state that the server really had, never half a relist.
/// 6. A slow, stuck or panicking subscriber delays nobody else, and its backlog is bounded.
/// 7. The [`status`](Self::status) says whether the store is syncing, live, stale or blocked.
/// 8. An object that cannot be read is set aside by key. Its last good version stays, and the rest go on.
///
/// 1 and 5 hold for each watched namespace, and leave out what 8 sets aside. The reference says
/// [where the promises end](crate::reference::limits), and what happens in [each fault](crate::reference::faults).
///
/// Reads never wait for the network or for a relist, and lists come in no order. The store is at least as
/// new as any event that a subscriber has been given.
///
/// The watch stops when the last `Informer`, [`Index`] and [`Subscription`] on it is dropped.
///
/// # How objects are held
///
/// Every object stays decoded if the store is small: about 256 KiB on the wire, were all objects of its size. A larger store
/// holds compressed bytes. Beside them it keeps the last 64 objects that it decoded, and whatever is read often: an object that
/// you ask for twice within a minute or so stays decoded, until it goes unread for as long. `ctx.apply` does not count as
/// such a read. So two reads of one version may give two `Arc`s. Compare resourceVersions, and not addresses.
///
/// Objects are compressed against others of their informer, without entropy coding. Large texts that have little in common,
/// such as certificates or Helm releases, stay near their size on the wire. A Secret is compressed by itself, so that its bytes
/// are freed with it, though not overwritten. Bytes of any other kind may stay in memory after a delete, as the pattern for others.
#[must_use = "dropping the last handle stops the informer"]
pub struct Informer<K>(pub(super) Arc<Running<K>>, pub(super) Origin);

/// What a controller takes over from its primary's cluster.
#[derive(Clone, Default)]
pub(super) struct Origin {
    pub(super) field_manager: Option<Arc<str>>,
    pub(super) registry: Option<Arc<Registry>>,
}

impl<K> Informer<K> {
    /// False while the server is known to lack the type in this version. See [`optional`](crate::InformerBuilder::optional).
    pub fn is_served(&self) -> bool {
        self.0.health.is_served()
    }

    /// The object with this key, or its last good version.
    ///
    /// `None` is no proof that it does not exist. Use [`lookup`](Self::lookup) before acting on absence.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// assert_eq!(pods.get("shop/db-0").unwrap().labels()["app"], "db");
    /// assert!(pods.get(("shop", "db-1")).is_none());
    /// # Ok(()) }) }
    /// ```
    pub fn get(&self, key: impl AsKey) -> Option<Arc<K>> {
        self.0.store.get(key.key_ref())
    }

    /// Tells an object that is absent from one that is unreadable, not listed yet, or not watched.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().namespace("shop").start();
    /// pods.synced().await?;
    /// assert!(matches!(pods.lookup("shop/db-0"), Lookup::Found(_)));
    /// assert_eq!(pods.lookup("shop/db-1"), Lookup::Absent);
    /// assert_eq!(pods.lookup("default/web-0"), Lookup::Unwatched);
    /// # Ok(()) }) }
    /// ```
    pub fn lookup(&self, key: impl AsKey) -> Lookup<K> {
        self.0.store.lookup(key.key_ref()).in_shard(self.0.scope.selection.shard, key.key_ref())
    }

    /// The store as it is now, for reads that must agree with each other.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// # let flags = map("flags");
    /// let before = maps.snapshot();
    /// maps.reached(&api.create(&Default::default(), &flags).await?).await?;
    /// assert_eq!((before.len(), maps.len()), (1, 2));
    /// # Ok(()) }) }
    /// ```
    pub fn snapshot(&self) -> Snapshot<K> {
        Snapshot(self.0.store.snapshot(), self.0.scope.selection.shard, Arc::downgrade(&self.0.store))
    }

    /// See [`Snapshot::list`].
    pub fn list(&self) -> Vec<Arc<K>> {
        self.snapshot().list()
    }

    /// Every object's key.
    pub fn keys(&self) -> Vec<Key> {
        self.snapshot().keys()
    }

    /// See [`Snapshot::in_namespace`].
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.snapshot().in_namespace(namespace)
    }

    /// See [`Snapshot::matching`].
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// assert_eq!(pods.matching(&Selector::from_iter([("app", "web")])).len(), 2);
    /// # Ok(()) }) }
    /// ```
    pub fn matching(&self, selector: &Selector) -> Vec<Arc<K>>
    where
        K: Resource,
    {
        let query = LabelQuery::new(selector);
        // A snapshot from before the index would have to look at every object.
        self.0.store.index_labels_for(&query);
        self.snapshot().select(&query)
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.0.store.read(Table::len)
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an index, which is complete when this returns. `values` gives any number of values for an
    /// object: an `Option`, a `Vec` or an iterator.
    ///
    /// The function runs for each change before anyone sees that change, so it must be quick. If it panics,
    /// [`Index::failures`] names the object. `name` is for logs, and need not be unique.
    ///
    /// The objects that are already there are indexed on the caller's thread, while the watch goes on. So add
    /// indexes before the first list, or for a large store from `spawn_blocking`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { pods, .. }| {
    /// let by_node = pods.index("node", |pod| pod.spec.as_ref()?.node_name.clone());
    /// assert_eq!(by_node.keys("node-2"), ["default/web-1"]);
    /// # Ok(()) }) }
    /// ```
    pub fn index<V, I>(&self, name: &str, values: impl Fn(&K) -> I + Send + 'static) -> Index<K, V>
    where
        K: Send + Sync + 'static,
        I: IntoIterator<Item = V>,
        V: Clone + Eq + Hash + Send + Sync + 'static,
    {
        self.0.store.index(name, values).with_owner(Some(self.0.clone()))
    }

    /// A stream of the current objects as `Added`, then `Synced`, then every change, with no gap or repeat.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// let mut events = maps.subscribe();
    /// assert!(matches!(events.next().await, Some(Event::Added(map)) if map.name_any() == "settings"));
    /// assert_eq!(events.next().await, Some(Event::Synced));
    /// api.delete("settings", &Default::default()).await?;
    /// assert!(matches!(events.next().await, Some(Event::Deleted(gone)) if gone.key() == "default/settings"));
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn subscribe(&self) -> Subscription<K>
    where
        K: Send + Sync + 'static,
    {
        Subscription::new(self.0.clone(), std::panic::Location::caller())
    }

    /// Waits until every namespace has had its first list.
    ///
    /// # Errors
    /// As soon as one of them is blocked: by a 403, say, or by no server at all. The informer goes on
    /// trying; to wait for as long as that takes, read [`status_changes`](Self::status_changes).
    pub async fn synced(&self) -> Result<(), Error> {
        self.0.health.synced().await
    }

    /// Waits until the store holds a write, or something later. `written` is the server's answer to it.
    ///
    /// A write that the selectors or a shard hide is only passed at the next event or bookmark, which can take a
    /// minute, so use a timeout.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, api, .. }| {
    /// # server.inject(Fault::lag(Duration::from_millis(200)).resource("configmaps"))?;
    /// # let (maps, flags) = (cluster.informer::<ConfigMap>().namespace("default").start(), map("flags"));
    /// # maps.synced().await?;
    /// let written = api.create(&Default::default(), &flags).await?;
    /// maps.reached(&written).await?;
    /// assert!(maps.get("default/flags").is_some());
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When `written` has no resourceVersion, or its namespace is unwatched or blocked.
    pub async fn reached(&self, written: &impl Resource) -> Result<(), Error> {
        let (meta, Running { store, health, .. }) = (written.meta(), &*self.0);
        let Some(version) = meta.resource_version.as_deref().filter(|version| !version.is_empty()) else {
            let text = "cannot wait for an object that has no resourceVersion: pass the server's answer to the write";
            return Err(Error::new(ErrorKind::Invalid, text));
        };
        let namespace = meta.namespace.as_deref();
        let look = || match store.has_reached(namespace, version) {
            true => Some(Ok(())),
            false => health.check(namespace).err().map(Err),
        };
        store.until(Awaited { namespace, resource_version: Some(version), ..Awaited::default() }, look).await
    }

    /// Waits until `condition` holds for a key, and gives the object for which it held. The condition gets
    /// `None` only for an object that is certainly absent. A state that passes quickly may be missed.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { maps, api, .. }| {
    /// api.delete("settings", &Default::default()).await?;
    /// assert_eq!(maps.wait_for("default/settings", |map| map.is_none()).await?, None);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the key's namespace is unwatched or blocked. Also when its object is in another [shard](crate::Cluster::shard).
    /// To tell that from absence costs a request, and one more each second while there is no such object.
    pub async fn wait_for(
        &self,
        key: impl AsKey,
        mut condition: impl FnMut(Option<&K>) -> bool,
    ) -> Result<Option<Arc<K>>, Error> {
        let (key, Running { store, health, scope, .. }) = (key.key_ref().to_key(), &*self.0);
        let is_unheard = || {
            let is_missing = |table: &Table<K>| table.body(key.key_ref()).is_none();
            scope.selection.may_not_hear_of(&key)
                && store.read(|table| is_missing(table) && table.has_listed(key.namespace()) == Some(true))
        };
        // The resourceVersion of the object that the server had when it was last asked.
        let (mut coming, mut has_just_asked) = (None::<String>, false);
        loop {
            let (namespace, version) = (key.namespace(), coming.as_deref());
            let must_ask = || !has_just_asked && version.is_none_or(|it| store.has_reached(namespace, it));
            let look = || match self.lookup(&key).certain() {
                Ok(object) if condition(object.as_deref()) => Some(Ok(Some(object))),
                Err(_) if is_unheard() && must_ask() => Some(Ok(None)),
                _ => health.check(namespace).err().map(Err),
            };
            let awaited = Awaited { namespace, key: Some(&key), resource_version: version };
            let found = match has_just_asked {
                true => tokio::time::timeout(LOOKUP_INTERVAL, store.until(awaited, look))
                    .await
                    .unwrap_or(Ok(None)),
                false => store.until(awaited, look).await,
            };
            if let Some(object) = found? {
                return Ok(object);
            }
            has_just_asked = !has_just_asked;
            if has_just_asked {
                let invalid = |why: &str| {
                    Error::new(ErrorKind::Invalid, format!("cannot wait for {} {key}: {why}", scope.resource))
                };
                coming = match self.0.ask(&key).await? {
                    Answer::Nothing => None,
                    Answer::Object(version) => Some(version),
                    Answer::OtherShard => return Err(invalid(Answer::OTHER_SHARD)),
                    Answer::Impossible(why) => return Err(invalid(why)),
                };
                if coming.is_none() && condition(None) {
                    return Ok(None);
                }
            }
        }
    }

    /// The status now.
    pub fn status(&self) -> Status {
        self.0.health.status()
    }

    /// The status now, and again after each change; a slow reader gets only the newest. The stream does not
    /// keep the informer running, and ends after it has stopped.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let secrets = cluster.informer::<Secret>().start();
    /// let mut changes = secrets.status_changes();
    /// while !changes.next().await.unwrap().is_synced() {}
    /// assert_eq!(secrets.len(), 1);
    /// # Ok(()) }) }
    /// ```
    pub fn status_changes(&self) -> impl Stream<Item = Status> + Send + Unpin + use<K> {
        self.0.health.changes()
    }

    /// Asks for a list of every namespace that begins after this call. Subscribers hear only of what
    /// differs. [`Status::relists`] counts each list when it is in the store.
    pub fn relist(&self) {
        self.0.relist();
    }
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<K> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer")
            .field("len", &self.len())
            .field("state", &self.status().state())
            .finish_non_exhaustive()
    }
}
