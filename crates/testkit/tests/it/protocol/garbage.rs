//! What kube-controller-manager does, done alike by the embedded server and by the stand-in on a real one.

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

on_both_servers!(
    dependents_follow_their_last_owner,
    an_owner_is_known_by_its_uid_and_its_namespace,
    a_foreground_delete_waits_for_what_blocks_it,
    objects_that_own_each_other_go_in_the_foreground,
    orphans_lose_their_reference_and_stay,
    a_job_orphans_unless_told_otherwise,
    a_custom_owner_takes_its_dependents_with_it,
    a_policy_must_be_known,
    a_namespace_goes_when_its_contents_have,
    a_claim_is_held_only_while_a_pod_uses_it,
    a_volume_is_held_only_while_it_is_bound,
);

const ROOT_CA: &str = "kube-root-ca.crt";

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn kube_controller_manager_does_the_same() {
    let server = &Server::builder().real(true).controllers(true).start().await.unwrap();
    // It waits 5 s before it empties a namespace, so these run side by side.
    tokio::join!(
        dependents_follow_their_last_owner(server),
        an_owner_is_known_by_its_uid_and_its_namespace(server),
        a_foreground_delete_waits_for_what_blocks_it(server),
        objects_that_own_each_other_go_in_the_foreground(server),
        orphans_lose_their_reference_and_stay(server),
        a_job_orphans_unless_told_otherwise(server),
        a_namespace_goes_when_its_contents_have(server),
        a_claim_is_held_only_while_a_pod_uses_it(server),
    );
}

#[tokio::test]
async fn the_default_server_collects_garbage() {
    dependents_follow_their_last_owner(&Server::start().await.unwrap()).await;
}

/// A new namespace, in which kube-controller-manager has made its ConfigMap if it runs.
async fn scene(server: &Server) -> (Http, String) {
    let (http, maps) = crate::support::scene(server).await;
    if http.get("/api/v1/namespaces/default/serviceaccounts/default").await.code == 200 {
        http.until(&format!("{maps}/{ROOT_CA}"), |reply| reply.code == 200).await;
    }
    (http, maps)
}

fn names(list: &Value) -> Vec<&str> {
    crate::support::names(list).into_iter().filter(|name| *name != ROOT_CA).collect()
}

fn reference(owner: &Value, blocks: bool) -> Value {
    json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner),
        "uid": owner["metadata"]["uid"], "blockOwnerDeletion": blocks,
    })
}

fn owned(name: &str, owners: &[&Value]) -> Value {
    let owners: Vec<Value> = owners.iter().map(|owner| reference(owner, true)).collect();
    json!({"metadata": {"name": name, "ownerReferences": owners}})
}

fn held(mut object: Value) -> Value {
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    object
}

fn is_deleting(reply: &Reply) -> bool {
    reply.body["metadata"]["deletionTimestamp"].is_string()
}

async fn delete(http: &Http, path: &str, policy: &str) -> Value {
    // A real collector that has not yet seen the dependents lets their owner go without them.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    http.send("DELETE", path, &json!({"propagationPolicy": policy})).await.ok()
}

async fn dependents_follow_their_last_owner(server: &Server) {
    let (http, maps) = scene(server).await;
    let (one, two) = (http.post(&maps, named("one")).await.ok(), http.post(&maps, named("two")).await.ok());
    let child = http.post(&maps, owned("child", &[&one, &two])).await.ok();
    let secrets = maps.replace("configmaps", "secrets");
    http.post(&secrets, owned("grandchild", &[&child])).await.ok();

    http.delete(&format!("{maps}/one")).await.ok();
    let only_two = json!([reference(&two, true)]);
    http.until(&format!("{maps}/child"), |reply| reply.body["metadata"]["ownerReferences"] == only_two).await;
    http.delete(&format!("{maps}/two")).await.ok();
    http.until_gone(&format!("{secrets}/grandchild")).await;
    assert!(names(&http.get(&maps).await.ok()).is_empty());
}

async fn an_owner_is_known_by_its_uid_and_its_namespace(server: &Server) {
    let ((http, maps), (_, elsewhere)) = (scene(server).await, scene(server).await);
    let owner = http.post(&maps, named("owner")).await.ok();
    let mut namesake = owner.clone();
    namesake["metadata"]["uid"] = "another".into();
    let stranger =
        json!({"apiVersion": "no.such/v1", "kind": "Thing", "metadata": {"name": "t", "uid": "t"}});
    http.post(&maps, owned("of-no-known-type", &[&stranger])).await.ok();
    http.post(&maps, owned("stale", &[&namesake])).await.ok();
    http.post(&elsewhere, owned("abroad", &[&owner])).await.ok();
    http.until_gone(&format!("{maps}/stale")).await;
    http.until_gone(&format!("{elsewhere}/abroad")).await;
    assert_eq!(names(&http.get(&maps).await.ok()), ["of-no-known-type", "owner"]);
}

