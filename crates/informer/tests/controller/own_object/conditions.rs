//! `ctx.set_condition`.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Api;
use kube::api::Patch;
use kube::core::PartialObjectMeta;
use kube_informer::{Action, Controller};
use kube_informer_testkit::Verb;
use serde_json::{Value, json};

use super::{App, Apps, count, reconcile_of, relayed};
use crate::support::{Journal, World, patch};

fn condition(type_: &str, status: &str) -> Value {
    json!({ "type": type_, "status": status, "reason": "Old", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" })
}

async fn conditions_are_written_only_when_they_change(world: World) {
    let (apps, (relay, cluster), journal) =
        (Apps::install(&world).await, relayed(&world).await, Journal::default());
    apps.create("a").await;
    let controller = Controller::new(&cluster.informer::<App>().start());
    tokio::spawn(controller.run_with(journal.clone(), async |app: Arc<App>, ctx, journal| {
        let big = ctx.set_condition("Big", app.spec.size > 2, "Measured", "").await?;
        let known = ctx.set_condition("Known", None, "Unasked", "nobody has asked").await?;
        journal.note(format!("{big} {known}"));
        anyhow::Ok(Action::done())
    }));
    let after = async |size: i32| {
        apps.resize("a", size).await;
        journal.expect(&["true true", "false false"]).await;
        // Times have whole seconds.
        tokio::time::sleep(Duration::from_secs(1)).await;
        serde_json::from_value::<[Condition; 2]>(apps.conditions("a").await).unwrap()
    };
    let ([first, known], [second, _], [third, _]) = (after(1).await, after(2).await, after(3).await);
    assert_eq!([&first, &known, &third].map(|it| &*it.status), ["False", "Unknown", "True"]);
    assert_eq!([&first, &second, &third].map(|it| it.observed_generation), [1, 2, 3].map(Some));
    assert!(
        first.last_transition_time == second.last_transition_time
            && second.last_transition_time < third.last_transition_time
    );
    let reads = relay.requests().iter().filter(|it| it.query("fieldSelector").is_some()).count();
    assert_eq!((count(&relay, Verb::Patch), reads), (6, 0));
}

async fn a_cache_without_the_status_erases_nothing_and_writes_nothing_twice(world: World) {
    let (apps, (relay, cluster)) = (Apps::install(&world).await, relayed(&world).await);
    apps.create("a").await;
    let theirs = condition("Theirs <&>", "True");
    apps.set_status("a", json!({ "conditions": [theirs] })).await;
    for is_new in [true, false] {
        let ctx = reconcile_of(cluster.informer::<PartialObjectMeta<App>>().start()).await;
        assert_eq!(ctx.set_condition("First", true, "Done", "").await.unwrap(), is_new);
        let ctx = reconcile_of(cluster.informer::<App>().transform(|app| app.status = None).start()).await;
        assert_eq!(ctx.set_condition("Second", true, "Done", "").await.unwrap(), is_new);
    }
    let all = apps.conditions("a").await;
    assert_eq!((&all[0], &all[1]["type"], &all[2]["type"]), (&theirs, &json!("First"), &json!("Second")));
    assert_eq!(count(&relay, Verb::Patch), 2);
}

async fn an_edit_during_the_reconcile_is_no_conflict_and_is_not_claimed_as_observed(world: World) {
    let (apps, (relay, cluster)) = (Apps::install(&world).await, relayed(&world).await);
    apps.create("a").await;
    let ctx = reconcile_of(cluster.informer::<App>().start()).await;
    apps.resize("a", 2).await;
    for (number, status) in [false, true].into_iter().enumerate() {
        patch(&apps.0, "a", json!({ "annotations": { "touched": number.to_string() } })).await;
        assert!(ctx.set_condition("Ready", status, "Done", "").await.unwrap());
    }
    let ready = &apps.conditions("a").await[0];
    assert_eq!((&ready["status"], &ready["observedGeneration"]), (&json!("True"), &json!(1)));
    assert_eq!(count(&relay, Verb::Patch), 2);
}

#[tokio::test]
async fn calls_that_run_side_by_side_take_one_request_each() {
    let world = World::new().await;
    let (apps, (relay, cluster)) = (Apps::install(&world).await, relayed(&world).await);
    apps.create("a").await;
    let ctx = reconcile_of(cluster.informer::<App>().start()).await;
    let types: Vec<String> = (0..12).map(|number| format!("Part{number}")).collect();
    let all =
        futures::future::try_join_all(types.iter().map(|type_| ctx.set_condition(type_, true, "Done", "")));
    assert_eq!((all.await.unwrap(), count(&relay, Verb::Patch)), (vec![true; 12], 12));
}

/// After lexfrei/cloudflare-tunnel-gateway-controller#435: a slow reconcile takes `observedGeneration` back.
async fn a_condition_of_a_later_generation_stays_unless_the_object_never_had_that(world: World) {
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    apps.set_status("a", json!({ "conditions": [condition("Ready", "True")] })).await;
    let ctx = reconcile_of(world.cluster.informer::<App>().start()).await;
    apps.resize("a", 2).await;
    for (observed, is_written) in [(2, false), (9, true)] {
        let mut later = condition("Ready", "True");
        later["observedGeneration"] = observed.into();
        apps.set_status("a", json!({ "conditions": [later] })).await;
        assert_eq!(ctx.set_condition("Ready", false, "Slow", "").await.unwrap(), is_written);
        assert_eq!(apps.conditions("a").await[0] == later, !is_written);
    }
}

async fn is_cut_to(limit: usize, world: World) {
    let apps = Apps::install_with(&world, |version| {
        let status = &mut version["schema"]["openAPIV3Schema"]["properties"]["status"];
        status["properties"]["conditions"]["items"]["properties"]["message"]["maxLength"] = limit.into();
    })
    .await;
    apps.create("a").await;
    let (ctx, message) = (reconcile_of(world.cluster.informer::<App>().start()).await, "é".repeat(23_000));
    assert!(ctx.set_condition("Ready", false, "Failed", &message).await.unwrap());
    assert_eq!(apps.conditions("a").await[0]["message"], "é".repeat(limit / 2 - 3) + " [cut]");
    assert!(!ctx.set_condition("Ready", false, "Failed", &message).await.unwrap());
}

/// After apecloud/kubeblocks#10324: an error of 47 kB leaves the status as it was.
async fn a_long_message_is_cut(world: World) {
    is_cut_to(32_768, world).await;
}

async fn a_message_is_cut_to_a_lower_limit_of_the_crd(world: World) {
    is_cut_to(200, world).await;
}

async fn a_built_in_condition_keeps_its_other_fields_and_comes_to_rest(world: World) {
    let (relay, cluster) = relayed(&world).await;
    let deployments = Api::<Deployment>::default_namespaced(world.server.client());
    let labels = json!({ "app": "a" });
    let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "c", "image": "i" }] } });
    let deployment = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "a" }, "spec": { "selector": { "matchLabels": labels }, "template": template } });
    deployments.patch("a", &kube::api::PatchParams::apply("test"), &Patch::Apply(deployment)).await.unwrap();
    let mut old = condition("Ours", "False");
    old["lastUpdateTime"] = "2021-01-01T00:00:00Z".into();
    deployments
        .patch_status("a", &Default::default(), &Patch::Merge(json!({ "status": { "conditions": [old] } })))
        .await
        .unwrap();

    let journal = Journal::default();
    let controller = Controller::new(&cluster.informer::<Deployment>().start());
    tokio::spawn(controller.run_with(journal.clone(), async |_: Arc<Deployment>, ctx, journal| {
        journal.note(ctx.set_condition("Ours", true, "Done", "").await?.to_string());
        anyhow::Ok(Action::done())
    }));
    journal.expect(&["true", "false"]).await;
    let ours = &json!(deployments.get("a").await.unwrap())["status"]["conditions"][0];
    assert_eq!((&ours["status"], &ours["lastUpdateTime"]), (&json!("True"), &old["lastUpdateTime"]));
    assert_eq!(count(&relay, Verb::Patch), 1);
}

