use std::time::Duration;

use kube_informer_testkit::{Fault, Verb};

use crate::harness::{Running, World, deltas};

#[tokio::test]
async fn the_lab_shows_both_experiments_and_leaves_the_current_cluster_alone() {
    let world = World::new().await;
    let before = world.server.requests().unwrap().len();
    let out = world.run("lab").await.success().out;
    assert_eq!(world.server.requests().unwrap().len(), before);
    let versions = out.split("resourceVersion ").enumerate();
    let stable = versions
        .map(|(at, it)| if at == 0 { it } else { it.trim_start_matches(|c: char| c.is_ascii_digit()) });
    insta::assert_snapshot!(stable.collect::<Vec<_>>().join("resourceVersion N"));
}

#[tokio::test]
async fn the_lab_fails_if_the_server_does_not_play_along() {
    let world = World::new().await;
    world.server.inject(Fault::status(403).resource("configmaps").verbs([Verb::Patch])).unwrap();
    world
        .run("lab coalesce --context admin")
        .await
        .fails(1, "cannot patch busy")
        .fails(1, "removed the namespace");
}

#[tokio::test]
async fn serve_gives_a_server_that_the_lab_can_use_and_keeps_off_other_kubeconfigs() {
    let folder = tempfile::tempdir().unwrap();
    let serve = Running::start(&mut deltas(folder.path(), "serve --kubeconfig-out k"));
    while !folder.path().join("k").exists() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let run = async |line| Running::start(&mut deltas(folder.path(), line)).end().await;
    let lab = run("lab tombstone --kubeconfig k").await.success();
    assert!(
        lab.out.contains("cannot restart your API server") && lab.out.contains("DeletedFinalStateUnknown")
    );
    assert!(!run("watch ns,cm -A --until-synced --kubeconfig k").await.success().out.contains("academy-lab"));
    serve.stop().await;

    let precious = "clusters:\n- cluster:\n    server: https://cluster.invalid\n";
    std::fs::write(folder.path().join("k"), precious).unwrap();
    run("serve --kubeconfig-out k").await.fails(1, "another cluster");
    assert_eq!(std::fs::read_to_string(folder.path().join("k")).unwrap(), precious);
}
