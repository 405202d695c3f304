//! Under a selector the server says `DELETED` of living objects too, as in kubernetes-client/python#2228.

use futures::{StreamExt, stream};
use kube_informer_testkit::{Fault, Server, Verb};
use serde_json::{Value, json};

use crate::harness::World;

fn selected() -> Value {
    json!({"metadata": {"labels": {"app": "web"}}})
}

async fn unlabel(world: &World, name: &str) {
    world.patch("ConfigMap", name, json!({"metadata": {"labels": null}})).await;
}

async fn many_leave_at_once(world: &World) {
    let names = Vec::from_iter((0..300).map(|n| format!("m{n:03}")));
    stream::iter(&names).for_each_concurrent(8, |name| world.create("ConfigMap", name, selected())).await;
    let mut terminating = selected();
    terminating["metadata"]["finalizers"] = json!(["example.com/wait"]);
    world.create("ConfigMap", "terminating", terminating).await;
    world.delete("terminating").await;
    world.create("ConfigMap", "z", selected()).await;
    let running = world.watch("cm -l app=web -o brief --watch-only --record r").await;
    stream::iter(&names).for_each_concurrent(32, |name| unlabel(world, name)).await;
    unlabel(world, "terminating").await;
    world.delete("z").await;
    running.until_out("default/z").await;

    let left = names.iter().map(String::as_str).chain(["terminating"]);
    let mut expected =
        Vec::from_iter(left.map(|name| format!("configmaps default/{name}  left the selection")));
    expected.push("configmaps default/z  deleted".into());
    for ended in [running.stop().await, world.run("replay r -o brief").await] {
        let mut lines = ended.brief();
        lines.sort_unstable();
        assert_eq!(lines, expected);
    }
}

#[tokio::test]
async fn three_hundred_objects_that_lose_the_label_at_once_have_all_left() {
    many_leave_at_once(&World::new().await).await;
}

async fn they_go_while_nothing_watches(world: &World) {
    for name in ["deleted", "leaves"] {
        world.create("ConfigMap", name, selected()).await;
    }
    let run = async |line: &str| world.run(&format!("{line} -o brief")).await.success();
    let watches = ["-l app=web --state s", "-l app=web --record selected", "--record everything"];
    for flags in watches {
        run(&format!("watch cm --until-synced {flags}")).await;
    }
    unlabel(world, "leaves").await;
    world.delete("deleted").await;
    let known =
        ["configmaps default/deleted  deleted, unseen", "configmaps default/leaves  left the selection"];
    assert_eq!(run(&format!("watch cm --until-synced {}", watches[0])).await.brief(), known);
    for flags in &watches[1..] {
        run(&format!("watch cm --until-synced {flags}")).await;
    }
    let unknown =
        ["deleted", "leaves"].map(|name| format!("configmaps default/{name}  deleted or left, unseen"));
    for flag in ["--net", "--watch-only"] {
        assert_eq!(run(&format!("replay everything -l app=web {flag}")).await.brief(), known);
        assert_eq!(run(&format!("replay selected {flag}")).await.brief(), unknown);
    }
}

#[tokio::test]
async fn a_tombstone_says_deleted_only_where_that_is_known() {
    they_go_while_nothing_watches(&World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn objects_that_leave_a_real_servers_selector_are_not_called_deleted() {
    let world = World::on(Server::real().await.unwrap());
    many_leave_at_once(&world).await;
    they_go_while_nothing_watches(&world).await;
}

#[tokio::test]
async fn without_the_servers_answer_every_output_says_deleted_or_left() {
    let world = World::new().await;
    world.create("ConfigMap", "a", selected()).await;
    let running = world.watch("cm -l app=web -o brief --watch-only --record r").await;
    world.server.inject(Fault::status(403).verbs([Verb::List]).resource("configmaps")).unwrap();
    unlabel(&world, "a").await;
    running.until_out("default/a").await;
    assert_eq!(running.stop().await.brief(), ["configmaps default/a  deleted or left"]);

    // Earlier releases have no such mark, and did not always ask.
    let marked = String::from_utf8(world.read("r")).unwrap();
    let unmarked = marked.replace(r#""mayHaveLeft":true,"#, "");
    assert_ne!(marked, unmarked);
    std::fs::write(world.folder.path().join("earlier"), unmarked).unwrap();
    for file in ["r", "earlier"] {
        for flags in ["-o pop", "-o brief", "-o diff", "-o brief --net"] {
            let out = world.run(&format!("replay {file} {flags}")).await.success().out;
            assert!(out.contains("deleted or left"), "{file} {flags}: {out}");
        }
        assert_eq!(
            world.run(&format!("replay {file} -o json")).await.json()[0]["deltas"][0]["mayHaveLeft"],
            true
        );
    }
}
