//! How a Reflector writes to a DeltaFIFO.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_informer_cache::{Key, KeyMap, KeyRef, catch_panic};
use kube_informer_wire::{EventType, Object};

use super::fifo::{DeltaFifo, Keyed};
use crate::reflector::{Refusal, Sink, Staged};

type Read<T> = Box<dyn FnMut(&Object<'_>) -> Result<T, Refusal> + Send>;

pub(crate) struct FifoSink<T> {
    fifo: DeltaFifo<T>,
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
    /// The uid of each unreadable object, by the queue's key.
    unreadable: KeyMap<String>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), aliases: KeyMap::default(), unreadable: KeyMap::default() }
    }
}

impl<T: Keyed> FifoSink<T> {
    pub(crate) fn new(fifo: &DeltaFifo<T>, namespace: Option<String>, read: Read<T>) -> Self {
        Self { fifo: fifo.clone(), read, namespace, aliases: KeyMap::default(), list: List::default() }
    }

    fn admit(&mut self, object: &Object<'_>) -> Result<(Key, Arc<T>), Refusal> {
        let read = (self.read)(object)?;
        catch_panic(|| self.fifo.admit(read))
            .map_err(|message| Refusal::panicked("the key or transform function", &message))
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
    fn begin_list(&mut self) {
        self.list = List::default();
    }

    fn stage(&mut self, own: KeyRef<'_>, object: &Object<'_>) -> Result<Staged, Refusal> {
        let admitted = self.admit(object);
        let key = admitted.as_ref().map_or_else(|_| self.queue_key(own), |(key, _)| key.clone());
        note_alias(&mut self.list.aliases, own, &key);
        match admitted {
            Ok(admitted) => self.list.objects.push(admitted),
            Err(refusal) => {
                self.list.unreadable.insert(key, object.meta.uid.to_string());
                return Err(refusal);
            }
        }
        Ok(Staged::Read)
    }

    fn replace(&mut self) {
        let List { objects, aliases, unreadable } = std::mem::take(&mut self.list);
        self.aliases = aliases;
        self.fifo.queue.replace(objects, |key, known| {
            let elsewhere =
                self.namespace.as_deref().zip(known.identity().0).is_some_and(|(ours, its)| ours != its);
            elsewhere || unreadable.get(key).is_some_and(|uid| same_object(known, uid))
        });
    }

    fn apply(&mut self, event: EventType, own: KeyRef<'_>, object: &Object<'_>) -> Result<(), Refusal> {
        let admitted = self.admit(object);
        let queue = &self.fifo.queue;
        match (event, admitted) {
            (_, Err(Refusal::NeedsJson(why))) => return Err(Refusal::NeedsJson(why)),
            (EventType::Deleted, admitted) => {
                match admitted {
                    Ok((key, final_state)) => queue.delete(key, final_state),
                    Err(_) => queue.bury(self.queue_key(own)),
                }
                self.aliases.remove(&own);
            }
            (_, Ok((key, read))) => {
                note_alias(&mut self.aliases, own, &key);
                if event == EventType::Added { queue.add(key, read) } else { queue.update(key, read) }
            }
            (_, Err(refusal)) => {
                let key = self.queue_key(own);
                if queue.latest(&key).is_some_and(|known| !same_object(&*known, &object.meta.uid)) {
                    queue.bury(key);
                }
                return Err(refusal);
            }
        }
        Ok(())
    }

    fn full(&self) -> Option<BoxFuture<'static, ()>> {
        let queue = self.fifo.queue.is_full().then(|| self.fifo.queue.clone())?;
        Some(Box::pin(async move { queue.room().await }))
    }
}
