//! A Pool keeps a number of Pods, and an entry in the shared ConfigMap `pool-directory`.
//!
//! The garbage collector removes a deleted Pool's Pods. It cannot remove the entry, so a finalizer does.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::finalizer::{self, finalizer};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use kube_informer::{
    Action, Cluster, Context, Controller, Index, Informer, LeaderElection, ReconcileError, Source,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(crate) const DIRECTORY: &str = "pool-directory";
const FINALIZER: &str = "example.com/pool-directory";
const LABEL: &str = "example.com/pool";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Pool", namespaced, status = "PoolStatus")]
pub(crate) struct PoolSpec {
    #[schemars(range(max = 100))]
    pub(crate) size: u32,
    /// For Pods that are made from now on.
    pub(crate) image: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolStatus {
    pub(crate) pods: u32,
    pub(crate) observed_generation: Option<i64>,
}

#[derive(Clone)]
struct Operator {
    client: Client,
    recorder: Recorder,
    pools: Informer<Pool>,
    pods: Informer<Pod>,
    pods_by_owner: Index<Pod, String>,
}

pub(crate) async fn run(
    cluster: Cluster,
    shutdown: impl Future + Send + 'static,
) -> Result<(), kube_informer::Error> {
    let pools = cluster.informer::<Pool>().namespace(cluster.default_namespace()).start();
    let pods = cluster.informer::<Pod>().namespace(cluster.default_namespace()).labels(LABEL).start();
    let pods_by_owner = pods.index("owner", |pod| Some(pod.owner_references().first()?.uid.clone()));

    // Our own status writes leave the generation as it is, and so wake nobody.
    Controller::new(Source::new(&pools).filter(|old, new| old.meta().generation != new.meta().generation))
        .owns(&pods)
        .leader_election(&LeaderElection::new(&cluster, "pool-operator"))
        .shutdown_on(shutdown)
        .run({
            let recorder = Recorder::new(cluster.client(), "pool-operator".into());
            let operator = Operator { client: cluster.client(), recorder, pools, pods, pods_by_owner };
            async move |_key, ctx| operator.reconcile(&ctx).await
        })
        .await
}

impl Operator {
    async fn reconcile(&self, ctx: &Context<Pool>) -> Result<Action, ReconcileError> {
        let Some(pool) = ctx.object() else { return Ok(Action::done()) };
        finalizer(&Api::default_namespaced(self.client.clone()), FINALIZER, pool, async |event| {
            match event {
                finalizer::Event::Apply(pool) => self.apply(&pool, ctx).await?,
                finalizer::Event::Cleanup(pool) => self.list_in_directory(&pool, None).await?,
            }
            // `finalizer` wants kube's own Action, which nothing here reads.
            Ok::<_, kube::Error>(kube::runtime::controller::Action::await_change())
        })
        .await?;
        Ok(Action::done())
    }

    async fn apply(&self, pool: &Pool, ctx: &Context<Pool>) -> kube::Result<()> {
        let api: Api<Pod> = Api::default_namespaced(self.client.clone());
        let mut pods: Vec<Arc<Pod>> = self.pods_by_owner.get(&pool.uid().unwrap_or_default());
        pods.retain(|pod| pod.meta().deletion_timestamp.is_none());
        pods.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));

        // The names are generated, so only these notes keep a lagging cache from costing extra Pods.
        let size = pool.spec.size as usize;
        for _ in pods.len()..size {
            ctx.wrote(&self.pods, &api.create(&PostParams::default(), &pod_for(pool)).await?);
        }
        for pod in pods.iter().skip(size) {
            api.delete(&pod.name_any(), &DeleteParams::default()).await?;
            ctx.deleted(&self.pods, &**pod);
        }
        if pods.len() != size {
            self.announce(pool, format!("from {} to {size} Pods", pods.len())).await;
        }
        self.list_in_directory(pool, Some(size)).await?;

        let status = PoolStatus { pods: pool.spec.size, observed_generation: pool.meta().generation };
        if pool.status.as_ref() != Some(&status) {
            let api: Api<Pool> = Api::default_namespaced(self.client.clone());
            let patch = Patch::Merge(json!({ "status": status }));
            ctx.wrote(
                &self.pools,
                &api.patch_status(&pool.name_any(), &PatchParams::default(), &patch).await?,
            );
        }
        Ok(())
    }

    /// Sets the Pool's entry, or with `None` removes it.
    async fn list_in_directory(&self, pool: &Pool, size: Option<usize>) -> kube::Result<()> {
        let api: Api<ConfigMap> = Api::default_namespaced(self.client.clone());
        let patch = Patch::Merge(json!({ "data": { pool.name_any(): size.map(|size| size.to_string()) } }));
        match api.patch(DIRECTORY, &PatchParams::default(), &patch).await {
            // When the whole namespace is deleted, the directory may go first.
            Err(kube::Error::Api(status)) if status.code == 404 && size.is_none() => Ok(()),
            patched => patched.map(drop),
        }
    }

    async fn announce(&self, pool: &Pool, note: String) {
        let (reason, action) = ("Resized".to_owned(), "Resize".to_owned());
        let event = Event { type_: EventType::Normal, reason, note: Some(note), action, secondary: None };
        if let Err(error) = self.recorder.publish(&event, &pool.object_ref(&())).await {
            tracing::warn!("cannot record an event: {error}");
        }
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
