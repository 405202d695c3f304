//! The embedded server's tables of kinds and of defaults, held against a real server.

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use super::compare;
use crate::support::*;

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_servers_have_the_same_kinds_and_defaults() {
    let servers = [Server::real().await.unwrap(), Server::embedded().await.unwrap()];
    let [real, embedded] = [0, 1].map(|side| Http::new(servers[side].config()));
    let mut differences = kinds(&real, &embedded).await;
    for (api_version, kind, mut object) in samples() {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{api_version}/namespaces/default/{}s/a", kind.to_lowercase());
        json_patch::merge(
            &mut object,
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}),
        );
        let path = format!("{path}?dryRun=All&fieldManager=ann");
        let replies =
            [real.patch(&path, APPLY, object.clone()).await, embedded.patch(&path, APPLY, object).await];
        assert_eq!(replies[0].code, 201, "{}", replies[0].body);
        differences.extend(
            compare::replies(&replies[0], &replies[1]).map(|difference| format!("{kind}: {difference}")),
        );
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Each resource of the real server is described alike, or gets a 501 that names it.
async fn kinds(real: &Http, embedded: &Http) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let versions =
        list(&real.get("/apis").await.ok()["groups"]).into_iter().flat_map(|group| list(&group["versions"]));
    let roots = versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
    let mut differences = Vec::new();
    for root in roots.chain(["/api/v1".to_owned()]) {
        let mut ours = list(&embedded.get(&root).await.body["resources"]);
        for theirs in list(&real.get(&root).await.ok()["resources"]) {
            let name = theirs["name"].as_str().unwrap();
            if let Some(ours) = ours.extract_if(.., |ours| ours["name"] == name).next() {
                let facts = |entry: &Value| {
                    json!([entry["kind"], entry["namespaced"], entry["group"], list(&entry["shortNames"])])
                };
                differences
                    .extend((facts(&ours) != facts(&theirs)).then(|| format!("{ours} should be {theirs}")));
                continue;
            }
            let scope = if theirs["namespaced"] == true { "/namespaces/default" } else { "" };
            let reply = embedded.get(&format!("{root}{scope}/{}", name.replace('/', "/a/"))).await;
            let is_named =
                |part| reply.body["message"].as_str().is_some_and(|message| message.contains(part));
            if reply.code != 501 || !name.split('/').all(is_named) {
                differences.push(format!("{root}/{name} answers {}", reply.body));
            }
        }
        differences.extend(ours.iter().map(|ours| format!("a real server lacks {root}/{}", ours["name"])));
    }
    differences
}

fn samples() -> Vec<(&'static str, &'static str, Value)> {
    let name = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let items = json!({"items": [{"path": "p", "fieldRef": name["fieldRef"]}]});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let digest = format!("i@sha256:{}", "a".repeat(64));
    let cpu = json!({"resourceFieldRef": {"resource": "limits.cpu"}});
    let first = json!({
        "name": "a", "image": "host:5000/i", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": 1}},
        "env": [{"name": "A", "valueFrom": name}, {"name": "B", "valueFrom": cpu}],
        "livenessProbe": {"httpGet": {"port": 80}}, "startupProbe": {"grpc": {"port": 80}},
        "lifecycle": {"preStop": {"httpGet": {"port": 80}}},
    });
    let pod = json!({
        "serviceAccountName": "s", "initContainers": [{"name": "i", "image": "i:latest"}],
        "containers": [first, {"name": "b", "image": "i:1"}, {"name": "c", "image": digest}],
        "volumes": [
            {"name": "a"}, {"name": "b", "secret": {"secretName": "s"}}, {"name": "c", "hostPath": {"path": "/p"}},
            {"name": "d", "downwardAPI": items}, {"name": "e", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}},
            {"name": "f", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}, {"downwardAPI": items}]}},
        ],
    });
    let with = |base: &Value, more: Value| {
        let mut spec = base.clone();
        json_patch::merge(&mut spec, &more);
        json!({"spec": spec})
    };
    let workload = with(&deployment("a")["spec"], json!({"template": {"spec": pod}}))["spec"].take();
    let job = json!({"template": with(&pod, json!({"restartPolicy": "Never"}))});
    let ports = json!({"ports": [{"port": 80}]});
    vec![
        ("apps/v1", "Deployment", with(&workload, json!({}))),
        ("apps/v1", "ReplicaSet", with(&workload, json!({}))),
        ("apps/v1", "DaemonSet", with(&workload, json!({}))),
        ("apps/v1", "StatefulSet", with(&workload, json!({"updateStrategy": {"type": "RollingUpdate"}}))),
        (
            "apps/v1",
            "StatefulSet",
            with(&workload, json!({"volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": claim}]})),
        ),
        ("batch/v1", "Job", with(&job, json!({}))),
        ("batch/v1", "Job", with(&job, json!({"parallelism": 2}))),
        ("batch/v1", "CronJob", json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}})),
        ("v1", "Pod", json!({"spec": pod})),
        ("v1", "PodTemplate", json!({"template": {"spec": pod}})),
        ("v1", "PersistentVolumeClaim", json!({"spec": claim})),
        ("v1", "Service", with(&ports, json!({"sessionAffinity": "ClientIP"}))),
        ("v1", "Service", with(&ports, json!({"type": "ExternalName", "externalName": "example.com"}))),
        ("v1", "Secret", json!({"stringData": {"k": "v"}})),
        ("v1", "ServiceAccount", json!({})),
        (
            "rbac.authorization.k8s.io/v1",
            "Role",
            json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}),
        ),
        ("policy/v1", "PodDisruptionBudget", json!({"spec": {"minAvailable": "50%", "selector": {}}})),
    ]
}
