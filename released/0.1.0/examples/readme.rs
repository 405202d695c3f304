use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{Cluster, Event, Keyed};

#[tokio::main]
async fn main() -> Result<(), kube_informer::Error> {
    let pods = Cluster::infer().await?.informer::<Pod>().start();
    let by_node = pods.index("node", |pod| pod.spec.as_ref()?.node_name.clone());
    let mut events = pods.subscribe();
    pods.synced().await?; // an error says why not: a 403, no server, ...
    println!("{} Pods on node-7", by_node.get("node-7").len());

    while let Some(event) = events.next().await {
        match event {
            Event::Added(pod) => println!("added {}", pod.key()),
            Event::Updated { old, new, .. } if old.status != new.status => println!("status of {}", new.key()),
            Event::Deleted(gone) => println!("deleted {}, unseen: {}", gone.key(), gone.is_tombstone()),
            _ => {}
        }
    }
    Ok(())
}
