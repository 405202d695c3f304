//! A status with much to say.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;

use crate::meter::{Sample, per_step, settle};
use crate::server::{Answer, Server, events, list, namespaces, object};

pub(crate) async fn text(forbidden: usize) -> Result<Sample> {
    let (server, names) = (Server::default(), namespaces(forbidden));
    names.iter().for_each(|name| server.answer(name, Answer::Forbidden));
    let maps = server.informer::<ConfigMap>().namespaces(names).start();
    settle(|| maps.status().causes().count() == forbidden).await;
    Ok((format!("{:#}", maps.status()).len() as f64).into())
}

fn unreadable(namespace: &str, number: usize, version: usize) -> String {
    object(namespace, number, version).replacen('{', r#"{"data":"not a map","#, 1)
}

/// Over two namespaces, so that their statuses have to be merged.
pub(crate) async fn set_aside(objects: usize) -> Result<Sample> {
    static REPORTED: AtomicUsize = AtomicUsize::new(0);
    let (server, each) = (Server::default(), objects.div_ceil(2));
    for name in ["one", "two"] {
        server.answer(name, Answer::List(list(1, (0..each).map(|number| unreadable(name, number, 1)))));
    }
    let maps = server.informer::<ConfigMap>().namespaces(["one", "two"]).start();
    maps.synced().await?;
    tokio::spawn(
        maps.status_changes().for_each(async |status| REPORTED.store(status.set_aside().len(), Relaxed)),
    );
    settle(|| server.watches() == 2 && REPORTED.load(Relaxed) == 2 * each).await;

    let further = (0..objects.div_ceil(5)).map(|n| events("ADDED", [unreadable("one", each + n, 2 + n)]));
    Ok(per_step(further.collect(), async |step, event| {
        server.send("one", event);
        settle(|| REPORTED.load(Relaxed) == 2 * each + step).await;
    })
    .await)
}
