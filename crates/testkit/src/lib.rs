//! A Kubernetes API server for tests, with faithful watches and faults on demand.
//!
//! ```
//! use k8s_openapi::api::core::v1::Namespace;
//! use kube::Api;
//! use kube_informer_testkit::Server;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::start().await?;
//! let namespaces: Api<Namespace> = Api::all(server.client());
//! assert!(namespaces.get_opt("default").await?.is_some());
//! # Ok(()) }
//! ```
//!
//! A [`Server`] is either embedded in this process or a real etcd and kube-apiserver, with the same methods.
//! A [`Proxy`] in front of either breaks the network, and a [`Fault`] makes the embedded one, or a [`Relay`] in
//! front of either, answer badly. A [`Sweep`] breaks a controller at every step, and says where it went wrong.
//! [`reference`](mod@reference) says what the embedded server does and lacks, and how a sweep judges.

mod embedded;
mod endpoint;
mod error;
mod fault;
mod gateway;
mod json;
mod listener;
mod log_file;
mod options;
mod protection;
mod proxy;
mod real;
#[cfg(feature = "reconcile")]
mod reconcile;
pub mod recording;
pub mod reference;
mod relay;
mod request;
mod server;
mod sweep;
mod upstream;
mod workload;

pub use error::Error;
pub use fault::Fault;
pub use options::StreamingLists;
pub use proxy::Proxy;
#[cfg(feature = "reconcile")]
pub use reconcile::{ReconcileTest, Reconciled};
pub use relay::Relay;
pub use request::{Request, Verb};
pub use server::{Backup, Builder, Server};
pub use sweep::{Sweep, SweepError, SweepReport};
pub use workload::{mark_failed, mark_ready};
