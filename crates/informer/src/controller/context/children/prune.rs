//! Deletes the children that a reconcile no longer wants, once it has succeeded.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::Request;
use http::header::CONTENT_TYPE;
use kube::Resource;
use serde_json::{Value, json};

use super::Context;
use super::owner::owner_uid;
use crate::controller::context::{Call, Sender};
use crate::error::{Error, ErrorKind, of_write};
use crate::informer::{Cache, Child, Informer};
use crate::key::Key;

/// The children in one informer, each with the preconditions of its delete.
pub(super) struct Prune {
    cache: Arc<dyn Cache>,
    children: Vec<(Key, Value)>,
    is_of_cleanup: bool,
}

impl<K: Resource + Send + Sync> Context<K> {
    pub(super) async fn plan_prune<T>(&self, informer: &Informer<T>) -> Result<(), Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        let (Some(owner), call) = (self.owner(), &self.call) else { return Ok(()) };
        call.check_server_of(&*informer.cache(), "prune")?;
        let index = informer.by_owner(owner_uid).await;
        let found = match call.undecoded(informer, &index, owner.uid).await {
            // To miss an object that has never been readable only puts off its delete.
            Err(error) if error.kind() == ErrorKind::Unreadable => {
                informer.in_order(index.entries(owner.uid))
            }
            result => result?,
        };
        let to_delete = |child: &Child<T>| {
            let (head, receipt) = (child.head(), child.applied().map(|applied| applied.receipt));
            let has_reference = head.owners().any(|it| it.controller == Some(true) && it.uid == owner.uid);
            let is_ours = has_reference || receipt.is_some_and(|it| it.owner == owner.hash_with(&child.key));
            let is_anothers = receipt.is_some_and(|it| it.writer != call.services.applier.writer);
            let preconditions = json!({ "uid": head.uid(), "resourceVersion": head.resource_version() });
            (is_ours && !is_anothers && head.deletion_time().is_none())
                .then(|| (child.key.clone(), preconditions))
        };
        let (children, is_of_cleanup) =
            (found.iter().filter_map(to_delete).collect(), call.is_in_cleanup.load(Ordering::Relaxed));
        call.children.prunes.lock().push(Prune { cache: informer.cache(), children, is_of_cleanup });
        Ok(())
    }
}

impl Call {
    pub(in crate::controller) fn has_met_stranger(&self) -> bool {
        self.children.has_met_stranger.load(Ordering::Relaxed)
    }

    /// For a reconcile that has succeeded. One delete that fails does not stop the others.
    pub(in crate::controller) async fn prune(&self) -> Result<(), Error> {
        let is_skipped = self.children.is_skipped.load(Ordering::Relaxed);
        let (prunes, mut result) = (std::mem::take(&mut *self.children.prunes.lock()), Ok(()));
        for Prune { cache, mut children, .. } in
            prunes.into_iter().filter(|it| it.is_of_cleanup || !is_skipped)
        {
            let resource = &cache.scope().resource;
            self.children.of(resource, |applies| {
                children.retain(|(key, _)| applies.unfinished == 0 && !applies.keys.contains(key));
            });
            for (key, preconditions) in children {
                let deleted = delete(self.sender(), &cache.server().path_of(&key), preconditions).await;
                result =
                    result.and(deleted.map_err(|error| of_write(&format!("prune {resource} {key}"), error)));
            }
        }
        result
    }
}

/// An object that is gone or has changed is no error: its event will wake the key.
pub(super) async fn delete(sender: Sender<'_>, path: &str, preconditions: Value) -> Result<(), kube::Error> {
    // By default a Job would leave its Pods behind.
    let options = json!({ "preconditions": preconditions, "propagationPolicy": "Background" });
    let request = Request::delete(path).header(CONTENT_TYPE, "application/json");
    match sender.send(request.body(options.to_string().into()).map_err(kube::Error::HttpError)?).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        result => result.map(drop),
    }
}
