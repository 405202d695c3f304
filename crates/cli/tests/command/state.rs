use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BINARY, Running, World, first_byte, isolated, unread_pipe};

#[tokio::test]
async fn a_restart_prints_only_what_changed_meanwhile() {
    let world = World::new().await;
    for name in ["changed", "deleted", "recreated", "same"] {
        world.put(name, "1").await;
    }
    world.create("Secret", "same", json!({})).await;
    assert_eq!(world.run("watch cm,secrets --state s --until-synced --watch-only").await.success().out, "");
    assert_eq!(fs::metadata(world.folder.path().join("s")).unwrap().permissions().mode() & 0o777, 0o600);

    world.delete("deleted").await;
    world.delete("recreated").await;
    for name in ["added", "changed", "recreated"] {
        world.put(name, "2").await;
    }
    let restart = "watch secret,configmaps --state s --until-synced --watch-only -o json";
    let brief = |pop: &Value| {
        let delta =
            |it: &Value| format!(" {} {} {}", it["type"], it["tombstone"], it["object"]["data"]["value"]);
        let deltas: String = pop["deltas"].as_array().unwrap().iter().map(delta).collect();
        format!("{}{deltas}", pop["key"]).replace('"', "")
    };
    let expected = [
        "default/added Replaced false 2",
        "default/changed Replaced false 2",
        "default/recreated Deleted true 1 Replaced false 2",
        "default/deleted Deleted true 1",
    ];
    assert_eq!(world.run(restart).await.success().json().iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(world.run(restart).await.success().out, "");
}

#[tokio::test]
async fn an_object_printed_just_before_a_crash_gets_its_tombstone() {
    let world = World::new().await;
    world.put("a", &"x".repeat(900_000)).await;
    let (reader, pipe) = unread_pipe();
    let running = Running::start(world.command("watch cm -o diff --state s").stdout(pipe));
    let _reader = first_byte(reader).await;
    running.signal(Signal::KILL);
    running.end().await;
    world.delete("a").await;
    let ended = world.run("watch cm --state s --until-synced").await.success();
    assert_eq!(ended.pops(), ["n=1  key=default/a  types=[Deleted]"]);
}

#[tokio::test]
async fn a_restored_cluster_that_reuses_a_resource_version_is_seen_through() {
    let world = World::new().await;
    world.put("a", "base").await;
    let backup = world.server.backup().await.unwrap();
    let mut objects = Vec::new();
    for value in ["lost", "kept"] {
        world.server.restore(&backup).await.unwrap();
        world.put("a", value).await;
        let ended = world.run("watch cm --state s --until-synced -o json").await.success();
        objects.push(ended.json()[0]["deltas"][0]["object"].clone());
    }
    assert_eq!(objects[0]["metadata"], objects[1]["metadata"]);
    assert_eq!(objects[1]["data"]["value"], "kept");
}

#[tokio::test]
async fn a_busy_foreign_newer_or_corrupt_file_is_refused_and_left_as_it_is() {
    let world = World::new().await;
    world.put("a", "1").await;
    let first = world.watch("cm --state s").await;
    first.until_out("POP").await;
    world.run("watch cm --state s").await.fails(1, "in use by another process");
    first.stop().await;

    let good = world.read("s");
    let other = World::new().await;
    let elsewhere = format!("cm --kubeconfig {}", other.server.kubeconfig().display());
    std::os::unix::fs::symlink("s", world.folder.path().join("link")).unwrap();
    let mut newer = good.clone();
    newer["kubectl-deltas-state ".len()] = b'2';
    for (content, line, cause) in [
        (&good[..], "secrets", "another type"),
        (&good, "cm,secrets", "another type"),
        (&good, "cm a", "another name"),
        (&good, "cm -A", "another namespace"),
        (&good, "cm -l a=b", "another label selector"),
        (&good, "cm --field-selector metadata.name=a", "another field selector"),
        (&good, &elsewhere, "another cluster"),
        (&good, "cm --record link", "in use"),
        (&newer, "cm", "version 2"),
        (&good[..good.len() / 2], "cm", "corrupt"),
        (b"my notes\n", "cm", "not a file written by"),
    ] {
        fs::write(world.folder.path().join("s"), content).unwrap();
        assert_eq!(world.run(&format!("watch {line} --state s")).await.fails(1, cause).out, "");
        assert_eq!(world.read("s"), content);
    }

    fs::write(world.folder.path().join("s"), good).unwrap();
    let proxy = world.server.proxy().await.unwrap();
    let moved = format!("watch cm --state s --until-synced --kubeconfig {}", proxy.kubeconfig().display());
    assert_eq!(world.run(&moved).await.success().out, "");
}

#[tokio::test]
async fn a_bad_byte_costs_one_object_which_is_not_called_new() {
    let world = World::new().await;
    for name in ["damaged", "deleted", "same"] {
        world.put(name, "1").await;
    }
    let watch = "watch cm --state s --until-synced -o brief --exit-code";
    world.run(watch).await.success();
    let mut bytes = world.read("s");
    let at = bytes.windows(7).position(|it| it == b"damaged").unwrap();
    bytes[at] = b'X';
    fs::write(world.folder.path().join("s"), bytes).unwrap();
    world.run(&format!("{watch} --dry-run")).await.fails(4, "is damaged in 1 place, first at byte");
    world.delete("deleted").await;
    let lines = ["configmaps default/damaged  exists", "configmaps default/deleted  deleted, unseen"];
    assert_eq!(world.run(watch).await.fails(3, "is damaged").brief(), lines);
    assert_eq!(world.run(watch).await.success().out, "");
}

#[tokio::test]
async fn a_file_that_cannot_grow_is_an_error_and_keeps_the_last_good_state() {
    let world = World::new().await;
    world.put("a", "1").await;
    world.run("watch cm --state s --until-synced").await.success();
    let good = world.read("s");
    world.put("b", &std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect::<String>()).await;

    let mut limited = isolated("sh", world.folder.path());
    limited.args(["-c", "ulimit -f 16; exec \"$0\" watch cm --state s", BINARY]);
    let ended = Running::start(limited.env("KUBECONFIG", world.server.kubeconfig())).end().await;
    assert_eq!(ended.fails(1, "cannot write state file").out, "");
    assert_eq!(world.read("s"), good);
    let ended = world.run("watch cm --state s --until-synced").await.success();
    assert_eq!(ended.pops(), ["n=1  key=default/b  types=[Replaced]"]);
}

#[tokio::test]
async fn a_change_is_appended_and_the_rest_is_not_written_again() {
    let world = World::new().await;
    for at in 0..200 {
        world.put(&format!("cm-{at}"), "1").await;
    }
    world.run("watch cm --state s --until-synced").await.success();
    let inode = || fs::metadata(world.folder.path().join("s")).unwrap().ino();
    let before = (world.read("s").len(), inode());
    let running = world.watch("cm --state s").await;
    world.put("cm-7", "2").await;
    running.until_out("cm-7").await;
    running.stop().await;
    assert!((1..600).contains(&(world.read("s").len() - before.0)) && inode() == before.1);
}

/// Kills the command at random moments while objects come, change and go.
pub(crate) async fn survives_kills_during_churn(world: &World, kills: usize) {
    let seed = fastrand::u64(..);
    let (mut writes, mut timing) = (fastrand::Rng::with_seed(seed), fastrand::Rng::with_seed(!seed));
    let done = std::cell::Cell::new(false);
    let churn = async {
        while !done.get() {
            let name = format!("cm-{}", writes.u8(..30));
            // Large enough to make the file compact itself.
            let value: String = std::iter::repeat_with(|| writes.alphanumeric()).take(8000).collect();
            world.put(&name, &value).await;
            if writes.u8(..3) == 0 {
                world.delete(&name).await;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let mut told = BTreeMap::new();
    let crash = async {
        for round in 0..kills {
            let running = Running::start(&mut world.command("watch cm -o json --state s"));
            if round % 4 != 3 {
                running.until_out("\n").await;
            }
            tokio::time::sleep(Duration::from_millis(timing.u64(..150))).await;
            running.signal(Signal::KILL);
            let ended = running.end().await;
            assert_eq!(ended.code, None, "{}", ended.err);
            ended.apply_to(&mut told);
        }
        done.set(true);
    };
    tokio::join!(churn, crash);

    let restart = "watch cm -o json --state s --until-synced";
    world.run(restart).await.success().apply_to(&mut told);
    let listed = world.api("ConfigMap").list(&Default::default()).await.unwrap();
    let brief = |it: &Value| {
        (it["metadata"]["uid"].to_string(), it["metadata"]["resourceVersion"].clone(), it["data"].clone())
    };
    let mut listed: Vec<_> = listed.iter().map(|object| brief(&json!(object))).collect();
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(!listed.is_empty() && told.values().map(brief).eq(listed), "seed {seed}");
    assert_eq!(world.run(restart).await.success().out, "");
}

#[tokio::test]
async fn printed_deltas_add_up_to_the_servers_objects_across_kills() {
    survives_kills_during_churn(&World::new().await, 12).await;
}

#[tokio::test]
async fn a_dry_run_tells_of_drift_and_leaves_the_file_as_it_is() {
    let world = World::new().await;
    world.put("a", "1").await;
    let check = "watch cm -o brief --state s --until-synced --exit-code";
    assert_eq!(
        world.run(&format!("{check} --dry-run")).await.success().brief(),
        ["configmaps default/a  exists"]
    );
    assert!(!world.folder.path().join("s").exists());
    world.run(check).await.success();
    let before = world.read("s");
    world.put("a", "2").await;
    for flag in ["--dry-run", "--dry-run", "--record r"] {
        assert_eq!(world.read("s"), before);
        let ended = world.run(&format!("{check} {flag}")).await.fails(3, "summary");
        assert_eq!(ended.brief(), [r#"configmaps default/a  data.value "1" -> "2"  by unknown"#]);
    }
    world.run(check).await.success();
    world.run("replay r --exit-code").await.fails(3, "summary");
    world.run("replay r --exit-code -o brief --focus metadata").await.success();
    world.run("watch cm --exit-code").await.fails(2, "--until-synced");
}

#[tokio::test]
async fn changes_that_were_not_printed_are_kept_for_a_later_run() {
    let world = World::new().await;
    world.create("ConfigMap", "a", json!({"data": {"x": "a", "y": "a", "z": "a"}})).await;
    let run =
        async |flags: &str| world.run(&format!("watch cm -o brief --state s --until-synced {flags}")).await;
    run("--focus data.x").await.success();
    world.patch_as("alice", "ConfigMap", "a", json!({"data": {"x": "b", "y": "b"}})).await;
    world.patch_as("bob", "ConfigMap", "a", json!({"data": {"z": "b"}})).await;
    assert_eq!(run("--focus data.typo").await.says("the path data.typo has matched nothing").out, "");
    for (flags, line) in [
        ("--focus data.x", "data.x a -> b  by alice"),
        ("--by bob", "data.z a -> b  by bob"),
        ("", "data.y a -> b  by alice"),
    ] {
        assert_eq!(run(flags).await.brief(), [format!("configmaps default/a  {line}")]);
        assert_eq!(run(flags).await.success().out, "");
    }
}

#[tokio::test]
async fn a_printed_change_does_not_use_up_an_earlier_one_that_was_left_out() {
    let world = World::new().await;
    let label = json!({"metadata": {"labels": {"printed": "yes"}}});
    for (kind, flags, later) in [
        ("Secret", "-o brief --focus metadata.labels", "may have changed"),
        ("ConfigMap", "--by alice", "eQ=="),
    ] {
        world.create(kind, "a", json!({"data": {"k": "eA=="}})).await;
        let running = world.watch(&format!("{kind} --state {kind} {flags}")).await;
        world.patch_as("bob", kind, "a", json!({"data": {"k": "eQ=="}})).await;
        world.patch_as("alice", kind, "a", label.clone()).await;
        running.until_out(if kind == "Secret" { "printed" } else { "Updated" }).await;
        running.stop().await;
        let out =
            world.run(&format!("watch {kind} --state {kind} -o brief --until-synced")).await.success().out;
        assert!(out.contains(later) && !out.contains("printed"), "{out}");
    }
}
