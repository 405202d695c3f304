//! The log of one reconcile's writes: those of its client and its helpers, and those that it notes by hand.
//!
//! At the reconcile's end it is known which informers matter. Each entry then becomes a wait on each informer of its
//! resource: for the version in the server's answer, or if there is none, for the informer to catch up.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube_informer_wire::without_managed_fields;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::target::Target;
use crate::controller::keys::{Stamp, UnseenWrite, WriteAnswer, Written};
use crate::controller::metrics::ControllerMetrics;
use crate::coop::yield_if_due;
use crate::health::Moment;
use crate::informer::{Cache, OwnWrite, Sighting, WriteKind};
use crate::key::{Key, KeyMap};

enum Entry {
    Request {
        method: Method,
        target: Target,
        fate: Fate,
    },
    ByHand {
        cache: Arc<dyn Cache>,
        meta: Box<ObjectMeta>,
        kind: WriteKind,
        was_cached: bool,
    },
    /// The reconcile has failed in a request of some other client, which may have been any write.
    Unknown,
}

enum Fate {
    /// The server may or may not have done it.
    Unanswered,
    Refused,
    Answered(Bytes),
}

/// It is `None` once the reconcile has ended.
pub(super) struct WriteLog(Mutex<Option<Entries>>);

#[derive(Default)]
pub(super) struct Entries {
    began: Moment,
    entries: Vec<Entry>,
    /// Whether the last thing that the client did was a read which failed.
    has_failed_read: bool,
}

impl WriteLog {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(Entries { began: Moment::now(), ..Entries::default() })))
    }

    /// Gives the entry's position.
    fn add(&self, entry: Entry) -> usize {
        let Some(log) = &mut *self.0.lock() else { return 0 };
        log.has_failed_read = false;
        log.entries.push(entry);
        log.entries.len() - 1
    }

    pub(super) fn sending(&self, method: Method, target: Target) -> usize {
        self.add(Entry::Request { method, target, fate: Fate::Unanswered })
    }

    pub(super) fn refused(&self, position: usize) {
        self.set_fate(position, Fate::Refused);
    }

    pub(super) fn answered(&self, position: usize, answer: Bytes) {
        self.set_fate(position, Fate::Answered(answer));
    }

    fn set_fate(&self, position: usize, new: Fate) {
        if let Some(Entry::Request { fate, .. }) =
            self.0.lock().as_mut().and_then(|log| log.entries.get_mut(position))
        {
            *fate = new;
        }
    }

    pub(super) fn read(&self, has_failed: bool) {
        self.0.lock().iter_mut().for_each(|log| log.has_failed_read = has_failed);
    }

    pub(super) fn note(&self, cache: Arc<dyn Cache>, meta: &ObjectMeta, kind: WriteKind) {
        let key = key_of(meta);
        if kind == WriteKind::Put && meta.resource_version.as_deref().is_none_or(str::is_empty) {
            let resource = &cache.scope().resource;
            tracing::error!(
                "{resource} {key} has no resourceVersion to wait for: note the server's answer to the write"
            );
        }
        let was_cached = cache.uid_of(&key).is_some_and(|uid| meta.uid.as_ref() == Some(&uid));
        self.add(Entry::ByHand { cache, meta: Box::new(meta.clone()), kind, was_cached });
    }

    /// The whole object, as the last write to it was answered.
    pub(super) fn latest(&self, cache: &dyn Cache, key: &Key) -> Option<Value> {
        let scope = cache.scope();
        let answer = |entry: &Entry| match entry {
            Entry::Request { target, fate: Fate::Answered(answer), .. }
                if target.resource == scope.resource =>
            {
                Some(answer.clone())
            }
            _ => None,
        };
        let answers: Vec<Bytes> =
            self.0.lock().iter().flat_map(|log| &log.entries).filter_map(answer).collect();
        answers
            .iter()
            .rev()
            .filter_map(|answer| serde_json::from_slice::<Value>(&without_managed_fields(answer)).ok())
            .find(|object| {
                let (meta, text) = (&object["metadata"], Value::as_str);
                (text(&object["apiVersion"]), text(&object["kind"]))
                    == (Some(&*scope.api_version), Some(&*scope.kind))
                    && (text(&meta["namespace"]), text(&meta["name"])) == (key.namespace(), Some(key.name()))
            })
    }

    pub(super) fn end(&self, has_failed_ambiguously: bool) -> Entries {
        let mut log = self.0.lock().take().unwrap_or_default();
        let is_unanswered = |entry: &Entry| matches!(entry, Entry::Request { fate: Fate::Unanswered, .. });
        if has_failed_ambiguously && !log.has_failed_read && !log.entries.iter().any(is_unanswered) {
            log.entries.push(Entry::Unknown);
        }
        log
    }
}

fn key_of(meta: &ObjectMeta) -> Key {
    Key::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
}

