//! What one reconcile is given: its Instance, and ways to build that Instance's children.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use kube::Resource;
use kube::api::DynamicObject;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::cloud::Cloud;
use super::instance::{Instance, InstanceStatus};
use super::objects::{INSTANCE, Kind, Objects, name_of};

/// Each child has its Instance's name in this label.
pub(super) const LABEL: &str = "example.com/instance";
const FINALIZER: &str = "example.com/cleanup";

pub(super) struct Context {
    pub(super) mended: bool,
    /// From the cache, until `refresh` or a write replaces it.
    pub(super) instance: Instance,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) api: Objects,
    pub(super) cloud: Cloud,
    /// Lost in a crash.
    pub(super) memory: Arc<Mutex<HashMap<String, String>>>,
    /// What the cache of `KubeRs::caches` held when the reconcile began.
    pub(super) cached: Vec<Arc<DynamicObject>>,
}

impl Context {
    pub(super) fn deleting(&self) -> bool {
        self.instance.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn status(&self) -> InstanceStatus {
        self.instance.status.clone().unwrap_or_default()
    }

    /// Reads the Instance from the server, and says whether it still exists.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let live = self.api.get(INSTANCE, &self.name).await?;
        let Some(live) = live.filter(|live| live["metadata"]["uid"] == self.uid) else { return Ok(false) };
        self.instance = serde_json::from_value(live)?;
        Ok(true)
    }

    pub(super) async fn set_status(&mut self, status: Value) -> Result<()> {
        let written = self.api.update(INSTANCE, &json!(self.instance), json!({"status": status})).await?;
        self.instance = serde_json::from_value(written)?;
        Ok(())
    }

    pub(super) async fn set_ready(&mut self) -> Result<()> {
        self.set_status(json!({"phase": "Ready", "observedGeneration": self.instance.metadata.generation}))
            .await
    }

    pub(super) async fn add_finalizer(&mut self) -> Result<()> {
        let written = self.api.set_finalizer(INSTANCE, json!(self.instance), FINALIZER, true).await?;
        self.instance = serde_json::from_value(written)?;
        Ok(())
    }

    pub(super) async fn remove_finalizer(&self) -> Result<()> {
        self.api.set_finalizer(INSTANCE, json!(self.instance), FINALIZER, false).await.map(drop)
    }

    /// Gives the object a name, which is the Instance's and then the suffix, and the label.
    pub(super) fn unowned(&self, suffix: &str, mut object: Value) -> Value {
        object["metadata"]["name"] = format!("{}{suffix}", self.name).into();
        object["metadata"]["labels"][LABEL] = self.name.clone().into();
        object
    }

    /// The same, with the Instance as its controller.
    pub(super) fn owned(&self, suffix: &str, mut object: Value) -> Value {
        object["metadata"]["ownerReferences"] = json!([self.instance.controller_owner_ref(&())]);
        self.unowned(suffix, object)
    }

    /// Applies an owned child.
    pub(super) async fn apply(&self, kind: Kind, suffix: &str, object: Value) -> Result<Value> {
        self.api.apply(kind, self.owned(suffix, object)).await
    }

    /// Deletes the owned children of this kind, but for those with these suffixes.
    pub(super) async fn prune(&self, kind: Kind, keep: &[String]) -> Result<()> {
        for child in self.api.list(kind).await? {
            let owners = child["metadata"]["ownerReferences"].as_array();
            let owned = owners.is_some_and(|owners| owners.iter().any(|owner| owner["uid"] == self.uid));
            if owned && !keep.iter().any(|suffix| name_of(&child) == format!("{}{suffix}", self.name)) {
                self.api.delete(kind, &child).await?;
            }
        }
        Ok(())
    }

    pub(super) fn config(&self) -> Value {
        json!({"data": {"version": self.instance.spec.version}})
    }

    pub(super) fn pod(&self, image: &str) -> Value {
        json!({
            "metadata": {"labels": {LABEL: self.name}},
            "spec": {"containers": [{"name": "server", "image": image}]},
        })
    }

    /// A Deployment or a StatefulSet.
    pub(super) fn workload(&self) -> Value {
        let template = self.pod(&format!("server:{}", self.instance.spec.version));
        json!({"spec": {"replicas": 1, "selector": {"matchLabels": {LABEL: self.name}}, "template": template}})
    }

    pub(super) fn service(&self) -> Value {
        json!({"spec": {"selector": {LABEL: self.name}, "ports": [{"port": 80, "protocol": "TCP"}]}})
    }

    pub(super) fn ingress(&self) -> Value {
        let service = json!({"name": self.name, "port": {"number": 80}});
        json!({"spec": {"defaultBackend": {"service": service}}})
    }

    /// `-0`, `-1` and so on, for each replica.
    pub(super) fn ordinals(&self) -> Vec<String> {
        (0..self.instance.spec.replicas).map(|index| format!("-{index}")).collect()
    }
}

pub(super) fn claim(gibibytes: u32) -> Value {
    let resources = json!({"requests": {"storage": format!("{gibibytes}Gi")}});
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "disks", "resources": resources}})
}
