use kube_informer_testkit::{Fault, Verb};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::harness::World;

#[tokio::test]
async fn a_wrong_call_is_exit_2() {
    let world = World::new().await;
    for line in [
        "",
        "watch",
        "watch cm -o yaml",
        "watch cm --for 5",
        "watch cm/a b",
        "watch cm --focus a",
        "lab x",
        "watch cm --state f --record ./f",
        "lab --server 127.0.0.1:1",
        "watch cm --as-group g",
        "watch cm --certificate-authority ca --insecure-skip-tls-verify",
    ] {
        assert_eq!(world.run(line).await.fails(2, "").out, "", "{line}");
    }
}

#[tokio::test]
async fn what_waiting_will_not_mend_is_exit_1_and_named() {
    let world = World::new().await;
    world.run("watch confgimaps").await.fails(1, "\"confgimaps\"; did you mean configmaps?");
    world.run("watch cm --field-selector no.such=1").await.fails(1, "no.such");
    world.run("watch cm --context nowhere").await.fails(1, "no context \"nowhere\"");
    world.run("watch cm --kubeconfig absent").await.fails(1, "kubeconfig absent");
    for code in [401, 403] {
        world.server.inject(Fault::status(code).resource("secrets")).unwrap();
        world.put("a", "1").await;
        let ended = world.run("watch cm,secrets --state s").await.fails(1, &code.to_string());
        assert!(ended.out.is_empty() && !world.folder.path().join("s").exists());
        world.server.clear_faults();
    }
    world.server.stop().await.unwrap();
    world.run("watch cm").await.fails(1, world.server.url());
}

#[tokio::test]
async fn a_busy_server_is_waited_for() {
    let world = World::new().await;
    world.put("a", "1").await;
    world.server.inject(Fault::status(429).resource("configmaps").times(2)).unwrap();
    assert_eq!(world.run("watch cm --until-synced").await.success().pops().len(), 1);
}

#[tokio::test]
async fn a_server_that_accepts_and_stays_silent_is_a_failure_even_with_for() {
    let world = World::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let kubeconfig =
        std::fs::read_to_string(world.server.kubeconfig()).unwrap().replace(world.server.url(), &url);
    std::fs::write(world.folder.path().join("k"), kubeconfig).unwrap();
    world.run("watch cm --kubeconfig k --for 1s --state s").await.fails(1, "no answer").fails(1, &url);
    world.run("watch cm --kubeconfig k --request-timeout 1").await.fails(1, "no answer within 1 s");
}

#[tokio::test]
async fn a_type_whose_lists_all_stall_is_a_failure() {
    let world = World::new().await;
    world.server.inject(Fault::stall().resource("secrets")).unwrap();
    world.run("watch cm,secrets").await.fails(1, "list secrets in namespace default: no answer, not even");
}

#[tokio::test]
async fn a_first_list_that_is_slow_to_begin_is_waited_for() {
    let world = World::new().await;
    world.put("a", "1").await;
    // The streaming list is silent for 10 s, which is longer than a stalled server gets.
    world.server.inject(Fault::stall().verbs([Verb::Watch])).unwrap();
    let ended = world.run("watch cm --until-synced").await.success();
    assert!(ended.pops().len() == 1 && ended.err.contains("listing: 0 objects"), "{ended:?}");
}

/// A server with the older discovery, one group that fails, one that hangs, and errors that quote a Secret.
async fn serve_badly(listener: TcpListener) {
    let group = |name| json!({"name": name, "versions": [{"version": "v1"}]});
    let secrets =
        json!({"name": "secrets", "kind": "Secret", "namespaced": true, "verbs": ["list", "watch"]});
    let mut unanswered = Vec::new();
    loop {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap_or(0) > 2 {}
        let (code, body) = match head.split(' ').nth(1).unwrap_or_default() {
            "/api" => (200, json!({"versions": ["v1"]})),
            "/apis" => (200, json!({"groups": [group("failing.io"), group("hanging.io")]})),
            "/api/v1" => (200, json!({"resources": [secrets]})),
            "/apis/failing.io/v1" => (503, json!({})),
            "/apis/hanging.io/v1" => {
                unanswered.push(stream);
                continue;
            }
            _ => (403, json!({"kind": "Status", "message": "denied {\"data\":{\"a\":\"cHJpdmF0ZQ==\"}}"})),
        };
        let answer =
            format!("HTTP/1.1 {code} X\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{body}");
        let _ = stream.write_all(answer.as_bytes()).await;
    }
}

#[tokio::test]
async fn a_broken_group_costs_only_itself_and_an_error_gives_no_secret_away() {
    let world = World::new().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let kubeconfig = std::fs::read_to_string(world.server.kubeconfig()).unwrap();
    std::fs::write(world.folder.path().join("k"), kubeconfig.replace(world.server.url(), &url)).unwrap();
    tokio::spawn(serve_badly(listener));
    let (unknown, denied) = tokio::join!(
        world.run("watch widgets --kubeconfig k"),
        world.run("watch secrets --kubeconfig k -v=9")
    );
    unknown.fails(1, "discovery failed for failing.io/v1, hanging.io/v1");
    let denied = denied.fails(1, "403 Forbidden: denied");
    assert!(!denied.err.contains("cHJpdmF0ZQ"), "{}", denied.err);
}