impl Entries {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives the writes by their stamps, and the waits until `caches` show them. `key` is the reconcile's.
    pub(super) async fn expect_on(self, caches: &[Arc<dyn Cache>], key: &Key) -> (Vec<Written>, WriteWaits) {
        let mut expected = Expected { began: self.began, ..Expected::default() };
        for entry in self.entries {
            match entry {
                Entry::Request { fate: Fate::Refused, .. } => {}
                Entry::Request { method, target, fate } => {
                    let caches = caches.iter().filter(|cache| cache.scope().resource == target.resource);
                    match fate {
                        Fate::Answered(answer) if target.answers_with_object() => {
                            expected.add_answer(&method, &target, answer, &Vec::from_iter(caches)).await;
                        }
                        _ => {
                            caches.for_each(|cache| expected.add_catch_up(cache, target.namespace.as_deref()))
                        }
                    }
                }
                Entry::ByHand { cache, meta, kind, was_cached } => {
                    expected.add_stamp(&cache.scope().resource, &meta, kind, None);
                    let mut write = OwnWrite::new(&meta, kind, self.began, &cache.scope().selection, false);
                    write.was_cached = was_cached;
                    expected.add_wait(&cache, &meta, kind, write);
                }
                Entry::Unknown => {
                    caches.iter().for_each(|cache| expected.add_catch_up(cache, key.namespace()))
                }
            }
            yield_if_due().await;
        }
        let Expected { written, mut waits, .. } = expected;
        waits.own_stamps =
            written.iter().map(|written| written.stamp).filter(|_| !waits.all.is_empty()).collect();
        (written, waits)
    }
}

#[derive(Default)]
struct Expected {
    began: Moment,
    written: Vec<Written>,
    waits: WriteWaits,
    /// The informers, by their addresses, and the namespaces that are to catch up.
    catching_up: HashSet<(usize, Option<String>)>,
    /// By uid. A Status does not say how far a cache must have come before the object's absence means something.
    last_versions: KeyMap<String>,
}

impl Expected {
    async fn add_answer(
        &mut self,
        method: &Method,
        target: &Target,
        answer: Bytes,
        caches: &[&Arc<dyn Cache>],
    ) {
        let mut header: Header = serde_json::from_slice(&answer).unwrap_or_default();
        let by_fields = caches.iter().any(|cache| !cache.scope().selection.is_exact());
        let whole = by_fields.then(|| serde_json::from_slice::<Value>(&answer).ok()).flatten();
        for mut meta in objects(method, target, header.metadata.take(), &answer) {
            let uid = Key::from(meta.uid.as_deref().unwrap_or_default());
            match &meta.resource_version {
                Some(version) => drop(self.last_versions.insert(uid, version.clone())),
                None => meta.resource_version = self.last_versions.get(&uid).cloned(),
            }
            let kind = kind_of(method, target, &meta);
            let request =
                format!("{method}{}", target.subresource.map(|to| format!(" of {to}")).unwrap_or_default());
            self.add_stamp(&target.resource, &meta, kind, Some((request, answer.clone())));
            for cache in caches {
                let scope = cache.scope();
                let whole = whole
                    .as_ref()
                    .filter(|_| header.api_version == scope.api_version && header.kind == scope.kind);
                // A Scale has no labels to judge by.
                let is_hidden = target.subresource == Some("scale")
                    || scope.selection.may_hide_by_fields(&key_of(&meta), whole);
                self.add_wait(
                    cache,
                    &meta,
                    kind,
                    OwnWrite::new(&meta, kind, self.began, &scope.selection, is_hidden),
                );
            }
            yield_if_due().await;
        }
    }

    /// Makes the write's event known as our own.
    fn add_stamp(
        &mut self,
        resource: &str,
        meta: &ObjectMeta,
        kind: WriteKind,
        request: Option<(String, Bytes)>,
    ) {
        let (Some(stamp), key) = (stamp_of(meta, kind), key_of(meta)) else { return };
        let answer = Some(Arc::new(WriteAnswer { object: format!("{resource} {key}"), request }));
        self.written.push(Written { stamp, object: Stamp::of_name(resource, &key), answer });
    }

    fn add_wait(&mut self, cache: &Arc<dyn Cache>, meta: &ObjectMeta, kind: WriteKind, write: OwnWrite) {
        let Some(sighting) = cache.clone().wait_for_write(write) else { return };
        let deleted = Stamp::of_delete(&key_of(meta), meta.uid.as_deref().unwrap_or_default());
        let what = format!("{} {}", cache.scope().resource, key_of(meta));
        self.waits.all.push(Wait {
            what,
            stamps: Some((stamp_of(meta, kind).unwrap_or(deleted), deleted)),
            sighting,
        });
    }

