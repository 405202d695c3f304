//! `--at`, `--since`, `--until` and `--net`, and what a recording says of the times when it was blind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use jiff::Timestamp;
use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::harness::{Running, World, first_byte, unread_pipe};

/// A time that is clearly after all that has arrived, and before all that is to come.
async fn moment() -> Timestamp {
    tokio::time::sleep(Duration::from_millis(5)).await;
    let now = Timestamp::now();
    tokio::time::sleep(Duration::from_millis(5)).await;
    now
}

/// Writes a ConfigMap, and gives a time at which the watch has it.
async fn put(world: &World, running: &Running, name: &str, value: &str) -> Timestamp {
    world.put(name, value).await;
    running.until_out(value).await;
    moment().await
}

fn values(list: &str) -> Value {
    let list: Value = serde_json::from_str(list).unwrap();
    assert_eq!([&list["apiVersion"], &list["kind"]], ["v1", "List"]);
    let items = list["items"].as_array().unwrap().iter();
    items.map(|it| (it["metadata"]["name"].as_str().unwrap(), it["data"]["value"].clone())).collect()
}

#[tokio::test]
async fn a_recording_gives_any_moment_and_any_period() {
    let world = World::new().await;
    let before = moment().await;
    world.put("a", "a0").await;
    world.put("gone", "g0").await;
    let running = world.watch("cm -o json --watch-only --record r").await;
    let first = put(&world, &running, "a", "a1").await;
    put(&world, &running, "brief", "b1").await;
    world.delete("brief").await;
    world.delete("gone").await;
    put(&world, &running, "a", "a2").await;
    put(&world, &running, "a", "a3").await;
    let second = put(&world, &running, "new", "n1").await;
    put(&world, &running, "a", "a4").await;
    running.stop().await;

    let replay = async |line: String| world.run(&format!("replay r {line}")).await;
    let at_first = replay(format!("--at {first} -o json")).await.success();
    assert_eq!((values(&at_first.out), &*at_first.err), (json!({"a": "a1", "gone": "g0"}), ""));
    assert_eq!(values(&replay(format!("cm/a --at {second} -o json")).await.out), json!({"a": "a3"}));
    let of_day = second.strftime("%H:%M:%S%.f");
    let yaml: Value =
        serde_saphyr::from_str(&replay(format!("--at {of_day} -o yaml")).await.success().out).unwrap();
    assert_eq!(values(&yaml.to_string()), json!({"a": "a3", "new": "n1"}));
    assert_eq!(
        values(&replay(format!("--at {before} -o json")).await.says("not running yet").out),
        json!({})
    );
    replay(format!("--at {}", Timestamp::now())).await.success().says("not running any more");

    let period = format!("--since {first} --until {second} -o brief");
    assert_eq!(replay(period.clone()).await.brief().len(), 6);
    let net = [
        "default/gone  deleted",
        "default/a  data.value a1 -> a3  by unknown",
        "default/new  added  by unknown",
    ];
    assert_eq!(replay(format!("{period} --net")).await.brief(), net.map(|line| format!("configmaps {line}")));
    assert_eq!(
        replay(format!("--since {second} -o brief")).await.brief(),
        ["configmaps default/a  data.value a3 -> a4  by unknown"]
    );
    assert_eq!(
        replay(format!("--until {first} -o brief")).await.brief(),
        ["configmaps default/a  data.value a0 -> a1  by unknown"]
    );
    replay(format!("--since {second} --until {first}")).await.fails(2, "later than");
    replay("--at noon".into()).await.fails(2, "expected 10:02");

    let whole = world.read("r");
    let last = whole.windows(4).rposition(|bytes| bytes == b"\"a4\"").unwrap();
    fs::write(world.folder.path().join("r"), &whole[..last]).unwrap();
    let now = format!("--at {} -o json", Timestamp::now());
    let cut = replay(now.clone()).await.success().says("cut off, and was left out; it ends at 20");
    fs::write(world.folder.path().join("r"), [&whole[..last], b"\0\0\n", &whole[last..]].concat()).unwrap();
    let damaged = replay(now).await.fails(1, "is damaged").says("(after 20");
    assert!([cut, damaged].iter().all(|it| values(&it.out) == json!({"a": "a3", "new": "n1"})));

    world.run("watch cm --until-synced --record r").await.success();
    let later = replay(format!("--at {} -o json", Timestamp::now())).await.fails(1, "all else was read");
    assert_eq!(values(&later.out), json!({"a": "a4", "new": "n1"}));
    world.run("watch cm -l none --until-synced --record r").await.success();
    replay(format!("--at {}", Timestamp::now())).await.says("another namespace, selector or shard");
}

