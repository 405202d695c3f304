//! What only the embedded server does.

use std::time::{Duration, Instant};

use kube_informer_testkit::{Error, Fault, Server, StreamingLists, Verb};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_fault_meets_only_the_requests_that_it_names() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = scene(&server).await;
    server.inject(Fault::status(429).verbs([Verb::List]).resource("configmaps").after(1).times(2)).unwrap();
    server.inject(Fault::status(403).namespace("default")).unwrap();
    http.post(&maps, named("a")).await.ok();
    http.get(&maps.replace("configmaps", "secrets")).await.ok();
    http.get(&maps).await.ok();
    assert_eq!(http.get(&maps).await.headers["retry-after"], "1");
    http.get(&maps).await.fails(429, "TooManyRequests");
    http.get(&maps).await.ok();
    http.get("/api/v1/namespaces/default/pods").await.fails(403, "Forbidden");
    server.clear_faults();
    http.get("/api/v1/namespaces/default/pods").await.ok();
    assert!(matches!(server.inject(Fault::status(200)), Err(Error::Invalid(_))));
}

#[tokio::test]
async fn expiry_strikes_resumed_watches_and_later_pages() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = scene(&server).await;
    http.post(&maps, named("a")).await.ok();
    http.post(&maps, named("b")).await.ok();
    server.inject(Fault::expired()).unwrap();
    let page = http.get(&format!("{maps}?limit=1")).await.ok();
    http.get(&format!("{maps}?continue={}", token(&page))).await.fails(410, "Expired");
    http.watch_from(&maps, &page).await.expect_error(410).await;
    http.watch(&maps, STREAMING).await.expect("ADDED", "a").await;
}

#[tokio::test]
async fn a_stalled_request_goes_on_when_faults_are_cleared() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = scene(&server).await;
    server.inject(Fault::stall()).unwrap();
    let list = tokio::spawn(async move { http.get(&maps).await });
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert!(!list.is_finished());
    server.clear_faults();
    list.await.unwrap().ok();
}

#[tokio::test]
async fn a_lagging_watch_never_bookmarks_past_an_unsent_change() {
    let server =
        Server::builder().real(false).bookmark_every(Duration::from_millis(5)).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    let lag = Duration::from_millis(300);
    server.inject(Fault::lag(lag)).unwrap();
    let list = http.get(&maps).await.ok();
    let mut watch =
        http.watch(&maps, &format!("allowWatchBookmarks=true&resourceVersion={}", version(&list))).await;
    watch.expect("BOOKMARK", "").await;
    let start = Instant::now();
    http.post(&maps, named("a")).await.ok();
    while let Some(event) = watch.try_next().await.unwrap().filter(|event| event["type"] != "ADDED") {
        assert_eq!(version(&event["object"]), version(&list));
    }
    assert!(start.elapsed() >= lag);
    let elsewhere = http.post(&maps.replace("configmaps", "secrets"), named("s")).await.ok();
    while version(&watch.expect("BOOKMARK", "").await) != version(&elsewhere) {}
}

#[tokio::test]
async fn history_is_bounded_and_a_quiet_restart_expires_nothing() {
    let server = Server::builder().real(false).history(1).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    let a = http.post(&maps, named("a")).await.ok();
    let b = http.post(&maps, named("b")).await.ok();
    let c = http.post(&maps, named("c")).await.ok();
    http.watch_from(&maps, &a).await.expect_error(410).await;
    http.watch_from(&maps, &b).await.expect("ADDED", "c").await;
    server.restart().await.unwrap();
    let mut watch = http.watch_from(&maps, &c).await;
    http.delete(&format!("{maps}/a")).await.ok();
    watch.expect("DELETED", "a").await;
}

#[tokio::test]
async fn a_streaming_list_can_lack_its_end_and_requests_are_logged() {
    let server =
        Server::builder().real(false).streaming_lists(StreamingLists::NeverEnd).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    http.post(&maps, named("a")).await.ok();
    let mut watch = http.watch(&maps, STREAMING).await;
    watch.expect("ADDED", "a").await;
    assert_eq!(server.open_watches().unwrap(), 1);
    server.close_watches().unwrap();
    watch.expect_end().await;

    let requests = server.requests().unwrap();
    let seen: Vec<_> = requests.iter().map(|request| (request.verb(), request.resource().unwrap())).collect();
    assert_eq!(
        seen,
        [(Verb::Create, "namespaces"), (Verb::Create, "configmaps"), (Verb::Watch, "configmaps")]
    );
    assert_eq!(requests[2].query("sendInitialEvents"), Some("true"));
}

#[tokio::test]
async fn what_is_not_implemented_says_so() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = scene(&server).await;
    let path = format!("{maps}/a");
    let created = http.post(&maps, named("a")).await.ok();
    for (reply, words) in [
        (
            http.call("PUT", &path, ("content-type", "application/cbor"), String::new()).await,
            "application/cbor",
        ),
        (http.post("/apis/authentication.k8s.io/v1/tokenreviews", json!({})).await, "tokenreviews"),
        (http.get("/api/v1/namespaces/default/pods/p/log").await, "the log subresource"),
    ] {
        assert!(reply.fails(501, "NotImplemented")["message"].as_str().unwrap().contains(words));
    }
    assert_eq!(http.get(&path).await.ok(), created);
    let misfit = Server::builder().real(false).flag("--v=2").start().await.unwrap_err();
    assert_eq!(misfit.to_string(), "the option flag needs a real control plane");
}

