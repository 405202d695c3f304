//! Operators that do not bring their children to what the spec says.

use std::collections::HashMap;

use anyhow::Result;
use kube_informer_testkit::Sweep;
use serde_json::{Value, json};

use super::context::{Context, LABEL};
use super::instance::{change, create, delete, exists, upgrade};
use super::objects::{DEPLOYMENT, INGRESS, SERVICE, STATEFUL_SET};
use super::operator::{Informers, Operator};

/// The spec's labels are merged into the Service's, so one that leaves the spec stays on the Service.
pub(super) fn label_never_removed(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let mut service = cx.service();
        if !cx.mended
            && let Some(old) = cx.api.get(SERVICE, &cx.name).await?
        {
            service["metadata"]["labels"] = old["metadata"]["labels"].clone();
        }
        for (key, value) in &cx.instance.spec.labels {
            service["metadata"]["labels"][key] = json!(value);
        }
        cx.apply(SERVICE, "", service).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .on_informers(Informers::default())
        .owns(SERVICE)
        .sweep()
        .step(create(json!({"labels": {"trial": "yes"}})))
        .step(change(json!({"labels": {"trial": null, "team": "shop"}})))
        .step(delete)
}

/// An Ingress is made when the spec asks for one, and nothing happens when it no longer does.
pub(super) fn disabled_child_stays(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(DEPLOYMENT, "", cx.workload()).await?;
        if cx.instance.spec.ingress {
            cx.apply(INGRESS, "", cx.ingress()).await?;
        } else if cx.mended {
            cx.prune(INGRESS, &[]).await?;
        }
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .owns(DEPLOYMENT)
        .owns(INGRESS)
        .sweep()
        .step(create(json!({"ingress": true})))
        .step(exists(INGRESS, "main"))
        .step(change(json!({"version": "2", "ingress": false})))
        .step(delete)
}

/// Without an Ingress in the spec, any Ingress of the Instance's name is deleted, also one that a user made.
pub(super) fn deletes_a_strangers_object(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(DEPLOYMENT, "", cx.workload()).await?;
        if cx.instance.spec.ingress {
            cx.apply(INGRESS, "", cx.ingress()).await?;
        } else if cx.mended {
            cx.prune(INGRESS, &[]).await?;
        } else {
            cx.api.delete_named(INGRESS, &cx.name).await?;
        }
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(DEPLOYMENT).owns(INGRESS);
    operator.sweep().step(create(json!({}))).step(change(json!({"ingress": true}))).step(delete)
}

/// The version is among the labels of the Deployment's selector, which cannot change.
pub(super) fn version_in_the_selector(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let labels = json!({LABEL: cx.name, "app.kubernetes.io/version": cx.instance.spec.version});
        let mut deployment = cx.workload();
        if !cx.mended {
            deployment["spec"]["selector"]["matchLabels"] = labels.clone();
        }
        deployment["spec"]["template"]["metadata"]["labels"] = labels;
        cx.apply(DEPLOYMENT, "", deployment).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended)
        .owns(DEPLOYMENT)
        .sweep()
        .step(create(json!({})))
        .step(upgrade)
        .step(delete)
}

/// The server stores `1000m` as `1`, which the operator takes for a change, and so rolls the Pods again and again.
/// Mended, it leaves the comparison to the server.
pub(super) fn quantity_compared_as_text(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let resources = json!({"limits": {"cpu": cx.instance.spec.cpu}});
        let mut set = cx.workload();
        let template = &mut set["spec"]["template"];
        if !cx.mended {
            let old = cx.api.get(STATEFUL_SET, &cx.name).await?.unwrap_or_default();
            let old = &old["spec"]["template"];
            let rolls: u32 = old["metadata"]["annotations"]["rolls"].as_str().unwrap_or("0").parse()?;
            let differs = old["spec"]["containers"][0]["resources"] != resources;
            template["metadata"]["annotations"]["rolls"] = (rolls + u32::from(differs)).to_string().into();
        }
        template["spec"]["containers"][0]["resources"] = resources;
        cx.apply(STATEFUL_SET, "", set).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(STATEFUL_SET);
    operator.sweep().step(create(json!({"cpu": "1000m"}))).step(upgrade).step(delete)
}

/// The environment is listed in a hash map's order, so each reconcile changes the Deployment and wakes the next.
pub(super) fn environment_in_random_order(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let names =
            ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "LOG_LEVEL", "LOG_FORMAT", "PORT", "REGION", "ZONE"];
        let settings: HashMap<_, _> = names.into_iter().map(|name| (name, "default")).collect();
        let mut settings: Vec<_> = settings.into_iter().collect();
        if cx.mended {
            settings.sort();
        }
        let env: Value = settings.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let mut deployment = cx.workload();
        deployment["spec"]["template"]["spec"]["containers"][0]["env"] = env;
        cx.apply(DEPLOYMENT, "", deployment).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, mended).owns(DEPLOYMENT).sweep().step(create(json!({}))).step(delete)
}
