//! One reconcile. It reads only from the stores, and writes only what differs from them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::controller::Action;
use kube::runtime::events::{Event, EventType};
use kube::runtime::finalizer::{self, finalizer};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Context;
use super::types::{Condition, WebApp};

const LABEL: &str = "example.com/webapp";
const SECRET_VERSION: &str = "example.com/secret-version";

type Error = finalizer::Error<kube::Error>;

pub(super) async fn reconcile(app: Arc<WebApp>, ctx: Arc<Context>) -> Result<Action, Error> {
    let ready = tokio::try_join!(
        ctx.deployments.wait_until_ready(),
        ctx.services.wait_until_ready(),
        ctx.secrets.wait_until_ready()
    );
    ready.expect("the controller holds the stores' writers");
    let api = Api::namespaced(ctx.client.clone(), &app.namespace().unwrap_or_default());
    finalizer(&api, "example.com/cleanup", app, async |event| {
        match event {
            finalizer::Event::Apply(app) => {
                let outcome = deploy(&app, &ctx).await;
                match &outcome {
                    Ok((reason, message)) => set_ready(&api, &app, &ctx, reason, message).await?,
                    Err(error) => set_ready(&api, &app, &ctx, "Failed", &error.to_string()).await?,
                }
                outcome?;
            }
            finalizer::Event::Cleanup(app) => {
                publish(&app, &ctx, "Deleted", "the WebApp is cleaned up").await?
            }
        }
        Ok(Action::await_change())
    })
    .await
}

pub(super) fn retry(_: Arc<WebApp>, _: &Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_secs(1))
}

/// The reason and the message of the Ready condition.
async fn deploy(app: &WebApp, ctx: &Context) -> kube::Result<(&'static str, String)> {
    let (name, namespace, spec) = (app.name_any(), app.namespace().unwrap_or_default(), &app.spec);
    let version = secret_version(app, ctx, &namespace);
    let deployment = match ctx.deployments.get(&ObjectRef::new(&name).within(&namespace)) {
        Some(cached) if is_deployment_of(app, &version, &cached) => cached,
        _ => Arc::new(apply(app, ctx, deployment_spec(app, &version)).await?),
    };
    let service = ctx.services.get(&ObjectRef::new(&name).within(&namespace));
    if !service.is_some_and(|cached| is_service_of(app, &cached)) {
        apply::<Service>(app, ctx, json!({ "selector": { LABEL: name }, "ports": [{ "port": 80 }] })).await?;
    }

    let is_rolled_out = deployment.status.as_ref().is_some_and(|status| {
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        status.observed_generation == deployment.metadata.generation
            && counts.iter().all(|count| count.unwrap_or(0) == spec.replicas)
    });
    Ok(match &spec.secret_name {
        Some(name) if version == "missing" => ("SecretMissing", format!("there is no Secret {name}")),
        _ if is_rolled_out => ("Available", format!("all Pods run {}", spec.image)),
        _ => ("RollingOut", format!("waiting for the Pods to run {}", spec.image)),
    })
}

fn secret_version(app: &WebApp, ctx: &Context, namespace: &str) -> String {
    let Some(name) = &app.spec.secret_name else { return "none".into() };
    let secret = ObjectRef::new(name).within(namespace);
    // Before the read, so that any later change wakes this WebApp.
    let mut users = ctx.users.lock().expect("nothing panics under it");
    users.entry(secret.clone()).or_default().insert(ObjectRef::from_obj(app));
    ctx.secrets.get(&secret).and_then(|secret| secret.resource_version()).unwrap_or("missing".into())
}

fn deployment_spec(app: &WebApp, secret_version: &str) -> Value {
    let mut container = json!({ "name": "app", "image": app.spec.image });
    if let Some(name) = &app.spec.secret_name {
        container["envFrom"] = json!([{ "secretRef": { "name": name } }]);
    }
    let labels = json!({ LABEL: app.name_any() });
    let metadata = json!({ "labels": labels, "annotations": { SECRET_VERSION: secret_version } });
    let pod = json!({ "metadata": metadata, "spec": { "containers": [container] } });
    json!({ "replicas": app.spec.replicas, "selector": { "matchLabels": labels }, "template": pod })
}

fn is_deployment_of(app: &WebApp, secret_version: &str, deployment: &Deployment) -> bool {
    let pod = &deployment.spec.template;
    let version = pod.metadata.as_ref().and_then(|meta| meta.annotations.as_ref()?.get(SECRET_VERSION));
    let Some(container) = pod.spec.as_ref().and_then(|spec| spec.containers.first()) else { return false };
    let secret = container.env_from.iter().flatten().find_map(|source| source.secret_ref.as_ref());
    is_owned_by(app, deployment)
        && deployment.spec.replicas == Some(app.spec.replicas)
        && version.is_some_and(|version| version == secret_version)
        && container.image.as_ref() == Some(&app.spec.image)
        && secret.map(|secret| &secret.name) == app.spec.secret_name.as_ref()
}

fn is_service_of(app: &WebApp, service: &Service) -> bool {
    let Some(spec) = &service.spec else { return false };
    is_owned_by(app, service)
        && spec.selector.as_ref().and_then(|labels| labels.get(LABEL)) == app.metadata.name.as_ref()
        && spec.ports.iter().flatten().any(|port| port.port == 80)
}

fn is_owned_by(app: &WebApp, child: &impl Resource) -> bool {
    child.owner_references().iter().any(|owner| Some(&owner.uid) == app.metadata.uid.as_ref())
}

async fn apply<K>(app: &WebApp, ctx: &Context, spec: Value) -> kube::Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let mut owner = app.controller_owner_ref(&()).expect("a stored WebApp has a uid");
    owner.block_owner_deletion = Some(true);
    let metadata = json!({ "name": app.name_any(), "ownerReferences": [owner] });
    let child = json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": spec });
    let api = Api::<K>::namespaced(ctx.client.clone(), &app.namespace().unwrap_or_default());
    api.patch(&app.name_any(), &PatchParams::apply("webapp").force(), &Patch::Apply(child)).await
}

async fn set_ready(
    api: &Api<WebApp>,
    app: &WebApp,
    ctx: &Context,
    reason: &str,
    message: &str,
) -> kube::Result<()> {
    let status = if reason == "Available" { "True" } else { "False" };
    let old = app.status.iter().flat_map(|status| &status.conditions).find(|old| old.r#type == "Ready");
    let generation = app.metadata.generation;
    if old.is_some_and(|old| {
        old.reason == reason && old.message == message && old.observed_generation == generation
    }) {
        return Ok(());
    }
    let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
    let ready = Condition {
        r#type: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        observed_generation: generation,
    };
    // With the version, a store that is behind gives a conflict, and not the same Event twice.
    let patch = json!({ "metadata": { "resourceVersion": app.resource_version() }, "status": { "conditions": [ready] } });
    api.patch_status(&app.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    publish(app, ctx, reason, message).await
}

async fn publish(app: &WebApp, ctx: &Context, reason: &str, note: &str) -> kube::Result<()> {
    let type_ =
        if matches!(reason, "Failed" | "SecretMissing") { EventType::Warning } else { EventType::Normal };
    let event = Event {
        type_,
        reason: reason.into(),
        note: Some(note.into()),
        action: "Reconcile".into(),
        secondary: None,
    };
    ctx.recorder.publish(&event, &app.object_ref(&())).await
}
