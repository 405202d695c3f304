use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{Cluster, Event};

#[derive(serde::Deserialize)]
struct Placement {
    spec: Spec,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[tokio::main]
async fn main() -> Result<(), kube_informer::Error> {
    let pods = Cluster::infer().await?.informer::<Pod>().lazy().start();
    let by_node = pods.index("node", |pod| pod.view::<Placement>().ok()?.spec.node_name);
    let mut events = pods.subscribe();
    pods.synced().await?; // an error says why not: a 403, no server, ...
    println!("{} Pods on node-7", by_node.get("node-7").len());

    while let Some(event) = events.next().await {
        match event {
            Event::Added(pod) => println!("added {}, of app {:?}", pod.key(), pod.label("app")),
            Event::Updated { new, .. } => println!("{} is now {:?}", new.key(), new.decode()?.status),
            Event::Deleted(gone) => println!("deleted {}, unseen: {}", gone.key(), gone.is_tombstone()),
            _ => {}
        }
    }
    Ok(())
}
