//! The longest that the library keeps the thread from another task.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use crate::meter::{Sample, cpu, settle};
use crate::server::{Server, filled};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Sync,
    Relist,
    Subscribe,
    Resync,
}

pub(crate) async fn longest(phase: Phase, objects: usize) -> Result<Sample> {
    let server = Server::default();
    server.answer("", filled("lab", objects, 1));
    let maps = server.informer::<ConfigMap>().start();
    let _by_node = maps.index("node", |map| map.labels().get("node").cloned());
    let mut events = maps.subscribe();
    let synced = async move {
        events.by_ref().take(objects + 1).count().await;
        events
    };
    if phase == Phase::Sync {
        return longest_during(synced).await;
    }
    let mut events = synced.await;
    settle(|| server.watches() == 1).await;
    server.answer("", filled("lab", objects, 2));

    let maps = maps.clone();
    longest_during(async move {
        let mut expected = objects;
        match phase {
            Phase::Sync | Phase::Relist => maps.relist(),
            Phase::Subscribe => (events, expected) = (maps.subscribe(), objects + 1),
            Phase::Resync => events = events.resync(Duration::from_millis(100)),
        }
        events.by_ref().take(expected).count().await;
        events
    })
    .await
}

/// `work` runs as a task, beside one that is always ready. Its result is dropped after the measurement.
async fn longest_during(work: impl Future<Output: Send> + Send + 'static) -> Result<Sample> {
    let done = Arc::new(AtomicBool::new(false));
    let (over, mut last, mut longest) = (done.clone(), cpu(), 0.0_f64);
    let bystander = tokio::spawn(std::future::poll_fn(move |context| {
        let now = cpu();
        longest = longest.max(now - std::mem::replace(&mut last, now));
        context.waker().wake_by_ref();
        if over.load(Relaxed) { Poll::Ready(longest) } else { Poll::Pending }
    }));
    let _result = tokio::spawn(work).await?;
    done.store(true, Relaxed);
    Ok(bystander.await?.into())
}
