//! kube-informer against a server.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use http_body_util::BodyExt;
use kube::client::Body;
use kube_informer::{Cluster, Event, Informer};
use serde_json::json;

use crate::Args;
use crate::objects::Subject;
use crate::session::{self, Command, report};

pub(crate) async fn run<K: Subject>(args: &Args) -> Result<()> {
    let mut commands = session::commands();
    session::expect(args.objects);
    let mut builder = Cluster::infer().await?.informer::<K>();
    if args.packed {
        builder = builder.packed();
    }
    if args.paged {
        builder = builder.streaming_list(false);
    }
    if args.gzip {
        builder = builder.gzip(true);
    }
    let informer = builder.start();
    let by_node = informer.index("node", |object| Some(object.node().to_owned()));
    tokio::spawn(informer.subscribe().for_each(async |event| {
        if let Event::Added(object) | Event::Updated { new: object, .. } = event {
            session::observe(&*object);
        }
    }));
    informer.synced().await?;

    while let Some(command) = commands.recv().await {
        match command {
            Command::Expect(events) => {
                session::expect(events);
                report(json!({}));
            }
            Command::Relist => {
                let (mut statuses, before) = (informer.status_changes(), informer.status().relists());
                informer.relist();
                while statuses.next().await.context("the informer stopped")?.relists() == before {}
                report(json!({}));
            }
            // Through the index, so that it is checked too.
            Command::Digest => {
                session::report_digest(by_node.values().iter().flat_map(|node| by_node.get(node)))
            }
            Command::Scan => scan(&informer),
        }
    }
    Ok(())
}

/// A packed store has few objects decoded, so nearly all of these reads are cold.
fn scan<K: Subject>(informer: &Informer<K>) {
    let (keys, start) = (informer.keys(), Instant::now());
    assert!(keys.iter().all(|key| informer.get(key).is_some_and(|object| !object.state().is_empty())));
    let (get, start) = (start.elapsed().as_secs_f64() / keys.len() as f64, Instant::now());
    assert!(informer.list().iter().all(|object| !object.state().is_empty()));
    report(json!({"get": get, "scan": start.elapsed().as_secs_f64()}));
}

/// Fetches the Pods as one protobuf list and drops the bytes.
pub(crate) async fn floor() -> Result<()> {
    let mut commands = session::commands();
    let request = http::Request::get("/api/v1/pods").header("accept", "application/vnd.kubernetes.protobuf");
    let mut response = Cluster::infer().await?.client().send(request.body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "the server answers {}", response.status());
    let mut bytes = 0;
    while let Some(frame) = response.frame().await {
        bytes += frame?.data_ref().map_or(0, |data| data.len());
    }
    report(json!({"bytes": bytes}));
    commands.recv().await;
    Ok(())
}
