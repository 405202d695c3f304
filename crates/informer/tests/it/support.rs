//! Writes, waits and the short form of events.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use kube_informer::{Cluster, DeltaFifo, Event, Indexer, Keyed, Subscription};
use kube_informer_testkit::Server;
use serde_json::{Value, json};

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), work).await.expect("it never happened")
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// A deadlock takes the runtime's timers with it, so the timeout is kept on another thread.
pub(crate) fn without_deadlock(test: impl AsyncFnOnce() + Send + 'static) {
    let (alive, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test());
    });
    assert_eq!(
        ended.recv_timeout(Duration::from_secs(100)),
        Err(RecvTimeoutError::Disconnected),
        "a deadlock"
    );
    thread.join().unwrap();
}

pub(crate) fn cluster(server: &Server) -> Cluster {
    Cluster::from_config(server.config()).unwrap()
}

/// The ConfigMaps of one namespace.
pub(crate) struct Maps(pub(crate) Api<ConfigMap>);

impl Maps {
    pub(crate) async fn in_new_namespace(server: &Server, name: &str) -> Self {
        let namespace = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        Api::<Namespace>::all(server.client()).create(&Default::default(), &namespace).await.unwrap();
        Self(Api::namespaced(server.client(), name))
    }

    /// `value` is both the label and the datum `v`.
    pub(crate) async fn create(&self, name: &str, value: &str) -> ConfigMap {
        let map = json!({"metadata": {"name": name, "labels": {"v": value}}, "data": {"v": value}});
        self.0.create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap()
    }

    pub(crate) async fn set(&self, name: &str, value: &str) -> ConfigMap {
        let patch: Value = json!({"metadata": {"labels": {"v": value}}, "data": {"v": value}});
        self.0.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.0.delete(name, &Default::default()).await.unwrap();
    }
}

fn value(object: &impl Resource) -> &str {
    object.labels().get("v").map_or("", String::as_str)
}

fn brief<K: Resource>(event: Event<K>) -> String {
    match event {
        Event::Added(new) => format!("add {}={}", new.key(), value(&*new)),
        Event::Updated { new, resync: true, .. } => format!("resync {}", new.key()),
        Event::Updated { old, new, .. } => format!("update {}={}>{}", new.key(), value(&*old), value(&*new)),
        Event::Deleted(gone) => {
            let how = if gone.is_tombstone() { "tombstone" } else { "delete" };
            format!("{how} {}={}", gone.key(), value(&**gone.last_known()))
        }
        _ => "synced".to_owned(),
    }
}

pub(crate) async fn next_events<K: Resource>(events: &mut Subscription<K>, count: usize) -> Vec<String> {
    soon(events.take(count).map(brief).collect()).await
}

/// Exactly these events come next, and no more are waiting.
pub(crate) async fn expect<K: Resource>(events: &mut Subscription<K>, expected: &[&str]) {
    assert_eq!(next_events(events, expected.len()).await, expected);
    assert_eq!(tokio::task::unconstrained(events.next()).now_or_never().flatten().map(brief), None);
}

/// The next Pop, applied, as `key Type Type`.
pub(crate) async fn pop<K>(fifo: &DeltaFifo<K>, store: &Indexer<K>) -> String {
    let deltas = soon(fifo.pop()).await.unwrap();
    store.apply(&deltas);
    let kind = |delta: &kube_informer::Delta<K>| match delta {
        kube_informer::Delta::Deleted(gone) if gone.is_tombstone() => " Tombstone".to_owned(),
        _ => format!(" {}", delta.kind()),
    };
    deltas.key().to_string() + &deltas.iter().map(kind).collect::<String>()
}

pub(crate) fn names<K: Resource>(objects: Vec<std::sync::Arc<K>>) -> Vec<String> {
    let mut names: Vec<String> = objects.iter().map(|object| object.name_any()).collect();
    names.sort();
    names
}
