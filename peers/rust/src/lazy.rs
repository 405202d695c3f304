//! kube-informer's lazy store against a server. Every field is read through a view.
//!
//! In the scenario `decoded`, the subscriber also decodes each whole Pod.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use anyhow::Result;
use http::HeaderValue;
use http::header::ACCEPT;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::DynamicObject;
use kube_informer::{Cluster, Informer, Lazy, Shard};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::objects::Subject;
use crate::session::report;
use crate::{Args, ours};

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct WithStatus<T> {
    status: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    node_name: &'a str,
}

#[derive(Deserialize)]
struct Phase<'a> {
    phase: &'a str,
}

#[derive(Deserialize)]
struct Scanned<'a> {
    #[serde(borrow)]
    spec: Node<'a>,
    status: PhaseAndAddress<'a>,
}

#[derive(Deserialize)]
struct PhaseAndAddress<'a> {
    phase: &'a str,
    #[serde(rename = "podIP")]
    address: &'a str,
}

/// A Pod as `decode()` gives it.
pub(crate) trait Whole: Subject + DeserializeOwned {
    fn address(&self) -> &str;
}

impl Whole for Pod {
    fn address(&self) -> &str {
        self.status.as_ref().and_then(|status| status.pod_ip.as_deref()).unwrap_or_default()
    }
}

impl Whole for DynamicObject {
    fn address(&self) -> &str {
        self.data["status"]["podIP"].as_str().unwrap_or_default()
    }
}

impl<K: Whole> Subject for Lazy<K> {
    fn node(&self) -> &str {
        self.view::<WithSpec<Node<'_>>>().expect("a Pod with a node").spec.node_name
    }

    fn state(&self) -> &str {
        self.view::<WithStatus<Phase<'_>>>().expect("a Pod with a phase").status.phase
    }
}

pub(crate) async fn run<K: Whole>(args: &Args, dynamic_type: <K as Resource>::DynamicType) -> Result<()> {
    let mut cluster = Cluster::infer().await?;
    if args.opt_out {
        cluster = opting_out(&cluster);
    }
    if let Some((index, count)) = args.shard.zip(args.shards) {
        cluster = cluster.shard(Shard::new(index, count)?);
    }
    let informer = ours::configured::<K>(args, &cluster, dynamic_type).await?.lazy().start();
    let decode = |pod: &Lazy<K>| assert!(!pod.decode().expect("a Pod").state().is_empty());
    ours::follow(args, informer, if args.what == "decoded" { decode } else { |_| {} }, scan).await
}

/// The library does not ask for this, so a client around its own rewrites each request.
fn opting_out(cluster: &Cluster) -> Cluster {
    let client = cluster.client();
    let send = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        let (client, accept) =
            (client.clone(), "application/vnd.kubernetes.protobuf;drop=metadata.managedFields");
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accept));
        async move { client.send(request).await }
    });
    Cluster::from_client(kube::Client::new(send, cluster.default_namespace()))
}

/// Reads the node, the phase and the address of every Pod in two ways, which must agree.
fn scan<K: Whole>(informer: &Informer<Lazy<K>>) {
    let pass = |read: fn(&Lazy<K>) -> u64| {
        let start = Instant::now();
        let sum = informer.snapshot().iter().map(|pod| read(&pod)).fold(0, u64::wrapping_add);
        (start.elapsed().as_secs_f64(), sum)
    };
    // The view goes first, and so finds nothing in the processor's caches that the other pass put there.
    let (view, viewed) = pass(|pod| {
        let Scanned { spec, status } = pod.view().expect("a Pod with the three fields");
        hash([spec.node_name, status.phase, status.address])
    });
    let (decode, decoded) = pass(|pod| {
        let pod = pod.decode().expect("a Pod");
        hash([pod.node(), pod.state(), pod.address()])
    });
    assert_eq!(viewed, decoded, "a view and a decode read different fields");

    let (keys, start) = (informer.keys(), Instant::now());
    let whole = |key| informer.get(key).and_then(|pod| pod.decode().ok());
    assert!(keys.iter().all(|key| whole(key).is_some_and(|pod| !pod.state().is_empty())));
    let get = start.elapsed().as_secs_f64() / keys.len() as f64;
    report(json!({"view": view, "decode": decode, "get": get}));
}

fn hash(fields: [&str; 3]) -> u64 {
    let mut hasher = DefaultHasher::new();
    fields.hash(&mut hasher);
    hasher.finish()
}
