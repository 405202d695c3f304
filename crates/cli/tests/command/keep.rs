//! A recorder that is left running: compressed, bounded, killed, and out of disk.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube_informer_testkit::Server;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{BINARY, Ended, Running, TEST_TIMEOUT, World, isolated};

const BOUND: u64 = 1 << 20;

/// Those of `r.zst`, oldest first.
fn files(world: &World) -> Vec<PathBuf> {
    let all = fs::read_dir(&world.folder).unwrap().map(|it| it.unwrap());
    let mut files = Vec::from_iter(
        all.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"r.")).map(|it| it.path()),
    );
    files.sort();
    files
}

/// The newest first and each file once, so that a write or a rename meanwhile adds nothing that was never there.
fn size(world: &World) -> u64 {
    let found = files(world).into_iter().rev().filter_map(|it| it.metadata().ok());
    found.map(|it| (it.ino(), it.len())).collect::<HashMap<_, _>>().values().sum()
}

fn rotations(world: &World) -> u64 {
    let header = || -> Option<Value> {
        let text = zstd::Decoder::new(fs::File::open(world.folder.path().join("r.zst")).ok()?).ok()?;
        serde_json::from_str(&BufReader::new(text).lines().next()?.ok()?).ok()
    };
    header().and_then(|it| it["segment"]["number"].as_u64()).map_or(0, |number| number - 1)
}

async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !is_so().await {
        assert!(start.elapsed() < TEST_TIMEOUT, "never {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

async fn until_recorded(world: &World, wanted: &str) {
    until(wanted, async || world.run("replay r.zst --at now -o json").await.out.contains(wanted)).await;
}

fn noise(length: usize) -> String {
    (0..length).map(|at| if at % 8 == 7 { ' ' } else { fastrand::alphanumeric() }).collect()
}

/// The uid and resourceVersion of each name.
fn versions(items: &Value) -> BTreeMap<String, String> {
    let version = |it: &Value| (it["name"].to_string(), format!("{} {}", it["uid"], it["resourceVersion"]));
    items.as_array().unwrap().iter().map(|it| version(&it["metadata"])).collect()
}

/// Changes ConfigMaps under a recorder, and notes what the server has after each change.
struct Churn<'a> {
    world: &'a World,
    running: Running,
    step: usize,
    moments: Vec<(Timestamp, BTreeMap<String, String>)>,
    kills: Vec<Timestamp>,
    agreed: usize,
    longest_loss: Duration,
}

impl<'a> Churn<'a> {
    async fn watch(world: &World) -> Running {
        let running = world.watch("cm -o brief --record r.zst --keep 1Mi").await;
        running.until_out("default/step").await;
        running
    }

    async fn start(world: &'a World) -> Self {
        world.put("step", "none").await;
        let (step, moments, kills, agreed, longest_loss) = Default::default();
        Self { world, running: Self::watch(world).await, step, moments, kills, agreed, longest_loss }
    }

    async fn change(&mut self) {
        let (world, name) = (self.world, format!("m{}", fastrand::u8(..4)));
        world.put(&name, &noise(16_000)).await;
        if fastrand::u8(..5) == 0 {
            world.delete(&name).await;
        }
        self.step += 1;
        world.put("step", &format!("step-{}.", self.step)).await;
        self.running.until_out(&format!("-> step-{}.", self.step)).await;
        let list = world.api("ConfigMap").list(&Default::default()).await.unwrap();
        self.moments.push((Timestamp::now(), versions(&json!(list.items))));
        // A recording's times are in milliseconds.
        sleep(Duration::from_millis(2)).await;
        assert!(size(world) <= BOUND, "{} bytes in {:?}", size(world), files(world));
    }

    async fn rotate_until(&mut self, count: u64) {
        while rotations(self.world) < count {
            self.change().await;
        }
    }

    async fn kill_and_restart(&mut self) {
        self.running.signal(Signal::KILL);
        self.running.child.wait().await.unwrap();
        self.kills.push(Timestamp::now());
        self.running = Self::watch(self.world).await;
    }

    /// A kept moment is right, or else it is in the last instant before a kill, and a notice says so.
    async fn check_moments(&mut self, count: usize) {
        self.change().await;
        until_recorded(self.world, &format!("step-{}.", self.step)).await;
        let first = self.world.run("replay r.zst cm/step --until 2000-01-01").await.success().err;
        let first: Timestamp =
            first.split("begins at ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
        self.moments.retain(|(time, _)| *time > first);
        for (time, expected) in fastrand::choose_multiple(&self.moments, count) {
            let Ended { out, err, .. } =
                self.world.run(&format!("replay r.zst --at {time} -o json")).await.success();
            if versions(&serde_json::from_str::<Value>(&out).unwrap()["items"]) == *expected {
                self.agreed += 1;
                continue;
            }
            assert!(err.contains("was not running from"), "at {time}: {err}\n{out}\n{expected:?}");
            let kill = self.kills.iter().find(|kill| *kill > time).unwrap();
            self.longest_loss = self.longest_loss.max(time.duration_until(*kill).unsigned_abs());
        }
    }

    /// What it has allocated, in KiB.
    fn memory(&self) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.running.child.id().unwrap())).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Also checks that the stock decoder takes each file, and that together they are the recording.
    async fn stop(self) {
        self.running.stop().await;
        let decode = |path| zstd::decode_all(fs::File::open(path).unwrap()).unwrap();
        let plain = Vec::from_iter(files(self.world).into_iter().flat_map(decode));
        fs::write(self.world.folder.path().join("plain"), plain).unwrap();
        let replay =
            async |file| self.world.run(&format!("replay {file} cm/step -o brief")).await.success().out;
        assert_eq!(replay("plain").await, replay("r.zst").await);
    }
}

