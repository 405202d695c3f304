//! Shards, on a server that cuts them where its version can.

mod absence;
mod partition;
mod refusals;
#[cfg(unix)]
mod rollout;

use kube_informer::{Cluster, Shard};

use crate::support::World;

/// Says whether the server can.
async fn let_the_server_cut(world: &World) -> bool {
    let version = world.server.client().apiserver_version().await.unwrap().git_version;
    let can = !world.server.is_real() || version.as_str() >= "v1.36";
    if can {
        world.server.set_server_side_sharding(true).await.unwrap();
    }
    can
}

fn quarters(cluster: &Cluster, by_namespace: bool) -> [Cluster; 4] {
    let shards = [0, 1, 2, 3].map(|index| Shard::new(index, 4).unwrap());
    shards.map(|shard| cluster.shard(if by_namespace { shard.by_namespace() } else { shard }))
}
