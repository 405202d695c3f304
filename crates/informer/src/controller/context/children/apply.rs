//! One apply:
//!
//! 1. If the cached child shows that nothing would change, that is all. `informer::applied` says how it can.
//! 2. The request carries a precondition, so that it never takes over a stranger's object: the uid of our child, or for a
//!    missing one `resourceVersion: "1"`. The server ignores that version when it creates, and no stored object has it.
//! 3. If the server refuses, or the cached object does not look like ours, the object is read. That says whose it is.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use kube::Resource;
use serde_json::Value;

use super::owner::Owner;
use super::wanted::Wanted;
use super::{Context, emptied, hash};
use crate::controller::json_patch;
use crate::error::{Error, ErrorKind, lacks_kind, of_write};
use crate::informer::{Child, Informer};
use crate::key::Key;
use crate::table::Purpose;

/// How often a request is sent while others keep replacing the child.
const MOST_TRIES: usize = 4;

impl<K: Resource + Send + Sync> Context<K> {
    pub(super) async fn apply_child<T>(
        &self,
        informer: &Informer<T>,
        wanted: serde_json::Result<String>,
    ) -> Result<Arc<T>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let (call, scope) = (&self.call, informer.scope());
        let invalid =
            |why: &str| Error::new(ErrorKind::Invalid, format!("cannot apply {}: {why}", scope.resource));
        let owner =
            self.owner().ok_or_else(|| invalid("the reconcile's object is gone, and can own nothing"))?;
        call.check_server_of(&*informer.cache(), "apply")?;
        let json = wanted.map_err(|error| invalid(&format!("it cannot be written as JSON: {error}")))?;
        let or_wait = |error| self.wait_if_unserved(informer, error);
        let request = hash(&[&scope.resource, &scope.api_version, owner.uid, &json]);
        if let Some(child) = self.still_unchanged(informer, request).await.map_err(or_wait)? {
            return informer.object_of(child, Purpose::Passing);
        }
        let is_namespaced = call.is_namespaced(informer).await.map_err(or_wait)?;
        let body: Value = serde_json::from_str(&json)
            .map_err(|error| invalid(&format!("its JSON cannot be read back: {error}")))?;
        let wanted = Wanted::new(body, scope, is_namespaced, &owner, call.services.applier.writer);
        let wanted = wanted.map_err(|why| invalid(&why))?;
        let key = &wanted.key;
        if let Some(why) = wanted.why_hidden(scope) {
            return Err(invalid(&format!("{key}: {why}")));
        }
        // The cache lacks this reconcile's own writes.
        let is_first = call.children.of(&scope.resource, |applies| applies.keys.insert(key.clone()));
        let cached = call.child(informer, key).await.map_err(or_wait)?;
        if owner.is_remote(key) {
            Box::pin(self.add_finalizer_for(&owner, informer, key)).await?;
        }
        let uid = match cached {
            None => None,
            Some(child) if child.head().deletion_time().is_some() => {
                return Err(being_deleted("it", informer, key));
            }
            Some(child) => {
                if is_first && self.is_up_to_date(&child, &wanted, request) {
                    return informer.object_of(child, Purpose::Passing);
                }
                let uid = Some(child.head())
                    .filter(|head| owner.is_named_by(head))
                    .map(|head| head.uid().to_owned());
                if uid.is_some() { uid } else { self.uid_on_server(&owner, informer, key).await? }
            }
        };
        let child = Box::pin(self.write_child(&owner, informer, &wanted, uid)).await?;
        if !self.is_up_to_date(&child, &wanted, request) {
            call.services.applier.confirmed.insert(confirmation(&child, &wanted), ());
        }
        informer.object_of(child, Purpose::Passing)
    }

    /// The child, if the very same request has found it up to date before, and nothing that matters has changed since.
    async fn still_unchanged<T>(
        &self,
        informer: &Informer<T>,
        request: u64,
    ) -> Result<Option<Child<T>>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let Some((key, digest)) = self.call.services.applier.unchanged.get(&request) else { return Ok(None) };
        Ok(self.call.child(informer, &key).await?.filter(|child| {
            child.applied().is_some_and(|applied| applied.digest() == digest)
                && child.head().deletion_time().is_none()
                && self.call.children.of(&informer.scope().resource, |applies| applies.keys.insert(key))
        }))
    }

    /// An optional kind may go at any time, and the server says so before the informer does.
    fn wait_if_unserved<T>(&self, informer: &Informer<T>, error: Error) -> Error
    where
        T: Resource + Send + Sync + 'static,
    {
        if error.kind() != ErrorKind::NotFound || !informer.cache().server().options.is_optional {
            return error;
        }
        // This read wakes the key when its answer changes.
        self.call.is_served(informer);
        error.into_reason_to_wait()
    }

    fn is_up_to_date<T: Resource>(&self, child: &Child<T>, wanted: &Wanted, request: u64) -> bool {
        let applier = &self.call.services.applier;
        let Some(applied) = child.applied().filter(|applied| applied.is_up_to_date(&wanted.body)) else {
            return applier.confirmed.get(&confirmation(child, wanted)).is_some();
        };
        // The owner of a remote child must have its finalizer too.
        if self.owner().is_some_and(|owner| !owner.is_remote(&child.key)) {
            applier.unchanged.insert(request, (child.key.clone(), applied.digest()));
        }
        true
    }

    /// `uid` is that of the child, or `None` if it is taken to be missing.
    async fn write_child<T>(
        &self,
        owner: &Owner<'_>,
        informer: &Informer<T>,
        wanted: &Wanted,
        mut uid: Option<String>,
    ) -> Result<Child<T>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let (key, mut tries) = (&wanted.key, 0);
        let what = || format!("apply {} {key}", informer.scope().resource);
        loop {
            // The garbage collector is deleting the children, or setting them free.
            if owner.meta.deletion_timestamp.is_some() && !self.call.is_in_cleanup.load(Ordering::Relaxed) {
                return Err(being_deleted("its owner", informer, key));
            }
            tries += 1;
            let error = match self.send_or_empty(informer, wanted, uid.as_deref()).await {
                Ok(answer) => return informer.child_in_answer(key, &answer),
                Err(error) if lacks_kind(&error) => {
                    return Err(self.wait_if_unserved(informer, Error::unserved(&what())));
                }
                Err(error) => of_write(&what(), error),
            };
            // Another uid is refused as a change of an immutable field.
            let may_be_another = error.code() == Some(409) || (error.code() == Some(422) && uid.is_some());
            if !may_be_another || tries == MOST_TRIES {
                return Err(error);
            }
            let found = self.uid_on_server(owner, informer, key).await?;
            if found == uid && error.code() == Some(422) {
                return Err(error);
            }
            uid = found;
        }
    }

    /// That of the object with this key, if there is one. It must be ours to write.
    async fn uid_on_server<T>(
        &self,
        owner: &Owner<'_>,
        informer: &Informer<T>,
        key: &Key,
    ) -> Result<Option<String>, Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let resource = &informer.scope().resource;
        let found = informer.cache().server().whole(key).await;
        let Some(object) = found.map_err(|error| self.wait_if_unserved(informer, error))? else {
            return Ok(None);
        };
        if !object["metadata"]["deletionTimestamp"].is_null() {
            return Err(being_deleted("it", informer, key));
        }
        let refusal = |why: String| {
            self.call.children.has_met_stranger.store(true, Ordering::Relaxed);
            Error::new(ErrorKind::Conflict, format!("cannot apply {resource} {key}: it exists, and {why}"))
        };
        owner.may_write(&object, resource, key).map_err(refusal)?;
        // An orphaning delete takes the reference from a child, perhaps before the cache shows that the owner is going.
        let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if !owner.is_remote(key) && !references.any(|reference| reference["uid"] == owner.uid) {
            let now = self
                .read_from_server()
                .await
                .map_err(|error| of_write(&format!("read {}", owner.name()), error))?;
            if now.is_none_or(|now| !now["metadata"]["deletionTimestamp"].is_null()) {
                return Err(being_deleted("its owner", informer, key));
            }
        }
        Ok(object["metadata"]["uid"].as_str().map(str::to_owned))
    }

    /// See `emptied`.
    async fn send_or_empty<T>(
        &self,
        informer: &Informer<T>,
        wanted: &Wanted,
        uid: Option<&str>,
    ) -> Result<Bytes, kube::Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let (cache, key) = (informer.cache(), &wanted.key);
        match self.send(informer, wanted, uid).await {
            Err(error) if uid.is_some() && !emptied::refused_fields(&error).is_empty() => {}
            result => return result,
        }
        // Only a refusal that comes after this read shows that no item in it is another manager's.
        let object = cache.server().whole(key).await.map_err(|error| kube::Error::Service(error.into()))?;
        let result = self.send(informer, wanted, uid).await;
        let (Err(error), Some(object)) = (&result, object.filter(|it| it["metadata"]["uid"].as_str() == uid))
        else {
            return result;
        };
        let Some(steps) = emptied::steps(&object, &wanted.body, &emptied::refused_fields(error)) else {
            return result;
        };
        json_patch::send(self.call.sender(), cache.server(), key, "", &steps).await?;
        self.send(informer, wanted, uid).await
    }

    async fn send<T>(
        &self,
        informer: &Informer<T>,
        wanted: &Wanted,
        uid: Option<&str>,
    ) -> Result<Bytes, kube::Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let precondition = uid.map_or(("resourceVersion", "1"), |uid| ("uid", uid));
        let body = wanted.to_json_with(precondition).map_err(kube::Error::SerdeError)?;
        let options = [("force", "true"), ("fieldManager", &self.call.services.applier.field_manager)];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let path = format!("{}?{query}", informer.cache().server().path_of(&wanted.key));
        let request = Request::patch(path).header(CONTENT_TYPE, "application/apply-patch+yaml");
        let request = request.body(as_yaml(body)).map_err(kube::Error::HttpError)?;
        self.call.sender().send(request).await
    }
}

/// The server reads an apply as YAML. JSON is that, but for characters that YAML refuses, or takes for the end of a line.
fn as_yaml(json: String) -> Vec<u8> {
    let is_special = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into_bytes();
    }
    let mut yaml = String::new();
    for c in json.chars() {
        if is_special(c) { yaml += &format!("\\u{:04x}", c as u32) } else { yaml.push(c) }
    }
    yaml.into_bytes()
}

fn confirmation<T: Resource>(child: &Child<T>, wanted: &Wanted) -> u64 {
    let head = child.head();
    hash(&[head.uid(), head.resource_version(), &wanted.body.to_string()])
}

fn being_deleted<T: Resource + Send + Sync + 'static>(who: &str, informer: &Informer<T>, key: &Key) -> Error {
    Error::terminating(format!("cannot apply {} {key}: {who} is being deleted", informer.scope().resource))
}
