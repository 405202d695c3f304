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
    use kube::Client;
    use kube::api::Patch;
    use kube_informer_testkit::Sweep;
    use serde_json::json;

    use super::*;

    async fn label(client: Client, team: Option<&str>) -> kube::Result<Namespace> {
        let label = Patch::Merge(json!({ "metadata": { "labels": { "team": team } } }));
        Api::all(client).patch("default", &Default::default(), &label).await
    }

    async fn expect(client: Client, team: Option<&str>) -> kube::Result<()> {
        let map = Api::<ConfigMap>::default_namespaced(client).get_opt("team").await?;
        assert_eq!(map.and_then(|map| map.data?.remove("name")).as_deref(), team);
        Ok(())
    }

    #[tokio::test]
    async fn the_config_map_follows_the_label() -> anyhow::Result<()> {
        let mut sweep = Sweep::new(async |config| run(Cluster::from_config(config)?).await);
        for team in [Some("ads"), Some("search"), None] {
            sweep = sweep
                .step(async move |client| label(client, team).await)
                .step(async move |client| expect(client, team).await);
        }
        sweep.run().await?;
        Ok(())
    }
}
