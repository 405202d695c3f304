//! Operators that leave something behind, take too much, or never finish when an Instance is deleted.

use anyhow::{Context as _, Result, ensure};
use kube::Resource;
use kube_informer_testkit::Sweep;
use serde_json::json;

use super::context::Context;
use super::instance::{create, delete, exists, upgrade, user_secret};
use super::objects::{ACCOUNT, DEPLOYMENT, SECRET, SERVICE, STATEFUL_SET, encode};
use super::operator::{Informers, Operator, boxed};

/// The finalizer is stored only after the network is made. An Instance that is deleted meanwhile leaves it behind.
pub(super) fn finalizer_added_too_late(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            cx.cloud.delete_tagged(&cx.uid);
            return cx.remove_finalizer().await;
        }
        if cx.mended {
            cx.add_finalizer().await?;
        }
        cx.cloud.find_or_create(&cx.uid).await;
        cx.add_finalizer().await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended).sweep_with_cloud().step(create(json!({}))).step(delete)
}

/// The finalizer is removed even if the cleanup failed.
pub(super) fn cleanup_errors_dropped(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            for kind in [SECRET, ACCOUNT] {
                let deleted = cx.api.delete_named(kind, &cx.name).await;
                if cx.mended {
                    deleted?;
                }
            }
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        cx.api.apply(SECRET, cx.unowned("", json!({"data": {"user": encode(&cx.name)}}))).await?;
        cx.api.apply(ACCOUNT, cx.unowned("", json!({}))).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(SECRET).owns(ACCOUNT);
    operator.sweep().step(create(json!({}))).step(exists(SECRET, "main")).step(delete)
}

/// The cleanup takes a child that is missing for an error, so the finalizer stays for ever.
pub(super) fn missing_child_blocks_the_delete(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            for kind in [STATEFUL_SET, SERVICE] {
                let found = cx.api.delete_named(kind, &cx.name).await?;
                ensure!(found || cx.mended, "a child is missing");
            }
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        cx.api.apply(SERVICE, cx.unowned("", cx.service())).await?;
        cx.api.apply(STATEFUL_SET, cx.unowned("", cx.workload())).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(SERVICE).owns(STATEFUL_SET);
    operator.sweep().step(create(json!({}))).step(delete)
}

/// The children are deleted on the delete event, which an operator that is not running misses. Mended, it has a
/// finalizer.
pub(super) fn delete_missed_while_down(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            cx.api.delete_named(STATEFUL_SET, &cx.name).await?;
            return cx.remove_finalizer().await;
        }
        if cx.mended {
            cx.add_finalizer().await?;
        }
        cx.api.apply(STATEFUL_SET, cx.unowned("", cx.workload())).await?;
        cx.set_ready().await
    }
    async fn on_delete(cx: Context) -> Result<()> {
        cx.api.delete_named(STATEFUL_SET, &cx.name).await.map(drop)
    }
    Operator::new(reconcile, mended)
        .on_informers(Informers { on_delete: (!mended).then(|| boxed(on_delete)), ..Informers::default() })
        .owns(STATEFUL_SET)
        .sweep()
        .step(create(json!({})))
        .step(upgrade)
        .step(delete)
}

/// The cleanup needs the user's credentials, which go first when the namespace is deleted. Mended, each Instance keeps
/// a finalizer on them for as long as it has something in the cloud.
pub(super) fn credentials_deleted_first(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        let finalizer = format!("example.com/used-by-{}", cx.name);
        if cx.mended && !cx.refresh().await? {
            return Ok(());
        }
        let credentials = cx.api.get(SECRET, &cx.instance.spec.secret).await?;
        if cx.mended && cx.deleting() && credentials.is_none() {
            return cx.remove_finalizer().await;
        }
        let credentials = credentials.context("the credentials are missing")?;
        if cx.deleting() {
            cx.cloud.delete_tagged(&cx.uid);
            cx.api.set_finalizer(SECRET, credentials, &finalizer, false).await?;
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        cx.api.set_finalizer(SECRET, credentials, &finalizer, cx.mended).await?;
        cx.cloud.find_or_create(&cx.uid).await;
        cx.set_ready().await
    }
    let sweep = Operator::new(reconcile, mended).reads(SECRET).sweep_with_cloud();
    sweep.setup(user_secret("account", "key")).step(create(json!({"secret": "account"}))).step(delete)
}

/// The operator makes its Secret before it looks whether the Instance is being deleted. A namespace that is being
/// deleted refuses that, and so never goes.
pub(super) fn creates_before_it_finalizes(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !(cx.mended && cx.deleting()) {
            cx.apply(SECRET, "", json!({"data": {"user": encode(&cx.name)}})).await?;
        }
        if cx.deleting() {
            cx.cloud.delete_tagged(&cx.uid);
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        cx.cloud.find_or_create(&cx.uid).await;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended).owns(SECRET).sweep_with_cloud().step(create(json!({}))).step(delete)
}

/// All Instances use one ServiceAccount. Deleting any of them deletes it, and nothing wakes the others. Mended, each is
/// one of its owners.
pub(super) fn shared_child_deleted(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            if !cx.mended {
                cx.api.delete_named(ACCOUNT, "mesh").await?;
            }
            return cx.remove_finalizer().await;
        }
        let (mut account, mut api) = (json!({"metadata": {"name": "mesh"}}), cx.api.clone());
        if cx.mended {
            account["metadata"]["ownerReferences"] = json!([cx.instance.owner_ref(&())]);
            // So that one Instance's apply leaves the others' references alone.
            api.field_manager = format!("operator-{}", cx.name);
        } else {
            cx.add_finalizer().await?;
        }
        api.apply(ACCOUNT, account).await?;
        let mut deployment = cx.workload();
        deployment["spec"]["template"]["spec"]["serviceAccountName"] = "mesh".into();
        cx.apply(DEPLOYMENT, "", deployment).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).on_informers(Informers::default());
    operator.owns(ACCOUNT).owns(DEPLOYMENT).sweep().step(create(json!({}))).step(upgrade).step(delete)
}
