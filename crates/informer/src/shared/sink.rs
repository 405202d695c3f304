//! How a Reflector writes to a shared store.

use std::sync::Arc;

use kube::Resource;
use kube_informer_cache::{Feed, KeyRef, Reading, Version, catch_panic};
use kube_informer_wire::{Decoder, EventType, Object};
use serde::de::DeserializeOwned;

use super::packing::{Packing, Recent};
use super::shard::Shard;
use crate::Transform;
use crate::reflector::{Refusal, Sink, Staged, decode};

/// The form in which an informer keeps its objects.
pub(crate) enum Keeping<K> {
    Whole,
    Transformed(Transform<K>),
    Packed(Arc<Recent<K>>),
}

impl<K> Keeping<K> {
    pub(crate) fn packed(decoded_objects: usize) -> Self {
        Self::Packed(Recent::new(decoded_objects))
    }
}

pub(crate) struct StoreSink<K> {
    feed: Feed<K>,
    decoder: Decoder,
    transform: Option<Transform<K>>,
    packing: Option<Packing<K>>,
    shard: Option<Shard>,
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> StoreSink<K> {
    pub(crate) fn new(feed: Feed<K>, decoder: Decoder, keeping: &Keeping<K>, shard: Option<Shard>) -> Self {
        let (transform, packing) = match keeping {
            Keeping::Whole => (None, None),
            Keeping::Transformed(transform) => (Some(transform.clone()), None),
            Keeping::Packed(recent) => (None, Some(Packing::new(decoder.clone(), recent.clone()))),
        };
        Self { feed, decoder, transform, packing, shard }
    }

    fn is_ours(&self, object: &Object<'_>) -> bool {
        self.shard.is_none_or(|shard| shard.holds(&object.meta))
    }

    /// Of another shard's object, only its identity matters.
    fn version_of(&self, object: &Object<'_>) -> Version {
        Version::new(&object.meta.uid, if self.is_ours(object) { object.fingerprint() } else { 0 })
    }

    fn decode(&self, bytes: &Object<'_>) -> Result<Arc<K>, Refusal> {
        let mut object: K = decode(&self.decoder, bytes)?;
        if let Some(transform) = &self.transform {
            catch_panic(|| transform(&mut object))
                .map_err(|message| Refusal::panicked("the transform", &message))?;
        }
        Ok(Arc::new(object))
    }

    fn read(&mut self, bytes: &Object<'_>, live: bool) -> Result<Reading<K>, Refusal> {
        if !self.is_ours(bytes) {
            return Ok(Reading::elsewhere());
        }
        let object = self.decode(bytes)?;
        Ok(match &mut self.packing {
            Some(packing) => self.feed.packed(&object, packing.pack(bytes, &object, live)?),
            None => Reading::whole(object),
        })
    }

    /// Gives the feed this version, readable or not: the store has to know that the key exists.
    fn take(
        &mut self,
        key: KeyRef<'_>,
        version: Version,
        bytes: &Object<'_>,
        live: bool,
    ) -> Result<(), Refusal> {
        let (reading, result) = match self.read(bytes, live) {
            Ok(reading) => (reading, Ok(())),
            Err(Refusal::Unreadable(reason)) => {
                (Reading::unreadable(reason.clone()), Err(Refusal::Unreadable(reason)))
            }
            Err(needs_json) => return Err(needs_json),
        };
        let key = self.feed.key(key);
        if live {
            self.feed.put(key, version, reading)
        } else {
            self.feed.stage(key, version, reading)
        }
        result
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Sink for StoreSink<K> {
    fn begin_list(&mut self) {
        self.feed.begin_list();
    }

    fn stage(&mut self, key: KeyRef<'_>, object: &Object<'_>) -> Result<Staged, Refusal> {
        let version = self.version_of(object);
        if self.feed.keep(key, version) {
            return Ok(Staged::Unchanged);
        }
        self.take(key, version, object, false).map(|()| Staged::Read)
    }

    fn replace(&mut self) {
        self.feed.commit_list();
    }

    fn apply(&mut self, event: EventType, key: KeyRef<'_>, object: &Object<'_>) -> Result<(), Refusal> {
        let version = self.version_of(object);
        if event != EventType::Deleted {
            return self.take(key, version, object, true);
        }
        let final_state = match self.is_ours(object).then(|| self.decode(object)) {
            Some(Err(needs_json @ Refusal::NeedsJson(_))) => return Err(needs_json),
            decoded => decoded.and_then(Result::ok),
        };
        self.feed.delete(self.feed.key(key), version, final_state);
        Ok(())
    }
}
