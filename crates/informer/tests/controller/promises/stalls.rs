//! Promise 14: work that cannot be done is reported, and a replica that cannot work gives up its Lease.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_informer::{Action, Cluster, Context, Controller, ErrorKind, Key, Manager, Phase, State};
use kube_informer_testkit::Fault;
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;

use super::{Replica, replicas, warning};
use crate::apps::{App, Apps};
use crate::support::{A_WHILE, World, informers, nothing, soon, until, value};
use crate::warnings::Warnings;

on_both_servers!(
    an_object_that_does_not_fit_the_type_says_so_itself,
    a_cleanup_that_asks_for_a_long_requeue_is_reported,
    a_replica_is_not_ready_until_it_has_read_the_lease,
);

fn of_maps(manager: Manager, cluster: &Cluster) -> Manager {
    manager.add(Controller::new(&informers(cluster).0).run_with((), nothing))
}

/// After shipwright-io/build#143: an object had a field of another shape than the operator's type.
async fn an_object_that_does_not_fit_the_type_says_so_itself(world: World) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (apps, relay) = (Apps::install(&world).await, world.server.relay().await.unwrap());
    apps.create("a").await;
    let [leader, _standby] = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&cluster.informer::<App>().start()).run_with((), nothing))
    })
    .await;

    let is_counted = |count: u8| {
        let line = format!(r#"kube_informer_stalled_keys{{controller="app",reason="unreadable"}} {count}"#);
        recorder.handle().render().contains(&line)
    };
    apps.resize("a", 4711).await;
    let note = warning(&world, "a", "Unreadable").await;
    assert!(note.contains("spec.size") && !note.contains("4711"), "{note}");
    until(async || is_counted(1)).await;
    assert_eq!(leader.readiness().await, (200, "ok\ncontroller app: stalled keys: 1 unreadable\n".into()));
    apps.resize("a", 2).await;
    until(async || is_counted(0)).await;
}

async fn a_cleanup_that_asks_for_a_long_requeue_is_reported(world: World) {
    let (relay, warnings) = (world.server.relay().await.unwrap(), Warnings::capture());
    world.create("a", "1").await;
    let reconcile = async |_: Key, ctx: Context<ConfigMap>, ()| {
        ctx.finalizer("example.com/dns", async |_: Phase<_>| {
            anyhow::Ok(Action::requeue(Duration::from_secs(300)))
        })
        .await
    };
    let _replicas = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&informers(cluster).0).run_with((), reconcile))
    })
    .await;
    until(async || world.maps.get("a").await.unwrap().metadata.finalizers.is_some()).await;
    world.delete("a").await;
    warning(&world, "a", "CleanupSlow").await;
    warnings.expect("default/a: its delete waits for a cleanup that asks for a requeue").await;
}

async fn a_replica_is_not_ready_until_it_has_read_the_lease(world: World) {
    let _leader = Replica::start(world.server.config(), of_maps).ready().await;
    for (code, words) in [(403, "blocked: leases: forbidden\n"), (500, "the Lease has not been read\n")] {
        let relay = world.server.relay().await.unwrap();
        relay.inject(Fault::status(code).resource("leases")).unwrap();
        let standby = Replica::start(relay.config(), of_maps);
        until(async || relay.requests().iter().any(|request| request.resource() == Some("leases"))).await;
        tokio::time::sleep(A_WHILE).await;
        until(async || standby.readiness().await == (503, words.into())).await;
        relay.clear_faults();
        standby.ready().await.shut_down().await;
    }
}

async fn a_function_that_never_returns_ends_the_run(is_a_transform: bool) {
    let (world, (_release, released)) = (World::real().await, mpsc::channel::<()>());
    let released = Arc::new(Mutex::new(released));
    let block = move |map: &ConfigMap| {
        if value(map) == "blocks" {
            let _ = tokio::task::block_in_place(|| released.lock().recv());
        }
    };
    let (maps, _index) = match is_a_transform {
        true => (world.cluster.informer::<ConfigMap>().transform(move |map| block(map)).start(), None),
        false => {
            let maps = world.informers().0;
            (
                maps.clone(),
                Some(maps.index("nothing", move |map| {
                    block(map);
                    None::<()>
                })),
            )
        }
    };
    let leader = Replica::start(world.server.config(), |manager, _| {
        manager.add(Controller::new(&maps).run_with((), nothing))
    });
    until(async || leader.election.is_leader()).await;
    let standby = Replica::start(world.server.config(), of_maps).ready().await;
    world.create("a", "blocks").await;
    let error = soon(leader.running).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Stopped && error.to_string().contains("has not returned"), "{error}");
    assert_eq!(maps.status().state(), State::Blocked);
    until(async || standby.election.is_leader()).await;
}

async fn a_leader_that_can_no_longer_watch_lets_the_standby_lead() {
    let world = World::real().await;
    let relay = world.server.relay().await.unwrap();
    let maps = informers(&Cluster::from_config(relay.config()).unwrap()).0;
    let first = Replica::start(relay.config(), |manager, _| {
        manager.add(Controller::new(&maps).run_with((), nothing))
    });
    until(async || first.election.is_leader()).await;
    let second = Replica::start(world.server.config(), of_maps).ready().await;
    relay.inject(Fault::status(403).resource("configmaps")).unwrap();
    maps.relist();
    until(async || second.election.is_leader()).await;
    assert_eq!(first.readiness().await.0, 503);
    relay.clear_faults();
    second.shut_down().await;
    maps.relist();
    until(async || first.election.is_leader()).await;
}

async fn a_key_that_waits_says_for_what_and_the_leader_goes_on() {
    let world = World::real().await;
    let relay = world.server.relay().await.unwrap();
    world.namespace("closed").await;
    world.create("closed/a", "1").await;
    relay.inject(Fault::status(403).namespace("closed").resource("secrets")).unwrap();
    let cluster = Cluster::from_config(relay.config()).unwrap();
    let secrets = cluster.informer::<Secret>().namespaces(["default", "closed"]).start();
    let leader = Replica::start(relay.config(), |manager, cluster| {
        let controller = Controller::new(&cluster.informer::<ConfigMap>().start());
        manager.add(controller.owns(&secrets).run_with((), nothing))
    });
    until(async || leader.election.is_leader()).await;
    relay.inject(Fault::status(403).resource("secrets")).unwrap();
    secrets.relist();
    let note = warning(&world, "a", "ReconcileWaiting").await;
    assert!(note.ends_with("for the informer of secrets: forbidden"), "{note}");
    tokio::time::sleep(Duration::from_secs(45)).await;
    assert!(leader.election.is_leader());
}

/// Each takes more than a minute, so they run side by side.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_replica_that_cannot_work_gives_up_its_lease() {
    tokio::join!(
        a_function_that_never_returns_ends_the_run(true),
        a_function_that_never_returns_ends_the_run(false),
        a_leader_that_can_no_longer_watch_lets_the_standby_lead(),
        a_key_that_waits_says_for_what_and_the_leader_goes_on(),
    );
}
