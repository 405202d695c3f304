//! Against a real kube-apiserver, with the real kubectl.

use kube_informer_testkit::{Server, StreamingLists};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::World;

async fn coalesce(world: &World) {
    // The delay only has to outlast two calls of kubectl, however slow the machine is today.
    let started = std::time::Instant::now();
    world.kubectl("create namespace academy-lab").await;
    let delay = (started.elapsed().as_secs_f64() * 30.0).clamp(4.0, 40.0);
    let probe = world.watch(&format!("cm -n academy-lab --pop-delay {delay:.0}s")).await;
    world.kubectl("-n academy-lab create configmap busy --from-literal=count=0").await;
    probe.until_out("[Added]").await;
    for count in 1..=4 {
        world.kubectl(&format!(r#"-n academy-lab patch cm busy -p {{"data":{{"count":"{count}"}}}}"#)).await;
    }
    world.kubectl("-n academy-lab create configmap quiet").await;
    probe.until_out("quiet").await;
    let ended = probe.stop().await;
    let expected = [
        "n=1  key=academy-lab/busy  types=[Added]",
        "n=4  key=academy-lab/busy  types=[Updated Updated Updated Updated]",
        "n=1  key=academy-lab/quiet  types=[Added]",
    ];
    assert_eq!(ended.pops(), expected);
    assert!(ended.err.contains("(3 coalesced)"), "{}", ended.err);
    assert!(
        ended.err.contains("5  configmaps academy-lab/busy  by kubectl-create, kubectl-patch"),
        "{}",
        ended.err
    );
}

async fn tombstone(world: &World, streams: bool) {
    let version = world.kubectl("-n academy-lab get cm quiet -o jsonpath={.metadata.resourceVersion}").await;
    let mut probes = Vec::new();
    for (flag, listed) in [("true", "Replaced"), ("false", "Sync")] {
        let probe = world.watch(&format!("cm -n academy-lab -v=4 --emit-replaced={flag}")).await;
        probe.until_out("quiet").await;
        probe.signal(Signal::STOP);
        probes.push((probe, listed));
    }
    world.kubectl("create configmap a-write-that-the-probe-has-not-seen").await;
    world.server.restart().await.unwrap();
    world.kubectl("-n academy-lab delete configmap quiet").await;
    for (probe, listed) in probes {
        probe.signal(Signal::CONT);
        probe.until_out("Deleted").await;
        probe.until_err("live again").await;
        let ended = probe.stop().await;
        let expected = format!(
            "POP  n=1  key=academy-lab/busy  types=[{listed}]\n\
             POP  n=1  key=academy-lab/quiet  types=[{listed}]\n\
             POP  n=1  key=academy-lab/busy  types=[{listed}]\n\
             POP  n=1  key=academy-lab/quiet  types=[Deleted]\n     \
             tombstone: DeletedFinalStateUnknown, last seen at resourceVersion {version}\n"
        );
        assert_eq!(ended.out, expected);
        assert!(ended.err.contains("410") && ended.err.contains("1 tombstone, 1 relist"), "{}", ended.err);
        let first_list = ended.err.split("listed configmaps").next().unwrap();
        assert_eq!(first_list.contains("request=List"), !streams, "{first_list}");
    }
}

async fn both_experiments(lists: StreamingLists) {
    let world = World::on(Server::builder().real(true).streaming_lists(lists).start().await.unwrap());
    coalesce(&world).await;
    tombstone(&world, lists == StreamingLists::Accept).await;

    let lab = world.run("lab --context admin").await.success();
    assert_eq!(lab.out.matches("Checked:").count(), 2);
    let phases = world.kubectl("get namespaces --no-headers").await;
    assert!(
        phases
            .lines()
            .filter(|line| line.starts_with("academy-lab-"))
            .all(|line| line.contains("Terminating"))
    );
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_experiments_hold_with_streaming_lists_accepted() {
    both_experiments(StreamingLists::Accept).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_experiments_hold_with_the_streaming_lists_gate_off() {
    both_experiments(StreamingLists::GateOff).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_experiments_hold_with_streaming_lists_refused_by_an_old_etcd() {
    both_experiments(StreamingLists::OldEtcd).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn printed_deltas_add_up_to_the_servers_objects_across_kills() {
    crate::state::survives_kills_during_churn(&World::on(Server::real().await.unwrap()), 40).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_servers_types_errors_and_odd_objects_are_handled() {
    let world = World::on(Server::real().await.unwrap());
    world.install("Widget", &["v1"]).await;
    // An older server counts a list's own two levels, and then fails the whole list.
    let is_old = world.server.client().apiserver_version().await.unwrap().git_version.as_str() < "v1.33";
    for (name, depth) in [("plain", 1), ("deep", if is_old { 9_997 } else { 9_999 })] {
        let spec = format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        let widget = format!(
            r#"{{"apiVersion":"example.com/v1","kind":"Widget","metadata":{{"name":"{name}"}},"spec":{spec}}}"#
        );
        let post = http::Request::post("/apis/example.com/v1/namespaces/default/widgets");
        let post = post.header("Content-Type", "application/json").body(widget.into_bytes()).unwrap();
        world.server.client().request_text(post).await.unwrap();
    }
    // Its Service does not exist, so the group is listed and broken.
    let broken = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.broken.example.com"},
        "spec": {"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9,
                 "service": {"name": "absent", "namespace": "default"}, "insecureSkipTLSVerify": true},
    });
    world.kubectl_with("create", &broken).await;
    world.kubectl("create deployment web --image=nginx").await;

    let listed = async |line: &str| world.run(&format!("watch --until-synced {line}")).await;
    for name in ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps", "deploy/web", "all"] {
        assert!(listed(name).await.success().out.contains("key=default/web"), "{name}");
    }
    listed("deplyoments").await.fails(1, "did you mean deployments.apps?");
    listed("componentstatuses").await.fails(1, "cannot be watched");
    listed("cm --context nobody").await.fails(1, "User \"nobody\" cannot list resource \"configmaps\"");
    listed("cm --as somebody").await.fails(1, "User \"somebody\" cannot list");
    // Which request loses its connection to another's 401 is a matter of chance.
    for _ in 0..20 {
        listed("cm,deploy --token wrong --state refused").await.fails(1, "401 Unauthorized");
    }
    let lab = world.run("lab --context nobody").await.fails(1, "namespace: namespaces is forbidden");
    assert!(!lab.err.contains("Status {"), "{}", lab.err);
    let bare = format!("cm --kubeconfig /dev/null --server {}", world.server.url());
    listed(&bare).await.fails(1, "certificate");
    let token = world.server.nobody().unwrap().token.unwrap();
    let token = secrecy::ExposeSecret::expose_secret(&token);
    listed(&format!("{bare} --insecure-skip-tls-verify --token {token}")).await.fails(1, "User \"nobody\"");
    listed("cm -l a=b=c").await.fails(1, "expected: ',' or 'end of string'");

    for format in ["pop", "json", "diff"] {
        let aside = listed(&format!("widgets -o {format}")).await.success();
        assert!(
            aside.out.contains("default/plain")
                && !aside.out.contains("deep")
                && aside.err.contains("default/deep")
        );
        let raised = format!("widgets -o {format} --max-depth 10000 --state {format} --record {format}.rec");
        assert!(listed(&raised).await.success().out.contains("default/deep"));
        assert_eq!(listed(&raised).await.success().out, "");
    }
    assert_eq!(listed("widgets --state json").await.success().out, "");
}
