use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

on_both_servers!(
    an_address_and_a_node_port_belong_to_one_service,
    creates_are_checked,
    a_new_object_has_an_empty_status,
    a_stale_write_conflicts,
    a_write_that_changes_nothing_is_no_event,
    patches_merge_and_test,
    a_dry_run_stores_nothing,
    generation_follows_the_spec_and_status_has_its_own_door,
    finalizers_hold_a_delete,
    a_scheduled_pod_is_deleted_gracefully,
    a_collection_is_deleted_by_selector,
    a_lease_needs_its_resource_version,
    both_event_apis_show_the_same_events,
    a_secret_takes_string_data,
    requests_may_come_in_protobuf,
);

const JSON_PATCH: &str = "application/json-patch+json";

async fn creates_are_checked(server: &Server) {
    let (http, maps) = scene(server).await;
    let created = http.post(&maps, json!({"metadata": {"name": "a", "uid": "mine"}})).await;
    assert_eq!((created.code, created.body["metadata"]["uid"].as_str().unwrap().len()), (201, 36));
    http.post(&maps, named("a")).await.fails(409, "AlreadyExists");
    http.post("/api/v1/namespaces/nowhere/configmaps", named("a")).await.fails(404, "NotFound");
    for (object, code) in [
        (named("Not_Valid"), 422),
        (json!({}), 422),
        (json!({"metadata": {"name": "b", "labels": {"a b": "c"}}}), 422),
        (json!({"metadata": {"name": "b", "annotations": {"a b": "c"}}}), 422),
        (json!({"metadata": {"name": "b", "finalizers": ["cleanup"]}}), 422),
        (json!({"metadata": {"name": "b", "ownerReferences": [{"name": "x"}]}}), 422),
        (json!({"metadata": {"name": "b", "namespace": "default"}}), 400),
        (json!({"metadata": {"name": "b", "labels": 3}}), 400),
        (json!({"metadata": {"name": "b"}, "data": {"k": 1}}), 400),
        (json!({"metadata": []}), 400),
        (json!([1]), 400),
        (json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}}), 400),
        (json!({"metadata": {"name": "b", "resourceVersion": "5"}}), 500),
    ] {
        assert_eq!(http.post(&maps, object.clone()).await.code, code, "{object}");
    }
    assert_eq!(names(&http.get(&maps).await.ok()), ["a"]);
}

async fn a_new_object_has_an_empty_status(server: &Server) {
    let (http, _) = scene(server).await;
    let labels = json!({"a": "b"});
    let template = |restart: &str| {
        let containers = json!([{"name": "c", "image": "i"}]);
        json!({"metadata": {"labels": labels}, "spec": {"containers": containers, "restartPolicy": restart}})
    };
    let workload = json!({"selector": {"matchLabels": labels}, "template": template("Always")});
    let scheduled = json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0});
    let budget =
        json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0});
    for (prefix, plural, spec, status) in [
        ("apis/apps/v1", "deployments", workload.clone(), json!({})),
        ("apis/apps/v1", "replicasets", workload.clone(), json!({"replicas": 0})),
        ("apis/apps/v1", "statefulsets", workload.clone(), json!({"replicas": 0, "availableReplicas": 0})),
        ("apis/apps/v1", "daemonsets", workload, scheduled),
        ("apis/batch/v1", "jobs", json!({"template": template("Never")}), json!({})),
        ("apis/policy/v1", "poddisruptionbudgets", json!({"minAvailable": 1}), budget),
        ("api/v1", "services", json!({"ports": [{"port": 80}]}), json!({"loadBalancer": {}})),
    ] {
        let path = format!("/{prefix}/namespaces/default/{plural}");
        let created = http.post(&path, json!({"metadata": {"name": "fresh"}, "spec": spec})).await.ok();
        assert_eq!(created["status"], status, "{plural}");
        if plural != "poddisruptionbudgets" {
            let unqualified = json!({"metadata": {"name": "held", "finalizers": ["cleanup"]}, "spec": spec});
            http.post(&path, unqualified).await.fails(422, "Invalid");
        }
    }
}

