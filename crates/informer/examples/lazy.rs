//! Keeps every Pod of the cluster, whole, in a tenth of the usual memory, and says when one changes its phase.
//!
//! cargo run --release --example lazy

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{Cluster, Event, Lazy};
use serde::Deserialize;

/// A view names the fields that it wants, and the others are never built.
#[derive(Deserialize)]
struct Placement<'a> {
    #[serde(borrow)]
    spec: Spec<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    node_name: Option<&'a str>,
}

#[derive(Deserialize)]
struct Progress<'a> {
    #[serde(borrow, default)]
    status: Status<'a>,
}

#[derive(Default, Deserialize)]
struct Status<'a> {
    phase: Option<&'a str>,
}

fn phase(pod: &Lazy<Pod>) -> Result<&str, kube_informer::Error> {
    Ok(pod.view::<Progress>()?.status.phase.unwrap_or("Unknown"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pods = Cluster::infer().await?.informer::<Pod>().lazy().start();
    let by_node =
        pods.index("node", |pod| pod.view::<Placement>().expect("a Pod").spec.node_name.map(str::to_owned));
    let mut events = pods.subscribe();
    pods.synced().await?;

    let (mut seen, mut running) = (0, 0);
    while let Some(event) = events.next().await {
        match event {
            Event::Added(pod) => {
                (seen, running) = (seen + 1, running + usize::from(phase(&pod)? == "Running"))
            }
            Event::Synced => {
                println!("{seen} Pods");
                eprintln!("{running} are running, on {} nodes", by_node.values().len());
            }
            Event::Updated { old, new, .. } if phase(&old)? != phase(&new)? => {
                eprintln!("{} is now {}", new.key(), phase(&new)?.escape_debug());
            }
            _ => {}
        }
    }
    Ok(())
}
