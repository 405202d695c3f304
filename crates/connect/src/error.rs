//! Why a request got no answer.

use std::error::Error as StdError;
use std::{fmt, io};

use crate::text::describe;

/// A failure below HTTP. Its text is one line, and holds no credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Its class.
    pub kind: Kind,
    text: String,
}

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
        Self { kind, text: text.into() }
    }

    pub(crate) fn config(text: impl Into<String>) -> Self {
        Self::new(Kind::Config, text)
    }

    pub(crate) fn credentials(text: impl Into<String>) -> Self {
        Self::new(Kind::Credentials, text)
    }

    /// Says what it happened in.
    pub(crate) fn within(self, what: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{what}: {}", self.text))
    }

    /// From another crate's error. It is of the kind `otherwise` unless it shows more.
    pub(crate) fn below_http(error: Cause<'_>, otherwise: Kind) -> Self {
        if let Some(ours) = causes(error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        if let Some(kube::Error::Auth(error)) = error.downcast_ref() {
            return Self::credentials(describe(error));
        }
        // The outer errors only say which layer passed it on.
        let words = plain_words(&causes(error).last().unwrap_or(error).to_string());
        // rustls reports as invalid data. OpenSSL has only its words.
        let is_tls = |cause: Cause<'_>| match cause.downcast_ref::<io::Error>() {
            Some(io) => io.kind() == io::ErrorKind::InvalidData,
            None => cause.to_string().contains("certificate"),
        };
        let is_connect = |cause: Cause<'_>| {
            cause.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect())
        };
        match () {
            () if causes(error).any(is_tls) => Self::config(words),
            () if causes(error).any(is_connect) => Self::new(Kind::Unreachable, words),
            () => Self::new(otherwise, words),
        }
    }

    /// Names the server that it is about.
    pub(crate) fn reaching(self, server: &str) -> Self {
        match self.kind {
            Kind::Disconnected => self.within(format_args!("lost the connection to {server}")),
            _ => self.within(format_args!("cannot connect to {server}")),
        }
    }
}

/// The error and what lies under it. `io::Error::source` skips a level, so that one is unwrapped by hand.
pub(crate) fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    std::iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => Some(inner as Cause<'_>),
            None => error.source(),
        }
    })
}

/// Rewords what the layers below say to programmers. It goes by their text, since h2 keeps no more of an error.
fn plain_words(words: &str) -> String {
    let words = words.split_once(": https://docs.rs/rustls/").map_or(words, |(words, _)| words);
    let words = words.strip_prefix("unexpected error: ").unwrap_or(words);
    match words.strip_prefix("received fatal alert: ") {
        Some("CertificateRequired") => "it demands a client certificate, and we have none".to_owned(),
        Some(alert) if alert.contains("Certificate") || alert == "UnknownCA" => {
            format!("it refuses our client certificate ({alert}); get a new one")
        }
        Some(alert @ ("ProtocolVersion" | "HandshakeFailure" | "InsufficientSecurity")) => format!(
            "it ended the TLS handshake ({alert}): it demands a client certificate, or lacks TLS 1.2 with \
             ECDHE and GCM or ChaCha20"
        ),
        _ if words.contains("InvalidContentType") => {
            "it does not speak TLS; check the port, or whether it should be http://".to_owned()
        }
        // h2's words for any connection that ends under a stream, our own giving up on a ping included.
        _ => words.replace("stream closed because of a broken pipe", "it closed, or left a ping unanswered"),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for Error {}

#[test]
fn a_lost_connection_is_explained_without_a_link() {
    let words = "peer closed connection without sending TLS close_notify";
    let link = "https://docs.rs/rustls/latest/rustls/manual/_03_howto/index.html#unexpected-eof";
    let cause = io::Error::new(io::ErrorKind::UnexpectedEof, format!("{words}: {link}"));
    let error = Error::below_http(&kube::Error::Service(cause.into()), Kind::Disconnected).reaching("it");
    assert_eq!(error.to_string(), format!("lost the connection to it: {words}"));
}
