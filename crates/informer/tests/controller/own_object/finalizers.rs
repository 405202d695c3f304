//! `ctx.finalizer`.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Resource, ResourceExt};
use kube_informer::{Action, Context, Controller, Phase, Source};
use kube_informer_testkit::Fault;
use serde_json::json;

use super::{App, Apps, reconcile_of, relayed};
use crate::support::{Journal, World, patch, until, value};

const OURS: &str = "example.com/ours";

async fn finalize<K: Resource>(ctx: &Context<K>, journal: &Journal) -> kube::Result<Action> {
    ctx.finalizer(OURS, async |phase| {
        match phase {
            Phase::Apply(object) => journal.note(format!("apply {}", object.name_any())),
            Phase::Cleanup(object) => journal.note(format!("clean {}", object.name_any())),
        }
        Ok(Action::done())
    })
    .await
}

async fn set_finalizers(world: &World, finalizers: &[&str]) {
    patch(&world.maps, "a", json!({ "finalizers": finalizers })).await;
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

async fn a_404_for_the_type_is_retried_and_not_taken_for_a_delete(world: World) {
    let (apps, (relay, cluster), journal) =
        (Apps::install(&world).await, relayed(&world).await, Journal::default());
    apps.create("old").await;
    let controller = Controller::new(&cluster.informer::<App>().start());
    tokio::spawn(
        controller
            .run_with(journal.clone(), async |_: Arc<App>, ctx, journal| finalize(&ctx, &journal).await),
    );
    journal.expect(&["apply old"]).await;

    // The watch that is open goes on.
    relay.inject(Fault::status(404).resource("apps")).unwrap();
    apps.create("new").await;
    apps.0.delete("old", &Default::default()).await.unwrap();
    until(async || {
        ["old", "new"]
            .iter()
            .all(|name| relay.requests().iter().filter(|it| it.name() == Some(name)).count() > 2)
    })
    .await;
    relay.clear_faults();
    journal.up_to("apply new").await;
    until(async || apps.0.get_opt("old").await.unwrap().is_none()).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_version_that_is_not_served_is_an_error() {
    let world = World::real().await;
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    let ctx = reconcile_of(world.cluster.informer::<App>().start()).await;
    let serve = async |served: bool| {
        let step = json!([{ "op": "replace", "path": "/spec/versions/0/served", "value": served }]);
        let request =
            http::Request::patch("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/apps.example.com");
        let request =
            request.header("content-type", "application/json-patch+json").body(step.to_string().into());
        world.server.client().request::<CustomResourceDefinition>(request.unwrap()).await.unwrap();
        until(async || apps.0.get("a").await.is_ok() == served).await;
    };
    serve(false).await;
    let error = finalize(&ctx, &Journal::default()).await.unwrap_err();
    assert!(error.to_string().contains("with this version?"), "{error}");
    serve(true).await;
    assert_eq!(finalize(&ctx, &Journal::default()).await.unwrap(), Action::done());
    assert_eq!(apps.0.get("a").await.unwrap().finalizers(), [OURS]);
}

/// After prometheus-operator/prometheus-operator#8323 and kube-rs/kube#964: others change the list between our read
/// and our write, and it comes to hold our finalizer twice.
async fn others_finalizers_come_and_go_meanwhile(world: World) {
    let journal = Journal::default();
    world.create("a", "1").await;
    let ctx = reconcile_of(world.informers().0).await;
    set_finalizers(&world, &["example.com/first"]).await;
    for _ in 0..2 {
        assert_eq!(finalize(&ctx, &journal).await.unwrap(), Action::done());
        assert_eq!(world.maps.get("a").await.unwrap().finalizers(), ["example.com/first", OURS]);
    }

    set_finalizers(&world, &["example.com/first", OURS, "example.com/last", OURS]).await;
    world.delete("a").await;
    let ctx = reconcile_of(world.cluster.informer::<ConfigMap>().fields("metadata.name=a").start()).await;
    set_finalizers(&world, &[OURS, "example.com/last", OURS]).await;
    assert_eq!(finalize(&ctx, &journal).await.unwrap(), Action::done());
    assert_eq!(world.maps.get("a").await.unwrap().finalizers(), ["example.com/last"]);
    journal.expect_only(&["clean a"]).await;
}

/// After kubernetes-sigs/cluster-api#8946: "no new finalizers can be added if the object is being deleted".
async fn an_object_that_is_deleted_or_replaced_meanwhile_gets_none(world: World) {
    world.create("a", "1").await;
    set_finalizers(&world, &["example.com/theirs"]).await;
    let (ctx, journal) = (reconcile_of(world.informers().0).await, Journal::default());
    world.delete("a").await;
    assert_eq!(finalize(&ctx, &journal).await.unwrap(), Action::done());
    assert_eq!(world.maps.get("a").await.unwrap().finalizers(), ["example.com/theirs"]);
    set_finalizers(&world, &[]).await;
    assert_eq!(finalize(&ctx, &journal).await.unwrap(), Action::done());
    world.create("a", "2").await;
    assert_eq!(finalize(&ctx, &journal).await.unwrap(), Action::done());
    assert_eq!(world.maps.get("a").await.unwrap().finalizers(), [""; 0]);
}

async fn it_works_behind_a_transform_that_drops_the_finalizers(world: World) {
    let journal = Journal::default();
    world.create("a", "1").await;
    let maps = world.cluster.informer::<ConfigMap>().namespace("default");
    let maps = maps.transform(|map| map.metadata.finalizers = None).start();
    let controller = Controller::new(Source::new(&maps).filter(|old, new| old.data != new.data));
    tokio::spawn(
        controller.run_with(journal.clone(), async |_: Arc<ConfigMap>, ctx, journal| {
            finalize(&ctx, &journal).await
        }),
    );
    journal.expect_only(&["apply a"]).await;
    world.delete("a").await;
    journal.expect_only(&["clean a"]).await;
    until(async || world.maps.get_opt("a").await.unwrap().is_none()).await;
}

#[tokio::test]
async fn a_finalizer_that_the_server_drops_is_an_error() {
    let world = World::new().await;
    world.create("a", "1").await;
    let client = world.server.client();
    // As after a mutating webhook, a patch is answered with the object as it was.
    let webhook = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, read) =
            (client.clone(), http::Request::get(request.uri()).body(kube::client::Body::empty()));
        async move { client.send(read.unwrap()).await }
    });
    let cluster = kube_informer::Cluster::from_client(kube::Client::new(webhook, "default"));
    let ctx = reconcile_of(crate::support::informers(&cluster).0).await;
    let error = finalize(&ctx, &Journal::default()).await.unwrap_err();
    assert!(error.to_string().contains("drops the finalizer"), "{error}");
}

on_both_servers!(
    a_finalizer_comes_before_the_work_and_goes_after_the_cleanup,
    a_404_for_the_type_is_retried_and_not_taken_for_a_delete,
    others_finalizers_come_and_go_meanwhile,
    an_object_that_is_deleted_or_replaced_meanwhile_gets_none,
    it_works_behind_a_transform_that_drops_the_finalizers,
);
