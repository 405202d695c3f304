//! A server with a few ConfigMaps, and a proxy to break.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use kube_informer::Cluster;
use kube_informer_testkit::{Builder, Proxy, Server};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::witness::Witness;

pub(crate) struct Scene {
    pub(crate) server: Server,
    pub(crate) proxy: Proxy,
    /// Not through the proxy.
    pub(crate) maps: Api<ConfigMap>,
}

pub(crate) fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

impl Scene {
    pub(crate) async fn new(real: bool) -> Self {
        Self::on(Server::builder().real(real)).await
    }

    pub(crate) async fn on(server: Builder) -> Self {
        let server = server.start().await.unwrap();
        let scene = Self {
            proxy: server.proxy().await.unwrap(),
            maps: Api::default_namespaced(server.client()),
            server,
        };
        for name in ["busy", "doomed", "reborn", "still"] {
            scene.create(name).await;
        }
        scene
    }

    pub(crate) fn cluster(&self) -> Cluster {
        Cluster::from_config(self.proxy.config()).unwrap()
    }

    /// Synced, through the proxy.
    pub(crate) async fn witness(&self) -> Witness<ConfigMap> {
        self.witness_on(&self.cluster()).await
    }

    pub(crate) async fn witness_on(&self, cluster: &Cluster) -> Witness<ConfigMap> {
        let witness = Witness::start(cluster, &self.maps, (), None);
        witness.converges().await;
        witness.clear_conditions();
        witness
    }

    pub(crate) async fn create(&self, name: &str) {
        self.maps.create(&PostParams::default(), &object(json!({"metadata": {"name": name}}))).await.unwrap();
    }

    pub(crate) async fn set(&self, name: &str, value: &str) {
        self.maps
            .patch(name, &PatchParams::default(), &Patch::Merge(json!({"data": {"k": value}})))
            .await
            .unwrap();
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.maps.delete(name, &Default::default()).await.unwrap();
    }

    /// One change of every sort: an update, a delete, a new uid under an old name, an add.
    pub(crate) async fn disturb(&self) {
        self.set("busy", "disturbed").await;
        self.delete("doomed").await;
        self.delete("reborn").await;
        self.create("reborn").await;
        self.create("fresh").await;
    }
}

/// Makes each `async fn(real: bool)` one test of each server.
macro_rules! on_both_servers {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn embedded() {
                super::$case(false).await;
            }

            #[tokio::test]
            #[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
            async fn real() {
                super::$case(true).await;
            }
        }
    )+};
}
pub(crate) use on_both_servers;
