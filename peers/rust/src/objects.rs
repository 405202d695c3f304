//! The types that both contenders decode into.

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use serde::Deserialize;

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
