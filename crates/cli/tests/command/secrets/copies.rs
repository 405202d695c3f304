//! Credentials outside Secrets: their order of arrival, their changes, and what masking must not cost.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube_informer_testkit::recording::Playback;
use kube_informer_testkit::{Fault, Server, Verb};
use serde_json::{Value, json};

use super::unpacked;
use crate::harness::{Running, World};

const PASSWORD: &str = "correct-horse";
const LATER: &str = "2999-01-01T00:00:00Z";

fn secret(password: &str) -> Value {
    json!({"data": {"password": STANDARD.encode(password), "username": STANDARD.encode("postgres")}})
}

async fn real() -> World {
    World::on(Server::real().await.unwrap())
}

/// A recording of these versions of objects, as a recorder wrote it that masked only Secrets.
fn write_recording(world: &World, objects: &[Value]) {
    let types = [("ConfigMap", "configmaps"), ("Secret", "secrets")].map(
        |(kind, plural)| json!({"group": "", "version": "v1", "kind": kind, "plural": plural, "namespaced": true}),
    );
    let mut lines = vec![json!({"format": "kubectl-deltas-recording", "version": 1}), json!({"run": types})];
    for (at, object) in objects.iter().enumerate() {
        let (mut object, is_secret) = (object.clone(), object["kind"] == "Secret");
        let key = format!("default/{}", object["metadata"]["name"].as_str().unwrap());
        (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) =
            (key.clone().into(), at.to_string().into());
        let deltas = json!([{"type": "Updated", "masked": is_secret, "object": object}]);
        let time = format!("2026-01-05T10:00:0{at}Z");
        let pop = json!({"time": time, "resource": u8::from(is_secret), "key": key, "initial": false, "deltas": deltas});
        lines.push(json!({"pop": pop}));
    }
    std::fs::write(
        world.folder.path().join("old"),
        String::from_iter(lines.iter().map(|it| format!("{it}\n"))),
    )
    .unwrap();
}

