//! Controllers on kube-rs alone.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryFuture};
use kube::runtime::controller::Action;
use kube::runtime::{Controller, WatchStreamExt, reflector, watcher};
use kube::{Client, Config, ResourceExt};

use crate::app::{App, apply, apps, maps, remove, set_note};

/// Runs a reconcile function, with `on_error` as its error policy.
async fn control<F>(client: Client, on_error: Action, reconcile: impl FnMut(Arc<App>, Arc<Client>) -> F)
where
    F: TryFuture<Ok = Action, Error = kube::Error> + Send + 'static,
{
    Controller::new(apps(&client), Default::default())
        .owns(maps(&client), Default::default())
        .run(reconcile, move |_, _, _| on_error.clone(), Arc::new(client))
        .for_each(async |_| {})
        .await;
}

fn soon() -> Action {
    Action::requeue(Duration::from_secs(1))
}

/// Trusts its cache to say whether the child exists. Mended, the child has a fixed name.
pub(super) async fn child_made_twice(config: Config, mended: bool) -> anyhow::Result<()> {
    let client = Client::try_from(config)?;
    let (children, writer) = reflector::store();
    let events = reflector(writer, watcher(maps(&client), Default::default()).default_backoff());
    tokio::spawn(events.for_each(async |_| {}));
    children.wait_until_ready().await?;

    control(client, soon(), move |app, client| {
        let exists = children.find(|child| child.labels().get("app") == app.metadata.name.as_ref()).is_some();
        async move {
            if !exists {
                let name = app.name_any() + if mended { "" } else { "-" };
                maps(&client).create(&Default::default(), &app.child(&name)).await?;
            }
            set_note(&client, &app, "running").await?;
            Ok(Action::await_change())
        }
    })
    .await;
    Ok(())
}

/// Writes the time into the status, which wakes it again. Mended, it writes only the first time.
pub(super) async fn hot_loop(config: Config, mended: bool) -> anyhow::Result<()> {
    control(Client::try_from(config)?, soon(), move |app, client| async move {
        apply(&client, &app.child(&app.name_any())).await?;
        if !mended || app.note().is_empty() {
            set_note(&client, &app, &jiff::Timestamp::now().to_string()).await?;
        }
        Ok(Action::await_change())
    })
    .await;
    Ok(())
}

/// Its error policy waits for a change. Mended, it tries again in five minutes.
pub(super) async fn no_retry(config: Config, mended: bool) -> anyhow::Result<()> {
    let on_error = if mended { Action::requeue(Duration::from_secs(300)) } else { Action::await_change() };
    control(Client::try_from(config)?, on_error, |app, client| async move {
        apply(&client, &app.child(&app.name_any())).await?;
        Ok(Action::await_change())
    })
    .await;
    Ok(())
}

/// Cleans up only on a delete event. Mended, it also looks for leftovers after each list.
pub(super) async fn missed_delete(config: Config, mended: bool) -> anyhow::Result<()> {
    let client = Client::try_from(config)?;
    let mut events = pin!(watcher(apps(&client), Default::default()).default_backoff());
    let mut listed = HashSet::new();
    // A failed write ends the process, and the next one lists again.
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => listed.clear(),
            Ok(watcher::Event::InitApply(app) | watcher::Event::Apply(app)) => {
                apply(&client, &app.unowned(&app.name_any())).await?;
                listed.insert(app.name_any());
            }
            Ok(watcher::Event::Delete(app)) => {
                while remove(&client, &app.name_any()).await.is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            Ok(watcher::Event::InitDone) if mended => {
                for map in maps(&client).list(&Default::default()).await? {
                    if map.labels().get("app").is_some_and(|app| !listed.contains(app)) {
                        remove(&client, &map.name_any()).await?;
                    }
                }
            }
            Ok(watcher::Event::InitDone) | Err(_) => {}
        }
    }
    Ok(())
}
