mod copies;
mod every_kind;
mod rotation;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::World;

const VALUES: [&str; 3] = ["first-password", "second-password", "constant-user"];

fn secret(password: &str) -> Value {
    let applied = json!({"stringData": {"password": password}}).to_string();
    json!({
        "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": applied}},
        "data": {"password": STANDARD.encode(password), "user": STANDARD.encode(VALUES[2])},
    })
}

fn leaks(text: &str) -> bool {
    VALUES.iter().any(|value| text.contains(value) || text.contains(&STANDARD.encode(value)))
}

#[tokio::test]
async fn values_are_masked_everywhere_and_a_diff_still_says_which_changed() {
    let world = World::new().await;
    world.create("Secret", "s", secret(VALUES[0])).await;
    let diff = world.watch("secrets -o diff --show-noise -v=9 --record masked").await;
    let json = world.watch("secrets -o json --show-managed-fields").await;
    let shown = world.watch("secrets -o json --show-secrets --record shown").await;
    world.patch("Secret", "s", secret(VALUES[1])).await;
    for running in [&diff, &json, &shown] {
        running.until_out("Updated").await;
    }
    assert!(leaks(&shown.stop().await.out));
    let json = json.stop().await;
    assert!(!leaks(&json.out) && json.out.contains("\"changedValues\":[\"data.password\""), "{}", json.out);
    assert!(!leaks(str::from_utf8(&world.read("masked")).unwrap()));

    let replays = ["replay masked -o diff --show-noise --show-secrets", "replay shown -o diff --show-noise"];
    for ended in [diff.stop().await, world.run(replays[0]).await, world.run(replays[1]).await] {
        assert!(!leaks(&ended.out) && !leaks(&ended.err), "{ended:?}");
        let expected = "  data:\n-   password: \"*** (before)\"\n+   password: \"*** (after)\"\n  metadata:";
        assert!(ended.out.contains(expected), "{}", ended.out);
    }
}

#[tokio::test]
async fn a_state_file_holds_neither_values_nor_a_digest_even_with_show_secrets() {
    // Two Secrets that differ only in their values must leave the same bytes.
    let world = World::new().await;
    let empty = world.server.backup().await.unwrap();
    for (value, file) in VALUES.into_iter().zip(["one", "two"]) {
        world.server.restore(&empty).await.unwrap();
        let mut object = secret(value);
        (object["apiVersion"], object["kind"]) = ("v1".into(), "Secret".into());
        for (field, value) in [
            ("name", "s"),
            ("namespace", "default"),
            ("uid", "u"),
            ("creationTimestamp", "2026-01-05T10:00:04Z"),
        ] {
            object["metadata"][field] = value.into();
        }
        world.server.load(&object).unwrap();
        assert!(leaks(
            &world
                .run(&format!("watch secrets -o json --show-secrets --until-synced --state {file}"))
                .await
                .out
        ));
    }
    assert_eq!(world.read("one"), world.read("two"));

    let restart = async || world.run("watch secrets -o diff --until-synced --state two").await.success().out;
    assert_eq!(restart().await, "");
    world.patch("Secret", "s", secret(VALUES[0])).await;
    assert!(restart().await.contains("its values may have changed"));
}

#[tokio::test]
async fn what_a_state_file_has_masked_is_blamed_on_nobody() {
    let world = World::new().await;
    world.create("Secret", "s", json!({"data": {"p": "eA=="}})).await;
    world.patch_as("early", "Secret", "s", json!({"metadata": {"annotations": {"checksum": "1"}}})).await;
    let run = async |flags: &str| {
        world.run(&format!("watch secrets -o brief --until-synced --state s {flags}")).await.success().out
    };
    run("").await;
    world.patch_as("rotator", "Secret", "s", json!({"data": {"p": "eQ=="}})).await;
    world.patch_as("late", "Secret", "s", json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_eq!(run("--dry-run --show-secrets --by early").await, "");
    assert!(run("").await.ends_with("its values may have changed  by late and unknown\n"));
}

/// The objects of a state file, which are compressed.
fn unpacked(file: &[u8]) -> String {
    let starts = (0..file.len()).filter(|at| file[*at..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd]));
    let frames = starts.map(|at| zstd::Decoder::new(&file[at..]).unwrap().single_frame());
    frames.map(|frame| std::io::read_to_string(frame).unwrap()).collect()
}