#[tokio::test]
async fn a_time_at_which_the_watch_was_blind_gets_a_notice() {
    let world = World::new().await;
    let proxy = world.server.proxy().await.unwrap();
    let watch = format!("cm -o json --record r --kubeconfig {}", proxy.kubeconfig().display());
    let running = world.watch(&watch).await;
    let live = put(&world, &running, "a", "a1").await;
    world.run(&format!("replay r --at {live}")).await.success().says("is still running, and has recorded");
    let since = async |file: &str| world.run(&format!("replay {file} --since {live} --exit-code")).await;
    since("r").await.success();
    // Nobody has the copy, as after a crash.
    fs::write(world.folder.path().join("copy"), world.read("r")).unwrap();
    since("copy").await.fails(4, "has been idle since, was killed");
    proxy.refuse().await.unwrap();
    running.until_err("stale").await;
    let stale = moment().await;
    while !world.run(&format!("replay r --at {stale}")).await.err.contains("was stale from") {}
    proxy.heal().await.unwrap();
    running.until_err("live again").await;
    put(&world, &running, "gone", "g1").await;
    running.stop().await;
    let between = moment().await;
    world.delete("gone").await;
    let running = world.watch(&watch).await;
    let again = put(&world, &running, "a", "a2").await;
    running.stop().await;

    let at = async |time: Timestamp| world.run(&format!("replay r --at {time} -o json")).await.success();
    assert_eq!([at(live).await.err, at(again).await.err], ["", ""]);
    at(stale).await.says("the watch of configmaps was stale from");
    assert_eq!(
        values(&at(between).await.says("the watch was not running from").out),
        json!({"a": "a1", "gone": "g1"})
    );
    assert_eq!(values(&at(again).await.out), json!({"a": "a2"}));
    let net = world.run(&format!("replay r --since {between} --net -o brief")).await.says("not running from");
    assert_eq!(
        net.brief(),
        ["configmaps default/gone  deleted, unseen", "configmaps default/a  data.value a1 -> a2  by unknown"]
    );
}

