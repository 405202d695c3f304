//! The connection that Reflectors and informers start from.

mod registry;

use std::fmt;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tower::BoxError;

pub(crate) use self::registry::Identity;
use self::registry::Registry;
use crate::health::{Error, ErrorKind, describe};
use crate::transport::{Loader, Transport};

/// A connection to one API server, and the informers that share their watches on it.
///
/// Clones share both. Dropping a `Cluster` stops nothing that was started from it.
///
/// Every constructor must be called within a tokio runtime.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) transport: Arc<Transport>,
    pub(crate) informers: Arc<Registry>,
    client: kube::Client,
}

impl Cluster {
    /// Connects as kubectl would: by `KUBECONFIG` or `~/.kube/config`, or else from inside a Pod.
    ///
    /// The kubeconfig is read again after a 401 or a TLS failure, for the context that is current now.
    ///
    /// # Errors
    /// When no configuration is found, or its certificates or credentials cannot be loaded. The server is
    /// not contacted.
    pub async fn infer() -> Result<Self, Error> {
        let context = Kubeconfig::read().ok().and_then(|kubeconfig| kubeconfig.current_context);
        let config = kube::Config::infer().await.map_err(|error| unloadable(&error))?;
        let loader: Loader = Box::new(move || {
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            Box::pin(async move {
                Ok(match options.context {
                    Some(_) => kube::Config::from_kubeconfig(&options).await?,
                    None => kube::Config::incluster()?,
                })
            })
        });
        Self::connect(config, Some(loader))
    }

    /// Connects with a configuration. After a 401 or a TLS failure, the files and the exec plugin that it
    /// names are consulted again.
    ///
    /// # Errors
    /// When its certificates or credentials cannot be loaded. The server is not contacted.
    pub fn from_config(config: kube::Config) -> Result<Self, Error> {
        Self::connect(config, None)
    }

    /// Connects with the configuration that `load` gives, and calls it again after a 401 or a TLS failure.
    /// A later configuration for another server is ignored.
    ///
    /// # Errors
    /// When the first call fails, and as [`from_config`](Self::from_config).
    pub async fn from_loader<F, E>(load: impl Fn() -> F + Send + Sync + 'static) -> Result<Self, Error>
    where
        F: Future<Output = Result<kube::Config, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        let loader: Loader = Box::new(move || load().map_err(Into::<BoxError>::into).boxed());
        Self::connect(loader().await.map_err(|error| unloadable(&*error))?, Some(loader))
    }

    /// Uses a client as it is. It renews its own credentials and makes its own retries, and without pings
    /// a silent connection takes up to 60 s to notice, not 15.
    pub fn from_client(client: kube::Client) -> Self {
        Self { transport: Transport::from_client(client.clone()), informers: Arc::default(), client }
    }

    fn connect(config: kube::Config, loader: Option<Loader>) -> Result<Self, Error> {
        let namespace = config.default_namespace.clone();
        let transport = Transport::from_config(config, loader)?;
        let shared = transport.clone();
        let send = tower::service_fn(move |request| {
            let transport = shared.clone();
            async move { transport.send(request).await.map(|(response, _)| response) }
        });
        Ok(Self { transport, informers: Arc::default(), client: kube::Client::new(send, namespace) })
    }

    /// A client for `kube::Api`, on the same connections and credentials. It retries nothing by itself.
    /// Pings find a dead connection, in place of the configuration's `read_timeout` and `write_timeout`.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// The namespace of the kubeconfig's context, or of the Pod that this runs in.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}

fn unloadable(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::new(ErrorKind::Config, describe(error))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("default_namespace", &self.default_namespace())
            .finish_non_exhaustive()
    }
}
