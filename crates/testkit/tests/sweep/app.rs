//! A custom resource for the controllers under test, and the steps that they share.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, Config, CustomResource, CustomResourceExt, Resource, ResourceExt};
use kube_informer_testkit::{Sweep, SweepError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
pub(crate) struct AppSpec {
    pub(crate) version: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct AppStatus {
    pub(crate) note: String,
}

impl App {
    pub(crate) fn note(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.note)
    }

    /// A ConfigMap that holds the App's version. A name that ends in a dash is a stem for the server to add to.
    pub(crate) fn child(&self, name: &str) -> ConfigMap {
        let mut metadata = ObjectMeta {
            labels: Some([("app".into(), self.name_any())].into()),
            owner_references: self.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        *if name.ends_with('-') { &mut metadata.generate_name } else { &mut metadata.name } =
            Some(name.into());
        let data = Some([("version".into(), self.spec.version.clone())].into());
        ConfigMap { metadata, data, ..ConfigMap::default() }
    }

    /// The same, out of the garbage collector's reach, as something outside the cluster would be.
    pub(crate) fn unowned(&self, name: &str) -> ConfigMap {
        let mut map = self.child(name);
        map.metadata.owner_references = None;
        map
    }
}

pub(crate) fn apps(client: &Client) -> Api<App> {
    Api::default_namespaced(client.clone())
}

pub(crate) fn maps(client: &Client) -> Api<ConfigMap> {
    Api::default_namespaced(client.clone())
}

pub(crate) async fn apply(client: &Client, map: &ConfigMap) -> kube::Result<ConfigMap> {
    maps(client).patch(&map.name_any(), &PatchParams::apply("controller").force(), &Patch::Apply(map)).await
}

pub(crate) async fn remove(client: &Client, name: &str) -> kube::Result<()> {
    match maps(client).delete(name, &Default::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop),
    }
}

pub(crate) async fn set_note(client: &Client, app: &App, note: &str) -> kube::Result<App> {
    let patch = Patch::Merge(json!({"status": {"note": note}}));
    apps(client).patch_status(&app.name_any(), &Default::default(), &patch).await
}

pub(crate) async fn create(client: Client, version: &str) -> kube::Result<App> {
    apps(&client).create(&Default::default(), &App::new("web", AppSpec { version: version.into() })).await
}

pub(crate) async fn upgrade(client: Client) -> kube::Result<App> {
    apps(&client).patch("web", &Default::default(), &Patch::Merge(json!({"spec": {"version": "2"}}))).await
}

pub(crate) async fn delete(client: Client) -> kube::Result<()> {
    apps(&client).delete("web", &Default::default()).await.map(drop)
}

/// A sweep that begins by creating an App.
pub(crate) fn sweep<R: Debug>(
    controller: impl AsyncFn(Config) -> R + Send + Sync + 'static,
) -> Sweep<'static> {
    Sweep::new(controller).crd(App::crd()).step(async |client| create(client, "1").await)
}

/// The sweep must fail, and say all of these.
pub(crate) async fn fails(sweep: Sweep<'_>, words: &[&str]) -> SweepError {
    let error = sweep.run().await.expect_err("the sweep passed");
    println!("{error}");
    for words in words {
        assert!(error.to_string().contains(words), "it lacks {words:?}");
    }
    error
}
