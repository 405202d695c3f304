//! The custom resource of all these operators, and the steps that their authors would write.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kube::api::Patch;
use kube::{Api, Client, CustomResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::objects::{Kind, Objects, SECRET, encode};

/// The name of the Instance that the steps make.
pub(super) const NAME: &str = "main";

/// Each operator reads only some of these fields.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Instance", namespaced, status = "InstanceStatus")]
#[serde(default)]
pub(super) struct InstanceSpec {
    pub(super) version: String,
    pub(super) replicas: u32,
    pub(super) gibibytes: u32,
    pub(super) cpu: String,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) ingress: bool,
    /// The name of a Secret that the user provides.
    pub(super) secret: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct InstanceStatus {
    pub(super) observed_generation: Option<i64>,
    pub(super) phase: Option<String>,
    /// What the cloud calls it.
    pub(super) id: Option<String>,
    pub(super) last_error: Option<String>,
    pub(super) heartbeat: Option<String>,
}

pub(super) fn instances(client: Client) -> Api<Instance> {
    Api::default_namespaced(client)
}

/// A step that creates the Instance, at version 1 and with these fields.
pub(super) fn create(spec: Value) -> impl AsyncFn(Client) -> Result<()> {
    async move |client| {
        let spec = InstanceSpec { version: "1".into(), ..serde_json::from_value(spec.clone())? };
        instances(client).create(&Default::default(), &Instance::new(NAME, spec)).await?;
        Ok(())
    }
}

/// A step that merges these fields into the spec.
pub(super) fn change(spec: Value) -> impl AsyncFn(Client) -> Result<()> {
    async move |client| {
        instances(client).patch(NAME, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(())
    }
}

pub(super) async fn upgrade(client: Client) -> Result<()> {
    change(json!({"version": "2"}))(client).await
}

pub(super) async fn delete(client: Client) -> Result<()> {
    instances(client).delete(NAME, &Default::default()).await?;
    Ok(())
}

/// A step that asserts that the operator has made this object.
pub(super) fn exists(kind: Kind, name: &'static str) -> impl AsyncFn(Client) -> Result<()> {
    async move |client| {
        ensure!(Objects::of_user(client).get(kind, name).await?.is_some(), "{name} is missing");
        Ok(())
    }
}

/// A step or setup that writes the user's Secret.
pub(super) fn user_secret(name: &'static str, value: &'static str) -> impl AsyncFn(Client) -> Result<()> {
    async move |client| {
        let secret = json!({"metadata": {"name": name}, "data": {"value": encode(value)}});
        Objects::of_user(client).apply(SECRET, secret).await?;
        Ok(())
    }
}
