//! The manager. Its signals are tested with the `webapp` example.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_informer::{Action, Cluster, Context, Controller, ErrorKind, Key, LeaderElection, Manager};
use kube_informer_testkit::Fault;
use tokio::sync::{Notify, oneshot};

use crate::support::{Journal, World, free_address, informers, page, soon, until, value};

async fn note<K>(key: Key, _: Context<K>, (journal, who): (Journal, &'static str)) -> kube::Result<Action> {
    journal.note(format!("{who} {}", key.name()));
    Ok(Action::done())
}

fn manager(cluster: &Cluster) -> Manager {
    Manager::new(cluster).shutdown_on(pending::<()>())
}

#[tokio::test]
async fn one_election_covers_all_controllers_and_leader_tasks_and_a_standby_is_ready() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create("map", "1").await;
    world.secret("secret", "1").await;
    let replica = |who: &'static str| {
        let ((maps, secrets), address, (stop, stopped)) =
            (informers(&world.cluster), free_address(), oneshot::channel::<()>());
        let (everywhere, leading) = (journal.clone(), journal.clone());
        let manager = Manager::new(&world.cluster)
            .election(&LeaderElection::new(&world.cluster, "lock"))
            .add(Controller::new(&maps).run_with((journal.clone(), who), note))
            .add(Controller::new(&secrets).run_with((journal.clone(), who), note))
            .task("everywhere", async move {
                everywhere.note(format!("{who} runs"));
                anyhow::Ok(())
            })
            .leader_task("leading", move || {
                leading.note(format!("{who} leads"));
                pending::<anyhow::Result<()>>()
            });
        (tokio::spawn(manager.serve(&address).shutdown_on(stopped).run()), address, stop)
    };
    let (first, first_address, stop) = replica("1");
    journal.expect_only(&["1 runs", "1 leads", "1 map", "1 secret"]).await;
    let (_second, address, _stop) = replica("2");
    until(async || page(&address, "/readyz").await.0 == 200).await;
    journal.expect_only(&["2 runs"]).await;
    assert_eq!(page(&address, "/failures").await.0, 404);

    drop(stop);
    soon(first).await.unwrap().unwrap();
    assert_eq!(page(&first_address, "/healthz").await.0, 0);
    journal.expect_only(&["2 leads", "2 map", "2 secret"]).await;
}

#[tokio::test]
async fn it_is_live_but_neither_ready_nor_a_candidate_while_an_informer_is_listing() {
    let (world, journal, address) = (World::new().await, Journal::default(), free_address());
    world.create("map", "1").await;
    world.server.inject(Fault::stall().resource("secrets")).unwrap();
    let (maps, secrets) = world.informers();
    let manager = manager(&world.cluster).leader_election("lock").serve(&address);
    let manager = manager.add(Controller::new(&maps).run_with((journal.clone(), "1"), note));
    tokio::spawn(
        manager.add(Controller::<Secret>::new(&secrets).run_with((journal.clone(), "1"), note)).run(),
    );
    soon(maps.synced()).await.unwrap();
    until(async || page(&address, "/readyz").await.0 == 503).await;
    journal.expect_silence().await;
    assert!(page(&address, "/healthz").await.0 == 200 && world.lease().await.is_none());
    world.server.clear_faults();
    journal.expect(&["1 map"]).await;
    until(async || page(&address, "/readyz").await.0 == 200).await;
}

