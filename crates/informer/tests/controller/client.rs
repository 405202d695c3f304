//! `ctx.client()`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use kube::core::Selector;
use kube_informer::{Action, Cluster, Controller, InformerBuilder, LeaderElection};
use kube_informer_testkit::Fault;
use serde_json::json;

use crate::support::{Journal, World, object, soon, until};
use crate::warnings::Warnings;

/// Runs `write` in the first reconcile, with a watch of Secrets that lags. It asks for a second at once, and gives the
/// number of Secrets that this sees.
async fn seen_after<R: Future<Output = kube::Result<()>> + Send + 'static>(
    world: &World,
    lag: Duration,
    options: fn(InformerBuilder<Secret>) -> InformerBuilder<Secret>,
    write: impl FnOnce(Api<Secret>) -> R + Clone + Send + Sync + 'static,
) -> String {
    let relay = world.server.relay().await.unwrap();
    relay.inject(Fault::lag(lag).resource("secrets")).unwrap();
    let cluster = Cluster::from_config(relay.config()).unwrap();
    let (secrets, journal) = (options(cluster.informer().streaming_list(false)).start(), Journal::default());
    let (notes, has_written) = (journal.clone(), Arc::new(AtomicBool::new(false)));
    soon(secrets.synced()).await.unwrap();
    let controller = Controller::new(&cluster.informer::<ConfigMap>().namespace("default").start());
    let running = tokio::spawn(controller.run(async move |_, ctx| {
        let is_first = !has_written.swap(true, SeqCst);
        if is_first {
            write.clone()(Api::default_namespaced(ctx.client())).await?;
        }
        // After the write, and the controller was never given this informer.
        let seen = ctx.matching(&secrets, Some("default"), &Selector::default()).await?.len();
        if !is_first {
            notes.note(seen.to_string());
            notes.note("end");
        }
        Ok(if is_first { Action::requeue_after(Duration::ZERO) } else { Action::done() })
    }));
    let seen = journal.up_to("end").await.remove(0);
    running.abort();
    seen
}

async fn create(api: Api<Secret>, name: &str, dry_run: bool) -> kube::Result<()> {
    api.create(&PostParams { dry_run, field_manager: None }, &object(json!({ "name": name }))).await.map(drop)
}

async fn the_next_reconcile_sees_its_writes(world: World) {
    let (lag, all) = (Duration::from_millis(700), std::convert::identity);
    world.create("a", "1").await;
    let three = async |api: Api<Secret>| {
        futures::future::try_join_all(["x", "y", "z"].map(|name| create(api.clone(), name, false)))
            .await
            .map(drop)
    };
    assert_eq!(seen_after(&world, lag, all, three).await, "3");
    assert_eq!(
        seen_after(&world, lag, all, async |api| api.delete("x", &Default::default()).await.map(drop)).await,
        "2"
    );
    let fleeting = async |api: Api<Secret>| {
        create(api.clone(), "fleeting", false).await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        api.delete("fleeting", &Default::default()).await.map(drop)
    };
    assert_eq!(seen_after(&world, lag, all, fleeting).await, "2");
    let clear = async |api: Api<Secret>| {
        api.delete_collection(&Default::default(), &Default::default()).await.map(drop)
    };
    assert_eq!(seen_after(&world, lag, all, clear).await, "0");
}

async fn dry_runs_and_hidden_writes_are_not_waited_for(world: World) {
    // Longer than a test waits.
    let (lag, all) = (Duration::from_secs(3600), std::convert::identity);
    world.create("a", "1").await;
    world.secret("x", "1").await;
    assert_eq!(seen_after(&world, lag, all, async |api| create(api, "dry", true).await).await, "1");
    let dry = async |api: Api<Secret>| api.delete("x", &DeleteParams::default().dry_run()).await.map(drop);
    assert_eq!(seen_after(&world, lag, all, dry).await, "1");
    assert_eq!(
        seen_after(&world, lag, |it| it.labels("v"), async |api| create(api, "y", false).await).await,
        "1"
    );
    assert_eq!(
        seen_after(&world, lag, |it| it.fields("type=other"), async |api| create(api, "z", false).await)
            .await,
        "0"
    );
}

on_both_servers!(the_next_reconcile_sees_its_writes, dry_runs_and_hidden_writes_are_not_waited_for);

#[tokio::test]
async fn it_waits_out_a_429_has_the_field_manager_and_stops_writing_with_the_term() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.server.inject(Fault::status(429).writes().resource("secrets").times(2)).unwrap();
    let cluster = world.cluster.clone().field_manager("mine");
    let ((give, mut given), (stop, stopped)) =
        (tokio::sync::mpsc::unbounded_channel(), tokio::sync::oneshot::channel::<()>());
    let controller = Controller::new(&cluster.informer::<ConfigMap>().start());
    let controller = controller.leader_election(&LeaderElection::new(&cluster, "lock")).shutdown_on(stopped);
    let running = tokio::spawn(controller.run(async move |_, ctx| {
        let api = Api::<Secret>::default_namespaced(ctx.client());
        give.send((create(api.clone(), "x", false).await, api))?;
        Ok(Action::done())
    }));
    let (created, api) = soon(given.recv()).await.unwrap();
    created.unwrap();
    let requests = world.requests_for("secrets");
    assert_eq!(requests.iter().filter(|it| it.query("fieldManager") == Some("mine")).count(), 3);

    create(api.clone(), "y", false).await.unwrap();
    drop(stop);
    soon(running).await.unwrap().unwrap();
    assert!(create(api.clone(), "z", false).await.unwrap_err().to_string().contains("not the leader"));
    until(async || api.list(&Default::default()).await.unwrap().items.len() == 2).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_missing_right_is_logged_as_the_rule_that_grants_it() {
    let (world, warnings) = (World::real().await, Warnings::capture());
    world.create("a", "1").await;
    let user = world.user_with(Vec::new()).await;
    let controller = Controller::new(&user.informer::<ConfigMap>().namespace("default").start());
    tokio::spawn(controller.run_with((), async |_: Arc<_>, ctx, ()| {
        create(Api::default_namespaced(ctx.client()), "x", false).await.map(|()| Action::done())
    }));
    warnings
        .expect(
            r#"Role in namespace "default": {apiGroups: [""], resources: ["secrets"], verbs: ["create"]}"#,
        )
        .await;
    let error = soon(user.informer::<Secret>().start().synced()).await.unwrap_err().to_string();
    assert!(
        error
            .ends_with(r#"ClusterRole: {apiGroups: [""], resources: ["secrets"], verbs: ["list", "watch"]}"#),
        "{error}"
    );
}
