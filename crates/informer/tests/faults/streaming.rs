//! However the server answers a streaming list, the first sync and a relist both work.

use kube_informer::{ErrorKind, State};
use kube_informer_testkit::{Server, StreamingLists};

use crate::{scene::Scene, witness::Witness};

async fn syncs_and_relists(real: bool, answer: StreamingLists) {
    let scene = Scene::on(Server::builder().real(real).streaming_lists(answer)).await;
    let before = lists_served(&scene).await;
    let witness = Witness::start(&scene.cluster(), &scene.maps, (), None);
    witness.informer.synced().await.unwrap();
    witness.until("live", |status| status.is_live()).await;
    assert_eq!(lists_served(&scene).await == before, answer == StreamingLists::Accept);
    witness.converges().await;
    // Silence is no refusal: it cannot be told from a dead connection, so the status names it.
    let silence = (answer == StreamingLists::NeverEnd).then_some(ErrorKind::Timeout);
    let quiet = |(state, cause): &(State, Option<_>)| {
        matches!(state, State::Syncing | State::Live) && (cause.is_none() || *cause == silence)
    };
    assert!(witness.conditions().iter().all(quiet), "a refusal is no fault: {:?}", witness.conditions());

    scene.proxy.refuse().await.unwrap();
    scene.disturb().await;
    witness.relist();
    scene.proxy.heal().await.unwrap();
    witness.mends(&format!("streaming lists {answer:?}")).await;
    assert!(witness.was_tombstone("doomed"));
}

/// How many plain lists of a namespace's ConfigMaps the server has answered.
async fn lists_served(scene: &Scene) -> u64 {
    if let Ok(requests) = scene.server.requests() {
        return requests.iter().filter(|request| request.verb() == kube_informer_testkit::Verb::List).count()
            as u64;
    }
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = scene.server.client().request_text(request).await.unwrap();
    let ours =
        ["apiserver_request_total{", "resource=\"configmaps\"", "scope=\"namespace\"", "verb=\"LIST\""];
    let counters = metrics.lines().filter(|line| ours.iter().all(|part| line.contains(part)));
    counters.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn each_answer_of_the_embedded_server_is_handled() {
    for answer in [StreamingLists::Accept, StreamingLists::GateOff, StreamingLists::OldEtcd] {
        syncs_and_relists(false, answer).await;
    }
}

#[tokio::test]
async fn a_list_without_its_end_marker_is_given_up() {
    syncs_and_relists(false, StreamingLists::NeverEnd).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn an_accepted_one_needs_no_plain_list() {
    syncs_and_relists(true, StreamingLists::Accept).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn with_the_gate_off_a_plain_list_is_used() {
    syncs_and_relists(true, StreamingLists::GateOff).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn on_an_old_etcd_a_plain_list_is_used() {
    syncs_and_relists(true, StreamingLists::OldEtcd).await;
}
