//! Unit tests of a reconcile function: one call at a time, with a real `Context` on a test server.
//!
//! The function's cluster goes through a relay, which logs its writes and has its faults. The test's own requests do not.

mod objects;
mod record;

use std::fmt;
use std::time::Instant;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use kube_informer::internals::reconcile_once;
use kube_informer::{Action, Cluster, Context, Controller, Key, ReconcileError, Subject};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::{Error, Fault, Relay, Server};

/// Calls a reconcile function once, and tells what it wrote and returned. Needs the default feature `reconcile`.
///
/// ```
/// use std::sync::Arc;
///
/// use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// use kube_informer::{Action, Context, Informer};
/// use kube_informer_testkit::ReconcileTest;
/// use serde_json::json;
///
/// async fn reconcile(_: Arc<ConfigMap>, ctx: Context<ConfigMap>, secrets: Informer<Secret>) -> anyhow::Result<Action> {
///     ctx.apply(&secrets, json!({ "metadata": { "name": "login" }, "stringData": { "user": "ann" } })).await?;
///     Ok(Action::done())
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let test = ReconcileTest::start([]).await?;
/// test.apply::<ConfigMap>(&serde_json::from_value(json!({ "metadata": { "name": "site" } }))?).await?;
/// let secrets = test.cluster().informer().start();
/// let call = || test.run_with("default/site", secrets.clone(), reconcile);
///
/// assert_eq!(call().await?.writes, ["apply secrets default/login"]);
/// assert!(test.get::<Secret>("default/login").await?.is_some());
/// assert!(call().await?.writes.is_empty());
/// # Ok(()) }
/// ```
///
/// Each call is like the first reconcile of an operator that has just started, and every informer of the
/// [`cluster`](Self::cluster) is up to date for it. Nothing calls the function but the test. A panic in it fails the test.
pub struct ReconcileTest {
    cluster: Cluster,
    relay: Relay,
    server: Server,
    /// For the next call.
    faults: Mutex<Vec<Fault>>,
    /// When the last call began.
    began: Mutex<Instant>,
}

/// What one call has done.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reconciled<E> {
    /// What the function returned. It is `Action::done()` without a call if all that was left to do for a deleted owner was to
    /// delete its children in other namespaces.
    pub result: Result<Action, E>,
    /// The writes that were sent, in order, whether or not the server took them. Those of `prune` and `finalizer` count, and
    /// Events and dry runs do not. Each is like `patch webapps/status default/web`, with the verb `create`, `update`, `patch`,
    /// `apply` or `delete`. A create has its name in its body, and so is like `create pods default`.
    pub writes: Vec<String>,
    /// The Events that were published, in order, each like `Warning SecretMissing: there is no Secret db`.
    pub events: Vec<String>,
}

impl ReconcileTest {
    /// Starts a server as [`Server::start`] does, with these CRDs.
    pub async fn start(crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Result<Self> {
        let server = Server::start().await?;
        for crd in crds {
            server.install_crd(&crd).await?;
        }
        Self::on(server).await
    }

    /// Uses a server that you have started.
    pub async fn on(server: Server) -> Result<Self> {
        let relay = server.relay().await?;
        let cluster = Cluster::from_config(relay.config()).map_err(failed)?;
        Ok(Self { cluster, relay, server, faults: Mutex::default(), began: Mutex::new(Instant::now()) })
    }

    /// For the informers and clients in the function's state.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// For the test's own requests.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Adds a fault for the requests of the next call. It meets no watch, and ends with that call. A call has no
    /// timeout, so with [`Fault::stall`] give it one of your own.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        fault.check()?;
        self.faults.lock().push(fault.except_watches());
        Ok(())
    }

    /// The [`writes`](Reconciled::writes) of the last call, also if it has ended in an error or was cancelled.
    pub fn last_writes(&self) -> Vec<String> {
        record::writes_since(*self.began.lock(), &self.relay.requests())
    }

    /// Calls a function that is written for [`Controller::run`].
    ///
    /// # Errors
    /// As [`run_on`](Self::run_on).
    pub async fn run<K>(
        &self,
        key: impl Into<Key>,
        reconcile: impl AsyncFnOnce(Key, Context<K>) -> Result<Action, ReconcileError>,
    ) -> Result<Reconciled<ReconcileError>>
    where
        K: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static,
    {
        self.run_with(key, (), async |key, ctx, ()| reconcile(key, ctx).await).await
    }

    /// Calls a function that is written for [`Controller::run_with`].
    ///
    /// # Errors
    /// As [`run_on`](Self::run_on).
    pub async fn run_with<K, O, S, E>(
        &self,
        key: impl Into<Key>,
        state: S,
        reconcile: impl AsyncFnOnce(O, Context<K>, S) -> Result<Action, E>,
    ) -> Result<Reconciled<E>>
    where
        K: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static,
        O: Subject<K>,
    {
        self.run_on(Controller::new(&self.cluster.informer::<K>().start()), key, state, reconcile).await
    }

    /// The same for a controller of your own on the [`cluster`](Self::cluster), whose name, field manager or primary informer
    /// matters. Its election and its timeouts are not used.
    ///
    /// # Errors
    /// When a controller would not call the function, as for an `Arc<K>` that does not exist or a kind that is not served. Also
    /// when the controller's own writes fail: the deletes of `prune`, and the cleanup of children in other namespaces.
    /// [`last_writes`](Self::last_writes) then tells what was sent.
    pub async fn run_on<K, O, S, E>(
        &self,
        controller: Controller<K>,
        key: impl Into<Key>,
        state: S,
        reconcile: impl AsyncFnOnce(O, Context<K>, S) -> Result<Action, E>,
    ) -> Result<Reconciled<E>>
    where
        K: Resource + Send + Sync + 'static,
        O: Subject<K>,
    {
        let faults = std::mem::take(&mut *self.faults.lock());
        let earlier_events = record::events(&self.server).await?;
        *self.began.lock() = Instant::now();
        // They were checked when they were added.
        let inject = || faults.into_iter().for_each(|fault| _ = self.relay.inject(fault));
        let call = async |subject, ctx| reconcile(subject, ctx, state).await;
        let result = {
            let _faults = ClearsFaults(&self.relay);
            reconcile_once(controller, key.into(), inject, call).await
        };
        Ok(Reconciled {
            result: result.map_err(failed)?,
            writes: self.last_writes(),
            events: record::events_since(&earlier_events, record::events(&self.server).await?),
        })
    }
}

/// Ends a call's faults, also if the call is cancelled or panics.
struct ClearsFaults<'a>(&'a Relay);

impl Drop for ClearsFaults<'_> {
    fn drop(&mut self) {
        self.0.clear_faults();
    }
}

fn failed(error: kube_informer::Error) -> Error {
    Error::Controller(error.into())
}

impl fmt::Debug for ReconcileTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReconcileTest").field("server", &self.server).finish_non_exhaustive()
    }
}
