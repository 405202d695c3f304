//! The lazy mode on protobuf that no server at hand would send: a field from the future, and a broken object.

use std::convert::Infallible;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use kube_informer::{Cluster, Event, Informer, Lazy, Lookup};
use serde::Deserialize;
use serde_json::json;

use crate::support::{names, soon, until};

fn field(number: u16, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let varint = |value: u16| {
        if value < 128 { vec![value as u8] } else { vec![value as u8 | 128, (value >> 7) as u8] }
    };
    [varint(number << 3 | 2), varint(bytes.as_ref().len() as u16), bytes.as_ref().to_vec()].concat()
}

fn pod(name: &str, spec: &[Vec<u8>]) -> Vec<u8> {
    let metadata = [field(1, name), field(3, "ns"), field(5, name), field(6, "1")].concat();
    field(2, [field(1, metadata), field(2, spec.concat())].concat())
}

/// Lists the Pods, in JSON only to one who takes nothing else. A watch stays silent.
async fn informer(pods: &[Vec<u8>], as_json: serde_json::Value) -> Informer<Lazy<Pod>> {
    let kind = field(1, [field(1, "v1"), field(2, "PodList")].concat());
    let protobuf =
        [b"k8s\0".to_vec(), kind, field(2, [field(1, field(2, "1")), pods.concat()].concat())].concat();
    let json = json!({"metadata": {"resourceVersion": "1"}, "items": as_json}).to_string().into_bytes();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (content_type, body) = match request.headers()["accept"].to_str().unwrap().contains("protobuf") {
            true => ("application/vnd.kubernetes.protobuf", protobuf.clone()),
            false => ("application/json", json.clone()),
        };
        async move {
            let is_watch = request.uri().query().unwrap_or_default().contains("watch=");
            let response = http::Response::builder().header("content-type", content_type);
            let body = match is_watch {
                true => {
                    axum::body::Body::from_stream(futures::stream::pending::<Result<Vec<u8>, Infallible>>())
                }
                false => body.into(),
            };
            response.body(body)
        }
    });
    let cluster = Cluster::from_client(kube::Client::new(service, "ns"));
    let informer = cluster.informer::<Pod>().streaming_list(false).lazy().start();
    soon(informer.synced()).await.unwrap();
    informer
}

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

#[tokio::test]
async fn a_view_that_wants_a_field_from_the_future_brings_json() {
    #[derive(Deserialize)]
    struct Known {
        #[serde(rename = "nodeName")]
        node: String,
    }
    #[derive(Deserialize)]
    struct Future {
        warp: Option<String>,
    }
    let metadata = json!({"name": "a", "namespace": "ns", "uid": "a", "resourceVersion": "1"});
    let as_json = json!([{"metadata": metadata, "spec": {"containers": [], "nodeName": "n", "warp": "9"}}]);
    let pods = informer(&[pod("a", &[field(10, "n"), field(60, "9")])], as_json).await;
    let mut events = pods.subscribe();
    assert_eq!(soon(events.by_ref().take(2).count()).await, 2);

    let first = pods.get("ns/a").unwrap();
    assert_eq!(first.view::<WithSpec<Known>>().unwrap().spec.node, "n");
    assert_eq!(first.decode().unwrap().spec.unwrap().node_name.unwrap(), "n");
    assert_eq!(pods.status().relists(), 0);

    let by_warp = pods.index("warp", |pod| pod.view::<WithSpec<Future>>().ok()?.spec.warp);
    until(|| names(by_warp.get("9")) == ["a"]).await;
    let Some(Event::Updated { old, new, .. }) = soon(events.next()).await else { panic!() };
    let error = old.view::<WithSpec<Future>>().err().unwrap().to_string();
    assert!(error.contains("field 60") && error.contains("JSON"), "{error}");
    assert_eq!(new.view::<WithSpec<Future>>().unwrap().spec.warp.unwrap(), "9");
}

#[tokio::test]
async fn a_broken_object_is_set_aside_after_good_ones_of_its_shape() {
    let good = [field(2, field(1, "container")), field(10, "n")];
    // The container's name claims more bytes than there are.
    let broken = [field(2, b"\x0a\x7fcontainer"), field(10, "n")];
    let pods = informer(&[pod("a", &good), pod("b", &good), pod("c", &broken)], json!([])).await;
    assert_eq!(names(pods.list()), ["a", "b"]);
    assert!(matches!(pods.lookup("ns/c"), Lookup::Unreadable { .. }));
}
