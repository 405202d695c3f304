//! The way to the server, rebuilt whenever its credentials may have been renewed.

#[cfg(feature = "rustls-tls")]
mod batching;
mod error;
#[cfg(feature = "rustls-tls")]
mod lane;
#[cfg(feature = "rustls-tls")]
mod pool;

use std::error::Error as StdError;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::{UPGRADE, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use kube::client::Body;
use kube_informer_cache::catch_panic;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tower::BoxError;

pub(crate) use self::error::RequestError;
use crate::health::{Error, ErrorKind, describe};

/// Three hundred watches that all get a 401 must not run an exec plugin three hundred times.
const RENEWAL_SPACING: Duration = Duration::from_secs(1);
/// How long a request waits for a renewal.
const RENEWAL_WAIT: Duration = Duration::from_secs(5);
/// How long a renewal may hang before another is tried. It leaves time for a login in a browser.
const RENEWAL_LIMIT: Duration = Duration::from_secs(120);
const AGENT: &str = concat!("kube-informer/", env!("CARGO_PKG_VERSION"));

/// Reads the configuration again.
pub(crate) type Loader = Box<dyn Fn() -> BoxFuture<'static, Result<kube::Config, BoxError>> + Send + Sync>;

pub(crate) struct Transport {
    stack: Mutex<Arc<Stack>>,
    loader: Option<Loader>,
    /// When the last renewal ended. Locked while one is under way.
    renewed: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

/// A client with one set of credentials.
struct Stack {
    client: kube::Client,
    /// `None` for a user's own client, which cannot be rebuilt.
    config: Option<kube::Config>,
    /// Present where the connections are ours, and so are checked by pings.
    forget_connections: Option<Box<dyn Fn() + Send + Sync>>,
    /// kube's HTTP/1.1 client, for exec, attach and port-forward, which HTTP/2 cannot carry.
    upgrading: OnceLock<kube::Client>,
    worn: AtomicBool,
}

impl Stack {
    fn new(client: kube::Client, config: Option<kube::Config>) -> Self {
        Self {
            client,
            config,
            forget_connections: None,
            upgrading: OnceLock::new(),
            worn: AtomicBool::new(false),
        }
    }

    /// This may run an exec plugin, and so may block.
    fn build(config: kube::Config) -> Result<Self, BoxError> {
        // kube panics on a token that cannot stand in a header, such as one with a line break.
        catch_panic(|| Self::assemble(config))?
    }

    fn assemble(mut config: kube::Config) -> Result<Self, BoxError> {
        // Hidden retries would hide a too-large resourceVersion, and keep the status from telling the truth.
        config.default_retry = false;
        #[cfg(feature = "rustls-tls")]
        if config.proxy_url.is_none() {
            let (client, pool) = pool::Pool::client(&config)?;
            let forget = Box::new(move || pool.forget_connections());
            return Ok(Self { forget_connections: Some(forget), ..Self::new(client, Some(config)) });
        }
        Ok(Self::new(kube::Client::try_from(config.clone())?, Some(config)))
    }

    fn client_for(&self, request: &Request<Body>) -> Result<&kube::Client, kube::Error> {
        let Some(config) = self.config.as_ref().filter(|_| request.headers().contains_key(UPGRADE)) else {
            return Ok(&self.client);
        };
        if let Some(client) = self.upgrading.get() {
            return Ok(client);
        }
        let client = kube::Client::try_from(config.clone())?;
        Ok(self.upgrading.get_or_init(|| client))
    }
}

impl Transport {
    pub(crate) fn from_client(client: kube::Client) -> Arc<Self> {
        Self::new(Stack::new(client, None), None)
    }

    pub(crate) fn from_config(config: kube::Config, loader: Option<Loader>) -> Result<Arc<Self>, Error> {
        let server = config.cluster_url.clone();
        let unusable = |error: BoxError| format!("cannot make a client for {server}: {}", describe(&*error));
        Ok(Self::new(
            Stack::build(config).map_err(|error| Error::new(ErrorKind::Config, unusable(error)))?,
            loader,
        ))
    }

    fn new(stack: Stack, loader: Option<Loader>) -> Arc<Self> {
        Arc::new(Self { stack: Mutex::new(Arc::new(stack)), loader, renewed: Arc::default() })
    }

    fn current(&self) -> Arc<Stack> {
        self.stack.lock().clone()
    }

    /// The response, and whether pings check its connection.
    pub(crate) async fn send(
        self: &Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<(Response<Body>, bool), kube::Error> {
        if self.current().worn.load(Ordering::Relaxed) {
            let renewing = async {
                let turn = self.renewed.clone().lock_owned().await;
                // In a task, so that a request's deadline does not cut a slow login short and start another.
                tokio::spawn(timeout(RENEWAL_LIMIT, self.clone().renew(turn))).await
            };
            // Going on with the old credentials gives the server's refusal, which is the true cause.
            let _ = timeout(RENEWAL_WAIT, renewing).await;
        }
        let stack = self.current();
        if stack
            .config
            .as_ref()
            .is_some_and(|config| config.headers.iter().all(|(name, _)| name != USER_AGENT))
        {
            request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        }
        let result = stack.client_for(&request)?.send(request).await;
        let worn = match &result {
            Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
            Err(error) => kind_of(error) == ErrorKind::Config,
        };
        stack.worn.fetch_or(worn && stack.config.is_some(), Ordering::Relaxed);
        let response = result?;
        let pinged = stack.forget_connections.is_some() && response.version() == Version::HTTP_2;
        Ok((response, pinged))
    }

    async fn renew(self: Arc<Self>, mut renewed: tokio::sync::OwnedMutexGuard<Option<Instant>>) {
        let old = self.current();
        let due =
            old.worn.load(Ordering::Relaxed) && renewed.is_none_or(|at| at.elapsed() >= RENEWAL_SPACING);
        let Some(mut config) = old.config.clone().filter(|_| due) else { return };
        if let Some(loader) = &self.loader {
            match loader().await {
                Ok(loaded) if loaded.cluster_url == config.cluster_url => config = loaded,
                // Following it would replace every store with another cluster's objects.
                Ok(loaded) => {
                    tracing::warn!(server = %loaded.cluster_url, "ignoring a configuration for another server")
                }
                Err(error) => {
                    tracing::warn!(error = describe(&*error), "cannot read the configuration again")
                }
            }
        }
        match tokio::task::spawn_blocking(|| Stack::build(config))
            .await
            .unwrap_or_else(|error| Err(error.into()))
        {
            Ok(stack) => *self.stack.lock() = Arc::new(stack),
            Err(error) => tracing::warn!(error = describe(&*error), "cannot renew the credentials"),
        }
        *renewed = Some(Instant::now());
    }

    /// After a timeout: a load balancer may answer pings on a connection that leads nowhere.
    pub(crate) fn distrust_connections(&self) {
        if let Some(forget) = &self.current().forget_connections {
            forget();
        }
    }

    /// The error in a request or a body that failed below HTTP.
    pub(crate) fn explain(&self, error: &kube::Error) -> RequestError {
        let kind = kind_of(error);
        // The outer errors only say which layer passed it on.
        let root = causes(error).last().filter(|_| !matches!(error, kube::Error::Auth(_)));
        let what = root.map_or_else(|| describe(error), ToString::to_string);
        let what = plain_words(&what);
        let server = self.current().config.as_ref().map_or("the server".to_owned(), |config| {
            config.cluster_url.to_string().trim_end_matches('/').to_owned()
        });
        let message = match kind {
            ErrorKind::Disconnected => format!("lost the connection to {server}: {what}"),
            _ => format!("cannot connect to {server}: {what}"),
        };
        RequestError::new(kind, message)
    }
}

/// Rewords what the layers below say about the commonest fault of all, that the server has gone.
fn plain_words(what: &str) -> String {
    // rustls adds a link for programmers.
    let what = what.split_once(": https://docs.rs/rustls/").map_or(what, |(words, _)| words);
    // h2's words for any connection that ends under a stream, our own giving up on a ping included.
    what.replace("stream closed because of a broken pipe", "it closed, or left a ping unanswered")
}

/// The error and what lies under it. `io::Error::source` skips a level, so that one is unwrapped by hand.
fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &(dyn StdError + 'static)), |&error| {
        match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            Some(inner) => Some(inner as &(dyn StdError + 'static)),
            None => error.source(),
        }
    })
}

fn kind_of(error: &kube::Error) -> ErrorKind {
    // rustls reports as invalid data. OpenSSL has only its words.
    let tls = |cause: &(dyn StdError + 'static)| match cause.downcast_ref::<std::io::Error>() {
        Some(io) => io.kind() == std::io::ErrorKind::InvalidData,
        None => cause.to_string().contains("certificate"),
    };
    let connecting = |cause: &(dyn StdError + 'static)| {
        cause.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
    };
    if matches!(error, kube::Error::Auth(_)) || causes(error).any(tls) {
        ErrorKind::Config
    } else if causes(error).any(connecting) {
        ErrorKind::Unreachable
    } else {
        ErrorKind::Disconnected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lost_connection_is_explained_without_a_link() {
        let words = "peer closed connection without sending TLS close_notify";
        let link = "https://docs.rs/rustls/latest/rustls/manual/_03_howto/index.html#unexpected-eof";
        let cause = std::io::Error::new(std::io::ErrorKind::UnexpectedEof, format!("{words}: {link}"));
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let error =
            Transport::from_config(config, None).unwrap().explain(&kube::Error::Service(cause.into()));
        assert_eq!(error.message, format!("lost the connection to http://127.0.0.1:1: {words}"));
    }
}
