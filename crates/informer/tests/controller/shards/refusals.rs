//! Shards that cannot work together are refused at the start, with the way out.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_informer::{Action, Cluster, Controller, Key, LeaderElection, Manager, Shard};

use crate::support::{Journal, World, soon, until};

/// A manager on the first cluster, with owners from the second and children from the third.
fn manager([leases, owners, children]: [&Cluster; 3], journal: &Journal) -> Manager {
    let controller = Controller::new(&owners.informer::<ConfigMap>().start());
    let controller = controller.owns(&children.informer::<Secret>().start());
    Manager::new(leases).shutdown_on(std::future::pending::<()>()).add(controller.run_with(
        journal.clone(),
        async |_: std::sync::Arc<ConfigMap>, _, journal: Journal| {
            journal.note("reconciled");
            Ok::<_, String>(Action::done())
        },
    ))
}

#[tokio::test]
async fn only_shards_that_fit_together_start() {
    let (world, journal) = (World::new().await, Journal::default());
    let (whole, half) = (&world.cluster, Shard::new(1, 2).unwrap());
    let [by_uid, by_namespace] = [half, half.by_namespace()].map(|shard| whole.shard(shard));
    for (clusters, way_out) in [
        (
            [&by_uid, &by_uid, &by_uid],
            "shard both by namespace, with the same numbers, or start the children's informer without a shard",
        ),
        ([&by_uid, &by_uid, &by_namespace], "shard both by namespace"),
        ([whole, &by_uid, whole], "Make the Manager or the election from the same sharded Cluster"),
        ([&by_uid, whole, whole], "start the informer from the same sharded Cluster"),
    ] {
        let error = soon(manager(clusters, &journal).leader_election("lock").run()).await.unwrap_err();
        assert!(error.to_string().contains(way_out), "{error}");
    }
    for clusters in [[&by_namespace; 3], [&by_namespace, whole, whole]] {
        let error = soon(manager(clusters, &journal).run()).await.unwrap_err();
        assert!(error.to_string().contains("needs leader_election"), "{error}");
    }
    let idle = async |_: std::sync::Arc<ConfigMap>, _, ()| Ok::<_, String>(Action::done());
    let unsharded =
        Controller::new(&whole.informer().start()).leader_election(&LeaderElection::new(whole, "lock"));
    let watching = Controller::new(&by_uid.informer().start())
        .watches(&by_uid.informer::<Secret>().start(), |_| None::<Key>);
    for (controller, why) in [(unsharded, "would never lead"), (watching, "would hide changes")] {
        let manager = Manager::new(&by_uid).leader_election("lock").add(controller.run_with((), idle));
        let error = soon(manager.run()).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }

    world.create("a", "1").await;
    for shard in [0, 1].map(|index| whole.shard(Shard::new(index, 2).unwrap())) {
        tokio::spawn(manager([&shard, &shard, whole], &journal).leader_election("lock").run());
    }
    journal.expect_only(&["reconciled"]).await;
    assert_eq!(world.lease().await.unwrap().holder_identity.unwrap(), "2-shards-by-uid");

    let namespaces = by_namespace.informer::<Namespace>().start();
    until(async || namespaces.len() == 4).await;
}

#[tokio::test]
async fn a_mapper_that_names_another_shards_key_ends_the_run_and_is_told_the_way_out() {
    let world = World::new().await;
    world.create("a", "1").await;
    let runs = [0, 1].map(|index| {
        let shard = world.cluster.shard(Shard::new(index, 2).unwrap().by_namespace());
        let everywhere = |_: &ConfigMap| ["alpha/a", "beta/a"];
        let controller = Controller::new(&shard.informer::<Secret>().start());
        controller.watches(&shard.informer().start(), everywhere).run(async |_, _| Ok(Action::done()))
    });
    let error = soon(futures::future::select_all(runs)).await.0.unwrap_err();
    assert!(
        error.to_string().contains("Start the informer of configmaps from the unsharded Cluster"),
        "{error}"
    );
}

#[tokio::test]
async fn the_first_shard_may_have_all_of_a_type() {
    let (world, journal) = (World::new().await, Journal::default());
    let (whole, first) = (&world.cluster, world.cluster.shard(Shard::new(0, 64).unwrap()));
    world.create("a", "1").await;
    tokio::spawn(manager([&first, whole, whole], &journal).leader_election("lock").run());
    journal.expect_only(&["reconciled"]).await;
}

#[tokio::test]
async fn other_shards_objects_do_not_count_against_the_limit() {
    let world = World::new().await;
    for number in 0..100 {
        world.create(&format!("map-{number}"), "1").await;
    }
    let quarter =
        world.cluster.shard(Shard::new(0, 4).unwrap()).informer::<ConfigMap>().max_objects(60).start();
    soon(quarter.synced()).await.unwrap();
    assert_eq!(quarter.status().server_cuts_shard(), Some(false));
}
