//! Counts the Pods on each node, every ten seconds, through an index on a slim struct.
//!
//! The struct names only the fields that are read, and the rest of each Pod is skipped.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use kube_informer::Cluster;
use serde::Deserialize;

#[derive(Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct Placement {
    metadata: ObjectMeta,
    spec: PlacementSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlacementSpec {
    node_name: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pods = Cluster::infer().await?.informer::<Placement>().start();
    let by_node = pods.index("node", |pod| pod.spec.node_name.clone());
    pods.synced().await?;

    loop {
        println!("{} Pods, {}", pods.len(), pods.status());
        let mut nodes = by_node.values();
        nodes.sort();
        for node in nodes {
            println!("{:>6}  {node}", by_node.keys(&node).len());
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
