//! `'*'`, categories and `--children`: types that nobody has named, and that come, go or fail.

use std::time::{Duration, Instant};

use kube_informer_testkit::{Fault, Server};
use serde_json::{Value, json};

use crate::harness::{Running, World, crd};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

async fn create(world: &World, kind: &str, version: &str, name: &str) {
    let path = format!("/apis/example.com/{version}/namespaces/default/{}s", kind.to_lowercase());
    let object =
        json!({"apiVersion": format!("example.com/{version}"), "kind": kind, "metadata": {"name": name}});
    world.send("POST", &path, "json", &object).await;
}

async fn kinds_come_and_go(world: World) {
    world.install("Early", &["v1"]).await;
    create(&world, "Early", "v1", "old").await;
    let running = world.watch("* -n default -o brief --watch-only --exclude cm --record r --state s").await;
    world.put("excluded", "1").await;
    let event = json!({"involvedObject": {"namespace": "default"}, "reason": "Tested"});
    world.create("Event", "told-once", event).await;
    world.create("Secret", "s", json!({"stringData": {"password": "not-for-show"}})).await;
    world.install("Late", &["v1"]).await;
    let installed = Instant::now();
    create(&world, "Late", "v1", "new").await;
    running.until_out("default/new").await;
    println!("a new kind was printed after {:?}", installed.elapsed());
    world.send("DELETE", &format!("{CRDS}/earlys.example.com"), "json", &Value::Null).await;
    running.until_err("no longer served: earlys.example.com").await;
    world.install("Early", &["v1"]).await;
    create(&world, "Early", "v1", "again").await;
    running.until_out("default/again").await;

    let ended = running.stop().await;
    let mut keys = Vec::from_iter(ended.brief().into_iter().map(|line| line.split_once("  ").unwrap().0));
    keys.sort_unstable();
    keys.dedup_by(|later, first| later == first && first.ends_with("old"));
    let expected = [
        "earlys.example.com default/again",
        "earlys.example.com default/old",
        "events default/told-once",
        "lates.example.com default/new",
        "secrets default/s",
    ];
    assert_eq!(keys, expected);
    assert_eq!(ended.err.matches("no longer served").count(), 1, "{}", ended.err);
    assert_eq!(world.run("replay r -o brief").await.success().out, ended.out);
    let recording = String::from_utf8(world.read("r")).unwrap();
    assert!(!recording.contains("bm90LWZvci1zaG93") && !recording.contains("\"Node\""));

    // The state file takes the kinds of today, and tells of one that has gone meanwhile.
    world.send("DELETE", &format!("{CRDS}/lates.example.com"), "json", &Value::Null).await;
    while world.run("watch lates --until-synced").await.code == Some(0) {}
    let later =
        world.run("watch * -n default -o brief --exclude cm --state s --until-synced").await.success();
    assert_eq!(later.brief(), ["lates.example.com default/new  deleted, unseen"]);
}

#[tokio::test]
async fn every_kind_is_watched_also_one_that_comes_or_goes() {
    kinds_come_and_go(World::new().await).await;
}

