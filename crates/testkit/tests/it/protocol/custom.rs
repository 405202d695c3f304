use std::time::Duration;

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

on_both_servers!(
    a_schema_prunes_defaults_and_validates,
    custom_lists_and_writes_have_their_own_rules,
    a_new_default_shows_under_the_old_resource_version,
    deleting_a_definition_deletes_its_objects,
    nesting_stops_at_ten_thousand,
    an_apply_with_empty_labels_is_an_event_each_time,
    an_apply_may_not_leave_a_null,
);

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Installs Widgets in a group of their own, and gives their path.
async fn widgets(server: &Server, group: &str) -> (Http, String) {
    let spec = json!({"type": "object", "required": ["size"], "properties": {
        "size": {"type": "integer", "minimum": 1},
        "colour": {"type": "string", "default": "red", "enum": ["red", "blue"]},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    let status = json!({"type": "object", "properties": {"ready": {"type": "boolean"}}});
    let crd = json!({"metadata": {"name": format!("widgets.{group}")}, "spec": {
        "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "selectableFields": [{"jsonPath": ".spec.colour"}],
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
        }],
    }});
    server.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
    (Http::new(server.config()), format!("/apis/{group}/v1/namespaces/default/widgets"))
}

fn widget(path: &str, name: &str, spec: Value) -> Value {
    let api_version = format!("{}/v1", path.split('/').nth(2).unwrap());
    json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

async fn a_schema_prunes_defaults_and_validates(server: &Server) {
    let (http, path) = widgets(server, "schema.example.com").await;
    let created =
        http.post(&path, widget(&path, "a", json!({"size": 1, "typo": 1, "free": {"any": 1}}))).await.ok();
    assert_eq!(created["spec"], json!({"size": 1, "colour": "red", "free": {"any": 1}}));
    for (spec, field) in [
        (json!({}), "spec.size"),
        (json!({"size": "big"}), "spec.size"),
        (json!({"size": 0}), "spec.size"),
        (json!({"size": 1, "colour": "green"}), "spec.colour"),
    ] {
        let status = http.post(&path, widget(&path, "b", spec)).await.fails(422, "Invalid");
        assert_eq!(status["details"]["causes"][0]["field"], field);
    }
    let strict = format!("{path}?fieldValidation=Strict");
    let status =
        http.post(&strict, widget(&path, "b", json!({"size": 1, "typo": 1}))).await.fails(400, "BadRequest");
    assert!(status["message"].as_str().unwrap().contains("unknown field \"spec.typo\""), "{status}");
}

async fn custom_lists_and_writes_have_their_own_rules(server: &Server) {
    let (http, path) = widgets(server, "rules.example.com").await;
    let created = http.post(&path, widget(&path, "a", json!({"size": 1}))).await.ok();
    http.post(&path, widget(&path, "b", json!({"size": 1, "colour": "blue"}))).await.ok();
    let list = http.get(&format!("{path}?fieldSelector=spec.colour%3Dred")).await.ok();
    assert_eq!((&list["items"], token(&list)), (&json!([created]), ""));

    let one = format!("{path}/a");
    http.send("PUT", &one, &widget(&path, "a", json!({"size": 2}))).await.fails(422, "Invalid");
    assert_eq!(http.patch(&one, "application/strategic-merge-patch+json", json!({})).await.code, 415);
    let ready = http.patch(&format!("{one}/status"), MERGE, json!({"status": {"ready": true}})).await.ok();
    assert_eq!((&ready["metadata"]["generation"], &ready["status"]["ready"]), (&json!(1), &json!(true)));
    let changes = json!({"metadata": {"finalizers": ["example.com/a"]}, "spec": {"size": 2}});
    assert_eq!(http.patch(&one, MERGE, changes).await.ok()["metadata"]["generation"], 2);
    assert_eq!(http.delete(&one).await.ok()["metadata"]["generation"], 3);
}

async fn a_new_default_shows_under_the_old_resource_version(server: &Server) {
    let (http, path) = widgets(server, "default.example.com").await;
    let created = http.post(&path, widget(&path, "a", json!({"size": 1}))).await.ok();
    let mut watch = http.watch_from(&path, &created).await;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/shape";
    let step = json!([{"op": "add", "path": field, "value": {"type": "string", "default": "round"}}]);
    http.patch(&format!("{CRDS}/widgets.default.example.com"), "application/json-patch+json", step)
        .await
        .ok();
    watch.expect_end().await;
    let listed = &http.get(&path).await.ok()["items"][0];
    assert_eq!((&listed["spec"]["shape"], version(listed)), (&json!("round"), version(&created)));
    http.watch_from(&path, &created).await.expect_error(410).await;
}

async fn deleting_a_definition_deletes_its_objects(server: &Server) {
    let (http, path) = widgets(server, "gone.example.com").await;
    let created = http.post(&path, widget(&path, "a", json!({"size": 1}))).await.ok();
    let mut watch = http.watch_from(&path, &created).await;
    http.delete(&format!("{CRDS}/widgets.gone.example.com")).await.ok();
    watch.expect("DELETED", "a").await;
    watch.expect_end().await;
    let gone = async {
        while http.get(&path).await.code != 404 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, gone).await.unwrap();
}

async fn an_apply_with_empty_labels_is_an_event_each_time(server: &Server) {
    let (http, path) = widgets(server, "labels.example.com").await;
    let (one, mut sent) = (format!("{path}/a"), widget(&path, "a", json!({"size": 1})));
    let mut last = http.apply(&one, "ann", sent.clone()).await.ok();
    assert_eq!(http.apply(&one, "ann", sent.clone()).await.ok(), last);
    sent["metadata"]["labels"] = json!({});
    let mut events = 0;
    for _ in 0..10 {
        let next = http.apply(&one, "ann", sent.clone()).await.ok();
        events += usize::from(version(&next) != version(&last));
        last = next;
    }
    // Now and then a real server makes none.
    assert!(events >= if server.is_real() { 3 } else { 10 }, "{events} events");
}

async fn an_apply_may_not_leave_a_null(server: &Server) {
    let (http, path) = widgets(server, "null.example.com").await;
    let with = |free| widget(&path, "a", json!({"size": 1, "colour": null, "free": free}));
    let one = format!("{path}/a");
    http.apply(&one, "ann", with(json!(null))).await.fails(422, "Invalid");
    assert_eq!(http.apply(&one, "ann", with(json!({"a": 1}))).await.ok()["spec"]["colour"], "red");
    // A map that loses its last field becomes null.
    http.apply(&one, "ann", with(json!({}))).await.fails(422, "Invalid");
}

async fn nesting_stops_at_ten_thousand(server: &Server) {
    let (http, path) = widgets(server, "deep.example.com").await;
    for (depth, code) in [(10_000, 201), (10_001, 400)] {
        // The object, its spec and `free` are three levels.
        let nest = format!("{}{}", "[".repeat(depth - 3), "]".repeat(depth - 3));
        let shallow = widget(&path, &format!("d{depth}"), json!({"size": 1, "free": {"a": "NEST"}}));
        let body = shallow.to_string().replace("\"NEST\"", &nest);
        assert_eq!(http.call("POST", &path, ("content-type", "application/json"), body).await.code, code);
    }
    assert!(http.get(&path).await.ok().as_str().unwrap().contains(&"[".repeat(9_997)));
}
