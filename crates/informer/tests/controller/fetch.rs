//! `ctx.fetch` of few names, and of those that cannot be watched. Each ConfigMap's label `v` names the Secret that it reads.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_informer::{Action, Cluster, Controller};
use kube_informer_testkit::{Fault, Verb};
use serde_json::json;

use crate::support::{Journal, World, until, value};
use crate::warnings::Warnings;

fn of(cluster: &Cluster) -> Controller<ConfigMap> {
    Controller::new(&cluster.informer().namespace("default").start())
}

fn fetching(controller: Controller<ConfigMap>) -> Journal {
    Journal::of_reads(controller, async |map, ctx| {
        let secret = ctx.fetch::<Secret>(("default", value(&*map))).await?;
        Ok(secret.map_or("none".into(), |secret| value(&*secret)))
    })
}

async fn follows(world: &World, controller: Controller<ConfigMap>) {
    world.create("a", "x").await;
    let journal = fetching(controller);
    journal.expect_only(&["a: none"]).await;
    world.secret("x", "1").await;
    journal.expect_only(&["a: 1"]).await;
    world.secret("y", "1").await;
    world.secrets.delete("x", &Default::default()).await.unwrap();
    journal.expect_only(&["a: none"]).await;
}

#[tokio::test]
async fn a_name_has_one_watch_for_as_long_as_a_key_reads_it() {
    let world = World::new().await;
    follows(&world, of(&world.cluster)).await;
    world.create("b", "x").await;
    world.create("c", "y").await;
    until(async || world.server.open_watches().unwrap() == 3).await;
    world.set("c", "x").await;
    until(async || world.server.open_watches().unwrap() == 2).await;
    for map in ["a", "b", "c"] {
        world.delete(map).await;
    }
    until(async || world.server.open_watches().unwrap() == 1).await;
    for read in world.requests_for("secrets") {
        let is_named = read.query("fieldSelector").is_some_and(|it| it.starts_with("metadata.name="));
        assert!(is_named || ![Verb::List, Verb::Watch].contains(&read.verb()), "{read:?}");
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn it_watches_under_resource_names_and_names_the_rule_for_another_name() {
    let (world, warnings) = (World::real().await, Warnings::capture());
    let rule = json!({ "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["x"], "verbs": ["list", "watch"] });
    let user = world.user_with(vec![rule]).await;
    follows(&world, of(&user)).await;
    tokio::spawn(
        of(&user).run(async |_, ctx| Ok(ctx.fetch::<Secret>("default/y").await.map(|_| Action::done())?)),
    );
    warnings
        .expect(r#"Role in namespace "default": {apiGroups: [""], resources: ["secrets"], verbs: ["get"], resourceNames: ["y"]}"#)
        .await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn with_only_get_it_polls() {
    let world = World::real().await;
    let rule =
        json!({ "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["x"], "verbs": ["get"] });
    follows(&world, of(&world.user_with(vec![rule]).await)).await;
}

#[tokio::test]
async fn a_missing_type_and_a_refusal_are_not_absence_and_the_key_is_woken_when_they_end() {
    let world = World::new().await;
    world.create("a", "x").await;
    world.server.inject(Fault::status(404).resource("secrets")).unwrap();
    let journal = fetching(of(&world.cluster));
    journal.expect_only(&["a: NotFound"]).await;
    world.server.clear_faults();
    journal.expect_only(&["a: none"]).await;
}

#[tokio::test]
async fn a_watch_comes_back_after_a_passing_refusal_and_a_bare_name_starts_none() {
    let world = World::new().await;
    world.create("a", "x").await;
    world.secret("x", "1").await;
    fetching(of(&world.cluster)).expect(&["a: 1"]).await;
    until(async || world.server.open_watches().unwrap() == 2).await;
    let count = |verb| world.requests_for("secrets").iter().filter(|it| it.verb() == verb).count();
    world.server.inject(Fault::status(403).resource("secrets").verbs([Verb::List, Verb::Watch])).unwrap();
    world.server.close_watches().unwrap();
    until(async || count(Verb::Get) > 0).await;
    world.server.clear_faults();
    until(async || world.server.open_watches().unwrap() == 2).await;

    let journal = Journal::of_reads(of(&world.cluster), async |_, ctx| {
        ctx.fetch::<Secret>("x").await.map(|_| String::new())
    });
    journal.expect(&["a: Invalid"]).await;
    assert!(world.requests_for("secrets").iter().all(|it| it.namespace().is_some()));
}

async fn fifty_names_that_cannot_be_watched(world: &World, cluster: &Cluster, requests: impl Fn() -> usize) {
    let warnings = Warnings::capture();
    for number in 0..50 {
        world.secret(&format!("n{number}"), "1").await;
        world.create(&format!("n{number}"), &format!("n{number}")).await;
    }
    let journal = fetching(of(cluster));
    let expected: Vec<String> = (0..50).map(|number| format!("n{number}: 1")).collect();
    journal.expect_only(&expected.iter().map(String::as_str).collect::<Vec<&str>>()).await;
    world.secret("n0", "2").await;
    journal.up_to("n0: 2").await;
    let (began, before) = (std::time::Instant::now(), requests());
    tokio::time::sleep(Duration::from_secs(10)).await;
    // Each 10 s: a poll of each name, and five tries of a watch at three requests each.
    let (made, rounds) = (requests() - before, began.elapsed().as_secs() as usize / 10 + 1);
    assert!(made <= 65 * rounds, "{made} requests");
    assert_eq!(warnings.count("are polled every 10 s"), 1);
}

#[tokio::test]
async fn a_refused_watch_means_polls_and_one_warning() {
    let world = World::new().await;
    world.server.inject(Fault::status(403).resource("secrets").verbs([Verb::Watch])).unwrap();
    fifty_names_that_cannot_be_watched(&world, &world.cluster, || world.server.requests().unwrap().len())
        .await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn with_get_and_list_but_no_watch_it_polls_and_warns_once() {
    let world = World::real().await;
    world
        .user_with(vec![json!({ "apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"] })])
        .await;
    // A relay has no TLS, so the token is added by a client of our own.
    let relay = world.server.relay().await.unwrap();
    let mut config = relay.config();
    config.auth_info = world.server.nobody().unwrap();
    let user = Cluster::from_client(config.try_into().unwrap());
    fifty_names_that_cannot_be_watched(&world, &user, || relay.requests().len()).await;
}

async fn a_miss_and_a_poll_wait_as_retry_after_says(world: World) {
    for by_fetch in [false, true] {
        let relay = world.server.relay().await.unwrap();
        let (cluster, name) = (Cluster::from_config(relay.config()).unwrap(), format!("fetch-{by_fetch}"));
        let secrets = cluster.informer::<Secret>().start();
        secrets.synced().await.unwrap();
        let (before, wait) = (relay.requests().len(), Duration::from_secs(3));
        relay.inject(Fault::status(429).retry_after(wait).resource("secrets").times(1)).unwrap();
        world.create(&name, "x").await;
        let controller =
            Controller::new(&cluster.informer::<ConfigMap>().fields(format!("metadata.name={name}")).start());
        let journal = Journal::of_reads(controller.max_fetch_watches(0), async move |_, ctx| {
            let secret =
                if by_fetch { ctx.fetch("default/x").await } else { ctx.get(&secrets, "default/x").await };
            secret.map(|secret| secret.is_some().to_string())
        });
        journal.expect(&[&format!("{name}: false")]).await;
        let requests = relay.requests();
        let times: Vec<_> = requests[before..]
            .iter()
            .filter(|it| it.resource() == Some("secrets"))
            .map(|it| it.at())
            .collect();
        assert!(times[1] - times[0] >= wait, "{times:?}");
    }
}

#[tokio::test]
async fn a_long_retry_after_fails_every_reader_without_a_request() {
    let world = World::new().await;
    world
        .server
        .inject(Fault::status(429).retry_after(Duration::from_secs(100)).resource("secrets"))
        .unwrap();
    let journal = fetching(of(&world.cluster).max_fetch_watches(0));
    for name in ["a", "b"] {
        world.create(name, name).await;
        journal.expect(&[&format!("{name}: Busy")]).await;
    }
    assert_eq!(world.requests_for("secrets").len(), 1);
}

on_both_servers!(a_miss_and_a_poll_wait_as_retry_after_says);
