//! Prints one line for each event on the ConfigMaps of the context's namespace.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Cluster, Event, Keyed};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cluster = Cluster::infer().await?;
    let config_maps = cluster.informer::<ConfigMap>().namespace(cluster.default_namespace()).start();
    let mut events = config_maps.subscribe();
    config_maps.synced().await?;

    while let Some(event) = events.next().await {
        match event {
            Event::Added(object) => println!("Added {}", object.key()),
            Event::Updated { new, .. } => println!("Updated {}", new.key()),
            Event::Deleted(gone) => println!("Deleted {}", gone.key()),
            Event::Synced => println!("Synced"),
            _ => {}
        }
    }
    Ok(())
}
