//! How a Reflector writes to a DeltaFIFO.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_informer_wire::{EventType, Object};

use super::{DeltaFifo, Keyed};
use crate::coop::yield_if_due;
use crate::event::Delta;
use crate::key::{Key, KeyMap, KeyRef, shrink};
use crate::panic::catch_panic;
use crate::reflector::{NeedsJson, ReadError, Reader, Sink, is_bare};
use crate::store::{AnyWriter, Writer};
use crate::table::{Body, Fingerprint};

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
    /// A hash of the state in which each object was last queued, by its own key.
    queued: KeyMap<u64>,
    list: List<T>,
}

struct List<T> {
    /// In the list's order. `None` is one that has given way to another of its name.
    objects: Vec<Option<(Key, Arc<T>)>>,
    /// Each readable object, by its own key.
    states: KeyMap<Listed>,
    aliases: KeyMap<Key>,
    /// The uid of each object that is listed and not to be queued, by the queue's key: it is unreadable, or no news.
    unqueued: KeyMap<String>,
}

#[derive(Clone, Copy)]
struct Listed {
    hash: u64,
    /// Its place among the objects to queue, if it is news.
    position: Option<usize>,
}

impl<T> List<T> {
    /// Takes a readable object in place of any other of its name. With `None` it is no news.
    fn add(&mut self, own: KeyRef<'_>, key: Key, object: &Object<'_>, hash: u64, read: Option<Arc<T>>) {
        note_alias(&mut self.aliases, own, &key);
        let listed = Listed { hash, position: read.is_some().then_some(self.objects.len()) };
        if let Some(position) = self.states.insert(shared(own, &key), listed).and_then(|other| other.position)
        {
            self.objects[position] = None;
        }
        match read {
            Some(read) => self.objects.push(Some((key, read))),
            None => drop(self.unqueued.insert(key, object.meta.uid.to_string())),
        }
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self {
            objects: Vec::new(),
            states: KeyMap::default(),
            aliases: KeyMap::default(),
            unqueued: KeyMap::default(),
        }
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
            queued: KeyMap::default(),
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

    /// Works out in time slices what to queue, and queues it in one step. If it is dropped before that, the list is
    /// abandoned.
    async fn publish(&mut self) {
        let List { objects, states, aliases, unqueued } = std::mem::take(&mut self.list);
        let mut queued = KeyMap::with_capacity_and_hasher(states.len(), Default::default());
        for (own, Listed { hash, .. }) in states {
            queued.insert(own, hash);
            yield_if_due().await;
        }
        let mut listed = Vec::with_capacity(objects.len());
        let mut present = KeyMap::with_capacity_and_hasher(objects.len(), Default::default());
        for (key, object) in objects.into_iter().flatten() {
            present.insert(key.clone(), ());
            listed.push((key, object));
            yield_if_due().await;
        }
        let (keys, mut missing) = (self.fifo.keys(), Vec::new());
        for key in keys.iter() {
            if !present.contains_key(key)
                && let Some(known) = self.fifo.latest(key)
            {
                let namespaces = self.namespace.as_deref().zip(known.identity().0);
                let is_elsewhere = namespaces.is_some_and(|(ours, its)| ours != its);
                if !is_elsewhere && !unqueued.get(key).is_some_and(|uid| same_object(&*known, uid)) {
                    missing.push(key.clone());
                }
            }
            yield_if_due().await;
        }
        (self.aliases, self.queued) = (aliases, queued);
        self.fifo.push_list(listed, missing);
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

/// An object's own key, in the allocation of the queue's key where they are equal.
fn shared(own: KeyRef<'_>, queued: &Key) -> Key {
    if own.is(queued) { queued.clone() } else { own.to_key() }
}

fn hash_of(object: &Object<'_>) -> u64 {
    object.fingerprint() as u64
}

fn identity_of(object: &Object<'_>) -> Fingerprint {
    Fingerprint::new(&object.meta.uid, 0)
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

    fn stage(&mut self, own: KeyRef<'_>, object: &Object<'_>, repeats: bool) -> Result<(), NeedsJson> {
        // Of two with one name the lower hash stays, since their order may differ from list to list.
        let (hash, namesake) = (hash_of(object), self.list.states.get(&own).copied());
        if namesake.is_some_and(|other| other.hash <= hash) {
            return Ok(());
        }
        if !repeats && self.queued.get(&own) == Some(&hash) {
            self.list.add(own, self.queue_key(own), object, hash, None);
            return Ok(());
        }
        match self.admit(object) {
            Ok((key, read)) => self.list.add(own, key, object, hash, Some(read)),
            Err(_) if namesake.is_some() => {}
            Err(error) => {
                let (key, body) = (self.queue_key(own), self.unreadable(own, object, error.reason()?));
                self.writer.stage(own, identity_of(object), body, None);
                note_alias(&mut self.list.aliases, own, &key);
                self.list.unqueued.insert(key, object.meta.uid.to_string());
            }
        }
        Ok(())
    }

    fn holds_another(&mut self, own: KeyRef<'_>, object: &Object<'_>) -> bool {
        if self.writer.is_set_aside(own) {
            return self.writer.holds_another(own, &object.meta.uid);
        }
        // A key function may file several objects under one key, and a transform may change the uid.
        let known = (!self.aliases.contains_key(&own)).then(|| self.fifo.latest(&own.to_key())).flatten();
        known.filter(|known| !same_object(&**known, &object.meta.uid)).is_some_and(|known| {
            self.admit(object).map_or(true, |(_, read)| read.identity().1 != known.identity().1)
        })
    }

    fn publish_list(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(self.publish())
    }

    fn apply(&mut self, event: EventType, own: KeyRef<'_>, object: &Object<'_>) -> Result<bool, NeedsJson> {
        let admitted = match self.admit(object) {
            Ok(admitted) => Ok(admitted),
            Err(error) => Err(error.reason()?),
        };
        let (queue, version) = (&self.fifo, &*object.meta.resource_version);
        match (event, admitted) {
            (EventType::Deleted, admitted) => {
                match admitted {
                    Ok((key, final_state)) if !is_bare(object) => queue.push_delete(key, final_state),
                    _ => queue.push_tombstone(self.queue_key(own)),
                }
                self.aliases.remove(&own);
                self.queued.remove(&own);
                shrink(&mut self.aliases);
                shrink(&mut self.queued);
            }
            (_, Ok((key, read))) => {
                note_alias(&mut self.aliases, own, &key);
                self.queued.insert(shared(own, &key), hash_of(object));
                queue.push(
                    key,
                    if event == EventType::Added { Delta::Added(read) } else { Delta::Updated(read) },
                );
            }
            (_, Err(reason)) => {
                let key = self.queue_key(own);
                if queue.latest(&key).is_some_and(|known| !same_object(&*known, &object.meta.uid)) {
                    queue.push_tombstone(key);
                }
                self.queued.remove(&own);
                let body = self.unreadable(own, object, reason);
                return Ok(self.writer.put(own, identity_of(object), body, None, version));
            }
        }
        Ok(self.writer.delete(own, Fingerprint::default(), None, version))
    }

    fn full(&self) -> Option<BoxFuture<'static, ()>> {
        let queue = self.fifo.is_full().then(|| self.fifo.clone())?;
        Some(Box::pin(async move { queue.room().await }))
    }
}
