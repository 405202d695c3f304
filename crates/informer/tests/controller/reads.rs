//! Tracked reads from informers. Each ConfigMap's label `v` says what it reads.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube::core::{Expression, ObjectMeta, Selector};
use kube_informer::{Action, Cluster, Controller, ErrorKind, Informer, Shard};
use serde_json::json;

use crate::support::{Journal, World, patch, soon, until, value};

fn names<K: kube::Resource>(objects: Vec<Arc<K>>) -> String {
    objects.iter().map(|object| object.name_any()).collect::<Vec<String>>().join(",")
}

fn getting<K: kube::Resource + Send + Sync + 'static>(world: &World, secrets: Informer<K>) -> Journal {
    Journal::of_reads(Controller::new(&world.informers().0), async move |map, ctx| {
        let secret = ctx.get(&secrets, value(&*map).replace("--", "/")).await?;
        Ok(secret.map_or("none".into(), |secret| value(&*secret)))
    })
}

async fn a_name_wakes_its_readers_as_it_comes_changes_and_goes(world: World) {
    for (map, secret) in [("a", "default--x"), ("b", "default--x"), ("c", "default--y")] {
        world.create(map, secret).await;
    }
    let journal = getting(&world, world.cluster.informer::<Secret>().lazy().start());
    journal.expect_only(&["a: none", "b: none", "c: none"]).await;
    world.secret("x", "1").await;
    journal.expect_only(&["a: 1", "b: 1"]).await;

    // A success replaces the key's reads, and a delete drops them.
    world.set("b", "default--y").await;
    journal.expect_only(&["b: none"]).await;
    world.secret("x", "2").await;
    journal.expect_only(&["a: 2"]).await;
    world.delete("c").await;
    world.secret("y", "1").await;
    journal.expect_only(&["b: 1"]).await;
    world.secrets.delete("x", &Default::default()).await.unwrap();
    journal.expect_only(&["a: none"]).await;
}

async fn a_selector_and_an_index_wake_for_the_old_and_the_new_value(world: World) {
    let (maps, secrets) = world.informers();
    let by_value = secrets.index("v", |secret| Some(value(secret)));
    for (map, reads) in [("in", "1"), ("index", "2"), ("not", "1"), ("other", "3")] {
        world.create(map, reads).await;
    }
    let journal = Journal::of_reads(Controller::new(&maps), async move |map, ctx| {
        let term = match &*map.name_any() {
            "index" => return ctx.indexed(&by_value, &*value(&*map)).await.map(names),
            "not" => Expression::NotEqual("v".into(), value(&*map)),
            _ => Expression::In("v".into(), [value(&*map), "9".into()].into()),
        };
        ctx.matching(&secrets, Some("default"), &Selector::from(term)).await.map(names)
    });
    journal.expect_only(&["in: ", "index: ", "not: ", "other: "]).await;
    world.secret("y", "1").await;
    journal.expect_only(&["in: y"]).await;
    world.secret("x", "1").await;
    journal.expect_only(&["in: x,y"]).await;
    world.secret("x", "2").await;
    journal.expect_only(&["in: y", "index: x", "not: x"]).await;
    world.secrets.delete("x", &Default::default()).await.unwrap();
    journal.expect_only(&["index: ", "not: "]).await;
}

async fn an_index_gives_no_partial_answer_and_wakes_its_readers_when_it_is_whole_again(world: World) {
    // Another namespace's trouble is not ours.
    world.namespace("before").await;
    let theirs = crate::support::object::<Secret>(json!({ "name": "s", "labels": { "v": "unreadable" } }));
    kube::Api::namespaced(world.server.client(), "before")
        .create(&Default::default(), &theirs)
        .await
        .unwrap();
    let secrets = world.cluster.informer::<Secret>();
    let secrets = secrets.transform(|secret| assert_ne!(value(secret), "unreadable")).start();
    let by_value =
        secrets.index("v", |secret| Some(value(secret)).inspect(|value| assert_ne!(value, "panics")));
    world.secret("x", "1").await;
    let journal = Journal::of_reads(Controller::new(&world.informers().0), async move |_, ctx| {
        ctx.indexed(&by_value, "1").await.map(names)
    });
    for (map, bad) in [("a", "panics"), ("b", "unreadable")] {
        soon(secrets.reached(&world.secret(bad, bad).await)).await.unwrap();
        world.create(map, "").await;
        journal.expect_only(&[&format!("{map}: Unreadable")]).await;
        world.secret(bad, "2").await;
        journal.expect_only(&[&format!("{map}: x")]).await;
    }
}

async fn a_cache_that_lags_is_waited_for_and_never_taken_for_absence(world: World) {
    let relay = world.server.relay().await.unwrap();
    relay.inject(kube_informer_testkit::Fault::lag(Duration::from_secs(1)).resource("secrets")).unwrap();
    let secrets = Cluster::from_config(relay.config()).unwrap().informer::<Secret>().start();
    soon(secrets.synced()).await.unwrap();
    let journal = getting(&world, secrets);
    world.secret("x", "1").await;
    world.create("a", "default--x").await;
    journal.expect_only(&["a: 1"]).await;
}

