//! `replay --at --restore` gives what `kubectl apply` takes, and never a mask.

use std::fs;

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::harness::World;

/// In openshift/origin#20729, restored objects are collected at once, since they name their owners' old uids.
#[tokio::test]
async fn what_the_server_sets_what_a_controller_makes_and_what_is_masked_are_left_out() {
    let world = World::new().await;
    world.put("owner", "1").await;
    let uid = world.api("ConfigMap").get("owner").await.unwrap().metadata.uid;
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "controller": true});
    world.create("ConfigMap", "child", json!({"metadata": {"ownerReferences": [owner]}})).await;
    world.create("ConfigMap", "going", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world.delete("going").await;
    world.put("stars", "*** is no mask here").await;
    world.put("url", "postgres://app:correct-horse-battery@db").await;
    world.create("Secret", "db", json!({"stringData": {"password": "correct-horse-battery"}})).await;
    world.run("watch cm,secrets --until-synced --record masked").await.success();
    world.run("watch cm,secrets --until-synced --record clear --show-secrets").await.success();

    let restore = async |line: &str| world.run(&format!("replay {line} --at now --restore -o json")).await;
    let items = |out: &str| serde_json::from_str::<Value>(out).unwrap()["items"].take();
    let names = |out: &str| {
        Value::from_iter(items(out).as_array().unwrap().iter().map(|it| it["metadata"]["name"].clone()))
    };
    for line in ["masked", "masked --show-secrets", "clear"] {
        let ended = restore(line)
            .await
            .fails(1, "2 objects with masked values")
            .says("not restored: secrets default/db");
        assert_eq!(names(&ended.out), json!(["owner", "stars"]), "{line}");
    }
    assert_eq!(
        names(&restore("clear --show-secrets").await.success().out),
        json!(["owner", "stars", "url", "db"])
    );
    let child = items(&restore("masked cm/child").await.success().out);
    assert_eq!(child[0]["metadata"], json!({"name": "child", "namespace": "default"}));
    world.run("replay masked --restore").await.fails(2, "--at");
}

/// With the cluster IP that comes back in kubernetes/kubernetes#28551, and the uid of cert-manager/website#558.
#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn kubectl_applies_a_moment_over_changed_deleted_and_remade_objects() {
    let world = World::on(Server::real().await.unwrap());
    let kubectl = async |line: &str| world.kubectl(&format!("-n shop {line}")).await;
    let objects = [
        "deployment web --image=nginx:1",
        "service clusterip web --tcp=80",
        "service clusterip headless --clusterip=None",
        "job once --image=busybox",
        "configmap flags --from-literal=a=1",
    ];
    let create = async || {
        for object in objects {
            kubectl(&format!("create {object}")).await;
        }
    };
    world.kubectl("create namespace shop").await;
    create().await;
    kubectl("create secret generic db --from-literal=password=correct-horse-battery").await;
    world.run("watch * -n shop --until-synced --record r.zst").await.success();
    let moment =
        world.run("replay r.zst --at now --restore").await.fails(1, "not restored: secrets shop/db").out;
    assert!(
        moment.find("kind: Namespace") < moment.find("kind: ConfigMap") && moment.contains("kind: Namespace")
    );
    fs::write(world.folder.path().join("moment.yaml"), moment).unwrap();

    for since in ["changed", "deleted", "remade"] {
        if since != "changed" {
            kubectl("delete deploy/web svc/web svc/headless job/once cm/flags").await;
        }
        if since == "remade" {
            create().await;
        }
        if since != "deleted" {
            kubectl("set image deploy/web nginx=nginx:2").await;
            kubectl(r#"patch cm flags -p {"data":{"a":"2"}}"#).await;
        }
        kubectl("apply -f moment.yaml").await;
        let fields =
            "{.items[0]..image},{.items[1].data.a},{.items[2].spec.clusterIP},{.items[3].data.password}";
        let found =
            kubectl(&format!("get deploy/web cm/flags svc/headless secret/db -o jsonpath={fields}")).await;
        assert_eq!(found, "nginx:1,1,None,Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5", "{since}");
    }
}
