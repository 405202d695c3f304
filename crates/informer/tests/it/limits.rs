//! What a watch may cost us, and the server.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube_informer::{Cluster, ErrorKind};
use kube_informer_testkit::Server;
use serde_json::json;

use crate::support::{Maps, cluster, soon, until};

#[tokio::test]
async fn a_list_beyond_the_limit_blocks_and_names_the_way_out() {
    let server = Server::embedded().await.unwrap();
    let maps = Maps::in_new_namespace(&server, "many").await;
    for name in ["a", "b", "c"] {
        maps.create(name, "1").await;
    }
    let start = |limit| cluster(&server).informer::<ConfigMap>().namespace("many").max_objects(limit).start();
    soon(start(3).synced()).await.unwrap();
    let error = soon(start(2).synced()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("raise max_objects"), "{error}");
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_probe_of_one_nodes_watch_makes_the_server_look_at_that_nodes_pods_alone() {
    let server = Server::builder().real(true).garbage_collection(false).start().await.unwrap();
    let pods = Api::<Pod>::default_namespaced(server.client());
    let create = async |name: &str, node: &str| {
        let pod = json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [{"name": "c", "image": "i"}]}});
        pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    };
    for number in 0..30 {
        create(&format!("pod-{number}"), &format!("node-{number}")).await;
    }
    let looked_at = async || {
        let metrics = server
            .client()
            .request_text(http::Request::get("/metrics").body(Vec::new()).unwrap())
            .await
            .unwrap();
        let counts = metrics
            .lines()
            .filter(|line| line.contains("_list_fetched_objects_total{") && line.contains("pods\""));
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    let proxy = server.proxy().await.unwrap();
    let ours = Cluster::from_config(proxy.config())
        .unwrap()
        .informer::<Pod>()
        .fields("spec.nodeName=node-7")
        .start();
    soon(ours.synced()).await.unwrap();

    let before = looked_at().await;
    proxy.drop_connections().await.unwrap();
    create("later", "node-7").await;
    until(|| ours.len() == 2).await;
    let count = looked_at().await - before;
    assert!((1..=4).contains(&count), "the server looked at {count} Pods");
}