on_both_servers!(
    an_index_gives_no_partial_answer_and_wakes_its_readers_when_it_is_whole_again,
    a_name_wakes_its_readers_as_it_comes_changes_and_goes,
    a_selector_and_an_index_wake_for_the_old_and_the_new_value,
    a_cache_that_lags_is_waited_for_and_never_taken_for_absence
);

#[tokio::test]
async fn what_cannot_be_known_is_an_error_and_its_mending_wakes_the_key() {
    #[derive(serde::Deserialize, kube::Resource)]
    #[resource(inherit = Secret)]
    struct Sealed {
        metadata: ObjectMeta,
        #[expect(dead_code)]
        immutable: bool,
    }
    let world = World::new().await;
    world.secret("x", "1").await;
    for (map, secret) in [("bare", "x"), ("elsewhere", "other--x"), ("unreadable", "default--x")] {
        world.create(map, secret).await;
    }
    let journal = getting(&world, world.cluster.informer::<Sealed>().namespace("default").start());
    journal.expect_only(&["bare: Invalid", "elsewhere: Invalid", "unreadable: Unreadable"]).await;
    let sealed = kube::api::Patch::Merge(json!({ "immutable": true }));
    world.secrets.patch("x", &Default::default(), &sealed).await.unwrap();
    journal.expect_only(&["unreadable: 1"]).await;
}

#[tokio::test]
async fn a_failure_adds_to_the_reads_and_the_last_key_lets_go_of_the_informer() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create("a", "x").await;
    let state = (journal.clone(), world.cluster.clone());
    let controller = Controller::new(&world.cluster.informer::<ConfigMap>().start());
    let running = controller.run_with(state, async |map: Arc<ConfigMap>, ctx, (journal, cluster)| {
        ctx.get(&cluster.informer::<Secret>().start(), ("default", value(&*map))).await?;
        journal.note(value(&*map));
        anyhow::ensure!(value(&*map) == "x");
        Ok(Action::done())
    });
    tokio::spawn(running.on_error(|_, _, _| Action::done()));
    journal.expect_only(&["x"]).await;
    world.set("a", "y").await;
    journal.expect_only(&["y"]).await;
    for secret in ["x", "y"] {
        world.secret(secret, "1").await;
        journal.expect_only(&["y"]).await;
    }
    assert_eq!(world.server.open_watches().unwrap(), 2);
    patch(&world.maps, "a", json!({ "labels": { "v": "x" } })).await;
    world.delete("a").await;
    until(async || world.server.open_watches().unwrap() == 1).await;
}

#[tokio::test]
async fn an_informer_that_dies_under_a_tracked_read_ends_the_run() {
    let (world, journal) = (World::new().await, Journal::default());
    world.secret("x", "1").await;
    world.create("a", "1").await;
    let (secrets, runtime) = world.elsewhere::<Secret>();
    let controller = Controller::new(&world.informers().0);
    let running = tokio::spawn(controller.run_with(
        (journal.clone(), secrets),
        async |_: Arc<_>, ctx, (journal, secrets)| {
            journal.note(ctx.get(&secrets, "default/x").await?.unwrap().name_any());
            anyhow::Ok(Action::done())
        },
    ));
    journal.up_to("x").await;
    runtime.shutdown_background();
    let error = soon(running).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Stopped && error.to_string().contains("secrets"), "{error}");
}

#[tokio::test]
async fn a_shard_gives_no_partial_answer_and_a_blocked_informer_stalls_no_write() {
    let world = World::new().await;
    for name in ["blocked", "index", "nowhere", "selector"] {
        world.create(name, "1").await;
    }
    let all = world.cluster.informer::<Secret>().start();
    let sharded = world.cluster.shard(Shard::new(0, 2).unwrap()).informer::<Secret>().start();
    let (by_value, blocked) =
        (sharded.index("v", |it| Some(value(it))), world.cluster.informer::<Secret>().labels("a b").start());
    let journal = Journal::of_reads(Controller::new(&world.informers().0), async move |map, ctx| match &*map
        .name_any()
    {
        "index" => ctx.indexed(&by_value, "1").await.map(names),
        "nowhere" => ctx.matching(&all, Some(""), &Selector::default()).await.map(names),
        // It must not match the Secrets below, or they would wake this key too.
        "selector" => ctx.matching(&sharded, None, &Selector::from_iter([("v", "1")])).await.map(names),
        _ => {
            let secret = crate::support::object::<Secret>(json!({ "generateName": "x" }));
            kube::Api::default_namespaced(ctx.client()).create(&Default::default(), &secret).await.unwrap();
            ctx.get(&blocked, "default/x").await.map(|_| String::new())
        }
    });
    journal
        .expect_only(&["blocked: Invalid", "index: Invalid", "nowhere: Invalid", "selector: Invalid"])
        .await;
    world.set("blocked", "2").await;
    journal.expect(&["blocked: Invalid"]).await;
}
