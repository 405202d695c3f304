//! A custom resource with conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::World;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
pub(crate) struct AppSpec {
    /// The CRD allows any integer.
    #[schemars(with = "i64")]
    pub(crate) size: u8,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct AppStatus {
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub(crate) conditions: Vec<Condition>,
}

/// The Apps of a server, with all that it has of them.
pub(crate) struct Apps(pub(crate) Api<DynamicObject>);

impl Apps {
    pub(crate) async fn install(world: &World) -> Self {
        Self::install_with(world, |_| ()).await
    }

    /// The status keeps any field, and a condition's message has Kubernetes' limit. `edit` gets the CRD's version.
    pub(crate) async fn install_with(world: &World, edit: impl FnOnce(&mut Value)) -> Self {
        let open = |properties: Value| json!({ "type": "object", "properties": properties, "x-kubernetes-preserve-unknown-fields": true });
        let condition = open(json!({ "message": { "type": "string", "maxLength": 32768 } }));
        let mut crd = json!(App::crd());
        let version = &mut crd["spec"]["versions"][0];
        version["schema"]["openAPIV3Schema"]["properties"]["status"] =
            open(json!({ "conditions": { "type": "array", "items": condition } }));
        edit(version);
        world.server.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
        Self(Api::default_namespaced_with(world.server.client(), &ApiResource::erase::<App>(&())))
    }

    pub(crate) async fn create(&self, name: &str) {
        let app = serde_json::from_value(json!(App::new(name, AppSpec { size: 1 }))).unwrap();
        self.0.create(&Default::default(), &app).await.unwrap();
    }

    pub(crate) async fn resize(&self, name: &str, size: i32) {
        self.0
            .patch(name, &Default::default(), &Patch::Merge(json!({ "spec": { "size": size } })))
            .await
            .unwrap();
    }

    pub(crate) async fn set_status(&self, name: &str, status: Value) {
        self.0
            .patch_status(name, &Default::default(), &Patch::Merge(json!({ "status": status })))
            .await
            .unwrap();
    }

    pub(crate) async fn conditions(&self, name: &str) -> Value {
        self.0.get(name).await.unwrap().data["status"]["conditions"].clone()
    }
}
