//! Faults on writes and the request log: in a relay before either server, and in the embedded server itself.

use std::time::Duration;

use kube_informer_testkit::{Error, Fault, Server, Verb};
use serde_json::json;

use crate::support::{Http, MERGE, name, named, on_both_servers, scene, token, version};

on_both_servers!(
    a_relay_breaks_writes,
    an_injected_conflict_reads_like_a_true_one,
    a_relay_logs_only_its_own_clients,
    a_relay_breaks_reads,
);

/// `inject` adds a fault that `faulty` meets.
async fn writes_break(server: &Server, faulty: Http, inject: impl Fn(Fault) -> Result<(), Error>) {
    let (direct, maps) = scene(server).await;
    let a = format!("{maps}/a");

    inject(Fault::status(500).writes().times(1)).unwrap();
    faulty.get(&maps).await.ok();
    faulty.post(&maps, named("a")).await.fails(500, "InternalError");
    direct.get(&a).await.fails(404, "NotFound");

    inject(Fault::lost_answer().times(1)).unwrap();
    faulty.get(&maps).await.ok();
    let lost = faulty.open("POST", &maps, ("content-type", "application/json"), named("a").to_string()).await;
    assert!(lost.is_err());
    let made = direct.get(&a).await.ok();

    inject(Fault::conflict().times(2)).unwrap();
    faulty.post(&maps, named("b")).await.ok();
    faulty.patch(&a, MERGE, json!({"data": {"k": "v"}})).await.fails(409, "Conflict");
    faulty.delete(&a).await.fails(409, "Conflict");
    assert_eq!(direct.get(&a).await.ok(), made);
    faulty.delete(&a).await.ok();

    assert!(matches!(inject(Fault::status(200)), Err(Error::Invalid(_))));
}

#[tokio::test]
async fn the_embedded_server_breaks_writes_itself() {
    let server = Server::embedded().await.unwrap();
    writes_break(&server, Http::new(server.config()), |fault| server.inject(fault)).await;
}

async fn a_relay_breaks_writes(server: &Server) {
    let relay = server.relay().await.unwrap();
    writes_break(server, Http::new(relay.config()), |fault| relay.inject(fault)).await;
}

async fn an_injected_conflict_reads_like_a_true_one(server: &Server) {
    let ((direct, maps), relay) = (scene(server).await, server.relay().await.unwrap());
    let (stale, a) = (direct.post(&maps, named("a")).await.ok(), format!("{maps}/a"));
    let fresh = direct.patch(&a, MERGE, json!({"data": {"k": "v"}})).await.ok();
    relay.inject(Fault::conflict()).unwrap();

    let injected = Http::new(relay.config()).send("PUT", &a, &fresh).await.fails(409, "Conflict");
    let true_one = direct.send("PUT", &a, &stale).await.fails(409, "Conflict");
    for field in ["/message", "/details/name", "/details/kind"] {
        assert_eq!(injected.pointer(field), true_one.pointer(field));
    }
}

async fn a_relay_logs_only_its_own_clients(server: &Server) {
    let relay = server.relay().await.unwrap();
    let ((direct, maps), relayed) = (scene(server).await, Http::new(relay.config()));
    let a = relayed.post(&maps, named("a")).await.ok();
    direct.post(&maps, named("b")).await.ok();
    relayed.watch_from(&maps, &a).await.expect("ADDED", "b").await;

    let log = relay.requests();
    assert_eq!((log[0].verb(), log[0].resource()), (Verb::Create, Some("configmaps")));
    // A real server may ask for the watch again, while its cache fills.
    assert!(log[1..].iter().all(|request| request.verb() == Verb::Watch));
    assert_eq!(log[1].query("resourceVersion"), Some(version(&a)));

    if let Ok(nobody) = server.nobody() {
        let mut config = relay.config();
        config.auth_info = nobody;
        Http::new(config).get(&maps).await.fails(403, "Forbidden");
    }
}

async fn a_relay_breaks_reads(server: &Server) {
    let relay = server.relay().await.unwrap();
    let ((direct, maps), relayed) = (scene(server).await, Http::new(relay.config()));
    let a = direct.post(&maps, named("a")).await.ok();
    direct.post(&maps, named("b")).await.ok();

    relay.inject(Fault::expired()).unwrap();
    relayed.watch_from(&maps, &a).await.expect_error(410).await;
    let page = relayed.get(&format!("{maps}?limit=1")).await.ok();
    relayed.get(&format!("{maps}?limit=1&continue={}", token(&page))).await.fails(410, "Expired");
    relay.clear_faults();

    relay.inject(Fault::lag(Duration::from_secs(3600)).times(1)).unwrap();
    relayed.watch_from(&maps, &a).await.expect_silence().await;
    relay.inject(Fault::lag(Duration::from_millis(10)).times(1)).unwrap();
    relayed.watch_from(&maps, &a).await.expect("ADDED", "b").await;

    relay.inject(Fault::stall()).unwrap();
    let path = format!("{maps}/a");
    let mut stalled = std::pin::pin!(relayed.get(&path));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut stalled).await.is_err());
    relay.clear_faults();
    assert_eq!(name(&stalled.await.ok()), "a");
}
