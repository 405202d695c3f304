//! The walk with which docs/command.md opens, on a real control plane with its controllers and its scheduler.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use kube_informer_testkit::{Server, mark_ready};
use serde_json::json;

use crate::harness::World;

/// As a kubelet reports an image that does not exist.
async fn fail_to_pull(client: &Client, pod: &Pod) {
    let (name, container) = (pod.name_any(), &pod.spec.as_ref().unwrap().containers[0]);
    let image = container.image.as_ref().unwrap();
    let waiting =
        json!({"reason": "ImagePullBackOff", "message": format!("Back-off pulling image \"{image}\"")});
    let status = json!({
        "name": container.name, "image": image, "imageID": "", "ready": false, "restartCount": 0,
        "state": {"waiting": waiting},
    });
    let kubelet = PatchParams { field_manager: Some("kubelet".into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"status": {"containerStatuses": [status]}}));
    _ = Api::<Pod>::namespaced(client.clone(), "shop").patch_status(&name, &kubelet, &patch).await;
}

/// Does a kubelet's part. An image with `tpyo` in its name never starts.
async fn run_pods(client: Client) {
    let pods = Api::<Pod>::namespaced(client.clone(), "shop");
    loop {
        for pod in pods.list(&Default::default()).await.map(|list| list.items).unwrap_or_default() {
            let (name, spec) = (pod.name_any(), pod.spec.as_ref().unwrap());
            let is_pending = pod.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Pending"));
            if pod.metadata.deletion_timestamp.is_some() {
                _ = pods.delete(&name, &DeleteParams::default().grace_period(0)).await;
            } else if is_pending && spec.node_name.is_some() {
                match spec.containers[0].image.as_ref().unwrap().contains("tpyo") {
                    true => fail_to_pull(&client, &pod).await,
                    false => _ = mark_ready(&pods, &name).await,
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn shop() -> World {
    let world = World::on(Server::builder().real(true).controllers(true).start().await.unwrap());
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "50"});
    let ready =
        json!({"type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
    let node = json!({"metadata": {"name": "node-1"}, "status": {"allocatable": room, "capacity": room, "conditions": [ready]}});
    world.send("POST", "/api/v1/nodes", "json", &node).await;
    world.kubectl("create namespace shop").await;
    world.kubectl("-n shop create configmap settings --from-literal=pool=20 --from-literal=host=db").await;
    world.kubectl("-n shop create secret generic db --from-literal=password=first-password").await;
    world.kubectl("-n shop create deployment web --image=nginx:1.27 --replicas=3").await;
    // No kubelet renews the Node's lease.
    let tolerant = r#"{"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}"#;
    world.kubectl(&format!("-n shop patch deploy/web -p {tolerant}")).await;
    tokio::spawn(run_pods(world.server.client()));
    settle(&world).await;
    world
}

async fn settle(world: &World) {
    world.kubectl("-n shop rollout status deploy/web").await;
    while world.kubectl("-n shop get pods --no-headers").await.lines().count() > 3 {}
    tokio::time::sleep(Duration::from_secs(1)).await;
}

async fn a_rollout_is_short(world: &World) {
    let running = world.watch("deploy/web -n shop --children -o brief").await;
    world.kubectl("-n shop set image deploy/web nginx=nginx:1.28").await;
    settle(world).await;
    let ended = running.stop().await;
    println!("{}", ended.out);
    let lines = ended.brief();
    let count = |start: &str, words: &str| {
        lines.iter().filter(|it| it.starts_with(start) && it.contains(words)).count()
    };
    let cause = "deployments.apps shop/web  spec.template.spec.containers[nginx].image nginx:1.27 -> nginx:1.28  by kubectl-set";
    assert_eq!(lines.iter().find(|line| !line.ends_with("exists")), Some(&cause));
    let story = ["added  by kube-controller-manager", "node-1", "Pending -> Running", "deleted"];
    assert_eq!(story.map(|words| count("pods", words)), [3; 4]);
    assert!(count("replicasets", "spec.replicas") == 5 && lines.len() <= 60, "{} lines", lines.len());
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_rollout_tells_its_story_and_a_recording_gives_each_cause_of_an_incident() {
    let world = shop().await;
    a_rollout_is_short(&world).await;

    let running = world.watch("* -n shop --record incident.rec").await;
    let pause = async || tokio::time::sleep(Duration::from_secs(2)).await;
    pause().await;
    let healthy = Timestamp::now().strftime("%H:%M:%S");
    pause().await;
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"pool": "2"}});
    world
        .kubectl_with("-n shop apply --server-side --force-conflicts --field-manager=gitops", &settings)
        .await;
    pause().await;
    world.kubectl(r#"-n shop patch secret db --field-manager=rotator -p {"stringData":{"password":"second-password"}}"#).await;
    pause().await;
    world.kubectl("-n shop set image deploy/web nginx=nginx:1.29-tpyo").await;
    pause().await;
    running.stop().await;

    let replay = async |line: String| {
        let ended = world.run(&format!("replay incident.rec {line}")).await.success();
        println!("$ kubectl deltas replay incident.rec {line}\n{}{}", ended.out, ended.err);
        ended
    };
    let all = replay(format!("--since {healthy} --net -o brief --exclude events")).await;
    assert!(all.out.contains("pods shop/web-"));
    let causes =
        replay(format!("--since {healthy} -o brief --exclude events --not-by kube-controller-manager")).await;
    let expected = [
        "configmaps shop/settings  data.pool \"20\" -> \"2\"  by gitops",
        "secrets shop/db  data.password \"*** (before)\" -> \"*** (after)\"  by rotator",
        "deployments.apps shop/web  spec.template.spec.containers[nginx].image nginx:1.28 -> nginx:1.29-tpyo  by kubectl-set",
    ];
    assert_eq!(causes.brief()[..3], expected);
    assert!(replay(format!("deploy/web --children --since {healthy} -o brief")).await.out.contains("node-1"));
    assert!(replay(format!("cm/settings --at {healthy} -o yaml")).await.out.contains("pool: \"20\""));
    assert!(!String::from_utf8(world.read("incident.rec")).unwrap().contains("LXBhc3N3b3Jk"));
}

/// It leaves its recording in `target/tmp`, for the picture in docs/command.md.
#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_fight_is_told_without_its_echoes_and_a_bad_image_with_its_symptom() {
    let world = shop().await;
    let running = world.watch("* -n shop -o brief --record incident.rec").await;
    let patch = async |manager: &str, target: &str, patch: &str| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        world.kubectl(&format!("-n shop patch {target} --field-manager={manager} -p {patch}")).await;
    };
    for (manager, replicas) in [("autoscaler", 4), ("gitops", 3), ("autoscaler", 5), ("gitops", 3)] {
        patch(manager, "deploy/web", &json!({"spec": {"replicas": replicas}}).to_string()).await;
    }
    patch("gitops", "cm/settings", r#"{"data":{"pool":"2"}}"#).await;
    patch("rotator", "secret/db", r#"{"stringData":{"password":"second-password"}}"#).await;
    world.kubectl("-n shop set image deploy/web nginx=nginx:1.29-tpyo").await;
    running.until_out("ImagePullBackOff (container nginx)").await;
    running.until_out("deployments.apps shop/web  Normal ScalingReplicaSet: Scaled up").await;
    running.until_err("fight:").await;
    let err = running.stop().await.err;
    let fight = "      4  deployments.apps shop/web  spec.replicas flips between 4 or 5 (by autoscaler) and 3 (by gitops)\n";
    assert_eq!(err.split_once("fights:\n").unwrap().1, fight);
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/incident.rec"), world.read("incident.rec"))
        .unwrap();
}
