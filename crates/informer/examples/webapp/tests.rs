use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use kube_informer::Cluster;
use kube_informer_testkit::{ReconcileTest, Sweep, mark_ready};
use serde_json::json;

use crate::types::{WebApp, WebAppSpec};
use crate::{Children, manager, reconcile};

#[tokio::test]
async fn a_webapp_gets_its_finalizer_then_its_children_and_then_no_more_writes() -> anyhow::Result<()> {
    let test = ReconcileTest::start([WebApp::crd()]).await?;
    let spec = WebAppSpec { image: "nginx".into(), replicas: 2, secret_name: Some("db".into()) };
    test.apply(&WebApp::new("web", spec)).await?;
    let cluster = test.cluster();
    let children = Children { deployments: cluster.informer().start(), services: cluster.informer().start() };
    let call = || test.run_with("default/web", children.clone(), reconcile);

    assert_eq!(call().await?.writes, ["patch webapps default/web"]);
    let second = call().await?;
    let made =
        ["apply deployments default/web", "apply services default/web", "patch webapps/status default/web"];
    assert_eq!(second.writes, made);
    assert_eq!(second.events, ["Warning SecretMissing: there is no Secret db"]);
    assert!(call().await?.writes.is_empty());

    test.delete::<WebApp>("default/web").await?;
    assert_eq!(call().await?.events, ["Normal Deleted: the WebApp is cleaned up"]);
    assert!(test.get::<WebApp>("default/web").await?.is_none());
    Ok(())
}

async fn create_app(client: Client) -> kube::Result<WebApp> {
    let spec = WebAppSpec { image: "nginx".into(), replicas: 2, secret_name: Some("db".into()) };
    Api::default_namespaced(client).create(&Default::default(), &WebApp::new("web", spec)).await
}

async fn set_password(client: Client, base64: &str) -> kube::Result<Secret> {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "db" }, "data": { "password": base64 } });
    Api::default_namespaced(client).patch("db", &PatchParams::apply("test"), &Patch::Apply(secret)).await
}

/// The Ready condition has this reason, and the Pods are made for the Secret as it is now.
async fn expect(client: Client, reason: &str) -> anyhow::Result<()> {
    let app = Api::<WebApp>::default_namespaced(client.clone()).get("web").await?;
    assert_eq!(app.status.unwrap().conditions[0].reason, reason);
    let deployment = json!(Api::<Deployment>::default_namespaced(client.clone()).get("web").await?);
    let secret = Api::<Secret>::default_namespaced(client.clone()).get_opt("db").await?;
    let version = secret.and_then(|secret| secret.resource_version()).unwrap_or("missing".into());
    let annotations = &deployment["spec"]["template"]["metadata"]["annotations"];
    assert_eq!(*annotations, json!({ "example.com/secret-version": version }));
    Api::<Service>::default_namespaced(client).get("web").await?;
    Ok(())
}

#[tokio::test]
async fn a_webapp_survives_a_sweep() -> anyhow::Result<()> {
    let never = std::future::pending::<()>;
    Sweep::new(async move |config| manager(Cluster::from_config(config)?).shutdown_on(never()).run().await)
        .crd(WebApp::crd())
        // It asks for no requeue, so rest is quick to tell.
        .quiet_for(std::time::Duration::from_secs(30))
        .step(create_app)
        .step(async |client| expect(client, "SecretMissing").await)
        .step(async |client| set_password(client, "b25l").await)
        .step(async |client| mark_ready(&Api::<Deployment>::default_namespaced(client), "web").await)
        .step(async |client| expect(client, "Available").await)
        .step(async |client| set_password(client, "dHdv").await)
        .step(async |client| expect(client, "RollingOut").await)
        .step(async |client| {
            Api::<WebApp>::default_namespaced(client).delete("web", &Default::default()).await
        })
        .step(async |client| {
            assert!(Api::<Deployment>::default_namespaced(client).get_opt("web").await?.is_none());
            anyhow::Ok(())
        })
        .run()
        .await?;
    Ok(())
}
