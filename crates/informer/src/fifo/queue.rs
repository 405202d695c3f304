//! The DeltaFIFO as users see it: the queue, with a key function and a transform in front.

use std::fmt;
use std::sync::Arc;

use kube::Resource;

use super::indexer::Indexer;
use crate::error::{Error, ErrorKind};
use crate::fifo::deltas::FifoOptions;
use crate::fifo::{Deltas, deltas as cache};
use crate::key::Key;
use crate::reflector::Transform;

/// An object that knows its [`Key`]: any `kube::Resource`, and [`PackedObject`](crate::PackedObject).
///
/// The trait is sealed.
pub trait Keyed: sealed::Identified {
    /// `namespace/name`, or `name`.
    fn key(&self) -> Key;
}

pub(super) mod sealed {
    pub trait Identified {
        /// The namespace and the uid, where the object has them.
        fn identity(&self) -> (Option<&str>, Option<&str>);
    }
}

impl<K: Resource> Keyed for K {
    fn key(&self) -> Key {
        Key::new(self.meta().namespace.as_deref(), self.meta().name.as_deref().unwrap_or_default())
    }
}

impl<K: Resource> sealed::Identified for K {
    fn identity(&self) -> (Option<&str>, Option<&str>) {
        (self.meta().namespace.as_deref(), self.meta().uid.as_deref())
    }
}

/// What happens to an object on its way into the queue.
struct Intake<K> {
    key: Box<dyn Fn(&K) -> Key + Send + Sync>,
    transform: Option<Transform<K>>,
}

/// A queue of keys, each with all of its changes since it was last popped.
///
/// It behaves as client-go's `DeltaFIFO` does, except that a consumer holds no lock: producers and other
/// consumers go on while it works. Clones share the queue. Dropping them closes nothing; see
/// [`close`](Self::close).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_informer::{DeltaFifo, Indexer};
///
/// # let mut busy = ConfigMap::default();
/// # busy.metadata.name = Some("busy".into());
/// let store = Indexer::<ConfigMap>::new();
/// let fifo = DeltaFifo::builder().known_objects(&store).build();
/// fifo.add(busy.clone());
/// fifo.update(busy);
///
/// let deltas = fifo.try_pop().unwrap();
/// assert_eq!((deltas.key().as_str(), deltas.len()), ("busy", 2));
/// store.apply(&deltas);
/// ```
pub struct DeltaFifo<K> {
    pub(super) queue: Arc<cache::DeltaFifo<K>>,
    intake: Arc<Intake<K>>,
}

/// Makes a [`DeltaFifo`].
#[must_use]
pub struct DeltaFifoBuilder<K> {
    options: FifoOptions<K>,
    intake: Intake<K>,
}

impl<K> DeltaFifoBuilder<K> {
    /// The Indexer that the consumer applies each Pop to. Without one the queue forgets a key when its Pop
    /// is over, so it drops that key's delete, has no tombstone for it, and cannot resync.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let store = Indexer::<ConfigMap>::new();
    /// store.insert("default/flags", map("flags"));
    /// let fifo = DeltaFifo::builder().known_objects(&store).build();
    /// fifo.replace([]);
    /// assert!(matches!(fifo.try_pop().unwrap().newest(), Delta::Deleted(gone) if gone.is_tombstone()));
    /// # }
    /// ```
    pub fn known_objects(mut self, indexer: &Indexer<K>) -> Self {
        self.options.known_objects = Some(indexer.0.clone());
        self
    }

