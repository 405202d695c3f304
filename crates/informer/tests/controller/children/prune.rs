//! What a prune deletes, and when.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Action, Controller, Phase};
use kube_informer_testkit::Fault;
use serde_json::{Value, json};

use super::{Scene, secret};
use crate::support::{Journal, World, value};

on_both_servers!(
    only_this_owners_other_children_are_deleted,
    nothing_is_deleted_before_its_replacement_is_there,
    a_reconcile_that_fails_or_only_gets_its_finalizer_prunes_nothing,
);

/// stackabletech/operator-rs#861 and VictoriaMetrics/operator#1662: a prune by labels took another operator's objects, and those
/// of a namesake.
async fn only_this_owners_other_children_are_deleted(world: World) {
    let scene = Scene::started(world).await;
    scene.plan(&[secret("a", json!({})), secret("b", json!({}))]).await;
    let ours = scene.get("Secret b").await["metadata"].clone();
    let but = |field: &str, value: Value| {
        let mut reference = ours["ownerReferences"][0].clone();
        reference[field] = value;
        json!({ "metadata": { "ownerReferences": [reference] } })
    };
    let other = scene.world.create("other", "").await.metadata.uid;
    let mut grandchild = but("uid", json!(other));
    grandchild["metadata"]["ownerReferences"][0]["name"] = "other".into();
    grandchild["metadata"]["annotations"] = ours["annotations"].clone();
    grandchild["metadata"]["labels"] = json!({ "kube-informer/owner": scene.owner_uid().await });
    scene.create("Secret grandchild", grandchild).await;
    scene.create("Secret shared", but("controller", json!(false))).await;
    scene.create("Secret by-hand", but("controller", json!(true))).await;

    let (maps, secrets) = scene.world.informers();
    let (journal, controller) = (Journal::default(), Controller::new(&maps).name("backup"));
    tokio::spawn(controller.run_with(
        (secrets, journal.clone()),
        async |app: Arc<ConfigMap>, ctx, (secrets, journal)| {
            if app.metadata.name.as_deref() == Some("app") {
                journal.note(
                    ctx.apply(&secrets, secret("backup", json!({}))).await?.metadata.uid.clone().unwrap(),
                );
            }
            Ok::<_, kube_informer::Error>(Action::done())
        },
    ));
    scene.until_it_has("Secret backup", "/kind", json!("Secret")).await;
    let backup = scene.get("Secret backup").await;

    scene.plan(&[secret("a", json!({}))]).await;
    scene.until_it_has("Secret by-hand", "", Value::Null).await;
    let left = scene.world.secrets.list(&Default::default()).await.unwrap();
    assert_eq!(
        Vec::from_iter(left.iter().flat_map(|it| &it.metadata.name)),
        ["a", "backup", "grandchild", "shared"]
    );
    assert_eq!(scene.get("Secret backup").await, backup);
}

async fn nothing_is_deleted_before_its_replacement_is_there(world: World) {
    let scene = Scene::started(world).await;
    scene.plan(&[secret("v1", json!({}))]).await;
    scene
        .relay
        .inject(Fault::status(403).resource("secrets").verbs([kube_informer_testkit::Verb::Patch]))
        .unwrap();
    assert_eq!(scene.try_plan(&[secret("v2", json!({}))]).await[0].code(), Some(403));
    scene.reconcile().await;
    assert_ne!(scene.get("Secret v1").await, Value::Null);
    scene.relay.clear_faults();
    scene.until_it_has("Secret v1", "", Value::Null).await;
    assert_ne!(scene.get("Secret v2").await, Value::Null);
}

async fn a_reconcile_that_fails_or_only_gets_its_finalizer_prunes_nothing(world: World) {
    let (journal, (maps, secrets)) = (Journal::default(), world.informers());
    let uid = world.create("app", "fails").await.metadata.uid;
    let reference =
        json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": uid, "controller": true }]);
    world.child("old", reference).await;
    tokio::spawn(Controller::new(&maps).run_with(
        (secrets, journal.clone()),
        async |app: Arc<ConfigMap>, ctx, (secrets, journal)| {
            ctx.prune(&secrets).await?;
            ctx.finalizer("example.com/f", async |_: Phase<ConfigMap>| {
                journal.note(value(&*app));
                match value(&*app).as_str() {
                    "fails" => anyhow::bail!("no"),
                    "swallows" => drop(ctx.apply(&secrets, json!({})).await),
                    _ => {}
                }
                Ok(Action::done())
            })
            .await
        },
    ));
    for round in ["fails", "swallows", "fails"] {
        world.set("app", round).await;
        journal.up_to(round).await;
        assert!(world.secrets.get_opt("old").await.unwrap().is_some(), "before {round}");
    }
    world.set("app", "works").await;
    crate::support::until(async || world.secrets.get_opt("old").await.unwrap().is_none()).await;
}