async fn a_stale_write_conflicts(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    let mut stale = http.post(&maps, named("a")).await.ok();
    stale["data"] = json!({"k": "1"});
    http.send("PUT", &path, &stale).await.ok();
    http.send("PUT", &path, &stale).await.fails(409, "Conflict");
    let guarded = json!({"metadata": {"resourceVersion": version(&stale)}, "data": {"k": "2"}});
    http.patch(&path, MERGE, guarded).await.fails(409, "Conflict");
    for preconditions in [json!({"uid": "other"}), json!({"resourceVersion": version(&stale)})] {
        http.send("DELETE", &path, &json!({"preconditions": preconditions})).await.fails(409, "Conflict");
    }
    assert_eq!(http.send("PUT", &path, &named("a")).await.ok()["metadata"]["uid"], stale["metadata"]["uid"]);
    http.send("PUT", &format!("{maps}/b"), &named("b")).await.fails(404, "NotFound");
    assert_eq!(http.delete(&path).await.ok()["status"], "Success");
    http.delete(&path).await.fails(404, "NotFound");
}

async fn a_write_that_changes_nothing_is_no_event(server: &Server) {
    let (http, maps) = scene(server).await;
    let created = http.post(&maps, json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await.ok();
    let mut watch = http.watch_from(&maps, &created).await;
    let same = json!({"metadata": {"labels": {}, "finalizers": []}, "data": {"k": "v"}});
    assert_eq!(http.patch(&format!("{maps}/a"), MERGE, same).await.ok(), created);
    assert_eq!(http.send("PUT", &format!("{maps}/a"), &created).await.ok(), created);
    http.post(&maps, named("b")).await.ok();
    watch.expect("ADDED", "b").await;
}

async fn patches_merge_and_test(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    http.post(&maps, json!({"metadata": {"name": "a"}, "data": {"x": "1", "y": "2"}})).await.ok();
    let merged = http.patch(&path, MERGE, json!({"data": {"x": null, "z": "3"}})).await.ok();
    assert_eq!(merged["data"], json!({"y": "2", "z": "3"}));
    let steps =
        |y| json!([{"op": "test", "path": "/data/y", "value": y}, {"op": "remove", "path": "/data/z"}]);
    http.patch(&path, JSON_PATCH, steps("0")).await.fails(422, "Invalid");
    assert_eq!(http.patch(&path, JSON_PATCH, steps("2")).await.ok()["data"], json!({"y": "2"}));
    let is_null = |path| json!([{"op": "test", "path": path, "value": null}]);
    http.patch(&path, JSON_PATCH, is_null("/metadata/finalizers")).await.ok();
    http.patch(&path, JSON_PATCH, is_null("/data/y")).await.fails(422, "Invalid");
    http.patch(&path, JSON_PATCH, is_null("/missing/field")).await.fails(422, "Invalid");
    let strategic =
        http.patch(&path, "application/strategic-merge-patch+json", json!({"data": {"w": "4"}})).await;
    assert_eq!(strategic.ok()["data"], json!({"w": "4", "y": "2"}));
    assert_eq!(http.patch(&path, MERGE, json!({"metadata": {"name": "b"}})).await.code, 400);
    assert_eq!(http.patch(&path, "text/plain", json!({})).await.code, 415);
}

async fn a_dry_run_stores_nothing(server: &Server) {
    let (http, maps) = scene(server).await;
    let created = http.post(&maps, named("a")).await.ok();
    http.post(&format!("{maps}?dryRun=All"), named("b")).await.ok();
    let patched = http.patch(&format!("{maps}/a?dryRun=All"), MERGE, json!({"data": {"k": "v"}})).await.ok();
    assert_eq!(patched["data"]["k"], "v");
    http.send("DELETE", &format!("{maps}/a"), &json!({"dryRun": ["All"]})).await.ok();
    assert_eq!(names(&http.get(&maps).await.ok()), ["a"]);
    assert_eq!(http.get(&format!("{maps}/a")).await.ok(), created);
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "c", "image": "i"}]})
}

