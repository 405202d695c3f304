//! What may cut a backoff short.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kube_informer::{Cluster, Controller, WorkQueue};
use serde_json::json;

use crate::support::{Journal, World, informers, owner, patch, triggers, until, value};

const HOUR: Duration = Duration::from_secs(3600);

/// What each reconcile of the ConfigMap `a` does. It always writes new words, and notes that.
#[derive(Clone, Copy, Default)]
struct Habit {
    writes_to_a_child: bool,
    /// Otherwise the echo comes after the reconcile has ended.
    echo_comes_before_the_note: bool,
    /// In the first reconcile, another writer sets the label `v` to 2.
    other_writes_before: bool,
    other_writes_after: bool,
}

struct Scene {
    world: World,
    journal: Journal,
    _proxy: kube_informer_testkit::Proxy,
}

async fn reporting_its_error(habit: Habit) -> Scene {
    let world = World::without_collector().await;
    world.create("a", "1").await;
    world.child("child", json!([])).await;
    let proxy = world.server.proxy().await.unwrap();
    let (maps, secrets) = informers(&Cluster::from_config(proxy.config()).unwrap());
    until(async || maps.status().is_live() && secrets.status().is_live()).await;
    proxy.lag(Duration::from_millis(50));

    let (journal, attempts) = (Journal::default(), Arc::new(AtomicU32::new(0)));
    let (notes, map_api, secret_api) = (journal.clone(), world.maps.clone(), world.secrets.clone());
    let controller = Controller::new(&maps).owns(&secrets).queue(WorkQueue::builder().backoff(HOUR, HOUR));
    tokio::spawn(controller.run(async move |_, ctx| {
        let attempt = attempts.fetch_add(1, SeqCst);
        let other_writes = async |wanted: bool| {
            if wanted && attempt == 0 {
                patch(&map_api, "a", json!({ "labels": { "v": "2" } })).await;
            }
        };
        let mut words = json!({ "annotations": { "error": format!("attempt {attempt} failed") } });
        other_writes(habit.other_writes_before).await;
        if habit.writes_to_a_child {
            words["ownerReferences"] = owner("v1", "ConfigMap", "a");
            ctx.wrote(&secrets, &patch(&secret_api, "child", words).await);
        } else {
            let written = patch(&map_api, "a", words).await;
            if habit.echo_comes_before_the_note {
                maps.reached(&written).await?;
            }
            ctx.wrote(&maps, &written);
        }
        other_writes(habit.other_writes_after).await;
        notes.note(value(&*ctx.object().unwrap()));
        Err("no luck".into())
    }));
    journal.expect(&["1"]).await;
    Scene { world, journal, _proxy: proxy }
}

async fn only_anothers_write_ends_the_backoff(habit: Habit) {
    let scene = reporting_its_error(habit).await;
    scene.journal.expect_silence().await;
    scene.world.set("a", "2").await;
    scene.journal.expect(&["2"]).await;
    scene.journal.expect_silence().await;
}

#[tokio::test]
async fn the_echo_of_a_failed_reconciles_write_waits_and_anothers_write_does_not() {
    only_anothers_write_ends_the_backoff(Habit::default()).await;
}

#[tokio::test]
async fn an_echo_that_comes_before_its_note_waits_too() {
    only_anothers_write_ends_the_backoff(Habit { echo_comes_before_the_note: true, ..Habit::default() })
        .await;
}

#[tokio::test]
async fn the_echo_of_a_write_to_a_child_waits_too() {
    only_anothers_write_ends_the_backoff(Habit { writes_to_a_child: true, ..Habit::default() }).await;
}

#[tokio::test]
async fn anothers_write_during_the_reconcile_is_not_taken_for_the_echo() {
    for (before, early) in [(true, true), (true, false), (false, true), (false, false)] {
        let habit = Habit {
            other_writes_before: before,
            other_writes_after: !before,
            echo_comes_before_the_note: early,
            ..Habit::default()
        };
        let scene = reporting_its_error(habit).await;
        scene.journal.expect(&["2"]).await;
        scene.journal.expect_silence().await;
    }
}

#[tokio::test]
async fn a_write_that_changes_nothing_does_not_hide_anothers() {
    let (world, journal, (wake, keys)) = (World::new().await, Journal::default(), triggers());
    world.create("a", "1").await;
    let (maps, api, notes, attempts) =
        (world.informers().0, world.maps.clone(), journal.clone(), Arc::new(AtomicU32::new(0)));
    let controller = Controller::new(&maps).triggers(keys).queue(WorkQueue::builder().backoff(HOUR, HOUR));
    tokio::spawn(controller.run(async move |_, ctx| {
        if attempts.fetch_add(1, SeqCst) == 2 {
            patch(&api, "a", json!({ "labels": { "v": "2" } })).await;
        }
        ctx.wrote(&maps, &patch(&api, "a", json!({ "annotations": { "error": "the same words" } })).await);
        notes.note(value(&*ctx.object().unwrap()));
        Err("no luck".into())
    }));
    for _ in 0..2 {
        journal.expect(&["1"]).await;
        journal.expect_silence().await;
        wake("default/a");
    }
    journal.expect(&["1", "2"]).await;
    journal.expect_silence().await;
}
