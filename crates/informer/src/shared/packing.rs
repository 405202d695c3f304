//! Objects kept compressed, with the recently read ones decoded.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use kube::Resource;
use kube_informer_cache::{Body, HeadMaker, Key, Packed, Store, StoredHead, catch_panic};
use kube_informer_wire::{self as wire, Object, Packer};
use serde::de::DeserializeOwned;

use crate::health::Health;
use crate::reflector::{ReadError, Reader, set_aside};

/// What the packed objects of one informer share.
pub(super) struct Unpacking<K> {
    /// By the serial number of their version.
    recent: quick_cache::sync::Cache<u64, Arc<K>>,
    next_serial: AtomicU64,
    /// To set aside an object whose bytes no longer decode.
    store: Weak<Store<K>>,
    health: Weak<Health>,
    reader: Reader,
}

impl<K> Unpacking<K> {
    pub(super) fn new(
        capacity: usize,
        store: &Arc<Store<K>>,
        health: &Arc<Health>,
        reader: Reader,
    ) -> Arc<Self> {
        let (recent, next_serial) = (quick_cache::sync::Cache::new(capacity), AtomicU64::new(0));
        Arc::new(Self {
            recent,
            next_serial,
            store: Arc::downgrade(store),
            health: Arc::downgrade(health),
            reader,
        })
    }
}

struct PackedBody<K> {
    bytes: wire::Packed,
    head: StoredHead,
    serial: u64,
    shared: Arc<Unpacking<K>>,
}

impl<K: DeserializeOwned + Send + Sync> Packed<K> for PackedBody<K> {
    fn decode(&self, key: &Key) -> Result<Arc<K>, Arc<str>> {
        let Unpacking { recent, store, health, reader, .. } = &*self.shared;
        if let Some(object) = recent.get(&self.serial) {
            return Ok(object);
        }
        // A user's `Deserialize` may depend on more than the bytes, such as the date.
        let reason: Arc<str> = match catch_panic(|| self.bytes.decode().map(Arc::new)) {
            Ok(Ok(object)) => {
                recent.insert(self.serial, Arc::clone(&object));
                return Ok(object);
            }
            Ok(Err(error)) => error.to_string().into(),
            Err(message) => format!("Deserialize panicked: {message}").into(),
        };
        let unreadable = set_aside(&reader.resource, key, reason.clone(), self.head.clone());
        let text = unreadable.error.to_string();
        if store.upgrade().is_some_and(|store| store.set_aside(key, self, unreadable)) {
            tracing::warn!("{text}");
            health.upgrade().inspect(|health| health.announce());
        }
        Err(reason)
    }

    fn head(&self) -> &StoredHead {
        &self.head
    }
}

impl<K> Drop for PackedBody<K> {
    fn drop(&mut self) {
        self.shared.recent.remove(&self.serial);
    }
}

/// Packs the objects of one watch.
pub(super) struct Packing<K> {
    packer: Packer,
    heads: HeadMaker,
    shared: Arc<Unpacking<K>>,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Packing<K> {
    pub(super) fn new(shared: &Arc<Unpacking<K>>) -> Self {
        let packer = Packer::new(shared.reader.decoder.clone());
        Self { packer, heads: HeadMaker::default(), shared: shared.clone() }
    }

    /// A `live` change is about to be read by subscribers, so it starts out decoded. A list would only
    /// flush everything else.
    pub(super) fn pack(
        &mut self,
        bytes: &Object<'_>,
        object: &Arc<K>,
        live: bool,
    ) -> Result<Body<K>, ReadError> {
        let bytes = self.packer.pack(bytes)?;
        let serial = self.shared.next_serial.fetch_add(1, Ordering::Relaxed);
        if live {
            self.shared.recent.insert(serial, object.clone());
        }
        let head = self.heads.head_of(object.meta());
        Ok(Body::Packed(Arc::new(PackedBody { bytes, head, serial, shared: self.shared.clone() })))
    }
}
