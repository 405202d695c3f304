//! The testkit's `ReconcileTest`, on what users of fake clients and mocks have reported.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use kube_informer::{Action, Context, Controller, Error, ErrorKind, Index, Informer, Key, Phase, State};
use kube_informer_testkit::{Fault, ReconcileTest, Verb};
use serde_json::{Value, json};

use crate::apps::{App, AppSpec, Apps};
use crate::support::{World, nothing, object, patch, until};

on_both_servers!(
    a_given_status_is_stored_and_only_its_subresource_changes_it,
    children_are_applied_repaired_and_pruned,
    an_object_that_is_given_as_terminating_is_cleaned_up,
    events_need_no_script_and_come_in_order,
);

const NO_WRITES: [&str; 0] = [];

/// With the ConfigMap `default/site`.
async fn on(world: World) -> ReconcileTest {
    let test = ReconcileTest::on(world.server).await.unwrap();
    test.apply(&site(json!({}))).await.unwrap();
    test
}

fn site(data: Value) -> ConfigMap {
    serde_json::from_value(json!({ "metadata": { "name": "site" }, "data": data })).unwrap()
}

/// A Secret for each entry of the ConfigMap.
async fn secrets_of(
    map: Arc<ConfigMap>,
    ctx: Context<ConfigMap>,
    secrets: Informer<Secret>,
) -> Result<Action, Error> {
    for (name, text) in map.data.iter().flatten() {
        ctx.apply(&secrets, json!({ "metadata": { "name": name, "labels": { "v": text } } })).await?;
    }
    ctx.prune(&secrets).await?;
    Ok(Action::requeue_after(Duration::from_secs(60)))
}

