//! Follows a custom resource, from before its CRD exists, and names the objects that do not fit the type.
//!
//! `cargo run --example custom_resource -- crd | kubectl apply -f -` installs the CRD.

use futures::StreamExt;
use kube::{CustomResource, CustomResourceExt};
use kube_informer::{Cluster, Event, Keyed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {
    size: u8,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::to_string_pretty(&Widget::crd())?);
        return Ok(());
    }
    let widgets = Cluster::infer().await?.informer::<Widget>().start();
    let (mut events, mut statuses) = (widgets.subscribe(), widgets.status_changes());
    loop {
        tokio::select! {
            Some(status) = statuses.next() => {
                eprintln!("{status:#}");
                status.set_aside().for_each(|error| eprintln!("{error}"));
            }
            Some(event) = events.next() => match event {
                Event::Added(widget) => println!("{} has size {}", widget.key(), widget.spec.size),
                Event::Updated { old, new, .. } if old.spec.size != new.spec.size => {
                    println!("{} went from size {} to {}", new.key(), old.spec.size, new.spec.size);
                }
                Event::Deleted(gone) => println!("{} is gone, at size {}", gone.key(), gone.last_known().spec.size),
                _ => {}
            },
        }
    }
}
