//! What is said of a change: its fields, its writers, and the fights between them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::{Running, World};

/// Records ConfigMaps while `writes` runs.
async fn record(world: &World, writes: impl Future<Output = ()>) {
    let running = world.watch("cm --record r").await;
    writes.await;
    world.put("the-end", "").await;
    running.until_out("the-end").await;
    running.stop().await;
}

#[tokio::test]
async fn each_output_names_a_writer_only_for_its_own_fields() {
    let world = World::new().await;
    world.create("ConfigMap", "a", json!({"data": {"n": "first", "x": "1"}})).await;
    record(&world, async {
        world.patch_as("alice", "ConfigMap", "a", json!({"data": {"n": "second"}})).await;
        world.patch_as("bob", "ConfigMap", "a", json!({"data": {"x": null}})).await;
        world.patch_as("carol", "ConfigMap", "a", json!({"metadata": {"labels": {"team": "ads"}}})).await;
        world.delete("a").await;
    })
    .await;
    let replay = async |line: &str| world.run(&format!("replay r cm/a {line}")).await.success();
    let lines = [
        "configmaps default/a  exists",
        "configmaps default/a  data.n first -> second  by alice",
        "configmaps default/a  data.x \"1\" -> <none>",
        "configmaps default/a  metadata.labels.team <none> -> ads  by carol",
        "configmaps default/a  deleted",
    ];
    assert_eq!(replay("-o brief").await.brief(), lines);
    assert_eq!(replay("-o brief --by alice --by carol").await.brief(), [lines[1], lines[3]]);
    assert_eq!(replay("-o brief --watch-only --not-by alice,carol").await.brief(), [lines[2], lines[4]]);
    assert_eq!(
        replay("-o brief --watch-only --focus data --ignore data.x").await.brief(),
        [lines[1], lines[4]]
    );
    assert_eq!(replay("--by alice").await.pops(), ["n=1  key=default/a  types=[Updated]"]);
    replay("-o brief --by alicia").await.says("no change is known to be by alicia");

    let pops = replay("-o json --focus data").await.json();
    let changes =
        pops.iter().flat_map(|pop| pop["deltas"].as_array().unwrap()).map(|it| it["changes"].clone());
    let expected = json!([
        [],
        [{"path": "data.n", "old": "first", "new": "second", "by": ["alice"]}],
        [{"path": "data.x", "old": "1", "by": []}],
        [],
        [],
    ]);
    assert_eq!(Value::from_iter(changes), expected);
}

#[tokio::test]
async fn a_removal_in_a_gap_is_not_blamed_on_whoever_else_wrote_meanwhile() {
    let world = World::new().await;
    world.create("ConfigMap", "a", json!({"data": {"keep": "1", "x": "1"}})).await;
    let proxy = world.server.proxy().await.unwrap();
    let running =
        world.watch(&format!("cm -o json --record r --kubeconfig {}", proxy.kubeconfig().display())).await;
    proxy.refuse().await.unwrap();
    world.patch_as("remover", "ConfigMap", "a", json!({"data": {"x": null}})).await;
    world.patch_as("labeller", "ConfigMap", "a", json!({"metadata": {"labels": {"l": "v"}}})).await;
    world.server.compact().await.unwrap();
    proxy.heal().await.unwrap();
    running.until_out("labeller").await;
    let expected = json!([
        {"path": "data.x", "old": "1", "by": []},
        {"path": "metadata.labels.l", "new": "v", "by": ["labeller"]},
    ]);
    assert_eq!(running.stop().await.json()[1]["deltas"][0]["changes"], expected);
    let diff = world.run("replay r -o diff --watch-only --focus data").await.success().out;
    assert!(diff.contains("-   x:") && !diff.contains(" by "), "{diff}");
    let both = world.run("replay r -o brief --watch-only").await.success().out;
    assert!(both.ends_with("  by labeller and unknown\n"), "{both}");
    let theirs = world.run("replay r -o diff --by labeller").await.success().out;
    assert!(theirs.contains("l: v") && !theirs.contains("x:"), "{theirs}");
}

#[tokio::test]
async fn a_net_change_names_nobody_for_what_several_may_have_done() {
    let world = World::new().await;
    let owners = |names: &[&str]| {
        let owner = |name| json!({"kind": "User", "apiGroup": "rbac.authorization.k8s.io", "name": name});
        json!({"subjects": Vec::from_iter(names.iter().map(owner))})
    };
    let path = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";
    let mut binding = owners(&["first"]);
    binding["metadata"] = json!({"name": "b"});
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r"});
    world.send("POST", path, "json", &binding).await;
    let running = world.watch("rolebindings,cm --record r").await;
    for (manager, names) in [("alice", &["first", "second"][..]), ("bob", &["first", "second", "third"])] {
        let path = format!("{path}/b?fieldManager={manager}");
        world.send("PATCH", &path, "merge-patch+json", &owners(names)).await;
    }
    world.put("new", "1").await;
    world.patch_as("carol", "ConfigMap", "new", json!({"data": {"more": "1"}})).await;
    world.put("the-end", "").await;
    running.until_out("the-end").await;
    running.stop().await;
    let each = world.run("replay r rolebindings -o brief --watch-only").await.success().out;
    assert!(each.contains("by alice\n") && each.ends_with("by bob\n"), "{each}");
    let net = world.run("replay r rolebindings -o brief --net").await.success().out;
    assert!(net.contains("third") && !net.contains(" by "), "{net}");
    let added = world.run("replay r cm/new -o brief --net").await.success().out;
    assert!(added.contains("added, with fields  by "), "{added}");
}

