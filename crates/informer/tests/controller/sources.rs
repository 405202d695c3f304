//! Which changes lead to which reconciles.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{ApiResource, DynamicObject};
use kube_informer::{Controller, Source};
use serde_json::json;

use crate::support::{Journal, World, owner, patch, triggers, until, value};

#[tokio::test]
async fn an_object_is_reconciled_when_it_comes_changes_and_goes() {
    let world = World::new().await;
    world.create("a", "1").await;
    let journal = Journal::of(Controller::new(&world.informers().0));
    journal.expect(&["a=1"]).await;
    world.set("a", "2").await;
    journal.expect(&["a=2"]).await;
    world.delete("a").await;
    journal.expect(&["a gone"]).await;
    journal.expect_silence().await;
}

#[tokio::test]
async fn a_childs_delete_wakes_its_owner_in_every_controller_and_a_moved_reference_wakes_both() {
    let world = World::without_collector().await;
    world.create("a", "1").await;
    world.create("b", "1").await;
    let (maps, secrets) = world.informers();
    let journals = [(); 2]
        .map(|()| Journal::of(Controller::new(&maps).owns(Source::new(&secrets).filter(|_, _| false))));
    let expect = async |entries| {
        for journal in &journals {
            journal.expect(entries).await;
        }
    };
    expect(&["a=1", "b=1"]).await;
    world.child("child", owner("v1", "ConfigMap", "a")).await;
    expect(&["a=1"]).await;
    patch(&world.secrets, "child", json!({ "ownerReferences": owner("v1", "ConfigMap", "b") })).await;
    expect(&["a=1", "b=1"]).await;
    world.secrets.delete("child", &Default::default()).await.unwrap();
    expect(&["b=1"]).await;
}

#[tokio::test]
async fn an_owner_of_another_kind_or_group_or_outside_the_informer_is_not_woken() {
    let world = World::without_collector().await;
    for (name, value) in [("a", "ours"), ("b", "ours"), ("unselected", "theirs")] {
        world.create(name, value).await;
    }
    let maps = world.cluster.informer::<ConfigMap>().labels("v=ours").start();
    let journal = Journal::of(Controller::new(&maps).owns(&world.informers().1));
    journal.expect(&["a=ours", "b=ours"]).await;
    world.child("kind", owner("v1", "Service", "a")).await;
    world.child("group", owner("example.com/v1", "ConfigMap", "a")).await;
    world.child("selector", owner("v1", "ConfigMap", "unselected")).await;
    world.child("version", owner("v2", "ConfigMap", "b")).await;
    journal.expect(&["b=ours"]).await;
}

#[tokio::test]
async fn a_cluster_scoped_owner_is_woken_under_its_own_key_also_if_its_type_is_dynamic() {
    let world = World::without_collector().await;
    world.namespace("team").await;
    let (only, secrets) = ("metadata.name=team", world.informers().1);
    let typed = world.cluster.informer::<Namespace>().fields(only).start();
    let dynamic =
        world.cluster.informer_with::<DynamicObject>(ApiResource::erase::<Namespace>(&())).fields(only);
    let typed = Journal::of(Controller::new(&typed).owns(&secrets));
    let dynamic = Journal::of(Controller::new(&dynamic.start()).owns(&secrets));
    tokio::join!(typed.expect(&["team="]), dynamic.expect(&["team="]));
    world.child("child", owner("v1", "Namespace", "team")).await;
    tokio::join!(typed.expect(&["team="]), dynamic.expect(&["team="]));
}

#[tokio::test]
async fn a_mapper_gets_the_old_and_the_new_object_and_its_panic_stops_nothing() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.create("b", "1").await;
    let (maps, secrets) = world.informers();
    let journal = Journal::of(Controller::new(&maps).watches(&secrets, |secret| {
        assert_ne!(value(secret), "", "the mapper's own panic");
        [format!("default/{}", value(secret))]
    }));
    journal.expect(&["a=1", "b=1"]).await;
    world.child("used", json!([])).await;
    patch(&world.secrets, "used", json!({ "labels": { "v": "a" } })).await;
    journal.expect(&["a=1"]).await;
    patch(&world.secrets, "used", json!({ "labels": { "v": "b" } })).await;
    journal.expect(&["a=1", "b=1"]).await;
}

#[tokio::test]
async fn a_filter_hides_updates_but_no_step_of_a_deletion_and_nothing_on_which_it_panics() {
    let world = World::new().await;
    world.create("a", "1").await;
    let source = Source::new(&world.informers().0).filter(|_, new| {
        assert_ne!(value(new), "poison", "the filter's own panic");
        false
    });
    let journal = Journal::of(Controller::new(source));
    journal.expect(&["a=1"]).await;
    world.set("a", "2").await;
    world.create("b", "1").await;
    journal.expect(&["b=1"]).await;
    world.set("b", "poison").await;
    journal.expect(&["b=poison"]).await;

    patch(&world.maps, "a", json!({ "finalizers": ["example.com/wait"] })).await;
    journal.expect(&["a=2"]).await;
    world.delete("a").await;
    journal.expect(&["a=2"]).await;
    patch(&world.maps, "a", json!({ "finalizers": null })).await;
    journal.up_to("a gone").await;
}

#[tokio::test]
async fn a_new_uid_passes_a_generation_filter_even_if_only_a_relist_finds_it() {
    let world = World::new().await;
    world.create("a", "first").await;
    let proxy = world.server.proxy().await.unwrap();
    let maps = kube_informer::Cluster::from_config(proxy.config()).unwrap().informer::<ConfigMap>().start();
    let source = Source::new(&maps).filter(|old, new| old.metadata.generation != new.metadata.generation);
    let journal = Journal::of(Controller::new(source));
    journal.expect(&["a=first"]).await;

    proxy.refuse().await.unwrap();
    world.delete("a").await;
    world.create("a", "second").await;
    world.server.compact().await.unwrap();
    proxy.heal().await.unwrap();
    journal.expect(&["a=second"]).await;
    until(async || maps.status().relists() == 1).await;
}

#[tokio::test]
async fn a_stream_triggers_reconciles_and_its_end_or_panic_stops_nothing() {
    let world = World::new().await;
    let (wake, keys) = triggers();
    let controller = Controller::new(&world.informers().0)
        .triggers(futures::stream::poll_fn(|_| -> std::task::Poll<Option<String>> {
            panic!("the stream's own")
        }))
        .triggers(keys);
    let journal = Journal::of(controller);
    wake("default/never-made");
    drop(wake);
    journal.expect(&["never-made gone"]).await;
    world.create("a", "1").await;
    journal.expect(&["a=1"]).await;
}

#[tokio::test]
async fn a_resync_repeats_objects_past_a_filter() {
    let world = World::new().await;
    world.create("a", "1").await;
    let source = Source::new(&world.informers().0).filter(|_, _| false).resync(Duration::from_millis(20));
    Journal::of(Controller::new(source)).expect(&["a=1"; 3]).await;
}

#[tokio::test]
async fn a_signal_reconciles_every_object_again() {
    let (world, (signal, signals)) = (World::new().await, triggers());
    world.create("a", "1").await;
    world.create("b", "1").await;
    let journal = Journal::of(Controller::new(&world.informers().0).reconcile_all_on(signals));
    for _ in 0..2 {
        journal.expect_only(&["a=1", "b=1"]).await;
        signal("the settings have changed");
    }
}
