//! Servers that keep only a part of the list and watch protocol.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::stage::{ALL, Client, OURS, Outcome::*, Stage};
use crate::harness::Running;

/// How often each client's output names a ConfigMap. The command prints a line for each Pop, which may hold several.
fn mentions(client: Client, running: &Running, name: &str) -> usize {
    let out = running.text(0);
    let lines = out.lines().filter(|line| line.contains(&format!("default/{name}")));
    let deltas =
        |line: &str| line.split("n=").nth(1).and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok());
    lines.map(|line| if client == Client::Command { deltas(line).unwrap_or(0) } else { 1 }).sum()
}

fn lists(stage: &Stage) -> usize {
    stage.logged("k", 2).iter().filter(|path| path.contains("configmaps?limit=500")).count()
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_delete_is_lost_and_no_history_repeated() {
    let mut stage = Stage::new().await;
    // With how many lists each client may need: the first, any that shows the quirk, and one after the gap.
    for (quirk, most_lists) in
        [("no-list-versions", 3), ("ignores-versions", 3), ("opaque-versions", 1), ("no-content-type", 1)]
    {
        stage.gateway(json!({"quirk": quirk})).await;
        stage.configure_cluster(json!({}));
        stage.expect(quirk, Works).await;
        let name = |what: &str| format!("{quirk}-{what}");
        stage.world.put(&name("doomed"), "").await;
        stage.remove("k.log");
        let both = futures::future::join_all(OURS.map(|client| stage.follow(client))).await;
        stage.world.put(&name("live"), "").await;
        for running in &both {
            running.until_out(&name("live")).await;
        }
        // Time for the command to have printed a repeated list, if it is going to.
        sleep(Duration::from_secs(2)).await;
        let before =
            [0, 1].map(|at| ["proof", &name("doomed")].map(|name| mentions(OURS[at], &both[at], name)));
        stage.cut(stage.world.delete(&name("doomed"))).await;
        stage.world.put(&name("last"), "").await;
        for ((client, running), [proof, doomed]) in OURS.into_iter().zip(&both).zip(before) {
            running.until_out(&name("last")).await;
            running.until_out("Deleted").await;
            let now = ["proof", &name("doomed"), &name("live")].map(|name| mentions(client, running, name));
            assert_eq!(now[..2], [proof, doomed + 1], "{quirk}, {client:?}:\n{}", running.text(0));
            assert!(quirk == "ignores-versions" || (proof, now[2]) == (1, 1), "{quirk}: {}", running.text(0));
        }
        assert!(lists(&stage) <= 2 * most_lists, "{quirk}: {:#?}", stage.logged("k", 2));
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_lost_marker_or_an_endless_list_does_not_hold_us_for_ever() {
    let mut stage = Stage::new().await;
    stage.gateway(json!({"quirk": "drops-bookmarks"})).await;
    stage.configure_cluster(json!({}));
    let creating = async {
        for number in 0.. {
            stage.world.put(&format!("new-{number}"), "").await;
            sleep(Duration::from_secs(3)).await;
        }
    };
    // The objects never stop coming, so nothing but the rule ends this wait.
    tokio::select! {
        _ = futures::future::join_all(ALL.map(|client| stage.follow(client))) => {}
        () = creating => {}
    }

    for (quirk, words, most_requests) in
        [("circle", "go in a circle", 40), ("endless", "200 empty pages", 1000)]
    {
        stage.gateway(json!({"quirk": quirk})).await;
        stage.configure_cluster(json!({}));
        for client in OURS {
            stage.remove("k.log");
            let running = stage.start(client);
            running.until_err(words).await;
            sleep(Duration::from_secs(2)).await;
            assert!(
                stage.logged("k", 2).len() < most_requests,
                "{quirk}: {} requests",
                stage.logged("k", 2).len()
            );
        }
    }

    stage.gateway(json!({"quirk": "no-watch"})).await;
    stage.configure_cluster(json!({}));
    let running = stage.follow(Client::Program).await;
    running.until_err("blocked: watch configmaps in namespace \"default\": 405").await;
    stage.world.delete("proof").await;
    running.until_out("Deleted default/proof").await;

    stage.world.put("proof", "").await;
    stage.gateway(json!({"quirk": "no-list-versions"})).await;
    stage.configure_cluster(json!({}));
    let both = futures::future::join_all(OURS.map(|client| stage.follow(client))).await;
    // Its event has nothing but the name.
    stage.world.delete("proof").await;
    for running in &both {
        running.until_out("Deleted").await;
    }
}
