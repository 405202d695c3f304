//! The one error type, which is also how a status names its cause.

mod describe;
mod rights;
mod write;

use std::fmt;
use std::sync::Arc;

use kube_informer_connect::ErrorSource;

pub(crate) use self::describe::describe;
pub(crate) use self::rights::{with_missing_rule, with_missing_rules_for};
pub(crate) use self::write::{MustWait, lacks_kind, of_write};
use crate::key::Key;

/// Why something failed, or why a watch is not live.
///
/// It displays as one line that names the verb, the resource and the server's own words. Of an object that
/// cannot be read it names the field, and never the value. The wording may change, so match on [`kind`](Self::kind).
///
/// Where another crate's error lies under it, such as the `io::Error` of a refused connection, that is its
/// [`source`](std::error::Error::source). The line already tells what the source says. An error that quotes an object's
/// value or a plugin's output is never given as a source. The source of a write that the server has refused tells only the
/// HTTP status. Comparisons leave the source out.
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
    source: ErrorSource,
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
    /// 429 or 503: the server asks us to wait.
    Busy,
    /// The server cannot continue from our resourceVersion: it is too old, or ahead of the server.
    Expired,
    /// Any other error from the server, or an answer that breaks the protocol.
    Server,
    /// One object cannot be read or indexed. [`Error::key`] names it.
    Unreadable,
    /// A child cannot be applied, since an object of its name is someone else's.
    Conflict,
    /// A child cannot be applied, since it, its namespace, its CRD or its owner is being deleted.
    Terminating,
    /// The DeltaFIFO is at its limit.
    QueueFull,
    /// The Reflector was paused.
    Paused,
    /// The watch has ended for good.
    Stopped,
}

impl ErrorKind {
    pub(crate) fn of_code(code: u16) -> Self {
        match code {
            410 => Self::Expired,
            401 => Self::Unauthorized,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            400 | 405 | 406 | 415 | 422 => Self::Invalid,
            429 | 503 => Self::Busy,
            _ => Self::Server,
        }
    }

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
            Self::Conflict => "conflict",
            Self::Terminating => "terminating",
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
            source: ErrorSource::default(),
        }))
    }

    pub(crate) fn of_watch(
        kind: ErrorKind,
        text: String,
        code: Option<u16>,
        namespace: Option<&str>,
    ) -> Self {
        let mut error = Self::new(kind, text);
        let details = Arc::make_mut(&mut error.0);
        (details.code, details.namespace) = (code, namespace.map(str::to_owned));
        error
    }

    pub(crate) fn unreadable(key: Key, text: String) -> Self {
        let mut error = Self::of_watch(ErrorKind::Unreadable, text, None, key.namespace());
        Arc::make_mut(&mut error.0).key = Some(key);
        error
    }

    /// Adds the typed cause, unless it quotes what [`describe`] would hide. The text must tell of the cause too, since
    /// `describe` goes no further than this error.
    pub(crate) fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.with_shared_source(ErrorSource::new(source))
    }

    pub(crate) fn with_shared_source(mut self, source: ErrorSource) -> Self {
        if !source.get().is_some_and(describe::quotes_private_text) {
            Arc::make_mut(&mut self.0).source = source;
        }
        self
    }

    pub(crate) fn about(mut self, resource: &str) -> Self {
        Arc::make_mut(&mut self.0).resource = Some(resource.to_owned());
        self
    }

    pub(crate) fn resource(&self) -> Option<&str> {
        self.0.resource.as_deref()
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status code, if the server gave one.
    pub fn code(&self) -> Option<u16> {
        self.0.code
    }

    /// The namespace of the watch or the object that the error concerns.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The object that the error concerns.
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.get()
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use kube::core::Status;

    use super::*;

    #[test]
    fn a_source_keeps_its_type_and_is_neither_compared_nor_told_twice() {
        let plain = Error::new(ErrorKind::Config, "the port is taken");
        let error = plain.clone().with_source(io::Error::from(io::ErrorKind::AddrInUse));
        assert_eq!(
            error.source().unwrap().downcast_ref().map(io::Error::kind),
            Some(io::ErrorKind::AddrInUse)
        );
        assert_eq!(error, plain);
        assert_eq!(describe(&kube::Error::Service(error.into())), "ServiceError: the port is taken");
    }

    #[test]
    fn an_error_that_quotes_a_value_or_a_plugin_is_no_source() {
        let refusal = |words| kube::Error::Api(Status::failure(words, "Invalid").boxed());
        let misfit = || serde_json::from_str::<u8>(r#""private""#).unwrap_err();
        let sources: [Box<dyn std::error::Error + Send + Sync>; 5] = [
            misfit().into(),
            io::Error::other(misfit()).into(),
            kube::Error::SerdeError(misfit()).into(),
            refusal(r#"Pod "p" is invalid: a: Invalid value: "private": odd"#).into(),
            "failed to parse auth exec output: private".into(),
        ];
        let error = Error::new(ErrorKind::Stopped, "a task has failed");
        for source in sources {
            assert!(source.to_string().contains("private"));
            let source = error.clone().with_source(source);
            assert!(source.source().is_none(), "{:?}", source.source());
        }
        assert!(error.with_source(refusal("no")).source().is_some());
    }
}
