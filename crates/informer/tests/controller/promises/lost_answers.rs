//! Promise 12: a write that has no answer is in the caches before the next reconcile, if it was done.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::Api;
use kube::core::Selector;
use kube_informer::{Action, Context, Controller, Informer};
use kube_informer_testkit::{Fault, Verb};
use serde_json::json;

use super::replicas;
use crate::support::{Journal, World, informers, object};

on_both_servers!(a_create_whose_answer_is_lost_is_not_repeated, writes_that_keep_failing_cause_few_lists);

type State = (Informer<Secret>, Option<kube::Client>, Journal);

async fn keep_one_child(
    _: Arc<ConfigMap>,
    ctx: Context<ConfigMap>,
    (secrets, client, journal): State,
) -> anyhow::Result<Action> {
    let count = ctx.matching(&secrets, Some("default"), &Selector::default()).await?.len();
    journal.note(format!("{count} children"));
    if count == 0 {
        let api = Api::<Secret>::default_namespaced(client.unwrap_or_else(|| ctx.client()));
        ctx.wrote(&secrets, &api.create(&Default::default(), &object(json!({ "generateName": "c" }))).await?);
    }
    Ok(Action::done())
}

async fn a_create_whose_answer_is_lost_is_not_repeated(world: World) {
    world.create("a", "1").await;
    // The watch catches up by itself after the short lag, and needs a list after the long one.
    for (lag, uses_another_client) in [(50, false), (3000, false), (3000, true)] {
        let (relay, journal) = (world.server.relay().await.unwrap(), Journal::default());
        relay.inject(Fault::lag(Duration::from_millis(lag))).unwrap();
        relay.inject(Fault::lost_answer().resource("secrets").times(1)).unwrap();
        let [leader, standby] = replicas(&relay, |manager, cluster| {
            // A streaming list would lag too, and so pass for a costly one.
            let (maps, secrets) = (informers(cluster).0, cluster.informer().streaming_list(false).start());
            let state = (secrets, uses_another_client.then(|| cluster.client()), journal.clone());
            manager.add(Controller::new(&maps).run_with(state, keep_one_child))
        })
        .await;
        journal.expect(&["0 children", "1 children"]).await;
        standby.shut_down().await;
        leader.shut_down().await;
        world.secrets.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    }
}

/// As behind an admission webhook that is down.
async fn writes_that_keep_failing_cause_few_lists(world: World) {
    let (relay, journal) = (world.server.relay().await.unwrap(), Journal::default());
    relay.inject(Fault::status(500).resource("secrets").writes()).unwrap();
    for number in 0..20 {
        world.create(&format!("map-{number}"), "1").await;
    }
    let began = std::time::Instant::now();
    let _replicas = replicas(&relay, |manager, cluster| {
        let (maps, secrets) = informers(cluster);
        manager.add(Controller::new(&maps).run_with((secrets, None, journal.clone()), keep_one_child))
    })
    .await;
    journal.expect(&["0 children"; 60]).await;
    let is_a_whole_list = |request: &&kube_informer_testkit::Request| {
        let is_paged = request.verb() == Verb::List && request.query("limit") != Some("1");
        request.resource() == Some("secrets") && (is_paged || request.query("sendInitialEvents").is_some())
    };
    // Each replica's first list may take two requests. From then on, lists are a second apart.
    let lists = relay.requests().iter().filter(is_a_whole_list).count() as u64;
    assert!(lists <= 6 + began.elapsed().as_secs(), "{lists} in {:?}", began.elapsed());
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_binding_is_waited_for_although_its_answer_names_no_version() {
    let (world, journal) = (World::real().await, Journal::default());
    let pod =
        json!({ "metadata": { "name": "p" }, "spec": { "containers": [{ "name": "c", "image": "i" }] } });
    let pods = Api::<Pod>::default_namespaced(world.server.client());
    pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    let relay = world.server.relay().await.unwrap();
    relay.inject(Fault::lag(Duration::from_secs(3))).unwrap();
    let schedule = async |pod: Arc<Pod>, ctx: Context<Pod>, journal: Journal| {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
        journal.note(format!("{node:?}"));
        if node.is_some() {
            return anyhow::Ok(Action::done());
        }
        let binding = json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": "p" }, "target": { "name": "n" } });
        let request = http::Request::post("/api/v1/namespaces/default/pods/p/binding")
            .header("content-type", "application/json");
        ctx.client().request_text(request.body(binding.to_string().into_bytes())?).await?;
        Ok(Action::requeue_after(Duration::ZERO))
    };
    let _replicas = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&cluster.informer::<Pod>().start()).run_with(journal.clone(), schedule))
    })
    .await;
    journal.expect(&["None", r#"Some("n")"#]).await;
}