async fn a_foreground_delete_waits_for_what_blocks_it(server: &Server) {
    let (http, maps) = scene(server).await;
    let owner = http.post(&maps, named("owner")).await.ok();
    let child = http.post(&maps, owned("child", &[&owner])).await.ok();
    http.post(&maps, held(owned("grandchild", &[&child]))).await.ok();
    let loose = json!({"metadata": {"name": "loose", "ownerReferences": [reference(&owner, false)]}});
    http.post(&maps, held(loose)).await.ok();

    let marked = delete(&http, &format!("{maps}/owner"), "Foreground").await;
    assert_eq!(marked["metadata"]["finalizers"], json!(["foregroundDeletion"]));
    http.until(&format!("{maps}/loose"), is_deleting).await;
    http.until(&format!("{maps}/grandchild"), is_deleting).await;
    let list = http.get(&maps).await.ok();
    assert_eq!(names(&list), ["child", "grandchild", "loose", "owner"]);

    let mut watch = http.watch_from(&maps, &list).await;
    http.patch(&format!("{maps}/grandchild"), MERGE, json!({"metadata": {"finalizers": null}})).await.ok();
    for name in ["grandchild", "child", "owner"] {
        watch.expect("DELETED", name).await;
    }
    assert_eq!(names(&http.get(&maps).await.ok()), ["loose"]);
}

async fn objects_that_own_each_other_go_in_the_foreground(server: &Server) {
    let (http, maps) = scene(server).await;
    let a = http.post(&maps, named("a")).await.ok();
    let b = http.post(&maps, owned("b", &[&a])).await.ok();
    http.patch(&format!("{maps}/a"), MERGE, owned("a", &[&b])).await.ok();
    delete(&http, &format!("{maps}/a"), "Foreground").await;
    assert!(names(&http.until(&maps, |list| names(&list.body).is_empty()).await).is_empty());
}

async fn orphans_lose_their_reference_and_stay(server: &Server) {
    let (http, maps) = scene(server).await;
    let owner = http.post(&maps, named("owner")).await.ok();
    let child = http.post(&maps, owned("child", &[&owner])).await.ok();
    let mut watch = http.watch_from(&maps, &child).await;
    delete(&http, &format!("{maps}/owner"), "Orphan").await;
    assert_eq!(watch.expect("MODIFIED", "owner").await["metadata"]["finalizers"], json!(["orphan"]));
    assert_eq!(watch.expect("MODIFIED", "child").await["metadata"].get("ownerReferences"), None);
    watch.expect("DELETED", "owner").await;
    watch.expect_silence().await;
}

async fn a_job_orphans_unless_told_otherwise(server: &Server) {
    let (http, maps) = scene(server).await;
    let jobs = maps.replace("/api/", "/apis/batch/").replace("configmaps", "jobs");
    let pod = json!({"spec": {"containers": [{"name": "c", "image": "i"}], "restartPolicy": "Never"}});
    for name in ["plain", "background"] {
        let job = http.post(&jobs, json!({"metadata": {"name": name}, "spec": {"template": pod}})).await.ok();
        http.post(&maps, owned(name, &[&job])).await.ok();
    }
    delete(&http, &format!("{jobs}/background"), "Background").await;
    assert_eq!(http.delete(&format!("{jobs}/plain")).await.ok()["metadata"]["finalizers"], json!(["orphan"]));
    http.until_gone(&format!("{jobs}/plain")).await;
    http.until_gone(&format!("{maps}/background")).await;
    assert_eq!(names(&http.get(&maps).await.ok()), ["plain"]);
}

