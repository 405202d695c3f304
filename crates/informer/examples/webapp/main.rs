//! An operator to copy. It keeps a Deployment and a Service for each WebApp, and restarts its Pods when its Secret changes.

#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{CustomResourceExt, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Manager, Phase, Shard};
use serde_json::json;
use types::WebApp;

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (address, shard) = match arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        ["crd"] => return Ok(serde_json::to_writer_pretty(std::io::stdout(), &WebApp::crd())?),
        ["--serve", address] => (address, None),
        ["--serve", address, "--shards", count] => (address, Some(Shard::from_ordinal(count.parse()?)?)),
        _ => anyhow::bail!("usage: webapp crd | webapp --serve ADDRESS [--shards N]"),
    };
    let cluster = Cluster::infer().await?;
    let cluster = shard.map_or(cluster.clone(), |shard| cluster.shard(shard.by_namespace()));
    Ok(manager(cluster).serve(address).run().await?)
}

#[derive(Clone)]
struct Children {
    deployments: Informer<Deployment>,
    services: Informer<Service>,
}

fn manager(cluster: Cluster) -> Manager {
    let cluster = cluster.field_manager("webapp");
    let children = Children { deployments: cluster.informer().start(), services: cluster.informer().start() };
    // `owns` keeps the replica unready until both have synced.
    let apps = cluster.informer::<WebApp>().start();
    let controller = Controller::new(&apps).owns(&children.deployments).owns(&children.services);
    Manager::new(&cluster).leader_election("webapp").add(controller.run_with(children, reconcile))
}

async fn reconcile(_: Arc<WebApp>, ctx: Context<WebApp>, children: Children) -> Result<Action> {
    ctx.finalizer("example.com/cleanup", async |phase| {
        match phase {
            Phase::Apply(app) => {
                let outcome = deploy(&app, &ctx, &children).await;
                let (reason, message) = outcome.clone().unwrap_or_else(|error| ("Failed", error.to_string()));
                if ctx.set_condition("Ready", reason == "Available", reason, &message).await? {
                    match reason {
                        "Available" | "RollingOut" => ctx.event(reason, &message).await,
                        _ => ctx.warning(reason, &message).await,
                    }
                }
                outcome?;
            }
            // The garbage collector deletes the children. Release here whatever is outside the cluster.
            Phase::Cleanup(_) => ctx.event("Deleted", "the WebApp is cleaned up").await,
        }
        Ok(Action::done())
    })
    .await
}

/// The reason and the message of the Ready condition.
type Outcome = Result<(&'static str, String), kube_informer::Error>;

async fn deploy(app: &WebApp, ctx: &Context<WebApp>, children: &Children) -> Outcome {
    let (namespace, name, spec) = (app.namespace().unwrap_or_default(), app.name_any(), &app.spec);
    let mut container = json!({ "name": "app", "image": spec.image });
    let mut version = "none".to_owned();
    if let Some(name) = &spec.secret_name {
        container["envFrom"] = json!([{ "secretRef": { "name": name } }]);
        let secret = ctx.fetch::<Secret>((&namespace, name)).await?;
        // Not a hash of its data, against which anyone who may see the Deployment could test guesses.
        version = secret.and_then(|secret| secret.resource_version()).unwrap_or("missing".into());
    }
    let labels = json!({ "example.com/webapp": name });
    let wanted = json!({
        "metadata": { "name": name },
        "spec": {
            "replicas": spec.replicas,
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels, "annotations": { "example.com/secret-version": version } },
                "spec": { "containers": [container] },
            },
        },
    });
    let deployment = ctx.apply(&children.deployments, wanted).await?;
    let wanted =
        json!({ "metadata": { "name": name }, "spec": { "selector": labels, "ports": [{ "port": 80 }] } });
    ctx.apply(&children.services, wanted).await?;

    let status = deployment.status.clone().unwrap_or_default();
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    let is_rolled_out = status.observed_generation == deployment.metadata.generation
        && counts.iter().all(|count| count.unwrap_or(0) == spec.replicas);
    Ok(match &spec.secret_name {
        Some(name) if version == "missing" => ("SecretMissing", format!("there is no Secret {name}")),
        _ if is_rolled_out => ("Available", format!("all Pods run {}", spec.image)),
        _ => ("RollingOut", format!("waiting for the Pods to run {}", spec.image)),
    })
}
