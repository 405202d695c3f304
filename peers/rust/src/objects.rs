//! The types that both contenders decode into.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta};
use kube::{CustomResource, Resource};
use serde::{Deserialize, Serialize};

pub(crate) trait Subject: Resource + Send + Sync + 'static {
    /// What the index goes by.
    fn node(&self) -> &str;
    /// What the subscriber reads.
    fn state(&self) -> &str;
}

impl Subject for Pod {
    fn node(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
    }

    fn state(&self) -> &str {
        self.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
    }
}

/// The type of an untyped Pod.
pub(crate) fn pod_resource() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

impl Subject for DynamicObject {
    fn node(&self) -> &str {
        self.data["spec"]["nodeName"].as_str().unwrap_or_default()
    }

    fn state(&self) -> &str {
        self.data["status"]["phase"].as_str().unwrap_or_default()
    }
}

/// Metadata names neither a node nor a phase.
impl Subject for PartialObjectMeta<Pod> {
    fn node(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn state(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub(crate) struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
    status: SlimStatus,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimSpec {
    node_name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct SlimStatus {
    phase: String,
}

impl Subject for SlimPod {
    fn node(&self) -> &str {
        &self.spec.node_name
    }

    fn state(&self) -> &str {
        &self.status.phase
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, CustomResource)]
#[kube(group = "bench.example.com", version = "v1", kind = "App", namespaced, schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub(crate) struct AppSpec {
    image: String,
    replicas: u32,
    zone: String,
    paused: bool,
    hosts: Vec<String>,
    env: Vec<Variable>,
    ports: Vec<Port>,
    resources: BTreeMap<String, BTreeMap<String, String>>,
    rollout: Rollout,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Port {
    name: String,
    port: u16,
    protocol: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    strategy: String,
    max_surge: u32,
    steps: Vec<u32>,
}

impl Subject for App {
    fn node(&self) -> &str {
        &self.spec.zone
    }

    fn state(&self) -> &str {
        &self.spec.image
    }
}
