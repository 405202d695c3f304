//! One failed request, classified.

use std::time::Duration;

use kube_informer_connect::{self as connect, ErrorSource, Kind};
use kube_informer_wire as wire;

use crate::error::ErrorKind;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestError {
    pub(crate) kind: ErrorKind,
    pub(crate) code: Option<u16>,
    pub(crate) message: String,
    pub(crate) retry_after: Option<Duration>,
    /// The object that the server's Status is about, if it names one.
    pub(crate) name: Option<Box<str>>,
    pub(crate) source: ErrorSource,
}

impl RequestError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: None,
            message: message.into(),
            retry_after: None,
            name: None,
            source: ErrorSource::default(),
        }
    }

    /// With the words of another crate's error, and that as its source.
    pub(crate) fn caused_by(kind: ErrorKind, error: impl std::error::Error + Send + Sync + 'static) -> Self {
        let message = error.to_string();
        Self { source: ErrorSource::new(error), ..Self::new(kind, message) }
    }

    /// An answer that no API server should give.
    pub(crate) fn protocol(what: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Server, format!("the answer breaks the protocol: {what}"))
    }

    /// From an HTTP error or an `ERROR` event, which mean the same.
    pub(crate) fn from_status(status: &wire::ApiStatus) -> Self {
        let ahead = status.causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge");
        let kind = match status.code {
            _ if ahead || matches!(status.reason.as_str(), "Expired" | "Gone") => ErrorKind::Expired,
            code => ErrorKind::of_code(code),
        };
        let heading = format!("{} {}", status.code, status.reason);
        let message = match status.message.as_str() {
            "" => heading.trim_end().to_owned(),
            words => format!("{}: {words}", heading.trim_end()),
        };
        let retry_after = status.retry_after_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let name = (!status.name.is_empty()).then(|| status.name.as_str().into());
        Self { code: Some(status.code), name, ..Self::new(kind, message) }.asking_for(retry_after)
    }

    /// With the wait that the server has asked for, if it has, as far as that is reasonable.
    pub(crate) fn asking_for(self, wait: Option<Duration>) -> Self {
        Self { retry_after: wait.map(|wait| wait.min(LONGEST_RETRY_AFTER)).or(self.retry_after), ..self }
    }

    /// Whether retrying alone is unlikely to help.
    pub(crate) fn needs_a_person(&self) -> bool {
        use ErrorKind::{Config, Forbidden, Invalid, NotFound, Unauthorized};
        matches!(self.kind, Config | Unauthorized | Forbidden | NotFound | Invalid)
    }
}

impl From<connect::Error> for RequestError {
    fn from(error: connect::Error) -> Self {
        let kind = match error.kind {
            Kind::Config | Kind::Credentials => ErrorKind::Config,
            Kind::Unreachable => ErrorKind::Unreachable,
            Kind::Disconnected => ErrorKind::Disconnected,
        };
        let message = error.to_string();
        Self { source: error.source, ..Self::new(kind, message) }
    }
}

impl From<wire::FrameError> for RequestError {
    fn from(error: wire::FrameError) -> Self {
        let unsourced = Self::protocol(&error);
        Self { source: ErrorSource::new(error), ..unsourced }
    }
}
