//! How a Reflector writes to a DeltaFIFO.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_informer_cache::{Body, Fingerprint, Key, KeyMap, KeyRef, Writer, catch_panic, shrink};
use kube_informer_wire::{EventType, Object};

use super::fifo::{DeltaFifo, Keyed};
use crate::reflector::{AnyWriter, NeedsJson, ReadError, Reader, Sink, is_bare};

type Read<T> = Box<dyn FnMut(&Object<'_>) -> Result<T, ReadError> + Send>;

pub(crate) struct FifoSink<T> {
    fifo: DeltaFifo<T>,
    /// Its entries are the unreadable objects alone. The others are in the queue and the user's Indexer.
    writer: Writer<()>,
    reader: Reader,
    read: Read<T>,
    /// A list of one namespace says nothing about the objects of another, which another Reflector may feed.
    namespace: Option<String>,
    /// The queue's key for each object that is not queued under its own. An unreadable version of it
    /// cannot be given to the key function.
    aliases: KeyMap<Key>,
    list: List<T>,
}

struct List<T> {
    objects: Vec<(Key, Arc<T>)>,
    aliases: KeyMap<Key>,
    /// The uid of each object that is listed and not to be queued, by the queue's key: it is unreadable, or no news.
    unqueued: KeyMap<String>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), aliases: KeyMap::default(), unqueued: KeyMap::default() }
    }
}

impl<T: Keyed> FifoSink<T> {
    pub(crate) fn new(
        fifo: &DeltaFifo<T>,
        writer: Writer<()>,
        namespace: Option<String>,
        reader: Reader,
        read: Read<T>,
    ) -> Self {
        Self {
            fifo: fifo.clone(),
            writer,
            reader,
            read,
            namespace,
            aliases: KeyMap::default(),
            list: List::default(),
        }
    }

    fn admit(&mut self, object: &Object<'_>) -> Result<(Key, Arc<T>), ReadError> {
        ReadError::unless_named(object)?;
        let read = (self.read)(object)?;
        catch_panic(|| self.fifo.admit(read))
            .map_err(|message| ReadError::panicked("the key or transform function", &message))
    }

    fn unreadable(&self, key: KeyRef<'_>, object: &Object<'_>, reason: Arc<str>) -> Body<()> {
        self.reader.unreadable(object, reason, !self.writer.is_set_aside(key))
    }

    fn queue_key(&self, key: KeyRef<'_>) -> Key {
        self.aliases.get(&key).cloned().unwrap_or_else(|| key.to_key())
    }
}

fn note_alias(aliases: &mut KeyMap<Key>, own: KeyRef<'_>, queued: &Key) {
    if !own.is(queued) {
        aliases.insert(own.to_key(), queued.clone());
    }
}

/// Whether `known` is an earlier version of the object with this uid, as far as can be told.
fn same_object<T: Keyed>(known: &T, uid: &str) -> bool {
    known.identity().1.is_none_or(|known| known == uid)
}

impl<T: Keyed + Send + Sync + 'static> Sink for FifoSink<T> {
    fn writer(&mut self) -> &mut dyn AnyWriter {
        &mut self.writer
    }

    fn abandon_list(&mut self) {
        self.list = List::default();
    }

    fn stage(&mut self, own: KeyRef<'_>, object: &Object<'_>) -> Result<(), NeedsJson> {
        let admitted = self.admit(object);
        let key = admitted.as_ref().map_or_else(|_| self.queue_key(own), |(key, _)| key.clone());
        note_alias(&mut self.list.aliases, own, &key);
        match admitted {
            Ok(admitted) => self.list.objects.push(admitted),
            Err(error) => {
                let body = self.unreadable(own, object, error.reason()?);
                self.writer.stage(own, Fingerprint::default(), body, None);
                self.list.unqueued.insert(key, object.meta.uid.to_string());
            }
        }
        Ok(())
    }

    fn stage_again(&mut self, own: KeyRef<'_>, object: &Object<'_>) -> Result<(), NeedsJson> {
        if self.writer.is_set_aside(own) {
            return self.stage(own, object);
        }
        let key = self.queue_key(own);
        note_alias(&mut self.list.aliases, own, &key);
        self.list.unqueued.insert(key, object.meta.uid.to_string());
        Ok(())
    }

    fn publish_list(&mut self) {
        let List { objects, aliases, unqueued } = std::mem::take(&mut self.list);
        self.aliases = aliases;
        self.fifo.queue.replace(objects, |key, known| {
            let elsewhere =
                self.namespace.as_deref().zip(known.identity().0).is_some_and(|(ours, its)| ours != its);
            elsewhere || unqueued.get(key).is_some_and(|uid| same_object(known, uid))
        });
    }

    fn apply(&mut self, event: EventType, own: KeyRef<'_>, object: &Object<'_>) -> Result<bool, NeedsJson> {
        let admitted = match self.admit(object) {
            Ok(admitted) => Ok(admitted),
            Err(error) => Err(error.reason()?),
        };
        let (queue, version) = (&self.fifo.queue, &*object.meta.resource_version);
        match (event, admitted) {
            (EventType::Deleted, admitted) => {
                match admitted {
                    Ok((key, final_state)) if !is_bare(object) => queue.delete(key, final_state),
                    _ => queue.bury(self.queue_key(own)),
                }
                self.aliases.remove(&own);
                shrink(&mut self.aliases);
            }
            (_, Ok((key, read))) => {
                note_alias(&mut self.aliases, own, &key);
                if event == EventType::Added { queue.add(key, read) } else { queue.update(key, read) }
            }
            (_, Err(reason)) => {
                let key = self.queue_key(own);
                if queue.latest(&key).is_some_and(|known| !same_object(&*known, &object.meta.uid)) {
                    queue.bury(key);
                }
                let body = self.unreadable(own, object, reason);
                return Ok(self.writer.put(own, Fingerprint::default(), body, None, version));
            }
        }
        Ok(self.writer.delete(own, Fingerprint::default(), None, version))
    }

    fn full(&self) -> Option<BoxFuture<'static, ()>> {
        let queue = self.fifo.queue.is_full().then(|| self.fifo.queue.clone())?;
        Some(Box::pin(async move { queue.room().await }))
    }
}
