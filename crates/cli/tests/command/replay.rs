//! The files in `tests/data` were written against a real kube-apiserver. Every later version must open them, so
//! never write them again.

use std::fs;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::Api;
use kube_informer_testkit::{Server, recording::Playback};
use serde_json::json;

use crate::harness::{Running, World};

const RECORDING: &[u8] = include_bytes!("../data/version-1.recording");
const STATE: &[u8] = include_bytes!("../data/version-1.state");
const KUBE_SYSTEM_UID: &str = "12743ebc-e4f2-4d98-9e18-137882ee620a";

async fn with_recording() -> World {
    let world = World::new().await;
    fs::write(world.folder.path().join("r"), RECORDING).unwrap();
    world
}

#[tokio::test]
async fn a_recording_of_version_1_replays_in_each_output() {
    let world = with_recording().await;
    let pop = world.run("replay r").await.success();
    insta::assert_snapshot!("pop", pop.out + &pop.err);
    insta::assert_snapshot!("diff", world.run("replay r -o diff").await.success().out);
    insta::assert_snapshot!("json", world.run("replay r cm/flags secret/db -o json").await.success().out);
}

#[tokio::test]
async fn a_state_file_of_version_1_opens_and_gives_its_objects() {
    let world = World::new().await;
    fs::write(world.folder.path().join("s"), STATE).unwrap();
    let metadata = json!({"name": "kube-system", "uid": KUBE_SYSTEM_UID});
    world.server.load(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).unwrap();
    let pops =
        world.run("watch deploy,cm,secrets -n shop --state s --until-synced -o json").await.success().json();
    let keys: Vec<_> = pops.iter().map(|pop| &pop["key"]).collect();
    assert_eq!(keys, ["shop/flags", "shop/settings", "shop/web", "shop/db"]);
    assert!(pops.iter().all(|pop| pop["deltas"][0]["tombstone"] == true));
    assert_eq!(pops[0]["deltas"][0]["object"]["data"], json!({"checkout": "v2"}));
}

/// It has notes, a category, a selector that an object left, and a restart.
#[tokio::test]
async fn the_files_of_release_0_1_1_open_whole() {
    let world = World::new().await;
    fs::write(world.folder.path().join("r"), include_bytes!("../data/release-0.1.1.recording")).unwrap();
    let printed = [
        "12:27:09 configmaps shop/flags  exists",
        "12:27:09 configmaps shop/moved  exists",
        "12:27:09 configmaps shop/settings  exists",
        "12:27:09 deployments.apps shop/web  exists",
        r#"12:27:12 configmaps shop/flags  data.value "1" -> "2"  by kubectl-patch"#,
        "12:27:13 configmaps shop/moved  left the selection",
        "12:27:20 configmaps shop/settings  deleted or left, unseen",
    ];
    assert_eq!(Vec::from_iter(world.run("replay r -o brief").await.success().out.lines()), printed);
    let between_runs = world.run("replay r cm --at 12:27:17").await.success();
    assert!(between_runs.err.contains("not running"), "{between_runs:?}");

    fs::write(world.folder.path().join("s"), include_bytes!("../data/release-0.1.1.state")).unwrap();
    let metadata = json!({"name": "kube-system", "uid": "001d1045-d145-4aec-bca7-6ea7c85d1047"});
    world.server.load(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).unwrap();
    let resumed = world.run("watch all,cm -n shop -l team=ads --state s --until-synced -o json").await;
    let pops = resumed.success().json();
    assert_eq!(Vec::from_iter(pops.iter().map(|pop| &pop["key"])), ["shop/flags", "shop/web"]);
    assert_eq!(pops[0]["deltas"][0]["object"]["data"], json!({"value": "2"}));
}

