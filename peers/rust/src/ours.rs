//! kube-informer against a server.

use std::time::Instant;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Cluster, Event, Informer, InformerBuilder};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Args;
use crate::objects::Subject;
use crate::session::{self, Command, report};

pub(crate) async fn run<K: Subject<DynamicType = ()> + DeserializeOwned>(args: &Args) -> Result<()> {
    let cluster = Cluster::infer().await?;
    let builder = configured::<K>(args, &cluster, ()).await?;
    let informer = if args.what == "packed" { builder.packed().start() } else { builder.start() };
    follow(args, informer, |_| {}, scan).await
}

/// Every setting that the command line does not name is the default.
pub(crate) async fn configured<K>(
    args: &Args,
    cluster: &Cluster,
    dynamic_type: K::DynamicType,
) -> Result<InformerBuilder<K>>
where
    K: Resource + DeserializeOwned + Send + Sync + 'static,
{
    let builder = cluster.informer_with(dynamic_type).gzip(args.gzip);
    if !args.per_namespace {
        return Ok(builder);
    }
    let with_pods = ListParams::default().labels("holds=pods");
    let namespaces = Api::<Namespace>::all(cluster.client()).list(&with_pods).await?;
    Ok(builder.namespaces(namespaces.iter().map(ResourceExt::name_any)))
}

/// Adds the index and the subscriber, which also does `more` with each object, and obeys the commands.
pub(crate) async fn follow<K: Subject>(
    args: &Args,
    informer: Informer<K>,
    more: fn(&K),
    scan: fn(&Informer<K>),
) -> Result<()> {
    let mut commands = session::commands();
    session::expect(args.objects);
    let by_node = informer.index("node", |object| Some(object.node().to_owned()));
    tokio::spawn(informer.subscribe().for_each(move |event| {
        if let Event::Added(object) | Event::Updated { new: object, .. } = event {
            more(&object);
            session::observe(&*object);
        }
        std::future::ready(())
    }));
    informer.synced().await?;

    while let Some(command) = commands.recv().await {
        match command {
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

/// Reads each object once, by its key.
fn scan<K: Subject>(informer: &Informer<K>) {
    let (keys, start) = (informer.keys(), Instant::now());
    assert!(keys.iter().all(|key| informer.get(key).is_some_and(|object| !object.state().is_empty())));
    report(json!({"get": start.elapsed().as_secs_f64() / keys.len() as f64}));
}
