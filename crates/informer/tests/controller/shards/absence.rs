//! An object of another shard never looks absent.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_informer::{Cluster, Controller, ErrorKind, Informer, Lookup};

use super::{let_the_server_cut, quarters};
use crate::support::{A_WHILE, Journal, World, soon, triggers, until};

on_both_servers!(
    a_name_that_moves_to_another_shard_is_neither_lost_nor_gone,
    reads_and_waits_refuse_another_shards_key,
    a_name_without_an_object_is_reconciled_by_one_shard,
);

async fn synced(cluster: &Cluster) -> [Informer<ConfigMap>; 4] {
    let informers = quarters(cluster, false).map(|cluster| cluster.informer().namespace("default").start());
    try_join_all(informers.iter().map(Informer::synced)).await.unwrap();
    informers
}

async fn a_name_that_moves_to_another_shard_is_neither_lost_nor_gone(world: World) {
    let_the_server_cut(&world).await;
    let (prompt, proxy) = (synced(&world.cluster).await, world.server.proxy().await.unwrap());
    let make = async |value: &str| {
        let uid = world.create("a", value).await.metadata.uid;
        let holder =
            || prompt.iter().position(|it| it.get("default/a").is_some_and(|map| map.metadata.uid == uid));
        until(async || holder().is_some()).await;
        holder().unwrap()
    };
    let first = make("1").await;
    let (wakes, journals): (Vec<_>, Vec<Journal>) = synced(&Cluster::from_config(proxy.config()).unwrap())
        .await
        .iter()
        .map(|informer| {
            let (wake, keys) = triggers();
            (wake, Journal::of(Controller::new(informer).triggers(keys)))
        })
        .unzip();
    journals[first].expect(&["a=1"]).await;

    proxy.stall();
    let second = loop {
        world.delete("a").await;
        let holder = make("2").await;
        if holder != first {
            break holder;
        }
    };
    proxy.heal().await.unwrap();
    journals[second].expect(&["a=2"]).await;
    wakes.iter().for_each(|wake| wake("default/a"));
    journals[second].expect_only(&["a=2"]).await;
    for journal in &journals {
        journal.note("end");
        assert!(!journal.up_to("end").await.contains(&"a gone".to_owned()));
    }
    world.delete("a").await;
    journals[second].expect(&["a gone"]).await;
}

async fn reads_and_waits_refuse_another_shards_key(world: World) {
    let_the_server_cut(&world).await;
    world.create("a", "1").await;
    let informers = synced(&world.cluster).await;
    let (ours, others): (Vec<_>, Vec<_>) = informers.iter().partition(|it| it.get("default/a").is_some());
    assert_eq!((ours.len(), others[0].lookup("default/a")), (1, Lookup::Unwatched));
    let refused = soon(others[0].wait_for("default/a", |map| map.is_none())).await.unwrap_err();
    assert!(refused.to_string().contains("another shard"), "{refused}");
    assert_eq!(soon(others[0].wait_for("default/b", |map| map.is_none())).await.unwrap(), None);

    // Only one of the waits for an object that is yet to be made can get it.
    let waits = futures::future::join_all(
        informers.iter().map(|it| it.wait_for("default/late", |map| map.is_some())),
    );
    let making = async {
        tokio::time::sleep(A_WHILE).await;
        world.create("late", "1").await
    };
    assert_eq!(soon(futures::future::join(waits, making)).await.0.into_iter().flatten().count(), 1);

    world.secret("reader", "1").await;
    let readers = world.cluster.informer::<Secret>().namespace("default").start();
    let (said, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let state = (others[0].clone(), said);
    tokio::spawn(Controller::new(&readers).run_with(
        state,
        async |_: std::sync::Arc<Secret>, ctx, (maps, said)| {
            _ = said.send(ctx.get(&maps, "default/a").await.map_err(|error| error.kind()));
            Ok::<_, String>(kube_informer::Action::done())
        },
    ));
    assert_eq!(soon(heard.recv()).await, Some(Err(ErrorKind::Invalid)));

    // A wait for a write that another shard gets ends once the watch has passed it.
    let written = world.set("a", "2").await;
    soon(ours[0].reached(&written)).await.unwrap();
    let waiting = ours[0].wait_for("default/a", |map| map.is_none());
    tokio::pin!(waiting);
    assert!(tokio::time::timeout(A_WHILE, &mut waiting).await.is_err());
    world.delete("a").await;
    assert_eq!(soon(waiting).await.unwrap(), None);
    for number in 0.. {
        if tokio::time::timeout(Duration::from_millis(50), others[0].reached(&written)).await.is_ok() {
            break;
        }
        assert!(number < 500, "the watch never passes the write");
        world.create(&format!("later-{number}"), "1").await;
    }
}

async fn a_name_without_an_object_is_reconciled_by_one_shard(world: World) {
    let_the_server_cut(&world).await;
    world.create("a", "1").await;
    let (journal, informers) = (Journal::default(), synced(&world.cluster).await);
    let wakes = Vec::from_iter(informers.iter().enumerate().map(|(shard, informer)| {
        let ((wake, keys), journal) = (triggers(), journal.clone());
        tokio::spawn(Controller::new(informer).triggers(keys).run(async move |key, ctx| {
            journal.note(if ctx.object().is_some() { "exists".to_owned() } else { format!("{key} {shard}") });
            Ok(kube_informer::Action::done())
        }));
        wake
    }));
    let shards_of = |key: &str| (0..4).filter(|shard| journal.count(&format!("{key} {shard}")) > 0).count();
    journal.expect(&["exists"]).await;
    wakes.iter().for_each(|wake| wake("default/never-made"));
    world.delete("a").await;
    wakes.iter().for_each(|wake| wake("default/a"));
    until(async || shards_of("default/a") > 0).await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(shards_of("default/a"), 1);
    until(async || shards_of("default/never-made") > 0).await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(shards_of("default/never-made"), 1);
}