async fn an_object_that_is_gone_is_no_error_and_its_successor_is_left_alone(world: World) {
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    let ctx = reconcile_of(world.cluster.informer::<App>().start()).await;
    apps.0.delete("a", &Default::default()).await.unwrap();
    assert!(!ctx.set_condition("Ready", true, "Done", "").await.unwrap());
    apps.create("a").await;
    assert!(!ctx.set_condition("Ready", true, "Done", "").await.unwrap());
    assert_eq!(apps.conditions("a").await, Value::Null);
}

async fn error_with(world: World, edit: impl FnOnce(&mut Value)) -> String {
    Apps::install_with(&world, edit).await.create("a").await;
    let ctx = reconcile_of(world.cluster.informer::<App>().start()).await;
    ctx.set_condition("Ready", true, "Done", "").await.unwrap_err().to_string()
}

async fn a_condition_that_is_pruned_is_an_error(world: World) {
    let without = |version: &mut Value| {
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({ "type": "object" });
    };
    assert!(error_with(world, without).await.contains("need status.conditions"));
}

async fn a_missing_subresource_is_an_error(world: World) {
    assert!(
        error_with(world, |version| version["subresources"] = json!({}))
            .await
            .contains("no status subresource")
    );
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn it_needs_no_right_to_get() {
    let world = World::real().await;
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    let rule = |resource: &str, verbs: &[&str]| json!({ "apiGroups": ["example.com"], "resources": [resource], "verbs": verbs });
    let user = world.user_with(vec![rule("apps", &["list", "watch"]), rule("apps/status", &["patch"])]).await;
    let ctx = reconcile_of(user.informer::<App>().namespace("default").start()).await;
    apps.set_status("a", json!({ "conditions": [condition("Theirs", "True")] })).await;
    assert!(ctx.set_condition("Ready", true, "Done", "").await.unwrap());
    assert_eq!(apps.conditions("a").await.as_array().unwrap().len(), 2);
}

on_both_servers!(
    conditions_are_written_only_when_they_change,
    a_cache_without_the_status_erases_nothing_and_writes_nothing_twice,
    an_edit_during_the_reconcile_is_no_conflict_and_is_not_claimed_as_observed,
    a_condition_of_a_later_generation_stays_unless_the_object_never_had_that,
    a_long_message_is_cut,
    a_message_is_cut_to_a_lower_limit_of_the_crd,
    a_built_in_condition_keeps_its_other_fields_and_comes_to_rest,
    an_object_that_is_gone_is_no_error_and_its_successor_is_left_alone,
    a_condition_that_is_pruned_is_an_error,
    a_missing_subresource_is_an_error,
);