async fn generation_follows_the_spec_and_status_has_its_own_door(server: &Server) {
    let (http, maps) = scene(server).await;
    let deployments = maps.replace("/api/", "/apis/apps/").replace("configmaps", "deployments");
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod_spec()});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": template});
    let facts = |object: Value| {
        [&object["metadata"]["generation"], &object["spec"]["replicas"], &object["status"]["replicas"]]
            .map(Value::as_i64)
    };
    let created =
        http.post(&deployments, json!({"metadata": {"name": "a"}, "spec": spec, "status": {"replicas": 9}}));
    assert_eq!(facts(created.await.ok()), [Some(1), Some(1), None]);
    let both = |count| json!({"spec": {"replicas": count}, "status": {"replicas": count}});
    let path = format!("{deployments}/a");
    assert_eq!(facts(http.patch(&path, MERGE, both(2)).await.ok()), [Some(2), Some(2), None]);
    assert_eq!(facts(http.patch(&format!("{path}/status"), MERGE, both(3)).await.ok()), [2, 2, 3].map(Some));
    assert_eq!(
        facts(http.patch(&path, MERGE, json!({"metadata": {"labels": {"x": "y"}}})).await.ok()),
        [2, 2, 3].map(Some)
    );
    assert_eq!(http.post(&maps, named("a")).await.ok()["metadata"].get("generation"), None);
    http.get(&format!("{maps}/a/status")).await.fails(404, "NotFound");
}

async fn finalizers_hold_a_delete(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    let created =
        http.post(&maps, json!({"metadata": {"name": "a", "finalizers": ["example.com/a"]}})).await.ok();
    let mut watch = http.watch_from(&maps, &created).await;
    assert!(http.delete(&path).await.ok()["metadata"]["deletionTimestamp"].is_string());
    http.delete(&path).await.ok();
    watch.expect("MODIFIED", "a").await;
    let more = json!({"metadata": {"finalizers": ["example.com/a", "example.com/b"]}});
    http.patch(&path, MERGE, more).await.fails(422, "Invalid");
    http.patch(&path, MERGE, json!({"metadata": {"finalizers": null}, "data": {"last": "write"}})).await.ok();
    let deleted = watch.expect("DELETED", "a").await;
    assert_eq!((&deleted["metadata"]["finalizers"], deleted.get("data")), (&json!(["example.com/a"]), None));
    http.get(&path).await.fails(404, "NotFound");
}

async fn a_scheduled_pod_is_deleted_gracefully(server: &Server) {
    let (http, maps) = scene(server).await;
    let pods = maps.replace("configmaps", "pods");
    let mut spec = pod_spec();
    http.post(&pods, json!({"metadata": {"name": "loose"}, "spec": spec})).await.ok();
    spec["nodeName"] = "n1".into();
    let created = http.post(&pods, json!({"metadata": {"name": "bound"}, "spec": spec})).await.ok();
    assert_eq!(created["status"]["phase"], "Pending");
    assert_eq!(names(&http.get(&format!("{pods}?fieldSelector=spec.nodeName%3Dn1")).await.ok()), ["bound"]);

    let mut watch = http.watch_from(&pods, &created).await;
    http.delete(&format!("{pods}/loose")).await.ok();
    watch.expect("MODIFIED", "loose").await;
    watch.expect("DELETED", "loose").await;
    assert_eq!(
        http.delete(&format!("{pods}/bound")).await.ok()["metadata"]["deletionGracePeriodSeconds"],
        30
    );
    assert_eq!(names(&http.get(&pods).await.ok()), ["bound"]);
    http.send("DELETE", &format!("{pods}/bound"), &json!({"gracePeriodSeconds": 0})).await.ok();
    assert!(names(&http.get(&pods).await.ok()).is_empty());
}

async fn a_collection_is_deleted_by_selector(server: &Server) {
    let (http, maps) = scene(server).await;
    http.post(&maps, named("a")).await.ok();
    http.post(&maps, json!({"metadata": {"name": "b", "labels": {"t": "x"}}})).await.ok();
    assert_eq!(names(&http.delete(&format!("{maps}?labelSelector=t")).await.ok()), ["b"]);
    assert_eq!(names(&http.get(&maps).await.ok()), ["a"]);
}

