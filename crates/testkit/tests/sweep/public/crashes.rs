//! Operators that go wrong when they are interrupted, or a request fails.

use anyhow::{Context as _, Result};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client};
use kube_informer_testkit::Sweep;
use serde_json::{Value, json};

use super::context::{Context, claim};
use super::instance::{change, create, delete, exists, upgrade};
use super::objects::{
    CLAIM, CONFIG_MAP, DEPLOYMENT, Objects, POD, SECRET, STATEFUL_SET, encode, random_word,
};
use super::operator::Operator;

/// Only the status knows the network's id, so an interruption before it is written leads to a second network.
/// Mended, the operator finds the first by its tag.
pub(super) fn cloud_resource_made_twice(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !cx.refresh().await? {
            return Ok(());
        }
        let known = if cx.mended { cx.cloud.find(&cx.uid) } else { cx.status().id };
        if cx.deleting() {
            if let Some(id) = known {
                cx.cloud.delete(&id);
            }
            return cx.remove_finalizer().await;
        }
        cx.add_finalizer().await?;
        let id = match known {
            Some(id) => id,
            None => cx.cloud.create(&cx.uid).await,
        };
        cx.set_status(json!({"id": id})).await
    }
    let sweep = Operator::new(reconcile, mended).sweep_with_cloud();
    sweep.ignore("Instance", "/status/id").step(create(json!({}))).step(delete)
}

/// To grow a volume, the StatefulSet is deleted and then its claim is changed. After a crash between the two, nothing
/// shows that the claim is too small. Mended, the operator looks at the claim itself.
pub(super) fn volume_never_grown(mended: bool) -> Sweep<'static> {
    fn size(claim: &Value) -> Result<u32> {
        let storage = claim["spec"]["resources"]["requests"]["storage"].as_str();
        Ok(storage.and_then(|text| text.strip_suffix("Gi")).context("no size in Gi")?.parse()?)
    }
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !cx.refresh().await? || cx.deleting() {
            return Ok(());
        }
        let wanted = cx.instance.spec.gibibytes;
        let mut resized = false;
        if let Some(set) = cx.api.get(STATEFUL_SET, &cx.name).await?
            && size(&set["spec"]["volumeClaimTemplates"][0])? != wanted
        {
            resized = cx.api.delete(STATEFUL_SET, &set).await?;
        }
        if (resized || cx.mended)
            && let Some(old) = cx.api.get(CLAIM, &format!("data-{}-0", cx.name)).await?
            && size(&old)? < wanted
        {
            cx.api.update(CLAIM, &old, claim(wanted)).await?;
        }
        let (mut set, mut template) = (cx.workload(), claim(wanted));
        template["metadata"]["name"] = "data".into();
        set["spec"]["volumeClaimTemplates"] = json!([template]);
        cx.apply(STATEFUL_SET, "", set).await?;
        cx.set_ready().await
    }
    /// What the StatefulSet's controller and a provisioner would make.
    async fn bound_claim(client: Client) -> Result<()> {
        let class = json!({"metadata": {"name": "disks"}, "provisioner": "example.com/disks", "allowVolumeExpansion": true});
        Api::<StorageClass>::all(client.clone())
            .create(&Default::default(), &serde_json::from_value(class)?)
            .await?;
        let (api, mut data) = (Objects::of_user(client), claim(10));
        data["metadata"]["name"] = "data-main-0".into();
        data["spec"]["volumeName"] = "disk".into();
        let data = api.create(CLAIM, data).await?;
        api.update(CLAIM, &data, json!({"status": {"phase": "Bound", "capacity": {"storage": "10Gi"}}}))
            .await?;
        Ok(())
    }
    Operator::new(reconcile, mended)
        .owns(STATEFUL_SET)
        .sweep()
        .setup(bound_claim)
        .step(create(json!({"gibibytes": 10})))
        .step(change(json!({"gibibytes": 15})))
}

/// After changing the ConfigMap, the operator notes that the Pod must be restarted. After a crash between the two, the
/// Pod keeps its old configuration. Mended, the Pod says which configuration it was started with.
pub(super) fn restart_forgotten(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !cx.refresh().await? || cx.deleting() {
            return Ok(());
        }
        let old = cx.api.get(CONFIG_MAP, &cx.name).await?;
        let new = cx.apply(CONFIG_MAP, "", cx.config()).await?;
        let mut pod = cx.pod("server:1");
        if cx.mended {
            pod["metadata"]["annotations"]["config"] = new["data"]["version"].clone();
        } else if old.is_some_and(|old| old["data"] != new["data"]) {
            cx.set_status(json!({"phase": "OutOfSync"})).await?;
        }
        if let Some(running) = cx.api.get(POD, &cx.name).await? {
            let outdated =
                running["metadata"]["annotations"]["config"] != pod["metadata"]["annotations"]["config"];
            if outdated || cx.status().phase.as_deref() == Some("OutOfSync") {
                cx.api.delete(POD, &running).await?;
            }
        }
        cx.apply(POD, "", pod).await?;
        cx.set_ready().await
    }
    let operator = Operator::new(reconcile, mended).owns(CONFIG_MAP).owns(POD);
    operator.sweep().step(create(json!({}))).step(exists(POD, "main")).step(upgrade).step(delete)
}

/// The generated password is remembered only in memory, so each restart of the operator makes a new one.
pub(super) fn restart_changes_the_password(mended: bool) -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let password = if cx.mended {
            let secret = cx.api.get(SECRET, &cx.name).await?.unwrap_or_default();
            secret["data"]["password"].as_str().map_or_else(|| encode(&random_word()), String::from)
        } else {
            cx.memory.lock().entry(cx.uid.clone()).or_insert_with(|| encode(&random_word())).clone()
        };
        cx.apply(SECRET, "", json!({"data": {"password": password}})).await?;
        cx.apply(DEPLOYMENT, "", cx.workload()).await?;
        cx.set_ready().await
    }
    let sweep = Operator::new(reconcile, mended).owns(SECRET).owns(DEPLOYMENT).sweep();
    sweep.ignore("Secret", "/data/password").step(create(json!({}))).step(upgrade).step(delete)
}

/// A template that cannot be read is left out of what is wanted, and so its copy is deleted.
pub(super) fn failed_read_taken_for_absence(mended: bool) -> Sweep<'static> {
    const TEMPLATES: [&str; 2] = ["block", "file"];
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let mut wanted = Vec::new();
        for name in TEMPLATES {
            let template = match cx.api.get(CONFIG_MAP, name).await {
                Ok(Some(template)) => template,
                Err(error) if cx.mended => return Err(error),
                Ok(None) | Err(_) => continue,
            };
            let suffix = format!("-{name}");
            cx.apply(CONFIG_MAP, &suffix, json!({"data": template["data"]})).await?;
            wanted.push(suffix);
        }
        cx.prune(CONFIG_MAP, &wanted).await?;
        cx.set_ready().await
    }
    async fn templates(client: Client) -> Result<()> {
        let api = Objects::of_user(client);
        for name in TEMPLATES {
            api.create(CONFIG_MAP, json!({"metadata": {"name": name}, "data": {"driver": name}})).await?;
        }
        Ok(())
    }
    let sweep = Operator::new(reconcile, mended).reads(CONFIG_MAP).sweep();
    sweep.setup(templates).step(create(json!({}))).step(exists(CONFIG_MAP, "main-block")).step(delete)
}
