//! Reads and writes of any kind, as JSON, so that the operators share one instance of kube's generic code.

use anyhow::Result;
use base64::prelude::*;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions,
};
use kube::{Api, Client};
use serde_json::{Value, json};

/// A group, at version v1, and a kind.
#[derive(Clone, Copy)]
pub(super) struct Kind(&'static str, &'static str);

pub(super) const ACCOUNT: Kind = Kind("", "ServiceAccount");
pub(super) const CLAIM: Kind = Kind("", "PersistentVolumeClaim");
pub(super) const CONFIG_MAP: Kind = Kind("", "ConfigMap");
pub(super) const DEPLOYMENT: Kind = Kind("apps", "Deployment");
pub(super) const INGRESS: Kind = Kind("networking.k8s.io", "Ingress");
pub(super) const INSTANCE: Kind = Kind("example.com", "Instance");
pub(super) const JOB: Kind = Kind("batch", "Job");
pub(super) const POD: Kind = Kind("", "Pod");
pub(super) const SECRET: Kind = Kind("", "Secret");
pub(super) const SERVICE: Kind = Kind("", "Service");
pub(super) const STATEFUL_SET: Kind = Kind("apps", "StatefulSet");

impl Kind {
    pub(super) fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.0, "v1", self.1))
    }

    fn typed(self, mut object: Value) -> Value {
        object["apiVersion"] = self.resource().api_version.into();
        object["kind"] = self.1.into();
        object
    }
}

/// The objects of one namespace. Every read goes to the server.
#[derive(Clone)]
pub(super) struct Objects {
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) field_manager: String,
}

impl Objects {
    pub(super) fn of_user(client: Client) -> Self {
        Self { namespace: client.default_namespace().into(), client, field_manager: "user".into() }
    }

    pub(super) fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource())
    }

    pub(super) async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        Ok(self.api(kind).get_opt(name).await?.map(|object| json!(object)))
    }

    pub(super) async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        Ok(self.api(kind).list(&Default::default()).await?.iter().map(|object| json!(object)).collect())
    }

    pub(super) async fn create(&self, kind: Kind, object: Value) -> Result<Value> {
        let object = serde_json::from_value(kind.typed(object))?;
        Ok(json!(self.api(kind).create(&Default::default(), &object).await?))
    }

    pub(super) async fn apply(&self, kind: Kind, object: Value) -> Result<Value> {
        let (object, params) = (kind.typed(object), PatchParams::apply(&self.field_manager).force());
        Ok(json!(self.api(kind).patch(name_of(&object), &params, &Patch::Apply(&object)).await?))
    }

    /// Merges a patch into the object, unless that has changed since it was read.
    pub(super) async fn update(&self, kind: Kind, object: &Value, mut patch: Value) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let (api, name, params) = (self.api(kind), name_of(object), PatchParams::default());
        Ok(json!(match patch.get("status") {
            Some(_) => api.patch_status(name, &params, &Patch::Merge(&patch)).await?,
            None => api.patch(name, &params, &Patch::Merge(&patch)).await?,
        }))
    }

    /// Adds or removes a finalizer, if need be.
    pub(super) async fn set_finalizer(
        &self,
        kind: Kind,
        object: Value,
        name: &str,
        on: bool,
    ) -> Result<Value> {
        let mut names = object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        if names.contains(&name.into()) == on {
            return Ok(object);
        }
        names.retain(|other| other != name);
        names.extend(on.then(|| name.into()));
        self.update(kind, &object, json!({"metadata": {"finalizers": names}})).await
    }

    /// Deletes whatever has this name, and says whether there was anything.
    pub(super) async fn delete_named(&self, kind: Kind, name: &str) -> Result<bool> {
        self.delete(kind, &json!({"metadata": {"name": name}})).await
    }

    /// Deletes this very object, and says whether it was still there.
    pub(super) async fn delete(&self, kind: Kind, object: &Value) -> Result<bool> {
        let uid = object["metadata"]["uid"].as_str().map(String::from);
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        match self.api(kind).delete(name_of(object), &params).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A value for a Secret's `data`.
pub(super) fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub(super) fn random_word() -> String {
    std::iter::repeat_with(fastrand::lowercase).take(12).collect()
}
