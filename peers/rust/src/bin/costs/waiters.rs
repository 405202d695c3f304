//! What a step costs while many others wait for something else.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube_informer::{Action, Controller, DeltaFifo, NamespaceSet, WorkQueue};

use crate::meter::{Sample, per_step, settle};
use crate::server::{Answer, Server, events, filled, namespaces, object};

const STEPS: usize = 20_000;
/// Each case has a process of its own.
static HANDLED: AtomicUsize = AtomicUsize::new(0);

pub(crate) async fn on_writes(keys: usize) -> Result<Sample> {
    let (of_owners, of_children) = (Server::default(), Server::default());
    of_owners.answer("", filled("lab", keys, 1));
    of_children.answer("", filled("other", 1, 1));
    let children = of_children.informer::<ConfigMap>().start();
    children.synced().await?;
    let cache = children.clone();
    tokio::spawn(Controller::new(&of_owners.informer::<ConfigMap>().start()).run(async move |_, ctx| {
        let number = HANDLED.fetch_add(1, Relaxed);
        let never_shown: ConfigMap = serde_json::from_str(&object("lab", number, 1_000_000 + number))?;
        ctx.wrote(&cache, &never_shown);
        Ok(Action::done())
    }));
    settle(|| HANDLED.load(Relaxed) == keys && of_children.watches() == 1).await;

    let unrelated = (1..=STEPS).map(|step| events("MODIFIED", [object("other", 0, 1 + step)])).collect();
    Ok(per_step(unrelated, async |step, event| {
        of_children.send("", event);
        let version = Some((1 + step).to_string());
        settle(|| children.get("other/object-0").is_some_and(|map| map.metadata.resource_version == version))
            .await;
    })
    .await)
}

pub(crate) async fn on_a_work_queue(callers: usize) -> Result<Sample> {
    let queue = WorkQueue::new();
    for queue in std::iter::repeat_n(queue.clone(), callers) {
        tokio::spawn(async move {
            while let Some(work) = queue.pop().await {
                HANDLED.fetch_add(1, Relaxed);
                work.done();
            }
        });
    }
    settle(|| true).await;
    Ok(per_step(namespaces(STEPS), async |step, key| {
        queue.add(key);
        settle(|| HANDLED.load(Relaxed) == step).await;
    })
    .await)
}

pub(crate) async fn on_a_fifo(callers: usize) -> Result<Sample> {
    let fifo = DeltaFifo::<ConfigMap>::builder().build();
    for fifo in std::iter::repeat_n(fifo.clone(), callers) {
        tokio::spawn(async move {
            while fifo.pop().await.is_some() {
                HANDLED.fetch_add(1, Relaxed);
            }
        });
    }
    settle(|| true).await;
    let maps = (0..STEPS).map(|number| serde_json::from_str(&object("lab", number, 1)));
    Ok(per_step(maps.collect::<Result<_, _>>()?, async |step, map| {
        fifo.add(map);
        settle(|| HANDLED.load(Relaxed) == step).await;
    })
    .await)
}

/// As many keys as namespaces.
pub(crate) async fn on_a_namespace(size: usize) -> Result<Sample> {
    let (of_nodes, of_children) = (Server::default(), Server::default());
    let set = NamespaceSet::from_iter(namespaces(size));
    let nodes = of_nodes.informer::<Node>().start();
    let children = of_children.informer::<ConfigMap>().namespace_set(&set).start();
    tokio::spawn(Controller::new(&nodes).owns(&children).run(async |_, _| {
        HANDLED.fetch_add(1, Relaxed);
        Ok(Action::done())
    }));
    settle(|| of_children.watches() == size && of_nodes.watches() == 1).await;
    of_children.answer("slow", Answer::Never);
    set.insert("slow");
    of_nodes.send("", events("ADDED", (0..size).map(|number| object("", number, 2 + number))));
    settle(|| nodes.len() == size).await;

    // Few, so that the number of namespaces stays near the size.
    let further = (0..size.div_ceil(5)).map(|number| format!("new-{number}")).collect();
    let sample = per_step(further, async |step, name: String| {
        set.insert(&name);
        settle(|| of_children.watches() == size + step).await;
    })
    .await;
    ensure!(HANDLED.load(Relaxed) == 0, "the keys did not wait");
    Ok(sample)
}
