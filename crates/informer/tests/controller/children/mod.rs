//! `ctx.apply` and `ctx.prune`, through an operator whose children are whatever the test has planned.

mod apply;
mod owners;
mod prune;
mod refusals;
mod seeded;

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersionKind;
use kube::{Api, Resource};
use kube_informer::{Action, Cluster, Context, Controller, Error, Informer};
use kube_informer_testkit::{Relay, Verb};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::{World, until, value};

pub(crate) fn widgets() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"))
}

/// Its spec has a keyed list, a set, an atomic map, a map of structs, and any other field.
pub(crate) fn widget_crd() -> Value {
    let text = json!({ "type": "string" });
    let part =
        json!({ "type": "object", "required": ["name"], "properties": { "name": text, "colour": text } });
    let slot = json!({ "type": "object", "properties": { "size": { "type": "integer" }, "mode": { "type": "string", "default": "a" } } });
    let spec = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {
        "parts": { "type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] },
        "tags": { "type": "array", "items": text, "x-kubernetes-list-type": "set" },
        "selector": { "type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic" },
        "slots": { "type": "object", "additionalProperties": slot },
    }});
    json!({ "metadata": { "name": "widgets.example.com" }, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": { "kind": "Widget", "plural": "widgets" },
        "versions": [{ "name": "v1", "served": true, "storage": true,
            "schema": { "openAPIV3Schema": { "type": "object", "properties": { "spec": spec } } } }],
    }})
}

fn deployment(name: &str, container: Value) -> Value {
    let (labels, mut whole) = (json!({ "app": name }), json!({ "name": "app", "image": "nginx" }));
    whole.as_object_mut().unwrap().extend(container.as_object().cloned().unwrap_or_default());
    let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [whole] } });
    json!({ "kind": "Deployment", "metadata": { "name": name }, "spec": { "selector": { "matchLabels": labels }, "template": template } })
}

fn secret(key: &str, texts: Value) -> Value {
    let (namespace, name) =
        key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    json!({ "kind": "Secret", "metadata": { "namespace": namespace, "name": name }, "stringData": texts })
}

/// What the test and its operator share.
#[derive(Default)]
struct Desk {
    plan: Vec<Value>,
    /// The label `v` of the owner in the last reconcile, and the errors of that.
    last: Option<(String, Vec<Error>)>,
}

/// The owner is the ConfigMap `default/app`.
struct Scene {
    world: World,
    relay: Relay,
    desk: Arc<Mutex<Desk>>,
    operator: Mutex<Option<JoinHandle<Result<(), Error>>>>,
}

type Step = Arc<
    dyn Fn(Context<ConfigMap>, Vec<Value>) -> futures::future::BoxFuture<'static, Vec<Error>> + Send + Sync,
>;

/// Applies the planned children of an informer's kind, and prunes the others.
fn step<T: Resource + Send + Sync + 'static>(kind: &'static str, informer: Informer<T>) -> Step {
    Arc::new(move |ctx, plan| {
        let informer = informer.clone();
        Box::pin(async move {
            let mut errors = Vec::new();
            for wanted in plan.iter().filter(|wanted| wanted["kind"] == kind) {
                errors.extend(ctx.apply(&informer, wanted).await.err());
            }
            errors.extend(ctx.prune(&informer).await.err());
            errors
        })
    })
}

fn all_kinds(cluster: &Cluster) -> Vec<Step> {
    vec![
        step("Deployment", cluster.informer::<Deployment>().start()),
        step("Service", cluster.informer::<Service>().start()),
        step("Secret", cluster.informer::<Secret>().start()),
        step("ClusterRole", cluster.informer::<ClusterRole>().start()),
        step("Widget", cluster.informer_with::<DynamicObject>(widgets()).optional().start()),
    ]
}

impl Scene {
    async fn new(world: World) -> Self {
        world.create("app", "0").await;
        Self {
            relay: world.server.relay().await.unwrap(),
            world,
            desk: Arc::default(),
            operator: Mutex::default(),
        }
    }

    async fn started(world: World) -> Self {
        let scene = Self::new(world).await;
        scene.restart(all_kinds).await;
        scene
    }

