//! The connection that Reflectors and informers start from.

mod registry;

use std::fmt;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use kube_informer_connect::{Connection, Flags};

pub(crate) use self::registry::{Identity, Registry};
use crate::error::{Error, ErrorKind};
use crate::scope::Shard;

/// A connection to one API server, and the informers that share their watches on it.
///
/// Clones share both. Dropping a `Cluster` stops nothing that was started from it.
///
/// Every constructor must be called within a tokio runtime.
///
/// [The reference](crate::reference::connecting) has the rules for kubeconfigs, credentials, certificates and proxies.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) connection: Connection,
    pub(crate) informers: Arc<Registry>,
    client: kube::Client,
    pub(crate) field_manager: Option<Arc<str>>,
    pub(crate) shard: Option<Shard>,
}

impl Cluster {
    /// Connects as kubectl would: by `KUBECONFIG` or `~/.kube/config`, or else from inside a Pod.
    ///
    /// The kubeconfig is read again after a 401 or a TLS failure, for the same context, user and server.
    /// New OIDC tokens are saved to it.
    ///
    /// # Errors
    /// When no configuration is found, or its certificates or credentials cannot be loaded. The server is
    /// not contacted.
    pub async fn infer() -> Result<Self, Error> {
        Connection::from_kubeconfig(Flags::default()).await.map(Self::on).map_err(unusable)
    }

    /// Connects with a configuration. After a 401 or a TLS failure, the files and the exec plugin that it names
    /// are consulted again. The plugin's first run blocks the caller. Over plain HTTP, credentials are sent only to
    /// loopback; elsewhere they are left out, with a warning.
    ///
    /// A `Config` does not say which file it is from, so a new OIDC refresh token cannot be saved. Where each is
    /// good only once, that logs kubectl out: use [`infer`](Self::infer) there.
    ///
    /// # Errors
    /// When its certificates or credentials cannot be loaded. The server is not contacted.
    pub fn from_config(config: kube::Config) -> Result<Self, Error> {
        Connection::from_config(config).map(Self::on).map_err(unusable)
    }

    /// Connects with the configuration that `load` gives, and calls it again after a 401 or a TLS failure.
    /// A later configuration for another server is ignored. As with [`from_config`](Self::from_config), no file is
    /// known, and a new OIDC refresh token is not saved.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, .. }| {
    /// # let path = server.kubeconfig().to_owned();
    /// let cluster = Cluster::from_loader(move || {
    ///     let file = kube::config::Kubeconfig::read_from(&path);
    ///     async move { kube::Config::from_custom_kubeconfig(file?, &Default::default()).await }
    /// })
    /// .await?;
    /// # assert_eq!(cluster.client().apiserver_version().await?.major, "1");
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    /// When the first call fails, and as `from_config`.
    pub async fn from_loader<F, E>(load: impl Fn() -> F + Send + Sync + 'static) -> Result<Self, Error>
    where
        F: Future<Output = Result<kube::Config, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        let connecting = Connection::from_loader(Box::new(move || load().map_err(Into::into).boxed()));
        connecting.await.map(Self::on).map_err(unusable)
    }

    /// Sends every request through a client of yours. It renews its own credentials and makes its own retries, and
    /// without pings a silent connection takes up to 60 s to notice, not 15.
    ///
    /// [`client`](Self::client) wraps it, and adds the waits and the timeout of a minute. A `kube::Client` does not
    /// show its configuration, so its own timeouts can shorten that minute, and not extend it.
    pub fn from_client(client: kube::Client) -> Self {
        Self::on(Connection::from_client(client))
    }

    /// For the command, which has kubectl's flags.
    #[doc(hidden)]
    pub fn on(connection: Connection) -> Self {
        let client = connection.client(None);
        Self { connection, informers: Arc::default(), client, field_manager: None, shard: None }
    }

    /// The same, with informers that are shared through another registry.
    pub(crate) fn with_registry(&self, informers: Arc<Registry>) -> Self {
        Self { informers, ..self.clone() }
    }

    /// Names your program in the `managedFields` of what it writes through this value's clients, where a write names
    /// no manager itself. Do set one: by default every program on this library is `kube-informer`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let cluster = cluster.field_manager("webapp");
    /// # let flags = ConfigMap { data: Some([("beta".into(), "on".into())].into()), ..map("flags") };
    /// # let created = Api::default_namespaced(cluster.client()).create(&Default::default(), &flags).await?;
    /// # assert_eq!(created.managed_fields()[0].manager.as_deref(), Some("webapp"));
    /// # Ok(()) }) }
    /// ```
    #[must_use]
    pub fn field_manager(self, name: &str) -> Self {
        let field_manager = Some(Arc::from(name));
        Self { client: self.connection.client(field_manager.clone()), field_manager, ..self }
    }

    /// The same cluster, as one of several processes sees it. Its informers and Reflectors ask the server for that
    /// shard alone. Its [elections](crate::LeaderElection), and so a [`Manager`](crate::Manager), have a leader for
    /// each shard, and never let two numbers of shards work at once.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let first = cluster.shard(Shard::new(0, 2)?).informer::<Pod>().start();
    /// let second = cluster.shard(Shard::new(1, 2)?).informer::<Pod>().start();
    /// tokio::try_join!(first.synced(), second.synced())?;
    /// assert_eq!(first.len() + second.len(), 3);
    /// # Ok(()) }) }
    /// ```
    ///
    /// Start an informer that every shard needs whole from the unsharded cluster. By namespace, a type that is known
    /// to be cluster-scoped is whole anyway. Clients and [`fetch`](crate::Context::fetch) are not sharded.
    /// [The reference](crate::reference::shards) has the rules.
    #[must_use]
    pub fn shard(&self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self.clone() }
    }

    /// A client for `kube::Api`, on the same connections and credentials.
    ///
    /// It waits as a 429's `Retry-After` says, if that is at most 120 s, and tries up to ten times. A read does the same after
    /// a 5xx; a write never, since it may have been done.
    ///
    /// A request fails once the server has been silent for 60 s. Watches, followed logs, exec, attach, port-forward
    /// and proxy requests may be silent for any time. A `read_timeout` in the configuration replaces that rule for all
    /// requests. Without one, a shorter `write_timeout` counts for writes.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// The namespace of the kubeconfig's context, or of the Pod that this runs in.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, .. }| {
    /// # let mut config = server.config();
    /// config.default_namespace = "shop".into();
    /// assert_eq!(Cluster::from_config(config)?.default_namespace(), "shop");
    /// # Ok(()) }) }
    /// ```
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}

fn unusable(error: kube_informer_connect::Error) -> Error {
    Error::new(ErrorKind::Config, error.to_string()).with_shared_source(error.source)
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("default_namespace", &self.default_namespace())
            .finish_non_exhaustive()
    }
}
