//! Read your own writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::Patch;
use kube_informer::{Action, Cluster, Context, Controller, Informer, ReconcileError, Source};
use kube_informer_testkit::Proxy;
use serde_json::json;

use crate::support::{A_WHILE, Journal, World, informers, object, patch, soon, until, value};

/// A controller of the ConfigMap `a`, with Secrets that it sees through a proxy.
struct Scene {
    world: World,
    proxy: Proxy,
    secrets: Informer<Secret>,
    journal: Journal,
    write_timeout: Duration,
}

impl Scene {
    async fn new(selector: &str) -> Self {
        let world = World::new().await;
        world.create("a", "1").await;
        let proxy = world.server.proxy().await.unwrap();
        let secrets = Cluster::from_config(proxy.config()).unwrap().informer().labels(selector).start();
        soon(secrets.synced()).await.unwrap();
        Self { world, proxy, secrets, journal: Journal::default(), write_timeout: Duration::MAX }
    }

    async fn cached(&self, metadata: serde_json::Value) {
        let secret = self.world.secrets.create(&Default::default(), &object(metadata)).await.unwrap();
        soon(self.secrets.reached(&secret)).await.unwrap();
    }

    /// Stalls the cache and runs `first` as the first reconcile. Each later one notes its name and the number
    /// of Secrets in the cache.
    async fn run<R>(
        &self,
        first: impl FnOnce(Api<Secret>, Informer<Secret>, Context<ConfigMap>) -> R + Clone + Send + 'static,
    ) where
        R: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
    {
        self.proxy.stall();
        let (api, secrets, notes) = (self.world.secrets.clone(), self.secrets.clone(), self.journal.clone());
        let began = Arc::new(AtomicBool::new(false));
        let controller =
            Controller::new(&self.world.informers().0).workers(1).write_timeout(self.write_timeout);
        tokio::spawn(controller.run(async move |key, ctx| {
            if began.swap(true, SeqCst) {
                notes.note(format!("{} sees {}", key.name(), secrets.len()));
                return Ok(Action::done());
            }
            let outcome = first.clone()(api.clone(), secrets.clone(), ctx).await;
            notes.note("wrote");
            outcome
        }));
        self.journal.expect(&["wrote"]).await;
    }

    /// The first reconcile creates the Secret `child` with this label `v`, and then ends so.
    async fn run_creating(&self, value: &'static str, outcome: fn() -> Result<Action, ReconcileError>) {
        self.run(async move |api, secrets, ctx| {
            ctx.wrote(&secrets, &create(&api, value).await);
            outcome()
        })
        .await;
    }

    async fn expect_after_healing(&self, entry: &str) {
        self.journal.expect_silence().await;
        self.proxy.heal().await.unwrap();
        self.journal.expect(&[entry]).await;
    }
}

fn again() -> Result<Action, ReconcileError> {
    Ok(Action::requeue_after(Duration::ZERO))
}

