//! Objects kept compressed, with the recently read ones decoded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kube::Resource;
use kube_informer_cache::{Labels, Unpack};
use kube_informer_wire::{Decoder, Object, Packed, Packer};
use serde::de::DeserializeOwned;

use crate::reflector::Refusal;

/// The decoded objects of one informer, by the serial number of their version.
pub(crate) struct Recent<K> {
    objects: quick_cache::sync::Cache<u64, Arc<K>>,
    next_serial: AtomicU64,
}

impl<K> Recent<K> {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { objects: quick_cache::sync::Cache::new(capacity), next_serial: AtomicU64::new(0) })
    }
}

struct Entry<K> {
    packed: Packed,
    labels: Arc<Labels>,
    serial: u64,
    recent: Arc<Recent<K>>,
}

impl<K: DeserializeOwned + Send + Sync> Unpack<K> for Entry<K> {
    fn unpack(&self) -> Arc<K> {
        self.recent.objects.get(&self.serial).unwrap_or_else(|| {
            let object: Arc<K> =
                Arc::new(self.packed.decode().expect("these bytes decoded when they arrived"));
            self.recent.objects.insert(self.serial, object.clone());
            object
        })
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}

impl<K> Drop for Entry<K> {
    fn drop(&mut self) {
        self.recent.objects.remove(&self.serial);
    }
}

/// Packs the objects of one watch.
pub(crate) struct Packing<K> {
    packer: Packer,
    recent: Arc<Recent<K>>,
    /// The Pods of one ReplicaSet have equal labels, which would outweigh their packed bytes.
    label_sets: HashSet<Arc<Labels>, foldhash::fast::RandomState>,
    /// The size at which the sets that nothing uses are dropped.
    prune_at: usize,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Packing<K> {
    pub(crate) fn new(decoder: Decoder, recent: Arc<Recent<K>>) -> Self {
        Self { packer: Packer::new(decoder), recent, label_sets: HashSet::default(), prune_at: 0 }
    }

    /// A `live` change is about to be read by subscribers, so it starts out decoded. A list would only
    /// flush everything else.
    pub(super) fn pack(
        &mut self,
        bytes: &Object<'_>,
        object: &Arc<K>,
        live: bool,
    ) -> Result<Arc<dyn Unpack<K>>, Refusal> {
        let packed = self.packer.pack(bytes)?;
        let serial = self.recent.next_serial.fetch_add(1, Ordering::Relaxed);
        if live {
            self.recent.objects.insert(serial, object.clone());
        }
        let labels = self.intern(object.meta().labels.as_ref().unwrap_or(&Labels::new()));
        Ok(Arc::new(Entry { packed, labels, serial, recent: self.recent.clone() }))
    }

    fn intern(&mut self, labels: &Labels) -> Arc<Labels> {
        if let Some(known) = self.label_sets.get(labels) {
            return known.clone();
        }
        if self.label_sets.len() >= self.prune_at {
            self.label_sets.retain(|labels| Arc::strong_count(labels) > 1);
            self.prune_at = 2 * self.label_sets.len() + 64;
        }
        let labels = Arc::new(labels.clone());
        self.label_sets.insert(labels.clone());
        labels
    }
}
