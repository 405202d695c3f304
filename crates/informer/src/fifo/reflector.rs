//! The handle to a Reflector that feeds a DeltaFIFO.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use kube::Resource;
use kube_informer_wire::{Object, Packer};
use serde::de::DeserializeOwned;

use super::packed_object::PackedObject;
use super::sink::FifoSink;
use super::{DeltaFifo, Keyed};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::health::{Health, Status};
use crate::reflector::{Collection, Controls, ReadError, Reader, Watch};
use crate::scope::{WatchOptions, watch_option_methods};
use crate::store::Store;
use crate::task::Task;

/// Lists a collection into a [`DeltaFifo`], watches it, and lists again whenever the watch cannot go on.
///
/// Dropping it stops the watch, and so does closing the queue. The queue stays open either way.
#[must_use = "dropping a Reflector stops it"]
pub struct Reflector<K> {
    task: Task,
    health: Arc<Health>,
    controls: Arc<Controls>,
    resource: PhantomData<fn() -> K>,
}

/// Makes a [`Reflector`].
#[must_use]
pub struct ReflectorBuilder<K: Resource> {
    cluster: Cluster,
    dynamic_type: K::DynamicType,
    namespace: Option<String>,
    resync: Duration,
    options: WatchOptions,
}

impl<K: Resource> Reflector<K> {
    /// Begins a Reflector for a type that is known at compile time, over all namespaces.
    pub fn builder(cluster: &Cluster) -> ReflectorBuilder<K>
    where
        K::DynamicType: Default,
    {
        Self::builder_with(cluster, K::DynamicType::default())
    }

    /// Begins a Reflector for a `DynamicObject`, whose type is given as an `ApiResource`.
    pub fn builder_with(cluster: &Cluster, dynamic_type: K::DynamicType) -> ReflectorBuilder<K> {
        let options = WatchOptions { shard: cluster.shard, ..WatchOptions::default() };
        ReflectorBuilder {
            cluster: cluster.clone(),
            dynamic_type,
            namespace: None,
            resync: Duration::ZERO,
            options,
        }
    }
}

impl<K> Reflector<K> {
    /// Waits until the first list is in the queue. [`DeltaFifo::synced`] waits until it is out again.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let fifo = DeltaFifo::builder().build();
    /// let reflector = Reflector::<Pod>::builder(&cluster).spawn(&fifo);
    /// reflector.synced().await?;
    /// assert_eq!((fifo.len(), fifo.has_synced()), (3, false));
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// As soon as the status is blocked, with its cause. The Reflector goes on trying.
    pub async fn synced(&self) -> Result<(), Error> {
        self.health.synced().await
    }

    /// The status now.
    pub fn status(&self) -> Status {
        self.health.status()
    }

    /// The status now, and again after each change; a slow reader gets only the newest. The stream ends
    /// after the Reflector has stopped.
    pub fn status_changes(&self) -> impl Stream<Item = Status> + Send + Unpin + use<K> {
        self.health.changes()
    }

    /// Asks for a list that begins after this call. [`Status::relists`] counts it when it is in the queue.
    pub fn relist(&self) {
        self.controls.relist.notify_one();
    }

    /// Closes the watch until [`resume`](Self::resume), as an outage would. When this returns, nothing more
    /// is queued but resyncs.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, api, .. }| {
    /// # let fifo = DeltaFifo::builder().build();
    /// # let reflector = Reflector::<ConfigMap>::builder(&cluster).spawn(&fifo);
    /// # drop(fifo.pop().await);
    /// reflector.pause().await;
    /// # api.create(&Default::default(), &map("flags")).await?;
    /// # assert!(stays_pending(fifo.pop()).await);
    /// reflector.resume();
    /// # assert_eq!(fifo.pop().await.unwrap().key(), "default/flags");
    /// # Ok(()) }) }
    /// ```
    pub async fn pause(&self) {
        self.controls.paused.send_replace(true);
        let (mut working, mut paused) = (self.controls.working.subscribe(), self.controls.paused.subscribe());
        tokio::select! {
            _ = working.wait_for(|working| !*working) => {}
            _ = paused.wait_for(|paused| !*paused) => {}
        }
    }