    /// Whether a list's deltas are `Replaced`, the default, or `Sync`, which is client-go's default.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().emit_replaced(false).build();
    /// fifo.replace([map("flags")]);
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Sync);
    /// # }
    /// ```
    pub fn emit_replaced(mut self, emit: bool) -> Self {
        self.options.emit_replaced = emit;
        self
    }

    /// The number of queued deltas at which a Reflector stops reading, and reports itself stale until half
    /// of them are popped. The default is 100,000. A list always goes in whole.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().limit(2).build();
    /// fifo.replace([map("a"), map("b"), map("c")]);
    /// assert_eq!(fifo.len(), 3);
    /// assert!(fifo.room().now_or_never().is_none());
    /// # }
    /// ```
    pub fn limit(mut self, deltas: usize) -> Self {
        self.options.limit = deltas.max(1);
        self
    }

    /// Queues objects under a key of your own. An object's key must not change while it exists.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::<ConfigMap>::builder().key(|map| map.name_any()).build();
    /// fifo.add(map("flags"));
    /// assert_eq!(fifo.try_pop().unwrap().key(), "flags");
    /// # }
    /// ```
    pub fn key<T: Into<Key>>(mut self, key: impl Fn(&K) -> T + Send + Sync + 'static) -> Self {
        self.intake.key = Box::new(move |object| key(object).into());
        self
    }

    /// Edits each object once, after its key is taken and before it is queued, usually to make it smaller.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::<ConfigMap>::builder().transform(|map| map.data = None).build();
    /// fifo.add(ConfigMap { data: Some([("beta".into(), "on".into())].into()), ..map("flags") });
    /// assert_eq!(fifo.try_pop().unwrap().newest().object().data, None);
    /// # }
    /// ```
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.intake.transform = Some(Arc::new(transform));
        self
    }

    /// The queue.
    pub fn build(self) -> DeltaFifo<K> {
        DeltaFifo { queue: cache::DeltaFifo::new(self.options), intake: Arc::new(self.intake) }
    }
}

impl<K> DeltaFifo<K> {
    /// Begins a queue whose keys are `namespace/name`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// assert_eq!(fifo.try_pop().unwrap().key(), "default/flags");
    /// # }
    /// ```
    pub fn builder() -> DeltaFifoBuilder<K>
    where
        K: Keyed,
    {
        Self::builder_keyed_by(|object: &K| object.key())
    }

    /// Begins a queue of any type at all.
    ///
    /// ```
    /// # use kube_informer::DeltaFifo;
    /// let fifo = DeltaFifo::<(&str, u32)>::builder_keyed_by(|(name, _)| *name).build();
    /// fifo.add(("web", 2));
    /// assert_eq!(fifo.try_pop().unwrap().key(), "web");
    /// ```
    pub fn builder_keyed_by<T: Into<Key>>(
        key: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> DeltaFifoBuilder<K> {
        DeltaFifoBuilder {
            options: FifoOptions { known_objects: None, emit_replaced: true, limit: 100_000 },
            intake: Intake { key: Box::new(move |object| key(object).into()), transform: None },
        }
    }

    /// Runs the user's functions, under no lock.
    pub(super) fn admit(&self, mut object: K) -> (Key, Arc<K>) {
        let key = (self.intake.key)(&object);
        if let Some(transform) = &self.intake.transform {
            transform(&mut object);
        }
        (key, Arc::new(object))
    }

    /// Queues an `Added`. Like every write it never waits: see [`room`](Self::room).
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Added);
    /// # }
    /// ```
    pub fn add(&self, object: K) {
        let (key, object) = self.admit(object);
        self.queue.add(key, object);
    }

    /// Queues an `Updated`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// fifo.update(map("flags"));
    /// let deltas = fifo.try_pop().unwrap();
    /// assert_eq!(Vec::from_iter(deltas.iter().map(Delta::kind)), [DeltaKind::Added, DeltaKind::Updated]);
    /// # }
    /// ```
    pub fn update(&self, object: K) {
        let (key, object) = self.admit(object);
        self.queue.update(key, object);
    }

