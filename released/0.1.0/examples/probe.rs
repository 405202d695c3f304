//! The by-hand wiring: a Reflector, a DeltaFIFO, and a slow consumer that keeps an Indexer.
//!
//! It watches the ConfigMaps of the context's namespace. Patch one several times while it sleeps.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Cluster, Delta, DeltaFifo, Indexer, Reflector};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cluster = Cluster::infer().await?;
    let store = Indexer::new();
    let fifo = DeltaFifo::builder().known_objects(&store).emit_replaced(true).build();
    let reflector =
        Reflector::<ConfigMap>::builder(&cluster).namespace(cluster.default_namespace()).spawn(&fifo);
    reflector.synced().await?;

    while let Some(deltas) = fifo.pop().await {
        let types: Vec<String> = deltas.iter().map(|delta| delta.kind().to_string()).collect();
        println!("POP  n={}  key={}  types=[{}]", deltas.len(), deltas.key(), types.join(" "));
        if let Delta::Deleted(gone) = deltas.newest()
            && gone.is_tombstone()
        {
            let version = gone.last_known().resource_version().unwrap_or_default();
            println!("     tombstone: DeletedFinalStateUnknown, last seen at resourceVersion {version}");
        }
        store.apply(&deltas);
        // This holds up nobody but this loop: the Reflector goes on, and changes gather under their keys.
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
    Ok(())
}