#[tokio::test]
async fn a_replay_selects_as_the_server_would_have() {
    let world = with_recording().await;
    let replay = async |line: &str| world.run(&format!("replay r {line}")).await;
    let moves = [
        "n=1  key=shop/settings  types=[Added]",
        "n=1  key=shop/settings  types=[Updated]",
        "n=1  key=shop/settings  types=[Deleted]",
    ];
    assert_eq!(replay("cm -l team=ads").await.pops(), moves);
    assert_eq!(replay("cm flags --watch-only").await.pops(), ["n=1  key=shop/flags  types=[Deleted]"]);
    assert_eq!(
        replay("deploy --until-synced --emit-replaced=false").await.pops(),
        ["n=1  key=shop/web  types=[Sync]"]
    );
    assert_eq!(replay("-n other").await.success().out, "");
    assert!(
        replay("--field-selector spec.typo=1")
            .await
            .err
            .contains("no recorded object has the field spec.typo")
    );
    replay("pods").await.fails(1, "the recording has no resource type \"pods\"");

    fs::write(world.folder.path().join("r"), &RECORDING[..RECORDING.len() - 9]).unwrap();
    let cut = replay("").await.success();
    assert!(cut.pops().len() == 19 && cut.err.contains("cut off"), "{cut:?}");
}

#[tokio::test]
async fn a_replay_prints_what_the_watch_printed_even_across_restarts() {
    let world = World::new().await;
    let mut printed = String::new();
    world.put("gone", "1").await;
    for (round, value) in ["a", "b"].into_iter().enumerate() {
        world.put("kept", value).await;
        let running = world.watch("cm -o diff --watch-only --state s --record r").await;
        world.put("kept", &format!("live-{round}")).await;
        running.until_out(&format!("+   value: live-{round}")).await;
        printed += &running.stop().await.out;
        if round == 0 {
            world.delete("gone").await;
        }
    }
    assert!(
        printed.contains("-   value: live-0\n+   value: b\n") && printed.contains("tombstone"),
        "{printed}"
    );
    assert_eq!(world.run("replay r -o diff").await.success().out, printed);
}

#[tokio::test]
async fn the_testkit_plays_a_recording_change_by_change() {
    let world = with_recording().await;
    let mut playback = Playback::start(&world.server, world.folder.path().join("r")).unwrap();
    let deployments = Api::<Deployment>::namespaced(world.server.client(), "shop");
    let secrets = Api::<Secret>::namespaced(world.server.client(), "shop");
    let (mut replicas, mut values) = (Vec::new(), Vec::new());
    loop {
        replicas.push(deployments.get("web").await.unwrap().spec.replicas.unwrap());
        let data = secrets.get("db").await.unwrap().data.unwrap();
        values.push(["password", "user"].map(|name| String::from_utf8(data[name].0.clone()).unwrap()));
        if !playback.step().unwrap() {
            break;
        }
    }
    assert_eq!(replicas.len(), 14, "the first list and 13 changes, none of them from the relist's repeats");
    replicas.dedup();
    values.dedup();
    assert_eq!(replicas, [2, 5, 2, 3]);
    assert_eq!(values, [["masked-0", "masked-0"], ["masked-1", "masked-0"]]);
    assert_eq!(
        world.run("watch cm -n shop --until-synced").await.pops(),
        ["n=1  key=shop/settings  types=[Replaced]"]
    );

    let serve = Running::start(&mut world.command("serve --kubeconfig-out k --recording r --step 0"));
    serve.until_err("the recording has ended").await;
    let served = world.run("watch deploy -n shop --until-synced -o diff --kubeconfig k").await.success();
    assert!(served.out.contains("replicas: 3"));
    serve.stop().await;
}

#[tokio::test]
async fn what_went_between_two_recorded_runs_is_played_as_a_delete() {
    let world = World::new().await;
    world.put("gone", "1").await;
    world.put("kept", "1").await;
    world.run("watch cm --until-synced --record r").await.success();
    world.delete("gone").await;
    world.run("watch cm --until-synced --record r").await.success();

    let other = World::on(Server::embedded().await.unwrap());
    let mut playback = Playback::start(&other.server, world.folder.path().join("r")).unwrap();
    assert_eq!(other.run("watch cm --until-synced").await.pops().len(), 2);
    assert!(playback.step().unwrap() && playback.remaining() == 0);
    assert_eq!(
        other.run("watch cm --until-synced").await.pops(),
        ["n=1  key=default/kept  types=[Replaced]"]
    );
}
