//! Kubernetes' informer machinery for Rust, on `kube` and `k8s-openapi` types.
//!
//! An informer keeps a local copy of a collection, and tells you how it changes. Start with a [`Cluster`].
//!
//! # Shared
//!
//! Most programs want an [`Informer`]: one watch, an indexed store, and any number of subscribers.
//!
//! ```no_run
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_informer::{Cluster, Event, Keyed};
//!
//! # async fn run() -> Result<(), kube_informer::Error> {
//! let cluster = Cluster::infer().await?;
//! let pods = cluster.informer::<Pod>().labels("team=ads").start();
//! let by_node = pods.index("node", |pod| pod.spec.as_ref()?.node_name.clone());
//! let mut events = pods.subscribe();
//! pods.synced().await?;
//!
//! println!("{} on node-7", by_node.get("node-7").len());
//! while let Some(event) = events.next().await {
//!     match event {
//!         Event::Added(pod) => println!("added {}", pod.key()),
//!         Event::Updated { old, new, .. } => println!("{:?} to {:?}", old.status, new.status),
//!         Event::Deleted(gone) => println!("deleted {}", gone.key()),
//!         _ => {}
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Lazy
//!
//! With [`lazy`](InformerBuilder::lazy), an informer keeps its objects as compressed bytes, and gives a [`Lazy`] for
//! each. That takes a small part of the memory and the CPU, and suits anything that there are thousands of.
//!
//! # Controllers
//!
//! A [`Controller`] turns the changes of shared informers into calls of your reconcile function, through a
//! [`WorkQueue`]. Its [`Context`] has tracked reads, a client, finalizers, conditions and Events. A [`Manager`] runs
//! several, with an election, signals, probes and metrics.
//!
//! # By hand
//!
//! client-go's classic wiring keeps every change: a [`Reflector`] feeds a [`DeltaFifo`], and your loop
//! feeds an [`Indexer`].
//!
//! ```
//! # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
//! # fn main() { run(async |Scene { cluster, .. }| {
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_informer::{Cluster, DeltaFifo, Indexer, Reflector};
//!
//! let store = Indexer::new();
//! let fifo = DeltaFifo::builder().known_objects(&store).build();
//! let reflector = Reflector::<ConfigMap>::builder(&cluster).namespace("default").spawn(&fifo);
//! reflector.synced().await?;
//! while let Some(deltas) = fifo.pop().await {
//!     println!("{} changed {} times", deltas.key(), deltas.len());
//!     store.apply(&deltas);
//! #   fifo.close();
//! }
//! assert_eq!(store.keys(), ["default/settings"]);
//! # Ok(()) }) }
//! ```
//!
//! # Types
//!
//! Any `kube::Resource` that deserializes will do: a `k8s-openapi` type, a `#[derive(CustomResource)]`,
//! `DynamicObject`, `PartialObjectMeta<K>` for a metadata-only watch, or a slim struct of your own with
//! `#[derive(kube::Resource)]` that names only the fields that you read. Objects come as `Arc<K>`, with no
//! promise that two reads give the same `Arc`.
//!
//! # Rules
//!
//! Each item has its own. [`reference`](mod@reference) has those that span many: faults, connecting, stalls, shards and metrics.
//!
//! # The examples
//!
//! The examples on methods run as tests, against an embedded server. They leave out imports, and use the variables that your
//! program would have: a [`Cluster`] named `cluster`, a reconcile's [`Context`] named `ctx`, informers such as `pods`
//! and `maps`, a `kube::Api` named `api`, and your own objects, paths and signals. Where one asserts something, the server has these objects:
//!
//! | Kind | Objects |
//! |---|---|
//! | Pod | `default/web-0` on `node-1` and `default/web-1` on `node-2`, with `app=web` |
//! | Pod | `shop/db-0` on `node-1`, with `app=db` |
//! | ReplicaSet | `default/web`, which owns the two Pods with `app=web` |
//! | Service | `default/web` |
//! | ConfigMap | `default/settings`, with `mode: fast` |
//! | Secret | `default/db`, with `password: sesame` |
//!
//! # Features
//!
//! `rustls-tls` and `ring` are on by default. They, `aws-lc-rs`, `webpki-roots` and `openssl-tls` turn on
//! kube's features of the same names. HTTP/2 with pings needs `rustls-tls`. `serve` adds a manager's probes and
//! metrics, and `webhooks` its admission and conversion webhooks. `kube-runtime` adds `Context::publish`, which takes
//! that crate's `Event`.

mod cluster;
mod controller;
mod coop;
mod election;
mod error;
mod event;
mod fifo;
mod health;
mod index;
mod informer;
mod key;
mod lazy;
mod manager;
#[cfg(doctest)]
mod manual;
mod metrics;
mod panic;
mod queue;
pub mod reference;
mod reflector;
mod scope;
mod signal;
mod store;
mod table;
mod task;
mod watchdog;
#[cfg(feature = "webhooks")]
mod webhooks;

pub use cluster::Cluster;
pub use controller::{Action, Context, Controller, Phase, ReconcileError, Runner, Source, Subject, Terminal};
pub use election::LeaderElection;
pub use error::{Error, ErrorKind};
pub use event::{Delta, DeltaKind, Event, Gone};
pub use fifo::{
    DeltaFifo, DeltaFifoBuilder, Deltas, Indexer, Keyed, PackedObject, Reflector, ReflectorBuilder,
};
pub use health::{State, Status};
pub use index::Index;
pub use informer::{Informer, InformerBuilder, Snapshot, Subscription};
pub use key::{AsKey, Key};
pub use kube;
pub use kube_informer_wire::Owner;
pub use lazy::Lazy;
pub use manager::{Manager, Shutdown};
pub use queue::{Work, WorkQueue, WorkQueueBuilder};
pub use scope::{NamespaceSet, Shard};
pub use table::{Lookup, LookupError};
#[cfg(feature = "webhooks")]
pub use webhooks::{Warnings, WebhookEndpoint, Webhooks};

/// For this project's own testkit, simulation and benchmarks. It is no part of the API.
#[doc(hidden)]
pub mod internals {
    pub use crate::controller::reconcile_once;
    pub use crate::coop::set_time_slice;
    pub use crate::key::KeyRef;
    pub use crate::panic::catch_panic;
    pub use crate::store::{AnyWriter, Store, Subscriber, Writer};
    pub use crate::table::{Body, Fingerprint};
}