/// kubernetes-sigs/controller-runtime#2230: a plain update of the fake client changed the status, so wrong code passed.
async fn a_given_status_is_stored_and_only_its_subresource_changes_it(world: World) {
    Apps::install(&world).await;
    let (test, mut app) = (on(world).await, App::new("a", AppSpec { size: 1 }));
    let old = json!({ "type": "Old", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    app.status = serde_json::from_value(json!({ "conditions": [old] })).unwrap();
    test.apply(&app).await.unwrap();
    let called = test.run("default/a", async |_, ctx: Context<App>| {
        ctx.set_condition("Ready", true, "Done", "").await?;
        let api = Api::<App>::default_namespaced(ctx.client());
        let without_status = App { status: None, ..api.get("a").await? };
        api.replace("a", &PostParams::default(), &without_status).await.map(|_| Ok(Action::done()))?
    });
    let called = called.await.unwrap();
    assert_eq!(called.result.unwrap(), Action::done());
    assert_eq!(called.writes, ["patch apps/status default/a", "update apps default/a"]);
    let conditions = test.get::<App>("default/a").await.unwrap().unwrap().status.unwrap().conditions;
    assert_eq!(Vec::from_iter(conditions.iter().map(|it| &it.type_)), ["Old", "Ready"]);
}

/// kubernetes-sigs/controller-runtime#2341: the fake client refused server-side apply.
async fn children_are_applied_repaired_and_pruned(world: World) {
    let test = on(world).await;
    let secrets = test.cluster().informer().start();
    let call = async || test.run_with("default/site", secrets.clone(), secrets_of).await.unwrap();
    test.apply(&site(json!({ "a": "1", "b": "1" }))).await.unwrap();
    let first = call().await;
    assert_eq!(first.result.unwrap(), Action::requeue_after(Duration::from_secs(60)));
    assert_eq!(first.writes, ["apply secrets default/a", "apply secrets default/b"]);
    assert_eq!(call().await.writes, NO_WRITES);

    patch(&Api::<Secret>::default_namespaced(test.server().client()), "b", json!({ "labels": { "v": "2" } }))
        .await;
    test.apply(&site(json!({ "b": "1" }))).await.unwrap();
    assert_eq!(call().await.writes, ["apply secrets default/b", "delete secrets default/a"]);
    assert_eq!(test.get::<Secret>("default/a").await.unwrap(), None);
    assert_eq!(test.get::<Secret>("default/b").await.unwrap().unwrap().labels()["v"], "1");
}

/// kubernetes/client-go#439: two creates with a `generateName` collided. kubernetes-sigs/controller-runtime#2362: an update of a
/// stale version succeeded.
#[tokio::test]
async fn generated_names_uids_and_resource_versions_are_the_servers() {
    let test = on(World::new().await).await;
    let called = test.run_with("default/site", (), async |_: Key, ctx: Context<ConfigMap>, ()| {
        let (api, post) = (Api::<Secret>::default_namespaced(ctx.client()), PostParams::default());
        let wanted = object(json!({ "generateName": "token-" }));
        let (one, other) = (api.create(&post, &wanted).await?, api.create(&post, &wanted).await?);
        assert!(one.name_any() != other.name_any() && one.uid() != other.uid());
        api.create(&PostParams { dry_run: true, ..post.clone() }, &wanted).await?;
        let maps = Api::<ConfigMap>::default_namespaced(ctx.client());
        patch(&maps, "site", json!({ "labels": { "v": "2" } })).await;
        maps.replace("site", &post, &ctx.object().unwrap()).await.map(|_| Action::done())
    });
    let called = called.await.unwrap();
    assert!(matches!(called.result, Err(kube::Error::Api(status)) if status.code == 409));
    let creation = "create secrets default";
    assert_eq!(
        called.writes,
        [creation, creation, "patch configmaps default/site", "update configmaps default/site"]
    );
}

/// kubernetes-sigs/controller-runtime#2184: the fake client kept an object that had a `deletionTimestamp` and no finalizer.
async fn an_object_that_is_given_as_terminating_is_cleaned_up(world: World) {
    let test = on(world).await;
    let mut old: ConfigMap =
        object(json!({ "namespace": "shop", "name": "old", "deletionTimestamp": "2020-01-01T00:00:00Z" }));
    assert!(test.apply(&old).await.unwrap_err().to_string().contains("no finalizer"));
    old.finalizers_mut().push("example.com/dns".into());
    assert!(test.apply(&old).await.unwrap().metadata.deletion_timestamp.is_some());
    let reconcile = async |_: Key, ctx: Context<ConfigMap>, action: Action| {
        assert_eq!(ctx.object().is_some(), test.get::<ConfigMap>("shop/old").await.unwrap().is_some());
        let cleanup = async |phase| {
            if let Phase::Cleanup(_) = phase { Ok::<_, kube::Error>(action) } else { panic!("it lives") }
        };
        ctx.finalizer("example.com/dns", cleanup).await
    };
    let call = async |action| test.run_with("shop/old", action, reconcile).await.unwrap().writes;
    assert_eq!(call(Action::requeue_after(Duration::from_secs(1))).await, NO_WRITES);
    assert_eq!(call(Action::done()).await, ["patch configmaps shop/old"]);
    assert_eq!(test.get::<ConfigMap>("shop/old").await.unwrap(), None);
    assert_eq!(call(Action::done()).await, NO_WRITES);
}

/// kubernetes-sigs/controller-runtime#1948: the fake client had no indexes.
#[tokio::test]
async fn every_informer_and_index_of_the_state_is_up_to_date() {
    let test = on(World::new().await).await;
    let secrets = test.cluster().informer::<Secret>().transform(|secret| secret.data = None).start();
    let by_value: Index<Secret, String> = secrets.index("v", |secret| secret.labels().get("v").cloned());
    for value in ["1", "2", "3"] {
        test.apply::<Secret>(&object(json!({ "name": "db", "labels": { "v": value } }))).await.unwrap();
        let called = test.run("default/site", async |_, ctx: Context<ConfigMap>| {
            assert_eq!(secrets.get("default/db").unwrap().labels()["v"], value);
            assert_eq!(ctx.indexed(&by_value, value).await?.len(), 1);
            assert_eq!(ctx.get(&secrets, "default/db").await?.unwrap().labels()["v"], value);
            assert_eq!(ctx.fetch::<Secret>("default/db").await?.unwrap().labels()["v"], value);
            assert_eq!(ctx.get(&secrets, "default/other").await?, None);
            Ok(Action::done())
        });
        assert_eq!(called.await.unwrap().result.unwrap(), Action::done());
    }
}

/// kubernetes-sigs/controller-runtime#1048: there was no way to test what a reconcile does with an error.
#[tokio::test]
async fn a_fault_meets_the_next_call_alone() {
    let test = on(World::new().await).await;
    let secrets = test.cluster().informer().start();
    let call = || test.run_with("default/site", secrets.clone(), secrets_of);
    test.apply(&site(json!({ "a": "1" }))).await.unwrap();
    test.inject(Fault::status(403).resource("secrets")).unwrap();
    let refused = call().await.unwrap();
    assert_eq!(refused.result.unwrap_err().kind(), ErrorKind::Forbidden);
    assert_eq!(refused.writes, ["apply secrets default/a"]);

    test.inject(Fault::lost_answer()).unwrap();
    assert!(call().await.unwrap().result.is_err());
    assert_eq!(call().await.unwrap().writes, NO_WRITES, "the server has done that write");

    test.apply(&site(json!({}))).await.unwrap();
    test.inject(Fault::status(500).verbs([Verb::Delete])).unwrap();
    assert!(call().await.unwrap_err().to_string().starts_with("cannot prune secrets default/a"));
    assert_eq!(test.last_writes(), ["delete secrets default/a"]);
}

#[tokio::test]
async fn an_informer_that_was_blocked_is_up_to_date_or_has_failed_again() {
    let test = on(World::new().await).await;
    let secrets = test.cluster().informer::<Secret>().start();
    let count = async || {
        let call =
            test.run_with("default/site", (), async |_: Key, _: Context<ConfigMap>, ()| Err(secrets.len()));
        call.await.unwrap().result.unwrap_err()
    };
    assert_eq!(count().await, 0);
    let of_reads = |fault: Fault| fault.resource("secrets").verbs([Verb::List, Verb::Watch]);
    test.server().inject(of_reads(Fault::status(403))).unwrap();
    secrets.relist();
    until(async || secrets.status().state() == State::Blocked).await;
    test.apply::<Secret>(&object(json!({ "name": "db" }))).await.unwrap();
    assert_eq!(count().await, 0);

    test.server().clear_faults();
    test.server().inject(of_reads(Fault::stall())).unwrap();
    let answer_late = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        test.server().clear_faults();
    };
    assert_eq!(tokio::join!(count(), answer_late).0, 1);
}

#[tokio::test]
async fn a_fault_ends_with_a_call_that_is_cancelled() {
    let test = on(World::new().await).await;
    let (secrets, begun) = (test.cluster().informer().start(), tokio::sync::Notify::new());
    test.apply(&site(json!({ "a": "1" }))).await.unwrap();
    test.inject(Fault::status(403).writes()).unwrap();
    let hanging = test.run("default/site", async |_, _: Context<ConfigMap>| {
        begun.notify_one();
        std::future::pending().await
    });
    tokio::select! {
        ended = hanging => panic!("{ended:?}"),
        () = begun.notified() => {}
    }
    let next = test.run_with("default/site", secrets, secrets_of).await.unwrap();
    assert!(next.result.is_ok(), "{next:?}");
}

/// kube-rs/kube#1108: a mock had to be told of each request and its answer, those for Events too.
async fn events_need_no_script_and_come_in_order(world: World) {
    let test = on(world).await;
    for _ in 0..2 {
        let called = test.run("kube-public", async |_, ctx: Context<Namespace>| {
            ctx.warning("Slow", "it takes long").await;
            ctx.event("Done", "at last").await;
            Err("and yet it fails".into())
        });
        let called = called.await.unwrap();
        assert_eq!(called.events, ["Warning Slow: it takes long", "Normal Done: at last"]);
        assert_eq!(called.writes, NO_WRITES);
    }
}

#[tokio::test]
async fn a_call_that_no_controller_would_make_is_an_error() {
    let test = on(World::new().await).await;
    let secrets = test.cluster().informer().start();
    for (key, why) in [("default/typo", "has no such object"), ("site", "namespace")] {
        let error = test.run_with(key, secrets.clone(), secrets_of).await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot reconcile {key}: ")) && error.contains(why), "{error}");
    }
    let selected = Controller::new(&test.cluster().informer().labels("team=ads").start());
    assert!(test.run_on(selected, "default/site", secrets, secrets_of).await.is_err());
    for _ in 0..2 {
        let error = test.run_with("default/a", (), nothing::<App>).await.unwrap_err().to_string();
        assert!(error.contains("apps.example.com"), "{error}");
    }
}
