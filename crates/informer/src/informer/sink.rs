//! How a Reflector writes to a shared store.

use std::sync::Arc;

use kube_informer_wire::{EventType, Object};

use super::applied::AppliedReader;
use super::form::{Arrival, Form, Storage, Taken};
use crate::health::Health;
use crate::key::KeyRef;
use crate::reflector::{NeedsJson, ReadError, Reader, Sink, is_bare};
use crate::store::{AnyWriter, Store, Writer};
use crate::table::{Body, Fingerprint};

/// What the sinks of one informer have in common.
pub(crate) struct Intake<K> {
    reader: Reader,
    applied: AppliedReader,
    pub(super) form: Box<dyn Form<K>>,
}

impl<K: Send + Sync + 'static> Intake<K> {
    pub(crate) fn new(
        store: &Arc<Store<K>>,
        health: &Arc<Health>,
        reader: Reader,
        applied: AppliedReader,
        storage: Storage<K>,
    ) -> Arc<Self> {
        Arc::new(Self { form: storage.form(reader.clone(), store, health), reader, applied })
    }

    pub(crate) fn sink(self: &Arc<Self>, writer: Writer<K>) -> Box<dyn Sink> {
        Box::new(StoreSink { writer, intake: self.clone() })
    }

    pub(super) fn take(&self, bytes: &Object<'_>, arrival: Arrival) -> Result<Taken<K>, ReadError> {
        let (body, object) = self.form.take(bytes, arrival)?;
        match self.applied.read(bytes) {
            Some(applied) => Ok((Body::Applied(Arc::new((body, applied))), object)),
            None => Ok((body, object)),
        }
    }

    fn check_encoding(&self, object: &Object<'_>) -> Result<(), NeedsJson> {
        self.reader.decoder.check_encoding(object).or_else(|error| ReadError::from(error).reason().map(drop))
    }
}

fn fingerprint_of(object: &Object<'_>) -> Fingerprint {
    Fingerprint::new(&object.meta.uid, object.fingerprint())
}

struct StoreSink<K> {
    writer: Writer<K>,
    intake: Arc<Intake<K>>,
}

impl<K: Send + Sync + 'static> StoreSink<K> {
    /// It has a body, readable or not: the store has to know that the key exists.
    fn read(&self, key: KeyRef<'_>, bytes: &Object<'_>, arrival: Arrival) -> Result<Taken<K>, NeedsJson> {
        ReadError::unless_named(bytes).and_then(|()| self.intake.take(bytes, arrival)).or_else(|error| {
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
        let fingerprint = fingerprint_of(bytes);
        if !self.writer.keep(key, fingerprint) {
            let (body, object) = self.read(key, bytes, Arrival::Listed)?;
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
        let (fingerprint, version) = (fingerprint_of(bytes), &*bytes.meta.resource_version);
        if event != EventType::Deleted {
            let (body, object) = self.read(key, bytes, Arrival::Watched)?;
            return Ok(self.writer.put(key, fingerprint, body, object.as_deref(), version));
        }
        let final_state = match (!is_bare(bytes)).then(|| self.intake.form.take(bytes, Arrival::Watched)) {
            Some(Err(ReadError::NeedsJson(needs_json))) => return Err(needs_json),
            read => read.and_then(Result::ok).map(|(body, _)| body),
        };
        Ok(self.writer.delete(key, fingerprint, final_state, version))
    }
}
