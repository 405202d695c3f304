//! One name that is followed by itself: how it is read, and when its readers are woken.
//!
//! Whoever sees a version of the object, a reader or the name's task, reports it. If it differs from the last one that
//! was reported, all readers are woken. So at rest they have all read the last one, and the task sees to it that
//! this is the server's.

use std::sync::Arc;

use imbl::OrdSet;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

use super::Fetchable;
use super::kind::Kind;
use crate::controller::keys::{Cause, Stamp, Verb, Wake};
use crate::error::{Error, describe};
use crate::health::Moment;
use crate::informer::{Informer, unreadable};
use crate::key::Key;
use crate::reflector::{Collection, get_by_name};
use crate::signal::Signal;
use crate::table::Head;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::controller) enum Version {
    Absent,
    /// Without a stamp if the server gives it no resourceVersion.
    Present(Option<Stamp>),
}

impl Version {
    pub(super) fn of(key: &Key, head: Option<Head<'_>>) -> Self {
        head.map_or(Self::Absent, |head| {
            Self::Present(Stamp::of_put(key, head.uid(), head.resource_version()))
        })
    }
}

pub(super) enum Mode<T> {
    Starting,
    Watching(Informer<T>),
    Polling,
}

#[derive(Default)]
struct Readers {
    all: OrdSet<Key>,
    /// Those whose read has failed, and so have not seen the last version.
    failed: OrdSet<Key>,
    last: Option<Version>,
    /// The wake-ups that are still to be made. A reader may be cancelled at any time, so that is left to the task.
    due: Vec<(OrdSet<Key>, Cause)>,
}

pub(super) struct Name<T: 'static> {
    pub(super) key: Key,
    pub(super) collection: Collection,
    pub(super) kind: Arc<Kind<T>>,
    pub(super) mode: Signal<Mode<T>>,
    readers: Mutex<Readers>,
    has_due: tokio::sync::Notify,
}

impl<T: Fetchable> Name<T> {
    pub(super) fn new(kind: &Arc<Kind<T>>, key: &Key) -> Self {
        let collection = Collection::of::<T>(&T::DynamicType::default(), key.namespace());
        Self {
            key: key.clone(),
            kind: kind.clone(),
            collection,
            mode: Signal::new(Mode::Starting),
            readers: Mutex::default(),
            has_due: tokio::sync::Notify::new(),
        }
    }

    pub(super) fn add_reader(&self, reader: &Key) {
        self.readers.lock().all.insert(reader.clone());
    }

    pub(super) fn remove_reader(&self, reader: &Key) {
        let mut readers = self.readers.lock();
        readers.all.remove(reader);
        readers.failed.remove(reader);
    }

    pub(super) fn readers(&self) -> OrdSet<Key> {
        self.readers.lock().all.clone()
    }

    pub(super) fn watch(&self) -> Option<Informer<T>> {
        self.mode.read(|mode| if let Mode::Watching(informer) = mode { Some(informer.clone()) } else { None })
    }

    pub(super) async fn read(&self, reader: &Key, since: Moment) -> Result<Option<Arc<T>>, Error> {
        self.mode.until(|mode| (!matches!(mode, Mode::Starting)).then_some(())).await;
        self.readers.lock().failed.remove(reader);
        let failed = |_: &Error| {
            let mut readers = self.readers.lock();
            if readers.all.contains(reader) {
                readers.failed.insert(reader.clone());
            }
        };
        if let Some(informer) = self.watch() {
            let object = informer.get_strictly(&self.key, since).await.inspect_err(failed)?;
            self.report(Version::of(&self.key, object.as_ref().map(|object| Head::Decoded(object.meta()))));
            return Ok(object);
        }
        let json = self.get(T::metadata_api()).await.inspect_err(failed)?;
        json.map(|json| self.kind.decode(&self.key, &json)).transpose()
    }

    /// Asks the server, and reports the version.
    pub(super) async fn get(&self, metadata_only: bool) -> Result<Option<Vec<u8>>, Error> {
        #[derive(serde::Deserialize)]
        struct Any {
            metadata: ObjectMeta,
        }
        let (connection, throttle) = (&self.kind.fetches.connection, &self.kind.throttle);
        let bytes =
            get_by_name(connection, throttle, &self.collection, self.key.name(), metadata_only).await?;
        let any = bytes.as_deref().map(serde_json::from_slice::<Any>).transpose();
        let any = any.map_err(|error| unreadable(&self.kind.resource, &self.key, &describe(&error)))?;
        self.report(Version::of(&self.key, any.as_ref().map(|any| Head::Decoded(&any.metadata))));
        Ok(bytes)
    }

    pub(super) fn last(&self) -> Option<Version> {
        self.readers.lock().last
    }

    pub(super) fn report(&self, version: Version) {
        let mut readers = self.readers.lock();
        let failed = std::mem::take(&mut readers.failed);
        let due = match readers.last.replace(version) {
            Some(last) if last != version => {
                let verb = Verb::between(last != Version::Absent, version != Version::Absent);
                let stamp = if let Version::Present(stamp) = version { stamp } else { None };
                let (resource, key) = (self.collection.resource.as_str().into(), self.key.clone());
                // It covers the earlier ones, but must not pass for one write's echo then.
                let stamp = stamp.filter(|_| readers.due.is_empty());
                readers.due.clear();
                (readers.all.clone(), Cause::Change { resource, key, verb, stamp })
            }
            _ if failed.is_empty() => return,
            _ => (failed, Cause::Readable),
        };
        readers.due.push(due);
        self.has_due.notify_one();
    }

    /// It never ends.
    pub(super) async fn wake_readers(&self) {
        loop {
            self.has_due.notified().await;
            let due = std::mem::take(&mut self.readers.lock().due);
            for (readers, cause) in due {
                self.kind.fetches.waker.wake_each(readers, &Wake::Urgent(cause)).await;
            }
        }
    }
}
