//! The metrics.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer_testkit::{Fault, Server, Verb};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::support::{Maps, cluster, soon, until};

#[tokio::test]
async fn metrics_follow_the_informer_and_leave_with_it() {
    let recorder = PrometheusBuilder::new().build_recorder();
    // The test's runtime has one thread, so a recorder for this thread sees its informer and no other.
    let _installed = metrics::set_default_local_recorder(&recorder);
    let value = |name: &str, label: &str| {
        let text = recorder.handle().render();
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("kube_informer_{name}{{")) && line.contains(label))?;
        line.rsplit(' ').next()?.parse::<u32>().ok()
    };
    let server = Server::embedded().await.unwrap();
    let maps = Maps::in_new_namespace(&server, "lab").await;
    let informer = cluster(&server)
        .informer::<ConfigMap>()
        .transform(|map| assert!(map.metadata.name != Some("bad".into())))
        .start();
    let unread = informer.subscribe();
    soon(informer.synced()).await.unwrap();
    for name in ["a", "b", "bad"] {
        maps.create(name, "1").await;
    }
    until(|| value("events_total", r#"type="added""#) == Some(3)).await;
    until(|| {
        (value("objects", r#"resource="configmaps""#), value("subscriber_backlog", file!()))
            == (Some(2), Some(2))
    })
    .await;
    assert_eq!(value("set_aside_objects", ""), Some(1));

    server.inject(Fault::status(500).verbs([Verb::List, Verb::Watch])).unwrap();
    server.close_watches().unwrap();
    until(|| value("stale_seconds", "") >= Some(1) && value("errors_total", r#"kind="server""#) >= Some(1))
        .await;
    server.clear_faults();
    until(|| value("stale_seconds", "") == Some(0)).await;
    informer.relist();
    until(|| value("relists_total", r#"cause="requested""#) == Some(1)).await;

    drop((informer, unread));
    until(|| {
        ["objects", "subscriber_backlog", "set_aside_objects"].map(|name| value(name, "")) == [Some(0); 3]
    })
    .await;
}