#[tokio::test]
async fn a_change_has_the_time_of_its_arrival_while_the_output_is_blocked() {
    let world = World::new().await;
    world.put("large", &"x".repeat(900_000)).await;
    let (reader, pipe) = unread_pipe();
    let running = Running::start(world.command("watch cm -o json").stdout(pipe));
    let mut reader = first_byte(reader).await;
    let mut times = Vec::new();
    for value in ["1", "2", "3"] {
        times.push(moment().await);
        world.put("a", value).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let unblocked = moment().await;
    let read = move || (BufReader::new(&mut reader).lines().nth(1).unwrap(), reader);
    let (line, _reader) = tokio::task::spawn_blocking(read).await.unwrap();
    running.stop().await;
    let pop: Value = serde_json::from_str(&line.unwrap()).unwrap();
    let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    let arrived = Vec::from_iter(pop["deltas"].as_array().unwrap().iter().map(|it| time(&it["arrived"])));
    assert!(time(&pop["time"]) > unblocked && arrived[0] < unblocked, "{pop}");
    assert!(arrived.len() == 3 && arrived.iter().zip(&times).all(|(arrived, sent)| arrived > sent), "{pop}");
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_moment_equals_what_kubectl_got_then() {
    const TYPES: &str = "configmaps,deployments.apps,secrets,widgets.example.com";
    const TEXTS: [&str; 16] = [
        "yes",
        "n",
        "1e3",
        "0x1f",
        "012",
        "1_000",
        "12:30:45",
        "~",
        "",
        " a\n\n",
        "a: b #c",
        "2026-01-05",
        "=",
        "<<",
        "\u{1b}[0m\u{85}\u{202e}é",
        "two\n  lines\n",
    ];
    let world = World::on(Server::real().await.unwrap());
    world.install("Widget", &["v1"]).await;
    let running = world.watch(&format!("{TYPES} -o json --watch-only --record r")).await;
    let seed = fastrand::u64(..);
    let (mut random, mut moments, mut existing) =
        (fastrand::Rng::with_seed(seed), Vec::new(), Vec::<String>::new());
    for step in 0..120 {
        let (text, count) = (TEXTS[step % TEXTS.len()], random.u8(..9));
        let labels = json!({"app": "a"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        let (root, kind, field, content) = match random.u8(..4) {
            0 => ("api/v1", "ConfigMap", "data", json!({"text": text})),
            1 => ("api/v1", "Secret", "stringData", json!({"text": format!("password {text}")})),
            2 => (
                "apis/example.com/v1",
                "Widget",
                "spec",
                json!({text: [text, 0.5, 1e30, null, {}, [], i64::MAX]}),
            ),
            _ => {
                let spec =
                    json!({"replicas": count, "selector": {"matchLabels": labels}, "template": template});
                ("apis/apps/v1", "Deployment", "spec", spec)
            }
        };
        let path = format!("/{root}/namespaces/default/{}s/o{}", kind.to_lowercase(), random.u8(..3));
        let printed = running.text(0).matches("\"tombstone\"").count();
        match existing.iter().position(|it| *it == path).filter(|_| count < 3) {
            Some(at) => _ = world.send("DELETE", &existing.remove(at), "json", &Value::Null).await,
            None => {
                let metadata = json!({"name": path.rsplit('/').next(), "labels": {"step": step.to_string()}});
                let object = json!({"apiVersion": root.split_once('/').unwrap().1, "kind": kind, "metadata": metadata, field: content});
                if existing.contains(&path) {
                    world.send("PATCH", &path, "merge-patch+json", &object).await;
                } else {
                    world.send("POST", path.rsplit_once('/').unwrap().0, "json", &object).await;
                    existing.push(path);
                }
            }
        }
        while running.text(0).matches("\"tombstone\"").count() == printed {
            moment().await;
        }
        if random.u8(..6) == 0 {
            moments.push((moment().await, world.kubectl(&format!("get {TYPES} -o json")).await));
        }
    }
    running.stop().await;
    assert!(moments.len() > 3);
    for (time, got) in moments {
        let mut got: Value = serde_json::from_str(&got).unwrap();
        let secrets = got["items"].as_array_mut().unwrap().iter_mut().filter(|it| it["kind"] == "Secret");
        secrets.for_each(|secret| secret["data"]["text"] = "***".into());
        let at =
            async |format: &str| world.run(&format!("replay r --at {time} -o {format}")).await.success().out;
        assert_eq!(serde_json::from_str::<Value>(&at("json").await).unwrap(), got, "seed {seed}");
        // kubectl has to read the YAML as the same objects.
        fs::write(world.folder.path().join("at.yaml"), at("yaml").await).unwrap();
        if got["items"] != json!([]) {
            let read = world.kubectl("label --local -f at.yaml absent- -o json").await;
            let read = serde_json::Deserializer::from_str(&read).into_iter::<Value>().map(Result::unwrap);
            assert_eq!(Value::from_iter(read), got["items"], "seed {seed}");
        }
    }
}

#[tokio::test]
async fn net_takes_from_a_first_list_only_what_it_proves() {
    let world = World::new().await;
    let run = async |line: &str| world.run(line).await.success();
    for name in ["a", "b", "c"] {
        world.put(name, "1").await;
    }
    world.create("Secret", "s", json!({"data": {"k": "eA=="}})).await;
    run("watch cm --until-synced --record r --state s").await;
    // One run ends within its first list, and one has another type.
    let running = Running::start(&mut world.command("watch cm --pop-delay 1h --record r"));
    running.until_out("POP").await;
    running.signal(rustix::process::Signal::KILL);
    running.end().await;
    run("watch secrets --until-synced --record r").await;
    assert_eq!(world.run("replay r --net -o brief --exit-code").await.fails(4, "not running").out, "");

    world.put("a", "2").await;
    world.delete("b").await;
    run("watch cm --until-synced --record missed --state s").await;
    let net = run("replay missed --net -o brief").await;
    let mut lines = net.brief();
    lines.sort_unstable();
    assert_eq!(
        lines,
        [
            "configmaps default/a  data.value \"1\" -> \"2\"  by unknown",
            "configmaps default/b  deleted, unseen"
        ]
    );
}

#[tokio::test]
async fn net_shows_a_masked_value_that_was_removed_and_came_back() {
    let world = World::new().await;
    world.create("Secret", "s", json!({"data": {"k": "eA==", "other": "eA=="}})).await;
    let running = world.watch("secrets -o brief --record r").await;
    for (value, line) in [(Value::Null, "-> <none>"), ("eQ==".into(), "<none> ->")] {
        world.patch("Secret", "s", json!({"data": {"k": value}})).await;
        running.until_out(line).await;
    }
    running.stop().await;
    let net = world.run("replay r --net -o brief").await.success();
    assert_eq!(net.brief(), ["secrets default/s  data.k \"*** (before)\" -> \"*** (after)\"  by unknown"]);
}
