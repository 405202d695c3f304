//! One Secret that copies its own values, and rotates them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::unpacked;
use crate::harness::World;

/// The ways in which tools and people repeat a value.
fn copy(value: &str, random: &mut fastrand::Rng) -> (&'static str, String) {
    match random.u8(..6) {
        _ if value.len() < 8 => (["labels", "annotations"][random.usize(..2)], value.to_owned()),
        0 if !value.contains('\n') => ("labels", value.to_owned()),
        1 => ("annotations", format!("postgres://me:{value}@db")),
        2 => ("annotations", format!("config:\n  key: |\n    {}\n", value.replace('\n', "\n    "))),
        3 => ("annotations", json!({"value": value}).to_string()),
        4 => ("annotations", STANDARD.encode(value)),
        _ => ("annotations", value.to_owned()),
    }
}

async fn no_planted_value_gets_out(world: &World, seed: u64) {
    let (mut random, mut values) = (fastrand::Rng::with_seed(seed), Vec::<String>::new());
    let mut write = async |name: &str, is_new: bool| {
        let mut word =
            |length: usize| format!("Z{}", String::from_iter((0..length).map(|_| random.alphanumeric())));
        let value = [word(6), word(20), format!("{}\n{}", word(30), word(30))];
        let rotates = is_new || random.bool();
        values.extend(rotates.then(|| random.choice(value).unwrap()));
        // Of this Secret or of one that was printed before, and perhaps long rotated.
        let (place, text) = copy(
            &values[values.len().saturating_sub(1 + random.usize(..4) * usize::from(!is_new))],
            &mut random,
        );
        let note = json!({format!("note-{}", random.u8(..3)): text, "step": random.u32(..).to_string()});
        let mut object = json!({"metadata": {place: note}});
        if rotates {
            object["data"] = json!({"password": STANDARD.encode(values.last().unwrap())});
        }
        match is_new {
            true => world.create("Secret", name, object).await,
            false => world.patch("Secret", name, object).await,
        }
    };
    let (name, end) = (format!("s{seed}"), format!("end{seed}"));
    write(&name, true).await;
    let mut watches = Vec::new();
    for format in ["brief", "diff", "json"] {
        let flags = format!(
            "-o {format} --show-noise --show-managed-fields -v=9 --state {format}{seed} --record {format}{seed}.rec"
        );
        watches.push(world.watch(&format!("secrets {name} {end} {flags}")).await);
    }
    let open = world
        .watch(&format!("secrets {name} {end} --show-secrets --state open{seed} --record open{seed}.rec"))
        .await;
    for _ in 0..25 {
        write(&name, false).await;
    }
    let last = json!({"metadata": {"labels": {"last": "the-last"}}});
    world.patch("Secret", &name, last).await;
    let mut texts = Vec::new();
    for running in watches {
        running.until_out("the-last").await;
        let ended = running.stop().await;
        texts.extend([ended.out, ended.err]);
    }
    while !String::from_utf8_lossy(&world.read(&format!("open{seed}.rec"))).contains("the-last") {
        tokio::task::yield_now().await;
    }
    open.stop().await;
    // This run has seen none of the rotated values.
    world.patch("Secret", &name, json!({"data": {"password": STANDARD.encode("unrelated")}})).await;
    let restart = format!(
        "watch secrets {name} {end} -o json --until-synced --state json{seed} --record json{seed}.rec"
    );
    let replays = ["-o diff", "-o json --net", "--at 2999-01-01T00:00:00Z"]
        .map(|it| format!("replay open{seed}.rec {it}"));
    for line in [restart].into_iter().chain(replays) {
        let ended = world.run(&line).await.success();
        assert!(ended.out.contains(&name), "{line}: {ended:?}");
        texts.extend([ended.out, ended.err]);
    }
    texts.extend(
        ["brief", "diff", "json"]
            .map(|it| String::from_utf8(world.read(&format!("{it}{seed}.rec"))).unwrap()),
    );
    texts.extend(["brief", "diff", "json", "open"].map(|it| unpacked(&world.read(&format!("{it}{seed}")))));
    assert!(texts.last().unwrap().contains("the-last"));
    let open = String::from_utf8(world.read(&format!("open{seed}.rec"))).unwrap();
    for value in &values {
        let sent = STANDARD.encode(value);
        assert!(open.contains(&sent));
        for (at, text) in texts.iter().enumerate() {
            let found =
                value.lines().chain([&*sent]).find_map(|part| text.lines().find(|line| line.contains(part)));
            assert_eq!(found, None, "seed {seed}: {value} in text {at}");
        }
    }
}

#[tokio::test]
async fn values_that_are_copied_and_rotated_at_random_appear_nowhere() {
    let world = World::new().await;
    for seed in 0..std::env::var("SECRET_SEEDS").map_or(5, |count| count.parse().unwrap()) {
        no_planted_value_gets_out(&world, seed).await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn values_that_are_copied_and_rotated_on_a_real_server_appear_nowhere() {
    let world = World::on(kube_informer_testkit::Server::real().await.unwrap());
    for _ in 0..5 {
        no_planted_value_gets_out(&world, fastrand::u64(..)).await;
    }
}
