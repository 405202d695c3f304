//! Kinds whose CRDs come and go.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{DynamicObject, Patch};
use kube_informer::{Action, Cluster, Controller, Error, Informer, Manager};
use kube_informer_testkit::Fault;
use serde_json::json;

use crate::children::{widget_crd, widgets};
use crate::support::{Journal, World, free_address, page, until};

on_both_servers!(a_crd_may_come_change_its_versions_and_go);

/// It notes whether Widgets are served, once it has applied one if they are. Gives the address of its probes.
fn operator(cluster: &Cluster, journal: &Journal) -> (String, Informer<DynamicObject>) {
    let informer = || cluster.informer_with::<DynamicObject>(widgets()).optional().start();
    let controller =
        Controller::new(&cluster.informer::<ConfigMap>().namespace("default").start()).owns(&informer());
    let runner = controller.run_with(
        (informer(), journal.clone()),
        async |_: Arc<ConfigMap>, ctx, (widgets, journal)| {
            let is_served = ctx.is_served(&widgets);
            let work = async {
                if is_served {
                    ctx.apply(&widgets, json!({ "metadata": { "name": "w" } })).await?;
                }
                ctx.prune(&widgets).await?;
                ctx.get(&widgets, "default/w").await
            };
            let result = work.await;
            journal.note(format!("{is_served} {:?}", result.as_ref().map(drop).map_err(Error::kind)));
            result.map(|_| Action::done())
        },
    );
    let address = free_address();
    tokio::spawn(
        Manager::new(cluster).serve(&address).shutdown_on(std::future::pending::<()>()).add(runner).run(),
    );
    (address, informer())
}

/// opentelemetry-operator#2810 and tigera/operator#2650: a missing CRD crashed one, and the other needed a restart to see it come.
async fn a_crd_may_come_change_its_versions_and_go(world: World) {
    let journal = Journal::default();
    world.create("app", "1").await;
    let (address, informer) = operator(&world.cluster, &journal);
    journal.expect(&["false Ok(())"]).await;
    until(async || page(&address, "/readyz").await.0 == 200).await;

    world.server.install_crd(&serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
    journal.up_to("true Ok(())").await;
    until(async || informer.len() == 1).await;

    let crds = Api::<CustomResourceDefinition>::all(world.server.client());
    for serves_v1 in [false, true] {
        let (mut v1, mut v2) =
            (widget_crd()["spec"]["versions"][0].clone(), widget_crd()["spec"]["versions"][0].clone());
        (v1["served"], v2["name"], v2["storage"]) = (json!(serves_v1), json!("v2"), json!(false));
        crds.patch(
            "widgets.example.com",
            &Default::default(),
            &Patch::Merge(json!({ "spec": { "versions": [v1, v2] } })),
        )
        .await
        .unwrap();
        journal.up_to(&format!("{serves_v1} Ok(())")).await;
        until(async || informer.len() == usize::from(serves_v1)).await;
        assert_eq!(page(&address, "/readyz").await.0, 200);
    }

    crds.delete("widgets.example.com", &Default::default()).await.unwrap();
    journal.up_to("false Ok(())").await;
    assert!(informer.is_empty() && informer.status().is_live());
}

#[tokio::test]
async fn a_kind_that_fails_is_not_taken_for_missing_and_blocks_neither_the_start_nor_readiness() {
    for (code, is_installed, entry) in
        [(403, false, "false Ok(())"), (403, true, "true Err(Forbidden)"), (422, true, "true Err(Invalid)")]
    {
        let (world, journal) = (World::new().await, Journal::default());
        world.create("app", "1").await;
        if is_installed {
            world.server.install_crd(&serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
        }
        world.server.inject(Fault::status(code).resource("widgets")).unwrap();
        let (address, _informer) = operator(&world.cluster, &journal);
        journal.expect(&[entry]).await;
        until(async || page(&address, "/readyz").await.0 == 200).await;
        if !is_installed {
            let crds = Api::<CustomResourceDefinition>::all(world.server.client());
            crds.create(&Default::default(), &serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
            journal.up_to("true Err(Forbidden)").await;
        }
    }
}

#[tokio::test]
async fn an_object_whose_version_is_no_longer_served_is_not_reconciled_as_gone() {
    let world = World::new().await;
    world.server.install_crd(&serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
    let api = Api::<DynamicObject>::default_namespaced_with(world.server.client(), &widgets());
    api.create(&Default::default(), &DynamicObject::new("w", &widgets())).await.unwrap();
    let informer = world.cluster.informer_with::<DynamicObject>(widgets()).optional().start();
    let journal = Journal::of(Controller::new(&informer));
    journal.expect(&["w="]).await;
    world.server.inject(Fault::status(404).resource("widgets")).unwrap();
    world.server.close_watches().unwrap();
    until(async || !informer.is_served()).await;
    journal.expect_silence().await;
    world.server.clear_faults();
    journal.expect(&["w="]).await;
}
