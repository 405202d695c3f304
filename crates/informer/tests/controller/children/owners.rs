//! Whose a child is, and what happens when it or its owner is deleted.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use kube_informer::{Cluster, ErrorKind};
use kube_informer_testkit::{Fault, Request, Verb};
use serde_json::{Value, json};

use super::{Scene, all_kinds, secret, step};
use crate::support::{A_WHILE, World, until};

on_both_servers!(
    a_strangers_object_is_refused_until_it_is_adopted_as_the_error_says,
    a_child_that_has_lost_its_reference_or_its_label_is_taken_back,
    a_stranger_that_replaces_the_child_behind_a_lagging_watch_is_not_overwritten,
    a_child_or_a_namespace_that_is_being_deleted_is_waited_for,
    remote_children_go_after_the_owners_last_finalizer_also_after_a_restart,
    an_owner_without_rights_to_its_remote_child_goes_once_that_namespace_is_deleted,
    an_owner_without_any_rights_in_a_namespace_goes_once_the_watch_has_seen_its_child_go,
    an_orphaning_delete_keeps_remote_children,
    a_child_that_is_set_free_before_the_cache_shows_its_owner_going_is_not_taken_back,
);

fn selected(cluster: &Cluster) -> Vec<super::Step> {
    vec![step("Secret", cluster.informer::<Secret>().labels("team=ads").start())]
}

async fn lagging(world: World, resource: &str) -> Scene {
    let scene = Scene::new(world).await;
    scene.relay.inject(Fault::lag(Duration::from_secs(2)).resource(resource).verbs([Verb::Watch])).unwrap();
    scene.restart(all_kinds).await;
    scene
}

fn of_the_team(mut wanted: Value) -> Value {
    wanted["metadata"]["labels"] = json!({ "team": "ads" });
    wanted
}

