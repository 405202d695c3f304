//! The heap that is left when every object has gone.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Action, Controller, Event};

use crate::meter::{Sample, live_bytes, settle};
use crate::server::{Server, events, object};

/// Only a batch of the keys exists at a time.
pub(crate) async fn requeues(keys: usize) -> Result<Sample> {
    const BATCH: usize = 100;
    static RECONCILES: AtomicUsize = AtomicUsize::new(0);
    let server = Server::default();
    tokio::spawn(Controller::new(&server.informer::<ConfigMap>().start()).run(async |_, ctx| {
        RECONCILES.fetch_add(1, Relaxed);
        Ok(ctx.object().map_or(Action::done(), |_| Action::requeue_after(Duration::from_secs(3600))))
    }));
    settle(|| server.watches() == 1).await;

    let (before, mut most, mut changes) = (live_bytes(), 0.0_f64, 0);
    for first in (0..keys).step_by(BATCH) {
        let numbers = first..keys.min(first + BATCH);
        for kind in ["ADDED", "DELETED"] {
            let objects = numbers.clone().zip(2 + changes..).map(|(number, at)| object("lab", number, at));
            server.send("", events(kind, objects));
            changes += numbers.len();
            settle(|| RECONCILES.load(Relaxed) >= changes).await;
            most = most.max(live_bytes() - before);
        }
    }
    Ok(Sample { value: (live_bytes() - before).max(0.0), most_held: most })
}

pub(crate) async fn subscribers(count: usize) -> Result<Sample> {
    const OBJECTS: usize = 1000;
    let server = Server::default();
    let maps = server.informer::<ConfigMap>().start();
    let mut subscriptions: Vec<_> = (0..count).map(|_| maps.subscribe()).collect();
    settle(|| server.watches() == 1).await;

    let (before, mut most) = (live_bytes(), 0.0_f64);
    // Nobody reads until all are in, so that each backlog grows to its full size.
    for (kind, version, stored) in [("ADDED", 2, OBJECTS), ("DELETED", 2 + OBJECTS, 0)] {
        server.send("", events(kind, (0..OBJECTS).map(|number| object("lab", number, version + number))));
        settle(|| maps.len() == stored).await;
        most = most.max(live_bytes() - before);
        for subscription in &mut subscriptions {
            let changes = subscription.filter(|event| std::future::ready(!matches!(event, Event::Synced)));
            changes.take(OBJECTS).count().await;
        }
    }
    settle(|| true).await;
    Ok(Sample { value: (live_bytes() - before).max(0.0), most_held: most })
}