#[tokio::test]
async fn a_copy_waits_for_secrets_that_are_listed_or_resumed_late() {
    let world = World::new().await;
    world.create("Secret", "db", secret(PASSWORD)).await;
    world.put("first", &format!("{PASSWORD} one")).await;
    world.server.inject(Fault::stall().resource("secrets")).unwrap();
    let [running, stopped] = ["r", "stopped"].map(|file| {
        Running::start(&mut world.command(&format!("watch * -n default -o json --record {file}")))
    });
    running.until_err("wait for the Secrets").await;
    stopped.until_err("wait for the Secrets").await;
    assert!(!stopped.stop().await.out.contains(PASSWORD));
    world.server.clear_faults();
    running.until_out("*** one").await;

    world.server.inject(Fault::status(500).resource("secrets").verbs([Verb::Watch, Verb::List])).unwrap();
    world.server.close_watches().unwrap();
    running.until_err("stale").await;
    world.patch("Secret", "db", secret("battery-staple")).await;
    world.put("second", "battery-staple two").await;
    while running.text(1).matches("wait for the Secrets").count() < 2 {
        assert!(!running.text(0).contains("battery"));
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    world.server.clear_faults();
    running.until_out("*** two").await;
    let files = ["r", "stopped"].map(|file| String::from_utf8(world.read(file)).unwrap()).concat();
    let all = running.stop().await.out + &files;
    assert!(!all.contains(PASSWORD) && !all.contains("battery"), "{all}");
}

/// As `kubectl apply -f` goes through a folder: the copy, some other objects, and then the Secret.
async fn a_copy_waits_for_the_rest_of_its_apply(world: World) {
    let apply = async |kind: &str, name: &str, mut object: Value| {
        (object["apiVersion"], object["kind"]) = ("v1".into(), kind.into());
        object["metadata"]["name"] = name.into();
        let path = format!("/api/v1/namespaces/default/{}s/{name}?fieldManager=kubectl", kind.to_lowercase());
        world.send("PATCH", &path, "apply-patch+yaml", &object).await;
    };
    let running = world.watch("cm,secrets -o json --record r").await;
    apply("ConfigMap", "copy", json!({"data": {"a": format!("{PASSWORD} one")}})).await;
    for number in 0..16 {
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        apply("ConfigMap", &format!("other-{number}"), json!({"data": {"a": "b"}})).await;
    }
    apply("Secret", "db", secret(PASSWORD)).await;
    running.until_out("default/db").await;
    for text in [running.stop().await.out, String::from_utf8(world.read("r")).unwrap()] {
        assert!(text.contains("*** one") && !text.contains(PASSWORD), "{text}");
    }
}

#[tokio::test]
async fn a_copy_that_is_applied_seconds_before_its_secret_is_masked() {
    a_copy_waits_for_the_rest_of_its_apply(World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_copy_that_is_applied_seconds_before_its_secret_is_masked_on_a_real_server() {
    a_copy_waits_for_the_rest_of_its_apply(real().await).await;
}

#[tokio::test]
async fn a_stop_prints_the_changes_that_wait_for_secrets() {
    let world = World::new().await;
    world.put("c", "one").await;
    for flags in ["", "--record r"] {
        let running = world.watch(&format!("cm,secrets -o brief {flags}")).await;
        running.until_out("default/c").await;
        world.patch_as("kubectl", "ConfigMap", "c", json!({"data": {"flags": flags}})).await;
        // Long enough for it to arrive, and shorter than its wait.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        let ended = running.stop().await;
        assert!(ended.out.contains("data.flags"), "{ended:?}");
    }
}

#[tokio::test]
async fn a_state_file_loses_a_value_whose_secret_came_after_it() {
    let world = World::new().await;
    world.put("early", PASSWORD).await;
    let running = world.watch("cm,secrets --state s").await;
    running.until_out("default/early").await;
    assert!(unpacked(&world.read("s")).contains(PASSWORD));
    world.create("Secret", "db", secret(PASSWORD)).await;
    running.until_out("default/db").await;
    running.stop().await;
    let stored = unpacked(&world.read("s"));
    assert!(stored.contains("early") && !stored.contains(PASSWORD), "{stored}");
    assert_eq!(world.run("watch cm,secrets --state s --until-synced").await.success().out, "");
}

#[tokio::test]
async fn a_copy_that_a_recording_has_masked_stays_so_after_a_rotation_and_a_restart() {
    for file in ["r", "r.zst --keep 7d"] {
        let world = World::new().await;
        world.create("Secret", "db", secret(PASSWORD)).await;
        world.put("copy", PASSWORD).await;
        for next in ["second-password", "third-password", "fourth-password"] {
            let ended = world
                .run(&format!("watch cm,secrets -o json --until-synced --record {file}"))
                .await
                .success();
            assert!(ended.out.contains("default/copy") && !ended.out.contains(PASSWORD), "{ended:?}");
            world.patch("Secret", "db", secret(next)).await;
        }
        let name = file.split(' ').next().unwrap();
        let replayed = world.run(&format!("replay {name} -o json --show-secrets")).await.success();
        assert!(replayed.out.contains("default/copy") && !replayed.out.contains(PASSWORD), "{replayed:?}");
    }
}

async fn a_change_of_a_masked_value_shows(world: World) {
    let path = "/apis/apps/v1/namespaces/default/deployments/web";
    let apply = async |key: &str| {
        let env = json!([{"name": "AWS_SECRET_ACCESS_KEY", "value": key}, {"name": "POOL", "value": "20"}]);
        let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i", "env": env}]}});
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
        let object =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        world.send("PATCH", &format!("{path}?fieldManager=gitops"), "apply-patch+yaml", &object).await;
    };
    let run = async |flags: &str| {
        let ended =
            world.run(&format!("watch deploy -o brief --until-synced --state s {flags}")).await.success();
        ended.brief().concat()
    };
    apply("key-one").await;
    let running = world.watch("deploy -o brief --state s --record r").await;
    apply("key-two").await;
    running.until_out("(after)").await;
    let expected = "deployments.apps default/web  spec.template.spec.containers[c].env[AWS_SECRET_ACCESS_KEY].value \
        \"*** (before)\" -> \"*** (after)\"  by gitops";
    assert_eq!(running.stop().await.brief()[1], expected);
    for flags in ["", "--focus spec.template.spec.containers.env[AWS_SECRET_ACCESS_KEY]", "--by gitops"] {
        assert_eq!(
            world.run(&format!("replay r --net -o brief {flags}")).await.success().brief(),
            [expected]
        );
    }
    assert_eq!(run("").await, "");

    // The generation shows that the spec is what it was.
    world.send("PATCH", path, "merge-patch+json", &json!({"metadata": {"labels": {"x": "z"}}})).await;
    let labelled = run("").await;
    assert!(labelled.contains("metadata.labels.x") && !labelled.contains("may have"), "{labelled}");
    apply("key-three").await;
    assert_eq!(run("--focus spec.replicas").await, "");
    assert!(run("").await.contains("its values may have changed"));
    assert_eq!(run("").await, "");
    world.run("watch deploy --until-synced --record r").await.success();
    apply("key-four").await;
    world.run("watch deploy --until-synced --record r").await.success();
    assert!(world.run("replay r --net -o brief").await.success().out.contains("may have changed"));
    assert!(
        !unpacked(&world.read("s")).contains("key-")
            && !String::from_utf8(world.read("r")).unwrap().contains("key-")
    );
    assert!(world.run("watch deploy -o json --until-synced --show-secrets").await.out.contains("key-four"));
}

#[tokio::test]
async fn a_change_of_a_masked_env_value_shows_in_a_run_and_across_runs() {
    a_change_of_a_masked_value_shows(World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_change_of_a_masked_env_value_on_a_real_server_shows() {
    a_change_of_a_masked_value_shows(real().await).await;
}

async fn selectors_find_what_is_masked(world: World) {
    let mut labelled = secret(PASSWORD);
    labelled["metadata"]["labels"] = json!({"app": "postgres", "copy": PASSWORD});
    world.create("Secret", "db", labelled).await;
    let owner = world.api("Secret").get("db").await.unwrap().metadata.uid;
    let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "db", "uid": owner}]);
    let data = json!({"value": PASSWORD, PASSWORD: "1"});
    world.create("ConfigMap", PASSWORD, json!({"metadata": {"ownerReferences": owners}, "data": data})).await;
    let running = world.watch("cm,secrets -o brief --record r").await;
    world.patch("Secret", "db", secret("battery-staple")).await;
    world.patch("ConfigMap", PASSWORD, json!({"data": {PASSWORD: "2"}})).await;
    running.until_out("(after)").await;
    running.until_out("\"2\"").await;
    running.stop().await;

    let replay = async |flags: &str| world.run(&format!("replay r -o brief {flags}")).await.success();
    for flags in ["-l app=postgres", &format!("-l copy={PASSWORD}"), "-l copy,copy!=x"] {
        assert!(replay(flags).await.out.contains("data.password \"*** (before)\""), "{flags}");
    }
    replay("-l copy=anything").await.says("taken to match");
    for flags in ["-l app=mysql", "secrets -l !copy", "-l other=x"] {
        assert_eq!(replay(flags).await.out, "", "{flags}");
    }
    let (field, name) = (format!("--field-selector data.value={PASSWORD}"), format!("cm/{PASSWORD}"));
    for flags in [&field, &name, "secrets/db --children", &format!("--focus data.{PASSWORD}")] {
        assert!(replay(flags).await.out.contains("\"1\" -> \"2\""), "{flags}");
    }
}

#[tokio::test]
async fn masking_hides_no_change_from_a_selector() {
    selectors_find_what_is_masked(World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn masking_hides_no_change_of_a_real_server_from_a_selector() {
    selectors_find_what_is_masked(real().await).await;
}

#[tokio::test]
async fn a_recording_that_masked_only_secrets_is_masked_when_it_is_replayed() {
    let world = World::new().await;
    let map = |name: &str, text: String| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": text}});
    let url = |password: &str| map("url", format!("postgres://me:{password}@db"));
    let secret =
        json!({"kind": "Secret", "metadata": {"name": "db", "labels": {"app": "***"}}, "data": {"a": "***"}});
    write_recording(
        &world,
        &[map("note", "tried x7k2p9q4w1".into()), secret, url("x7k2p9q4w1"), url("z3j8n5v6b2")],
    );
    let out = world.run("replay old -o diff").await.success().out;
    assert!(out.contains("tried ***") && out.contains("postgres://me:*** (after)@db"), "{out}");
    assert!(!out.contains("x7k2p9q4w1") && !out.contains("z3j8n5v6b2"), "{out}");
    assert!(world.run("replay old -l app=postgres").await.success().out.contains("default/db"));
    assert!(world.run("replay old -o diff --show-secrets").await.success().out.contains("z3j8n5v6b2"));
}

#[tokio::test]
async fn a_replay_learns_values_from_the_runs_that_were_not_masked() {
    let world = World::new().await;
    world.put("early", &format!("{PASSWORD} one")).await;
    world.run("watch cm,secrets --until-synced --record r").await.success();
    world.create("Secret", "db", secret(PASSWORD)).await;
    world.run("watch cm,secrets --until-synced --record r --show-secrets").await.success();
    let file = String::from_utf8(world.read("r")).unwrap();
    let starts = file.lines().filter(|line| line.contains(r#""is":"started""#));
    assert_eq!(Vec::from_iter(starts.map(|line| line.contains(r#""masked":true"#))), [true, false]);
    let out = world.run("replay r cm -o json").await.success().out;
    assert!(out.contains("*** one") && !out.contains(PASSWORD), "{out}");
}

/// <https://github.com/argoproj/argo-cd/issues/16193> has a Secret in an error's message, and
/// <https://github.com/crossplane-contrib/provider-kubernetes/issues/420> one in a custom resource and its annotation.
#[tokio::test]
async fn a_secret_that_never_reached_the_server_is_masked_where_others_quote_it() {
    let world = World::new().await;
    world.install("Widget", &["v1"]).await;
    let spec =
        json!({"manifest": {"apiVersion": "v1", "kind": "Secret", "stringData": {"login": "open sesame"}}});
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"spec": spec}).to_string()});
    let message =
        "apply failed: Invalid value: \"map[kind:Secret stringData:map[login:open sesame port:1]]\"";
    let widget = json!({
        "apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "annotations": annotations},
        "spec": spec, "status": {"message": message},
    });
    world.send("POST", "/apis/example.com/v1/namespaces/default/widgets", "json", &widget).await;
    let out = world.run("watch widgets -o json --until-synced").await.success().out;
    assert!(out.contains("apply failed: Invalid value") && !out.contains("sesame"), "{out}");
}

#[tokio::test]
async fn a_playback_leaves_the_readable_values_of_a_masked_config_map() {
    let world = World::new().await;
    world.create("ConfigMap", "c", json!({"data": {"password": PASSWORD, "pool": "20"}})).await;
    world.run("watch cm --until-synced --record r").await.success();
    let played = World::new().await;
    Playback::start(&played.server, world.folder.path().join("r")).unwrap();
    assert_eq!(
        played.api("ConfigMap").get("c").await.unwrap().data["data"],
        json!({"password": "***", "pool": "20"})
    );
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_server_refuses_a_masked_object_that_is_applied() {
    let world = real().await;
    world.put("masked", "postgres://me:one@db").await;
    world.put("plain", "postgres://db").await;
    world.run("watch cm --until-synced --record r").await.success();
    let list = world.run(&format!("replay r --at {LATER} -o json")).await.success().says("will refuse").out;
    let list: Value = serde_json::from_str(&list).unwrap();
    let params = kube::api::PatchParams::apply("restorer").force();
    let mut outcomes = Vec::new();
    for item in list["items"].as_array().unwrap() {
        let (name, patch) = (item["metadata"]["name"].as_str().unwrap(), kube::api::Patch::Apply(item));
        outcomes.push(world.api("ConfigMap").patch(name, &params, &patch).await.map_err(|it| it.to_string()));
    }
    assert!(
        matches!(&outcomes[..], [Err(why), Ok(_)] if why.contains("masked values, do not apply")),
        "{outcomes:?}"
    );
}

#[tokio::test]
async fn a_fight_over_a_masked_value_is_reported_and_a_rotation_is_not() {
    let world = World::new().await;
    world.create("ConfigMap", "c", json!({"data": {"password": "x", "token": "x"}})).await;
    let running = world.watch("cm -o brief").await;
    for (round, manager) in ["ann", "bob"].repeat(3).into_iter().enumerate() {
        world.patch_as(manager, "ConfigMap", "c", json!({"data": {"password": manager}})).await;
        world.patch_as("rotator", "ConfigMap", "c", json!({"data": {"token": round.to_string()}})).await;
    }
    world.put("last", "1").await;
    running.until_out("default/last").await;
    let ended = running.stop().await.says("data.password flips between");
    assert!(!ended.err.contains("data.token flips"), "{}", ended.err);
}
