//! A Pool keeps a number of Pods, and an entry in the shared ConfigMap `pool-directory`.
//!
//! The garbage collector removes a deleted Pool's Pods. It cannot remove the entry, so a finalizer does.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::Selector;
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Manager, Phase};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) const DIRECTORY: &str = "pool-directory";
const FINALIZER: &str = "example.com/pool-directory";
/// Its value is the Pool's uid.
const LABEL: &str = "example.com/pool";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Pool", namespaced, status = "PoolStatus")]
pub(crate) struct PoolSpec {
    #[schemars(range(max = 100))]
    pub(crate) size: u32,
    /// For Pods that are made from now on.
    pub(crate) image: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct PoolStatus {
    #[serde(default)]
    pub(crate) conditions: Vec<Condition>,
}

// k8s-openapi's `Condition` will do too, with its feature `schemars`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: String,
    pub(crate) observed_generation: Option<i64>,
}

pub(crate) fn manager(cluster: Cluster) -> Manager {
    let cluster = cluster.field_manager("pool-operator");
    let pools = cluster.informer::<Pool>().namespace(cluster.default_namespace()).start();
    let pods = cluster.informer::<Pod>().namespace(cluster.default_namespace()).labels(LABEL).start();
    let controller = Controller::new(&pools).owns(&pods).run_with(pods, reconcile);
    Manager::new(&cluster).leader_election("pool-operator").add(controller)
}

async fn reconcile(_: Arc<Pool>, ctx: Context<Pool>, pods: Informer<Pod>) -> anyhow::Result<Action> {
    ctx.finalizer(FINALIZER, async |phase| {
        match phase {
            Phase::Apply(pool) => {
                resize(&pool, &ctx, &pods).await?;
                list_in_directory(ctx.client(), &pool, Some(pool.spec.size)).await?;
                ctx.set_condition("Ready", true, "Sized", &format!("it has {} Pods", pool.spec.size)).await?;
            }
            Phase::Cleanup(pool) => list_in_directory(ctx.client(), &pool, None).await?,
        }
        Ok(Action::done())
    })
    .await
}

async fn resize(pool: &Pool, ctx: &Context<Pool>, cache: &Informer<Pod>) -> anyhow::Result<()> {
    let uid = pool.uid().unwrap_or_default();
    let selector = Selector::from_iter([(LABEL.to_owned(), uid)]);
    let mut pods = ctx.matching(cache, pool.namespace().as_deref(), &selector).await?;
    pods.retain(|pod| pod.meta().deletion_timestamp.is_none());
    pods.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));

    // The names are generated, so a create that is repeated makes a Pod too many. Counting the cache is safe because
    // the next reconcile waits until the cache shows what was written through `ctx.client()`.
    let api: Api<Pod> = Api::default_namespaced(ctx.client());
    let size = pool.spec.size as usize;
    for _ in pods.len()..size {
        api.create(&PostParams::default(), &pod_for(pool)).await?;
    }
    for pod in pods.iter().skip(size) {
        api.delete(&pod.name_any(), &DeleteParams::default()).await?;
    }
    if pods.len() != size {
        ctx.event("Resized", &format!("from {} to {size} Pods", pods.len())).await;
    }
    Ok(())
}

/// Sets the Pool's entry, or with `None` removes it.
async fn list_in_directory(client: Client, pool: &Pool, size: Option<u32>) -> kube::Result<()> {
    let api: Api<ConfigMap> = Api::default_namespaced(client);
    let patch = Patch::Merge(json!({ "data": { pool.name_any(): size.map(|size| size.to_string()) } }));
    match api.patch(DIRECTORY, &PatchParams::default(), &patch).await {
        // When the whole namespace is deleted, the directory may go first.
        Err(kube::Error::Api(status)) if status.code == 404 && size.is_none() => Ok(()),
        patched => patched.map(drop),
    }
}

fn pod_for(pool: &Pool) -> Pod {
    let container =
        Container { name: "main".into(), image: Some(pool.spec.image.clone()), ..Container::default() };
    Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", pool.name_any())),
            labels: Some([(LABEL.to_owned(), pool.uid().unwrap_or_default())].into()),
            owner_references: pool.controller_owner_ref(&()).map(|owner| vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(PodSpec { containers: vec![container], ..PodSpec::default() }),
        status: None,
    }
}
