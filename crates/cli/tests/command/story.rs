//! Symptoms beside causes: Events, a status that reports trouble, fights, loops, and which item of a list changed.

use serde_json::{Value, json};

use crate::harness::{Ended, Running, World, deltas};

const TYPES: [(&str, &str, &str); 7] = [
    ("", "ConfigMap", "configmaps"),
    ("", "Pod", "pods"),
    ("", "Secret", "secrets"),
    ("", "Event", "events"),
    ("apps", "Deployment", "deployments"),
    ("apps", "ReplicaSet", "replicasets"),
    ("rbac.authorization.k8s.io", "Role", "roles"),
];

/// A recording with exact times, in the namespace `shop`. An object's uid is its kind and its name.
pub(crate) struct Story {
    lines: Vec<Value>,
    written: Vec<String>,
}

fn field_set(value: &Value) -> Value {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, it)| (format!("f:{name}"), field_set(it)))
        .collect::<serde_json::Map<_, _>>()
        .into()
}

impl Story {
    pub(crate) fn new() -> Self {
        let types = TYPES.map(|(group, kind, plural)| {
            json!({"group": group, "version": "v1", "kind": kind, "plural": plural, "namespaced": true})
        });
        let lines = vec![json!({"format": "kubectl-deltas-recording", "version": 1}), json!({"run": types})];
        Self { lines, written: Vec::new() }
    }

    /// Adds or changes `Kind/name`, some seconds after 10:00. The writer comes to own all of it.
    pub(crate) fn write(&mut self, second: i64, writer: &str, target: &str, mut object: Value) {
        let (kind, name) = target.split_once('/').unwrap();
        let resource = TYPES.iter().position(|it| it.1 == kind).unwrap();
        let time = "2026-01-05T10:00:00Z".parse::<jiff::Timestamp>().unwrap()
            + jiff::SignedDuration::from_secs(second);
        let owned =
            json!([{"manager": writer, "operation": "Update", "time": time, "fieldsV1": field_set(&object)}]);
        object["metadata"] = json!({
            "name": name, "namespace": "shop", "uid": target, "managedFields": owned,
            "resourceVersion": self.lines.len().to_string(),
        });
        object["apiVersion"] = format!("{}/v1", TYPES[resource].0).trim_start_matches('/').into();
        object["kind"] = kind.into();
        let change = if self.written.iter().any(|it| it == target) { "Updated" } else { "Added" };
        self.written.push(target.to_owned());
        let (key, deltas) = (format!("shop/{name}"), json!([{"type": change, "object": object}]));
        self.lines.push(json!({"pop": {"time": time, "resource": resource, "key": key, "initial": false, "deltas": deltas}}));
    }

    pub(crate) async fn replay(&self, flags: &str) -> Ended {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("r"),
            String::from_iter(self.lines.iter().map(|it| format!("{it}\n"))),
        )
        .unwrap();
        Running::start(&mut deltas(folder.path(), &format!("replay r {flags}"))).end().await
    }
}

/// The rows of a table in the summary.
fn table<'a>(ended: &'a Ended, heading: &str) -> Vec<&'a str> {
    let rows = ended.err.lines().skip_while(|line| *line != heading).skip(1);
    rows.take_while(|line| line.starts_with(' ')).map(str::trim_start).collect()
}

