//! Many namespaces, each with a list of its own.

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use crate::meter::{Sample, cpu};
use crate::server::{self, Server, filled};

const OBJECTS: usize = 300;

pub(crate) async fn namespaces(count: usize) -> Result<Sample> {
    let (server, names) = (Server::default(), server::namespaces(count));
    names.iter().for_each(|name| server.answer(name, filled(name, OBJECTS, 1)));

    let began = cpu();
    let maps = server.informer::<ConfigMap>().namespaces(names).start();
    let by_node = maps.index("node", |map| map.labels().get("node").cloned());
    let subscriber = tokio::spawn(maps.subscribe().take(count * OBJECTS + 1).count());
    maps.synced().await?;
    subscriber.await?;
    let spent = cpu() - began;
    ensure!(
        maps.len() == count * OBJECTS && by_node.keys("node-0").len() == 3 * count,
        "objects are missing"
    );
    // Freeing the store would only use up the time allowed.
    std::mem::forget(maps);
    Ok(spent.into())
}
