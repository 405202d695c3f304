//! The clients that a `Cluster` gives out.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use kube_informer::Cluster;
use kube_informer_testkit::{Fault, Server, Verb};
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
        ("c", named.patient_client(), PostParams::default(), "example.com/web app&x"),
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
    writes_name_their_manager(Server::builder().real(false).managed_fields(true).start().await.unwrap())
        .await;
}

#[tokio::test]
async fn only_the_patient_client_waits_and_it_repeats_no_write_that_may_be_done() {
    let server = Server::embedded().await.unwrap();
    let (cluster, wait) = (cluster(&server), Duration::from_secs(1));
    create(cluster.client(), "a", PostParams::default()).await.unwrap();
    for (client, code, verb, repeats) in [
        (cluster.client(), 429, Verb::Patch, false),
        (cluster.patient_client(), 429, Verb::Patch, true),
        (cluster.patient_client(), 504, Verb::Patch, false),
        (cluster.patient_client(), 503, Verb::Patch, false),
        (cluster.patient_client(), 503, Verb::Get, true),
    ] {
        let (maps, before) = (Api::<ConfigMap>::default_namespaced(client), server.requests().unwrap().len());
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
async fn the_patient_client_obeys_the_read_timeout() {
    let server = Server::embedded().await.unwrap();
    let mut config = server.config();
    config.read_timeout = Some(Duration::from_millis(300));
    let client = Cluster::from_config(config).unwrap().patient_client();
    let watch = http::Request::get("/api/v1/configmaps?watch=true").body(Vec::new()).unwrap();
    let silent_body = soon(client.request_text(watch)).await;
    server.inject(Fault::stall().verbs([Verb::Get])).unwrap();
    let silent_head = soon(Api::<ConfigMap>::default_namespaced(client).get("a")).await;
    for error in [silent_body.unwrap_err(), silent_head.unwrap_err()] {
        assert!(error.to_string().contains("no answer within 300ms"), "{error}");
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
