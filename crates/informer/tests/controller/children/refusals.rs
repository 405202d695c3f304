//! What follows an apply that is refused: the error's words, the log, the metrics and the next try.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::DynamicObject;
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Action, Controller, Informer, WorkQueue};
use kube_informer_testkit::Fault;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};

use super::{widget_crd, widgets};
use crate::support::{Journal, World, patch, until};
use crate::warnings::Warnings;

on_both_servers!(
    a_hidden_object_is_soon_found_adopted_and_warned_of_once,
    an_owner_that_is_being_deleted_is_no_failure,
    a_crd_that_is_being_deleted_is_no_failure,
    a_missing_namespace_is_told_once_and_not_taken_for_a_missing_kind,
);

const WARNING: &str = "cannot reconcile";

/// Each ConfigMap in `default` has one child. It notes `Ok` or the kind of the error, and then all that `anyhow` tells of that.
fn operator<T: Resource + Send + Sync + 'static>(
    world: &World,
    children: Informer<T>,
    metadata: Value,
) -> (Journal, Journal) {
    let journals = (Journal::default(), Journal::default());
    let owners = world.cluster.informer::<ConfigMap>().namespace("default").start();
    let longer_than_any_test = Duration::from_secs(300);
    let queue = WorkQueue::builder().backoff(longer_than_any_test, longer_than_any_test);
    tokio::spawn(Controller::new(&owners).queue(queue).run_with(
        (children, metadata, journals.clone()),
        async |_: Arc<ConfigMap>, ctx, (children, metadata, (kinds, texts))| {
            let result = ctx.apply(&children, json!({ "metadata": metadata })).await;
            kinds.note(result.as_ref().map_or_else(|error| format!("{:?}", error.kind()), |_| "Ok".into()));
            let result = result.map(|_| Action::done()).map_err(anyhow::Error::from);
            if let Err(error) = &result {
                let text = format!("{error:#}");
                texts.note(format!(
                    "{} times, {} sources",
                    text.matches("not found").count(),
                    error.chain().count() - 1
                ));
            }
            result
        },
    ));
    journals
}

async fn optional_widgets(world: &World) -> Informer<DynamicObject> {
    world.server.install_crd(&serde_json::from_value(widget_crd()).unwrap()).await.unwrap();
    world.cluster.informer_with::<DynamicObject>(widgets()).optional().start()
}

async fn a_hidden_object_is_soon_found_adopted_and_warned_of_once(world: World) {
    let (warnings, owner) = (Warnings::capture(), world.create("app", "1").await);
    world.secret("db", "1").await;
    let secrets = world.cluster.informer::<Secret>().labels("team=ads").start();
    let (journal, _) = operator(&world, secrets, json!({ "name": "db", "labels": { "team": "ads" } }));
    journal.up_to("Conflict").await;
    world.set("app", "2").await;
    journal.up_to("Conflict").await;
    patch(&world.secrets, "db", json!({ "labels": { "kube-informer/owner": owner.uid() } })).await;
    journal.up_to("Ok").await;
    assert_eq!(warnings.count(WARNING), 1);
}

async fn an_owner_that_is_being_deleted_is_no_failure(world: World) {
    let (warnings, recorder) = (Warnings::capture(), PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    world.create("app", "1").await;
    patch(&world.maps, "app", json!({ "finalizers": ["example.com/hold"] })).await;
    world.delete("app").await;
    let (journal, _) = operator(&world, world.informers().1, json!({ "name": "db" }));
    journal.up_to("Terminating").await;
    let has = |line: &str| recorder.handle().render().contains(line);
    until(async || !has(r#"result="requeue_after"} 0"#) || !has(r#"result="error"} 0"#)).await;
    assert!(has(r#"reconcile_errors_total{controller="configmap"} 0"#));
    assert_eq!(warnings.count(WARNING), 0);
}

async fn a_crd_that_is_being_deleted_is_no_failure(world: World) {
    let (warnings, informer) = (Warnings::capture(), optional_widgets(&world).await);
    let api = Api::<DynamicObject>::default_namespaced_with(world.server.client(), &widgets());
    let mut held = DynamicObject::new("held", &widgets());
    held.finalizers_mut().push("example.com/hold".into());
    api.create(&Default::default(), &held).await.unwrap();
    let crds = Api::<CustomResourceDefinition>::all(world.server.client());
    crds.delete("widgets.example.com", &Default::default()).await.unwrap();
    let dry_run = kube::api::PostParams { dry_run: true, field_manager: None };
    until(async || api.create(&dry_run, &DynamicObject::new("x", &widgets())).await.is_err()).await;
    world.create("app", "1").await;
    let (journal, _) = operator(&world, informer.clone(), json!({ "name": "w" }));
    journal.up_to("Terminating").await;

    patch(&api, "held", json!({ "finalizers": null })).await;
    until(async || !informer.is_served()).await;
    for round in ["2", "3"] {
        world.set("app", round).await;
        journal.up_to("NotFound").await;
    }
    assert_eq!(warnings.count(WARNING), 0);
}

#[tokio::test]
async fn a_404_that_the_informer_has_not_met_yet_is_no_failure() {
    let (world, warnings) = (World::new().await, Warnings::capture());
    let informer = optional_widgets(&world).await;
    world.create("app", "1").await;
    world.server.inject(Fault::status(404).resource("widgets").writes().times(1)).unwrap();
    let (journal, _) = operator(&world, informer, json!({ "name": "w" }));
    journal.up_to("NotFound").await;
    world.set("app", "2").await;
    journal.up_to("Ok").await;
    assert_eq!(warnings.count(WARNING), 0);
}

async fn a_missing_namespace_is_told_once_and_not_taken_for_a_missing_kind(world: World) {
    let (warnings, informer) = (Warnings::capture(), optional_widgets(&world).await);
    world.create("app", "1").await;
    let (_, texts) = operator(&world, informer, json!({ "namespace": "nowhere", "name": "w" }));
    texts.expect(&["1 times, 1 sources"]).await;
    warnings.expect(r#"namespaces "nowhere" not found"#).await;
}
