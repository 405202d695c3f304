//! What is done about one object. After an error it is looked at again.

use std::sync::Arc;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Error, Result};
use serde_json::json;

use super::Shared;
use super::api::{Node, Type};
use super::graph::{CRDS, OwnerType};
use crate::json::items;
use crate::protection::{self, CLAIMS};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";

impl Shared {
    pub(super) async fn look_at(self: &Arc<Self>, node: &Node) -> Result<()> {
        let resource = node.of.id();
        if resource == CRDS {
            self.follow_definition(node).await?;
        }
        if !node.deleting {
            return self.collect_if_ownerless(node).await;
        }
        if resource == "namespaces" {
            self.empty_namespace(node).await?;
        }
        // One finalizer is dropped at a time. Its event brings the object here again.
        if node.waits_for(ORPHAN) {
            for dependent in self.list_dependents(node).await? {
                let others: Vec<_> = dependent.owners.iter().filter(|owner| owner.uid != node.uid).collect();
                self.api.set(&dependent, "ownerReferences", json!(others)).await?;
            }
            return self.drop_finalizer(node, ORPHAN).await;
        }
        if node.waits_for(FOREGROUND) && !self.is_blocked(node).await? {
            return self.drop_finalizer(node, FOREGROUND).await;
        }
        match protection::finalizer_of(&resource).filter(|finalizer| node.waits_for(finalizer)) {
            Some(finalizer) if !self.is_in_use(node).await? => self.drop_finalizer(node, finalizer).await,
            _ => Ok(()),
        }
    }

    async fn follow_definition(self: &Arc<Self>, definition: &Node) -> Result<()> {
        match self.api.definition(&definition.name).await? {
            Some(crd) => Type::of_definition(&crd).into_iter().for_each(|served| self.follow(served)),
            None => self.unfollow(&definition.name),
        }
        Ok(())
    }

    /// Deletes a dependent if none of its owners stays, and else drops its references to the others.
    async fn collect_if_ownerless(&self, node: &Node) -> Result<()> {
        let (mut staying, mut is_awaited) = (Vec::new(), false);
        for owner in &node.owners {
            let of = self.graph.lock().type_of(owner);
            let found = match of {
                OwnerType::Served(of) if of.namespaced && node.namespace.is_empty() => return Ok(()),
                OwnerType::Served(of) => self.api.find(&of, &node.namespace, &owner.name).await?,
                OwnerType::Removed(name) if self.api.definition(&name).await?.is_none() => None,
                // The first list of its type brings the dependent here again.
                OwnerType::Removed(_) | OwnerType::Unknown => return Ok(()),
            };
            match found.filter(|found| found.uid == owner.uid) {
                Some(found) if found.waits_for(FOREGROUND) => is_awaited = true,
                Some(_) => staying.push(owner),
                None => {}
            }
        }
        if staying.len() == node.owners.len() {
            return Ok(());
        }
        if !staying.is_empty() {
            return self.api.set(node, "ownerReferences", json!(staying)).await;
        }
        let below = if is_awaited { self.graph.lock().dependents_of(&node.uid) } else { Vec::new() };
        // Objects that own each other would wait for each other for ever.
        if below.iter().any(|dependent| dependent.waits_for(FOREGROUND)) && node.owners.iter().any(blocks) {
            let loose = |owner: &OwnerReference| OwnerReference {
                block_owner_deletion: Some(false),
                ..owner.clone()
            };
            return self
                .api
                .set(node, "ownerReferences", node.owners.iter().map(|it| json!(loose(it))).collect())
                .await;
        }
        let has = |finalizer: &str| node.finalizers.iter().any(|name| name == finalizer);
        let unawaited = if has(ORPHAN) { "Orphan" } else { "Background" };
        let policy = if !below.is_empty() || has(FOREGROUND) { "Foreground" } else { unawaited };
        let options = json!({"propagationPolicy": policy, "preconditions": node.preconditions()});
        self.api.write(Method::DELETE, &node.path(), &options).await
    }

    async fn is_blocked(&self, owner: &Node) -> Result<bool> {
        let is_blocking =
            |dependent: &Node| dependent.owners.iter().any(|it| it.uid == owner.uid && blocks(it));
        let seen = self.graph.lock().dependents_of(&owner.uid);
        if seen.iter().any(|dependent| is_blocking(dependent)) {
            return Ok(true);
        }
        Ok(self.list_dependents(owner).await?.iter().any(is_blocking))
    }

    async fn is_in_use(&self, storage: &Node) -> Result<bool> {
        if storage.of.plural != CLAIMS {
            return Ok(protection::is_bound(&self.api.get(&storage.path()).await?));
        }
        let pods = self.api.get(&format!("/api/v1/namespaces/{}/pods", storage.namespace)).await?;
        Ok(items(&pods["items"]).iter().any(|pod| protection::uses_claim(pod, &storage.name)))
    }

    /// Deletes what is in a namespace, and lets it go once that has gone.
    async fn empty_namespace(&self, namespace: &Node) -> Result<()> {
        // No kubelet would end a Pod's grace period.
        let at_once = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        let contents = self.list_all(&namespace.name).await?;
        // One delete may be refused until another is done.
        let mut all_deleted: Result<()> = Ok(());
        for node in contents.iter().filter(|node| !node.deleting || node.of.kind == "Pod") {
            all_deleted = all_deleted.and(self.api.write(Method::DELETE, &node.path(), &at_once).await);
        }
        all_deleted?;
        if contents.iter().any(|node| !node.deleting) {
            self.graph.lock().look_again(namespace);
        }
        if !contents.is_empty() {
            return Ok(());
        }
        let mut whole = self.api.get(&namespace.path()).await?;
        let finalizers = whole["spec"].get_mut("finalizers").and_then(|list| list.as_array_mut());
        let Some(finalizers) = finalizers.filter(|list| list.contains(&json!("kubernetes"))) else {
            return Ok(());
        };
        finalizers.retain(|finalizer| finalizer != "kubernetes");
        if whole["metadata"]["uid"] != namespace.uid {
            return Ok(());
        }
        self.api.write(Method::PUT, &format!("{}/finalize", namespace.path()), &whole).await
    }

    async fn list_dependents(&self, owner: &Node) -> Result<Vec<Node>> {
        let mut all = self.list_all(&owner.namespace).await?;
        all.retain(|node| node.of.id() != "events" && node.owners.iter().any(|it| it.uid == owner.uid));
        Ok(all)
    }

    /// What the server has now in one namespace, or anywhere if that is empty.
    async fn list_all(&self, namespace: &str) -> Result<Vec<Node>> {
        let mut types = self.graph.lock().types();
        types.retain(|of| of.namespaced || namespace.is_empty());
        let mut all = Vec::new();
        for list in futures::future::join_all(types.iter().map(|of| self.api.list(of, namespace))).await {
            match list {
                // Its definition is going, or no longer serves it.
                Err(Error::Api(status)) if status.code == 404 => {}
                list => all.extend(list?.0),
            }
        }
        Ok(all)
    }

    async fn drop_finalizer(&self, node: &Node, finalizer: &str) -> Result<()> {
        let others: Vec<_> = node.finalizers.iter().filter(|name| *name != finalizer).collect();
        self.api.set(node, "finalizers", json!(others)).await
    }
}

fn blocks(owner: &OwnerReference) -> bool {
    owner.block_owner_deletion == Some(true)
}
