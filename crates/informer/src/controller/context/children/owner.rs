//! Whose an object is.
//!
//! A child names its owner by a controller reference. One that cannot have a reference is *remote*, and names it by a label.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::{Context, hash};
use crate::informer::{Cache, Receipt};
use crate::key::Key;
use crate::table::Head;

/// The label with the owner's uid, and the annotation with its resource and key. It can never change.
pub(super) const OWNER: &str = "kube-informer/owner";

/// The object of a reconcile.
pub(super) struct Owner<'a> {
    pub(super) key: &'a Key,
    pub(super) uid: &'a str,
    pub(super) meta: &'a ObjectMeta,
    primary: &'a Arc<dyn Cache>,
}

/// The uid of the owner that an object names. Others copy labels, so to delete by one takes a [receipt](Owner::hash_with) too.
pub(super) fn owner_uid(head: &Head<'_>) -> SmallVec<[String; 1]> {
    let controller = head.owners().find(|owner| owner.controller == Some(true));
    controller.map(|owner| owner.uid).or_else(|| head.label(OWNER)).map(str::to_owned).into_iter().collect()
}

impl<K: Resource> Context<K> {
    pub(super) fn owner(&self) -> Option<Owner<'_>> {
        let meta = self.object.as_ref()?.meta();
        Some(Owner {
            key: &self.call.key,
            uid: meta.uid.as_deref()?,
            meta,
            primary: &self.call.services.primary,
        })
    }
}

impl Owner<'_> {
    pub(super) fn is_remote(&self, child: &Key) -> bool {
        self.key.namespace().is_some_and(|own| child.namespace() != Some(own))
    }

    /// What a child's receipt says of its owner.
    pub(super) fn hash_with(&self, child: &Key) -> u64 {
        hash(&[self.uid, child.as_str()])
    }

    /// Such as `webapps.example.com default/web`.
    pub(super) fn name(&self) -> String {
        format!("{} {}", self.primary.scope().resource, self.key)
    }

    pub(super) fn reference(&self) -> Value {
        let scope = self.primary.scope();
        json!({
            "apiVersion": scope.api_version, "kind": scope.kind, "name": self.key.name(), "uid": self.uid,
            "controller": true, "blockOwnerDeletion": true,
        })
    }

    /// Whether a cached object is plainly its child. If not, only the server's whole object can tell.
    pub(super) fn is_named_by(&self, head: &Head<'_>) -> bool {
        match head.owners().find(|owner| owner.controller == Some(true)) {
            Some(controller) => controller.uid == self.uid,
            None => head.label(OWNER) == Some(self.uid),
        }
    }

    /// Whether it may write to this object, or else what a person can do about that.
    ///
    /// It takes over from an earlier owner of its own name, as after a restore from a backup. It also takes back a child from which
    /// someone has removed the reference or the label.
    pub(super) fn may_write(&self, object: &Value, resource: &str, key: &Key) -> Result<(), String> {
        let (meta, scope) = (&object["metadata"], self.primary.scope());
        let mut references = meta["ownerReferences"].as_array().into_iter().flatten();
        if let Some(controller) = references.find(|owner| owner["controller"] == true) {
            let text = |field: &str| controller[field].as_str().unwrap_or_default();
            let group = text("apiVersion").split_once('/').map_or("", |(group, _)| group);
            let has_our_name =
                (group, text("kind"), text("name")) == (&scope.group, &scope.kind, self.key.name());
            if has_our_name && !self.is_remote(key) {
                return Ok(());
            }
            let other = format!("{} {}", text("kind"), text("name"));
            let adopt = self.how_to_adopt(resource, key);
            return Err(format!(
                "belongs to {}. To adopt it, remove that owner reference, and run `{adopt}`",
                other.escape_debug()
            ));
        }
        let has_our_receipt = Receipt::on(object).is_some_and(|receipt| receipt.owner == self.hash_with(key));
        if has_our_receipt || meta["labels"][OWNER] == self.uid || meta["annotations"][OWNER] == self.name() {
            return Ok(());
        }
        let other = meta["annotations"][OWNER].as_str().unwrap_or("someone else").escape_debug();
        Err(format!("belongs to {other}. To adopt it, run `{}`", self.how_to_adopt(resource, key)))
    }

    fn how_to_adopt(&self, resource: &str, key: &Key) -> String {
        let namespace = key.namespace().map(|name| format!(" --namespace {name}")).unwrap_or_default();
        // Some kinds allow any character in a name.
        let is_plain = key.name().chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
        let name = if is_plain { key.name() } else { "NAME" };
        format!("kubectl label --overwrite {resource} {name}{namespace} {OWNER}={}", self.uid)
    }
}
