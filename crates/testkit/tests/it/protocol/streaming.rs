use kube_informer_testkit::{Server, StreamingLists};

use crate::support::*;

async fn answers(real: bool, answer: StreamingLists) {
    let server = Server::builder().real(real).streaming_lists(answer).start().await.unwrap();
    let (http, maps) = scene(&server).await;
    let first = http.post(&maps, named("b")).await.ok();
    http.post(&maps, named("a")).await.ok();
    match answer {
        StreamingLists::Accept => {
            let mut watch = http.watch(&maps, STREAMING).await;
            watch.expect("ADDED", "a").await;
            watch.expect("ADDED", "b").await;
            let end = watch.expect("BOOKMARK", "").await;
            assert_eq!(end["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
            http.post(&maps, named("c")).await.ok();
            watch.expect("ADDED", "c").await;
            http.watch_from(&maps, &end).await.expect("ADDED", "c").await;
            http.watch(&maps, &format!("{STREAMING}&resourceVersion=99999999")).await.expect_error(504).await;
        }
        StreamingLists::GateOff => {
            let status = http.get(&format!("{maps}?watch=1&{STREAMING}")).await.fails(422, "Invalid");
            assert_eq!(status["details"]["causes"][0]["field"], "sendInitialEvents");
        }
        _ => {
            let status = http.watch(&maps, STREAMING).await.expect_error(500).await;
            assert!(status["message"].as_str().unwrap().contains("RequestWatchProgress"));
        }
    }
    http.watch_from(&maps, &first).await.expect("ADDED", "a").await;
}

#[tokio::test]
async fn the_embedded_server_gives_each_answer() {
    for answer in [StreamingLists::Accept, StreamingLists::GateOff, StreamingLists::OldEtcd] {
        answers(false, answer).await;
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_real_server_accepts() {
    answers(true, StreamingLists::Accept).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_real_server_refuses_with_the_gate_off() {
    answers(true, StreamingLists::GateOff).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_real_server_refuses_on_an_old_etcd() {
    answers(true, StreamingLists::OldEtcd).await;
}
