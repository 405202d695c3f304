//! A watch gives the thread back between slow objects, however many have arrived.

use std::convert::Infallible;

use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use kube_informer::{Cluster, DeltaFifo, InformerBuilder, Reflector};
use serde_json::{Value, json};

use crate::bystander::{Bystander, slow_step};
use crate::hook::{Hook, Hooked};
use crate::support::until;

const OBJECTS: usize = 100;
/// A frame for every object or so, and one frame for all.
const FRAME_SIZES: [usize; 2] = [200, usize::MAX];

/// A server whose whole answer is ready at once, as on an HTTP/2 connection that has been kept waiting. The
/// embedded server's HTTP/1.1 hands over one event at a time. The objects are `listed`, or come as events.
fn ready_at_once(hook: &Hook, listed: bool, frame_size: usize) -> Cluster {
    let object = |n: usize| {
        let mut map = hook.map(&format!("map-{n}"), "1");
        (map.metadata.uid, map.metadata.resource_version) = (Some(n.to_string()), Some((n + 2).to_string()));
        json!(map)
    };
    let (mut first, mut later): (Vec<Value>, Vec<Value>) = ((0..OBJECTS).map(object).collect(), Vec::new());
    if !listed {
        std::mem::swap(&mut first, &mut later);
    }
    let version = (first.len() + 1).to_string();
    let event = |kind: &str, object: &Value| format!("{}\n", json!({ "type": kind, "object": object }));
    let adds = |objects: &[Value]| objects.iter().map(|object| event("ADDED", object)).collect::<String>();
    let end = json!({ "resourceVersion": version, "annotations": { "k8s.io/initial-events-end": "true" } });
    let watch = adds(&later);
    let streaming_list = adds(&first) + &event("BOOKMARK", &json!({ "metadata": end })) + &watch;
    let list = json!({ "metadata": { "resourceVersion": version }, "items": first }).to_string();

    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let query = request.uri().query().unwrap_or_default();
        let (text, stays_open) = match (query.contains("watch=true"), query.contains("sendInitialEvents")) {
            (true, true) => (&streaming_list, true),
            (true, false) => (&watch, true),
            (false, _) => (&list, false),
        };
        let frame = |bytes| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(bytes)));
        let frames: Vec<_> = text.as_bytes().chunks(frame_size).map(frame).collect();
        let body = StreamBody::new(stream::iter(frames).chain(stream::pending().take(stays_open.into())));
        std::future::ready(http::Response::builder().header("content-type", "application/json").body(body))
    });
    Cluster::from_client(kube::Client::new(service, "default"))
}

/// `start` gives a function that counts the objects that have come through.
async fn reads_in_time_slices<F: Fn() -> usize>(listed: bool, start: impl Fn(Cluster) -> F) {
    for frame_size in FRAME_SIZES {
        let hook = Hook::new(|_| {
            slow_step();
            Ok(())
        });
        let count = start(ready_at_once(&hook, listed, frame_size));
        let bystander = Bystander::counting(move || hook.decodes());
        until(|| count() == OBJECTS).await;
        bystander.expect_short_turns().await;
    }
}

fn started(builder: InformerBuilder<Hooked>) -> impl Fn() -> usize {
    let informer = builder.start();
    move || informer.len()
}

#[tokio::test]
async fn a_streaming_a_paged_and_a_packed_list_are_read_in_time_slices() {
    reads_in_time_slices(true, |cluster| started(cluster.informer())).await;
    reads_in_time_slices(true, |cluster| started(cluster.informer().streaming_list(false))).await;
    reads_in_time_slices(true, |cluster| started(cluster.informer().packed())).await;
}

#[tokio::test]
async fn a_burst_of_events_is_read_in_time_slices() {
    reads_in_time_slices(false, |cluster| started(cluster.informer())).await;
}

#[tokio::test]
async fn a_reflector_reads_in_time_slices() {
    reads_in_time_slices(true, |cluster| {
        let fifo = DeltaFifo::builder().build();
        let reflector = Reflector::<Hooked>::builder(&cluster).spawn(&fifo);
        move || if reflector.status().is_synced() { fifo.len() } else { 0 }
    })
    .await;
}
