//! `ctx.event` and `ctx.warning`.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, ResourceExt};
use kube_informer::{Action, Controller};
use kube_informer_testkit::{Fault, Verb};
use serde_json::json;

use super::{count, reconcile_of, reconciles, relayed};
use crate::support::{Journal, World, informers, object, soon, until};
use crate::warnings::Warnings;

/// Those of controllers, and not the server's own.
async fn events(world: &World) -> Vec<Event> {
    let all = Api::<Event>::all(world.server.client()).list(&Default::default()).await.unwrap();
    all.into_iter().filter(|event| event.action.as_deref() == Some("Reconcile")).collect()
}

fn occurrences(events: &[Event]) -> i32 {
    events.iter().map(|event| event.series.as_ref().map_or(1, |series| series.count)).sum()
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

/// After kyverno/kyverno#10456, for the name with a colon, and vmware-tanzu/vm-operator#1580, for the controller's.
async fn any_object_controller_and_reason_give_a_valid_event(world: World) {
    let role = object::<ClusterRole>(json!({ "name": "shop:reader" }));
    Api::all(world.server.client()).create(&Default::default(), &role).await.unwrap();
    let roles = world.cluster.informer::<ClusterRole>().fields("metadata.name=shop:reader").start();
    reconcile_of(roles).await.event(&"Long".repeat(100), "a role").await;
    world.create(&"a".repeat(247), "1").await;
    for name in ["my controller".to_owned(), format!("system/{}/vm", "manager".repeat(20))] {
        let ctx = soon(reconciles(Controller::new(&world.informers().0).name(&name)).recv()).await.unwrap();
        ctx.event("", "a map").await;
    }
    let told = events(&world).await;
    assert_eq!(told.len(), 3);
    assert!(told.iter().any(|event| event.reporting_controller.as_deref() == Some("my-controller")));
    let about_role = told.iter().find(|event| event.note.as_deref() == Some("a role")).unwrap();
    assert_eq!(about_role.regarding.as_ref().unwrap().name.as_deref(), Some("shop:reader"));
    assert_eq!(about_role.reason.as_ref().unwrap().len(), 128);
}

/// After kubernetes/kubernetes#136176: once the limit is reached, an Event with a new reason is dropped too.
async fn a_flood_is_combined_and_hides_neither_its_last_note_nor_another_reason(world: World) {
    world.create("a", "1").await;
    let ctx = reconcile_of(world.informers().0).await;
    for number in 0..400 {
        ctx.warning("Failed", &format!("request {number} has failed")).await;
    }
    ctx.warning("OverQuota", "look here").await;
    assert!(events(&world).await.iter().any(|event| event.reason.as_deref() == Some("OverQuota")));
    until(async || occurrences(&events(&world).await) == 401).await;
    let told = events(&world).await;
    assert!(told.len() < 16, "{}", told.len());
    assert!(told.iter().any(|event| event.note.as_ref().unwrap().ends_with("request 399 has failed")));
}

async fn repeats_are_counted_for_thousands_of_objects(world: World) {
    const OBJECTS: usize = 1100;
    stream::iter(0..OBJECTS)
        .for_each_concurrent(8, async |number| drop(world.create(&format!("m{number}"), "1").await))
        .await;
    let mut lent = reconciles(Controller::new(&world.informers().0).workers(OBJECTS));
    let mut contexts = Vec::new();
    while contexts.len() < OBJECTS {
        contexts.push(soon(lent.recv()).await.unwrap());
    }
    for _ in 0..2 {
        stream::iter(&contexts).for_each_concurrent(8, |ctx| ctx.event("Synced", "all is well")).await;
    }
    until(async || {
        // Decoding so long a list would else leave this thread little time to send them.
        tokio::time::sleep(Duration::from_secs(1)).await;
        occurrences(&events(&world).await) == 2 * OBJECTS as i32
    })
    .await;
    assert_eq!(events(&world).await.len(), OBJECTS);
}

async fn an_event_outlasts_an_outage_a_lost_answer_and_its_own_expiry(world: World) {
    let (warnings, (relay, cluster)) = (Warnings::capture(), relayed(&world).await);
    world.create("a", "1").await;
    let ctx = reconcile_of(informers(&cluster).0).await;
    relay.inject(Fault::lost_answer().resource("events").times(1)).unwrap();
    relay.inject(Fault::status(500).resource("events").times(1)).unwrap();
    for reason in ["First", "Second", "First"] {
        ctx.event(reason, "").await;
    }
    until(async || occurrences(&events(&world).await) == 3).await;
    assert_eq!((events(&world).await.len(), warnings.count("cannot publish")), (2, 1));

    let api = Api::<Event>::default_namespaced(world.server.client());
    api.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    ctx.event("First", "").await;
    until(async || occurrences(&events(&world).await) == 3).await;
    assert_eq!(events(&world).await.len(), 1);
}

#[tokio::test]
async fn a_namespace_whose_events_fail_delays_no_other() {
    let world = World::new().await;
    world.namespace("bad").await;
    world.server.inject(Fault::status(500).resource("events").namespace("bad")).unwrap();
    let mut lent = reconciles(Controller::new(&world.cluster.informer::<ConfigMap>().start()));
    for key in ["bad/a", "bad/b", "default/c"] {
        world.create(key, "1").await;
        soon(lent.recv()).await.unwrap().event("Seen", "").await;
    }
    assert_eq!(events(&world).await.len(), 1);
}

#[tokio::test]
async fn a_refusal_is_logged_once_and_not_sent_again() {
    let (world, warnings) = (World::new().await, Warnings::capture());
    let (relay, cluster) = relayed(&world).await;
    world.create("a", "1").await;
    let ctx = reconcile_of(informers(&cluster).0).await;
    relay.inject(Fault::status(403).resource("events")).unwrap();
    ctx.event("First", "").await;
    ctx.event("Second", "").await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!((count(&relay, Verb::Create), warnings.count(r#"verbs: ["create", "patch"]"#)), (2, 1));
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_namespace_that_is_being_deleted_is_nothing_to_warn_of() {
    let (world, warnings) = (World::real_without_collector().await, Warnings::capture());
    world.namespace("going").await;
    world.create("going/a", "1").await;
    let ctx = reconcile_of(world.cluster.informer::<ConfigMap>().namespace("going").start()).await;
    Api::<Namespace>::all(world.server.client()).delete("going", &Default::default()).await.unwrap();
    let (maps, map) = (
        Api::namespaced(world.server.client(), "going"),
        object::<ConfigMap>(json!({ "generateName": "m" })),
    );
    until(async || maps.create(&Default::default(), &map).await.is_err()).await;
    ctx.event("Deleted", "").await;
    assert_eq!((events(&world).await.len(), warnings.count("cannot publish")), (0, 0));
}

#[tokio::test]
async fn a_shutdown_writes_the_counts_that_were_waiting() {
    let world = World::new().await;
    world.create("a", "1").await;
    let done = Arc::new(tokio::sync::Notify::new());
    let controller = Controller::new(&world.informers().0).shutdown_on(done.clone().notified_owned());
    let running = controller.run_with(done, async |_: Arc<ConfigMap>, ctx, done| {
        for _ in 0..50 {
            ctx.event("Seen", "again").await;
        }
        done.notify_one();
        anyhow::Ok(Action::done())
    });
    soon(running).await.unwrap();
    assert_eq!(occurrences(&events(&world).await), 50);
}

on_both_servers!(
    an_event_about_another_related_object_is_another_event,
    repeats_of_an_event_are_counted_and_another_note_is_another_event,
    any_object_controller_and_reason_give_a_valid_event,
    a_flood_is_combined_and_hides_neither_its_last_note_nor_another_reason,
    repeats_are_counted_for_thousands_of_objects,
    an_event_outlasts_an_outage_a_lost_answer_and_its_own_expiry,
);

async fn an_event_about_another_related_object_is_another_event(world: World) {
    use kube::runtime::events::{Event, EventType};
    world.create("a", "1").await;
    let journal = Journal::of_reads(Controller::new(&world.informers().0), async |_, ctx| {
        for (name, version, action) in
            [("x", "1", "Evict"), ("x", "2", "Evict"), ("y", "1", "Evict"), ("y", "1", "")]
        {
            let secondary =
                serde_json::from_value(json!({ "kind": "Pod", "name": name, "resourceVersion": version }))
                    .unwrap();
            ctx.publish(&Event {
                type_: EventType::Normal,
                reason: "Full".into(),
                note: None,
                action: action.into(),
                secondary,
            })
            .await;
        }
        Ok(String::new())
    });
    journal.expect(&["a: "]).await;
    let stored = Api::<k8s_openapi::api::events::v1::Event>::default_namespaced(world.server.client());
    let mut found = Vec::new();
    for event in
        stored.list(&Default::default()).await.unwrap().into_iter().filter(|event| event.related.is_some())
    {
        let count = occurrences(std::slice::from_ref(&event));
        found.push(format!("{} {} {count}", event.action.unwrap(), event.related.unwrap().name.unwrap()));
    }
    assert_eq!(found, ["Evict x 2", "Evict y 1", "Reconcile y 1"]);
}
