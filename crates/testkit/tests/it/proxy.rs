use std::time::{Duration, Instant};

use kube_informer_testkit::{Proxy, Server};
use serde_json::json;

use crate::support::*;

on_both_servers!(
    a_drop_cuts_open_connections_only,
    a_refusal_lasts_until_healed,
    a_stall_loses_nothing,
    silenced_connections_stay_silent_while_new_ones_work,
    a_cut_falls_inside_an_event_once,
    a_lag_delays_in_order,
    only_a_real_server_has_a_user_without_rights,
);

/// The test's own direct connection, and a watch through a proxy.
async fn watched(server: &Server) -> (Http, String, Proxy, Watch) {
    let (http, maps) = scene(server).await;
    let proxy = server.proxy().await.unwrap();
    let watch = Http::new(proxy.config()).watch_from(&maps, &http.get(&maps).await.ok()).await;
    (http, maps, proxy, watch)
}

async fn a_drop_cuts_open_connections_only(server: &Server) {
    let (_, _, proxy, mut watch) = watched(server).await;
    let before = proxy.connections();
    proxy.drop_connections().await.unwrap();
    assert!(watch.try_next().await.is_err());
    proxy.client().apiserver_version().await.unwrap();
    assert_eq!(proxy.connections(), before + 1);
}

async fn a_refusal_lasts_until_healed(server: &Server) {
    let (_, _, proxy, mut watch) = watched(server).await;
    proxy.refuse().await.unwrap();
    assert!(watch.try_next().await.is_err());
    assert!(proxy.client().apiserver_version().await.is_err());
    proxy.heal().await.unwrap();
    proxy.client().apiserver_version().await.unwrap();
}

async fn a_stall_loses_nothing(server: &Server) {
    let (http, maps, proxy, mut watch) = watched(server).await;
    proxy.stall();
    http.post(&maps, named("a")).await.ok();
    let client = proxy.client();
    let request = tokio::spawn(async move { client.apiserver_version().await });
    watch.expect_silence().await;
    assert!(!request.is_finished());
    proxy.heal().await.unwrap();
    watch.expect("ADDED", "a").await;
    request.await.unwrap().unwrap();
}

async fn silenced_connections_stay_silent_while_new_ones_work(server: &Server) {
    let (_, maps, proxy, mut watch) = watched(server).await;
    proxy.silence_connections();
    Http::new(proxy.config()).post(&maps, named("a")).await.ok();
    proxy.heal().await.unwrap();
    watch.expect_silence().await;
}

async fn a_cut_falls_inside_an_event_once(server: &Server) {
    let (http, maps, proxy, mut watch) = watched(server).await;
    proxy.cut_after(20_000);
    http.post(&maps, named("small")).await.ok();
    watch.expect("ADDED", "small").await;
    http.post(&maps, json!({"metadata": {"name": "large"}, "data": {"k": "x".repeat(50_000)}})).await.ok();
    assert!(watch.try_next().await.is_err());
    assert_eq!(names(&Http::new(proxy.config()).get(&maps).await.ok()), ["large", "small"]);
}

async fn a_lag_delays_in_order(server: &Server) {
    let (http, maps, proxy, mut watch) = watched(server).await;
    let (lag, start) = (Duration::from_millis(500), Instant::now());
    proxy.lag(lag);
    http.post(&maps, named("a")).await.ok();
    http.post(&maps, named("b")).await.ok();
    watch.expect("ADDED", "a").await;
    assert!(start.elapsed() >= lag);
    watch.expect("ADDED", "b").await;
}

async fn only_a_real_server_has_a_user_without_rights(server: &Server) {
    assert_eq!(server.nobody().is_ok(), server.is_real());
    assert_eq!(server.requests().is_err(), server.is_real());
    if let Ok(nobody) = server.nobody() {
        let proxy = server.proxy().await.unwrap();
        let mut config = proxy.config();
        config.auth_info = nobody;
        Http::new(config).get("/api/v1/configmaps").await.fails(403, "Forbidden");
    }
}
