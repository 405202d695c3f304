// The set-up that the examples in doc comments include. The crate's front page describes it to their readers.
//
// Each example compiles a copy of this file, so keep it small.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service};
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DynamicObject, Patch};
use kube::core::{PartialObjectMeta, Selector};
use kube_informer::*;
use kube_informer_testkit::{Fault, Server};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

const OBJECTS: &str = r#"[
    {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [], "nodeName": "node-1"},
     "metadata": {"namespace": "default", "name": "web-0", "labels": {"app": "web"},
        "managedFields": [{"manager": "kubelet", "operation": "Update"}],
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}]}},
    {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [], "nodeName": "node-2"},
     "metadata": {"namespace": "default", "name": "web-1", "labels": {"app": "web"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}]}},
    {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [], "nodeName": "node-1"},
     "metadata": {"namespace": "shop", "name": "db-0", "labels": {"app": "db"}}},
    {"apiVersion": "apps/v1", "kind": "ReplicaSet", "spec": {"replicas": 2, "selector": {}},
     "metadata": {"namespace": "default", "name": "web", "uid": "1", "generation": 1}},
    {"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "default", "name": "web"}},
    {"apiVersion": "v1", "kind": "ConfigMap", "data": {"mode": "fast"},
     "metadata": {"namespace": "default", "name": "settings"}},
    {"apiVersion": "v1", "kind": "Secret", "data": {"password": "c2VzYW1l"},
     "metadata": {"namespace": "default", "name": "db"}}
]"#;

/// What an example can take. Both informers have synced.
struct Scene {
    server: Arc<Server>,
    cluster: Cluster,
    pods: Informer<Pod>,
    maps: Informer<ConfigMap>,
    api: Api<ConfigMap>,
}

/// Runs an example against a server of its own. One that hangs fails.
fn run(example: impl AsyncFnOnce(Scene) -> anyhow::Result<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let server = Arc::new(runtime.block_on(Server::embedded()).unwrap());
    for object in serde_json::from_str::<Vec<Value>>(OBJECTS).unwrap() {
        server.load(&object).unwrap();
    }
    let _inside = runtime.enter();
    let cluster = Cluster::from_config(server.config()).unwrap();
    let (pods, maps) = (cluster.informer().start(), cluster.informer().start());
    let api = Api::default_namespaced(server.client());
    let scene = Scene { server: server.clone(), cluster, pods, maps, api };
    let work = async {
        scene.pods.synced().await?;
        scene.maps.synced().await?;
        example(scene).await
    };
    let ended = runtime.block_on(tokio::time::timeout(Duration::from_secs(20), work.boxed_local()));
    ended.expect("the example hangs").unwrap();
}

/// Runs an example while the first reconcile of the Service `default/web` is under way, with its context.
fn in_reconcile(example: impl AsyncFnOnce(Context<Service>, Scene) -> anyhow::Result<()>) {
    run(async |scene| {
        let (lend, mut lent) = mpsc::unbounded_channel();
        let controller = Controller::new(&scene.cluster.informer::<Service>().start());
        tokio::spawn(controller.run(async move |_, ctx| {
            lend.send(ctx)?;
            std::future::pending().await
        }));
        example(lent.recv().await.expect("the controller has ended"), scene).await
    });
}

/// An empty ConfigMap in `default`.
fn map(name: &str) -> ConfigMap {
    let mut map = ConfigMap::default();
    (map.metadata.namespace, map.metadata.name) = (Some("default".into()), Some(name.into()));
    map
}

/// A reconcile function with nothing to do.
async fn reconcile<K>(_: Key, _: Context<K>, (): ()) -> kube::Result<Action> {
    Ok(Action::done())
}

/// Runs a controller in the background, and notes each reconcile.
fn record<K: kube::Resource + Send + Sync + 'static>(controller: Controller<K>) -> Reconciled {
    let (note, notes) = mpsc::unbounded_channel();
    tokio::spawn(controller.run(async move |key, ctx| {
        note.send((key, ctx.woken_by().to_string()))?;
        Ok(Action::done())
    }));
    Reconciled(notes)
}

struct Reconciled(mpsc::UnboundedReceiver<(Key, String)>);

impl Reconciled {
    /// The key of the next reconcile.
    async fn next(&mut self) -> Key {
        self.woken_by("").await
    }

    /// The key of the next reconcile that has these words in its cause.
    async fn woken_by(&mut self, words: &str) -> Key {
        loop {
            let (key, why) = self.0.recv().await.expect("the controller has ended");
            if why.contains(words) {
                return key;
            }
        }
    }
}

/// An example's function adds a permit for each call.
static CALLS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(0);

/// A reconcile function that never ends.
async fn hang<K>(_: Key, _: Context<K>) -> Result<Action, ReconcileError> {
    CALLS.add_permits(1);
    std::future::pending().await
}

/// Shows that something does not happen. A busy machine can make this miss a fault, but never report one.
async fn stays_pending(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}
