//! An unreadable primary cannot be finalized, so somebody has to hear of it.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Controller, Source};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::support::{Journal, World, until, value};
use crate::warnings::Warnings;

async fn is_logged_and_counted(from_the_start: bool, source: fn(Source<ConfigMap>) -> Source<ConfigMap>) {
    let (warnings, recorder) = (Warnings::capture(), PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let count = |name: &str| {
        let (text, start) = (recorder.handle().render(), format!(r#"{name}{{controller="configmap"}} "#));
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse::<u32>().ok()).unwrap_or(0)
    };
    let world = World::new().await;
    world.create("a", if from_the_start { "bad" } else { "1" }).await;
    let maps = world.cluster.informer::<ConfigMap>().transform(|map| assert_ne!(value(map), "bad")).start();
    let journal = Journal::of(Controller::new(source(Source::new(&maps))));
    if !from_the_start {
        journal.expect(&["a=1"]).await;
        assert_eq!(count("kube_informer_unreadable_total"), 0);
        world.set("a", "bad").await;
    }

    warnings.expect("cannot reconcile default/a: it is unreadable").await;
    for name in ["kube_informer_unreadable_total", "controller_runtime_reconcile_errors_total"] {
        until(async || count(name) > 0).await;
    }
    world.set("a", "mended").await;
    journal.expect(&["a=mended"]).await;
}

#[tokio::test]
async fn a_primary_that_never_was_readable_is_logged_and_counted() {
    is_logged_and_counted(true, |source| source).await;
}

#[tokio::test]
async fn a_primary_that_turns_unreadable_is_logged_and_counted() {
    is_logged_and_counted(false, |source| source).await;
}

#[tokio::test]
async fn a_filter_does_not_hide_that_a_primary_has_turned_unreadable() {
    is_logged_and_counted(false, |source| source.filter(|_, new| value(new) == "mended")).await;
}
