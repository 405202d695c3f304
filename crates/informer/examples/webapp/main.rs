//! An operator to copy. It keeps a Deployment and a Service for each WebApp, and restarts its Pods when its Secret changes.

#[cfg(test)]
mod tests;
mod types;

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, CustomResourceExt, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Keyed, Manager, Phase, Shard};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::types::WebApp;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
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
    let controller = Controller::new(&cluster.informer::<WebApp>().start());
    // The tracked reads would wake the key too. This also keeps the replica unready until both have synced.
    let controller = controller.owns(&children.deployments).owns(&children.services);
    Manager::new(&cluster).leader_election("webapp").add(controller.run_with(children, reconcile))
}

async fn reconcile(_: Arc<WebApp>, ctx: Context<WebApp>, children: Children) -> anyhow::Result<Action> {
    ctx.finalizer("example.com/cleanup", async |phase| {
        match phase {
            Phase::Apply(app) => {
                let outcome = deploy(&app, &ctx, &children).await;
                let failed = |error: &anyhow::Error| ("Failed", error.root_cause().to_string());
                let (reason, message) = outcome.as_ref().map_or_else(failed, Clone::clone);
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

/// Gives the reason and the message of the Ready condition.
async fn deploy(
    app: &WebApp,
    ctx: &Context<WebApp>,
    children: &Children,
) -> anyhow::Result<(&'static str, String)> {
    let (namespace, spec) = (app.namespace().unwrap_or_default(), &app.spec);
    let mut container = json!({ "name": "app", "image": spec.image });
    let mut version = "none".to_owned();
    if let Some(name) = &spec.secret_name {
        container["envFrom"] = json!([{ "secretRef": { "name": name } }]);
        let secret = ctx.fetch::<Secret>((&namespace, name)).await?;
        // Not a hash of its data, against which anyone who may see the Deployment could test guesses.
        version = secret.and_then(|secret| secret.resource_version()).unwrap_or("missing".into());
    }
    let labels = json!({ "example.com/webapp": app.name_any() });
    let template = json!({
        "metadata": { "labels": labels, "annotations": { "example.com/secret-version": version } },
        "spec": { "containers": [container] },
    });
    let wanted =
        json!({ "replicas": spec.replicas, "selector": { "matchLabels": labels }, "template": template });
    let deployment = apply(app, ctx, &children.deployments, wanted).await?;
    apply(app, ctx, &children.services, json!({ "selector": labels, "ports": [{ "port": 80 }] })).await?;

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

/// Applies a child with the WebApp's name, unless the cache shows that this would change nothing.
async fn apply<T>(
    app: &WebApp,
    ctx: &Context<WebApp>,
    cache: &Informer<T>,
    spec: Value,
) -> anyhow::Result<Arc<T>>
where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + DeserializeOwned,
    T: Clone + Debug + Send + Sync + 'static,
{
    let (key, kind) = (app.key(), T::kind(&()));
    let metadata = json!({ "name": key.name(), "ownerReferences": [app.controller_owner_ref(&())] });
    let wanted =
        json!({ "apiVersion": T::api_version(&()), "kind": kind, "metadata": metadata, "spec": spec });
    if let Some(child) = ctx.get(cache, &key).await? {
        let is_ours =
            child.owner_references().iter().any(|owner| owner.kind == "WebApp" && owner.name == key.name());
        anyhow::ensure!(is_ours, "the {kind} {key} exists, and belongs to someone else");
        if contains(&serde_json::to_value(&*child)?, &wanted) {
            return Ok(child);
        }
    }
    let api = Api::<T>::namespaced(ctx.client(), key.namespace().unwrap_or_default());
    Ok(Arc::new(api.patch(key.name(), &PatchParams::apply("webapp").force(), &Patch::Apply(wanted)).await?))
}

/// Defaults, and what others have added, are no difference.
fn contains(actual: &Value, wanted: &Value) -> bool {
    match (actual, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| contains(&actual[name], field)),
        (Value::Array(all), Value::Array(items)) => {
            items.iter().all(|item| all.iter().any(|it| contains(it, item)))
        }
        _ => actual == wanted,
    }
}