async fn a_lease_needs_its_resource_version(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = maps.replace("/api/", "/apis/coordination.k8s.io/").replace("configmaps", "leases/a");
    let held_by = |holder| json!({"metadata": {"name": "a"}, "spec": {"holderIdentity": holder}});
    let mut lease = http.send("PUT", &path, &held_by("one")).await.ok();
    http.send("PUT", &path, &held_by("two")).await.fails(422, "Invalid");
    lease["spec"]["holderIdentity"] = "two".into();
    http.send("PUT", &path, &lease).await.ok();
    http.send("PUT", &path, &lease).await.fails(409, "Conflict");
}

async fn both_event_apis_show_the_same_events(server: &Server) {
    let (http, maps) = scene(server).await;
    let old = maps.replace("configmaps", "events");
    let new = old.replace("/api/", "/apis/events.k8s.io/");
    let event = json!({
        "metadata": {"name": "e"}, "eventTime": "2025-01-01T00:00:00.000000Z", "type": "Normal", "action": "Do",
        "reason": "Done", "note": "hello", "reportingController": "example.com/c", "reportingInstance": "i",
        "regarding": {"kind": "Pod", "name": "p", "namespace": maps.split('/').nth(4)},
    });
    http.post(&new, event).await.ok();
    assert_eq!(
        http.get(&format!("{old}?fieldSelector=involvedObject.name%3Dp")).await.ok()["items"][0]["message"],
        "hello"
    );
    assert_eq!(
        http.get(&format!("{new}?fieldSelector=regarding.name%3Dp")).await.ok()["items"][0]["note"],
        "hello"
    );
}

async fn a_secret_takes_string_data(server: &Server) {
    let (http, maps) = scene(server).await;
    let secret = json!({"metadata": {"name": "s"}, "stringData": {"k": "v"}});
    let secret = http.post(&maps.replace("configmaps", "secrets"), secret).await.ok();
    assert_eq!(
        (&secret["data"], &secret["type"], secret.get("stringData")),
        (&json!({"k": "dg=="}), &json!("Opaque"), None)
    );
}

async fn requests_may_come_in_protobuf(server: &Server) {
    // Short fields numbered below 16 keep the whole message ASCII.
    let field = |number: u8, bytes: &str| {
        format!("{}{}{bytes}", char::from(number << 3 | 2), char::from(bytes.len() as u8))
    };
    let envelope = |kind, payload: &str| {
        format!("k8s\0{}{}", field(1, &(field(1, "v1") + &field(2, kind))), field(2, payload))
    };
    let protobuf = ("content-type", "application/vnd.kubernetes.protobuf");
    let (http, maps) = scene(server).await;
    // An older client-go sends the field 15, which is gone.
    let map = field(1, &(field(1, "a") + &field(15, ""))) + &field(2, &(field(1, "k") + &field(2, "v")));
    let created = http.call("POST", &maps, protobuf, envelope("ConfigMap", &map)).await.ok();
    assert_eq!(created["data"], json!({"k": "v"}));
    assert_eq!(http.call("POST", &maps, protobuf, "k8s\0\x12\x7f".into()).await.code, 400);
    for (uid, code) in [("other", 409), (created["metadata"]["uid"].as_str().unwrap(), 200)] {
        let options = envelope("DeleteOptions", &field(2, &field(1, uid)));
        assert_eq!(http.call("DELETE", &format!("{maps}/a"), protobuf, options).await.code, code);
    }
}

async fn an_address_and_a_node_port_belong_to_one_service(server: &Server) {
    let (http, maps) = scene(server).await;
    let services = maps.replace("configmaps", "services");
    let service = |name: &str, address: &Value, port: &Value| {
        let spec =
            json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let allocated = |service: Value| {
        (service["spec"]["clusterIP"].clone(), service["spec"]["ports"][0]["nodePort"].clone())
    };
    let any = &Value::Null;
    let (address, port) = allocated(http.post(&services, service("a", any, any)).await.ok());
    let replaced = http.send("PUT", &format!("{services}/a"), &service("a", any, any)).await.ok();
    assert_eq!(allocated(replaced), (address.clone(), port.clone()));
    http.post(&services, service("b", &address, any)).await.fails(422, "Invalid");
    http.post(&services, service("b", any, &port)).await.fails(422, "Invalid");
    http.delete(&format!("{services}/a")).await.ok();
    http.post(&services, service("b", &address, &port)).await.ok();
}
