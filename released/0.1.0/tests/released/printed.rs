//! Today's `events` and `mirror`, run as a user runs them, print the release's lines.

use std::process::Stdio;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Api;
use kube::api::Patch;
use kube_informer_testkit::Server;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};
use tokio::process::Command;

async fn example(name: &str, server: &Server) -> Command {
    let mut program = crate::program::example("kube-informer", name).await;
    // No proxy or in-cluster setting may lead it to another server.
    program.env_clear().env("KUBECONFIG", server.kubeconfig()).env("NO_COLOR", "1");
    program
}

async fn next(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>) -> String {
    let line = tokio::time::timeout(Duration::from_secs(90), lines.next_line()).await;
    line.expect("it printed nothing").unwrap().expect("it ended")
}

async fn create(maps: &Api<ConfigMap>, metadata: Value) {
    let map = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
    maps.create(&Default::default(), &map).await.unwrap();
}

async fn change(maps: &Api<ConfigMap>, name: &str) {
    let patch = Patch::Merge(json!({ "data": { "colour": "red" } }));
    maps.patch(name, &Default::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn events_prints_a_line_for_each_event_in_its_namespace() {
    let server = Server::embedded().await.unwrap();
    let maps = Api::default_namespaced(server.client());
    let other = serde_json::from_value(json!({ "metadata": { "name": "other" } })).unwrap();
    Api::<Namespace>::all(server.client()).create(&Default::default(), &other).await.unwrap();
    create(&Api::namespaced(server.client(), "other"), json!({ "name": "unseen" })).await;
    create(&maps, json!({ "name": "before" })).await;

    let mut events = example("events", &server).await.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(events.stdout.take().unwrap()).lines();
    assert_eq!(next(&mut lines).await, "Added default/before");
    assert_eq!(next(&mut lines).await, "Synced");
    create(&maps, json!({ "name": "after" })).await;
    assert_eq!(next(&mut lines).await, "Added default/after");
    change(&maps, "after").await;
    assert_eq!(next(&mut lines).await, "Updated default/after");
    maps.delete("before", &Default::default()).await.unwrap();
    assert_eq!(next(&mut lines).await, "Deleted default/before");
}

#[tokio::test]
async fn mirror_logs_each_of_its_writes() {
    let server = Server::embedded().await.unwrap();
    let maps = Api::default_namespaced(server.client());
    create(&maps, json!({ "name": "a", "labels": { "mirror": "true" } })).await;

    let mut mirror = example("mirror", &server).await.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(mirror.stderr.take().unwrap()).lines();
    // The library logs there too, under other targets.
    let mut said = async || loop {
        if let Some((_, message)) = next(&mut lines).await.split_once(" mirror: ") {
            break message.to_owned();
        }
    };
    assert_eq!(said().await, "created the copy");
    change(&maps, "a").await;
    assert_eq!(said().await, "updated the copy");
    let unlabel = Patch::Merge(json!({ "metadata": { "labels": null } }));
    maps.patch("a", &Default::default(), &unlabel).await.unwrap();
    assert_eq!(said().await, "deleted the copy");
}