#[tokio::test]
async fn through_rotations_and_kills_the_bound_holds_and_kept_moments_are_right() {
    let world = World::new().await;
    let mut churn = Churn::start(&world).await;
    for count in [5, 11] {
        churn.rotate_until(count).await;
        churn.kill_and_restart().await;
    }
    churn.rotate_until(16).await;
    churn.running.until_err("which is beyond --keep").await;
    churn.check_moments(4).await;
    assert_eq!(world.run("replay r.zst --at 2000-01-01").await.fails(1, "no longer kept").out, "");
    // No kill has come since these.
    churn.moments.retain(|(time, _)| time > &churn.kills[1]);
    churn.agreed = 0;
    churn.check_moments(3).await;
    assert_eq!(churn.agreed, 3);
    churn.stop().await;
}

#[tokio::test]
#[ignore = "takes minutes, and needs a real kube-apiserver"]
async fn a_hundred_rotations_with_kills_and_a_hundred_without_keep_the_bound_and_flat_memory() {
    let world = World::on(Server::real().await.unwrap());
    let (mut churn, mut memory) = (Churn::start(&world).await, Vec::new());
    while rotations(&world) < 100 {
        churn.rotate_until(rotations(&world) + fastrand::u64(1..8)).await;
        for _ in 0..fastrand::u8(..4) {
            churn.change().await;
        }
        churn.kill_and_restart().await;
        churn.check_moments(6).await;
    }
    for _ in 0..10 {
        churn.rotate_until(rotations(&world) + 10).await;
        churn.check_moments(6).await;
        memory.push(churn.memory());
    }
    let Churn { kills, agreed, longest_loss, .. } = &churn;
    println!("{} kills, {agreed} moments agreed, longest loss {longest_loss:?}, KiB {memory:?}", kills.len());
    assert!(*agreed > 100 && *longest_loss < Duration::from_secs(1));
    assert!(memory[5..].iter().min().unwrap() < &(memory[..5].iter().max().unwrap() + 2048));
    churn.stop().await;
}

