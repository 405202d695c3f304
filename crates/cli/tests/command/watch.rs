use serde_json::json;

use crate::harness::World;

#[tokio::test]
async fn a_pop_is_printed_as_scripts_expect_it() {
    let world = World::new().await;
    world.put("a", "1").await;
    let (pop, json) = (world.watch("cm").await, world.watch("ConfigMap/a -o json").await);
    pop.until_out("Replaced").await;
    json.until_out("Replaced").await;
    world.delete("a").await;
    pop.until_out("Deleted").await;
    json.until_out("Deleted").await;

    let pop = pop.stop().await;
    assert_eq!(
        pop.out,
        "POP  n=1  key=default/a  types=[Replaced]\nPOP  n=1  key=default/a  types=[Deleted]\n"
    );
    assert!(
        pop.err.contains("summary: 2 Pops, 2 deltas (0 coalesced), 0 tombstones, 0 relists"),
        "{}",
        pop.err
    );
    let [listed, deleted] = &json.stop().await.json()[..] else { panic!() };
    assert_eq!([&listed["resource"], &listed["key"]], ["configmaps", "default/a"]);
    assert_eq!(
        [&listed["initial"], &deleted["initial"], &deleted["deltas"][0]["tombstone"]],
        [true, false, false]
    );
    assert_eq!(listed["time"].as_str().unwrap().len(), "2026-01-05T10:00:04.120Z".len());
    let object = &listed["deltas"][0]["object"];
    assert_eq!([&object["apiVersion"], &object["kind"], &object["data"]["value"]], ["v1", "ConfigMap", "1"]);
}

#[tokio::test]
async fn several_types_are_told_apart_and_selected_as_in_kubectl() {
    let world = World::new().await;
    world.create("ConfigMap", "a", json!({"metadata": {"labels": {"team": "ads"}}})).await;
    world.create("ConfigMap", "b", json!({})).await;
    world.create("Secret", "a", json!({})).await;
    let listed = async |line: &str| world.run(&format!("watch --until-synced {line}")).await.success().out;
    let both = "POP  n=1  key=default/a  types=[Replaced]  resource=configmaps\n\
                POP  n=1  key=default/a  types=[Replaced]  resource=secrets\n";
    assert_eq!(listed("secrets,cm,configmaps a").await, both);
    assert_eq!(listed("secret/a cm/a").await, both);
    assert_eq!(
        listed("cm -l team=ads --emit-replaced=false").await,
        "POP  n=1  key=default/a  types=[Sync]\n"
    );
    assert_eq!(
        listed("cm -A --field-selector metadata.name=b").await,
        "POP  n=1  key=default/b  types=[Replaced]\n"
    );
    assert_eq!(listed("ns default -n other").await, "POP  n=1  key=default  types=[Replaced]\n");
    assert_eq!(listed("cm -n other").await, "");
}

#[tokio::test]
async fn watch_only_hides_the_list_but_diffs_against_it() {
    let world = World::new().await;
    world.put("a", "old").await;
    let running = world.watch("cm --watch-only -o diff").await;
    world.put("a", "new").await;
    running.until_out("new\n").await;
    let out = running.stop().await.out;
    assert!(out.starts_with("Updated default/a  configmaps  "), "{out}");
    assert!(out.ends_with("\n  data:\n-   value: old\n+   value: new\n\n"), "{out}");
}

#[tokio::test]
async fn a_resync_repeats_the_objects_and_for_ends_the_watch() {
    let world = World::new().await;
    world.put("a", "1").await;
    world.watch("cm --resync 50ms").await.until_out("key=default/a  types=[Sync]").await;
    world.run("watch cm --for 200ms --pop-delay 1h").await.success();
}

#[tokio::test]
async fn an_outage_is_announced_and_outlived() {
    let world = World::new().await;
    let running = world.watch("cm").await;
    world.server.stop().await.unwrap();
    running.until_err("stale").await;
    world.server.restart().await.unwrap();
    world.put("a", "1").await;
    running.until_err("live again").await;
    running.until_out("key=default/a").await;
    running.stop().await;
}

#[tokio::test]
async fn every_output_says_when_a_relist_finds_a_new_object_under_an_old_name() {
    let world = World::new().await;
    world.put("a", "1").await;
    let mut watches = Vec::new();
    for format in ["pop", "diff", "json"] {
        let running = world.watch(&format!("cm -o {format}")).await;
        running.until_out("Replaced").await;
        watches.push(running);
    }
    world.server.stop().await.unwrap();
    let metadata = json!({"name": "a", "namespace": "default", "uid": "another"});
    world.server.load(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).unwrap();
    world.server.restart().await.unwrap();
    for running in watches {
        running.until_out("recreated").await;
    }
}
