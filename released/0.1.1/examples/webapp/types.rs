//! The custom resource. Its doc comments become the descriptions in the CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A web application: a Deployment, and a Service on its port 80.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced, status = "WebAppStatus")]
#[kube(printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WebAppSpec {
    /// The container's image.
    pub(crate) image: String,
    /// The number of Pods.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub(crate) replicas: i32,
    /// A Secret in the same namespace. Its keys become environment variables, and its change restarts the Pods.
    #[schemars(length(min = 1))]
    pub(crate) secret_name: Option<String>,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct WebAppStatus {
    #[serde(default)]
    pub(crate) conditions: Vec<Condition>,
}

/// One fact about the WebApp.
// k8s-openapi's `Condition` will do too, with its feature `schemars`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: String,
    pub(crate) observed_generation: Option<i64>,
}
