//! A controller of the commonest shape: it applies a Deployment and a Service, and reports their readiness.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, Config, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Controller, LeaderElection};
use kube_informer_testkit::mark_ready;
use serde_json::json;

use crate::app::{App, apps, set_note, sweep, upgrade};

async fn reconcile(client: Client, app: &App) -> kube::Result<()> {
    let (params, labels) = (PatchParams::apply("controller").force(), json!({"app": app.name_any()}));
    let metadata = json!({"name": app.name_any(), "ownerReferences": [app.controller_owner_ref(&())]});
    let containers = json!([{"name": "main", "image": format!("web:{}", app.spec.version)}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let wanted = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
    let deployment = deployments(&client).patch(&app.name_any(), &params, &Patch::Apply(wanted)).await?;

    let spec = json!({"type": "NodePort", "selector": labels, "ports": [{"port": 80}]});
    let wanted = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    Api::<Service>::default_namespaced(client.clone())
        .patch(&app.name_any(), &params, &Patch::Apply(wanted))
        .await?;

    let ready =
        deployment.status.is_some_and(|status| status.observed_generation == deployment.metadata.generation);
    set_note(&client, app, if ready { "ready" } else { "rolling out" }).await.map(drop)
}

async fn controller(config: Config) -> Result<(), kube_informer::Error> {
    let cluster = Cluster::from_config(config)?;
    Controller::new(&cluster.informer::<App>().start())
        .owns(&cluster.informer::<Deployment>().start())
        .owns(&cluster.informer::<Service>().start())
        .leader_election(&LeaderElection::new(&cluster, "controller"))
        .run(async move |_, ctx| {
            let Some(app) = ctx.object().filter(|app| app.metadata.deletion_timestamp.is_none()) else {
                return Ok(Action::done());
            };
            reconcile(cluster.client(), &app).await?;
            Ok(Action::requeue_after(Duration::from_secs(30)))
        })
        .await
}

fn deployments(client: &Client) -> Api<Deployment> {
    Api::default_namespaced(client.clone())
}

#[tokio::test]
async fn a_controller_that_applies_and_resyncs_passes() {
    let report = sweep(controller)
        // A real server is used again, so this fails there unless each run is undone.
        .setup(async |client| {
            let namespace: Namespace =
                serde_json::from_value(json!({"metadata": {"name": "extra"}})).unwrap();
            Api::all(client).create(&Default::default(), &namespace).await
        })
        .step(async |client| mark_ready(&deployments(&client), "web").await)
        .step(async |client| {
            assert_eq!(apps(&client).get("web").await?.note(), "ready");
            upgrade(client).await
        })
        .step(async |client| apps(&client).delete("web", &DeleteParams::foreground()).await)
        .step(async |client| {
            assert!(deployments(&client).get_opt("web").await?.is_none());
            apps(&client).get_opt("web").await.map(|app| assert!(app.is_none()))
        })
        .quiet_for(Duration::from_secs(60))
        .run()
        .await
        .unwrap();
    assert_eq!((report.not_reached(), report.notes()), (&[][..], &[][..]));
    let count = |kind| report.passed().iter().filter(|case| case.split('-').next() == Some(kind)).count();
    // Six writes change something, four steps write, and there are two children.
    assert_eq!(
        ["crash", "lost", "refused", "down", "restart", "delete", "edit", "twin"].map(count),
        [6, 6, 6, 4, 4, 2, 2, 1]
    );
}
