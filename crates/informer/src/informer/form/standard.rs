//! The default form. A small store is decoded whole. A larger one keeps compressed bytes, which it decodes only for an
//! index or a reader. `decoded_set` says which objects then stay decoded.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use kube::Resource;
use kube_informer_wire::{self as wire, HeadBytes, Object, Packer};
use serde::de::DeserializeOwned;

use super::check::Check;
use super::decoded_set::{Budget, DecodedSet, HasSlot, Slot};
use super::{Arrival, Form, Taken, decoded};
use crate::coop::time_sliced;
use crate::health::Health;
use crate::key::Key;
use crate::panic::catch_panic;
use crate::reflector::{ReadError, Reader, set_aside};
use crate::store::Store;
use crate::table::{Body, Packed, Purpose};

pub(super) struct StandardForm<K> {
    check: Check,
    packer: Packer,
    /// The objects of lists that may not be in the store yet.
    listed: AtomicUsize,
    shared: Arc<Shared<K>>,
}

/// What the packed objects of one informer share.
struct Shared<K> {
    decoded: DecodedSet<PackedBody<K>>,
    store: Weak<Store<K>>,
    /// To set aside an object whose bytes no longer decode.
    health: Weak<Health>,
    reader: Reader,
}

struct PackedBody<K> {
    bytes: wire::Packed,
    slot: Slot<K>,
    shared: Arc<Shared<K>>,
}

impl<K: 'static> StandardForm<K> {
    pub(super) fn new(budget: Budget, reader: Reader, store: &Arc<Store<K>>, health: &Arc<Health>) -> Self {
        let (check, store, health) =
            (Check::of::<K>(&reader.decoder), Arc::downgrade(store), Arc::downgrade(health));
        let shared = Arc::new(Shared { decoded: DecodedSet::new(budget), store, health, reader });
        Self { check, packer: Packer::default(), listed: AtomicUsize::new(0), shared }
    }

    /// Whether the store would be small if all its objects had this size. So a few huge ones do not fill the memory.
    fn is_small(&self, store: &Store<K>, size: usize, arrival: Arrival) -> bool {
        let (stored, is_synced) = store.read(|table| (table.len(), table.is_synced()));
        if arrival == Arrival::Watched && is_synced {
            self.listed.store(0, Ordering::Relaxed);
        }
        let listed = self.listed.fetch_add(usize::from(arrival == Arrival::Listed), Ordering::Relaxed);
        (stored + listed + 1).saturating_mul(size) <= self.shared.decoded.budget.small_store
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Form<K> for StandardForm<K> {
    fn reads_protobuf(&self) -> bool {
        self.shared.reader.decoder.reads_protobuf::<K>()
    }

    fn take(&self, bytes: &Object<'_>, arrival: Arrival) -> Result<Taken<K>, ReadError> {
        let is_to_pack = |store: &Arc<Store<K>>| {
            arrival != Arrival::Answered && !self.is_small(store, bytes.size(), arrival)
        };
        let Some(store) = self.shared.store.upgrade().filter(is_to_pack) else {
            return self.shared.reader.decode(bytes).map(decoded);
        };
        let (plain, object) = self.check.run::<K>(bytes, store.has_index_functions())?;
        let (bytes, object) = (self.packer.pack(&bytes.meta, &plain), object.map(Arc::new));
        let body = Arc::new(PackedBody { bytes, slot: Slot::default(), shared: self.shared.clone() });
        // A list would only push out everything else.
        if let Some(object) = object.clone().filter(|_| arrival == Arrival::Watched) {
            self.shared.decoded.add(&body, object, Purpose::Passing);
        }
        Ok((Body::Packed(body), object))
    }

    fn upkeep(&self) -> BoxFuture<'static, ()> {
        let shared = self.shared.clone();
        Box::pin(time_sliced(async move { shared.decoded.let_go_of_the_unread().await }))
    }
}

impl<K> HasSlot for PackedBody<K> {
    type Object = K;

    fn slot(&self) -> &Slot<K> {
        &self.slot
    }
}

impl<K: DeserializeOwned + Send + Sync> Packed<K> for PackedBody<K> {
    #[inline]
    fn decoded(&self) -> Option<Arc<K>> {
        self.slot.read()
    }

    fn decode(self: Arc<Self>, key: &Key, purpose: Purpose) -> Result<Arc<K>, Arc<str>> {
        if let Some(object) = self.slot.read() {
            return Ok(object);
        }
        let Shared { decoded, store, health, reader } = &*self.shared;
        // A user's `Deserialize` may depend on more than the bytes, such as the date.
        let reason: Arc<str> = match catch_panic(|| self.bytes.unpack().decode().map(Arc::new)) {
            Ok(Ok(object)) => return Ok(decoded.add(&self, object, purpose)),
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

    fn family(&self) -> usize {
        self.bytes.family()
    }
}