/// With freelensapp/freelens#2074: the newer API has its count in `series`, and leaves `count` empty.
async fn events_of_both_apis(world: World) {
    let pod = json!({"kind": "Pod", "namespace": "default", "name": "web-1"});
    let old = json!({"involvedObject": pod, "type": "Warning", "reason": "Failed", "message": "no such\nimage", "count": 2});
    let new = json!({
        "apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "new"},
        "regarding": {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "namespace": "default", "name": "web"},
        "type": "Normal", "reason": "Sync", "note": "scheduled", "action": "Sync",
        "reportingController": "example.com/ingress", "reportingInstance": "one", "eventTime": "2026-01-05T10:00:00.000000Z",
        "series": {"count": 7, "lastObservedTime": "2026-01-05T10:00:09.000000Z"},
    });
    let running = world.watch("events -o brief --watch-only").await;
    world.create("Event", "old", old).await;
    running.until_out("pods default/web-1  Warning Failed: no such\\nimage (x2)").await;
    running.stop().await;

    let running = world.watch("events.events.k8s.io -o brief --watch-only --record r").await;
    world.send("POST", "/apis/events.k8s.io/v1/namespaces/default/events", "json", &new).await;
    running.until_out("ingresses.networking.k8s.io default/web  Normal Sync: scheduled (x7)").await;
    running.stop().await;
    let diff = world.run("replay r -o diff").await.success().out;
    assert!(diff.contains("! Ingress default/web: Normal Sync: scheduled (x7)"), "{diff}");
}

#[tokio::test]
async fn an_event_of_either_api_stands_under_its_object() {
    events_of_both_apis(World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn an_event_of_either_api_stands_under_its_object_on_a_real_server() {
    let server = kube_informer_testkit::Server::builder().real(true).start().await.unwrap();
    events_of_both_apis(World::on(server)).await;
}

/// kubectl's writes wait for the rest of its apply, which leaves the test seconds to write the Secret.
#[tokio::test]
async fn an_events_message_waits_for_the_secret_that_it_quotes() {
    let world = World::new().await;
    let running = world.watch("events,secrets -o brief").await;
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "reason": "Refused", "message": "tried k3x9Qm27vLp0",
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "web"},
    });
    world.send("POST", "/api/v1/namespaces/default/events?fieldManager=kubectl-create", "json", &event).await;
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    world.create("Secret", "db", json!({"stringData": {"password": "k3x9Qm27vLp0"}})).await;
    running.until_out("Refused").await;
    let out = running.stop().await.out;
    assert!(out.contains("Refused: tried ***"), "{out}");
}

fn back_off(count: i64) -> Value {
    let pod = json!({"kind": "Pod", "namespace": "shop", "name": "web", "uid": "Pod/web"});
    json!({"involvedObject": pod, "type": "Warning", "reason": "BackOff", "message": "restarting", "count": count})
}

#[tokio::test]
async fn a_container_that_cannot_run_is_named_first_and_its_events_follow_it() {
    let mut story = Story::new();
    let waiting = |reason: &str, restarts: u8| json!({"status": {"containerStatuses": [{"name": "app", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}]}});
    story.write(0, "kubelet", "Pod/web", json!({"status": {}}));
    story.write(1, "kubelet", "Pod/web", waiting("ContainerCreating", 0));
    story.write(2, "kubelet", "Pod/web", waiting("CrashLoopBackOff", 1));
    story.write(3, "kubelet", "Pod/web", waiting("CrashLoopBackOff", 2));
    (1..=5).for_each(|count| story.write(10 * count, "kubelet", "Event/e", back_off(count)));
    let ended = story.replay("pods/web --children -o brief").await.success();
    let lines = ended.brief();
    assert!(lines[2].starts_with("pods shop/web  CrashLoopBackOff (container app), status."), "{lines:#?}");
    assert_eq!(ended.out.matches("(container app)").count(), 1, "{lines:#?}");
    let events = [
        "pods shop/web  Warning BackOff: restarting  by kubelet",
        "pods shop/web  Warning BackOff: restarting (x5)  by kubelet  (and 3 more like it)",
    ];
    assert_eq!(lines[4..], events);
    assert!(!story.replay("-o brief --ignore message").await.success().out.contains("restarting"));
}

