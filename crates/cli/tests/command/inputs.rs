//! What `replay` takes: compressed files, standard input, segments, and times as people type them.

use std::fs;
use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Running, World};

const RELEASED: [&[u8]; 2] =
    [include_bytes!("../data/version-1.recording"), include_bytes!("../data/release-0.1.1.recording")];

/// A first list of ConfigMaps with the value `v0` at the first time, and a change of each at every later one.
fn write_recording(world: &World, objects: usize, padding: usize, times: &[Timestamp]) {
    let mut file = std::io::BufWriter::new(fs::File::create(world.folder.path().join("r")).unwrap());
    writeln!(file, r#"{{"format":"kubectl-deltas-recording","version":1}}"#).unwrap();
    let types = r#"[{"group":"","version":"v1","kind":"ConfigMap","plural":"configmaps","namespaced":true}]"#;
    writeln!(file, r#"{{"run":{types}}}"#).unwrap();
    for (round, time) in times.iter().enumerate() {
        for n in 0..objects {
            let mut random = fastrand::Rng::with_seed(n as u64);
            let padding =
                String::from_iter((0..padding).map(|at| if at % 6 == 5 { ' ' } else { random.lowercase() }));
            let metadata = json!({"name": format!("m{n}"), "namespace": "default", "uid": format!("u{n}"), "resourceVersion": round.to_string()});
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"padding": padding, "v": format!("v{round}")}});
            let deltas = json!([{"type": if round == 0 { "Replaced" } else { "Updated" }, "object": object}]);
            let pop = json!({"time": time, "resource": 0, "key": format!("default/m{n}"), "initial": round == 0, "deltas": deltas});
            writeln!(file, "{}", json!({"pop": pop})).unwrap();
        }
    }
}

#[tokio::test]
async fn the_released_recordings_give_the_same_compressed_and_on_standard_input() {
    let world = World::new().await;
    let path = world.folder.path().join("r");
    for plain in RELEASED {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(plain).unwrap();
        let mut outputs = Vec::new();
        for bytes in [plain.to_vec(), gzip.finish().unwrap(), zstd::encode_all(plain, 3).unwrap()] {
            fs::write(&path, bytes).unwrap();
            for file in ["r", "-"] {
                // A time of day needs the recording's two ends before the first output.
                let mut command = world.command(&format!("replay {file} -o json --since 00:00"));
                let ended =
                    Running::start(command.stdin(fs::File::open(&path).unwrap())).end().await.success();
                outputs.push((ended.out, ended.err));
            }
        }
        assert!(
            outputs[0].0.lines().count() > 6 && outputs.iter().all(|it| *it == outputs[0]),
            "{outputs:#?}"
        );
    }
    world.run("replay -").await.fails(1, "recording -: it is cut off before its first record");
}

#[tokio::test]
async fn since_shows_a_delete_that_a_restart_found() {
    let world = World::new().await;
    fs::write(world.folder.path().join("r"), RELEASED[1]).unwrap();
    let changes = world.run("replay r -o brief --since 2026-12-31T12:27:18Z").await;
    assert_eq!(changes.brief(), ["configmaps shop/settings  deleted or left, unseen"]);
}

/// Every later version must open these, so never write them again. They have a rotation, a kill and a restart, and
/// the first segment has been deleted.
#[tokio::test]
async fn the_first_recording_in_segments_opens_whole() {
    let world = World::new().await;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/segments/shop.rec.zst");
    let replay = async |line: &str| {
        Running::start(world.command("replay").arg(path).args(line.split(' '))).end().await
    };
    let changes = replay("-o brief").await.success().says("not running from some time after");
    let expected = [
        "configmaps shop/flags  data.value two -> three  by kubectl-patch",
        "configmaps shop/flags  data.value three -> four  by kubectl-patch",
        "configmaps shop/flags  exists",
        "configmaps shop/quiet  deleted, unseen",
        "configmaps shop/flags  data.value four -> five  by kubectl-patch",
    ];
    assert_eq!(changes.brief(), expected);
    replay("--at 08:55:30").await.fails(1, "that moment is no longer kept: the recording begins at");
    let last: Value = serde_json::from_str(&replay("--at now -o json").await.success().out).unwrap();
    assert_eq!(
        (last["items"].as_array().unwrap().len(), &last["items"][0]["data"]["value"]),
        (1, &json!("five"))
    );
}

#[tokio::test]
async fn a_time_can_be_a_while_ago_a_date_or_a_date_without_a_zone() {
    let world = World::new().await;
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    let changes = async |flags: &[&str]| {
        let ended =
            Running::start(world.command("replay r -o json --watch-only").args(flags)).end().await.success();
        Value::from_iter(ended.json().iter().map(|pop| pop["deltas"][0]["object"]["data"]["v"].clone()))
    };
    write_recording(&world, 1, 0, &[ago(300), ago(120), ago(3)]);
    assert_eq!(changes(&["--since", "1h", "--until", "now"]).await, json!(["v2"]));
    assert_eq!(changes(&["--since", "-3h", "--until", "1h ago"]).await, json!(["v1"]));

    let times =
        ["2026-12-30T10:00:00Z", "2026-12-31T18:32:50.5Z", "2026-12-31T23:59:59.9Z", "2027-01-01T00:00:00Z"];
    write_recording(&world, 1, 0, &times.map(|it| it.parse().unwrap()));
    assert_eq!(changes(&["--since", "2027-01-01"]).await, json!(["v3"]));
    assert_eq!(changes(&["--until", "2026-12-31"]).await, json!(["v1", "v2"]));
    assert_eq!(changes(&["--until", "2026-12-31 18:32:50"]).await, json!(["v1"]));
    assert_eq!(changes(&["--since", "2026-12-31 13:32:51-05:00"]).await, json!(["v2", "v3"]));
}

#[tokio::test]
async fn brief_shows_dates_only_over_several_days() {
    let world = World::new().await;
    write_recording(
        &world,
        1,
        0,
        &["2026-12-31T23:59:00Z", "2027-01-01T00:01:00Z"].map(|it| it.parse().unwrap()),
    );
    let times = async |flags: &str| {
        let out = world.run(&format!("replay r -o brief {flags}")).await.success().out;
        Vec::from_iter(out.lines().map(|line| line.split(" configmaps").next().unwrap().to_owned()))
    };
    assert_eq!(times("").await, ["2026-12-31 23:59:00", "2027-01-01 00:01:00"]);
    assert_eq!(times("--since 2027-01-01").await, ["00:01:00"]);
}

/// In KiB, once it has begun to print. Its reader has stopped, so it is still there.
#[cfg(target_os = "linux")]
async fn peak_memory(world: &World, flags: &str) -> u64 {
    let (reader, pipe) = crate::harness::unread_pipe();
    let running =
        Running::start(world.command(&format!("replay r --show-secrets -o json {flags}")).stdout(pipe));
    let _reader = crate::harness::first_byte(reader).await;
    let status = fs::read_to_string(format!("/proc/{}/status", running.child.id().unwrap())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "takes minutes"]
async fn net_on_twenty_thousand_objects_takes_about_the_memory_of_at() {
    let world = World::new().await;
    let times = ["10:00", "10:01"].map(|it| format!("2026-01-05T{it}Z").parse().unwrap());
    write_recording(&world, 20_000, 10_000, &times);
    let (at, net) = tokio::join!(peak_memory(&world, "--at now"), peak_memory(&world, "--net"));
    println!("--at takes {at} KiB, and --net {net} KiB");
    assert!(net < at * 5 / 4);
}
