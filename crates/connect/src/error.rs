//! Why a request got no answer.

use std::error::Error as StdError;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use kube::client::AuthError;
use tower::BoxError;

use crate::text::describe;

/// A failure below HTTP. Its text is one line that includes what its source says, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Its class.
    pub kind: Kind,
    text: String,
    /// The other crate's error that it was made from.
    pub source: ErrorSource,
}

/// The source of an error that is cloned and compared. It plays no part in a comparison.
#[derive(Clone, Debug, Default)]
pub struct ErrorSource(Option<Arc<dyn StdError + Send + Sync>>);

impl ErrorSource {
    /// Shares this error among the clones.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(Some(error.into().into()))
    }

    /// What [`source`](StdError::source) should give.
    pub fn get(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.as_deref().map(|error| error as Cause<'_>)
    }
}

impl PartialEq for ErrorSource {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for ErrorSource {}
// It is only ever read.
impl UnwindSafe for ErrorSource {}
impl RefUnwindSafe for ErrorSource {}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The configuration is unusable, or TLS or a proxy refuses it.
    Config,
    /// There are no credentials to be had.
    Credentials,
    /// No connection could be made.
    Unreachable,
    /// The connection broke.
    Disconnected,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
type Cause<'a> = &'a (dyn StdError + 'static);

impl Error {
    pub(crate) fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), source: ErrorSource::default() }
    }

    pub(crate) fn config(text: impl Into<String>) -> Self {
        Self::new(Kind::Config, text)
    }

    pub(crate) fn credentials(text: impl Into<String>) -> Self {
        Self::new(Kind::Credentials, text)
    }

    pub(crate) fn with_source(self, source: impl Into<BoxError>) -> Self {
        Self { source: ErrorSource::new(source), ..self }
    }

    /// Says what it happened in.
    pub(crate) fn within(self, what: impl fmt::Display) -> Self {
        Self { text: format!("{what}: {}", self.text), ..self }
    }

    /// From another crate's error. It is of the kind `otherwise` unless it shows more.
    pub(crate) fn below_http(error: impl Into<BoxError>, otherwise: Kind) -> Self {
        let error: BoxError = error.into();
        if let Some(ours) = find::<Self>(&*error) {
            return ours.clone();
        }
        // It does not become the source, since it may quote what a plugin printed.
        if let Some(error) = find::<AuthError>(&*error) {
            return Self::credentials(describe(error));
        }
        // rustls reports as invalid data. OpenSSL is no dependency of ours, so its types cannot be named here.
        let is_tls = |cause: Cause<'_>| match cause.downcast_ref::<io::Error>() {
            Some(io) => io.kind() == io::ErrorKind::InvalidData,
            None => cause.to_string().contains("certificate"),
        };
        let is_connect = |cause: Cause<'_>| {
            cause.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
        };
        let kind = match () {
            () if causes(&*error).any(is_tls) => Kind::Config,
            () if causes(&*error).any(is_connect) => Kind::Unreachable,
            () => otherwise,
        };
        Self::new(kind, plain_words(&*error)).with_source(error)
    }

    /// Names the server that it is about.
    pub(crate) fn reaching(self, server: &str) -> Self {
        match self.kind {
            Kind::Disconnected => self.within(format_args!("lost the connection to {server}")),
            _ => self.within(format_args!("cannot connect to {server}")),
        }
    }
}

/// The error and what lies under it. The `source` of `io::Error` skips a level, and that of h2's error is missing.
pub fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| {
        #[cfg(feature = "rustls-tls")]
        if let Some(io) = error.downcast_ref::<h2::Error>().and_then(h2::Error::get_io) {
            return Some(io as Cause<'_>);
        }
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner as Cause<'_>),
            None => error.source(),
        }
    })
}

/// The outermost cause of this type.
pub(crate) fn find<E: StdError + 'static>(error: Cause<'_>) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Rewords what the layers below say to programmers.
fn plain_words(error: Cause<'_>) -> String {
    #[cfg(feature = "rustls-tls")]
    if let Some(error) = find(error) {
        return tls_words(error);
    }
    match find(error).map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => "it closed the connection unexpectedly".to_owned(),
        // h2 reports this for any connection that ends under a stream, our own giving up on a ping included.
        Some(io::ErrorKind::BrokenPipe) => "it closed, or left a ping unanswered".to_owned(),
        // The outer errors only say which layer passed it on.
        _ => causes(error).last().unwrap_or(error).to_string(),
    }
}

#[cfg(feature = "rustls-tls")]
fn tls_words(error: &rustls::Error) -> String {
    use rustls::AlertDescription as Alert;
    use rustls::Error::{AlertReceived, General, InvalidMessage};
    match error {
        General(words) => words.clone(),
        AlertReceived(Alert::CertificateRequired) => {
            "it demands a client certificate, and we have none".to_owned()
        }
        AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::NoCertificate
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) => format!("it refuses our client certificate ({alert:?}); get a new one"),
        AlertReceived(
            alert @ (Alert::ProtocolVersion | Alert::HandshakeFailure | Alert::InsufficientSecurity),
        ) => {
            format!(
                "it ended the TLS handshake ({alert:?}): it demands a client certificate, or lacks TLS 1.2 with \
                 ECDHE and GCM or ChaCha20"
            )
        }
        InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; check the port, or whether it should be http://".to_owned()
        }
        other => other.to_string(),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<Cause<'_>> {
        self.source.get()
    }
}

#[test]
fn a_lost_connection_is_explained_once_and_keeps_its_cause() {
    let cause = io::Error::new(io::ErrorKind::UnexpectedEof, "no close_notify: https://docs.rs/rustls");
    let error = Error::below_http(kube::Error::Service(cause.into()), Kind::Disconnected).reaching("it");
    assert_eq!(describe(&error), "lost the connection to it: it closed the connection unexpectedly");
    assert_eq!(find(&error).map(io::Error::kind), Some(io::ErrorKind::UnexpectedEof));
}
