//! Right operators, with common habits that a sweep could take for bugs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::batch::v1::Job;
use kube::{Api, Client};
use kube_informer_testkit::{Sweep, mark_ready};
use serde_json::json;

use super::context::{Context, claim};
use super::instance::{NAME, change, create, delete, exists, upgrade, user_secret};
use super::objects::{CLAIM, CONFIG_MAP, DEPLOYMENT, JOB, SECRET, encode, random_word};
use super::operator::{Informers, Operator};

fn life(sweep: Sweep<'static>) -> Sweep<'static> {
    sweep.step(create(json!({}))).step(upgrade).step(delete)
}

/// Rolls its Pods when the user's Secret changes, by keeping that Secret's resourceVersion in their template.
pub(super) fn resource_version_in_an_annotation() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let secret = cx.api.get(SECRET, &cx.instance.spec.secret).await?.context("the Secret is missing")?;
        let mut deployment = cx.workload();
        deployment["spec"]["template"]["metadata"]["annotations"]["example.com/secret-version"] =
            secret["metadata"]["resourceVersion"].clone();
        cx.apply(DEPLOYMENT, "", deployment).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, true)
        .owns(DEPLOYMENT)
        .reads(SECRET)
        .sweep()
        .setup(user_secret("tls", "old"))
        .step(create(json!({"secret": "tls"})))
        .step(user_secret("tls", "new"))
        .step(delete)
}

/// Keeps the last error in the status, also after it has recovered.
pub(super) fn last_error_in_the_status() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if let Err(error) = cx.apply(CONFIG_MAP, "", cx.config()).await {
            cx.set_status(json!({"lastError": error.to_string()})).await?;
            return Err(error);
        }
        cx.set_ready().await
    }
    life(Operator::new(reconcile, true).owns(CONFIG_MAP).sweep()).ignore("Instance", "/status/lastError")
}

/// Leaves its children as they are while the spec is invalid.
pub(super) fn holds_still_under_a_bad_spec() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if cx.instance.spec.replicas > 9 {
            return cx.set_status(json!({"phase": "InvalidSpec"})).await;
        }
        let suffix = format!("-{}", cx.instance.spec.replicas);
        cx.apply(CONFIG_MAP, &suffix, cx.config()).await?;
        cx.prune(CONFIG_MAP, &[suffix]).await?;
        cx.set_ready().await
    }
    Operator::new(reconcile, true)
        .owns(CONFIG_MAP)
        .sweep()
        .step(create(json!({"replicas": 1})))
        .step(change(json!({"replicas": 2})))
        .step(change(json!({"replicas": 10})))
        .step(delete)
}

/// Names its child after the first eight characters of the Instance's uid.
pub(super) fn name_made_from_the_uid() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(CONFIG_MAP, &format!("-{}", &cx.uid[..8]), cx.config()).await?;
        cx.set_ready().await
    }
    life(Operator::new(reconcile, true).owns(CONFIG_MAP).sweep()).ignore("ConfigMap", "/metadata/name")
}

/// Deletes the volumes of the replicas that are scaled away.
pub(super) fn deleted_volume() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !cx.refresh().await? || cx.deleting() {
            return Ok(());
        }
        for suffix in cx.ordinals() {
            cx.apply(CLAIM, &suffix, claim(1)).await?;
        }
        cx.prune(CLAIM, &cx.ordinals()).await?;
        cx.set_ready().await
    }
    let sweep = Operator::new(reconcile, true).owns(CLAIM).sweep();
    sweep.step(create(json!({"replicas": 2}))).step(change(json!({"replicas": 1}))).step(delete)
}

/// Never deletes a volume: neither for fewer replicas, nor with the Instance.
pub(super) fn kept_volume() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        for suffix in cx.ordinals() {
            cx.api.apply(CLAIM, cx.unowned(&suffix, claim(1))).await?;
        }
        cx.set_ready().await
    }
    let sweep = Operator::new(reconcile, true).owns(CLAIM).sweep();
    sweep.step(create(json!({"replicas": 2}))).step(change(json!({"replicas": 1}))).step(delete)
}

