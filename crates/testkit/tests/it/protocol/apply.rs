use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch, PatchParams};
use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::support::*;

on_both_servers!(
    a_change_of_anothers_field_conflicts_unless_forced,
    a_field_stays_until_its_last_owner_gives_it_up,
    an_apply_that_changes_nothing_is_no_event,
    an_object_that_was_never_applied_has_owners_too,
    ordinary_writes_take_fields_and_can_reset_the_owners,
    the_oldest_updaters_become_one,
    a_bad_apply_is_refused,
    a_body_may_be_yaml,
    a_typed_client_applies_a_spec_and_a_status,
    an_applied_secret_keeps_its_string_data,
    a_free_field_may_be_nested_deeply,
);

fn map(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
}

/// Each manager's name and operation, with what it owns under `data`.
fn owners(object: &Value) -> Vec<String> {
    let entry = |entry: &Value| {
        let keys = entry["fieldsV1"]["f:data"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let words = ["manager", "operation"].map(|field| entry[field].as_str().unwrap());
        words.into_iter().chain(keys).collect::<Vec<_>>().join(" ")
    };
    object["metadata"]["managedFields"].as_array().into_iter().flatten().map(entry).collect()
}

async fn a_change_of_anothers_field_conflicts_unless_forced(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    assert_eq!(http.apply(&path, "ann", map(json!({"x": "1", "y": "1"}))).await.code, 201);
    let one = http.apply(&path, "bob", map(json!({"x": "2"}))).await.fails(409, "Conflict");
    assert_eq!(one["message"], "Apply failed with 1 conflict: conflict with \"ann\": .data.x");
    let two = http.apply(&path, "bob", map(json!({"x": "2", "y": "2"}))).await.fails(409, "Conflict");
    assert_eq!(
        two["message"],
        "Apply failed with 2 conflicts: conflicts with \"ann\":\n- .data.x\n- .data.y"
    );
    let forced = http.apply(&path, "bob&force=true", map(json!({"x": "2"}))).await.ok();
    assert_eq!(forced["data"], json!({"x": "2", "y": "1"}));
    assert_eq!(owners(&forced), ["ann Apply f:y", "bob Apply f:x"]);
}

async fn a_field_stays_until_its_last_owner_gives_it_up(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    http.apply(&path, "ann", map(json!({"x": "1", "y": "1"}))).await.ok();
    http.apply(&path, "bob", map(json!({"x": "1"}))).await.ok();
    assert_eq!(
        http.apply(&path, "ann", map(json!({"z": "1"}))).await.ok()["data"],
        json!({"x": "1", "z": "1"})
    );
    assert_eq!(http.apply(&path, "bob", map(json!({"z": "1"}))).await.ok()["data"], json!({"z": "1"}));
}

async fn an_apply_that_changes_nothing_is_no_event(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{}/a", maps.replace("/api/", "/apis/apps/").replace("configmaps", "deployments"));
    let mut sent = deployment("a");
    // The server leaves these out, so they look like a change each time.
    sent["spec"]["paused"] = false.into();
    sent["spec"]["template"]["spec"]["containers"][0]["env"] = json!([]);
    let created = http.apply(&path, "ann", sent.clone()).await.ok();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(http.apply(&path, "ann", sent).await.ok(), created);
}

async fn an_object_that_was_never_applied_has_owners_too(server: &Server) {
    let (http, maps) = scene(server).await;
    let deployments = maps.replace("/api/", "/apis/apps/").replace("configmaps", "deployments");
    let path = format!("{deployments}/a");
    let created = http.post(&deployments, deployment("a")).await.ok();
    assert!(created["metadata"]["managedFields"].is_array());
    let mut scaled = deployment("a");
    scaled["spec"]["replicas"] = 3.into();
    let refusal = http.apply(&path, "ann", scaled).await.fails(409, "Conflict");
    assert_eq!(refusal["details"]["causes"][0]["field"], ".spec.replicas", "its creator owns the default");
    let applied = http.apply(&path, "ann", deployment("a")).await.ok();
    assert_eq!([&applied["metadata"]["generation"], &applied["spec"]["replicas"]], [1, 1]);
}

async fn ordinary_writes_take_fields_and_can_reset_the_owners(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    http.apply(&path, "ann", map(json!({"x": "1", "y": "1"}))).await.ok();
    let patched =
        http.patch(&format!("{path}?fieldManager=bob"), MERGE, json!({"data": {"x": "2"}})).await.ok();
    assert_eq!(owners(&patched), ["ann Apply f:y", "bob Update f:x"]);
    let refusal = http.apply(&path, "bob", map(json!({"x": "3"}))).await.fails(409, "Conflict");
    assert_eq!(refusal["details"]["causes"][0]["message"], "conflict with \"bob\" using v1");

    let reset = http.patch(&path, MERGE, json!({"metadata": {"managedFields": [{}]}})).await.ok();
    assert_eq!(reset["metadata"].get("managedFields"), None);
    let applied = http.apply(&path, "ann", map(json!({"y": "1"}))).await.ok();
    assert_eq!(owners(&applied), ["ann Apply f:y", "before-first-apply Update . f:x f:y"]);
}

async fn the_oldest_updaters_become_one(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    http.apply(&path, "ann", map(json!({"x": "1"}))).await.ok();
    for key in 'a'..='l' {
        http.patch(&format!("{path}?fieldManager=m{key}"), MERGE, json!({"data": {key: "1"}})).await.ok();
    }
    let owners = owners(&http.get(&path).await.ok());
    assert_eq!((owners.len(), owners[1].as_str()), (11, "ancient-changes Update f:a f:b f:c"));
}

async fn a_bad_apply_is_refused(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{maps}/a");
    let with = |field: &str, value: Value| {
        let mut object = map(json!({}));
        json_patch::merge(&mut object, &json!({field: value}));
        object
    };
    for exists in [false, true] {
        for (sent, code) in [
            (json!([]), 400),
            (named("a"), 400),
            (with("kind", json!("Secret")), 400),
            (with("metadata", json!({"name": "b"})), 400),
            (with("metadata", json!({"managedFields": [{}]})), 400),
            (with("metadata", json!({"uid": "other"})), if exists { 422 } else { 409 }),
            (with("metadata", json!({"labels": {"a b": "c"}})), 422),
            (with("metadata", json!({"finalizers": ["a/b", "a/b"]})), 500),
            (with("metadata", json!({"ownerReferences": [{"name": "n"}]})), 422),
            (with("metadata", json!(3)), 500),
            (with("data", json!({"k": 1})), 500),
            (with("typo", json!(1)), 500),
        ] {
            assert_eq!(http.apply(&path, "ann", sent.clone()).await.code, code, "{sent}, exists: {exists}");
        }
        http.patch(&path, APPLY, map(json!({}))).await.fails(422, "Invalid");
        http.patch(&format!("{path}?force=true"), MERGE, json!({})).await.fails(422, "Invalid");
        assert_eq!(http.apply(&path, "ann", map(json!({}))).await.code, if exists { 200 } else { 201 });
    }
    http.apply(&path, "ann", with("metadata", json!({"resourceVersion": "1"}))).await.fails(409, "Conflict");
}

async fn a_body_may_be_yaml(server: &Server) {
    let (http, maps) = scene(server).await;
    let yaml =
        |value| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  k: {value}\n");
    let created = http.call("POST", &maps, ("content-type", "application/yaml"), yaml("'1'")).await.ok();
    assert_eq!(created["data"], json!({"k": "1"}));
    let path = format!("{maps}/a?fieldManager=ann&force=true");
    assert_eq!(
        http.call("PATCH", &path, ("content-type", APPLY), yaml("two")).await.ok()["data"]["k"],
        "two"
    );
    http.call("PATCH", &path, ("content-type", APPLY), yaml("[")).await.fails(400, "BadRequest");
}

async fn a_typed_client_applies_a_spec_and_a_status(server: &Server) {
    let deployments = Api::<Deployment>::default_namespaced(server.client());
    let params = PatchParams::apply("operator").validation_strict();
    let mut wanted: Deployment = serde_json::from_value(deployment("typed")).unwrap();
    wanted.status.get_or_insert_default().replicas = Some(4);
    let created = deployments.patch("typed", &params, &Patch::Apply(&wanted)).await.unwrap();
    assert_eq!(created.status.unwrap().replicas, None);
    wanted.spec.replicas = Some(9);
    let reported = deployments.patch_status("typed", &params, &Patch::Apply(&wanted)).await.unwrap();
    assert_eq!((reported.spec.replicas, reported.status.unwrap().replicas), (Some(1), Some(4)));
    assert_eq!(reported.metadata.generation, Some(1));

    let maps = Api::<ConfigMap>::default_namespaced(server.client());
    maps.patch("a", &params.dry_run(), &Patch::Apply(map(json!({"k": "v"})))).await.unwrap();
    assert_eq!(maps.get_opt("a").await.unwrap(), None);
}

async fn an_applied_secret_keeps_its_string_data(server: &Server) {
    let (http, maps) = scene(server).await;
    let path = format!("{}/a", maps.replace("configmaps", "secrets"));
    let secret =
        |text| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": text});
    let created = http.apply(&path, "ann", secret(json!({"k": "v"}))).await.ok();
    assert_eq!(http.apply(&path, "ann", secret(json!({"k": "v"}))).await.ok(), created);
    let data = &http.apply(&path, "ann", secret(json!({"l": "v"}))).await.ok()["data"];
    assert_eq!(*data, json!({"k": "dg==", "l": "dg=="}));
}

async fn a_free_field_may_be_nested_deeply(server: &Server) {
    let (http, maps) = scene(server).await;
    let revisions = maps.replace("/api/", "/apis/apps/").replace("configmaps", "controllerrevisions");
    let shallow = json!({
        "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"name": "a"}, "revision": 1, "data": "NEST",
    });
    // The greatest depth is a test of the embedded server's stack.
    let depth = if server.is_real() { 200 } else { 9_990 };
    let body = shallow
        .to_string()
        .replace("\"NEST\"", &format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth)));
    for code in [201, 200] {
        let path = format!("{revisions}/a?fieldManager=ann");
        assert_eq!(http.call("PATCH", &path, ("content-type", APPLY), body.clone()).await.code, code);
    }
}
