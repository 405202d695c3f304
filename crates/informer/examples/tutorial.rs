//! Renders each Page into a ConfigMap, from a template that is in another ConfigMap.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Manager};
use serde_json::json;

#[derive(CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Page", namespaced)]
struct PageSpec {
    title: String,
    /// The name of a ConfigMap. In each of its values, TITLE stands for the title.
    template: String,
}

async fn reconcile(page: Arc<Page>, ctx: Context<Page>, maps: Informer<ConfigMap>) -> anyhow::Result<Action> {
    let (namespace, name) = (page.namespace().unwrap_or_default(), format!("page-{}", page.name_any()));
    let Some(template) = ctx.fetch::<ConfigMap>((&namespace, &page.spec.template)).await? else {
        ctx.warning("NoTemplate", &format!("there is no ConfigMap {}", page.spec.template)).await;
        return Ok(Action::done());
    };
    let mut files = template.data.clone().unwrap_or_default();
    files.values_mut().for_each(|text| *text = text.replace("TITLE", &page.spec.title));

    let metadata = json!({ "name": name, "labels": { "example.com/page": "true" } });
    ctx.apply(&maps, json!({ "metadata": metadata, "data": files })).await?;
    Ok(Action::done())
}

fn manager(cluster: Cluster) -> Manager {
    let cluster = cluster.field_manager("pages");
    let pages = cluster.informer::<Page>().start();
    let rendered = cluster.informer::<ConfigMap>().labels("example.com/page").start();
    let controller = Controller::new(&pages).owns(&rendered).run_with(rendered, reconcile);
    Manager::new(&cluster).leader_election("pages").add(controller)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{}", json!(Page::crd())),
        _ => manager(Cluster::infer().await?).serve(":8080").run().await?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kube::api::{Patch, PatchParams};
    use kube::{Api, Client};
    use kube_informer_testkit::Sweep;

    use super::*;

    async fn create_page(client: Client) -> kube::Result<Page> {
        let page = Page::new("home", PageSpec { title: "Hello".into(), template: "plain".into() });
        Api::default_namespaced(client).create(&Default::default(), &page).await
    }

    async fn set_template(client: Client, text: &str) -> kube::Result<ConfigMap> {
        let (metadata, data) = (json!({ "name": "plain" }), json!({ "html": text }));
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
        Api::default_namespaced(client).patch("plain", &PatchParams::apply("test"), &Patch::Apply(map)).await
    }

    async fn expect(client: Client, text: &str) -> kube::Result<()> {
        let map = Api::<ConfigMap>::default_namespaced(client).get("page-home").await?;
        assert_eq!(map.data.unwrap()["html"], text);
        Ok(())
    }

    #[tokio::test]
    async fn a_page_follows_its_template() -> anyhow::Result<()> {
        let never = std::future::pending::<()>;
        Sweep::new(async move |config| {
            manager(Cluster::from_config(config)?).shutdown_on(never()).run().await
        })
        .crd(Page::crd())
        .step(create_page)
        .step(async |client| set_template(client, "<h1>TITLE</h1>").await)
        .step(async |client| expect(client, "<h1>Hello</h1>").await)
        .step(async |client| set_template(client, "<h2>TITLE</h2>").await)
        .step(async |client| expect(client, "<h2>Hello</h2>").await)
        .run()
        .await?;
        Ok(())
    }
}
