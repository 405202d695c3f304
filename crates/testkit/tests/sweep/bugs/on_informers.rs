//! Controllers on kube-informer.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch};
use kube::{Client, Config, ResourceExt};
use kube_informer::{Action, Cluster, Controller};
use parking_lot::Mutex;
use serde_json::json;

use crate::app::{App, apply, apps, maps, remove, set_note};

/// Runs a reconcile function for each App that exists.
async fn control<F>(
    config: Config,
    reconcile: impl Fn(Client, Arc<App>) -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<()>
where
    F: Future<Output = kube::Result<()>> + Send + 'static,
{
    let cluster = Cluster::from_config(config)?;
    let controller =
        Controller::new(&cluster.informer::<App>().start()).owns(&cluster.informer::<ConfigMap>().start());
    let running = controller.run(async move |_, ctx| {
        if let Some(app) = ctx.object() {
            reconcile(cluster.client(), app).await?;
        }
        Ok(Action::done())
    });
    Ok(running.await?)
}

/// Notes its new child before it has deleted the old one, whose name it then no longer knows.
pub(super) async fn leak_after_a_crash(config: Config, mended: bool) -> anyhow::Result<()> {
    control(config, move |client, app| async move {
        let (old, new) = (app.note(), format!("{}-{}", app.name_any(), app.spec.version));
        apply(&client, &app.child(&new)).await?;
        if old == new {
            return Ok(());
        }
        let remove_old = async || if old.is_empty() { Ok(()) } else { remove(&client, old).await };
        if mended {
            remove_old().await?;
        }
        set_note(&client, &app, &new).await?;
        if !mended {
            remove_old().await?;
        }
        Ok(())
    })
    .await
}

/// Lets the App go, and only then cleans up.
pub(super) async fn finalizer_removed_too_early(config: Config, mended: bool) -> anyhow::Result<()> {
    control(config, move |client, app| async move {
        let bucket = format!("{}-bucket", app.name_any());
        let set_finalizers = async |names: &[&str]| {
            let metadata = json!({"finalizers": names, "resourceVersion": app.resource_version()});
            apps(&client)
                .patch(&app.name_any(), &Default::default(), &Patch::Merge(json!({"metadata": metadata})))
                .await
        };
        if app.metadata.deletion_timestamp.is_some() {
            if mended {
                remove(&client, &bucket).await?;
            }
            set_finalizers(&[]).await?;
            if !mended {
                remove(&client, &bucket).await?;
            }
        } else if app.finalizers().is_empty() {
            set_finalizers(&["example.com/bucket"]).await?;
        } else {
            apply(&client, &app.unowned(&bucket)).await?;
        }
        Ok(())
    })
    .await
}

/// Sends a create again when it gets an error, though the first may have arrived. Mended, it looks first.
pub(super) async fn blind_retry(config: Config, mended: bool) -> anyhow::Result<()> {
    control(config, move |client, app| async move {
        let (maps, child) = (maps(&client), app.child(&format!("{}-", app.name_any())));
        if maps
            .list(&ListParams::default().labels(&format!("app={}", app.name_any())))
            .await?
            .items
            .is_empty()
        {
            let created = maps.create(&Default::default(), &child).await;
            match created {
                Err(_) if !mended => maps.create(&Default::default(), &child).await?,
                outcome => outcome?,
            };
        }
        Ok(())
    })
    .await
}

/// Skips a generation that it has seen, and takes a new App of the same name for the old one.
pub(super) async fn successor_taken_for_the_original(config: Config, mended: bool) -> anyhow::Result<()> {
    let cluster = Cluster::from_config(config)?;
    let done = Arc::new(Mutex::new(HashSet::new()));
    let running = Controller::new(&cluster.informer::<App>().start()).run(async move |_, ctx| {
        let Some(app) = ctx.object() else {
            done.lock().clear();
            return Ok(Action::done());
        };
        let work = (if mended { app.uid() } else { Some(app.name_any()) }, app.metadata.generation);
        if !done.lock().contains(&work) {
            apply(&cluster.client(), &app.unowned(&app.name_any())).await?;
            done.lock().insert(work);
        }
        Ok(Action::done())
    });
    Ok(running.await?)
}

/// Does not note its write, so a lagging cache makes it create a second child. It deletes that one again, and only an
/// invariant can tell.
pub(super) async fn passing_surplus(config: Config, mended: bool) -> anyhow::Result<()> {
    let cluster = Cluster::from_config(config)?;
    let children = cluster.informer::<ConfigMap>().labels("app").start();
    let running =
        Controller::new(&cluster.informer::<App>().start()).owns(&children).run(async move |_, ctx| {
            let (Some(app), client) = (ctx.object(), cluster.client()) else { return Ok(Action::done()) };
            let mut names: Vec<String> = children
                .list()
                .iter()
                .filter(|child| child.labels()["app"] == app.name_any())
                .map(|child| child.name_any())
                .collect();
            names.sort();
            if names.is_empty() {
                let child = maps(&client)
                    .create(&Default::default(), &app.child(&format!("{}-", app.name_any())))
                    .await?;
                if mended {
                    ctx.wrote(&children, &child);
                }
            }
            for name in names.iter().skip(1) {
                remove(&client, name).await?;
            }
            set_note(&client, &app, "running").await?;
            Ok(Action::done())
        });
    Ok(running.await?)
}
