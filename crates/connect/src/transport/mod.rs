//! Carries requests along one route. It knows nothing of credentials in headers.

#[cfg(not(feature = "rustls-tls"))]
mod kube_client;
#[cfg(feature = "rustls-tls")]
mod pool;

#[cfg(not(feature = "rustls-tls"))]
pub(crate) use self::kube_client::Transport;
#[cfg(feature = "rustls-tls")]
pub(crate) use self::pool::Transport;
#[cfg(feature = "rustls-tls")]
pub use self::pool::crypto_provider;

/// A response's body.
pub type Body = http_body_util::combinators::UnsyncBoxBody<bytes::Bytes, tower::BoxError>;

/// Among a response's extensions if pings check its connection.
#[derive(Clone, Copy)]
pub struct Pinged;
