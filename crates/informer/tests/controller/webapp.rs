//! Two processes of the `webapp` example on a real server, with the rights of its manifest.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube_informer_testkit::{Server, mark_ready};
use serde_json::{Value, json};

use crate::support::{Process, free_address, page, until};

struct Replica {
    process: Process,
    address: String,
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The times are printed and not judged, since the machine may be busy.
async fn timed(what: &str, holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    until(holds).await;
    println!("{what} after {:.2?}", began.elapsed());
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn two_replicas_follow_a_secret_rest_hand_over_and_outlive_an_outage() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut build = Command::new(env!("CARGO"));
    // Build scripts watch some of the variables that cargo gives to a test.
    std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .for_each(|(name, _)| _ = build.env_remove(name));
    let built = output(build.current_dir(root.join("../..")).args([
        "build",
        "--example=webapp",
        "--message-format=json",
    ]));
    let mut artifacts = built.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let program = artifacts.find_map(|it| it["executable"].as_str().map(str::to_owned)).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &str| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let rules = json!([{ "level": "Metadata", "users": ["system:serviceaccount:default:webapp"] }]);
    let policy = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules });
    let log = file("audit", "");
    let builder = Server::builder().real(true).flag(format!("--audit-log-path={log}"));
    let builder = builder.flag(format!("--audit-policy-file={}", file("policy", &policy.to_string())));
    let server = builder
        .flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
        .start()
        .await
        .unwrap();
    let kubectl = |line: &str| {
        output(Command::new("kubectl").arg("--kubeconfig").arg(server.kubeconfig()).args(line.split(' ')))
    };
    let audited = || -> Vec<Value> {
        std::fs::read_to_string(&log).unwrap().lines().flat_map(serde_json::from_str).collect()
    };

    server
        .install_crd(&serde_json::from_str(&output(Command::new(&program).arg("crd"))).unwrap())
        .await
        .unwrap();
    kubectl(&format!(
        "apply -f {}",
        file("manifest.yaml", include_str!("../../examples/webapp/manifest.yaml"))
    ));
    let mut config: Value = serde_json::from_str(&kubectl("config view --raw --minify -o json")).unwrap();
    config["users"][0]["user"] = json!({ "token": kubectl("create token webapp").trim() });
    let config = file("config", &config.to_string());
    let spawn = |pod: &str, options: &[&str]| {
        let (mut command, address) = (Command::new(&program), free_address());
        command.args(["--serve", &address]).args(options).env("HOSTNAME", pod).env("KUBECONFIG", &config);
        Replica { process: Process(command.spawn().unwrap()), address }
    };
    let start = async || {
        let replica = spawn("webapp", &[]);
        until(async || page(&replica.address, "/readyz").await.0 == 200).await;
        replica
    };
    let leads = async |replica: &Replica| {
        page(&replica.address, "/metrics").await.1.contains("master_status{name=\"webapp\"} 1")
    };
    let mut first = start().await;
    until(async || leads(&first).await).await;
    let second = start().await;

    let spec = json!({ "image": "nginx", "replicas": 2, "secretName": "db" });
    let app = json!({ "apiVersion": "example.com/v1", "kind": "WebApp", "metadata": { "name": "web" }, "spec": spec });
    kubectl(&format!("apply -f {}", file("app", &app.to_string())));
    let deployments = Api::<Deployment>::default_namespaced(server.client());
    let annotations = async || {
        json!(deployments.get_opt("web").await.unwrap())["spec"]["template"]["metadata"]["annotations"]
            .clone()
    };
    let follows = async |what: &str, change: &str| {
        let before = annotations().await;
        kubectl(change);
        timed(what, async || annotations().await != before).await;
    };
    until(async || kubectl("get webapp web").contains("SecretMissing")).await;
    follows("a late Secret", "create secret generic db --from-literal=a=1").await;
    follows("a rotated Secret", r#"patch secret db -p {"stringData":{"a":"2"}}"#).await;
    mark_ready(&deployments, "web").await.unwrap();
    until(async || kubectl("describe webapp web").matches("all Pods run nginx").count() == 2).await;
    for series in [
        "reconcile_time_seconds_bucket",
        "kube_informer_objects{resource=\"webapps",
        "kube_informer_events_total",
    ] {
        // Some are sampled once a second.
        until(async || page(&first.address, "/metrics").await.1.contains(series)).await;
    }
    assert!(!page(&first.address, "/metrics").await.1.contains("=db"));

    // Neither rest nor a new leader's first reconcile writes anything.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let at_rest = audited().len();
    tokio::time::sleep(Duration::from_secs(3)).await;
    output(Command::new("kill").args(["-TERM", &first.process.0.id().to_string()]));
    timed("the standby leads", async || leads(&second).await).await;
    assert!(first.process.0.wait().unwrap().success());
    until(async || page(&second.address, "/metrics").await.1.contains("result=\"success\"} 1")).await;
    for (position, entry) in audited().iter().enumerate() {
        let (about, is_read) =
            (&entry["objectRef"], ["get", "list", "watch"].contains(&entry["verb"].as_str().unwrap()));
        assert!(is_read || position < at_rest || about["resource"] == "leases", "{entry}");
        assert!(about["resource"] != "secrets" || about["name"] == "db", "{entry}");
        assert!(entry["responseStatus"]["code"] != 403, "{entry}");
    }

    server.stop().await.unwrap();
    while leads(&second).await {
        assert_eq!(page(&second.address, "/healthz").await.0, 200);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(page(&second.address, "/healthz").await.0, 200);
    server.restart().await.unwrap();
    follows("a Secret after the outage", r#"patch secret db -p {"stringData":{"a":"3"}}"#).await;

    // Two shards take over, under the rights of the sharded manifest.
    kubectl(&format!(
        "apply -f {}",
        file("sharded.yaml", include_str!("../../examples/webapp/sharded.yaml"))
    ));
    let _shards = ["webapp-operator-0", "webapp-operator-1"].map(|pod| spawn(pod, &["--shards", "2"]));
    output(Command::new("kill").args(["-TERM", &second.process.0.id().to_string()]));
    until(async || kubectl("get lease webapp").contains("2-shards-by-namespace")).await;
    follows("a Secret in a shard", r#"patch secret db -p {"stringData":{"a":"4"}}"#).await;
    kubectl("delete webapp web --timeout=120s");
}
