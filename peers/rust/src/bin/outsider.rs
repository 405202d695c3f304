//! A user's program, for the tests of connecting. `cargo xtask e2e` builds it outside the workspace, where no other
//! package lends it features.
//!
//! It prints the ConfigMaps of its namespace. With an argument it goes on, and prints each change.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Cluster, Error, Event, Keyed};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_max_level(tracing_subscriber::filter::LevelFilter::INFO)
        .with_writer(std::io::stderr)
        .init();
    let cluster = Cluster::infer().await?;
    let maps = cluster.informer::<ConfigMap>().namespace(cluster.default_namespace()).start();
    let (mut events, follows) = (maps.subscribe(), std::env::args().len() > 1);
    if !follows {
        maps.synced().await?;
    }
    while let Some(event) = events.next().await {
        match event {
            Event::Added(map) => println!("Added {}", map.key()),
            Event::Updated { new, .. } => println!("Updated {}", new.key()),
            Event::Deleted(gone) => println!("Deleted {}", gone.key()),
            _ if follows => eprintln!("listed them"),
            _ => break,
        }
    }
    Ok(())
}
