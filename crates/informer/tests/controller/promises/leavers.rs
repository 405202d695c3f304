//! Promise 14: an object that has left the selectors is still cleaned up at its delete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Cluster, Context, Controller, Key, Manager, Phase, Source};
use serde_json::json;

use super::Replica;
use crate::support::{Journal, World, object, patch, until};

on_both_servers!(
    an_edit_that_replaces_all_labels_does_not_lose_the_object,
    labels_may_be_replaced_twice_or_during_the_cleanup,
    the_cleanup_runs_at_the_delete_and_not_at_the_leaving,
    the_cleanup_falls_to_the_instance_that_had_the_object_last,
    two_instances_that_both_select_an_object_do_not_fight_over_it,
);

const FINALIZER: &str = "example.com/dns";

async fn reconcile(key: Key, ctx: Context<ConfigMap>, journal: Journal) -> kube::Result<Action> {
    ctx.finalizer(FINALIZER, async |phase| {
        journal.note(format!(
            "{} {}",
            if let Phase::Apply(_) = phase { "apply" } else { "cleanup" },
            key.name()
        ));
        Ok(Action::done())
    })
    .await
}

fn controller(cluster: &Cluster, labels: &str) -> Controller<ConfigMap> {
    Controller::new(Source::new(&cluster.informer().labels(labels).start()).filter(|_, _| false))
}

async fn until_gone(world: &World, name: &str) {
    until(async || world.maps.get_opt(name).await.unwrap().is_none()).await;
}

/// After sigstore/model-validation-operator#180: a Pod whose label was removed hung in Terminating.
async fn the_cleanup_runs_at_the_delete_and_not_at_the_leaving(world: World) {
    let journal = Journal::default();
    let start = || {
        let add = |manager: Manager, cluster: &Cluster| {
            manager.add(controller(cluster, "v=1,!paused").run_with(journal.clone(), reconcile))
        };
        Replica::start(world.server.config(), add).ready()
    };
    world.create("live", "1").await;
    world.create("restart", "1").await;
    // This one has its finalizer from before there were marks, and that one was never ours.
    for (name, value) in [("older", "1"), ("strangers", "2")] {
        let map = object(json!({ "name": name, "labels": { "v": value }, "finalizers": [FINALIZER] }));
        world.maps.create(&Default::default(), &map).await.unwrap();
    }
    let (leader, standby) = (start().await, start().await);
    journal.expect_only(&["apply live", "apply restart", "apply older"]).await;

    patch(&world.maps, "live", json!({ "labels": { "v": null } })).await;
    patch(&world.maps, "restart", json!({ "labels": { "paused": "yes" } })).await;
    journal.expect_silence().await;
    world.delete("strangers").await;
    world.delete("live").await;
    until_gone(&world, "live").await;
    journal.expect_only(&["cleanup live"]).await;

    standby.shut_down().await;
    leader.shut_down().await;
    world.set("older", "2").await;
    world.delete("older").await;
    let _leader = start().await;
    world.delete("restart").await;
    until_gone(&world, "restart").await;
    until_gone(&world, "older").await;
    journal.expect_only(&["cleanup restart", "cleanup older"]).await;
    assert_eq!(world.maps.get("strangers").await.unwrap().finalizers(), [FINALIZER]);
}

fn instances(world: &World, selectors: [&str; 2]) -> [Journal; 2] {
    selectors.map(|labels| {
        let journal = Journal::default();
        let maps = world.cluster.informer::<ConfigMap>().labels(labels).start();
        tokio::spawn(Controller::new(&maps).run_with(journal.clone(), reconcile));
        journal
    })
}

async fn the_cleanup_falls_to_the_instance_that_had_the_object_last(world: World) {
    let [first, second] = instances(&world, ["v=1", "v=2"]);
    world.create("a", "1").await;
    first.expect_only(&["apply a"]).await;
    world.set("a", "2").await;
    second.expect_only(&["apply a"]).await;
    world.set("a", "3").await;
    world.delete("a").await;
    until_gone(&world, "a").await;
    second.up_to("cleanup a").await;
    assert_eq!(first.count("cleanup a"), 0);
}

async fn two_instances_that_both_select_an_object_do_not_fight_over_it(world: World) {
    let journals = instances(&world, ["v=1", "v"]);
    world.create("a", "1").await;
    for journal in &journals {
        journal.expect_only(&["apply a"]).await;
    }
    for journal in &journals {
        journal.expect_silence().await;
    }
}

async fn replace_labels(world: &World, name: &str, labels: Option<BTreeMap<String, String>>) {
    let mut map = world.maps.get(name).await.unwrap();
    map.metadata.labels = labels;
    world.maps.replace(name, &Default::default(), &map).await.unwrap();
}

async fn labels_may_be_replaced_twice_or_during_the_cleanup(world: World) {
    type State = (Journal, Arc<AtomicBool>);
    async fn reconcile(
        _: Key,
        ctx: Context<ConfigMap>,
        (journal, may_finish): State,
    ) -> kube::Result<Action> {
        ctx.finalizer(FINALIZER, async |phase| {
            let is_cleanup = matches!(phase, Phase::Cleanup(_));
            journal.note(if is_cleanup { "cleanup" } else { "apply" }.to_owned());
            let waits = is_cleanup && !may_finish.load(Ordering::SeqCst);
            Ok(if waits { Action::requeue_after(Duration::from_millis(20)) } else { Action::done() })
        })
        .await
    }
    let (journal, may_finish) = State::default();
    tokio::spawn(
        controller(&world.cluster, "v=1").run_with((journal.clone(), may_finish.clone()), reconcile),
    );
    world.create("a", "1").await;
    journal.up_to("apply").await;
    world.delete("a").await;
    journal.up_to("cleanup").await;
    for _ in 0..2 {
        replace_labels(&world, "a", None).await;
        until(async || !world.maps.get("a").await.unwrap().labels().is_empty()).await;
    }
    may_finish.store(true, Ordering::SeqCst);
    until_gone(&world, "a").await;
}

async fn an_edit_that_replaces_all_labels_does_not_lose_the_object(world: World) {
    let [journal, _] = instances(&world, ["v=1", "v=2"]);
    for (name, labels) in [("other", Some([("team".to_owned(), "ads".to_owned())].into())), ("none", None)] {
        world.create(name, "1").await;
        journal.expect_only(&[&format!("apply {name}")]).await;
        replace_labels(&world, name, labels).await;
        world.delete(name).await;
        until_gone(&world, name).await;
        journal.expect_only(&[&format!("cleanup {name}")]).await;
    }
}