async fn create(api: &Api<Secret>, value: &str) -> Secret {
    api.create(&Default::default(), &object(json!({ "name": "child", "labels": { "v": value } })))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_key_waits_for_its_write_even_after_an_error_and_takes_up_no_worker() {
    let scene = Scene::new("").await;
    scene.run_creating("1", || Err("a later step failed".into())).await;
    scene.world.create("other", "1").await;
    scene.journal.expect(&["other sees 0"]).await;
    scene.expect_after_healing("a sees 1").await;
}

#[tokio::test]
async fn a_key_waits_for_its_delete_or_until_a_finalizer_shows_it_as_terminating() {
    for (finalizers, entry) in [(json!([]), "a sees 0"), (json!(["example.com/wait"]), "a sees 1")] {
        let scene = Scene::new("").await;
        scene.cached(json!({ "name": "child", "finalizers": finalizers })).await;
        scene
            .run(async |api, secrets, ctx| {
                api.delete("child", &Default::default()).await?;
                ctx.deleted(&secrets, &*secrets.get("default/child").unwrap());
                again()
            })
            .await;
        scene.expect_after_healing(entry).await;
    }
}

#[tokio::test]
async fn a_child_that_was_made_and_deleted_unseen_is_waited_out() {
    let scene = Scene::new("v").await;
    scene
        .run(async |api, secrets, ctx| {
            let child = create(&api, "1").await;
            api.delete("child", &Default::default()).await?;
            ctx.deleted(&secrets, &child);
            again()
        })
        .await;
    scene.expect_after_healing("a sees 0").await;
}

#[tokio::test]
async fn a_child_that_another_deleted_before_any_event_showed_it_wakes_its_maker() {
    let scene = Scene::new("").await;
    scene.run_creating("1", || Ok(Action::done())).await;
    scene.proxy.refuse().await.unwrap();
    scene.world.secrets.delete("child", &Default::default()).await.unwrap();
    scene.world.server.compact().await.unwrap();
    scene.expect_after_healing("a sees 0").await;
}

#[tokio::test]
async fn a_child_that_another_relabelled_before_any_event_showed_it_wakes_its_maker() {
    let scene = Scene::new("").await;
    scene.run_creating("ours", || Ok(Action::done())).await;
    scene.proxy.refuse().await.unwrap();
    patch(&scene.world.secrets, "child", json!({ "labels": { "v": "theirs" } })).await;
    scene.world.server.compact().await.unwrap();
    scene.expect_after_healing("a sees 1").await;
}

#[tokio::test]
async fn a_repair_that_is_undone_in_an_outage_is_made_again_despite_a_filter() {
    let world = World::new().await;
    let data = |value: &str| Patch::Merge(json!({ "data": { "state": value } }));
    world.create("a", "1").await;
    world.maps.patch("a", &Default::default(), &data("bad")).await.unwrap();
    let proxy = world.server.proxy().await.unwrap();
    let maps = informers(&Cluster::from_config(proxy.config()).unwrap()).0;
    soon(maps.synced()).await.unwrap();
    proxy.refuse().await.unwrap();

    let (api, journal) = (world.maps.clone(), Journal::default());
    let (notes, source) = (journal.clone(), Source::new(&maps).filter(|old, new| old.data != new.data));
    tokio::spawn(Controller::new(source).run(async move |_, ctx| {
        if ctx.object().unwrap().data.as_ref().unwrap()["state"] == "bad" {
            ctx.wrote(&maps, &api.patch("a", &Default::default(), &data("good")).await?);
            notes.note("repaired");
        }
        Ok(Action::done())
    }));
    journal.expect(&["repaired"]).await;
    world.maps.patch("a", &Default::default(), &data("bad")).await.unwrap();
    world.server.compact().await.unwrap();
    proxy.heal().await.unwrap();
    journal.expect(&["repaired"]).await;
    journal.expect_silence().await;
}

#[tokio::test]
async fn a_write_that_is_noted_on_the_wrong_informer_makes_no_loop() {
    let (world, journal) = (World::new().await, Journal::default());
    let secret = world.child("child", json!([])).await;
    world.create("a", "1").await;
    let (maps, notes) = (world.informers().0, journal.clone());
    tokio::spawn(Controller::new(&maps).run(async move |key, ctx| {
        ctx.wrote(&maps, &secret);
        notes.note(key.name());
        Ok(Action::done())
    }));
    journal.expect(&["a", "a"]).await;
    journal.expect_silence().await;
}

#[tokio::test]
async fn a_child_that_came_and_went_before_it_was_noted_wakes_its_maker_once() {
    let world = World::new().await;
    world.create("a", "1").await;
    let ((maps, secrets), api, journal) = (world.informers(), world.secrets.clone(), Journal::default());
    soon(secrets.synced()).await.unwrap();
    let (notes, began) = (journal.clone(), Arc::new(AtomicBool::new(false)));
    tokio::spawn(Controller::new(&maps).run(async move |key, ctx| {
        if !began.swap(true, SeqCst) {
            let child = create(&api, "1").await;
            secrets.reached(&child).await?;
            api.delete("child", &Default::default()).await?;
            secrets.wait_for("default/child", |child| child.is_none()).await?;
            ctx.wrote(&secrets, &child);
        }
        notes.note(key.name());
        Ok(Action::done())
    }));
    journal.expect(&["a", "a"]).await;
    journal.expect_silence().await;
}

/// Each reconcile writes a Secret that the informer never shows, and another one that moves the watch past it.
async fn a_write_that_a_field_selector_hides_makes_no_loop(noted_before_the_watch_passes: bool) {
    let world = World::new().await;
    world.create("a", "1").await;
    world.child("hidden", json!([])).await;
    let shown = Secret { type_: Some("example.com/shown".into()), ..object(json!({ "name": "shown" })) };
    world.secrets.create(&Default::default(), &shown).await.unwrap();
    let secrets = world.cluster.informer::<Secret>().fields("type=example.com/shown").start();
    soon(secrets.synced()).await.unwrap();

    let (api, reconciles) = (world.secrets.clone(), Arc::new(AtomicU32::new(0)));
    let count = reconciles.clone();
    tokio::spawn(Controller::new(&world.informers().0).run(async move |_, ctx| {
        let change = json!({ "labels": { "v": count.load(SeqCst).to_string() } });
        let hidden = patch(&api, "hidden", change.clone()).await;
        if noted_before_the_watch_passes {
            ctx.wrote(&secrets, &hidden);
        }
        secrets.reached(&patch(&api, "shown", change).await).await?;
        if !noted_before_the_watch_passes {
            ctx.wrote(&secrets, &hidden);
        }
        count.fetch_add(1, SeqCst);
        Ok(Action::done())
    }));
    until(async || reconciles.load(SeqCst) > 0).await;
    tokio::time::sleep(2 * A_WHILE).await;
    // Once, it cannot be told from a child that came and went.
    assert!(reconciles.load(SeqCst) <= 2, "{reconciles:?} reconciles");
}

#[tokio::test]
async fn a_hidden_write_that_the_watch_has_passed_makes_no_loop() {
    a_write_that_a_field_selector_hides_makes_no_loop(false).await;
}

#[tokio::test]
async fn a_hidden_write_that_the_watch_passes_later_makes_no_loop() {
    a_write_that_a_field_selector_hides_makes_no_loop(true).await;
}

#[tokio::test]
async fn a_write_that_the_selector_hides_is_not_waited_for() {
    let scene = Scene::new("v in (shown)").await;
    scene.run_creating("hidden", again).await;
    scene.journal.expect(&["a sees 0"]).await;
}

#[tokio::test]
async fn a_write_that_takes_an_object_out_of_the_selector_waits_until_it_has_left() {
    let scene = Scene::new("v=shown").await;
    scene.cached(json!({ "name": "child", "labels": { "v": "shown" } })).await;
    scene
        .run(async |api, secrets, ctx| {
            ctx.wrote(&secrets, &patch(&api, "child", json!({ "labels": { "v": "hidden" } })).await);
            again()
        })
        .await;
    scene.expect_after_healing("a sees 0").await;
}

#[tokio::test]
async fn the_wait_ends_at_its_timeout() {
    let scene = Scene { write_timeout: Duration::from_millis(50), ..Scene::new("").await };
    scene.run_creating("1", again).await;
    scene.journal.expect(&["a sees 0"]).await;
}

#[tokio::test]
async fn the_primarys_own_write_and_delete_are_read_back() {
    let world = World::new().await;
    world.create("a", "0").await;
    let proxy = world.server.proxy().await.unwrap();
    let maps = informers(&Cluster::from_config(proxy.config()).unwrap()).0;
    until(async || maps.status().is_live()).await;
    proxy.lag(Duration::from_millis(200));

    let (api, journal) = (world.maps.clone(), Journal::default());
    let notes = journal.clone();
    tokio::spawn(Controller::new(&maps).run(async move |key, ctx| {
        let Some(map) = ctx.object() else {
            notes.note("gone");
            return Ok(Action::done());
        };
        notes.note(value(&*map));
        match value(&*map).parse::<u32>()? {
            3 => {
                api.delete(key.name(), &Default::default()).await?;
                ctx.deleted(&maps, &*map);
            }
            n => ctx.wrote(
                &maps,
                &patch(&api, key.name(), json!({ "labels": { "v": (n + 1).to_string() } })).await,
            ),
        }
        again()
    }));
    journal.expect(&["0", "1", "2", "3", "gone"]).await;
}
