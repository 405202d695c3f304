//! The answers to one reconcile's writes, and the notes that they become at its end.
//!
//! Only then is it known which informers the reconcile has read from.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::target::Target;
use crate::controller::cache::Cache;
use crate::controller::writes::{Write, Writes, Written};
use crate::coop::yield_if_due;
use crate::key::{Key, KeyMap};

#[derive(Clone)]
pub(in crate::controller) struct Entry {
    method: Method,
    target: Target,
    answer: Bytes,
}

/// It is `None` once the reconcile has ended.
pub(in crate::controller) struct Journal(Mutex<Option<Vec<Entry>>>);

/// An object, a list of them, or a Status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    api_version: String,
    kind: String,
    metadata: Option<Box<serde_json::value::RawValue>>,
}

impl Journal {
    pub(in crate::controller) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub(super) fn add(&self, method: Method, target: Target, answer: Bytes) {
        self.0.lock().iter_mut().for_each(|entries| {
            entries.push(Entry { method: method.clone(), target: target.clone(), answer: answer.clone() });
        });
    }

    /// The whole object, as the last write to it was answered.
    pub(in crate::controller) fn latest(&self, cache: &dyn Cache, key: &Key) -> Option<Value> {
        let (scope, entries) = (cache.scope(), self.0.lock().clone().unwrap_or_default());
        let ours = entries.iter().rev().filter(|entry| entry.target.resource == scope.resource);
        ours.filter_map(|entry| serde_json::from_slice::<Value>(&entry.answer).ok()).find(|object| {
            let (meta, text) = (&object["metadata"], Value::as_str);
            (text(&object["apiVersion"]), text(&object["kind"]))
                == (Some(&*scope.api_version), Some(&*scope.kind))
                && (text(&meta["namespace"]), text(&meta["name"])) == (key.namespace(), Some(key.name()))
        })
    }

    pub(in crate::controller) fn end(&self) -> Vec<Entry> {
        self.0.lock().take().unwrap_or_default()
    }
}

/// Notes each write on every one of `caches` that has its resource.
pub(in crate::controller) async fn note(entries: Vec<Entry>, caches: &[Arc<dyn Cache>], writes: &Writes) {
    // A Status does not say how far a cache must have come before the object's absence means something.
    let mut last_versions: KeyMap<String> = KeyMap::default();
    for entry in entries {
        let Entry { method, target, answer } = &entry;
        let header: Answer = serde_json::from_slice(answer).unwrap_or_default();
        let caches: Vec<_> =
            caches.iter().filter(|cache| cache.scope().resource == target.resource).collect();
        let by_fields = caches.iter().any(|cache| !cache.scope().selection.is_exact());
        let whole = by_fields.then(|| serde_json::from_slice::<Value>(answer).ok()).flatten();
        for mut meta in entry.objects(&header) {
            let uid = Key::from(meta.uid.as_deref().unwrap_or_default());
            match &meta.resource_version {
                Some(version) => drop(last_versions.insert(uid, version.clone())),
                None => meta.resource_version = last_versions.get(&uid).cloned(),
            }
            let written = Written::new(&meta, entry.write(&meta));
            let request =
                format!("{method}{}", target.subresource.map(|to| format!(" of {to}")).unwrap_or_default());
            writes.stamp(&target.resource, &written, Some((request, answer.clone())));
            // A first list that is blocked may never come, and if it does, it will have the write.
            let namespace = written.key.namespace();
            for cache in
                caches.iter().filter(|it| !it.awaits_list(namespace) || it.health().check(namespace).is_ok())
            {
                let scope = cache.scope();
                let whole = whole
                    .as_ref()
                    .filter(|_| header.api_version == scope.api_version && header.kind == scope.kind);
                // A Scale has no labels to judge by.
                let is_hidden = target.subresource == Some("scale")
                    || scope.selection.may_hide_by_fields(&written.key, whole);
                Arc::clone(*cache).expect(writes, &written, is_hidden);
            }
            yield_if_due().await;
        }
    }
}

impl Entry {
    /// Those whose fate a cache can show. A delete without a uid might be waited for on the object's successor.
    fn objects(&self, header: &Answer) -> Vec<ObjectMeta> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Deleted {
            items: Option<Vec<Answer>>,
            details: Option<ObjectMeta>,
        }
        let meta = |object: &Answer| serde_json::from_str::<ObjectMeta>(object.metadata.as_ref()?.get()).ok();
        let named = meta(header).filter(|meta| meta.name.is_some());
        if named.is_some() || self.method != Method::DELETE {
            return named.filter(|meta| meta.resource_version.is_some()).into_iter().collect();
        }
        let Deleted { items, details } = serde_json::from_slice(&self.answer).unwrap_or_default();
        let details =
            details.map(|details| ObjectMeta { namespace: self.target.namespace.clone(), ..details });
        let all = items.iter().flatten().filter_map(meta).chain(details);
        all.filter(|meta| meta.name.is_some() && meta.uid.is_some()).collect()
    }

    fn write(&self, meta: &ObjectMeta) -> Write {
        let is_released = meta.deletion_timestamp.is_some()
            && meta.finalizers.as_ref().is_none_or(Vec::is_empty)
            && meta.deletion_grace_period_seconds.unwrap_or_default() == 0;
        match self.method {
            Method::DELETE => Write::Delete,
            _ if is_released && self.target.subresource.is_none() => Write::Release,
            _ => Write::Put,
        }
    }
}