#[tokio::test]
async fn a_field_that_flips_is_a_fight_and_two_busy_writers_are_none() {
    let world = World::new().await;
    world.create("ConfigMap", "a", json!({"data": {"mode": "slow"}})).await;
    let running = world.watch("cm").await;
    for round in 0..3 {
        for (manager, data) in [
            ("tuner", json!({"mode": "fast"})),
            ("gitops", json!({"mode": "slow"})),
            ("adder", json!({"extra": "yes"})),
            ("bystander", json!({"count": format!("{round}")})),
            ("remover", json!({"extra": null})),
        ] {
            world.patch_as(manager, "ConfigMap", "a", json!({"data": data})).await;
        }
    }
    running.until_err("fight: configmaps default/a  data.mode flips between").await;
    world.delete("a").await;
    running.until_out("Deleted").await;
    let err = running.stop().await.err;
    let fights = [
        "      6  configmaps default/a  data.extra flips between \"yes\" (by adder) and <none> (writer unknown)",
        "      6  configmaps default/a  data.mode flips between fast (by tuner) and slow (by gitops)",
    ];
    assert_eq!(Vec::from_iter(err.split_once("fights:\n").unwrap().1.lines()), fights);
}

#[tokio::test]
async fn one_word_in_a_long_value_takes_a_few_lines() {
    let world = World::new().await;
    let object = |word: &str| {
        let lines = String::from_iter(
            (0..900).map(|n| format!("line {n} {}\n", if n == 400 { word } else { "same" })),
        );
        let json = json!({"items": Vec::from_iter(lines.lines())}).to_string();
        let binary = STANDARD.encode([&[0xff; 9000][..], word.as_bytes()].concat());
        json!({
            "data": {"blank": format!("{lines}\n\n"), "indented": format!("  {lines}"), "json": json},
            "binaryData": {"binary": binary, "text": STANDARD.encode(&lines)},
        })
    };
    world.create("ConfigMap", "a", object("before")).await;
    record(&world, world.patch("ConfigMap", "a", object("after"))).await;
    let diff = world.run("replay r cm/a -o diff --watch-only").await.success().out;
    assert!(diff.len() < 1500 && diff.contains("they first differ at byte 9000"), "{diff}");
    assert_eq!(["400 before", "400 after"].map(|words| diff.matches(words).count()), [4, 4], "{diff}");
    let brief = world.run("replay r cm/a -o brief --watch-only --focus data.json").await.success().out;
    assert!(brief.len() < 250 && brief.contains("before") && brief.contains("after"), "{brief}");
    let many = world.run("replay r cm/a -o brief --watch-only").await.success().out;
    assert!(many.ends_with("and 2 more  by unknown\n"), "{many}");
}

#[tokio::test]
async fn an_object_that_leaves_the_selector_is_told_from_one_that_is_deleted() {
    let world = World::new().await;
    for name in ["deleted", "leaves"] {
        world.create("ConfigMap", name, json!({"metadata": {"labels": {"app": "web"}}})).await;
    }
    let running = world.watch("cm -l app=web -o brief --watch-only --for 1d --record r").await;
    world.patch("ConfigMap", "leaves", json!({"metadata": {"labels": null}})).await;
    running.until_out("leaves").await;
    world.delete("deleted").await;
    running.until_out("deleted").await;
    let lines = ["configmaps default/leaves  left the selection", "configmaps default/deleted  deleted"];
    assert_eq!(running.stop().await.brief(), lines);
    assert_eq!(world.run("replay r -o brief").await.brief(), lines);
    world.run("replay r cm/laeves").await.success().says("no recorded object is cm/laeves");
}

#[tokio::test]
async fn colour_is_as_asked() {
    let world = World::new().await;
    world.put("a", "1").await;
    for (when, is_coloured) in [("always", true), ("auto", false), ("never", false)] {
        let mut command = world.command(&format!("watch cm -o brief --until-synced --color {when}"));
        let out = Running::start(command.env("NO_COLOR", "1")).end().await.success().out;
        assert_eq!(out.contains("\x1b["), is_coloured, "{out}");
    }
}
