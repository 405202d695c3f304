//! A controller that can no longer hear changes ends, and lets another replica lead.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Action, Cluster, Controller, ErrorKind, LeaderElection, State};

use crate::support::{Journal, World, soon, until};

/// The Lease is too long to expire, so only a release frees it.
fn election(world: &World) -> LeaderElection {
    LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(3600))
}

async fn ends_and_releases_the_lease(world: &World, controller: Controller<ConfigMap>, stop: impl FnOnce()) {
    world.create("a", "1").await;
    let journal = Journal::default();
    let notes = journal.clone();
    let running = tokio::spawn(controller.leader_election(&election(world)).run(async move |key, _| {
        notes.note(key.name());
        Ok(Action::done())
    }));
    journal.expect(&["a"]).await;
    assert!(world.lease_is_held().await);
    stop();
    assert_eq!(soon(running).await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    assert!(!world.lease_is_held().await);
}

#[tokio::test]
async fn the_run_ends_when_the_primarys_runtime_is_shut_down() {
    let world = World::new().await;
    let (maps, runtime) = world.elsewhere::<ConfigMap>();
    ends_and_releases_the_lease(&world, Controller::new(&maps), || runtime.shutdown_background()).await;
}

#[tokio::test]
async fn the_run_ends_when_the_childrens_runtime_is_shut_down() {
    let world = World::new().await;
    let (children, runtime) = world.elsewhere::<ConfigMap>();
    let controller = Controller::new(&world.informers().0).owns(&children);
    ends_and_releases_the_lease(&world, controller, || runtime.shutdown_background()).await;
}

#[tokio::test]
async fn the_run_ends_when_the_watch_of_one_namespace_panics() {
    let world = World::new().await;
    let (client, broken) = (world.cluster.client(), Arc::new(AtomicBool::new(false)));
    let breaks = broken.clone();
    // The watch's own task polls this future.
    let fragile = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (client, fatal) =
            (client.clone(), breaks.load(SeqCst) && request.uri().path().contains("/other/"));
        async move {
            assert!(!fatal, "the client's own panic");
            client.send(request).await
        }
    });
    let cluster = Cluster::from_client(kube::Client::new(fragile, "default"));
    let maps = cluster.informer().namespaces(["default", "other"]).start();
    ends_and_releases_the_lease(&world, Controller::new(&maps), || {
        broken.store(true, SeqCst);
        maps.relist();
    })
    .await;
    assert_eq!(maps.status().state(), State::Stopped);
}

#[tokio::test]
async fn a_standby_ends_too_and_leaves_the_leaders_lease_alone() {
    let world = World::new().await;
    let leader = election(&world);
    Journal::of(Controller::new(&world.informers().0).leader_election(&leader));
    until(async || leader.is_leader()).await;
    let requests = || world.requests_for("leases").len();
    let (before, (maps, runtime)) = (requests(), world.elsewhere::<ConfigMap>());
    let standby = Controller::new(&maps).leader_election(&election(&world));
    let running = tokio::spawn(standby.run(async |_, _| Ok(Action::done())));
    until(async || requests() > before).await;

    runtime.shutdown_background();
    assert_eq!(soon(running).await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    assert!(world.lease_is_held().await);
}
