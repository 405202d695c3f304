//! An object's `Drop` may call the library.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{ObjectMeta, Resource};
use kube_informer::{Cluster, Informer};
use kube_informer_testkit::Server;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::support::{Maps, cluster, soon, until, without_deadlock};

/// Runs a function when it is dropped.
#[derive(Default)]
struct OnDrop(Option<Arc<dyn Fn() + Send + Sync>>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|function| function());
    }
}

#[derive(Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
struct Map {
    metadata: ObjectMeta,
    #[serde(skip)]
    on_drop: OnDrop,
}

async fn subscribe_in_drop(server: Server) {
    let maps = Maps::in_new_namespace(&server, "drops").await;
    let (slot, drops) = (Arc::new(Mutex::new(None::<Informer<Map>>)), Arc::new(AtomicUsize::new(0)));
    let (informer, counted) = (slot.clone(), drops.clone());
    let subscribe: Arc<dyn Fn() + Send + Sync> = Arc::new(move || {
        let informer = informer.lock().clone();
        drop(informer.map(|informer| informer.subscribe()));
        counted.fetch_add(1, SeqCst);
    });
    let builder = cluster(&server).informer::<Map>().namespace("drops").labels("v");
    let informer = builder.transform(move |map| map.on_drop = OnDrop(Some(subscribe.clone()))).start();
    *slot.lock() = Some(informer.clone());
    soon(informer.synced()).await.unwrap();

    // Since nobody reads it, it alone holds each state that the next one replaces.
    let _unread = informer.subscribe();
    maps.create("a", "1").await;
    maps.set("a", "2").await;
    maps.delete("a").await;
    until(|| drops.load(SeqCst) == 3).await;
    slot.lock().take();
}

#[test]
fn an_objects_drop_may_subscribe() {
    without_deadlock(async || subscribe_in_drop(Server::embedded().await.unwrap()).await);
}

#[test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
fn an_objects_drop_may_subscribe_on_a_real_server() {
    without_deadlock(async || subscribe_in_drop(Server::real().await.unwrap()).await);
}

/// Its dynamic type starts an informer whenever it is asked for its kind.
#[derive(Deserialize)]
struct Nested {
    metadata: ObjectMeta,
}

impl Resource for Nested {
    type DynamicType = Cluster;
    type Scope = kube::core::NamespaceResourceScope;

    fn kind(cluster: &Cluster) -> std::borrow::Cow<'_, str> {
        drop(cluster.informer::<ConfigMap>().start());
        "ConfigMap".into()
    }

    fn group(_: &Cluster) -> std::borrow::Cow<'_, str> {
        "".into()
    }

    fn version(_: &Cluster) -> std::borrow::Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &Cluster) -> std::borrow::Cow<'_, str> {
        "configmaps".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[test]
fn a_types_methods_may_start_another_informer() {
    without_deadlock(async || {
        let server = Server::embedded().await.unwrap();
        Maps::in_new_namespace(&server, "nested").await.create("a", "1").await;
        let cluster = cluster(&server);
        let informer = cluster.informer_with::<Nested>(cluster.clone()).labels("v").start();
        soon(informer.synced()).await.unwrap();
        assert_eq!(informer.keys(), ["nested/a"]);
    });
}
