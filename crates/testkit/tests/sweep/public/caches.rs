//! Operators that trust a cache which is behind.

use anyhow::Result;
use kube::ResourceExt;
use kube_informer_testkit::Sweep;
use serde_json::json;

use super::context::{Context, claim};
use super::instance::{change, create, delete};
use super::objects::{CLAIM, POD};
use super::operator::{KubeRs, Operator};

/// Pods are counted in the cache, so too many are started, and then any of them is deleted. Mended, they have fixed
/// names.
pub(super) fn surplus_pods(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if cx.mended {
            for suffix in cx.ordinals() {
                cx.apply(POD, &suffix, cx.pod("worker:1")).await?;
            }
            cx.prune(POD, &cx.ordinals()).await?;
            return cx.set_ready().await;
        }
        let mut pods = cx.cached.clone();
        pods.retain(|pod| pod.owner_references().iter().any(|owner| owner.uid == cx.uid));
        pods.sort_by_key(|pod| pod.name_any());
        let wanted = cx.instance.spec.replicas as usize;
        for _ in pods.len()..wanted {
            let mut pod = cx.owned("-", cx.pod("worker:1"));
            pod["metadata"]["generateName"] = pod["metadata"]["name"].take();
            cx.api.create(POD, pod).await?;
        }
        for pod in pods.iter().skip(wanted) {
            cx.api.delete_named(POD, &pod.name_any()).await?;
        }
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .on_kube_rs(KubeRs { caches: Some(POD), ..KubeRs::default() })
        .sweep()
        .step(create(json!({"replicas": 1})))
        .step(change(json!({"replicas": 2})))
        .step(delete)
}

/// After a restart, a stale list shows a former Instance of the same name as being deleted, and the operator deletes
/// the present one's volume. Mended, it asks the server first.
pub(super) fn stale_deletion_takes_the_volume(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.mended && !cx.refresh().await? {
            return Ok(());
        }
        if cx.deleting() {
            cx.api.delete_named(CLAIM, &format!("{}-data", cx.name)).await?;
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        cx.api.apply(CLAIM, cx.unowned("-data", claim(1))).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .on_kube_rs(KubeRs { lists_any_version: true, ..KubeRs::default() })
        .owns(CLAIM)
        .sweep()
        .step(create(json!({})))
        .step(delete)
        .step(create(json!({})))
}
