//! Servers that are not kube-apiserver, played by a script on a paused clock.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Cluster, DeltaFifo, Indexer, Informer, Reflector};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::broadcast;
use tokio::time::sleep;

use crate::support::{expect, pop};

/// It ignores `limit` and every selector, refuses streaming lists, and sends no bookmarks.
struct Server {
    items: Mutex<Vec<Value>>,
    version: &'static str,
    lists: Mutex<usize>,
    /// A null resets the watches. A clean end would pass for their timeout, if it came close to that.
    events: broadcast::Sender<Value>,
}

impl Server {
    fn start(version: &'static str, items: Vec<Value>) -> (Arc<Self>, Cluster) {
        let server = Arc::new(Self {
            items: items.into(),
            version,
            lists: 0.into(),
            events: broadcast::Sender::new(16),
        });
        let answering = server.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (code, body) = answering.answer(request.uri().query().unwrap_or_default());
            let body = StreamBody::new(body.map(|json| match json {
                Value::Null => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
                json => Ok(Frame::data(Bytes::from(format!("{json}\n")))),
            }));
            std::future::ready(http::Response::builder().status(code).body(body))
        });
        (server, Cluster::from_client(kube::Client::new(service, "default")))
    }

    fn answer(&self, query: &str) -> (u16, stream::BoxStream<'static, Value>) {
        if query.contains("sendInitialEvents") {
            return (422, stream::empty().boxed());
        }
        let Some((_, timeout)) =
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "timeoutSeconds")
        else {
            *self.lists.lock() += 1;
            // As from a map, the order is another each time.
            let mut items = self.items.lock();
            items.reverse();
            return (
                200,
                stream::iter([json!({ "metadata": { "resourceVersion": self.version }, "items": *items })])
                    .boxed(),
            );
        };
        let events = stream::unfold(self.events.subscribe(), async |mut events| {
            Some((events.recv().await.ok()?, events))
        });
        (200, events.take_until(sleep(Duration::from_secs(timeout.parse().unwrap()))).boxed())
    }

    async fn send(&self, type_: &str, object: Value) {
        self.events.send(json!({ "type": type_, "object": object })).unwrap();
        settle().await;
    }
}

fn map(name: &str, uid: &str, version: &str, value: &str) -> Value {
    json!({ "metadata": { "name": name, "uid": uid, "resourceVersion": version, "labels": { "v": value } } })
}

async fn settle() {
    sleep(Duration::from_secs(2)).await;
}

/// Both wirings, synced.
async fn both(
    cluster: &Cluster,
) -> (Informer<ConfigMap>, Reflector<ConfigMap>, DeltaFifo<ConfigMap>, Indexer<ConfigMap>) {
    let known = Indexer::new();
    let fifo = DeltaFifo::builder().known_objects(&known).build();
    let (informer, reflector) = (cluster.informer().start(), Reflector::builder(cluster).spawn(&fifo));
    settle().await;
    (informer, reflector, fifo, known)
}

#[tokio::test(start_paused = true)]
async fn late_events_of_a_names_old_object_leave_the_new_one_alone() {
    let (server, cluster) = Server::start("5", vec![map("a", "old", "5", "1")]);
    let (informer, _reflector, fifo, known) = both(&cluster).await;
    assert_eq!(pop(&fifo, &known).await, "a Replaced");
    let mut events = informer.subscribe();
    expect(&mut events, &["add a=1", "synced"]).await;

    server.send("ADDED", map("a", "new", "8", "2")).await;
    server.send("MODIFIED", map("a", "old", "6", "late")).await;
    server.send("DELETED", map("a", "old", "9", "late")).await;
    expect(&mut events, &["tombstone a=1", "add a=2"]).await;
    assert_eq!(pop(&fifo, &known).await, "a Added");

    server.send("DELETED", map("a", "new", "10", "2")).await;
    expect(&mut events, &["delete a=2"]).await;
    assert_eq!(pop(&fifo, &known).await, "a Deleted");
}

#[tokio::test(start_paused = true)]
async fn the_store_stays_on_one_of_two_objects_with_one_name() {
    for list_version in ["5", ""] {
        let (server, cluster) =
            Server::start(list_version, vec![map("a", "", "", "1"), map("a", "", "", "2")]);
        let (informer, reflector, fifo, known) = both(&cluster).await;
        assert_eq!(pop(&fifo, &known).await, "a Replaced");
        let (mut events, chosen) = (informer.subscribe(), (informer.get("a"), known.get("a")));
        events.by_ref().take(2).count().await;
        // Without versions, each watch needs a list.
        sleep(Duration::from_secs(300)).await;
        assert_eq!(fifo.len(), 0);
        for _ in 0..2 {
            informer.relist();
            settle().await;
            reflector.relist();
            settle().await;
            assert_eq!(pop(&fifo, &known).await, "a Replaced");
            expect(&mut events, &[]).await;
            assert_eq!((informer.get("a"), known.get("a")), chosen);
            server.items.lock().reverse();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_lists_nothing_and_a_broken_one_brings_only_what_differs() {
    let (server, cluster) = Server::start("5", vec![map("a", "a", "4", "1"), map("b", "b", "5", "1")]);
    let (informer, _reflector, fifo, known) = both(&cluster).await;
    let mut events = informer.subscribe();
    events.by_ref().take(3).count().await;
    pop(&fifo, &known).await;
    pop(&fifo, &known).await;
    // Watches time out at whole seconds, and one that does so at this very moment could not be broken.
    sleep(Duration::from_millis(7_200_500)).await;
    assert_eq!(*server.lists.lock(), 2);

    // After kubernetes/kubernetes#107457: the storage is restored, and its versions are used again.
    *server.items.lock() = vec![map("a", "a", "4", "1"), map("b", "b", "5", "2")];
    server.events.send(Value::Null).unwrap();
    sleep(Duration::from_secs(60)).await;
    expect(&mut events, &["update b=1>2"]).await;
    assert_eq!((pop(&fifo, &known).await, fifo.len()), ("b Replaced".to_owned(), 0));
    // For each wiring: the first list, a probe that is dropped at its second object, and the list that repairs.
    sleep(Duration::from_secs(7200)).await;
    assert_eq!(*server.lists.lock(), 6);
}
