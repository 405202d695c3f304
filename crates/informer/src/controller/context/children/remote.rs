//! Does the garbage collector's work for remote children, which cannot have an owner reference.
//!
//! Before such a child is made, its owner gets a finalizer whose name says where to look: `RESOURCE.children.kube-informer/NAMESPACE`.
//! So the cleanup needs neither the reconcile nor an informer, and works after any restart. Like the collector's, it comes when the
//! owner has no other finalizer left.
//!
//! The operator's rights in a namespace go with that namespace. So a refusal holds the owner only while a child may be left.

use std::sync::atomic::Ordering;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, ObjectMeta};
use kube::Resource;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use kube::core::GroupVersionKind;
use serde_json::json;

use super::Context;
use super::owner::{OWNER, Owner, owner_uid};
use super::prune::delete;
use crate::controller::context::Call;
use crate::error::{Error, ErrorKind, of_write};
use crate::informer::{Informer, RECEIPT, Receipt};
use crate::key::Key;
use crate::reflector::escape_name;
use crate::table::Head;

/// Finalizers are stored on users' objects, so neither of these can ever change.
const BETWEEN: &str = ".children.kube-informer/";
/// No namespace has a dot in its name.
const EVERYWHERE: &str = "all.namespaces";

impl<K: Resource + Send + Sync> Context<K> {
    pub(super) async fn add_finalizer_for<T>(
        &self,
        owner: &Owner<'_>,
        informer: &Informer<T>,
        child: &Key,
    ) -> Result<(), Error>
    where
        T: Resource + Send + Sync + 'static,
    {
        // The cleanup may list only where the informer does.
        let watches_all = informer.cache().health().watch(None, |_| ()).is_some();
        let (resource, place) = (&informer.scope().resource, child.namespace().filter(|_| !watches_all));
        let name = format!("{resource}{BETWEEN}{}", place.unwrap_or(EVERYWHERE));
        let mut added = self.call.children.finalizers.lock().await;
        if !added.contains(&name) {
            let adding = self.ensure_finalizer(&name).await;
            if !adding
                .map_err(|error| of_write(&format!("add the finalizer {name} to {}", owner.name()), error))?
            {
                let text = format!("cannot apply {resource} {child}: its owner is being deleted");
                if !self.call.is_in_cleanup.load(Ordering::Relaxed) {
                    return Err(Error::terminating(text));
                }
                let why = "and can no longer get the finalizer that would clean up after it. Create it with the client";
                return Err(Error::new(ErrorKind::Invalid, format!("{text}, {why}")));
            }
            added.insert(name);
        }
        Ok(())
    }

    /// Cleans up, if it is time for that. Says whether nothing is left of the object to reconcile.
    pub(in crate::controller) async fn release_remote_children(&self) -> Result<bool, Error> {
        let Some(owner) = self.owner().filter(|owner| owner.meta.deletion_timestamp.is_some()) else {
            return Ok(false);
        };
        let failed = |error| of_write(&format!("clean up the children of {}", owner.name()), error);
        let finalizers = self.finalizers().await.map_err(failed)?;
        let (ours, others): (Vec<&str>, Vec<&str>) =
            finalizers.iter().map(String::as_str).partition(|name| name.contains(BETWEEN));
        if ours.is_empty() {
            return Ok(false);
        }
        let is_orphaning = others.contains(&"orphan")
            || self.call.services.followers.is_orphaning(&self.call.key, owner.uid).await;
        let is_last = others.iter().all(|name| matches!(*name, "orphan" | "foregroundDeletion"));
        if !(is_last || is_orphaning) {
            return Ok(false);
        }
        // Each goes by itself: it may be another operator's, whose rights we lack.
        let mut result = Ok(is_last);
        for name in ours {
            let release = async {
                if let Some((resource, place)) = name.split_once(BETWEEN).filter(|_| !is_orphaning) {
                    let namespace = Some(place).filter(|place| *place != EVERYWHERE);
                    match (delete_all(&self.call, resource, namespace, &owner).await, namespace) {
                        (Err(error), Some(namespace)) if is_forbidden(&error) => {
                            let are_gone = self.shows_no_child(resource, namespace, &owner)
                                || is_deleted(&self.client(), namespace).await;
                            if !are_gone {
                                return Err(error);
                            }
                        }
                        (result, _) => result?,
                    }
                }
                self.remove_finalizer(name).await
            };
            if let Err(error) = release.await {
                result = Err(of_write(&format!("do the cleanup that the finalizer {name} waits for"), error));
            }
        }
        result
    }

    /// By the informers, whose watches outlast the rights and so see the children go. Every child is applied through one of them.
    fn shows_no_child(&self, resource: &str, namespace: &str, owner: &Owner<'_>) -> bool {
        let mut caches = self.call.services.informers.all();
        caches.retain(|cache| {
            cache.scope().resource == resource && cache.health().watch(Some(namespace), |_| ()).is_some()
        });
        !caches.is_empty()
            && caches.iter().all(|cache| {
                // A transform may hide the label.
                !cache.has_transform()
                    && cache.health().is_current(Some(namespace), self.call.term_began)
                    && !cache.has_labelled(namespace, OWNER, owner.uid)
            })
    }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

/// Whether the server says that a namespace is gone or terminating. All that is in it is then deleted without us.
async fn is_deleted(client: &kube::Client, namespace: &str) -> bool {
    let found = Api::<Namespace>::all(client.clone()).get_metadata_opt(namespace).await;
    found.is_ok_and(|found| found.is_none_or(|it| it.metadata.deletion_timestamp.is_some()))
}

/// In whichever version of the resource is served by now. If none is, its CRD has gone, and its objects with it.
async fn delete_all(
    call: &Call,
    resource: &str,
    namespace: Option<&str>,
    owner: &Owner<'_>,
) -> Result<(), kube::Error> {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let client = &call.client();
    for version in versions(client, group).await? {
        let kind = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, &version, ""), plural);
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
            None => Api::all_with(client.clone(), &kind),
        };
        let children =
            match api.list_metadata(&ListParams::default().labels(&format!("{OWNER}={}", owner.uid))).await {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                result => result?,
            };
        let is_ours = |meta: &ObjectMeta| {
            let key = Key::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default());
            let receipt = meta.annotations.as_ref().and_then(|all| Receipt::parse(all.get(RECEIPT)?));
            receipt.is_some_and(|it| it.owner == owner.hash_with(&key))
                && owner_uid(&Head::Decoded(meta)).first().map(String::as_str) == Some(owner.uid)
                && meta.deletion_timestamp.is_none()
        };
        for meta in children.into_iter().map(|child| child.metadata).filter(is_ours) {
            let name = escape_name(meta.name.as_deref().unwrap_or_default());
            let path = format!("{}/{name}", DynamicObject::url_path(&kind, meta.namespace.as_deref()));
            match (delete(call.sender(), &path, json!({ "uid": meta.uid })).await, &meta.namespace) {
                (Err(error), Some(namespace))
                    if is_forbidden(&error) && is_deleted(client, namespace).await => {}
                (result, _) => result?,
            }
        }
        break;
    }
    Ok(())
}

async fn versions(client: &kube::Client, group: &str) -> Result<Vec<String>, kube::Error> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let request =
        http::Request::get(format!("/apis/{group}")).body(Vec::new()).map_err(kube::Error::HttpError)?;
    match client.request::<APIGroup>(request).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        result => Ok(result?.versions.into_iter().map(|served| served.version).collect()),
    }
}
