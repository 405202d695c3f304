//! The one error type, which is also how a status names its cause.

mod describe;
mod rights;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::describe::describe;
pub(crate) use self::rights::{with_missing_rule, with_missing_rules_for};
use crate::key::Key;

/// Why something failed, or why a watch is not live.
///
/// It displays as one line that names the verb, the resource and the server's own words. Of an object that
/// cannot be read it names the field, and never the value. The wording may change, so match on [`kind`](Self::kind).
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    text: String,
    code: Option<u16>,
    namespace: Option<String>,
    key: Option<Key>,
    /// What is watched, if this is the cause in a status.
    resource: Option<String>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No usable kubeconfig, credentials that cannot be loaded, or a TLS failure.
    Config,
    /// No connection to the server could be made.
    Unreachable,
    /// The connection broke, or the server keeps closing the watch at once.
    Disconnected,
    /// The server stayed silent past a deadline.
    Timeout,
    /// 401: the credentials were refused.
    Unauthorized,
    /// 403: the user lacks the right.
    Forbidden,
    /// 404: the server has no such resource type, at least not now.
    NotFound,
    /// The request cannot succeed: a bad selector, options that conflict, or a type that has no watch.
    Invalid,
    /// 429 or 503: the server asks for patience.
    Busy,
    /// The server cannot continue from our resourceVersion: it is too old, or ahead of the server.
    Expired,
    /// Any other error from the server, or an answer that breaks the protocol.
    Server,
    /// One object cannot be read or indexed. [`Error::key`] names it.
    Unreadable,
    /// The DeltaFIFO is at its limit.
    QueueFull,
    /// The Reflector was paused.
    Paused,
    /// The watch has ended for good.
    Stopped,
}

impl ErrorKind {
    /// The name in metrics and probes.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Unreachable => "unreachable",
            Self::Disconnected => "disconnected",
            Self::Timeout => "timeout",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::Invalid => "invalid",
            Self::Busy => "busy",
            Self::Expired => "expired",
            Self::Server => "server",
            Self::Unreadable => "unreadable",
            Self::QueueFull => "queue_full",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
        }
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            text: text.into(),
            code: None,
            namespace: None,
            key: None,
            resource: None,
        }))
    }

    pub(crate) fn of_watch(
        kind: ErrorKind,
        text: String,
        code: Option<u16>,
        namespace: Option<&str>,
    ) -> Self {
        Self(Arc::new(Details {
            kind,
            text,
            code,
            namespace: namespace.map(str::to_owned),
            key: None,
            resource: None,
        }))
    }

    pub(crate) fn unreadable(key: Key, text: String) -> Self {
        let namespace = key.namespace().map(str::to_owned);
        Self(Arc::new(Details {
            kind: ErrorKind::Unreadable,
            text,
            code: None,
            namespace,
            key: Some(key),
            resource: None,
        }))
    }

    pub(crate) fn about(mut self, resource: &str) -> Self {
        Arc::make_mut(&mut self.0).resource = Some(resource.to_owned());
        self
    }

    pub(crate) fn resource(&self) -> Option<&str> {
        self.0.resource.as_deref()
    }

    /// The class of the error.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { cluster, .. }| {
    /// let pods = cluster.informer::<Pod>().namespace("").start();
    /// assert_eq!(pods.synced().await.unwrap_err().kind(), ErrorKind::Invalid);
    /// # Ok(()) }) }
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status code, if the server gave one.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// server.inject(Fault::status(403).resource("secrets"))?;
    /// assert_eq!(cluster.informer::<Secret>().start().synced().await.unwrap_err().code(), Some(403));
    /// # Ok(()) }) }
    /// ```
    pub fn code(&self) -> Option<u16> {
        self.0.code
    }

    /// The namespace of the watch or the object that the error concerns.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() { run(async |Scene { server, cluster, .. }| {
    /// server.inject(Fault::status(403).namespace("shop"))?;
    /// let pods = cluster.informer::<Pod>().namespaces(["default", "shop"]).start();
    /// assert_eq!(pods.synced().await.unwrap_err().namespace(), Some("shop"));
    /// # Ok(()) }) }
    /// ```
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The object that the error concerns.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/doc.rs"));
    /// # fn main() -> Result<(), Error> {
    /// let error = Lazy::new(&map("flags"))?.view::<u32>().unwrap_err();
    /// assert_eq!(error.key().unwrap(), "default/flags");
    /// # Ok(()) }
    /// ```
    pub fn key(&self) -> Option<&Key> {
        self.0.key.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.text)
    }
}

impl std::error::Error for Error {}
