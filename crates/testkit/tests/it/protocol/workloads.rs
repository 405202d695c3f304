use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{Namespace, Pod},
};
use kube::Api;
use kube_informer_testkit::{Error, Server, mark_failed, mark_ready};
use serde_json::{Value, json};

use crate::support::*;

on_both_servers!(
    a_strategic_patch_merges_lists_by_their_keys,
    the_scale_subresource_shows_and_sets_replicas,
    a_deployment_and_a_stateful_set_can_be_marked_either_way,
    a_job_ends_once,
    a_pod_runs_until_it_fails,
);

const APPS: &str = "/apis/apps/v1/namespaces/default";

async fn a_strategic_patch_merges_lists_by_their_keys(server: &Server) {
    let (http, path) = (Http::new(server.config()), format!("{APPS}/deployments/patched"));
    http.post(&format!("{APPS}/deployments"), deployment("patched")).await.ok();
    let patch = async |pod| http.patch(&path, STRATEGIC, json!({"spec": {"template": {"spec": pod}}})).await;
    let images = |reply: Reply| -> Vec<Value> {
        let containers = reply.ok()["spec"]["template"]["spec"]["containers"].take();
        containers.as_array().unwrap().iter().map(|container| container["image"].clone()).collect()
    };
    assert_eq!(images(patch(json!({"containers": [{"name": "d", "image": "j"}]})).await), ["j", "i"]);
    let order = json!([{"name": "c"}, {"name": "d"}]);
    let reordered =
        json!({"$setElementOrder/containers": order, "containers": [{"name": "d", "image": "k"}]});
    assert_eq!(images(patch(reordered).await), ["i", "k"]);
    assert_eq!(images(patch(json!({"containers": [{"name": "c", "$patch": "delete"}]})).await), ["k"]);
    assert_eq!(patch(json!({"containers": [{"image": "no key"}]})).await.code, 500);
    assert_eq!(patch(json!({"$retainKeys": 1})).await.code, 400);
}

async fn the_scale_subresource_shows_and_sets_replicas(server: &Server) {
    let (http, path) = (Http::new(server.config()), format!("{APPS}/deployments/scaled"));
    http.post(&format!("{APPS}/deployments"), deployment("scaled")).await.ok();
    let door = format!("{path}/scale");
    let mut scale = http.get(&door).await.ok();
    assert_eq!(
        (&scale["spec"], &scale["status"]),
        (&json!({"replicas": 1}), &json!({"replicas": 0, "selector": "a=b"}))
    );
    scale["spec"]["replicas"] = 3.into();
    http.send("PUT", &door, &scale).await.ok();
    http.send("PUT", &door, &scale).await.fails(409, "Conflict");
    let scaled = http.get(&path).await.ok();
    assert_eq!([&scaled["spec"]["replicas"], &scaled["metadata"]["generation"]], [3, 2]);
    assert_eq!(http.patch(&door, MERGE, json!({"spec": {"replicas": 0}})).await.ok()["spec"], json!({}));
    http.patch(&door, MERGE, json!({"spec": {"replicas": -1}})).await.fails(422, "Invalid");
    http.get(&format!("{APPS}/daemonsets/any/scale")).await.fails(404, "NotFound");
}

fn holding(object: impl serde::Serialize) -> Vec<String> {
    let object = serde_json::to_value(object).unwrap();
    let conditions = object["status"]["conditions"].as_array().unwrap().iter();
    conditions
        .filter(|one| one["status"] == "True")
        .map(|one| one["type"].as_str().unwrap().to_owned())
        .collect()
}

async fn a_deployment_and_a_stateful_set_can_be_marked_either_way(server: &Server) {
    let http = Http::new(server.config());
    let spec = &mut deployment("marked")["spec"];
    spec["replicas"] = 2.into();
    for plural in ["deployments", "statefulsets"] {
        http.post(&format!("{APPS}/{plural}"), json!({"metadata": {"name": "marked"}, "spec": spec}))
            .await
            .ok();
    }
    let deployments = Api::<Deployment>::default_namespaced(server.client());
    let ready = mark_ready(&deployments, "marked").await.unwrap();
    assert_eq!(mark_ready(&deployments, "marked").await.unwrap(), ready);
    assert_eq!(holding(&ready), ["Available", "Progressing"]);
    let status = ready.status.unwrap();
    assert_eq!((status.available_replicas, status.observed_generation), (Some(2), Some(1)));
    let failed = mark_failed(&deployments, "marked").await.unwrap();
    assert!(holding(&failed).is_empty());
    assert_eq!(failed.status.unwrap().ready_replicas, None);

    let sets = Api::<StatefulSet>::default_namespaced(server.client());
    assert_eq!(mark_ready(&sets, "marked").await.unwrap().status.unwrap().ready_replicas, Some(2));
    assert_eq!(mark_failed(&sets, "marked").await.unwrap().status.unwrap().ready_replicas, None);
    let refusal = mark_ready(&Api::<Namespace>::all(server.client()), "default").await.unwrap_err();
    assert!(refusal.to_string().ends_with("not a Namespace of v1"), "{refusal}");
}

async fn a_job_ends_once(server: &Server) {
    let (http, jobs) = (Http::new(server.config()), Api::<Job>::default_namespaced(server.client()));
    let template = json!({"spec": {"containers": [{"name": "c", "image": "i"}], "restartPolicy": "Never"}});
    for (name, mode) in [("good", "NonIndexed"), ("indexed", "Indexed"), ("bad", "NonIndexed")] {
        let spec = json!({"template": template, "completionMode": mode, "completions": 3});
        http.post(
            "/apis/batch/v1/namespaces/default/jobs",
            json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await
        .ok();
    }
    for name in ["good", "indexed", "good"] {
        assert_eq!(holding(mark_ready(&jobs, name).await.unwrap()), ["SuccessCriteriaMet", "Complete"]);
    }
    assert_eq!(holding(mark_failed(&jobs, "bad").await.unwrap()), ["FailureTarget", "Failed"]);
    assert!(matches!(mark_failed(&jobs, "good").await, Err(Error::Invalid(_))));
    assert!(matches!(mark_ready(&jobs, "bad").await, Err(Error::Invalid(_))));
}

async fn a_pod_runs_until_it_fails(server: &Server) {
    let (http, pods) = (Http::new(server.config()), Api::<Pod>::default_namespaced(server.client()));
    let spec =
        json!({"containers": [{"name": "c", "image": "i"}], "initContainers": [{"name": "d", "image": "i"}]});
    http.post("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "a"}, "spec": spec})).await.ok();
    assert_eq!(
        holding(mark_ready(&pods, "a").await.unwrap()),
        ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
    );
    let status = mark_failed(&pods, "a").await.unwrap().status.unwrap();
    let state = status.container_statuses.unwrap().remove(0).state.unwrap();
    assert_eq!(
        (status.phase.as_deref(), state.running, state.terminated.unwrap().exit_code),
        (Some("Failed"), None, 1)
    );
    assert!(matches!(mark_ready(&pods, "a").await, Err(Error::Invalid(_))));
    assert!(matches!(mark_ready(&pods, "missing").await, Err(Error::Kube(_))));
}
