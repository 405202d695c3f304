//! Gives each namespace that has a `team` label a ConfigMap that names the team.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Controller};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    Ok(run(Cluster::infer().await?).await?)
}

async fn run(cluster: Cluster) -> Result<(), kube_informer::Error> {
    let namespaces = cluster.informer::<Namespace>().labels("team").start();
    let maps = cluster.informer::<ConfigMap>().fields("metadata.name=team").start();

    Controller::new(&namespaces)
        .owns(&maps)
        .shutdown_on(tokio::signal::ctrl_c())
        .run(async move |key, ctx| {
            let api = Api::<ConfigMap>::namespaced(cluster.client(), key.name());
            let current = maps.lookup((key.name(), "team")).certain()?;

            let Some(namespace) = ctx.object() else {
                // The namespace is gone, or has lost its label.
                let ours = |map: &ConfigMap| map.owner_references().iter().any(|o| o.kind == "Namespace");
                if let Some(map) = current.filter(|map| ours(map)) {
                    api.delete("team", &Default::default()).await?;
                    ctx.deleted(&maps, &*map);
                }
                return Ok(Action::done());
            };

            let mut wanted = current.as_deref().cloned().unwrap_or_default();
            wanted.metadata.name = Some("team".into());
            wanted.metadata.owner_references = namespace.controller_owner_ref(&()).map(|owner| vec![owner]);
            wanted.data = Some([("name".into(), namespace.labels()["team"].clone())].into());

            let written = match current {
                Some(current) if *current == wanted => return Ok(Action::done()),
                Some(_) => api.replace("team", &PostParams::default(), &wanted).await?,
                None => api.create(&PostParams::default(), &wanted).await?,
            };
            ctx.wrote(&maps, &written);
            Ok(Action::done())
        })
        .await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kube::api::Patch;
    use kube_informer_testkit::Server;
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn the_config_map_follows_the_label() -> anyhow::Result<()> {
        let server = Server::start().await?;
        tokio::spawn(run(Cluster::from_config(server.config())?));

        let namespaces = Api::<Namespace>::all(server.client());
        let maps = Cluster::from_config(server.config())?.informer::<ConfigMap>().start();
        for team in [Some("ads"), Some("search"), None] {
            let label = Patch::Merge(json!({ "metadata": { "labels": { "team": team } } }));
            namespaces.patch("default", &Default::default(), &label).await?;

            let follows = maps.wait_for("default/team", |map| {
                map.and_then(|map| map.data.as_ref()?.get("name")).map(String::as_str) == team
            });
            timeout(Duration::from_secs(60), follows).await??;
        }
        Ok(())
    }
}
