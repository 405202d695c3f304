//! A reconcile that hangs does not hold up a shutdown for ever.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Action, Controller, LeaderElection};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::support::{Journal, World, soon};

/// It shuts down when the sender is dropped. Its Lease is too long to expire, so only a release frees it.
async fn leader(world: &World, timeout: Duration) -> (Controller<ConfigMap>, oneshot::Sender<()>) {
    world.create("a", "1").await;
    let election = LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(3600));
    let (stop, stopped) = oneshot::channel();
    let controller = Controller::new(&world.informers().0).leader_election(&election);
    (controller.shutdown_on(stopped).shutdown_timeout(timeout), stop)
}

#[tokio::test]
async fn a_reconcile_that_hangs_is_cancelled_at_the_timeout_and_the_lease_is_released() {
    for timeout in [Duration::ZERO, Duration::from_millis(50)] {
        let (world, journal) = (World::new().await, Journal::default());
        let ((controller, stop), notes) = (leader(&world, timeout).await, journal.clone());
        let running = tokio::spawn(controller.run(async move |_, _| {
            let _cancelled = notes.note_on_drop("cancelled");
            notes.note("began");
            std::future::pending().await
        }));
        journal.expect(&["began"]).await;
        // The timeout counts from the signal.
        journal.expect_silence().await;
        drop(stop);
        soon(running).await.unwrap().unwrap();
        journal.expect(&["cancelled"]).await;
        assert!(!world.lease_is_held().await);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn the_lease_is_kept_until_a_reconcile_that_blocks_has_ended() {
    let (world, journal, (open, gate)) = (World::new().await, Journal::default(), mpsc::channel::<()>());
    let (controller, stop) = leader(&world, Duration::ZERO).await;
    let (notes, gate) = (journal.clone(), Arc::new(Mutex::new(gate)));
    let running = tokio::spawn(controller.run(async move |_, _| {
        notes.note("began");
        let _ = tokio::task::block_in_place(|| gate.lock().recv());
        std::future::pending().await
    }));
    journal.expect(&["began"]).await;
    drop(stop);
    journal.expect_silence().await;
    assert!(world.lease_is_held().await && !running.is_finished());
    drop(open);
    soon(running).await.unwrap().unwrap();
    assert!(!world.lease_is_held().await);
}

#[tokio::test]
async fn a_reconcile_that_ends_in_time_is_not_cancelled_and_the_timeout_is_not_waited_out() {
    let (world, journal, (open, gate)) = (World::new().await, Journal::default(), watch::channel(false));
    let ((controller, stop), notes) = (leader(&world, Duration::MAX).await, journal.clone());
    let running = tokio::spawn(controller.run(async move |_, _| {
        notes.note("began");
        gate.clone().wait_for(|open| *open).await?;
        notes.note("finished");
        Ok(Action::done())
    }));
    journal.expect(&["began"]).await;
    drop(stop);
    journal.expect_silence().await;
    assert!(world.lease_is_held().await);
    open.send(true).unwrap();
    soon(running).await.unwrap().unwrap();
    journal.expect(&["finished"]).await;
    assert!(!world.lease_is_held().await);
}
