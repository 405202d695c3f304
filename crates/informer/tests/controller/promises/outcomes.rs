//! Timeouts, terminal errors, single wake-ups, and tasks that finish.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Context, Controller, Key, Shutdown, Terminal};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;
use tokio::sync::Notify;

use super::{replicas, warning};
use crate::support::{A_WHILE, Journal, World, informers, owner, patch, until, value};

on_both_servers!(
    a_timeout_is_a_failure_that_is_counted_apart,
    a_terminal_error_waits_for_a_change_however_it_is_wrapped,
    a_policy_that_gives_up_calls_off_an_older_requeue,
    one_change_wakes_a_key_once_however_many_ways_lead_there,
    graceful_tasks_finish_while_the_lease_is_held,
);

/// After kubernetes-sigs/controller-runtime#3381: a reconcile that was cut off looked like any other in the metrics.
async fn a_timeout_is_a_failure_that_is_counted_apart(world: World) {
    let (recorder, journal) = (PrometheusBuilder::new().build_recorder(), Journal::default());
    let _recording = metrics::set_default_local_recorder(&recorder);
    world.create("a", "1").await;
    let controller = Controller::new(&world.informers().0).reconcile_timeout(A_WHILE);
    tokio::spawn(controller.run_with(journal.clone(), async |_: Key, _, journal: Journal| {
        let _guard = journal.note_on_drop("over");
        match journal.count("over") {
            0 => std::future::pending().await,
            1 => Err("the reconcile's own deadline has passed"),
            _ => Ok(Action::done()),
        }
    }));
    until(async || recorder.handle().render().contains(r#"result="success"} 1"#)).await;
    for line in [
        r#"reconcile_timeouts_total{controller="configmap"} 1"#,
        r#"reconcile_errors_total{controller="configmap"} 2"#,
    ] {
        assert!(recorder.handle().render().contains(line), "{line}");
    }
}

#[derive(Debug, thiserror::Error)]
enum OwnError {
    #[error(transparent)]
    Invalid(#[from] Terminal),
}

async fn a_terminal_error_waits_for_a_change_however_it_is_wrapped(world: World) {
    let (recorder, journal) = (PrometheusBuilder::new().build_recorder(), Journal::default());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let names = ["bare", "context", "own"];
    for name in names {
        world.create(name, "1").await;
    }
    let reconcile =
        async |map: Arc<ConfigMap>, _: Context<ConfigMap>, journal: Journal| -> anyhow::Result<Action> {
            journal.note(map.name_any());
            let error = Terminal::new("the password hush is too short");
            Err(match &*map.name_any() {
                "bare" => error.into(),
                "context" => anyhow::Error::from(error).context("cannot deploy"),
                _ => OwnError::from(error).into(),
            })
        };
    let relay = world.server.relay().await.unwrap();
    let _replicas = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&informers(cluster).0).run_with(journal.clone(), reconcile))
    })
    .await;
    journal.expect(&names).await;
    journal.expect_silence().await;
    assert!(!warning(&world, "own", "ReconcileGaveUp").await.contains("hush"));
    world.set("own", "2").await;
    journal.expect(&["own"]).await;
    let line = r#"controller_runtime_terminal_reconcile_errors_total{controller="configmap"} 4"#;
    until(async || recorder.handle().render().contains(line)).await;
}

async fn a_policy_that_gives_up_calls_off_an_older_requeue(world: World) {
    const REQUEUE: Duration = Duration::from_secs(2);
    let journal = Journal::default();
    world.create("a", "good").await;
    let runner = Controller::new(&world.informers().0).run_with(
        journal.clone(),
        async |map: Arc<ConfigMap>, _, journal: Journal| {
            journal.note(value(&*map));
            if value(&*map) == "good" { Ok(Action::requeue_after(REQUEUE)) } else { Err("no luck") }
        },
    );
    tokio::spawn(runner.on_error(|_, _, _| Action::done()));
    journal.expect(&["good"]).await;
    world.set("a", "bad").await;
    journal.up_to("bad").await;
    tokio::time::sleep(REQUEUE).await;
    journal.expect_silence().await;
}

async fn one_change_wakes_a_key_once_however_many_ways_lead_there(world: World) {
    let mut owners = owner("v1", "ConfigMap", "a");
    owners[0]["uid"] = json!(world.create("a", "1").await.metadata.uid);
    world.child("child", owners).await;
    let (maps, secrets) = world.informers();
    let controller = Controller::new(&maps).owns(&secrets).watches(&secrets, |_| ["default/a"]);
    let journal = Journal::of_reads(controller, async move |_, ctx| {
        ctx.matching(&secrets, None, &Default::default()).await?;
        Ok(value(&*ctx.get(&secrets, "default/child").await?.unwrap()))
    });
    journal.expect_only(&["a: "]).await;
    for round in 0..30 {
        patch(&world.secrets, "child", json!({ "labels": { "v": round.to_string() } })).await;
        journal.expect(&[&format!("a: {round}")]).await;
    }
    journal.expect_silence().await;
}

async fn graceful_tasks_finish_while_the_lease_is_held(world: World) {
    let (relay, journal, answer) =
        (world.server.relay().await.unwrap(), Journal::default(), Arc::new(Notify::new()));
    let [leader, _standby] = replicas(&relay, |manager, _| {
        let (everywhere, leading, answer) = (journal.clone(), journal.clone(), answer.clone());
        let server = async move |shutdown: Shutdown| {
            shutdown.await;
            answer.notified().await;
            everywhere.note("answered");
            anyhow::Ok(())
        };
        let sweeper = move |shutdown: Shutdown| {
            let leading = leading.clone();
            async move {
                leading.note("sweeps");
                shutdown.await;
                leading.note("heard");
                anyhow::Ok(())
            }
        };
        manager.graceful_task("server", server).graceful_leader_task("sweeper", sweeper)
    })
    .await;
    journal.expect(&["sweeps"]).await;
    tokio::join!(leader.shut_down(), async {
        journal.expect(&["heard"]).await;
        journal.expect_silence().await;
        assert!(world.lease_is_held().await);
        answer.notify_one();
    });
    journal.expect(&["answered", "sweeps"]).await;
}
