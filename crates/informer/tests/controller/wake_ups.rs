//! A reconcile reads the store, so it may have seen any state. No change is merged away while a filter is busy.

use std::sync::mpsc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{Resource, ResourceExt};
use kube_informer::{Cluster, Controller, Informer, NamespaceSet, Source};
use kube_informer_testkit::Fault;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Journal, World, owner, patch, soon, triggers, value};

/// A source that passes changes of the label `v`, and notes them. It is busy with the object `blocker`
/// until the sender is dropped.
fn gated<K: Resource>(informer: &Informer<K>) -> (Source<K>, Journal, mpsc::Sender<()>) {
    let (filtered, (open, gate)) = (Journal::default(), mpsc::channel());
    let (notes, gate) = (filtered.clone(), Mutex::new(gate));
    let source = Source::new(informer).filter(move |old, new| {
        notes.note(format!("{} {}>{}", new.name_any(), value(old), value(new)));
        if new.name_any() == "blocker" {
            let _ = tokio::task::block_in_place(|| gate.lock().recv());
        }
        value(old) != value(new)
    });
    (source, filtered, open)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_label_that_a_reconcile_read_and_that_goes_back_wakes_the_key() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.create("blocker", "1").await;
    let (maps, (wake, keys)) = (world.informers().0, triggers());
    let (source, filtered, open) = gated(&maps);
    let journal = Journal::of(Controller::new(source).triggers(keys));
    journal.expect(&["a=1", "blocker=1"]).await;
    world.set("blocker", "2").await;
    filtered.expect(&["blocker 1>2"]).await;

    soon(maps.reached(&world.set("a", "2").await)).await.unwrap();
    wake("default/a");
    journal.expect(&["a=2"]).await;
    world.set("a", "1").await;
    soon(maps.reached(&world.create("last", "1").await)).await.unwrap();
    drop(open);
    journal.expect(&["blocker=2", "a=1"]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn so_it_does_when_the_filter_is_so_far_behind_that_changes_are_merged() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.create("blocker", "1").await;
    let noise = world.create("noise", "1").await;
    let (maps, (wake, keys)) = (world.informers().0, triggers());
    let (source, filtered, open) = gated(&maps);
    let journal = Journal::of(Controller::new(source).triggers(keys));
    journal.up_to("noise=1").await;
    world.set("blocker", "2").await;
    filtered.expect(&["blocker 1>2"]).await;
    for round in 0..4200 {
        let data = Some([("round".to_owned(), round.to_string())].into());
        world.server.load(&ConfigMap { data, ..noise.clone() }).unwrap();
    }

    soon(maps.reached(&world.set("a", "2").await)).await.unwrap();
    wake("default/a");
    journal.expect(&["a=2"]).await;
    soon(maps.reached(&world.set("a", "1").await)).await.unwrap();
    drop(open);
    journal.up_to("a=1").await;
    assert!(!filtered.up_to("a 1>1").await.contains(&"a 1>2".to_owned()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_filter_sees_every_change_in_order() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.create("blocker", "1").await;
    let maps = world.cluster.informer::<ConfigMap>().packed_keeping(0).start();
    let (source, filtered, open) = gated(&maps);
    Journal::of(Controller::new(source)).expect(&["a=1", "blocker=1"]).await;
    world.set("blocker", "2").await;
    filtered.expect(&["blocker 1>2"]).await;

    for value in ["2", "3", "1", "last"] {
        soon(maps.reached(&world.set("a", value).await)).await.unwrap();
    }
    drop(open);
    for change in ["a 1>2", "a 2>3", "a 3>1", "a 1>last"] {
        filtered.expect(&[change]).await;
    }
}

/// The ConfigMaps that are woken by what happens to the Secret `child`, at first `a`'s, while the source is busy.
async fn woken(by_mapper: bool, meanwhile: impl AsyncFnOnce(&World)) -> Vec<String> {
    let world = World::without_collector().await;
    for name in ["a", "b", "c", "last"] {
        world.create(name, "1").await;
    }
    world.child("blocker", json!([])).await;
    let (maps, secrets) = world.informers();
    let (source, filtered, open) = gated(&secrets);
    let owners = |secret: &Secret| -> Vec<String> {
        secret.owner_references().iter().map(|owner| format!("default/{}", owner.name)).collect()
    };
    let controller = Controller::new(&maps);
    let journal =
        Journal::of(if by_mapper { controller.watches(source, owners) } else { controller.owns(source) });
    journal.up_to("last=1").await;
    world.child("child", owner("v1", "ConfigMap", "a")).await;
    journal.expect(&["a=1"]).await;
    patch(&world.secrets, "blocker", json!({ "labels": { "v": "2" } })).await;
    filtered.expect(&["blocker >2"]).await;

    meanwhile(&world).await;
    soon(secrets.reached(&world.child("last", owner("v1", "ConfigMap", "last")).await)).await.unwrap();
    drop(open);
    let mut woken = journal.up_to("last=1").await;
    woken.sort();
    woken.dedup();
    woken
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_owner_that_a_child_had_is_woken() {
    for by_mapper in [false, true] {
        let moves = async |world: &World| {
            for name in ["b", "c"] {
                patch(&world.secrets, "child", json!({ "ownerReferences": owner("v1", "ConfigMap", name) }))
                    .await;
            }
        };
        assert_eq!(woken(by_mapper, moves).await, ["a=1", "b=1", "c=1", "last=1"]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_delete_under_one_name_wakes_its_owner() {
    for by_mapper in [false, true] {
        let remakes = async |world: &World| {
            for name in ["b", "c"] {
                world.secrets.delete("child", &Default::default()).await.unwrap();
                world.child("child", owner("v1", "ConfigMap", name)).await;
            }
            world.secrets.delete("child", &Default::default()).await.unwrap();
        };
        assert_eq!(woken(by_mapper, remakes).await, ["a=1", "b=1", "c=1", "last=1"]);
    }
}

#[tokio::test]
async fn a_filter_holds_while_one_namespace_is_unlisted() {
    let (world, set) = (World::new().await, NamespaceSet::from_iter(["default"]));
    world.create("a", "1").await;
    world.server.inject(Fault::status(403).namespace("forbidden")).unwrap();
    let maps = world.cluster.informer::<ConfigMap>().namespace_set(&set).start();
    soon(maps.synced()).await.unwrap();
    let proxy = world.server.proxy().await.unwrap();
    proxy.stall();
    let slow = Cluster::from_config(proxy.config()).unwrap().informer::<Namespace>().start();
    let source = Source::new(&maps).filter(|_, new| value(new) == "passes");
    let journal = Journal::of(Controller::new(source).owns(&slow));
    journal.expect_silence().await;
    set.insert("forbidden");
    proxy.heal().await.unwrap();
    journal.expect(&["a=1"]).await;
    world.set("a", "ignored").await;
    journal.expect_silence().await;
    world.set("a", "passes").await;
    journal.expect(&["a=passes"]).await;
}
