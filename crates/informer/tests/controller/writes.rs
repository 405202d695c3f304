//! Read your own writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube_informer::{Action, Cluster, Context, Controller, Informer, ReconcileError};
use kube_informer_testkit::Proxy;
use serde_json::json;

use crate::support::{Journal, World, informers, object, patch, soon, until, value};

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
    scene
        .run(async |api, secrets, ctx| {
            ctx.wrote(&secrets, &create(&api, "1").await);
            Err("a later step failed".into())
        })
        .await;
    scene.world.create("other", "1").await;
    scene.journal.expect(&["other sees 0"]).await;
    scene.expect_after_healing("a sees 1").await;
}

#[tokio::test]
async fn a_key_waits_for_its_delete() {
    let scene = Scene::new("").await;
    scene.cached(json!({ "name": "child" })).await;
    scene
        .run(async |api, secrets, ctx| {
            api.delete("child", &Default::default()).await?;
            ctx.deleted(&secrets, &*secrets.get("default/child").unwrap());
            again()
        })
        .await;
    scene.expect_after_healing("a sees 0").await;
}

#[tokio::test]
async fn a_delete_that_a_finalizer_holds_up_shows_as_terminating() {
    let scene = Scene::new("").await;
    scene.cached(json!({ "name": "child", "finalizers": ["example.com/wait"] })).await;
    scene
        .run(async |api, secrets, ctx| {
            api.delete("child", &Default::default()).await?;
            ctx.deleted(&secrets, &*secrets.get("default/child").unwrap());
            again()
        })
        .await;
    scene.expect_after_healing("a sees 1").await;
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
    scene
        .run(async |api, secrets, ctx| {
            ctx.wrote(&secrets, &create(&api, "1").await);
            Ok(Action::done())
        })
        .await;
    scene.proxy.refuse().await.unwrap();
    scene.world.secrets.delete("child", &Default::default()).await.unwrap();
    scene.world.server.compact().await.unwrap();
    scene.expect_after_healing("a sees 0").await;
}

#[tokio::test]
async fn a_write_that_the_selector_hides_is_not_waited_for() {
    let scene = Scene::new("v in (shown)").await;
    scene
        .run(async |api, secrets, ctx| {
            ctx.wrote(&secrets, &create(&api, "hidden").await);
            again()
        })
        .await;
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
    scene
        .run(async |api, secrets, ctx| {
            ctx.wrote(&secrets, &create(&api, "1").await);
            again()
        })
        .await;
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