/// Makes a password once, and leaves its Secret to the user from then on.
pub(super) fn generated_password() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if cx.api.get(SECRET, &cx.name).await?.is_none() {
            let data = json!({"user": encode("admin"), "password": encode(&random_word())});
            cx.api.create(SECRET, cx.owned("", json!({"data": data}))).await?;
        }
        cx.apply(DEPLOYMENT, "", cx.workload()).await?;
        cx.set_ready().await
    }
    life(Operator::new(reconcile, true).owns(SECRET).owns(DEPLOYMENT).sweep())
        .ignore("Secret", "/data/password")
}

/// Serves only the Instance with the agreed name, and gives its child a fixed name.
pub(super) fn singleton() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        if cx.name != NAME {
            return cx.set_status(json!({"phase": "Ignored"})).await;
        }
        let mut settings = cx.owned("", cx.config());
        settings["metadata"]["name"] = "settings".into();
        cx.api.apply(CONFIG_MAP, settings).await?;
        cx.set_ready().await
    }
    life(Operator::new(reconcile, true).owns(CONFIG_MAP).sweep())
}

/// Runs a Job to fill the database, notes that it has, deletes it, and only then starts the server.
pub(super) fn job_that_runs_once() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if !cx.refresh().await? || cx.deleting() {
            return Ok(());
        }
        if cx.status().phase.is_none() {
            let mut template = cx.pod("seed:1");
            template["spec"]["restartPolicy"] = "Never".into();
            let job = cx.apply(JOB, "-seed", json!({"spec": {"template": template}})).await?;
            if job["status"]["succeeded"] != 1 {
                return Ok(());
            }
            cx.set_status(json!({"phase": "Seeded"})).await?;
        }
        cx.prune(JOB, &[]).await?;
        cx.apply(DEPLOYMENT, "", cx.workload()).await?;
        cx.set_ready().await
    }
    async fn finish_the_job(client: Client) -> Result<()> {
        mark_ready(&Api::<Job>::default_namespaced(client), "main-seed").await?;
        Ok(())
    }
    let sweep = Operator::new(reconcile, true).owns(JOB).owns(DEPLOYMENT).sweep();
    sweep.step(create(json!({}))).step(finish_the_job).step(exists(DEPLOYMENT, "main")).step(delete)
}

/// Rolls its Pods when the configuration changes, by keeping a hash of it in their template.
pub(super) fn hash_annotation() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        let (mut deployment, mut hasher) = (cx.workload(), DefaultHasher::new());
        cx.config().to_string().hash(&mut hasher);
        deployment["spec"]["template"]["metadata"]["annotations"]["example.com/config-hash"] =
            format!("{:x}", hasher.finish()).into();
        cx.apply(CONFIG_MAP, "", cx.config()).await?;
        cx.apply(DEPLOYMENT, "", deployment).await?;
        cx.set_ready().await
    }
    life(Operator::new(reconcile, true).owns(CONFIG_MAP).owns(DEPLOYMENT).sweep())
}

/// Does not watch its child, and applies it again every minute.
pub(super) fn periodic_requeue() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(CONFIG_MAP, "", cx.config()).await?;
        cx.set_ready().await
    }
    let options = Informers { requeue: Some(Duration::from_secs(60)), ..Informers::default() };
    life(Operator::new(reconcile, true).on_informers(options).sweep())
}

/// Writes the time into the status every half minute.
pub(super) fn status_heartbeat() -> Sweep<'static> {
    async fn reconcile(mut cx: Context) -> Result<()> {
        if cx.deleting() {
            return Ok(());
        }
        cx.apply(CONFIG_MAP, "", cx.config()).await?;
        cx.set_status(json!({"heartbeat": jiff::Timestamp::now().to_string()})).await
    }
    let requeue = Some(Duration::from_secs(30));
    let options = Informers { filters_instances: true, requeue, ..Informers::default() };
    life(Operator::new(reconcile, true).on_informers(options).owns(CONFIG_MAP).sweep())
}