#[tokio::test]
async fn a_fight_may_have_many_values_and_its_echo_is_none() {
    let mut story = Story::new();
    let replicas = |count: i64| json!({"spec": {"replicas": count}});
    for (second, count) in (0..).zip([2, 4, 2, 5, 2, 3, 2]) {
        story.write(second, if count == 2 { "argo" } else { "keda" }, "Deployment/worker", replicas(count));
        story.write(second, "kube-controller-manager", "ReplicaSet/web", replicas(2 + second % 2));
        // Two writers who never undo each other, and one who is undone once in two hours.
        story.write(second, ["ann", "bob"][second as usize % 2], "Deployment/growing", replicas(second));
    }
    for (hour, count) in (0..).zip([2, 4, 2, 4, 2, 4]) {
        story.write(
            10 + hour * 7200,
            if count == 2 { "night" } else { "day" },
            "Deployment/daily",
            replicas(count),
        );
    }
    let fight =
        "6  deployments.apps shop/worker  spec.replicas flips between 4, 5 or 3 (by keda) and 2 (by argo)";
    assert_eq!(table(&story.replay("").await.success(), "fights:"), [fight]);
}

#[tokio::test]
async fn a_loop_is_reported_once_and_folded_in_its_place() {
    let mut story = Story::new();
    let data = |value: i64| json!({"data": {"at": format!("t{value}")}});
    for second in 0..=60 {
        story.write(second, "operator", "ConfigMap/hot", data(second));
        story.write(
            second,
            "kube-controller-manager",
            "ReplicaSet/big",
            json!({"status": {"replicas": second}}),
        );
        if second % 5 == 0 {
            story.write(second, "reporter", "ConfigMap/calm", data(second));
        }
    }
    story.write(200, "operator", "ConfigMap/hot", data(200));
    let ended = story.replay("-o brief").await.success();
    assert_eq!(
        table(&ended, "loops:"),
        ["60  configmaps shop/hot  data.at is written again and again (by operator)"]
    );
    assert_eq!(ended.err.matches(" loop: ").count(), 1);
    let counts = ["shop/hot", "shop/calm", "shop/big"].map(|key| ended.out.matches(key).count());
    assert_eq!(counts, [12, 13, 61], "{}", ended.out);
    assert!(
        ended.out.contains(
            "10:01:00 configmaps shop/hot  data.at t59 -> t60  by operator  (and 50 more like it)\n"
        )
    );
    assert!(ended.out.lines().map(|line| &line[..8]).is_sorted(), "{}", ended.out);
    assert_eq!(story.replay("-o brief --show-noise").await.success().out.matches("shop/hot").count(), 62);
}

#[tokio::test]
async fn an_item_without_a_key_is_shown_with_what_it_is_about() {
    let mut story = Story::new();
    for (second, verb, port) in [(0, "get", "80"), (1, "*", "81")] {
        let rule =
            |resource: &str, verb: &str| json!({"apiGroups": [""], "resources": [resource], "verbs": [verb]});
        story.write(
            second,
            "helm",
            "Role/app",
            json!({"rules": [rule("pods", "get"), rule("secrets", verb)]}),
        );
        let container = json!({"name": "app", "args": ["--debug", "--port", port]});
        story.write(second, "helm", "Pod/web", json!({"spec": {"containers": [container]}}));
    }
    let replay = async |flags: &str| story.replay(&format!("--since 10:00:01 {flags}")).await.success().out;
    let diff = replay("-o diff").await;
    let rule = "  rules:\n    - apiGroups: [\"\"]\n      resources: [\"secrets\"]\n      verbs:\n-       - get\n+       - \"*\"\n";
    assert!(diff.contains(rule) && !diff.contains("[\"pods\"]"), "{diff}");
    assert!(
        diff.contains("args:\n          - \"--port\"\n-         - \"80\"\n+         - \"81\"\n"),
        "{diff}"
    );
    let brief = replay("-o brief").await;
    assert!(
        brief.contains(r#"rules[1].verbs ["get"] -> ["*"] (where resources=["secrets"])  by helm"#),
        "{brief}"
    );
    for format in ["diff", "brief"] {
        assert!(!replay(&format!("-o {format} --ignore rules.resources")).await.contains("secrets"));
    }
}
