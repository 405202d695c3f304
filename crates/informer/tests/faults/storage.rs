//! The server restarts, forgets, or goes back in time.

use std::time::Duration;

use kube_informer::{ErrorKind, State};
use kube_informer_testkit::Server;

use crate::{
    scene::{Scene, on_both_servers},
    witness::Witness,
};

on_both_servers!(
    a_delete_missed_across_a_restart_comes_as_a_tombstone,
    compaction_expires_a_watch_and_a_continue_token,
    a_restore_is_repaired_even_if_it_has_overtaken_us,
);

async fn a_delete_missed_across_a_restart_comes_as_a_tombstone(real: bool) {
    let scene = Scene::new(real).await;
    let witness = scene.witness().await;
    scene.proxy.stall();
    scene.disturb().await;
    scene.server.stop().await.unwrap();
    scene.proxy.refuse().await.unwrap();
    witness.reports(State::Stale, ErrorKind::Unreachable).await;
    assert!(witness.informer.status().stale_since().is_some());
    assert!(witness.informer.get("default/doomed").is_some(), "the last known state is still served");
    scene.proxy.heal().await.unwrap();
    scene.server.restart().await.unwrap();
    witness.mends("kill and restart").await;
    assert!(witness.was_tombstone("doomed"));
    assert_eq!(witness.relists(), 1);
}

async fn compaction_expires_a_watch_and_a_continue_token(real: bool) {
    // Without its cache a real server answers from etcd, so the compaction alone is the cause.
    let server = Server::builder().real(real);
    let scene = Scene::on(if real { server.flag("--watch-cache=false") } else { server }).await;
    let witness = scene.witness().await;
    scene.proxy.refuse().await.unwrap();
    scene.disturb().await;
    scene.server.compact().await.unwrap();
    scene.proxy.heal().await.unwrap();
    witness.mends("compaction").await;
    assert!(witness.was_tombstone("doomed"));
    assert_eq!((witness.relists(), witness.times_reported(ErrorKind::Expired)), (1, 1));
    drop(witness);

    for number in 0..30 {
        scene.create(&format!("page-{number}")).await;
    }
    let witness = Witness::start(&scene.cluster(), &scene.maps, (), Some(2));
    witness.converges().await;
    witness.clear_conditions();
    scene.proxy.lag(Duration::from_millis(300));
    witness.relist();
    witness.until("between two pages", |status| (1..20).contains(&status.listed())).await;
    scene.proxy.stall();
    // It was on the first page, so a list that carried on from a newer state would keep it.
    scene.delete("busy").await;
    scene.server.compact().await.unwrap();
    scene.proxy.heal().await.unwrap();
    witness.mends("an expired continue token").await;
    assert!(witness.was_tombstone("busy"));
    assert_eq!((witness.relists(), witness.times_reported(ErrorKind::Expired)), (1, 1));
}

async fn a_restore_is_repaired_even_if_it_has_overtaken_us(real: bool) {
    let scene = Scene::new(real).await;
    let backup = scene.server.backup().await.unwrap();
    let witness = scene.witness().await;
    let write = async |times: usize| {
        for number in 0..times {
            scene.set("busy", &number.to_string()).await;
        }
    };
    scene.disturb().await;
    // More than the server writes by itself while it starts.
    write(100).await;
    witness.converges().await;
    scene.server.restore(&backup).await.unwrap();
    witness.mends("a restore").await;
    assert!(witness.was_tombstone("fresh"));
    assert_eq!((witness.relists(), witness.times_reported(ErrorKind::Expired)), (1, 1));

    // Once the counter has passed ours, the watch resumes without a word.
    write(50).await;
    scene.create("ghost").await;
    witness.converges().await;
    scene.proxy.refuse().await.unwrap();
    scene.server.restore(&backup).await.unwrap();
    write(150).await;
    scene.proxy.heal().await.unwrap();
    witness.converges().await;
    assert!(witness.was_tombstone("ghost"));
}
