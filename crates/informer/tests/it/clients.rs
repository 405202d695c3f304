//! The clients that a `Cluster` gives out.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use kube_informer::Cluster;
use kube_informer_testkit::{Fault, Request, Server, Verb};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{cluster, soon};

async fn create(client: kube::Client, name: &str, options: PostParams) -> kube::Result<ConfigMap> {
    let map = serde_json::from_value(json!({"metadata": {"name": name}, "data": {"a": "b"}})).unwrap();
    Api::default_namespaced(client).create(&options, &map).await
}

async fn writes_name_their_manager(server: Server) {
    let named = cluster(&server).field_manager("example.com/web app&x");
    let own = PostParams { field_manager: Some("own".into()), ..PostParams::default() };
    for (name, client, options, manager) in [
        ("a", cluster(&server).client(), PostParams::default(), "kube-informer"),
        ("b", named.client(), PostParams::default(), "example.com/web app&x"),
        ("d", named.client(), own, "own"),
    ] {
        let managers = create(client, name, options).await.unwrap().metadata.managed_fields.unwrap();
        assert_eq!(managers[0].manager.as_deref(), Some(manager));
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_field_manager_names_the_writes_that_name_none() {
    writes_name_their_manager(Server::real().await.unwrap()).await;
    writes_name_their_manager(Server::embedded().await.unwrap()).await;
}

#[tokio::test]
async fn the_client_waits_as_asked_and_repeats_no_write_that_may_be_done() {
    let server = Server::embedded().await.unwrap();
    let (cluster, wait) = (cluster(&server), Duration::from_secs(1));
    create(cluster.client(), "a", PostParams::default()).await.unwrap();
    for (code, verb, repeats) in [
        (429, Verb::Patch, true),
        (504, Verb::Patch, false),
        (503, Verb::Patch, false),
        (503, Verb::Get, true),
    ] {
        let (maps, before) =
            (Api::<ConfigMap>::default_namespaced(cluster.client()), server.requests().unwrap().len());
        server.inject(Fault::status(code).verbs([verb]).retry_after(wait).times(1)).unwrap();
        let outcome = match verb {
            Verb::Get => maps.get("a").await,
            _ => maps.patch("a", &PatchParams::default(), &Patch::Merge(json!({}))).await,
        };
        let sent = server.requests().unwrap().split_off(before);
        assert_eq!((outcome.is_ok(), sent.len()), (repeats, 1 + usize::from(repeats)), "{code} {verb}");
        assert!(!repeats || sent[1].at() - sent[0].at() >= wait);
    }
}

#[tokio::test]
async fn the_client_obeys_the_read_timeout() {
    let server = Server::embedded().await.unwrap();
    let mut config = server.config();
    config.read_timeout = Some(Duration::from_millis(300));
    let client = Cluster::from_config(config).unwrap().client();
    let watch = http::Request::get("/api/v1/configmaps?watch=true").body(Vec::new()).unwrap();
    let silent_body = soon(client.request_text(watch)).await;
    server.inject(Fault::stall().verbs([Verb::Get])).unwrap();
    let silent_head = soon(Api::<ConfigMap>::default_namespaced(client).get("a")).await;
    for error in [silent_body.unwrap_err(), silent_head.unwrap_err()] {
        assert!(error.to_string().contains("no answer within 300ms"), "{error}");
    }
}

/// How long a request lasts on a server that falls silent, before or after the head. `None` if it outlasts a day.
async fn time_to_fail(method: &str, path: &str, sends_head: bool) -> Option<u64> {
    let silent = tower::service_fn(move |_: http::Request<kube::client::Body>| async move {
        if !sends_head {
            std::future::pending::<()>().await;
        }
        let frames = futures::stream::pending::<std::io::Result<hyper::body::Frame<bytes::Bytes>>>();
        std::io::Result::Ok(http::Response::new(http_body_util::StreamBody::new(frames)))
    });
    let client = Cluster::from_client(kube::Client::new(silent, "default")).client();
    let request = http::Request::builder().method(method).uri(path).body(Vec::new()).unwrap();
    let began = tokio::time::Instant::now();
    let outcome = tokio::time::timeout(Duration::from_secs(86_400), client.request_text(request)).await;
    let error = outcome.ok()?.unwrap_err();
    assert!(error.to_string().contains("no answer within 60s"), "{error}");
    Some(began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn every_request_has_a_timeout_but_the_long_running_ones() {
    for (method, path, expected) in [
        ("GET", "/version", Some(60)),
        ("GET", "/api/v1/pods?watch=false&labelSelector=watch", Some(60)),
        ("POST", "/apis/apps/v1/namespaces/a/deployments", Some(60)),
        ("GET", "/api/v1/namespaces/watch/pods/proxy", Some(60)),
        ("PUT", "/api/v1/namespaces/exec/status", Some(60)),
        ("GET", "/api/v1/namespaces/a/pods/b/log", Some(60)),
        ("GET", "/api/v1/namespaces/a/pods/b/log?follow=true", None),
        ("GET", "/apis/apps/v1/deployments?&watch=true", None),
        ("GET", "/api/v1/namespaces?watch=1", None),
        ("GET", "/api/v1/watch/namespaces/a/pods", None),
        ("POST", "/api/v1/namespaces/a/pods/b/exec?command=sh", None),
        ("GET", "/api/v1/namespaces/a/pods/b/attach", None),
        ("GET", "/api/v1/namespaces/a/pods/b/portforward", None),
        ("GET", "/api/v1/namespaces/a/services/b:80/proxy/events", None),
        ("GET", "/api/v1/nodes/b/proxy/logs", None),
    ] {
        for sends_head in [false, true] {
            assert_eq!(time_to_fail(method, path, sends_head).await, expected, "{path} {sends_head}");
        }
    }
}

#[tokio::test]
async fn the_default_configuration_times_out_in_a_minute_and_a_shorter_write_timeout_counts() {
    let server = Server::embedded().await.unwrap();
    server.inject(Fault::stall()).unwrap();
    let mut config = server.config();
    config.write_timeout = Some(Duration::from_millis(300));
    let write = create(Cluster::from_config(config).unwrap().client(), "a", PostParams::default());
    let error = soon(write).await.unwrap_err();
    assert!(error.to_string().contains("no answer within 300ms"), "{error}");

    let client = cluster(&server).client();
    let write = tokio::spawn(create(client.clone(), "b", PostParams { dry_run: true, field_manager: None }));
    let read = tokio::spawn(async move { Api::<ConfigMap>::default_namespaced(client).get("b").await });
    // The clock may jump only once both are connected.
    let is_ours = |it: &&Request| it.verb() == Verb::Get || it.query("dryRun").is_some();
    while server.requests().unwrap().iter().filter(is_ours).count() < 2 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    tokio::time::pause();
    for request in [write, read] {
        let error =
            tokio::time::timeout(Duration::from_secs(61), request).await.unwrap().unwrap().unwrap_err();
        assert!(error.to_string().contains("no answer within 60s"), "{error}");
    }
}

#[tokio::test]
async fn an_upgrade_gets_its_connection_and_a_programs_own_token_is_sent() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config =
        kube::Config::new(format!("http://{}/base/", listener.local_addr().unwrap()).parse().unwrap());
    config.auth_info.token = Some("own".into());
    let serve = async {
        let (mut socket, mut head) = (listener.accept().await.unwrap().0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap());
        }
        socket
            .write_all(b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\nhello")
            .await
            .unwrap();
        String::from_utf8(head).unwrap()
    };
    let ask = async {
        let request = http::Request::get("/exec").header("connection", "upgrade").header("upgrade", "x");
        let client = Cluster::from_config(config).unwrap().client();
        let response = client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
        let mut greeting = String::new();
        let upgraded = hyper::upgrade::on(response).await.unwrap();
        hyper_util::rt::TokioIo::new(upgraded).read_to_string(&mut greeting).await.unwrap();
        greeting
    };
    let (head, greeting) = soon(futures::future::join(serve, ask)).await;
    assert!(head.starts_with("GET /base/exec HTTP/1.1\r\n") && head.contains("Bearer own\r\n"), "{head}");
    assert_eq!(greeting, "hello");
}