    fn add_catch_up(&mut self, cache: &Arc<dyn Cache>, namespace: Option<&str>) {
        let namespace = namespace.map(str::to_owned);
        if !self.catching_up.insert((Arc::as_ptr(cache).addr(), namespace.clone())) {
            return;
        }
        let (cache, since, what) = (cache.clone(), Moment::now(), cache.scope().resource.clone());
        let catching_up = async move {
            let health = cache.health();
            let namespaces = namespace.map_or_else(|| health.namespaces(|_| true), |one| vec![Some(one)]);
            // A first list that is blocked may never come, and if it does, it will have the write. And `fetch` does without
            // a watch that is blocked.
            let is_fetch = cache.server().options.is_fetch;
            let is_blocked = |namespace: &Option<String>| {
                health.watch(namespace.as_deref(), |watch| {
                    (is_fetch || !watch.has_listed()) && watch.state.is_stuck()
                }) == Some(true)
            };
            let waits =
                namespaces.iter().filter(|it| !is_blocked(it)).map(|it| cache.catch_up(it.as_deref(), since));
            join_all(waits).await;
            Sighting::Shown
        };
        self.waits.all.push(Wait { what, stamps: None, sighting: catching_up.boxed() });
    }
}

fn stamp_of(meta: &ObjectMeta, kind: WriteKind) -> Option<Stamp> {
    let [uid, version] = [&meta.uid, &meta.resource_version].map(|text| text.as_deref().unwrap_or_default());
    match kind {
        WriteKind::Put => Stamp::of_put(&key_of(meta), uid, version),
        WriteKind::Delete | WriteKind::Release => Some(Stamp::of_delete(&key_of(meta), uid)),
    }
}

/// The start of an object, of a list of them, or of a Status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    api_version: String,
    kind: String,
    metadata: Option<Metadata>,
}

/// As much as tells what a write has done, and whether a cache would show it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
}

impl From<Metadata> for ObjectMeta {
    fn from(meta: Metadata) -> Self {
        Self {
            name: meta.name,
            namespace: meta.namespace,
            uid: meta.uid,
            resource_version: meta.resource_version,
            labels: meta.labels,
            finalizers: meta.finalizers,
            deletion_timestamp: meta.deletion_timestamp,
            deletion_grace_period_seconds: meta.deletion_grace_period_seconds,
            ..Self::default()
        }
    }
}

/// Those in an answer whose fate a cache can show. A delete without a uid might be waited for on the object's successor.
fn objects(method: &Method, target: &Target, metadata: Option<Metadata>, answer: &[u8]) -> Vec<ObjectMeta> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Deleted {
        items: Option<Vec<Header>>,
        details: Option<ObjectMeta>,
    }
    let named = metadata.map(ObjectMeta::from).filter(|meta| meta.name.is_some());
    if named.is_some() || method != Method::DELETE {
        return named.filter(|meta| meta.resource_version.is_some()).into_iter().collect();
    }
    let Deleted { items, details } = serde_json::from_slice(answer).unwrap_or_default();
    let details = details.map(|details| ObjectMeta { namespace: target.namespace.clone(), ..details });
    let all =
        items.into_iter().flatten().filter_map(|item| item.metadata).map(ObjectMeta::from).chain(details);
    all.filter(|meta| meta.name.is_some() && meta.uid.is_some()).collect()
}

fn kind_of(method: &Method, target: &Target, meta: &ObjectMeta) -> WriteKind {
    let is_released = meta.deletion_timestamp.is_some()
        && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
        && meta.deletion_grace_period_seconds.unwrap_or_default() == 0;
    match *method {
        Method::DELETE => WriteKind::Delete,
        _ if is_released && target.subresource.is_none() => WriteKind::Release,
        _ => WriteKind::Put,
    }
}

struct Wait {
    /// The resource, and the key if it is known.
    what: String,
    /// That of the write, and the one that a delete of its object has.
    stamps: Option<(Stamp, Stamp)>,
    sighting: BoxFuture<'static, Sighting>,
}

/// What a key is held for after its reconcile.
#[derive(Default)]
pub(in crate::controller) struct WriteWaits {
    all: Vec<Wait>,
    own_stamps: HashSet<Stamp>,
}

impl WriteWaits {
    /// Waits for all, and gives the worst that befell a write whose object the reconcile did not delete itself.
    pub(in crate::controller) async fn wait(
        self,
        key: &Key,
        limit: Duration,
        metrics: &ControllerMetrics,
    ) -> Option<(UnseenWrite, String)> {
        let wait = |Wait { what, stamps, sighting }| {
            timeout(limit, sighting).map(move |sighting| (what, stamps, sighting))
        };
        let mut worst: Option<(UnseenWrite, String)> = None;
        for (what, stamps, sighting) in join_all(self.all.into_iter().map(wait)).await {
            let stamp =
                stamps.filter(|(_, deleted)| !self.own_stamps.contains(deleted)).map(|(stamp, _)| stamp);
            match (sighting, stamp) {
                (Ok(Sighting::Shown), _) | (Ok(_), None) => {}
                (Ok(Sighting::Unsure), Some(_)) => worst = worst.max(Some((UnseenWrite::MayBeHidden, what))),
                (Ok(Sighting::Vanished), Some(stamp)) => {
                    worst = worst.max(Some((UnseenWrite::Vanished(stamp), what)))
                }
                (Err(_), _) => {
                    metrics.write_timeouts.increment(1);
                    tracing::warn!(%key, "the cache still lacks our write to {what} after {limit:?}");
                }
            }
        }
        worst
    }
}
