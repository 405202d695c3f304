//! The way to the server breaks, or is crowded.

use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_informer::{Cluster, ErrorKind, State};
use tokio::time::timeout;

use crate::scene::{Scene, on_both_servers};

on_both_servers!(a_cut_inside_an_event_or_a_list_loses_nothing, three_hundred_informers_all_sync_and_follow);

async fn a_cut_inside_an_event_or_a_list_loses_nothing(real: bool) {
    let scene = Scene::new(real).await;
    let witness = scene.witness().await;
    scene.proxy.cut_after(50_000);
    scene.set("still", &"x".repeat(200_000)).await;
    scene.disturb().await;
    witness.mends("a cut inside an event").await;
    assert!(!witness.was_tombstone("doomed"));
    assert_eq!(witness.relists(), 0);

    let connections = scene.proxy.connections();
    scene.proxy.cut_after(50_000);
    witness.relist();
    witness.until("relisted", |status| status.relists() == 1).await;
    witness.mends("a cut inside a list").await;
    assert!(scene.proxy.connections() > connections, "the cut happened");
}

async fn three_hundred_informers_all_sync_and_follow(real: bool) {
    let scene = Scene::new(real).await;
    let (cluster, start) = (scene.cluster(), Instant::now());
    // Each has a selector of its own, so that no two share a watch.
    let informer =
        |number| cluster.informer::<ConfigMap>().namespace("default").labels(format!("!n{number}")).start();
    let informers: Vec<_> = (0..300).map(informer).collect();
    let all_see = async |name: &str| {
        let key = format!("default/{name}");
        let seen = informers.iter().map(async |informer| {
            while informer.get(key.as_str()).is_none() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        timeout(Duration::from_secs(150), join_all(seen)).await.expect("every informer follows");
    };
    all_see("still").await;
    let first = scene.proxy.connections();
    println!("300 informers: synced in {:.1?} over {first} connections", start.elapsed());
    let through_the_same_connections = Api::<ConfigMap>::default_namespaced(cluster.client());
    timeout(Duration::from_secs(60), through_the_same_connections.get("still")).await.unwrap().unwrap();

    scene.proxy.drop_connections().await.unwrap();
    scene.disturb().await;
    all_see("fresh").await;
    println!("300 informers: {} more connections after a drop", scene.proxy.connections() - first);
    // Over HTTP/2 ten would do. The rest is room for the retries of a busy machine.
    assert!(!real || scene.proxy.connections() < 100, "{} connections", scene.proxy.connections());
    assert!(informers.iter().all(|informer| informer.get("default/doomed").is_none() && informer.len() == 4));
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_silent_connection_is_noticed_and_replaced() {
    let scene = Scene::new(true).await;
    let pinged = scene.witness().await;
    let own_client = scene.witness_on(&Cluster::from_client(scene.proxy.client())).await;
    scene.proxy.silence_connections();
    let start = Instant::now();
    scene.disturb().await;
    let ((), ()) = tokio::join!(
        async {
            pinged.converges().await;
            println!(
                "a silent HTTP/2 connection: replaced after {:.1?}; {:?}",
                start.elapsed(),
                pinged.conditions()
            );
        },
        async {
            own_client.converges().await;
            println!(
                "a silent kube::Client: replaced after {:.1?}; {:?}",
                start.elapsed(),
                own_client.conditions()
            );
        },
    );
    assert!(pinged.conditions().iter().any(|(state, _)| *state == State::Stale));
    for witness in [pinged, own_client] {
        assert!(!witness.was_tombstone("doomed"));
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_frozen_server_is_reported_until_it_thaws() {
    let scene = Scene::new(true).await;
    let witness = scene.witness().await;
    scene.server.freeze().unwrap();
    let noticed = witness.until("stale", |status| status.state() == State::Stale).await;
    println!("a frozen server: stale after {noticed:.1?}: {:#}", witness.informer.status());
    assert!(!format!("{:#}", witness.informer.status()).contains("broken pipe"), "nothing broke");
    witness.reports(State::Stale, ErrorKind::Unreachable).await;
    assert!(
        witness.conditions().iter().all(|(state, _)| *state == State::Stale),
        "{:?}",
        witness.conditions()
    );
    scene.server.thaw().unwrap();
    scene.disturb().await;
    witness.mends("a frozen server").await;
    assert!(!witness.was_tombstone("doomed"));
}