#[tokio::test]
async fn a_kill_is_told_by_the_replay_and_by_the_next_run() {
    let world = World::new().await;
    let running = world.watch("cm --record r.zst").await;
    world.put("a", "before-the-kill").await;
    until_recorded(&world, "before-the-kill").await;
    assert!(world.run("replay r.zst").await.success().err.starts_with("summary"));
    running.signal(Signal::KILL);
    running.end().await;
    assert_eq!(world.run("replay r.zst").await.success().says("r.zst was not closed").pops().len(), 1);
    world
        .run("watch cm --record r.zst --until-synced")
        .await
        .success()
        .says("was cut short: it has nothing after");
    world.run("replay r.zst").await.success().says("not running from some time after");
    let again = world.run("watch cm --record r.zst --until-synced").await.success();
    assert!(!again.err.contains("cut short"), "{again:?}");
}

/// In salesforce/sloop#168, a recorder that has filled its disk never starts again.
#[tokio::test]
async fn a_full_disk_is_told_and_costs_only_the_last_write() {
    for file in ["r.zst", "r"] {
        let world = World::new().await;
        let mut shell = isolated("sh", world.folder.path());
        shell.args(["-c", r#"ulimit -f 40 && exec "$@""#, "sh", BINARY, "watch", "cm", "--record", file]);
        let running = Running::start(shell.env("KUBECONFIG", world.server.kubeconfig()));
        running.until_err("listed").await;
        world.put("a", "before").await;
        until("recorded", async || world.run(&format!("replay {file}")).await.out.contains("default/a"))
            .await;
        world.put("b", &noise(60_000)).await;
        running.end().await.fails(1, "File too large").says("nothing is recorded from 20");
        assert_eq!(
            world.run(&format!("replay {file}")).await.success().says("it ends at 20").pops().len(),
            1
        );

        world.run(&format!("watch cm --record {file} --until-synced")).await.success().says("cut short");
        assert_eq!(world.run(&format!("replay {file}")).await.success().pops().len(), 3);
    }
}

/// As gchq/stroom#3580 tells, logback rotates and deletes only when something is logged.
#[tokio::test]
async fn an_age_holds_while_nothing_changes_and_every_segment_is_masked_and_private() {
    const PASSWORD: &str = "correct-horse-battery";
    let world = World::new().await;
    world.create("Secret", "db", json!({"stringData": {"password": PASSWORD}})).await;
    world.put("copy", &format!("log in with {PASSWORD}")).await;
    let running = world.watch("cm,secrets --record r.zst --keep 1s").await;
    running.until_out("default/copy").await;
    // From now on only the recorder's memory knows that the copy is one.
    world.patch("Secret", "db", json!({"stringData": {"password": "staple-of-another-horse"}})).await;
    running.until_out("Updated").await;
    running.until_err("which is beyond --keep").await;
    running.stop().await;
    for file in files(&world) {
        let text = String::from_utf8(zstd::decode_all(fs::File::open(&file).unwrap()).unwrap()).unwrap();
        assert!(!text.contains("horse") && !text.contains("Y29ycmVj"), "{text}");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let moment = world.run("replay r.zst --at now -o json --show-secrets").await.success();
    assert!(moment.out.contains("log in with ***"), "{moment:?}");
    assert_eq!(versions(&serde_json::from_str::<Value>(&moment.out).unwrap()["items"]).len(), 2);
}

/// What kubectl applies waits for three seconds, in which the segments of one second go on.
#[tokio::test]
async fn a_snapshot_never_claims_a_time_whose_changes_are_still_waiting() {
    let world = World::new().await;
    world.put("a", "old").await;
    let running = world.watch("cm,secrets -o json --record r.zst --keep 16s").await;
    running.until_out("old").await;
    world
        .patch_as("kubectl-client-side-apply", "ConfigMap", "a", json!({"data": {"value": "applied"}}))
        .await;
    running.until_out("applied").await;
    let popped = running.stop().await.json().pop().unwrap()["time"].as_str().unwrap().to_owned();
    let moment = popped.parse::<Timestamp>().unwrap() + Duration::from_millis(1);
    // As when the earlier segments have been deleted.
    let has_it = |file: &PathBuf| {
        String::from_utf8(zstd::decode_all(fs::File::open(file).unwrap()).unwrap())
            .unwrap()
            .contains("applied")
    };
    files(&world).iter().take_while(|file| !has_it(file)).for_each(|file| fs::remove_file(file).unwrap());
    let then = world.run(&format!("replay r.zst --at {moment}")).await.success();
    assert!(then.out.contains("value: applied"), "{then:?}");
}

#[tokio::test]
async fn a_replay_masks_a_copy_whose_secret_is_only_in_an_earlier_segment() {
    let world = World::new().await;
    world.create("Secret", "db", json!({"stringData": {"password": "correct-horse-battery"}})).await;
    let running = world.watch("cm,secrets -o brief --record r.zst --keep 1Mi --show-secrets").await;
    world.put("copy", "correct-horse-battery").await;
    world.api("Secret").delete("db", &Default::default()).await.unwrap();
    running.until_out("deleted").await;
    while rotations(&world) < 2 {
        world.put("noise", &noise(100_000)).await;
        sleep(Duration::from_millis(100)).await;
    }
    running.stop().await;
    let copy = world.run("replay r.zst cm/copy --at now").await.success().out;
    assert!(copy.contains("name: copy") && !copy.contains("horse"), "{copy}");
}

#[tokio::test]
async fn a_compressed_file_can_be_rotated_by_another_program() {
    let world = World::new().await;
    let (running, path) = (world.watch("cm --record r.zst").await, world.folder.path().join("r.zst"));
    for way in ["moved", "truncated"] {
        world.put(way, &format!("before-it-was-{way}")).await;
        until_recorded(&world, &format!("before-it-was-{way}")).await;
        if way == "moved" { fs::rename(&path, path.with_file_name("old")) } else { fs::write(&path, "") }
            .unwrap();
        running.until_err(&format!("was {way}")).await;
    }
    running.stop().await;
    for (file, objects) in [("old", 1), ("r.zst", 2)] {
        zstd::decode_all(&world.read(file)[..]).unwrap();
        assert_eq!(
            world.run(&format!("replay {file} --at now")).await.success().out.matches("before-it").count(),
            objects
        );
    }
}

#[tokio::test]
async fn a_limit_or_a_name_that_cannot_work_is_refused() {
    let world = World::new().await;
    world.run("watch cm --keep 7d").await.fails(2, "--record");
    world.run("watch cm --record r --keep 7").await.fails(2, "expected an age such as 12h or 7d, or a size");
    world.run("watch cm --record /dev/null --keep 7d").await.fails(1, "--keep needs a regular file");
    world.run("watch cm --record r.gz").await.fails(1, "whose name ends in .zst");
    assert!(files(&world).is_empty());
}

/// It is flushed several times, so only a frame that stays open can make it so small.
#[tokio::test]
async fn a_busy_object_takes_under_a_twentieth() {
    let world = World::new().await;
    world.create("ConfigMap", "busy", json!({"data": {"large": noise(20_000)}})).await;
    let running = world.watch("cm --record r.zst").await;
    for n in 0..40 {
        world.put("busy", &format!("value-{n}.")).await;
        if n % 10 == 9 {
            until_recorded(&world, &format!("value-{n}.")).await;
        }
    }
    running.stop().await;
    let compressed = world.read("r.zst");
    let plain = zstd::decode_all(&compressed[..]).unwrap();
    assert!(compressed.len() * 20 < plain.len(), "{} of {}", compressed.len(), plain.len());
}

/// What kubectl applies waits for its Secrets for longer than a kill may cost.
#[tokio::test]
async fn a_kill_during_an_apply_keeps_what_waited_with_all_the_masks_known_by_then() {
    const PASSWORD: &str = "correct-horse-battery";
    let world = World::new().await;
    world.put("a", "old").await;
    let running = world.watch("cm,secrets --record r.zst").await;
    running.until_out("default/a").await;
    let path = world.folder.path().join("r.zst.deltas-held");
    let step = std::cell::Cell::new(0);
    // Goes on applying, so that nothing is recorded however slow the machine is.
    let until_held = async |wanted: &str| {
        until(wanted, async || {
            let data =
                json!({"data": {"value": format!("log in with {PASSWORD}"), "step": step.get().to_string()}});
            world.patch_as("kubectl", "ConfigMap", "a", data).await;
            step.update(|it| it + 1);
            let held = zstd::decode_all(&fs::read(&path).unwrap_or_default()[..]).unwrap_or_default();
            String::from_utf8(held).unwrap().contains(wanted)
        })
        .await
    };
    until_held("log in with").await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!world.run("replay r.zst -o json").await.success().out.contains("log in with"));
    world.create("Secret", "db", json!({"stringData": {"password": PASSWORD}})).await;
    until_held(r#""kind":"Secret""#).await;
    running.signal(Signal::KILL);
    running.end().await;

    let replayed = world.run("replay r.zst -o json --show-secrets").await.success().out;
    assert!(replayed.contains("log in with ***") && !replayed.contains("horse"), "{replayed}");
    assert!(world.run("replay r.zst --at now").await.success().out.contains("name: db"));
    world.run("watch cm,secrets --record r.zst --until-synced").await.success().says("cut short");
    assert_eq!(files(&world).len(), 1);
    assert!(world.run("replay r.zst -o json --show-secrets").await.success().out.starts_with(&replayed));
}

#[tokio::test]
async fn what_waited_for_an_apply_leaves_no_file_once_it_is_recorded() {
    let world = World::new().await;
    world.put("a", "old").await;
    let running = world.watch("cm,secrets --record r.zst").await;
    for (value, stops) in [("first", false), ("second", true)] {
        world.patch_as("kubectl", "ConfigMap", "a", json!({"data": {"value": value}})).await;
        until("held", async || files(&world).len() > 1).await;
        if !stops {
            until("removed", async || files(&world).len() == 1).await;
        }
    }
    running.stop().await;
    assert_eq!(files(&world).len(), 1);
    let replayed = world.run("replay r.zst -o brief").await.success().out;
    assert_eq!(["-> first", "-> second"].map(|it| replayed.matches(it).count()), [1, 1], "{replayed}");
}

#[tokio::test]
async fn a_restart_masks_what_a_kill_left_by_the_secrets_that_have_come_since_and_repeats_nothing() {
    let world = World::new().await;
    world.put("a", "old").await;
    world.put("quiet", "old").await;
    let running = world.watch("* -n default --record r.zst").await;
    running.until_out("default/quiet").await;
    let since = Timestamp::now();
    world.patch_as("kubectl", "ConfigMap", "a", json!({"data": {"value": "correct-horse-battery"}})).await;
    let path = world.folder.path().join("r.zst.deltas-held");
    until("held", async || {
        // Goes on applying, so that nothing is recorded however slow the machine is.
        world.patch_as("kubectl", "ConfigMap", "a", json!({"data": {"noise": noise(4)}})).await;
        path.metadata().is_ok()
    })
    .await;
    running.signal(Signal::KILL);
    running.end().await;
    world.create("Secret", "db", json!({"stringData": {"password": "correct-horse-battery"}})).await;
    world.run("watch * -n default --record r.zst --until-synced").await.success();

    assert_eq!(files(&world).len(), 1);
    assert!(
        !String::from_utf8(zstd::decode_all(&world.read("r.zst")[..]).unwrap()).unwrap().contains("horse")
    );
    let changes = world.run(&format!("replay r.zst -o brief --since {since}")).await.success().out;
    assert!(changes.contains("by kubectl") && !changes.contains("default/quiet"), "{changes}");
}