    /// Queues a `Deleted`, unless the key is unknown or already deleted. It takes the place of a queued
    /// tombstone, which knows less.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// fifo.delete(map("flags"));
    /// fifo.delete(map("unknown"));
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Deleted);
    /// assert!(fifo.is_empty());
    /// # }
    /// ```
    pub fn delete(&self, final_state: K) {
        let (key, object) = self.admit(final_state);
        self.queue.delete(key, object);
    }

    /// Queues each object as `Replaced`, then a tombstone for every other key that is queued, in flight or
    /// known.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("old"));
    /// fifo.replace([map("new")]);
    /// assert!(matches!(fifo.try_pop().unwrap().newest(), Delta::Deleted(gone) if gone.key() == "default/old"));
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Replaced);
    /// # }
    /// ```
    pub fn replace(&self, objects: impl IntoIterator<Item = K>) {
        self.queue.replace(objects.into_iter().map(|object| self.admit(object)).collect(), |_, _| false);
    }

    /// Queues a `Sync` for each known object that is neither queued nor in flight.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let store = Indexer::<ConfigMap>::new();
    /// store.insert("default/flags", map("flags"));
    /// let fifo = DeltaFifo::builder().known_objects(&store).build();
    /// fifo.resync();
    /// assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Sync);
    /// # }
    /// ```
    pub fn resync(&self) {
        self.queue.resync();
    }

    /// Waits for the oldest key that is not in flight, and takes all of its deltas. Gives `None` once the
    /// queue is closed and empty.
    ///
    /// It is cancel-safe: a `pop` that is dropped before it is ready has taken nothing.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let fifo = DeltaFifo::builder().build();
    /// let _reflector = Reflector::<Pod>::builder(&cluster).namespace("shop").spawn(&fifo);
    /// assert_eq!(fifo.pop().await.unwrap().key(), "shop/db-0");
    /// # Ok(()) }) }
    /// ```
    pub async fn pop(&self) -> Option<Deltas<K>> {
        self.queue.pop().await
    }

    /// Like [`pop`](Self::pop), but gives `None` where that would wait.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// let in_flight = fifo.try_pop().unwrap();
    /// fifo.update(map("flags"));
    /// assert!(fifo.try_pop().is_none());
    /// drop(in_flight);
    /// assert!(fifo.try_pop().is_some());
    /// # }
    /// ```
    pub fn try_pop(&self) -> Option<Deltas<K>> {
        self.queue.try_pop()
    }

    /// Waits until the queue is below its limit, or closed. It is for producers of your own.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |_| {
    /// let fifo = DeltaFifo::builder().limit(1).build();
    /// fifo.add(map("flags"));
    /// assert!(fifo.room().now_or_never().is_none());
    /// drop(fifo.pop().await);
    /// fifo.room().await;
    /// # Ok(()) }) }
    /// ```
    pub async fn room(&self) {
        self.queue.room().await;
    }

    /// Whether every key of the first list has been popped and its [`Deltas`] dropped. As in client-go, a
    /// write that comes before any list makes this true at once.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.replace([map("flags")]);
    /// let deltas = fifo.try_pop().unwrap();
    /// assert!(!fifo.has_synced());
    /// drop(deltas);
    /// assert!(fifo.has_synced());
    /// # }
    /// ```
    pub fn has_synced(&self) -> bool {
        self.queue.has_synced()
    }

    /// Waits until [`has_synced`](Self::has_synced).
    ///
    /// Of several Reflectors that feed one queue, only the first to list counts here.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let (store, fifo) = (Indexer::new(), DeltaFifo::builder().build());
    /// let _reflector = Reflector::<Pod>::builder(&cluster).spawn(&fifo);
    /// tokio::select! {
    ///     synced = fifo.synced() => synced?,
    ///     () = async { while let Some(deltas) = fifo.pop().await { store.apply(&deltas); } } => {}
    /// }
    /// assert_eq!(store.len(), 3);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the queue is closed before any list.
    pub async fn synced(&self) -> Result<(), Error> {
        let closed = || Error::new(ErrorKind::Stopped, "the queue was closed before its first list");
        self.queue.synced().await.then_some(()).ok_or_else(closed)
    }

    /// Stops the Reflectors that feed the queue. Consumers get what is queued, and then `None`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |_| {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// fifo.close();
    /// assert!(fifo.pop().await.is_some());
    /// assert!(fifo.pop().await.is_none());
    /// # Ok(()) }) }
    /// ```
    pub fn close(&self) {
        self.queue.close();
    }

    /// Whether [`close`](Self::close) was called.
    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    /// The number of queued keys.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::builder().build();
    /// fifo.add(map("flags"));
    /// fifo.update(map("flags"));
    /// assert_eq!(fifo.len(), 1);
    /// # }
    /// ```
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether no key is queued.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

impl<K> Clone for DeltaFifo<K> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), intake: self.intake.clone() }
    }
}

impl<K> fmt::Debug for DeltaFifo<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifo").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<K> fmt::Debug for DeltaFifoBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifoBuilder").finish_non_exhaustive()
    }
}
