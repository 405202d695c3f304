use std::process::Command;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::events::v1::Event;
use kube::api::{Patch, PostParams};
use kube::config::AuthInfo;
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use kube_informer::Cluster;
use kube_informer_testkit::{Fault, Server, Sweep, Verb};
use serde_json::json;
use tokio::sync::oneshot;

use crate::pool::{self, DIRECTORY, Pool, PoolSpec};

async fn eventually(what: &str, holds: impl AsyncFn() -> kube::Result<bool>) {
    let wait = async {
        while !holds().await.unwrap() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.unwrap_or_else(|_| panic!("never: {what}"));
}

/// Makes a Pool, takes a Pod from it, shrinks it, deletes it, and stops the operator.
async fn live_one_life(server: &Server, operator: kube::Config) -> anyhow::Result<()> {
    let _ = tracing_subscriber::fmt().with_test_writer().try_init();
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(pool::manager(Cluster::from_config(operator)?).shutdown_on(stopped).run());
    let pools = Api::<Pool>::default_namespaced(server.client());
    let pods = Api::<Pod>::default_namespaced(server.client());
    let maps = Api::<ConfigMap>::default_namespaced(server.client());
    let entry =
        async || Ok::<_, kube::Error>(maps.get(DIRECTORY).await?.data.unwrap_or_default().remove("web"));
    let has_size = async |size: u32| {
        let pool = pools.get("web").await?;
        let is_current = |ready: &pool::Condition| ready.observed_generation == pool.metadata.generation;
        Ok(pool.status.iter().flat_map(|status| &status.conditions).any(is_current)
            && pods.list(&Default::default()).await?.items.len() == size as usize
            && entry().await? == Some(size.to_string()))
    };

    pools
        .create(&PostParams::default(), &Pool::new("web", PoolSpec { size: 3, image: "nginx".into() }))
        .await?;
    eventually("three Pods", async || has_size(3).await).await;

    let victim = pods.list(&Default::default()).await?.items[0].name_any();
    pods.delete(&victim, &Default::default()).await?;
    eventually("a replacement", async || Ok(pods.get_opt(&victim).await?.is_none() && has_size(3).await?))
        .await;

    pools.patch("web", &Default::default(), &Patch::Merge(json!({ "spec": { "size": 1 } }))).await?;
    eventually("one Pod", async || has_size(1).await).await;
    let events = Api::<Event>::default_namespaced(server.client());
    let is_first = |event: &Event| event.note.as_deref() == Some("from 0 to 3 Pods");
    eventually("an Event", async || Ok(events.list(&Default::default()).await?.iter().any(is_first))).await;

    pools.delete("web", &Default::default()).await?;
    eventually("the finalizer's removal", async || Ok(pools.get_opt("web").await?.is_none())).await;
    assert_eq!(entry().await?, None);

    drop(stop);
    running.await??;
    let lease = Api::<Lease>::default_namespaced(server.client()).get("pool-operator").await?;
    assert_eq!(lease.spec.and_then(|spec| spec.holder_identity), None);
    Ok(())
}

#[tokio::test]
async fn a_pool_makes_no_pod_too_many_although_its_watch_lags() -> anyhow::Result<()> {
    let server = Server::embedded().await?;
    server.install_crd(&Pool::crd()).await?;
    let directory = serde_json::from_value(json!({ "metadata": { "name": DIRECTORY } }))?;
    Api::<ConfigMap>::default_namespaced(server.client()).create(&PostParams::default(), &directory).await?;
    server.inject(Fault::lag(Duration::from_millis(500)).resource("pods"))?;

    live_one_life(&server, server.config()).await?;
    let requests = server.requests()?;
    let of_pods = |verb| requests.iter().filter(|r| r.verb() == verb && r.resource() == Some("pods")).count();
    // Three Pods and a replacement. One delete is the test's.
    assert_eq!((of_pods(Verb::Create), of_pods(Verb::Delete)), (4, 3));
    Ok(())
}

async fn no_pod_too_many(client: Client) -> anyhow::Result<()> {
    let pods = Api::<Pod>::default_namespaced(client).list_metadata(&Default::default()).await?.items.len();
    anyhow::ensure!(pods <= 3, "there are {pods} Pods");
    Ok(())
}

async fn no_entry_outlives_its_pool(client: Client) -> anyhow::Result<()> {
    let directory = Api::<ConfigMap>::default_namespaced(client.clone()).get(DIRECTORY).await?;
    for name in directory.data.unwrap_or_default().keys() {
        let pool = Api::<Pool>::default_namespaced(client.clone()).get_opt(name).await?;
        anyhow::ensure!(pool.is_some(), "the directory lists {name}, which is gone");
    }
    Ok(())
}

#[tokio::test]
async fn a_pool_survives_a_sweep() -> anyhow::Result<()> {
    let directory: ConfigMap = serde_json::from_value(json!({ "metadata": { "name": DIRECTORY } }))?;
    let pool = Pool::new("web", PoolSpec { size: 3, image: "nginx".into() });
    let shrink = Patch::Merge(json!({ "spec": { "size": 1 } }));
    let (pools, pods) = (Api::<Pool>::default_namespaced, Api::<Pod>::default_namespaced);

    let never = std::future::pending::<()>;
    Sweep::new(async move |config| {
        pool::manager(Cluster::from_config(config)?).shutdown_on(never()).run().await
    })
    .crd(Pool::crd())
    .setup(async |client| Api::default_namespaced(client).create(&PostParams::default(), &directory).await)
    .step(async |client| pools(client).create(&PostParams::default(), &pool).await)
    .step(async |client| {
        let pods = pods(client);
        let victim = pods.list(&Default::default()).await?.items[0].name_any();
        pods.delete(&victim, &Default::default()).await
    })
    .step(async |client| pools(client).patch("web", &Default::default(), &shrink).await)
    .step(async |client| pools(client).delete("web", &Default::default()).await)
    // It sets no timers, and the default of 6 minutes would go on renewing its Lease.
    .quiet_for(Duration::from_secs(60))
    .invariant(no_pod_too_many)
    .invariant(no_entry_outlives_its_pool)
    .run()
    .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_rights_in_the_manifest_are_enough() -> anyhow::Result<()> {
    let server = Server::real().await?;
    server.install_crd(&Pool::crd()).await?;
    let kubectl = |arguments: &[&str]| {
        let output =
            Command::new("kubectl").arg("--kubeconfig").arg(server.kubeconfig()).args(arguments).output()?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    kubectl(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/operator/manifest.yaml")])?;

    let mut config = server.config();
    let token = kubectl(&["create", "token", "pool-operator"])?;
    config.auth_info = AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() };
    let forbidden = Api::<ConfigMap>::default_namespaced(config.clone().try_into()?).get(DIRECTORY).await;
    assert!(matches!(forbidden, Err(kube::Error::Api(status)) if status.code == 403));
    live_one_life(&server, config).await
}
