//! Gives each ConfigMap that has a `password` label a copy of the Secret that this names.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::runtime::{Controller, controller::Action, finalizer, finalizer::Event, reflector::ObjectRef, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

type Error = finalizer::Error<kube::Error>;

const FINALIZER: &str = "example.com/sites";

struct State {
    client: Client,
}

impl State {
    fn api<K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(&self, site: &ConfigMap) -> Api<K> {
        Api::namespaced(self.client.clone(), &site.namespace().unwrap_or_default())
    }
}

async fn reconcile(site: Arc<ConfigMap>, state: Arc<State>) -> Result<Action, Error> {
    finalizer(&state.api(&site), FINALIZER, site.clone(), async |event| match event {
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
    let secrets = Api::<Secret>::all(client.clone());
    let controller = Controller::new(Api::all(client.clone()), watcher::Config::default().labels("password"));
    let sites = controller.store();
    controller
        .owns(secrets.clone(), watcher::Config::default())
        .watches(secrets, watcher::Config::default(), move |secret| {
            let users = sites.state().into_iter().filter(|site| uses(site, &secret));
            users.map(|site| ObjectRef::from_obj(&*site)).collect::<Vec<_>>()
        })
        .run(reconcile, on_error, Arc::new(State { client }))
        .for_each(async |_| ())
        .await;
    Ok(())
}