async fn a_strangers_object_is_refused_until_it_is_adopted_as_the_error_says(world: World) {
    let scene = Scene::new(world).await;
    // The garbage collector leaves alone what an unknown type owns.
    let boss = json!([{ "apiVersion": "example.com/v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true }]);
    scene.create("Secret hidden", json!({ "data": { "p": "b2xk" } })).await;
    scene
        .create(
            "Secret taken",
            json!({ "metadata": { "labels": { "team": "ads" }, "ownerReferences": boss } }),
        )
        .await;
    let before = [scene.get("Secret hidden").await, scene.get("Secret taken").await];
    scene.restart(selected).await;
    let plan = ["hidden", "taken"].map(|name| of_the_team(secret(name, json!({ "p": "new" }))));
    let errors = scene.try_plan(&plan).await;
    assert_eq!(Vec::from_iter(errors.iter().map(|error| error.kind())), [ErrorKind::Conflict; 2]);
    assert_eq!([scene.get("Secret hidden").await, scene.get("Secret taken").await], before);

    let uid = scene.owner_uid().await;
    let command = format!(
        "`kubectl label --overwrite secrets hidden --namespace default kube-informer/owner={}`",
        uid.as_str().unwrap()
    );
    assert!(errors[0].to_string().ends_with(&command), "{errors:?}");
    assert!(
        errors[1].to_string().contains("belongs to Pod p. To adopt it, remove that owner reference"),
        "{errors:?}"
    );
    for child in ["Secret hidden", "Secret taken"] {
        scene
            .edit(
                child,
                json!({ "metadata": { "labels": { "kube-informer/owner": uid }, "ownerReferences": null } }),
            )
            .await;
        scene.until_it_has(child, "/metadata/ownerReferences/0/uid", uid.clone()).await;
        assert_eq!(scene.get(child).await["data"]["p"], "bmV3");
    }
}

async fn a_child_that_has_lost_its_reference_or_its_label_is_taken_back(world: World) {
    let scene = Scene::new(world).await;
    scene.restart(selected).await;
    scene.plan(&[of_the_team(secret("db", json!({})))]).await;
    let made = scene.get("Secret db").await["metadata"].clone();
    for field in ["ownerReferences", "labels", "annotations"] {
        scene.edit("Secret db", json!({ "metadata": { field: null } })).await;
        scene.until_it_has("Secret db", &format!("/metadata/{field}"), made[field].clone()).await;
    }

    // As after a restore from a backup, the owner has a new uid. No garbage collector must get there first.
    scene.stop().await;
    let (owners, name) = scene.api("ConfigMap app");
    scene.edit("Secret db", json!({ "metadata": { "ownerReferences": null } })).await;
    owners.delete(name, &Default::default()).await.unwrap();
    scene.world.create("app", "0").await;
    scene.restart(selected).await;
    assert_eq!(scene.reconcile().await[0].kind(), ErrorKind::Conflict, "an orphan is nobody's");
}

async fn a_stranger_that_replaces_the_child_behind_a_lagging_watch_is_not_overwritten(world: World) {
    let scene = lagging(world, "secrets").await;
    scene.plan(&[secret("db", json!({ "p": "one" }))]).await;
    scene.delete("Secret db").await;
    scene.create("Secret db", json!({ "data": { "p": "b2xk" } })).await;
    assert_eq!(scene.try_plan(&[secret("db", json!({ "p": "two" }))]).await[0].kind(), ErrorKind::Conflict);
    assert_eq!(scene.get("Secret db").await["data"]["p"], "b2xk");
}

async fn a_child_or_a_namespace_that_is_being_deleted_is_waited_for(world: World) {
    let scene = Scene::started(world).await;
    scene.plan(&[secret("db", json!({}))]).await;
    scene.edit("Secret db", json!({ "metadata": { "finalizers": ["example.com/hold"] } })).await;
    let waiting = async {
        scene.delete("Secret db").await;
        until(async || {
            scene.reconcile().await.first().is_some_and(|error| error.kind() == ErrorKind::Terminating)
        })
        .await;
    };
    assert_eq!(scene.requests_during(waiting).await, [""; 0]);
    scene.edit("Secret db", json!({ "metadata": { "finalizers": null } })).await;
    scene.until_it_has("Secret db", "/metadata/ownerReferences/0/name", json!("app")).await;

    scene.world.namespace("shop").await;
    scene.create("Secret shop/hold", json!({ "metadata": { "finalizers": ["example.com/hold"] } })).await;
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(scene.world.server.client());
    namespaces.delete("shop", &Default::default()).await.unwrap();
    // The server's admission has a cache of namespaces.
    until(async || {
        scene
            .api("Secret shop/x")
            .0
            .create(
                &kube::api::PostParams { dry_run: true, field_manager: None },
                &crate::support::object(json!({ "name": "x" })),
            )
            .await
            .is_err()
    })
    .await;
    let errors = scene.try_plan(&[secret("shop/db", json!({}))]).await;
    assert!(errors[0].to_string().ends_with("its namespace is being deleted"), "{errors:?}");
    assert!(
        scene.requests_during(tokio::time::sleep(A_WHILE)).await.len() <= 1,
        "only the finalizer's echo may wake it"
    );
}

fn role(name: &str) -> Value {
    json!({ "kind": "ClusterRole", "metadata": { "name": name, "namespace": "default" }, "rules": [] })
}

/// NetApp/trident#474: the garbage collector deleted a ClusterRole whose reference named a namespaced owner.
async fn remote_children_go_after_the_owners_last_finalizer_also_after_a_restart(world: World) {
    let scene = Scene::started(world).await;
    scene.world.namespace("shop").await;
    scene.plan(&[role("shop:reader"), role("old"), secret("shop/db", json!({}))]).await;
    scene.plan(&[role("shop:reader"), secret("shop/db", json!({}))]).await;
    assert_eq!(scene.get("ClusterRole old").await, Value::Null);
    let (children, label) = (
        ["ClusterRole shop:reader", "Secret shop/db"],
        json!({ "kube-informer/owner": scene.owner_uid().await }),
    );
    for child in children {
        let meta = &scene.get(child).await["metadata"];
        assert_eq!((&meta["ownerReferences"], &meta["labels"]), (&Value::Null, &label));
    }
    let annotations = &scene.get("Secret shop/db").await["metadata"]["annotations"];
    scene
        .create("Secret shop/copy", json!({ "metadata": { "labels": label, "annotations": annotations } }))
        .await;
    scene.expect_rest(all_kinds).await;

    let mut finalizers =
        scene.get("ConfigMap app").await["metadata"]["finalizers"].as_array().unwrap().clone();
    scene.edit("ConfigMap app", json!({ "metadata": { "finalizers": ([&finalizers[..], &[json!("example.com/hold")]].concat()) } })).await;
    scene.delete("ConfigMap app").await;
    scene.plan(&[role("shop:reader"), secret("shop/db", json!({}))]).await;
    assert_ne!(scene.get("Secret shop/db").await, Value::Null, "another's cleanup may need it");

    scene.stop().await;
    finalizers.reverse();
    scene.edit("ConfigMap app", json!({ "metadata": { "finalizers": finalizers } })).await;
    scene.restart(|_| Vec::new()).await;
    scene.until_it_has("ConfigMap app", "", Value::Null).await;
    for child in children {
        assert_eq!(scene.get(child).await, Value::Null);
    }
    assert_ne!(scene.get("Secret shop/copy").await, Value::Null);
}

/// The owner is deleted after the operator has lost its rights in `shop`. It is held, since its child is still there.
async fn held_by_a_child_in_shop(world: World, lost: impl IntoIterator<Item = Fault>) -> Scene {
    let scene = Scene::new(world).await;
    scene.world.namespace("shop").await;
    scene
        .restart(|cluster| vec![step("Secret", cluster.informer::<Secret>().namespace("shop").start())])
        .await;
    scene.plan(&[secret("shop/db", json!({}))]).await;
    lost.into_iter().for_each(|fault| scene.relay.inject(fault).unwrap());
    scene.delete("ConfigMap app").await;
    let is_cleanup =
        |request: &&Request| request.query("labelSelector").is_some_and(|it| it.contains("/owner"));
    until(async || scene.relay.requests().iter().filter(is_cleanup).count() >= 3).await;
    assert_ne!(scene.get("ConfigMap app").await, Value::Null);
    scene
}

async fn an_owner_without_rights_to_its_remote_child_goes_once_that_namespace_is_deleted(world: World) {
    let scene = held_by_a_child_in_shop(world, [Fault::status(403).resource("secrets")]).await;
    // After a restart, no informer knows anything of that namespace.
    scene.restart(|_| Vec::new()).await;
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(scene.world.server.client());
    namespaces.delete("shop", &Default::default()).await.unwrap();
    scene.until_it_has("ConfigMap app", "", Value::Null).await;
}

async fn an_owner_without_any_rights_in_a_namespace_goes_once_the_watch_has_seen_its_child_go(world: World) {
    let lost = ["secrets", "namespaces"].map(|resource| Fault::status(403).resource(resource));
    let scene = held_by_a_child_in_shop(world, lost).await;
    scene.delete("Secret shop/db").await;
    scene.until_it_has("ConfigMap app", "", Value::Null).await;
}

/// The garbage collector takes the finalizer `orphan` away before a reconcile can see it.
async fn an_orphaning_delete_keeps_remote_children(world: World) {
    let scene = Scene::started(world).await;
    scene.plan(&[role("reader")]).await;
    let (owners, name) = scene.api("ConfigMap app");
    owners.delete(name, &DeleteParams::orphan()).await.unwrap();
    until(async || {
        !scene.get("ConfigMap app").await["metadata"]["finalizers"].to_string().contains("kube-informer")
    })
    .await;
    assert!(scene.get("ClusterRole reader").await.is_object());
}

async fn a_child_that_is_set_free_before_the_cache_shows_its_owner_going_is_not_taken_back(world: World) {
    let scene = lagging(world, "configmaps").await;
    scene.plan(&[secret("db", json!({}))]).await;
    scene.api("ConfigMap app").0.delete("app", &DeleteParams::orphan()).await.unwrap();
    scene.edit("Secret db", json!({ "metadata": { "ownerReferences": null } })).await;
    let is_waiting = || {
        scene
            .desk
            .lock()
            .last
            .iter()
            .flat_map(|(_, errors)| errors)
            .any(|it| it.kind() == ErrorKind::Terminating)
    };
    until(async || is_waiting()).await;
    assert_eq!(scene.get("Secret db").await["metadata"]["ownerReferences"], Value::Null);
}