#[tokio::test]
async fn a_controller_that_ends_fails_liveness_and_a_reconcile_that_hangs_is_cancelled() {
    let (world, journal, address) = (World::new().await, Journal::default(), free_address());
    world.create("map", "1").await;
    let ((maps, secrets), (end, ended), go_on) =
        (world.informers(), oneshot::channel::<()>(), Arc::new(Notify::new()));
    let slow = Controller::new(&maps).run_with(
        (journal.clone(), go_on.clone()),
        async |_: Key, _, (journal, go_on)| {
            let _guard = journal.note_on_drop("over");
            journal.note("began");
            go_on.notified().await;
            anyhow::Ok(Action::done())
        },
    );
    let ending = Controller::new(&secrets).shutdown_on(ended).run_with((journal.clone(), "1"), note);
    let manager = manager(&world.cluster).leader_election("lock").serve(&address).add(slow).add(ending);
    let running = tokio::spawn(manager.shutdown_timeout(Duration::from_secs(4)).run());
    journal.expect(&["began"]).await;
    drop(end);
    until(async || page(&address, "/healthz").await == (500, "controller secret has ended\n".into())).await;
    soon(running).await.unwrap().unwrap();
    journal.expect(&["over"]).await;
    assert!(!world.lease_is_held().await);
}

#[tokio::test]
async fn the_page_of_failures_has_each_key_until_it_succeeds() {
    let (world, address) = (World::new().await, free_address());
    world.create("a", "bad").await;
    let running = Controller::new(&world.informers().0).run_with((), async |map: Arc<ConfigMap>, _, ()| {
        if value(&*map) == "bad" { Err("no\u{1b}[2J\nluck") } else { Ok(Action::done()) }
    });
    let running = running.on_error(|_, _, _| Action::requeue_after(Duration::from_secs(3600)));
    tokio::spawn(manager(&world.cluster).serve(&address).show_failures().add(running).run());
    until(async || page(&address, "/failures").await.1.contains("1 failing")).await;
    let text = page(&address, "/failures").await.1;
    assert!(
        text.contains("default/a: failed tries: 1, next try in 3")
            && text.ends_with(" s: no\\u{1b}[2J luck\n"),
        "{text}"
    );
    world.set("a", "good").await;
    until(async || page(&address, "/failures").await.1 == "controller configmap: 0 failing\n").await;
}

#[tokio::test]
async fn what_cannot_run_is_an_error_that_names_it() {
    let world = World::new().await;
    let one = || Controller::new(&world.informers().0).run_with((Journal::default(), ""), note);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let new = || manager(&world.cluster).leader_election("lock");
    let panics = async { if true { std::panic::resume_unwind(Box::new("ouch")) } else { anyhow::Ok(()) } };
    for (manager, kind, words) in [
        (new().add(one()).add(one()), ErrorKind::Invalid, "two controllers are named \"configmap\""),
        (new().leader_election("No"), ErrorKind::Invalid, "cannot be named \"No\""),
        (new().serve(taken.local_addr().unwrap()), ErrorKind::Config, "cannot serve on"),
        (new().serve("8080"), ErrorKind::Config, "cannot serve on \"8080\""),
        (new().add(one()).task("t", panics), ErrorKind::Stopped, "task t has panicked: ouch"),
        (
            new().add(one()).leader_task("t", || async { Err("ouch") }),
            ErrorKind::Stopped,
            "task t has failed: ouch",
        ),
    ] {
        let error = soon(manager.run()).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
        assert!(!world.lease_is_held().await);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_controller_whose_watch_has_died_ends_the_run_although_its_reconcile_blocks_a_thread() {
    let (world, journal, address) = (World::new().await, Journal::default(), free_address());
    world.create("a", "1").await;
    let (secrets, runtime) = world.elsewhere::<Secret>();
    let (_release, released) = std::sync::mpsc::channel::<()>();
    let state = (journal.clone(), Arc::new(parking_lot::Mutex::new(released)));
    let stuck = Controller::new(&world.informers().0).owns(&secrets).run_with(
        state,
        async |_: Key, _, (journal, released)| {
            journal.note("blocks");
            tokio::task::block_in_place(|| released.lock().recv()).map(|()| Action::done())
        },
    );
    let running = tokio::spawn(
        manager(&world.cluster).serve(&address).shutdown_timeout(Duration::ZERO).add(stuck).run(),
    );
    journal.expect(&["blocks"]).await;
    runtime.shutdown_background();
    until(async || page(&address, "/healthz").await.0 == 500).await;
    assert!(soon(running).await.unwrap().unwrap_err().to_string().contains("cannot hear changes"));
}
