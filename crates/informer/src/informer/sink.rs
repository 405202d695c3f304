//! How a Reflector writes to a shared store.

use std::sync::Arc;

use kube_informer_wire::{EventType, Object};

use super::form::{Form, Storage};
use crate::health::Health;
use crate::key::KeyRef;
use crate::reflector::{AnyWriter, NeedsJson, ReadError, Reader, Sink, is_bare};
use crate::scope::Shard;
use crate::store::{Store, Writer};
use crate::table::{Body, Fingerprint};

/// What the sinks of one informer have in common.
pub(crate) struct Intake<K> {
    reader: Reader,
    pub(super) form: Box<dyn Form<K>>,
    shard: Option<Shard>,
}

impl<K: Send + Sync + 'static> Intake<K> {
    pub(crate) fn new(
        store: &Arc<Store<K>>,
        health: &Arc<Health>,
        reader: Reader,
        storage: Storage<K>,
        shard: Option<Shard>,
    ) -> Arc<Self> {
        Arc::new(Self { form: storage.form(reader.clone(), store, health), reader, shard })
    }

    pub(crate) fn sink(self: &Arc<Self>, writer: Writer<K>) -> Box<dyn Sink> {
        Box::new(StoreSink { writer, intake: self.clone() })
    }

    fn is_ours(&self, object: &Object<'_>) -> bool {
        self.shard.is_none_or(|shard| shard.holds(&object.meta.namespace, &object.meta.uid))
    }

    fn check_encoding(&self, object: &Object<'_>) -> Result<(), NeedsJson> {
        self.reader.decoder.check_encoding(object).or_else(|error| ReadError::from(error).reason().map(drop))
    }

    /// Of another shard's object, only its identity matters.
    fn fingerprint(&self, object: &Object<'_>) -> Fingerprint {
        Fingerprint::new(&object.meta.uid, if self.is_ours(object) { object.fingerprint() } else { 0 })
    }
}

struct StoreSink<K> {
    writer: Writer<K>,
    intake: Arc<Intake<K>>,
}

impl<K: Send + Sync + 'static> StoreSink<K> {
    /// The body for this version, readable or not: the store has to know that the key exists. With it comes the
    /// object, for the indexes.
    fn read(
        &self,
        key: KeyRef<'_>,
        bytes: &Object<'_>,
        live: bool,
    ) -> Result<(Body<K>, Option<Arc<K>>), NeedsJson> {
        if !self.intake.is_ours(bytes) {
            return Ok((Body::OtherShard, None));
        }
        let read = ReadError::unless_named(bytes).and_then(|()| self.intake.form.body(bytes, live));
        read.map(|(body, object)| (body, Some(object))).or_else(|error| {
            Ok((self.intake.reader.unreadable(bytes, error.reason()?, !self.writer.is_set_aside(key)), None))
        })
    }
}

impl<K: Send + Sync + 'static> Sink for StoreSink<K> {
    fn writer(&mut self) -> &mut dyn AnyWriter {
        &mut self.writer
    }

    fn stage(&mut self, key: KeyRef<'_>, bytes: &Object<'_>, _repeats: bool) -> Result<(), NeedsJson> {
        self.intake.check_encoding(bytes)?;
        let fingerprint = self.intake.fingerprint(bytes);
        if !self.writer.keep(key, fingerprint) {
            let (body, object) = self.read(key, bytes, false)?;
            self.writer.stage(key, fingerprint, body, object.as_deref());
        }
        Ok(())
    }

    fn holds_another(&mut self, key: KeyRef<'_>, bytes: &Object<'_>) -> bool {
        self.writer.holds_another(key, &bytes.meta.uid)
    }

    fn displace(&mut self, key: KeyRef<'_>, resource_version: &str) -> bool {
        self.writer.delete(key, Fingerprint::new("", 0), None, resource_version)
    }

    fn apply(&mut self, event: EventType, key: KeyRef<'_>, bytes: &Object<'_>) -> Result<bool, NeedsJson> {
        self.intake.check_encoding(bytes)?;
        let (fingerprint, version) = (self.intake.fingerprint(bytes), &*bytes.meta.resource_version);
        if event != EventType::Deleted {
            let (body, object) = self.read(key, bytes, true)?;
            return Ok(self.writer.put(key, fingerprint, body, object.as_deref(), version));
        }
        let is_read = self.intake.is_ours(bytes) && !is_bare(bytes);
        let final_state = match is_read.then(|| self.intake.form.body(bytes, true)) {
            Some(Err(ReadError::NeedsJson(needs_json))) => return Err(needs_json),
            read => read.and_then(Result::ok).map(|(body, _)| body),
        };
        Ok(self.writer.delete(key, fingerprint, final_state, version))
    }
}
