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
/// # Starting and stopping
///
/// Every replica serves them, a standby too. `/readyz` succeeds as soon as they answer, and only names the informers that
/// have not synced. Your own readiness checks still count, so none of them may wait for a list that needs a conversion.
/// A function that reads an informer should await its `synced()` first.
///
/// At a shutdown `/readyz` fails at once. New requests are taken for the [`shutdown_delay`](Self::shutdown_delay), and for as
/// long as reconciles are finishing. Those under way are then answered. The Lease does not wait for this.
///
/// # Limits
///
/// Each call runs on a thread of its own, so a function that blocks holds up no other. A connection carries one request.
/// That costs a handshake each time, and means that none is closed just as the API server uses it. Clients are not
/// authenticated, so use a NetworkPolicy if a function's answers are confidential.
///
/// | Case | What happens |
/// |---|---|
/// | The function panics | 500. The panic's message is only in the log |
/// | It is not done 1 s before the API server's timeout | 500, and it is cancelled at its next `.await` |
/// | The body is no review | 400, with the cause |
/// | An admission review is over 8 MiB, or a conversion review over 256 MiB | 413 |
/// | An object is nested more than about 125 levels deep | A validating or mutating webhook denies it. A conversion takes any depth that the server stores |
/// | An object to convert is over 8 MiB | The conversion fails |
/// | The bodies under way exceed 256 MiB, or 256 calls have not returned | 500 |
/// | 128 connections are open, or a quarter of the limit on open files | New ones wait, and those without a request after 2 s are closed |
///
/// Unless the table says so, these failures are no denials, and the webhook's `failurePolicy` decides.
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
    ///
    /// While the files are missing, half written or do not match, the last good pair stays in use. The manager does not start
    /// without one.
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
    ///
    /// A request in another version of the kind is converted first, so one function covers all versions. A write to a
    /// subresource, such as `status` or `scale`, does not reach it.
    ///
    /// An object that `K` cannot read is denied. If one is stored already, its delete and a change of its finalizers are
    /// allowed unchecked, and a repair comes without `old_object`.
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
    ///
    /// Those fields are kept also in the items of a list that the function has reordered. A default that serde fills in is no change,
    /// so make the field an `Option` if the function sets it.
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
    /// A direction without a way back is an error at the start. Server-side apply also has parts of objects converted, so make
    /// every field of the spec optional, and require it in a validating function.
    ///
    /// The metadata is kept, whatever the function does with it. It may add labels and annotations. If it takes the metadata
    /// over, it may also remove entries from those two maps; a map that is `None` stays as it was. Fields that `A` lacks stay
    /// in their place, unless `B` reads that place, or the function moves the struct that they are in.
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
