//! The recorder's manifest, and the rights that a recorder needs.

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::harness::{Running, World};

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_manifest_is_admitted_and_rights_to_read_are_enough() {
    let world = World::on(Server::builder().real(true).controllers(false).start().await.unwrap());
    std::fs::write(
        world.folder.path().join("recorder.yaml"),
        include_str!("../../../../deploy/recorder.yaml"),
    )
    .unwrap();
    world.kubectl("apply --validate=strict -f recorder.yaml").await;
    let deployment: Value =
        serde_json::from_str(&world.kubectl("-n deltas get deploy/recorder -o json").await).unwrap();
    let spec = &deployment["spec"]["template"]["spec"];
    // The namespace admits only restricted Pods.
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "recorder"}, "spec": spec});
    world.kubectl_with("-n deltas create", &pod).await;

    let user = format!("--as=system:serviceaccount:deltas:{}", spec["serviceAccountName"].as_str().unwrap());
    let is_allowed = async |verb: &str, resource: &str, subresource: &str| {
        let attributes =
            json!({"verb": verb, "resource": resource, "subresource": subresource, "namespace": "deltas"});
        let review = json!({"spec": {"user": &user["--as=".len()..], "resourceAttributes": attributes}});
        world.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", "json", &review).await["status"]
            ["allowed"]
            == true
    };
    while !is_allowed("watch", "pods", "").await {}
    for verb in ["create", "update", "patch", "delete", "deletecollection", "get"] {
        for (resource, subresource) in [("configmaps", ""), ("pods", "exec"), ("nodes", "proxy")] {
            assert!(!is_allowed(verb, resource, subresource).await, "{verb} {resource}/{subresource}");
        }
    }

    let args = spec["containers"][0]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let running = Running::start(world.command(&user).args(args));
    running.until_err(" types: ").await;
    world.install("Widget", &["v1"]).await;
    running.until_err("listed widgets").await;
    world.put("a", "1").await;
    running.until_out("default/a").await;
    let ended = running.stop().await;
    assert!(!ended.err.contains("going on without") && !ended.err.contains("stale"), "{}", ended.err);
    assert_eq!(world.run("replay cluster.rec.zst cm/a").await.success().pops().len(), 1);
    let recorded = String::from_utf8(zstd::decode_all(&world.read("cluster.rec.zst")[..]).unwrap()).unwrap();
    assert!(recorded.contains(r#""cluster":{"uid":""#));

    the_namespace_is_recorded(&world).await;
    a_role_in_the_namespace_is_still_enough(&world).await;
}

async fn the_namespace_is_recorded(world: &World) {
    for name in ["team", "other"] {
        world
            .send(
                "POST",
                "/api/v1/namespaces",
                "json",
                &json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}}),
            )
            .await;
    }
    // A state file from before the Namespace was watched.
    world.run("watch * -n team --exclude ns --until-synced --state s").await.success();
    let running = world.watch("* -n team -o brief --record r --state s").await;
    running.until_out("namespaces team").await;
    world.send("DELETE", "/api/v1/namespaces/team", "json", &Value::Null).await;
    running.until_out("deletionTimestamp").await;
    assert!(!running.stop().await.out.contains("other"));
    let replayed = world.run("replay r * -n team -o brief").await.success().out;
    assert!(replayed.contains("namespaces team  metadata.deletionTimestamp"), "{replayed}");

    // The first has every Namespace, and the second only its own. That is no delete.
    world.run("watch * --until-synced --record both").await.success();
    world.run("watch * -n default --until-synced --record both").await.success();
    assert!(!world.run("replay both ns --watch-only").await.success().out.contains("Deleted"));
    assert!(!world.run("replay both * -n default").await.success().out.contains("key=other"));
}

#[tokio::test]
async fn every_kind_of_a_namespace_takes_in_the_namespace() {
    the_namespace_is_recorded(&World::new().await).await;
}

async fn a_role_in_the_namespace_is_still_enough(world: &World) {
    world.kubectl("-n other create rolebinding all --clusterrole=cluster-admin --user=alice").await;
    while world.run("watch cm -n other --as alice --until-synced").await.code != Some(0) {}
    world
        .run("watch * -n other --as alice --until-synced")
        .await
        .success()
        .says("without the Namespace other itself");
}
