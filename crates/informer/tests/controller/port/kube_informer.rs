//! Gives each ConfigMap that has a `password` label a copy of the Secret that this names.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Keyed, Phase as Event};
use serde_json::json;

type Error = kube::Error;

const FINALIZER: &str = "example.com/sites";

struct State {
    client: Client,
}

impl State {
    fn api<K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self, site: &ConfigMap) -> Api<K> {
        Api::namespaced(self.client.clone(), &site.namespace().unwrap_or_default())
    }
}

async fn reconcile(site: Arc<ConfigMap>, ctx: Context<ConfigMap>, state: Arc<State>) -> Result<Action, Error> {
    ctx.finalizer(FINALIZER, async |event| match event {
        Event::Apply(site) => apply(&site, &state).await,
        Event::Cleanup(_) => cleanup(&site, &state).await,
    })
    .await
}

fn on_error(_: Arc<ConfigMap>, _: &Error, _: Arc<State>) -> Action {
    Action::requeue(Duration::from_millis(200))
}

async fn apply(site: &ConfigMap, state: &State) -> kube::Result<Action> {
    let password = state.api::<Secret>(site).get_opt(&site.labels()["password"]).await?;
    let name = format!("{}-copy", site.name_any());
    let child = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": name, "ownerReferences": [site.controller_owner_ref(&())] },
        "data": password.and_then(|password| password.data).unwrap_or_default(),
    });
    state.api::<Secret>(site).patch(&name, &PatchParams::apply("sites").force(), &Patch::Apply(child)).await?;
    Ok(Action::requeue(Duration::from_secs(3600)))
}

async fn cleanup(site: &ConfigMap, state: &State) -> kube::Result<Action> {
    match state.api::<Secret>(site).delete(&format!("{}-copy", site.name_any()), &Default::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Action::await_change()),
        deleted => deleted.map(|_| Action::await_change()),
    }
}

fn uses(site: &ConfigMap, secret: &Secret) -> bool {
    site.namespace() == secret.namespace() && site.labels()["password"] == secret.name_any()
}

pub(crate) async fn run(client: Client) -> anyhow::Result<()> {
    let cluster = Cluster::from_client(client.clone());
    let sites = cluster.informer().labels("password").start();
    let (controller, secrets) = (Controller::new(&sites), cluster.informer::<Secret>().start());
    controller
        .owns(&secrets)
        .watches(&secrets, move |secret| {
            let users = sites.list().into_iter().filter(|site| uses(site, secret));
            users.map(|site| site.key()).collect::<Vec<_>>()
        })
        .run_with(Arc::new(State { client }), reconcile)
        .on_error(on_error)
        .await?;
    Ok(())
}