    async fn install_widgets(&self) {
        self.world.server.install_crd(&serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
    }

    async fn stop(&self) {
        let Some(running) = self.operator.lock().take() else { return };
        running.abort();
        drop(running.await);
    }

    async fn restart(&self, steps: impl FnOnce(&Cluster) -> Vec<Step>) {
        self.stop().await;
        let cluster = Cluster::from_config(self.relay.config()).unwrap().field_manager("operator");
        let owners = cluster.informer::<ConfigMap>().namespace("default").fields("metadata.name=app").start();
        let state = (self.desk.clone(), steps(&cluster));
        let runner =
            Controller::new(&owners).run_with(state, async |app: Arc<ConfigMap>, ctx, (desk, steps)| {
                let (plan, mut errors) = (desk.lock().plan.clone(), Vec::new());
                for step in steps {
                    errors.extend(step(ctx.clone(), plan.clone()).await);
                }
                desk.lock().last = Some((value(&*app), errors.clone()));
                errors.pop().map_or(Ok(Action::done()), Err)
            });
        *self.operator.lock() = Some(tokio::spawn(runner));
    }

    /// Gives the errors of a reconcile that begins after this call.
    async fn reconcile(&self) -> Vec<Error> {
        let round = fastrand::u64(..).to_string();
        self.world.set("app", &round).await;
        let errors =
            || self.desk.lock().last.clone().filter(|(seen, _)| *seen == round).map(|(_, errors)| errors);
        until(async || errors().is_some()).await;
        errors().unwrap()
    }

    async fn try_plan(&self, plan: &[Value]) -> Vec<Error> {
        self.desk.lock().plan = plan.to_vec();
        self.reconcile().await
    }

    /// It returns when the prunes are done too.
    async fn plan(&self, plan: &[Value]) {
        assert_eq!(self.try_plan(plan).await, []);
        assert_eq!(self.reconcile().await, []);
    }

    /// Those of the operator that are about one object, such as `Patch secrets`.
    fn requests(&self) -> Vec<String> {
        let requests = self.relay.requests().into_iter().filter(|request| {
            let is_by_name =
                request.query("fieldSelector").is_some() && request.resource() != Some("configmaps");
            request.resource().is_some()
                && (is_by_name || !matches!(request.verb(), Verb::List | Verb::Watch))
        });
        requests.map(|request| format!("{:?} {}", request.verb(), request.resource().unwrap())).collect()
    }

    async fn requests_during(&self, work: impl Future) -> Vec<String> {
        let before = self.requests().len();
        work.await;
        self.requests().split_off(before)
    }

    /// Neither a reconcile nor a restart makes a request.
    async fn expect_rest(&self, steps: impl FnOnce(&Cluster) -> Vec<Step>) {
        let again = async {
            assert_eq!(self.reconcile().await, []);
            self.restart(steps).await;
            assert_eq!(self.reconcile().await, []);
        };
        assert_eq!(self.requests_during(again).await, [""; 0]);
    }

    /// For `Kind name` or `Kind namespace/name`.
    fn api<'a>(&self, object: &'a str) -> (Api<DynamicObject>, &'a str) {
        let (kind, key) = object.split_once(' ').unwrap();
        let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
        let client = self.world.server.client();
        let resource = match kind {
            "Deployment" => ApiResource::erase::<Deployment>(&()),
            "ClusterRole" => return (Api::all_with(client, &ApiResource::erase::<ClusterRole>(&())), name),
            "Widget" => widgets(),
            _ => ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind)),
        };
        (Api::namespaced_with(client, namespace, &resource), name)
    }

    /// Null if it is missing.
    async fn get(&self, object: &str) -> Value {
        let (api, name) = self.api(object);
        json!(api.get_opt(name).await.unwrap())
    }

    async fn until_it_has(&self, object: &str, pointer: &str, expected: Value) {
        until(async || *self.get(object).await.pointer(pointer).unwrap_or(&Value::Null) == expected).await;
    }

    async fn create(&self, object: &str, mut content: Value) {
        let (api, name) = self.api(object);
        content["metadata"]["name"] = name.into();
        api.create(&Default::default(), &serde_json::from_value(content).unwrap()).await.unwrap();
    }

    /// As another manager.
    async fn edit(&self, object: &str, merge: Value) {
        let (api, name) = self.api(object);
        let as_person = PatchParams { field_manager: Some("person".into()), ..PatchParams::default() };
        api.patch(name, &as_person, &Patch::Merge(merge)).await.unwrap();
    }

    async fn delete(&self, object: &str) {
        let (api, name) = self.api(object);
        api.delete(name, &Default::default()).await.unwrap();
    }

    async fn owner_uid(&self) -> Value {
        self.get("ConfigMap app").await["metadata"]["uid"].clone()
    }
}