async fn a_version_gives_way(world: &World) {
    world.install("Widget", &["v1"]).await;
    create(world, "Widget", "v1", "first").await;
    let (free, pinned) = (world.watch("widgets -o json").await, world.watch("widgets.v1.example.com").await);
    let mut next = crd("Widget", &["v1", "v2"]);
    next["spec"]["versions"][0]["served"] = false.into();
    world.send("PATCH", &format!("{CRDS}/widgets.example.com"), "merge-patch+json", &next).await;
    free.until_err("to version v2").await;
    create(world, "Widget", "v2", "second").await;
    free.until_out("second").await;
    let pops = free.stop().await.json();
    assert_eq!(pops.last().unwrap()["deltas"][0]["object"]["apiVersion"], "example.com/v2");
    assert!(pops.iter().all(|pop| pop["deltas"][0]["type"] != "Deleted"));
    pinned.until_err("404").await;
    assert_eq!(pinned.stop().await.pops().len(), 1);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_servers_kinds_and_versions_are_followed() {
    let world = World::on(Server::real().await.unwrap());
    a_version_gives_way(&world).await;
    kinds_come_and_go(world).await;
}

#[tokio::test]
async fn a_forbidden_or_slow_kind_costs_only_itself() {
    let world = World::new().await;
    world.server.inject(Fault::status(403).resource("pods")).unwrap();
    world.create("Service", "web", json!({"spec": {"ports": [{"port": 80}]}})).await;
    for types in ["all", "*"] {
        let ended =
            world.run(&format!("watch {types} --until-synced")).await.fails(1, "the first list lacks pods");
        assert!(ended.out.contains("key=default/web"), "{ended:?}");
        assert_eq!(ended.err.matches("going on without pods").count(), 1, "{}", ended.err);
    }
    world.run("watch pods,svc").await.fails(1, "403");

    world.server.inject(Fault::stall().resource("secrets")).unwrap();
    let running = Running::start(&mut world.command("watch * -n default -o brief"));
    running.until_out("default/web").await;
    world.put("meanwhile", "1").await;
    running.until_out("default/meanwhile").await;
    assert!(!running.text(1).contains("listed "));
    world.server.clear_faults();
    world.create("Secret", "late", json!({})).await;
    running.until_out("default/late").await;
    running.stop().await;
}

#[tokio::test]
async fn a_state_file_outlives_a_change_of_its_category() {
    let world = World::new().await;
    let run = async || world.run("watch all --state s --until-synced -o brief").await.success();
    run().await;
    world.install("Widget", &["v1"]).await;
    create(&world, "Widget", "v1", "w").await;
    assert_eq!(run().await.brief(), ["widgets.example.com default/w  added"]);
    assert_eq!(run().await.out, "");

    let running = world.watch("all").await;
    world.send("DELETE", &format!("{CRDS}/widgets.example.com"), "json", &Value::Null).await;
    running.until_err("no longer served").await;
    world.install("Widget", &["v1"]).await;
    create(&world, "Widget", "v1", "again").await;
    running.until_out("default/again").await;
    running.stop().await;
}

#[tokio::test]
async fn children_are_followed_to_any_depth_and_in_any_order() {
    let server = kube_informer_testkit::Server::builder().real(false).garbage_collection(false);
    let world = World::on(server.start().await.unwrap());
    let owned_by = async |kind: &str, name: &str| {
        let uid = world.api(kind).get(name).await.unwrap().metadata.uid;
        json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": uid}]}})
    };
    for name in ["root", "stranger", "adopted"] {
        world.put(name, "1").await;
    }
    world.create("Secret", "child", owned_by("ConfigMap", "root").await).await;
    world.create("ConfigMap", "grandchild", owned_by("Secret", "child").await).await;
    world.create("Secret", "of-the-stranger", owned_by("ConfigMap", "stranger").await).await;
    world.create("Secret", "of-the-adopted", owned_by("ConfigMap", "adopted").await).await;
    let all = world.watch("* -n default --record r").await;
    // Its first list waits for the Secrets, and must not take in the adoption.
    all.until_out("default/stranger").await;
    let running = world.watch("cm/root --children -o brief").await;
    running.until_out("grandchild").await;
    world.put("stranger", "2").await;
    world.patch("ConfigMap", "adopted", owned_by("ConfigMap", "grandchild").await).await;
    running.until_out("of-the-adopted").await;
    world.delete("grandchild").await;
    running.until_out("deleted").await;
    all.until_out("Deleted").await;
    all.stop().await;
    for ended in [running.stop().await, world.run("replay r cm/root --children -o brief").await] {
        let words = |line: &&str| Vec::from_iter(line.split_whitespace().skip(1).take(2)).join(" ");
        let lines = Vec::from_iter(ended.brief().iter().map(words));
        let expected = [
            "default/root exists",
            "default/child exists",
            "default/grandchild exists",
            "default/adopted metadata.ownerReferences[grandchild]",
            "default/of-the-adopted added",
            "default/grandchild deleted",
        ];
        assert_eq!(lines, expected);
    }
}

/// Measures; docs/contributing/measurements.md has the figures.
#[tokio::test]
#[ignore = "takes ten minutes, and needs a release build and a real kube-apiserver"]
async fn three_hundred_crds_and_twenty_thousand_pods_cost_little() {
    use futures::StreamExt;
    let world = World::on(Server::real().await.unwrap());
    for number in 0..300 {
        world.send("POST", CRDS, "json", &crd(&format!("Kind{number}"), &["v1"])).await;
    }
    let pod = async |number: usize| {
        let env =
            Value::from_iter((0..30).map(
                |it| json!({"name": format!("SETTING_{it}"), "value": format!("{}-{it}", number % 200)}),
            ));
        let resources =
            json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}});
        let container = |name| json!({"name": name, "image": format!("app-{}:1", number % 200), "env": env, "resources": resources});
        let pod = json!({
            "metadata": {"name": format!("pod-{number}"), "labels": {"app": format!("app-{}", number % 200)}},
            "spec": {"containers": [container("app"), container("proxy")], "automountServiceAccountToken": false},
        });
        world.send("POST", "/api/v1/namespaces/default/pods", "json", &pod).await.to_string().len()
    };
    let bytes: usize =
        futures::stream::iter(0..20_000).map(pod).buffer_unordered(16).collect::<Vec<_>>().await.iter().sum();
    let running = world.watch("* -A -o brief").await;
    running.until_out("pod-9999").await;
    tokio::time::sleep(Duration::from_secs(20)).await;
    let proc = |file: &str| {
        std::fs::read_to_string(format!("/proc/{}/{file}", running.child.id().unwrap())).unwrap()
    };
    let ticks = || proc("stat").split(' ').skip(13).take(2).map(|it| it.parse::<f64>().unwrap()).sum::<f64>();
    let before = ticks();
    tokio::time::sleep(Duration::from_secs(120)).await;
    let percent = (ticks() - before) / 120.0;
    let peak =
        proc("status").split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>();
    let peak = peak.unwrap() / 1024;
    println!(
        "{}Pods of {} bytes; peak {peak} MiB; idle {percent:.2}% of a core",
        running.text(1),
        bytes / 20_000
    );
    assert!(peak < 200 && percent < 1.0);
}
