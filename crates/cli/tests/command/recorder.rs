//! `watch --record` keeps its file whole, private and to one cluster, whatever happens to the output or the file.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use kube_informer_testkit::Server;
use kube_informer_testkit::recording::Playback;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Running, TEST_TIMEOUT, World, first_byte, unread_pipe};

const FAR_FUTURE: &str = "2999-01-01T00:00:00Z";

async fn until_in_file(world: &World, file: &str, wanted: &str) {
    let (path, start) = (world.folder.path().join(file), Instant::now());
    while !fs::read_to_string(&path).is_ok_and(|text| text.contains(wanted)) {
        assert!(start.elapsed() < TEST_TIMEOUT, "no {wanted:?} in {file}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn mode(world: &World, file: &str) -> u32 {
    fs::metadata(world.folder.path().join(file)).unwrap().permissions().mode() & 0o777
}

fn values(pops: &[Value]) -> Vec<&str> {
    let deltas = pops.iter().flat_map(|pop| pop["deltas"].as_array().unwrap());
    deltas.map(|delta| delta["object"]["data"]["value"].as_str().unwrap()).collect()
}

/// The names and values that a file has at its end.
async fn at_the_end(world: &World, file: &str) -> Value {
    let ended = world.run(&format!("replay {file} --at {FAR_FUTURE} -o json")).await.success();
    let list: Value = serde_json::from_str(&ended.out).unwrap();
    let items = list["items"].as_array().unwrap().iter();
    items.map(|it| (it["metadata"]["name"].as_str().unwrap(), it["data"]["value"].clone())).collect()
}

/// As under Ctrl-S, neither stream is read.
async fn nobody_reads_the_output(world: &World) {
    world.put("a", "start").await;
    let (reader, mut writer) = std::io::pipe().unwrap();
    let [out, err] = [(); 2].map(|()| writer.try_clone().unwrap());
    std::thread::spawn(move || writer.write_all(&[b'x'; 1 << 20]));
    let _reader = first_byte(reader).await;
    let running = Running::start(world.command("watch cm/a -o diff --record unread").stdout(out).stderr(err));
    until_in_file(world, "unread", "listed").await;
    let written = Vec::from_iter((0..50).map(|n| format!("change-{n}")));
    for value in &written {
        world.put("a", value).await;
    }
    until_in_file(world, "unread", "change-49").await;
    running.stop().await;
    let replayed = world.run(&format!("replay unread -o json --watch-only --until {FAR_FUTURE}")).await;
    assert_eq!(values(&replayed.says("not running any more").json()), written);
    world.delete("a").await;
}

#[tokio::test]
async fn every_change_is_recorded_while_nobody_reads_the_output() {
    nobody_reads_the_output(&World::new().await).await;
}

#[tokio::test]
async fn a_reader_that_comes_back_gets_all_that_was_recorded_meanwhile() {
    let world = World::new().await;
    let large = |n: usize| format!("{} number-{n}.", "x".repeat(800_000));
    world.put("a", &large(0)).await;
    let (reader, pipe) = unread_pipe();
    let running =
        Running::start(world.command("watch cm -o json --record r --state s --show-secrets").stdout(pipe));
    until_in_file(&world, "r", "number-0.").await;
    // More than waits in memory.
    for n in 1..8 {
        world.put("a", &large(n)).await;
        until_in_file(&world, "r", &format!("number-{n}.")).await;
    }
    let read = move || {
        let mut reader = BufReader::new(reader);
        ((&mut reader).lines().take(8).map(|line| line.unwrap() + "\n").collect::<String>(), reader)
    };
    let (printed, _reader) = tokio::task::spawn_blocking(read).await.unwrap();
    running.stop().await;
    assert!(printed == world.run("replay r -o json --show-secrets").await.success().out);
    assert_eq!(world.run("watch cm --state s --until-synced").await.success().out, "");
}

#[tokio::test]
async fn what_is_still_queued_at_a_stop_is_recorded() {
    let world = World::new().await;
    for n in 0..20 {
        world.put(&format!("m{n}"), "1").await;
    }
    let running = world.watch("cm --pop-delay 1h --record r").await;
    running.until_out("POP").await;
    assert_eq!(running.stop().await.says("recorded and not printed: 19 keys").pops().len(), 1);
    assert_eq!(world.run("replay r").await.success().pops().len(), 20);

    let (reader, pipe) = unread_pipe();
    let running = Running::start(world.command("watch cm --pop-delay 1h --record closed").stdout(pipe));
    drop(first_byte(reader).await);
    running.end().await.success();
    assert_eq!(world.run("replay closed").await.success().pops().len(), 20);
    world.run(&format!("replay closed --at {FAR_FUTURE}")).await.success().says("not running any more");
}

/// Users of kube-apiserver's audit log have met each of these: kubernetes/kubernetes#111208 and #52865.
async fn the_file_is_rotated(world: &World) {
    world.put("quiet", "same").await;
    world.put("busy", "v0").await;
    let running = world.watch("cm -o brief --record r").await;
    until_in_file(world, "r", "listed").await;
    let path = |file: &str| world.folder.path().join(file);
    for (round, way) in ["rename", "create", "copytruncate", "remove"].into_iter().enumerate() {
        let (old, value) = (format!("r.{round}"), format!("v{}", round + 1));
        match way {
            "rename" => fs::rename(path("r"), path(&old)).unwrap(),
            "create" => {
                fs::hard_link(path("r"), path(&old)).unwrap();
                fs::write(path("new"), "").unwrap();
                fs::set_permissions(path("new"), fs::Permissions::from_mode(0o644)).unwrap();
                fs::rename(path("new"), path("r")).unwrap();
                running.signal(Signal::HUP);
            }
            _ => {
                fs::copy(path("r"), path(&old)).unwrap();
                if way == "remove" { fs::remove_file(path("r")) } else { fs::write(path("r"), "") }.unwrap();
            }
        }
        // The new file is whole before any change.
        until_in_file(world, "r", "listed").await;
        world.put("busy", &value).await;
        running.until_out(&format!("-> {value}")).await;
        assert_eq!(
            at_the_end(world, &old).await,
            json!({"busy": format!("v{round}"), "quiet": "same"}),
            "{way}"
        );
        assert_eq!(at_the_end(world, "r").await, json!({"busy": value, "quiet": "same"}), "{way}");
        let changes = world.run("replay r -o brief").await.success();
        assert!(
            matches!(changes.brief()[..], [only] if only.contains(&format!("v{round} -> {value}"))),
            "{changes:?}"
        );
        assert_eq!(mode(world, "r"), 0o600, "{way}");
    }
    let printed = running.stop().await.out;
    fs::write(path("all"), ["r.0", "r.1", "r.2", "r.3", "r"].map(|file| world.read(file)).concat()).unwrap();
    assert_eq!(world.run("replay all -o brief").await.success().out, printed);
    let server = Server::embedded().await.unwrap();
    assert_eq!(Playback::start(&server, path("r")).unwrap().remaining(), 1);
}

#[tokio::test]
async fn each_file_of_a_rotated_recording_stands_by_itself() {
    the_file_is_rotated(&World::new().await).await;
}

#[tokio::test]
async fn a_new_file_masks_a_copy_whose_secret_came_later() {
    let world = World::new().await;
    world.put("early", "correct-horse-battery").await;
    let running = world.watch("cm,secrets --record r").await;
    running.until_out("default/early").await;
    world.create("Secret", "late", json!({"stringData": {"password": "correct-horse-battery"}})).await;
    running.until_out("default/late").await;
    fs::remove_file(world.folder.path().join("r")).unwrap();
    running.until_err("the recording begins there again").await;
    running.stop().await;
    let recording = String::from_utf8(world.read("r")).unwrap();
    assert!(recording.contains("default/early") && !recording.contains("correct-horse"), "{recording}");
}

#[tokio::test]
async fn a_foreign_file_in_the_recordings_place_ends_the_watch_and_is_left_as_it_is() {
    let world = World::new().await;
    let running = world.watch("cm --record r").await;
    fs::write(world.folder.path().join("notes"), "mine").unwrap();
    fs::rename(world.folder.path().join("notes"), world.folder.path().join("r")).unwrap();
    running.end().await.fails(1, "cannot go on after a rotation");
    assert_eq!(world.read("r"), b"mine");
}

#[tokio::test]
async fn a_file_that_others_could_read_becomes_private_before_it_is_written() {
    let world = World::new().await;
    world.create("Secret", "db", json!({"stringData": {"password": "not-for-others"}})).await;
    let watch = "watch secrets --until-synced --record r --state s";
    world.run(watch).await.success();
    for file in ["r", "s"] {
        fs::set_permissions(world.folder.path().join(file), fs::Permissions::from_mode(0o644)).unwrap();
    }
    world.run("watch secrets --until-synced --state s --dry-run").await.success();
    assert_eq!(mode(&world, "s"), 0o644);
    world.run(&format!("{watch} --show-secrets")).await.success().says("now has mode 0600");
    assert_eq!([mode(&world, "r"), mode(&world, "s")], [0o600; 2]);
}

async fn another_cluster_is_refused(world: &World) {
    world.run("watch cm --until-synced --record one").await.success();
    let (recorded, other) = (world.read("one"), World::new().await);
    let watch = |kubeconfig: &std::path::Path| {
        format!("watch cm --until-synced --record one --kubeconfig {}", kubeconfig.display())
    };
    world.run(&watch(other.server.kubeconfig())).await.fails(1, "it is from another cluster");
    assert_eq!(world.read("one"), recorded);
    let moved = world.server.proxy().await.unwrap();
    world.run(&watch(moved.kubeconfig())).await.success();
}

#[tokio::test]
async fn a_run_from_another_cluster_is_not_appended() {
    another_cluster_is_refused(&World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_servers_recording_survives_its_output_a_rotation_and_another_cluster() {
    let world = World::on(Server::real().await.unwrap());
    nobody_reads_the_output(&world).await;
    the_file_is_rotated(&world).await;
    another_cluster_is_refused(&world).await;
}
