//! Finalizers, conditions and Events.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Api, CustomResource, CustomResourceExt, ResourceExt};
use kube_informer::{Action, Controller, Phase, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{Journal, World, patch, until, value};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
struct AppSpec {
    size: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct AppStatus {
    #[serde(default)]
    #[schemars(schema_with = "any_objects")]
    conditions: Vec<Condition>,
}

fn any_objects(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": "array", "items": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } })
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Plain", namespaced, status = "PlainStatus")]
struct PlainSpec {}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct PlainStatus {
    phase: Option<String>,
}

async fn a_finalizer_comes_before_the_work_and_goes_after_the_cleanup(world: World) {
    let journal = Journal::default();
    world.create("a", "keep").await;
    world.create("shared", "1").await;
    patch(&world.maps, "shared", json!({ "finalizers": ["example.com/theirs"] })).await;
    let controller =
        Controller::new(Source::new(&world.informers().0).filter(|old, new| value(old) != value(new)));
    tokio::spawn(controller.run_with(journal.clone(), async |_: Arc<ConfigMap>, ctx, journal| {
        ctx.finalizer("example.com/ours", async |phase| {
            let (what, map) = match phase {
                Phase::Apply(map) => ("apply", map),
                Phase::Cleanup(map) => ("clean", map),
            };
            journal.note(format!("{what} {} {}", map.name_any(), map.finalizers().len()));
            kube::Result::<_>::Ok(if value(&*map) == "keep" {
                Action::requeue_after(Duration::from_secs(3600))
            } else {
                Action::done()
            })
        })
        .await
    }));
    journal.expect_only(&["apply a 1", "apply shared 2"]).await;
    world.delete("a").await;
    journal.expect_only(&["clean a 1"]).await;
    world.set("a", "go").await;
    journal.expect(&["clean a 1"]).await;
    until(async || world.maps.get_opt("a").await.unwrap().is_none()).await;
    world.delete("shared").await;
    journal.expect(&["clean shared 2"]).await;
    until(async || world.maps.get("shared").await.unwrap().finalizers() == ["example.com/theirs"]).await;
    journal.expect_silence().await;
}

async fn conditions_are_written_only_when_they_change(world: World) {
    world.server.install_crd(&App::crd()).await.unwrap();
    let (apps, journal) = (Api::<App>::default_namespaced(world.server.client()), Journal::default());
    apps.create(&Default::default(), &App::new("a", AppSpec { size: 1 })).await.unwrap();
    let controller = Controller::new(&world.cluster.informer::<App>().start());
    tokio::spawn(controller.run_with(journal.clone(), async |app: Arc<App>, ctx, journal| {
        let big = ctx.set_condition("Big", app.spec.size > 2, "Measured", "").await?;
        let known = ctx.set_condition("Known", None, "Unasked", "nobody has asked").await?;
        journal.note(format!("{big} {known}"));
        anyhow::Ok(Action::done())
    }));
    let after = async |size: i32| {
        let resize = kube::api::Patch::Merge(json!({ "spec": { "size": size } }));
        apps.patch("a", &Default::default(), &resize).await.unwrap();
        journal.expect(&["true true", "false false"]).await;
        // Times have whole seconds.
        tokio::time::sleep(Duration::from_secs(1)).await;
        <[Condition; 2]>::try_from(apps.get("a").await.unwrap().status.unwrap().conditions).unwrap()
    };
    let ([first, known], [second, _], [third, _]) = (after(1).await, after(2).await, after(3).await);
    assert_eq!([&first, &known, &third].map(|it| &*it.status), ["False", "Unknown", "True"]);
    assert_eq!([&first, &second, &third].map(|it| it.observed_generation), [1, 2, 3].map(Some));
    assert!(
        first.last_transition_time == second.last_transition_time
            && second.last_transition_time < third.last_transition_time
    );
}

async fn a_condition_that_is_pruned_is_an_error(world: World) {
    world.server.install_crd(&Plain::crd()).await.unwrap();
    let (plain, journal) = (Plain::new("a", PlainSpec {}), Journal::default());
    Api::default_namespaced(world.server.client()).create(&Default::default(), &plain).await.unwrap();
    let controller = Controller::new(&world.cluster.informer::<Plain>().start());
    tokio::spawn(controller.run_with(journal.clone(), async |_: Arc<Plain>, ctx, journal| {
        let error = ctx.set_condition("Ready", true, "Done", "").await.unwrap_err();
        journal.note(error.to_string().contains("need status.conditions").to_string());
        anyhow::Ok(Action::done())
    }));
    journal.expect(&["true"]).await;
}

async fn repeats_of_an_event_are_counted_and_another_note_is_another_event(world: World) {
    let map = world.create("a", "1").await;
    let journal = Journal::of_reads(Controller::new(&world.informers().0), async |_, ctx| {
        for note in ["one", "one", "two", &"é".repeat(2000)] {
            ctx.event("Seen", note).await;
        }
        ctx.warning("Odd", "one").await;
        Ok(String::new())
    });
    journal.expect(&["a: "]).await;
    let events =
        Api::<Event>::default_namespaced(world.server.client()).list(&Default::default()).await.unwrap();
    let about_it =
        events.into_iter().filter(|event| event.regarding.as_ref().is_some_and(|it| it.uid == map.uid()));
    let mut told: Vec<_> = about_it
        .map(|it| (it.type_.unwrap(), it.note.unwrap().len(), it.series.map(|it| it.count)))
        .collect();
    told.sort();
    let expected =
        [("Normal", 3, None), ("Normal", 3, Some(2)), ("Normal", 1024, None), ("Warning", 3, None)];
    assert_eq!(told, expected.map(|(kind, length, count)| (kind.to_owned(), length, count)));
}

async fn the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation(world: World) {
    world.server.install_crd(&App::crd()).await.unwrap();
    let apps = Api::<App>::default_namespaced(world.server.client());
    apps.create(&Default::default(), &App::new("a", AppSpec { size: 1 })).await.unwrap();
    world.create("a", "1").await;
    let of_apps = Journal::of(Controller::new(
        Source::new(&world.cluster.informer::<App>().lazy().start()).generation_changed(),
    ));
    let of_maps = Journal::of(Controller::new(Source::new(&world.informers().0).generation_changed()));
    of_apps.expect(&["a="]).await;
    of_maps.expect(&["a=1"]).await;
    patch(&apps, "a", json!({ "labels": { "v": "2" } })).await;
    world.set("a", "2").await;
    of_maps.expect(&["a=2"]).await;
    of_apps.expect_silence().await;
    apps.patch("a", &Default::default(), &kube::api::Patch::Merge(json!({ "spec": { "size": 2 } })))
        .await
        .unwrap();
    of_apps.expect(&["a=2"]).await;
}

on_both_servers!(
    a_finalizer_comes_before_the_work_and_goes_after_the_cleanup,
    conditions_are_written_only_when_they_change,
    a_condition_that_is_pruned_is_an_error,
    repeats_of_an_event_are_counted_and_another_note_is_another_event,
    the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation
);