fn pointers(value: &Value, above: &str) -> Vec<String> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (format!("{above}/{name}"), field)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (format!("{above}/{index}"), item)).collect()
        }
        _ => Vec::new(),
    };
    parts.iter().flat_map(|(pointer, part)| pointers(part, pointer)).chain([above.to_owned()]).collect()
}

#[tokio::test]
async fn a_value_of_any_type_in_any_place_gets_an_answer() {
    let server = Server::embedded().await.unwrap();
    let (http, deployments) = (Http::new(server.config()), "/apis/apps/v1/namespaces/default/deployments");
    let (path, mut good) = (format!("{deployments}/a"), deployment("a"));
    good["spec"]["replicas"] = 1.into();
    good["spec"]["strategy"] = json!({"type": "RollingUpdate"});
    good["metadata"]["annotations"] = json!({"a": "b"});
    let scale =
        json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {}});
    for pointer in pointers(&good, "") {
        for wrong in [json!(null), json!("x"), json!([[1]]), json!({"x": {"$patch": 1}})] {
            let mut bad = good.clone();
            *bad.pointer_mut(&pointer).unwrap() = wrong;
            // A create stores most of them, so that the other writes also find them there.
            for reply in [
                http.post(deployments, bad.clone()).await,
                http.patch(&path, STRATEGIC, good.clone()).await,
                http.send("PUT", &path, &bad).await,
                http.apply(&format!("{path}/scale"), "ann&force=true", scale.clone()).await,
                http.apply(&path, "kubectl&force=true", good.clone()).await,
                http.apply(&path, "kubectl", bad.clone()).await,
                http.patch(&path, STRATEGIC, bad.clone()).await,
                http.send("PUT", &format!("{path}/scale"), &bad).await,
            ] {
                assert!(reply.code < 300 || reply.body["message"].is_string(), "{bad}: {reply:?}");
            }
            http.delete(&path).await.ok();
        }
    }
}

#[tokio::test]
async fn only_a_delete_through_the_api_makes_garbage_of_a_loaded_object() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = (Http::new(server.config()), "/api/v1/namespaces/default/configmaps");
    let map = |name: &str, owner: Option<&str>| {
        let owner =
            owner.map(|name| [json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": name})]);
        let metadata = json!({"name": name, "namespace": "default", "uid": name, "ownerReferences": owner});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    };
    for (name, owner) in
        [("a", None), ("b", None), ("of-a", Some("a")), ("of-b", Some("b")), ("of-c", Some("c"))]
    {
        server.load(&map(name, owner)).unwrap();
    }
    http.post(maps, map("created", Some("a"))).await.ok();
    server.unload(&map("a", None)).unwrap();
    http.delete(&format!("{maps}/b")).await.ok();
    let crd = json!({"metadata": {"name": "apps.example.com"}, "spec": {
        "group": "example.com", "scope": "Cluster", "names": {"kind": "App", "plural": "apps"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
    }});
    server.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
    assert_eq!(names(&http.get(maps).await.ok()), ["of-a", "of-c"]);
}

#[tokio::test]
async fn loaded_objects_stay_as_they_were_recorded() {
    let server = Server::embedded().await.unwrap();
    let http = Http::new(server.config());
    let recorded = |uid| {
        let metadata =
            json!({"name": "a", "namespace": "far", "uid": uid, "generation": 7, "finalizers": ["x/y"]});
        json!({"apiVersion": "example.com/v1", "kind": "Policy", "metadata": metadata, "status": {"ok": true}})
    };
    server.load(&recorded("one")).unwrap();
    let path = "/apis/example.com/v1/namespaces/far/policies";
    let mut served = http.get(&format!("{path}/a")).await.ok();
    let mut watch = http.watch_from(path, &served).await;
    served["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    assert_eq!(served, recorded("one"));

    server.load(&recorded("two")).unwrap();
    server.unload(&recorded("two")).unwrap();
    for (kind, uid) in [("DELETED", "one"), ("ADDED", "two"), ("DELETED", "two")] {
        assert_eq!(watch.expect(kind, "a").await["metadata"]["uid"], uid);
    }
    assert!(matches!(server.load(&json!({"kind": "Pod"})), Err(Error::Invalid(_))));
}

#[tokio::test]
async fn dropping_the_server_frees_its_port_and_its_file() {
    let server = Server::embedded().await.unwrap();
    let (http, maps) = scene(&server).await;
    let mut watch = http.watch(&maps, "").await;
    let kubeconfig = server.kubeconfig().to_owned();
    drop(server);
    assert!(watch.try_next().await.is_err());
    assert!(!kubeconfig.exists());
}
