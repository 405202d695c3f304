use std::sync::Arc;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, ResourceExt, api::Patch};
use kube_informer::{Action, Cluster, Context, Controller, Manager};

async fn reconcile(app: Arc<Deployment>, ctx: Context<Deployment>, _: ()) -> anyhow::Result<Action> {
    if let (Some(namespace), Some(name)) = (app.namespace(), app.annotations().get("example.com/follow")) {
        let secret = ctx.fetch::<Secret>((&namespace, name)).await?; // its change calls this again
        let note = serde_json::json!({ "example.com/secret": secret.and_then(|it| it.resource_version()) });
        let patch = serde_json::json!({ "spec": { "template": { "metadata": { "annotations": note } } } });
        let api = Api::<Deployment>::namespaced(ctx.client(), &namespace);
        api.patch(&app.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
    }
    Ok(Action::done())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let cluster = Cluster::infer().await?;
    let controller = Controller::new(&cluster.informer().start()).run_with((), reconcile);
    Ok(Manager::new(&cluster).leader_election("follow").serve(":8080").add(controller).run().await?)
}
