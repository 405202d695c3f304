//! Tests a small function against a lost race, a network outage and an expired watch.
//!
//! `cargo run -p kube-informer-testkit --example outage`, and with `KUBE_TESTKIT=real` for a real control plane.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{PostParams, WatchEvent, WatchParams},
};
use kube_informer_testkit::Server;

/// The code under test: adds one to a counter, and tries again when somebody else wrote first.
async fn increment(maps: &Api<ConfigMap>) -> kube::Result<u32> {
    loop {
        let mut counter = maps.get("counter").await?;
        let text = counter.data.get_or_insert_default().entry("count".into()).or_default();
        let count = text.parse().unwrap_or(0) + 1;
        *text = count.to_string();
        match maps.replace("counter", &PostParams::default(), &counter).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            outcome => return outcome.map(|_| count),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::start().await?;
    let proxy = server.proxy().await?;
    let direct: Api<ConfigMap> = Api::default_namespaced(server.client());
    let through_proxy: Api<ConfigMap> = Api::default_namespaced(proxy.client());
    let mut counter = ConfigMap::default();
    counter.metadata.name = Some("counter".into());
    let created = direct.create(&PostParams::default(), &counter).await?;

    let counts = futures::future::try_join_all((0..10).map(|_| increment(&through_proxy))).await?;
    assert_eq!(counts.into_iter().max(), Some(10));
    println!("ten racing writers lost no update");

    proxy.refuse().await?;
    assert!(increment(&through_proxy).await.is_err());
    proxy.heal().await?;
    assert_eq!(increment(&through_proxy).await?, 11);
    println!("an outage was an error, and then it was over");

    server.restart().await?;
    let version = created.resource_version().unwrap_or_default();
    let event = Box::pin(direct.watch(&WatchParams::default(), &version).await?).try_next().await?;
    assert!(matches!(event, Some(WatchEvent::Error(status)) if status.code == 410));
    println!("after a restart, a watch from resourceVersion {version} got 410");
    Ok(())
}
