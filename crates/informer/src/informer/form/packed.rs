//! Objects kept compressed, with the recently read ones decoded.

use std::sync::{Arc, Weak};

use kube::Resource;
use kube_informer_wire::{self as wire, HeadBytes, Object, Packer};
use serde::de::DeserializeOwned;

use super::Form;
use crate::health::Health;
use crate::key::Key;
use crate::panic::catch_panic;
use crate::reflector::{ReadError, Reader, set_aside};
use crate::store::Store;
use crate::table::{Body, Packed, head_of};

pub(super) struct PackedForm<K> {
    packer: Packer,
    shared: Arc<Unpacking<K>>,
}

/// What the packed objects of one informer share.
struct Unpacking<K> {
    /// By the address of their body, which takes its own out before that address can be used again.
    recent: quick_cache::sync::Cache<usize, Arc<K>>,
    /// To set aside an object whose bytes no longer decode.
    store: Weak<Store<K>>,
    health: Weak<Health>,
    reader: Reader,
}

struct PackedBody<K> {
    bytes: wire::Packed,
    shared: Arc<Unpacking<K>>,
}

impl<K> PackedForm<K> {
    pub(super) fn new(capacity: usize, reader: Reader, store: &Arc<Store<K>>, health: &Arc<Health>) -> Self {
        let (store, health) = (Arc::downgrade(store), Arc::downgrade(health));
        let shared =
            Arc::new(Unpacking { recent: quick_cache::sync::Cache::new(capacity), store, health, reader });
        Self { packer: Packer::default(), shared }
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Form<K> for PackedForm<K> {
    fn reads_protobuf(&self) -> bool {
        self.shared.reader.decoder.reads_protobuf::<K>()
    }

    /// A `live` change is about to be read by subscribers, so it starts out decoded. A list would only flush
    /// everything else.
    fn body(&self, bytes: &Object<'_>, live: bool) -> Result<(Body<K>, Arc<K>), ReadError> {
        let mut plain = self.shared.reader.decoder.keep(bytes)?;
        let object: Arc<K> = ReadError::guarded(|| plain.decode().map(Arc::new))?;
        plain.ensure_head(|| head_of(object.meta()));
        let body = Arc::new(PackedBody {
            bytes: self.packer.pack(&bytes.meta, &plain),
            shared: self.shared.clone(),
        });
        if live {
            self.shared.recent.insert(body.address(), object.clone());
        }
        Ok((Body::Packed(body), object))
    }
}

impl<K> PackedBody<K> {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<K: DeserializeOwned + Send + Sync> Packed<K> for PackedBody<K> {
    fn decode(self: Arc<Self>, key: &Key) -> Result<Arc<K>, Arc<str>> {
        let Unpacking { recent, store, health, reader } = &*self.shared;
        if let Some(object) = recent.get(&self.address()) {
            return Ok(object);
        }
        // A user's `Deserialize` may depend on more than the bytes, such as the date.
        let reason: Arc<str> = match catch_panic(|| self.bytes.unpack().decode().map(Arc::new)) {
            Ok(Ok(object)) => {
                recent.insert(self.address(), Arc::clone(&object));
                return Ok(object);
            }
            Ok(Err(error)) => error.to_string().into(),
            Err(_) => "Deserialize panicked".into(),
        };
        let unreadable = set_aside(&reader.resource, key, reason.clone(), self.bytes.head());
        let text = unreadable.error.to_string();
        if store.upgrade().is_some_and(|store| store.set_aside(key, &*self, unreadable)) {
            tracing::warn!("{text}");
            health.upgrade().inspect(|health| health.announce());
        }
        Err(reason)
    }

    fn head(&self) -> HeadBytes {
        self.bytes.head()
    }
}

impl<K> Drop for PackedBody<K> {
    fn drop(&mut self) {
        self.shared.recent.remove(&self.address());
    }
}
