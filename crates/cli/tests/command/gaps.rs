//! A replay says what its recording could not see, and makes nothing up to fill the gap.

use std::fs;

use kube_informer_testkit::{Server, recording::Playback};
use serde_json::{Value, json};

use crate::harness::{Ended, Running, World};

/// A recording of ConfigMaps as release 0.1.1 writes one. Times are seconds after 10:00.
#[derive(Clone)]
struct Script(Vec<String>);

impl Script {
    fn new() -> Self {
        Self(vec![json!({"format": "kubectl-deltas-recording", "version": 1}).to_string()])
    }

    fn line(mut self, second: f64, key: &str, initial: bool, rest: String) -> Self {
        let time = format!("2026-01-05T10:00:{second:06.3}Z");
        self.0.push(format!(
            r#"{{"pop":{{"time":"{time}","resource":0,"key":"{key}","initial":{initial},{rest}}}}}"#
        ));
        self
    }

    fn note(self, second: f64, note: Value) -> Self {
        let note = if note.is_string() { json!({"is": note}) } else { note };
        self.line(second, "", false, format!(r#""deltas":[],"note":{note}"#))
    }

    /// The object's uid is its name and `life`, and its value is its resourceVersion.
    fn delta(self, second: f64, kind: &str, (name, life, version): (&str, u8, u32), initial: bool) -> Self {
        let (uid, version) = (format!("{name}-{life}"), version.to_string());
        let metadata = json!({"name": name, "namespace": "default", "uid": uid, "resourceVersion": version});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": format!("v{version}")}});
        let delta =
            json!({"type": kind, "arrived": format!("2026-01-05T10:00:{second:06.3}Z"), "object": object});
        self.line(second, &format!("default/{name}"), initial, format!(r#""deltas":[{delta}]"#))
    }

    fn update(self, second: f64, name: &str, version: u32) -> Self {
        self.delta(second, "Updated", (name, 1, version), false)
    }

    fn run_of(mut self, second: f64, labels: &str, shard: Option<&str>, list: &[(&str, u8, u32)]) -> Self {
        let types = r#"{"run":[{"group":"","version":"v1","kind":"ConfigMap","plural":"configmaps","namespaced":true}]}"#;
        self.0.push(types.into());
        let scope = json!(["default", [], [labels, ""], false, shard]).to_string();
        let started = self.note(second, json!({"is": "started", "scope": scope, "resumed": false}));
        let listed =
            list.iter().fold(started, |script, object| script.delta(second, "Replaced", *object, true));
        listed.note(second, "listed".into())
    }

    fn run(self, second: f64, list: &[(&str, u8, u32)]) -> Self {
        self.run_of(second, "", None, list)
    }

    fn stop(self, second: f64) -> Self {
        self.note(second, "stopped".into())
    }

    /// Lines count from 1.
    fn damaged(mut self, line: usize) -> Self {
        self.0[line - 1].replace_range(..1, "\0");
        self
    }

    async fn replay(&self, world: &World, flags: &str) -> Ended {
        fs::write(world.folder.path().join("r"), self.0.join("\n") + "\n").unwrap();
        world.run(&format!("replay r {flags}")).await
    }
}

fn changes(ended: &Ended) -> Vec<&str> {
    ended.brief().into_iter().map(|line| line.strip_prefix("configmaps default/").unwrap()).collect()
}

const OUTPUTS: [&str; 5] = ["-o pop", "-o brief", "-o diff", "-o json", "--net"];

#[tokio::test]
async fn every_output_names_an_outage_a_pause_a_shard_and_a_selector() {
    let world = World::new().await;
    let (list, new) = ([("a", 1, 1)], Script::new);
    let whole = new().run(0.0, &list).stop(30.0);
    let outage = new().run(0.0, &list).note(10.0, "stale".into()).note(20.0, "live".into()).stop(30.0);
    let pause = new().run(0.0, &list).stop(10.0).run(20.0, &list).stop(30.0);
    let killed = new().run(0.0, &list).run(20.0, &list).stop(30.0);
    let shard = new().run_of(0.0, "", Some("0/4 by uid"), &list).stop(30.0);
    let selector = new().run_of(0.0, "!debug", None, &list).stop(30.0);
    for (script, words) in [
        (&outage, "was stale from 2026-01-05T10:00:10.000Z to 2026-01-05T10:00:20.000Z"),
        (&pause, "not running from 2026-01-05T10:00:10.000Z to 2026-01-05T10:00:20.000Z"),
        (&killed, "not running from some time after 2026-01-05T10:00:00.000Z to"),
        (&shard, "saw only the objects of shard 0/4 by uid"),
        (&selector, "saw only the objects of the label selector !debug"),
    ] {
        for output in OUTPUTS {
            script.replay(&world, &format!("{output} --exit-code")).await.fails(4, words);
        }
        script.replay(&world, "--at 10:00:15").await.success().says(words);
    }
    whole.replay(&world, "-n other --exit-code").await.fails(4, "saw only the objects of namespace default");
    for (script, flags) in
        [(&whole, ""), (&outage, "--since 10:00:21"), (&pause, "--until 10:00:05"), (&selector, "-l !debug")]
    {
        let ended = script.replay(&world, &format!("{flags} --exit-code")).await.success();
        assert!(ended.err.starts_with("summary"), "{ended:?}");
    }
}

async fn changes_in_a_pause_and_an_outage(world: &World) {
    for name in ["changed", "deleted", "same"] {
        world.put(name, "old").await;
    }
    let proxy = world.server.proxy().await.unwrap();
    let watch = format!("cm --watch-only --record r --kubeconfig {}", proxy.kubeconfig().display());
    let running = world.watch(&watch).await;
    proxy.refuse().await.unwrap();
    running.until_err("stale").await;
    proxy.heal().await.unwrap();
    running.until_err("live again").await;
    running.stop().await;
    world.run("replay r --exit-code").await.fails(4, "the watch of configmaps was stale from");

    world.delete("deleted").await;
    for name in ["added", "changed"] {
        world.put(name, "new").await;
    }
    world.run(&format!("watch {watch} --until-synced")).await.success();
    let ended = world.run("replay r -o brief --exit-code").await.fails(3, "was not running from");
    let lines = Vec::from_iter(changes(&ended).into_iter().map(|line| line.split("  by ").next().unwrap()));
    assert_eq!(lines, ["added  added", "changed  data.value old -> new", "deleted  deleted, unseen"]);
}

#[tokio::test]
async fn what_changed_between_two_runs_is_shown_as_a_change() {
    changes_in_a_pause_and_an_outage(&World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_servers_outage_pause_and_broken_group_are_named() {
    let world = World::on(Server::real().await.unwrap());
    changes_in_a_pause_and_an_outage(&world).await;

    // Its Service does not exist, so the group is listed and broken.
    let broken = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.broken.example.com"},
        "spec": {"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9,
                 "service": {"name": "absent", "namespace": "default"}, "insecureSkipTLSVerify": true},
    });
    world.kubectl_with("create", &broken).await;
    while !world.run("watch unknown").await.err.contains("broken.example.com/v1") {}
    world.run("watch * -n default --until-synced --record all").await.success();
    world.run("replay all --exit-code").await.fails(4, "without the types of broken.example.com/v1");
}

#[tokio::test]
async fn an_object_that_the_recorder_set_aside_is_named_and_not_taken_for_deleted() {
    let world = World::new().await;
    world.put("big", &"x".repeat(10_000)).await;
    for limit in ["1Mi", "5k"] {
        world.run(&format!("watch cm --until-synced --record r --max-object-bytes {limit}")).await.success();
    }
    let ended = world.run("replay r --net -o brief").await.success();
    assert_eq!(ended.says("the watch of configmaps default/big was held up").out, "");
}

#[tokio::test]
async fn a_file_with_two_clusters_gives_no_delete() {
    let world = World::new().await;
    let first = Script::new().run(0.0, &[("a", 1, 900), ("b", 1, 901)]).stop(10.0);
    for (list, words) in [(&[("a", 2, 7)][..], "is of another cluster"), (&[], "a delete or another cluster")]
    {
        let script = first.clone().run(20.0, list).stop(30.0);
        for flags in ["--net", "--watch-only"] {
            assert_eq!(
                script.replay(&world, &format!("{flags} -o brief --exit-code")).await.fails(4, words).out,
                ""
            );
        }
        let server = Server::embedded().await.unwrap();
        let playback = Playback::start(&server, world.folder.path().join("r")).unwrap();
        assert!(playback.remaining() == list.len() && playback.notices()[0].contains("another cluster"));
    }
    // One shared uid shows that it is the same cluster, even if the replay leaves that object out.
    let same = first.run(20.0, &[("b", 1, 901)]).stop(30.0);
    assert_eq!(changes(&same.replay(&world, "configmaps/a --net -o brief").await), ["a  deleted, unseen"]);
}

/// In moby/moby#53631, `docker logs` loses all that follows a few NUL bytes.
#[tokio::test]
async fn a_bad_byte_costs_its_line_and_no_false_claim_follows() {
    let world = World::new().await;
    let script = Script::new()
        .run(0.0, &[("a", 1, 1), ("b", 1, 2)])
        .update(1.0, "a", 3)
        .note(2.0, "stale".into())
        .note(3.0, "live".into())
        .update(4.0, "b", 4)
        .update(5.0, "a", 5)
        .stop(10.0)
        .run(20.0, &[("a", 1, 5), ("b", 1, 4)])
        .update(21.0, "b", 6)
        .stop(30.0);
    for line in 1..=script.0.len() {
        let (damaged, words) = (script.clone().damaged(line), format!("line {line} is damaged"));
        let each = damaged.replay(&world, "-o json").await.fails(1, &words);
        assert_eq!(
            each.json().len(),
            8 - usize::from(script.0[line - 1].contains("\"object\"")),
            "line {line}"
        );
        for flags in ["", "--net"] {
            let ended =
                damaged.replay(&world, &format!("-o brief --until 10:00:50 {flags}")).await.fails(1, &words);
            let claims = ["added", "deleted"].iter().any(|claim| ended.out.contains(claim))
                || ["idle", "not running yet", "02.000Z to 2026-01-05T10:00:10"]
                    .iter()
                    .any(|claim| ended.err.contains(claim));
            assert!(!claims, "line {line}: {ended:?}");
        }

        let other = World::new().await;
        let mut playback = Playback::start(&other.server, world.folder.path().join("r")).unwrap();
        assert!(playback.notices()[0].contains(&words), "{:?}", playback.notices());
        let count = async || other.api("ConfigMap").list(&Default::default()).await.unwrap().items.len();
        let mut counts = vec![count().await];
        while playback.step().unwrap() {
            counts.push(count().await);
        }
        assert!(counts.is_sorted() && counts.last() == Some(&2), "line {line}: {counts:?}");
    }

    script.clone().damaged(7).replay(&world, "").await;
    let serve = Running::start(&mut world.command("serve --kubeconfig-out k --recording r --step 0"));
    serve.until_err("the recording has ended").await;
    serve.stop().await.says("line 7 is damaged");
}

#[tokio::test]
async fn a_recording_whose_start_was_rotated_away_is_read() {
    let world = World::new().await;
    let mut script = Script::new().run(0.0, &[]).update(1.0, "a", 1).update(2.0, "a", 2).stop(3.0);
    script.0.drain(..4);
    let ended = script.replay(&world, "configmaps -o brief").await.fails(1, "before line 1 is missing");
    assert_eq!(changes(&ended), ["a  changed, from an unknown state", "a  data.v v1 -> v2"]);
}

#[tokio::test]
async fn a_time_means_what_it_says() {
    let world = World::new().await;
    let script = Script::new().run(5.0, &[("a", 1, 1)]).update(10.4, "a", 2).update(11.0, "a", 3).stop(30.0);
    for time in ["10:00:10", "11:00:10[Europe/Berlin]", "2026-01-05T10:00:10Z", "10:00:10.400"] {
        let ended = script.replay(&world, &format!("-o brief --since {time} --until {time}")).await.success();
        assert_eq!(changes(&ended), ["a  data.v v1 -> v2"], "{time}");
    }
    assert_eq!(script.replay(&world, "--since 10:00 --until 10:00").await.pops().len(), 3);
    for flags in ["--until 09:00", "--until 09:00 --net", "--since 09:00", "--at 09:00"] {
        script.replay(&world, flags).await.success().says("the recording begins at 2026-01-05T10:00:05.000Z");
    }
    script
        .replay(&world, "--at 10:00[Europe/Berlinn]")
        .await
        .fails(2, "no time zone is known as Europe/Berlinn");
}
