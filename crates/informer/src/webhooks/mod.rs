//! Validating, mutating and conversion webhooks: typed functions, which a manager serves over TLS.
//!
//! [`server`] takes connections with the [`certificate`] of the moment, and [`call`] runs one request within its limits.
//! [`admission`] and [`conversion`] turn a review into a call of the program's function, and [`merge`] keeps what its
//! types lack. [`manifests`] tells the API server of it all.

mod admission;
mod call;
mod certificate;
mod conversion;
mod manifests;
mod merge;
mod server;

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use kube::Resource;
use kube::core::admission::AdmissionRequest;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::admission::Warnings;
use self::admission::{Admission, Purpose};
use self::conversion::Conversion;
pub use self::manifests::WebhookEndpoint;
pub(crate) use self::server::{Listening, outlast};
use crate::controller::ReconcileError;
use crate::error::{Error, ErrorKind};

/// The webhooks of an operator, for [`Manager::webhooks`](crate::Manager::webhooks). It needs the feature `webhooks`.
///
/// ```no_run
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::ResourceExt;
/// use kube::core::admission::AdmissionRequest;
/// use kube_informer::{Cluster, Manager, Webhooks};
///
/// async fn check(map: ConfigMap, _: AdmissionRequest<ConfigMap>) -> Result<(), &'static str> {
///     if map.labels().contains_key("team") { Ok(()) } else { Err("it needs the label team") }
/// }
///
/// # async fn run(cluster: Cluster) -> Result<(), kube_informer::Error> {
/// Manager::new(&cluster).webhooks(Webhooks::new(":9443", "/tls").validate(check)).run().await
/// # }
/// ```
///
/// Each call has a thread of its own, so a function that blocks holds up no other request. One that panics or takes
/// too long fails its request, and the webhook's `failurePolicy` decides.
#[must_use = "webhooks are not served until a manager is given them"]
pub struct Webhooks {
    address: String,
    tls_dir: PathBuf,
    shutdown_delay: Duration,
    admissions: Vec<Admission>,
    conversions: Vec<Conversion>,
}

impl Webhooks {
    /// Serves on an address such as `127.0.0.1:9443`, or `:9443` for all of them, with `tls.crt` and `tls.key` from
    /// that folder. A renewed pair is used from the next connection on.
    pub fn new(address: impl ToString, tls_dir: impl Into<PathBuf>) -> Self {
        Self {
            address: address.to_string(),
            tls_dir: tls_dir.into(),
            shutdown_delay: Duration::from_secs(5),
            admissions: Vec::new(),
            conversions: Vec::new(),
        }
    }

    /// Calls `check` with each `K` that is created or updated. An error denies the request, and the user reads its text.
    /// `Ok` holds nothing, or [`Warnings`]. The request has the old object, the user, and whether it is a dry run.
    pub fn validate<K, W, E>(
        mut self,
        check: impl AsyncFn(K, AdmissionRequest<K>) -> Result<W, E> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + 'static,
        W: Warnings,
        E: Into<ReconcileError>,
    {
        self.admissions.push(Admission::validating(Purpose::Validate, check));
        self
    }

    /// Like [`validate`](Self::validate), for each `K` that is about to be deleted.
    pub fn validate_delete<K, W, E>(
        mut self,
        check: impl AsyncFn(K, AdmissionRequest<K>) -> Result<W, E> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + 'static,
        W: Warnings,
        E: Into<ReconcileError>,
    {
        self.admissions.push(Admission::validating(Purpose::ValidateDelete, check));
        self
    }

    /// Calls `change` with each `K` that is created or updated, and patches what it has changed. Fields that `K` lacks
    /// are kept. An error denies the request.
    pub fn mutate<K, E>(
        mut self,
        change: impl AsyncFn(K, AdmissionRequest<K>) -> Result<K, E> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Serialize + 'static,
        E: Into<ReconcileError>,
    {
        self.admissions.push(Admission::mutating(change));
        self
    }

    /// Converts a custom resource from one version to another. Give a function for each direction. With more than two
    /// versions, those to and from one of them are enough, since conversions are chained.
    ///
    /// The metadata is kept, and so are fields that `A` lacks. Server-side apply also has parts of objects converted,
    /// so every field of the spec should be optional.
    pub fn convert<A, B, E>(mut self, convert: impl Fn(A) -> Result<B, E> + Send + Sync + 'static) -> Self
    where
        A: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
        B: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
        E: Into<ReconcileError>,
    {
        self.conversions.push(Conversion::new(convert));
        self
    }

    /// How long new requests are still taken after a shutdown has begun, since a Service goes on routing to a Pod for a
    /// moment. The default is 5 s. It counts towards the manager's [timeout](crate::Manager::shutdown_timeout).
    pub fn shutdown_delay(mut self, delay: Duration) -> Self {
        self.shutdown_delay = delay;
        self
    }

    fn check(&self) -> Result<(), Error> {
        let mut paths = HashSet::new();
        if let Some(second) = self.admissions.iter().find(|it| !paths.insert(it.path())) {
            return Err(invalid(format!("there are two functions for {}: make them one", second.path())));
        }
        conversion::check(&self.conversions).map_err(invalid)
    }
}

fn invalid(why: String) -> Error {
    Error::new(ErrorKind::Invalid, format!("the webhooks cannot work: {why}"))
}

/// The text of a function's error with its causes, for the user who has made the request.
fn reason(error: impl Into<ReconcileError>) -> String {
    kube_informer_connect::describe(&*error.into())
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhooks")
            .field("address", &self.address)
            .field("tls_dir", &self.tls_dir)
            .finish_non_exhaustive()
    }
}
