//! The options of a DeltaFIFO.

use std::fmt;
use std::sync::Arc;

use super::{DeltaFifo, Indexer, Keyed};
use crate::key::Key;
use crate::reflector::Transform;
use crate::store::Store;

/// Makes a [`DeltaFifo`].
#[must_use]
pub struct DeltaFifoBuilder<K> {
    pub(super) key: Box<dyn Fn(&K) -> Key + Send + Sync>,
    pub(super) transform: Option<Transform<K>>,
    pub(super) known_objects: Option<Arc<Store<K>>>,
    pub(super) emit_replaced: bool,
    pub(super) limit: usize,
}

impl<K> DeltaFifoBuilder<K> {
    /// The Indexer that the consumer applies each Pop to. Without one the queue forgets a key when its Pop
    /// is over, so it drops that key's delete, has no tombstone for it, and cannot resync.
    pub fn known_objects(mut self, indexer: &Indexer<K>) -> Self {
        self.known_objects = Some(indexer.0.clone());
        self
    }

    /// Whether a list's deltas are `Replaced`, the default, or `Sync`, which is client-go's default.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::<ConfigMap>::builder().emit_replaced(false).build();
    /// # fifo.replace([map("flags")]);
    /// # assert_eq!(fifo.try_pop().unwrap().newest().kind(), DeltaKind::Sync);
    /// # }
    /// ```
    pub fn emit_replaced(mut self, emit: bool) -> Self {
        self.emit_replaced = emit;
        self
    }

    /// The number of queued deltas at which a Reflector stops reading, and reports itself stale until half
    /// of them are popped. The default is 100,000. A list always goes in whole.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::<ConfigMap>::builder().limit(1000).build();
    /// # fifo.replace((0..1001).map(|number| map(&number.to_string())));
    /// # assert_eq!(fifo.len(), 1001);
    /// # assert!(fifo.room().now_or_never().is_none());
    /// # }
    /// ```
    pub fn limit(mut self, deltas: usize) -> Self {
        self.limit = deltas.max(1);
        self
    }

    /// Queues objects under a key of your own. An object's key must not change while it exists.
    pub fn key<T: Into<Key>>(mut self, key: impl Fn(&K) -> T + Send + Sync + 'static) -> Self {
        self.key = Box::new(move |object| key(object).into());
        self
    }

    /// Edits each object once, after its key is taken and before it is queued, usually to make it smaller.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() {
    /// let fifo = DeltaFifo::<ConfigMap>::builder().transform(|map| map.data = None).build();
    /// # fifo.add(ConfigMap { data: Some([("beta".into(), "on".into())].into()), ..map("flags") });
    /// # assert_eq!(fifo.try_pop().unwrap().newest().object().data, None);
    /// # }
    /// ```
    pub fn transform(mut self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.transform = Some(Arc::new(transform));
        self
    }

    /// The queue.
    pub fn build(self) -> DeltaFifo<K> {
        DeltaFifo::new(self)
    }
}

impl<K> DeltaFifo<K> {
    /// Begins a queue whose keys are `namespace/name`.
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
        let key = Box::new(move |object: &K| key(object).into());
        DeltaFifoBuilder { key, transform: None, known_objects: None, emit_replaced: true, limit: 100_000 }
    }
}

impl<K> fmt::Debug for DeltaFifoBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaFifoBuilder").finish_non_exhaustive()
    }
}
