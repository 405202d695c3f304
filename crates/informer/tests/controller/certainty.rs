//! What is not deleted never looks deleted.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube_informer::{Action, Cluster, Controller, ErrorKind, NamespaceSet, Shard};
use kube_informer_testkit::Fault;
use serde_json::json;

use crate::support::{Journal, World, object, owner, soon, triggers, until, value};

#[tokio::test]
async fn an_unreadable_object_is_not_reconciled_until_it_is_mended() {
    let world = World::without_collector().await;
    world.create("broken-later", "1").await;
    world.create("never-read", "bad").await;
    let maps = world.cluster.informer::<ConfigMap>().transform(|map| assert_ne!(value(map), "bad")).start();
    let journal = Journal::of(Controller::new(&maps).owns(&world.informers().1));
    journal.expect(&["broken-later=1"]).await;
    world.set("broken-later", "bad").await;
    until(async || maps.status().set_aside().len() == 2).await;

    for name in ["broken-later", "never-read"] {
        world.child(name, owner("v1", "ConfigMap", name)).await;
    }
    journal.expect_silence().await;
    world.set("never-read", "mended").await;
    journal.expect(&["never-read=mended"]).await;
}

#[tokio::test]
async fn the_objects_of_a_removed_namespace_are_not_reconciled() {
    let world = World::without_collector().await;
    world.namespace("leaving").await;
    world.create("leaving/a", "1").await;
    let child: Secret = object(json!({ "name": "child", "ownerReferences": owner("v1", "ConfigMap", "a") }));
    Api::namespaced(world.server.client(), "leaving").create(&Default::default(), &child).await.unwrap();
    let set = NamespaceSet::from_iter(["default", "leaving"]);
    let secrets = world.cluster.informer::<Secret>().namespace_set(&set).start();
    let maps = world.cluster.informer::<ConfigMap>().namespace_set(&set).start();
    let journal = Journal::of(Controller::new(&maps).owns(&secrets));
    // The object and its child may each have led to a reconcile.
    journal.up_to("leaving/a=1").await;
    world.create("settled", "1").await;
    journal.up_to("settled=1").await;

    set.remove("leaving");
    world.create("after", "1").await;
    journal.expect(&["after=1"]).await;
    set.insert("leaving");
    journal.expect(&["leaving/a=1"]).await;
}

#[tokio::test]
async fn a_new_namespace_waits_for_its_children_and_the_others_go_on() {
    let world = World::new().await;
    world.namespace("new").await;
    world.create("new/a", "1").await;
    world.create("b", "1").await;
    let set = NamespaceSet::from_iter(["default"]);
    let maps = world.cluster.informer::<ConfigMap>().namespace_set(&set).start();
    let secrets = world.cluster.informer::<Secret>().namespace_set(&set).start();
    let journal = Journal::of(Controller::new(&maps).owns(&secrets));
    journal.expect(&["b=1"]).await;

    world.server.inject(Fault::stall().resource("secrets").namespace("new")).unwrap();
    set.insert("new");
    until(async || maps.get("new/a").is_some()).await;
    world.set("b", "2").await;
    journal.expect(&["b=2"]).await;
    world.server.clear_faults();
    journal.expect(&["new/a=1"]).await;
}

fn half(index: u32) -> Shard {
    Shard::new(index, 2).unwrap()
}

/// Each controller is awaited alone, with no election.
async fn shards_reconcile_only_their_own_keys(world: World, by_namespace: bool) {
    let keys: Vec<String> = (0..16).map(|n| format!("{}-team/map", char::from(b'a' + n))).collect();
    for key in &keys {
        world.namespace(key.trim_end_matches("/map")).await;
        world.create(key, "1").await;
    }
    let mut seen = Vec::new();
    for index in 0..2 {
        let shard = if by_namespace { half(index).by_namespace() } else { half(index) };
        let maps = world.cluster.shard(shard).informer::<ConfigMap>().labels("v").start();
        soon(maps.synced()).await.unwrap();
        let (wake, woken) = triggers();
        let journal = Journal::of(Controller::new(&maps).triggers(woken));
        let mut own = maps.keys();
        own.sort();
        let entries: Vec<String> = own.iter().map(|key| format!("{key}=1")).collect();
        let entries: Vec<&str> = entries.iter().map(String::as_str).collect();
        journal.expect(&entries).await;
        keys.iter().for_each(|key| wake(key));
        journal.expect(&entries).await;

        if let Some(namespace) = own.first().filter(|_| by_namespace).and_then(|key| key.namespace()) {
            wake(&format!("{namespace}/never-made"));
            journal.expect(&[&format!("{namespace}/never-made gone")]).await;
        }
        seen.extend(own);
    }
    seen.sort();
    assert!(seen.iter().map(|key| key.as_str()).eq(&keys));
}

#[tokio::test]
async fn a_key_of_another_shard_is_not_reconciled() {
    shards_reconcile_only_their_own_keys(World::new().await, true).await;
    shards_reconcile_only_their_own_keys(World::new().await, false).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_server_tells_another_shards_key_from_a_deleted_one() {
    shards_reconcile_only_their_own_keys(World::real().await, false).await;
}

#[tokio::test]
async fn an_object_that_is_made_again_in_another_shard_is_not_reconciled_as_deleted() {
    let world = World::new().await;
    // By FNV-1a, the uids "foobar" and "a" are in shard 1, and "ab" is in shard 0.
    let load = |name: &str, uid: &str| {
        let map: ConfigMap = object(json!({ "namespace": "default", "name": name, "uid": uid }));
        world.server.load(&map).unwrap();
    };
    load("moves", "foobar");
    load("will-go", "a");
    let proxy = world.server.proxy().await.unwrap();
    let maps = Cluster::from_config(proxy.config()).unwrap().shard(half(1)).informer::<ConfigMap>().start();
    let journal = Journal::of(Controller::new(&maps));
    journal.expect(&["moves=", "will-go="]).await;

    proxy.refuse().await.unwrap();
    load("moves", "ab");
    world.delete("will-go").await;
    world.server.compact().await.unwrap();
    proxy.heal().await.unwrap();
    journal.expect(&["will-go gone"]).await;
}

#[tokio::test]
async fn children_in_a_shard_that_would_hide_some_are_refused() {
    let world = World::new().await;
    let maps = world.cluster.shard(half(0).by_namespace()).informer::<ConfigMap>().start();
    for (shard, refused) in [(half(0), true), (half(1).by_namespace(), true), (half(0).by_namespace(), false)]
    {
        let secrets = world.cluster.shard(shard).informer::<Secret>().start();
        let controller = Controller::new(&maps).owns(&secrets).shutdown_on(async {});
        let outcome = controller.run(async |_, _| Ok(Action::done())).await;
        assert_eq!(outcome.map_err(|error| error.kind()).err(), refused.then_some(ErrorKind::Invalid));
    }
}