    /// Watches again from where [`pause`](Self::pause) left off, or lists if that is too long ago.
    pub fn resume(&self) {
        self.controls.paused.send_replace(false);
    }

    /// Stops the watch, and waits until nothing more can be queued.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let fifo = DeltaFifo::builder().build();
    /// let reflector = Reflector::<Pod>::builder(&cluster).spawn(&fifo);
    /// reflector.synced().await?;
    /// reflector.shutdown().await;
    /// assert_eq!((fifo.len(), fifo.is_closed()), (3, false));
    /// # Ok(()) }) }
    /// ```
    pub async fn shutdown(self) {
        self.task.stop().await;
    }
}

impl<K: Resource> ReflectorBuilder<K> {
    /// Watches one namespace. A list then gives tombstones only for objects of that namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Calls [`DeltaFifo::resync`] at this period, which asks nothing of the server. Zero, the default, is
    /// never.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = period;
        self
    }

    watch_option_methods!();

    /// Starts the Reflector.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, api, .. }| {
    /// # let flags = map("flags");
    /// let fifo = DeltaFifo::builder().build();
    /// let _reflector = Reflector::<ConfigMap>::builder(&cluster).spawn(&fifo);
    /// assert_eq!(fifo.pop().await.unwrap().newest().kind(), DeltaKind::Replaced);
    /// api.create(&Default::default(), &flags).await?;
    /// assert_eq!(fifo.pop().await.unwrap().newest().kind(), DeltaKind::Added);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(self, fifo: &DeltaFifo<K>) -> Reflector<K>
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        let reader = Reader::of::<K>(&self.dynamic_type, &self.options);
        let protobuf = self.options.protobuf && reader.decoder.reads_protobuf::<K>();
        self.start(fifo, protobuf, move |object| reader.decode(object))
    }

    /// Starts a Reflector that queues objects as compressed JSON, and decodes none of them.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let fifo = DeltaFifo::builder().build();
    /// let _reflector = Reflector::<ConfigMap>::builder(&cluster).spawn_packed(&fifo);
    /// let settings: ConfigMap = fifo.pop().await.unwrap().newest().object().decode()?;
    /// assert_eq!(settings.data.unwrap()["mode"], "fast");
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn_packed(self, fifo: &DeltaFifo<PackedObject>) -> Reflector<K> {
        let packing = (Reader::of::<K>(&self.dynamic_type, &self.options).decoder, Packer::default());
        self.start(fifo, false, move |object| Ok(PackedObject::pack(&packing, object)?))
    }

    fn start<T: Keyed + Send + Sync + 'static>(
        self,
        fifo: &DeltaFifo<T>,
        protobuf: bool,
        read: impl FnMut(&Object<'_>) -> Result<T, ReadError> + Send + 'static,
    ) -> Reflector<K> {
        let (unreadable, controls): (Arc<Store<()>>, Arc<Controls>) = (Store::new(), Arc::default());
        let (health, reader) = (Health::of(&unreadable), Reader::of::<K>(&self.dynamic_type, &self.options));
        let watch = Watch {
            connection: self.cluster.connection,
            collection: Collection::of::<K>(&self.dynamic_type, self.namespace.as_deref()),
            options: self.options,
            protobuf,
            sink: Box::new(FifoSink::new(
                fifo,
                unreadable.open(None),
                self.namespace,
                reader,
                Box::new(read),
            )),
            health: health.add(None),
            controls: controls.clone(),
        };
        let (watching, queue, period) = (watch.run(), fifo.clone(), self.resync);
        let task = Task::spawn(async move {
            let resyncing = async {
                loop {
                    tokio::time::sleep(period).await;
                    // Before the first list, the known objects are only what the user put there.
                    if queue.has_synced() && !queue.is_full() {
                        queue.resync();
                    }
                }
            };
            tokio::select! {
                biased;
                () = queue.closed() => {}
                () = resyncing, if !period.is_zero() => {}
                () = watching => {}
            }
        });
        Reflector { task, health, controls, resource: PhantomData }
    }
}

impl<K> fmt::Debug for Reflector<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector").field("state", &self.status().state()).finish_non_exhaustive()
    }
}

impl<K: Resource> fmt::Debug for ReflectorBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReflectorBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
