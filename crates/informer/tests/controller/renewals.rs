//! A healthy leader keeps its Lease, and writes one that other clients read safely.

use std::time::Duration;

use kube_informer::{Action, Cluster, Controller, LeaderElection};

use crate::bystander::slow_step;
use crate::hook::{Hook, Hooked};
use crate::support::{Journal, World, soon, until};
use crate::warnings::Warnings;

/// Leads with one reconcile that never ends. The journal stays silent unless that is cancelled.
async fn lead(world: &World, election: &LeaderElection) -> Journal {
    world.child("work", serde_json::json!([])).await;
    let journal = Journal::default();
    let notes = journal.clone();
    tokio::spawn(Controller::new(&world.informers().1).leader_election(election).run(async move |_, _| {
        let _deposed = notes.note_on_drop("deposed");
        notes.note("leading");
        std::future::pending::<()>().await;
        Ok(Action::done())
    }));
    journal.expect(&["leading"]).await;
    journal
}

async fn renewal(world: &World) {
    let before = world.lease().await;
    until(async || world.lease().await != before).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn one_silent_connection_deposes_nobody() {
    let world = World::real().await;
    let proxy = world.server.proxy().await.unwrap();
    let election = LeaderElection::new(&Cluster::from_config(proxy.config()).unwrap(), "lock");
    let journal = lead(&world, &election).await;
    proxy.silence_connections();
    // The first may have been on its way.
    for _ in 0..2 {
        renewal(&world).await;
    }
    journal.expect_silence().await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_leader_keeps_its_lease_while_twenty_informers_sync_on_its_thread() {
    let world = World::real().await;
    // Decoding takes 16 s in all, and a term lasts 6 s.
    let hook = Hook::new(|_| {
        slow_step();
        Ok(())
    });
    for n in 0..400 {
        world.maps.create(&Default::default(), &hook.map(&format!("map-{n}"), "1")).await.unwrap();
    }
    let election = LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(9));
    let journal = lead(&world, &election).await;

    let start = |n| {
        // A selector of its own keeps each from sharing a watch.
        let builder = world.cluster.informer::<Hooked>().labels(format!("hook,v!=other-{n}"));
        let builder = builder.streaming_list(n % 4 < 2);
        if n % 2 == 0 { builder.start() } else { builder.packed().start() }
    };
    for informer in (0..20).map(start).collect::<Vec<_>>() {
        soon(informer.synced()).await.unwrap();
        assert_eq!(informer.len(), 400);
    }
    journal.expect_silence().await;
}

/// client-go sees `renewTime` in whole seconds, so it may begin its count up to a second before our last
/// renewal. The third of a lease that we leave unused must cover that.
#[tokio::test]
async fn a_short_lease_is_written_a_second_longer_with_a_warning() {
    for (seconds, written) in [(1, 2), (2, 3), (3, 4), (4, 4), (15, 15)] {
        let (world, warnings) = (World::new().await, Warnings::capture());
        let election =
            LeaderElection::new(&world.cluster, "lock").lease_duration(Duration::from_secs(seconds));
        let controller = Controller::new(&world.informers().0).leader_election(&election);
        let running = tokio::spawn(controller.run(async |_, _| Ok(Action::done())));
        until(async || world.lease_is_held().await).await;
        assert_eq!(world.lease().await.unwrap().lease_duration_seconds, Some(written));
        assert!(seconds > 3 || warnings.contain("lease"), "no warning of a lease of {seconds} s");
        running.abort();
    }
}