async fn a_custom_owner_takes_its_dependents_with_it(server: &Server) {
    let (http, maps) = scene(server).await;
    let crd = json!({"metadata": {"name": "apps.garbage.example.com"}, "spec": {
        "group": "garbage.example.com", "scope": "Cluster", "names": {"kind": "App", "plural": "apps"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
    }});
    let crd = serde_json::from_value(crd).unwrap();
    server.install_crd(&crd).await.unwrap();
    let apps = "/apis/garbage.example.com/v1/apps";
    for name in ["a", "b"] {
        let app = json!({"apiVersion": "garbage.example.com/v1", "kind": "App", "metadata": {"name": name}});
        http.post(&maps, owned(name, &[&http.post(apps, app).await.ok()])).await.ok();
    }
    delete(&http, &format!("{apps}/a"), "Background").await;
    http.until_gone(&format!("{maps}/a")).await;
    assert_eq!(names(&http.get(&maps).await.ok()), ["b"]);
    http.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/apps.garbage.example.com")
        .await
        .ok();
    http.until_gone(&format!("{maps}/b")).await;

    // The type comes back, and its new objects count as owners.
    http.until_gone("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/apps.garbage.example.com").await;
    server.install_crd(&crd).await.unwrap();
    let app = json!({"apiVersion": "garbage.example.com/v1", "kind": "App", "metadata": {"name": "c"}});
    let mut owner = http.post(apps, app).await.ok();
    http.post(&maps, owned("c", &[&owner])).await.ok();
    owner["metadata"]["uid"] = "another".into();
    http.post(&maps, owned("stale", &[&owner])).await.ok();
    http.until_gone(&format!("{maps}/stale")).await;
    assert_eq!(names(&http.get(&maps).await.ok()), ["c"]);
}

async fn a_policy_must_be_known(server: &Server) {
    let (http, maps) = scene(server).await;
    http.post(&maps, named("a")).await.ok();
    for options in [
        json!({"propagationPolicy": "Soon"}),
        json!({"propagationPolicy": "Orphan", "orphanDependents": true}),
    ] {
        http.send("DELETE", &format!("{maps}/a"), &options).await.fails(422, "Invalid");
    }
}

async fn a_namespace_goes_when_its_contents_have(server: &Server) {
    let ((http, maps), (_, elsewhere)) = (scene(server).await, scene(server).await);
    let namespace = maps.strip_suffix("/configmaps").unwrap();
    http.post(&maps, named("free")).await.ok();
    http.post(&maps, held(named("held"))).await.ok();
    http.post(&format!("{namespace}/persistentvolumeclaims"), claim("data")).await.ok();
    http.post(&elsewhere, named("free")).await.ok();
    http.delete(namespace).await.ok();
    http.until_gone(&format!("{maps}/free")).await;
    http.until(&format!("{maps}/held"), is_deleting).await;
    assert_eq!(http.get(namespace).await.ok()["status"]["phase"], "Terminating");
    // A real server's admission learns of the delete from a watch.
    let refusal = loop {
        let reply = http.post(&format!("{maps}?dryRun=All"), named("late")).await;
        if reply.code != 201 {
            break reply.fails(403, "Forbidden");
        }
        assert!(server.is_real());
    };
    assert_eq!(refusal["details"]["causes"][0]["reason"], "NamespaceTerminating");
    http.patch(&format!("{maps}/held"), MERGE, json!({"metadata": {"finalizers": null}})).await.ok();
    http.until_gone(namespace).await;
    assert_eq!(names(&http.get(&elsewhere).await.ok()), ["free"]);
}

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"metadata": {"name": name}, "spec": spec})
}

async fn a_claim_is_held_only_while_a_pod_uses_it(server: &Server) {
    let (http, maps) = scene(server).await;
    let [claims, pods] = ["persistentvolumeclaims", "pods"].map(|plural| maps.replace("configmaps", plural));
    // A Pod that is not on a node uses nothing.
    for (name, node) in [("used", "node"), ("unused", "")] {
        let created = http.post(&claims, claim(name)).await.ok();
        assert_eq!(created["metadata"]["finalizers"], json!(["kubernetes.io/pvc-protection"]));
        let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": name}});
        let spec =
            json!({"nodeName": node, "containers": [{"name": "c", "image": "i"}], "volumes": [volume]});
        http.post(&pods, json!({"metadata": {"name": name}, "spec": spec})).await.ok();
        http.delete(&format!("{claims}/{name}")).await.ok();
    }
    http.until_gone(&format!("{claims}/unused")).await;
    assert!(is_deleting(&http.get(&format!("{claims}/used")).await));
    http.send("DELETE", &format!("{pods}/used"), &json!({"gracePeriodSeconds": 0})).await.ok();
    http.until_gone(&format!("{claims}/used")).await;
}

async fn a_volume_is_held_only_while_it_is_bound(server: &Server) {
    let (http, volumes) = (Http::new(server.config()), "/api/v1/persistentvolumes");
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/p"}});
    for (name, phase) in [("bound", "Bound"), ("free", "Available")] {
        http.post(volumes, json!({"metadata": {"name": name}, "spec": spec})).await.ok();
        http.patch(&format!("{volumes}/{name}/status"), MERGE, json!({"status": {"phase": phase}}))
            .await
            .ok();
        http.delete(&format!("{volumes}/{name}")).await.ok();
    }
    http.until_gone(&format!("{volumes}/free")).await;
    http.patch(&format!("{volumes}/bound/status"), MERGE, json!({"status": {"phase": "Released"}}))
        .await
        .ok();
    http.until_gone(&format!("{volumes}/bound")).await;
}

#[tokio::test]
async fn with_the_option_off_the_embedded_server_collects_only_when_a_delete_asks() {
    let server = builder().real(false).garbage_collection(false).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    let owner = http.post(&maps, named("owner")).await.ok();
    http.post(&maps, owned("child", &[&owner])).await.ok();
    http.delete(&format!("{maps}/owner")).await.ok();
    assert_eq!(
        http.get(&format!("{maps}/child")).await.ok()["metadata"]["ownerReferences"][0]["name"],
        "owner"
    );
    a_foreground_delete_waits_for_what_blocks_it(&server).await;
    orphans_lose_their_reference_and_stay(&server).await;
}

#[tokio::test]
async fn a_long_chain_of_owners_goes_before_the_delete_is_answered() {
    let server = builder().real(false).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    for policy in ["Background", "Foreground"] {
        let mut last = http.post(&maps, named("first")).await.ok();
        for link in 0..300 {
            last = http.post(&maps, owned(&format!("link-{link}"), &[&last])).await.ok();
        }
        delete(&http, &format!("{maps}/first"), policy).await;
        assert_eq!(names(&http.get(&maps).await.ok()), [""; 0], "{policy}");
    }
}
