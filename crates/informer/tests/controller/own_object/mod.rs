//! What a reconcile writes about its own object: finalizers, conditions and Events.

mod conditions;
mod events;
mod finalizers;
mod many_writers;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, CustomResource, CustomResourceExt, Resource};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Source};
use kube_informer_testkit::{Relay, Verb};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{Journal, World, patch, soon};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
struct AppSpec {
    size: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct AppStatus {
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    conditions: Vec<Condition>,
}

/// The Apps of a server, with all that it has of them.
struct Apps(Api<DynamicObject>);

impl Apps {
    async fn install(world: &World) -> Self {
        Self::install_with(world, |_| ()).await
    }

    /// The status keeps any field, and a condition's message has Kubernetes' limit. `edit` gets the CRD's version.
    async fn install_with(world: &World, edit: impl FnOnce(&mut Value)) -> Self {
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

    async fn create(&self, name: &str) {
        let app = serde_json::from_value(json!(App::new(name, AppSpec { size: 1 }))).unwrap();
        self.0.create(&Default::default(), &app).await.unwrap();
    }

    async fn resize(&self, name: &str, size: i32) {
        self.0
            .patch(name, &Default::default(), &Patch::Merge(json!({ "spec": { "size": size } })))
            .await
            .unwrap();
    }

    async fn set_status(&self, name: &str, status: Value) {
        self.0
            .patch_status(name, &Default::default(), &Patch::Merge(json!({ "status": status })))
            .await
            .unwrap();
    }

    async fn conditions(&self, name: &str) -> Value {
        self.0.get(name).await.unwrap().data["status"]["conditions"].clone()
    }
}

/// A relay, and a cluster behind it.
async fn relayed(world: &World) -> (Relay, Cluster) {
    let relay = world.server.relay().await.unwrap();
    let cluster = Cluster::from_config(relay.config()).unwrap();
    (relay, cluster)
}

fn count(relay: &Relay, verb: Verb) -> usize {
    relay.requests().iter().filter(|request| request.verb() == verb).count()
}

/// The context of each reconcile, which stays under way for good.
fn reconciles<K: Resource + Send + Sync + 'static>(
    controller: Controller<K>,
) -> mpsc::UnboundedReceiver<Context<K>> {
    let (lend, lent) = mpsc::unbounded_channel();
    tokio::spawn(controller.run(async move |_, ctx| {
        lend.send(ctx).ok();
        std::future::pending::<()>().await;
        Ok(Action::done())
    }));
    lent
}

/// The context of a first reconcile. Its object stays as it was then.
async fn reconcile_of<K: Resource + Send + Sync + 'static>(informer: Informer<K>) -> Context<K> {
    soon(reconciles(Controller::new(&informer)).recv()).await.unwrap()
}

async fn the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation(world: World) {
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    world.create("a", "1").await;
    let of_apps = Journal::of(Controller::new(
        Source::new(&world.cluster.informer::<App>().lazy().start()).generation_changed(),
    ));
    let of_maps = Journal::of(Controller::new(Source::new(&world.informers().0).generation_changed()));
    of_apps.expect(&["a="]).await;
    of_maps.expect(&["a=1"]).await;
    patch(&apps.0, "a", json!({ "labels": { "v": "2" } })).await;
    world.set("a", "2").await;
    of_maps.expect(&["a=2"]).await;
    of_apps.expect_silence().await;
    apps.resize("a", 2).await;
    of_apps.expect(&["a=2"]).await;
}

on_both_servers!(the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation);
