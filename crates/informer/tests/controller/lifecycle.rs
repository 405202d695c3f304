//! Starting, failing, retrying and stopping.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Action, Controller, ErrorKind, LeaderElection, WorkQueue};
use kube_informer_testkit::Fault;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::sync::{oneshot, watch};

use crate::support::{A_WHILE, Journal, World, soon, until};

#[tokio::test]
async fn workers_start_when_every_informer_has_synced_however_long_that_takes() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.server.inject(Fault::stall().resource("secrets")).unwrap();
    let (maps, secrets) = world.informers();
    let journal = Journal::of(Controller::new(&maps).owns(&secrets).start_timeout(Duration::ZERO));
    soon(maps.synced()).await.unwrap();
    journal.expect_silence().await;
    world.server.clear_faults();
    journal.expect(&["a=1"]).await;
}

#[tokio::test]
async fn a_forbidden_informer_ends_the_run_and_names_the_resource() {
    let world = World::new().await;
    world.server.inject(Fault::status(403).resource("secrets")).unwrap();
    let (maps, secrets) = world.informers();
    let controller = Controller::new(&maps).owns(&secrets).start_timeout(A_WHILE);
    let error = soon(controller.run(async move |_key, _ctx| Ok(Action::done()))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Forbidden);
    assert!(error.to_string().contains(r#"secrets in namespace "default""#), "{error}");
}

#[tokio::test]
async fn a_right_that_is_granted_in_time_lets_the_controller_start() {
    let world = World::new().await;
    world.create("a", "1").await;
    world.server.inject(Fault::status(403).resource("secrets")).unwrap();
    let (maps, secrets) = world.informers();
    let journal = Journal::of(Controller::new(&maps).owns(&secrets).start_timeout(Duration::MAX));
    soon(secrets.synced()).await.unwrap_err();
    world.server.clear_faults();
    journal.expect(&["a=1"]).await;
}

#[tokio::test]
async fn options_that_cannot_work_end_the_run_at_once() {
    let world = World::new().await;
    let (maps, election) = (world.informers().0, |name| LeaderElection::new(&world.cluster, name));
    let brief = election("lock").lease_duration(Duration::from_millis(1500));
    for (controller, words) in [
        (Controller::new(&maps).workers(0), "no workers"),
        (Controller::new(&maps).leader_election(&brief), "whole number of seconds"),
        (Controller::new(&maps).leader_election(&election("")), "cannot be named"),
        (
            Controller::new(&world.cluster.informer::<ConfigMap>().namespace("").start()),
            "name of a namespace",
        ),
    ] {
        let run = controller.start_timeout(Duration::MAX).run(async |_, _| Ok(Action::done()));
        let error = soon(run).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn errors_of_any_type_and_panics_are_retried_and_counted_under_controller_runtimes_names() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let world = World::new().await;
    world.create("a", "1").await;
    let (maps, api, attempts) = (world.informers().0, world.maps.clone(), Arc::new(AtomicU32::new(0)));
    let controller =
        Controller::new(&maps).workers(3).leader_election(&LeaderElection::new(&world.cluster, "lock"));
    tokio::spawn(controller.run(async move |_key, _ctx| {
        match attempts.fetch_add(1, SeqCst) {
            0 => drop(api.get("missing").await?),
            1 => drop(maps.lookup("elsewhere/a").certain()?),
            2 => Err(anyhow::anyhow!("no luck"))?,
            3 => panic!("the reconcile's own panic"),
            4 => return Ok(Action::requeue_after(Duration::from_millis(10))),
            _ => {}
        }
        Ok(Action::done())
    }));

    let has = |line: &str| recorder.handle().render().lines().any(|rendered| rendered == line);
    until(async || has(r#"controller_runtime_reconcile_total{controller="configmap",result="success"} 1"#))
        .await;
    let (controller, queue) = (r#"{controller="configmap"}"#, r#"{name="configmap",controller="configmap"}"#);
    for line in [
        r#"controller_runtime_reconcile_total{controller="configmap",result="error"} 4"#.to_owned(),
        r#"controller_runtime_reconcile_total{controller="configmap",result="requeue_after"} 1"#.to_owned(),
        r#"leader_election_master_status{name="lock"} 1"#.to_owned(),
        format!("controller_runtime_reconcile_errors_total{controller} 4"),
        format!("controller_runtime_reconcile_panics_total{controller} 1"),
        format!("controller_runtime_reconcile_time_seconds_count{controller} 6"),
        format!("controller_runtime_max_concurrent_reconciles{controller} 3"),
        format!("controller_runtime_active_workers{controller} 0"),
        format!("workqueue_adds_total{queue} 6"),
        format!("workqueue_retries_total{queue} 4"),
        format!("workqueue_depth{queue} 0"),
        format!("workqueue_queue_duration_seconds_count{queue} 6"),
        format!("workqueue_work_duration_seconds_count{queue} 6"),
    ] {
        assert!(has(&line), "no {line} in\n{}", recorder.handle().render());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_worker_shows_in_the_gauges_of_unfinished_work() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let queue = metrics::with_local_recorder(&recorder, || WorkQueue::builder().name("q").build());
    let gauge = |name: &str| {
        let rendered = recorder.handle().render();
        rendered.lines().find(|line| line.starts_with(name)).unwrap().rsplit(' ').next().unwrap().to_owned()
    };
    let gauges =
        || ["workqueue_unfinished_work_seconds", "workqueue_longest_running_processor_seconds"].map(gauge);
    ["a", "b"].into_iter().for_each(|key| queue.add(key));
    let stuck = [queue.pop().await.unwrap(), queue.pop().await.unwrap()];
    tokio::time::sleep(Duration::from_millis(60_100)).await;
    assert_eq!(gauges(), ["120", "60"]);
    stuck.into_iter().for_each(|work| work.done());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(gauges(), ["0", "0"]);
}

#[tokio::test]
async fn a_key_that_always_panics_disturbs_no_other() {
    let world = World::new().await;
    world.create("bad", "1").await;
    let journal = Journal::default();
    let notes = journal.clone();
    let slow = WorkQueue::builder().backoff(Duration::from_secs(3600), Duration::MAX);
    tokio::spawn(Controller::new(&world.informers().0).workers(1).queue(slow).run(async move |key, _| {
        notes.note(key.name());
        assert_ne!(key.name(), "bad", "the reconcile's own panic");
        Ok(Action::done())
    }));
    journal.expect(&["bad"]).await;
    world.create("good", "1").await;
    journal.expect(&["good"]).await;
}

#[tokio::test]
async fn shutdown_lets_the_workers_finish_and_starts_nothing_new() {
    let world = World::new().await;
    for name in ["a", "b", "c"] {
        world.create(name, "1").await;
    }
    let (journal, (open, gate), (stop, stopped)) =
        (Journal::default(), watch::channel(false), oneshot::channel::<()>());
    let notes = journal.clone();
    let controller = Controller::new(&world.informers().0).workers(2).shutdown_on(stopped);
    let running = tokio::spawn(controller.run(async move |key, _| {
        notes.note(key.name());
        gate.clone().wait_for(|open| *open).await?;
        notes.note("finished");
        Ok(Action::done())
    }));
    journal.expect(&["a", "b"]).await;
    drop(stop);
    journal.expect_silence().await;
    assert!(!running.is_finished());
    open.send(true).unwrap();
    soon(running).await.unwrap().unwrap();
    journal.expect(&["finished", "finished"]).await;
    journal.expect_silence().await;
}

#[tokio::test]
async fn dropping_the_run_cancels_its_reconciles() {
    let world = World::new().await;
    world.create("a", "1").await;
    let (alive, _) = watch::channel(());
    let watched = alive.clone();
    let running = tokio::spawn(Controller::new(&world.informers().0).run(async move |_, _| {
        let _alive = alive.subscribe();
        std::future::pending().await
    }));
    until(async || watched.receiver_count() == 1).await;
    running.abort();
    soon(watched.closed()).await;
}

#[tokio::test]
async fn any_of_several_signals_shuts_down() {
    let world = World::new().await;
    let controller = Controller::new(&world.informers().0).shutdown_on(async {});
    let run = controller.shutdown_on(std::future::pending::<()>()).run(async |_, _| Ok(Action::done()));
    assert_eq!(soon(run).await, Ok(()));
}
