//! Operators that do not reconcile when they should.

use anyhow::{Context as _, Result};
use kube_informer_testkit::Sweep;
use serde_json::json;

use super::context::Context;
use super::instance::{create, delete, exists, upgrade, user_secret};
use super::objects::{CONFIG_MAP, SECRET, encode};
use super::operator::{Informers, Operator};

/// The Secret is written only for a new generation, so once it is deleted it stays away.
pub(super) fn deleted_child_not_made_again(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        let observed = cx.status().observed_generation == cx.instance.metadata.generation;
        if cx.deleting() || observed && !cx.mended {
            return Ok(());
        }
        cx.apply(SECRET, "", json!({"data": {"plan": encode(&cx.instance.spec.version)}})).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(SECRET);
    operator.sweep().step(create(json!({}))).step(exists(SECRET, "main")).step(upgrade).step(delete)
}

/// Updates are filtered by generation. A Secret has none, so an edit of it is never undone.
pub(super) fn edited_child_not_restored(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(SECRET, "", json!({"data": {"host": encode(&cx.name)}})).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .on_informers(Informers {
            filters_instances: true,
            filters_children: !mended,
            ..Informers::default()
        })
        .owns(SECRET)
        .sweep()
        .step(create(json!({})))
        .step(exists(SECRET, "main"))
        .step(delete)
}

/// The configuration is made from a user's Secret, whose changes wake nothing.
pub(super) fn referenced_secret_not_watched(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let jobs = cx.api.get(SECRET, &cx.instance.spec.secret).await?.context("the Secret is missing")?;
        cx.apply(SECRET, "-config", json!({"data": {"jobs": jobs["data"]["value"]}})).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).on_informers(Informers::default());
    let operator = if mended { operator.reads(SECRET) } else { operator.owns(SECRET) };
    operator
        .sweep()
        .setup(user_secret("jobs", "none"))
        .step(create(json!({"secret": "jobs"})))
        .step(user_secret("jobs", "scrape the nodes"))
        .step(delete)
}

/// A failure is written to the status, and the result of that write is returned in its place. So nothing is retried.
pub(super) fn failure_not_retried(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if let Err(error) = cx.apply(CONFIG_MAP, "", cx.config()).await {
            let noted = cx.set_status(json!({"phase": "Failed"})).await;
            return if cx.mended { Err(error) } else { noted };
        }
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .on_informers(Informers { filters_instances: true, ..Informers::default() })
        .owns(CONFIG_MAP)
        .sweep()
        .step(create(json!({})))
        .step(delete)
}
