//! The failure of a write that a helper has made through kube's client.

use std::fmt;

use super::{Error, ErrorKind, describe, with_missing_rule};

/// The source of an error that is a reason to wait. Wrappers such as `anyhow`'s hide the type of the error that they hold,
/// but not that of its source.
#[derive(Debug)]
pub(crate) struct MustWait;

impl fmt::Display for MustWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the write must wait")
    }
}

impl std::error::Error for MustWait {}

/// The source of a refusal, in place of kube's error, which would tell the server's message three more times.
#[derive(Debug)]
struct HttpStatus(u16);

impl fmt::Display for HttpStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP status {}", self.0)
    }
}

impl std::error::Error for HttpStatus {}

impl Error {
    pub(crate) fn terminating(text: String) -> Self {
        Self::new(ErrorKind::Terminating, text).with_source(MustWait)
    }

    pub(crate) fn into_reason_to_wait(self) -> Self {
        self.with_source(MustWait)
    }

    /// `what` is as in [`of_write`].
    pub(crate) fn unserved(what: &str) -> Self {
        let text = format!("cannot {what}: the server does not serve that kind");
        Self::of_watch(ErrorKind::NotFound, text, Some(404), None)
    }
}

/// `what` is what could not be done, such as `apply secrets default/db`.
pub(crate) fn of_write(what: &str, error: kube::Error) -> Error {
    let text = with_missing_rule(format!("cannot {what}: {}", describe(&error)), &[]);
    let kind = match &error {
        kube::Error::Api(status) => {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            if causes.any(|cause| cause.reason == "NamespaceTerminating") {
                return Error::terminating(format!("cannot {what}: its namespace is being deleted"));
            }
            // Neither its code nor its reason tells this refusal from others.
            if status.message.contains("while custom resource definition is terminating") {
                return Error::terminating(format!("cannot {what}: its CRD is being deleted"));
            }
            let kind = if status.code == 409 { ErrorKind::Conflict } else { ErrorKind::of_code(status.code) };
            return Error::of_watch(kind, text, Some(status.code), None).with_source(HttpStatus(status.code));
        }
        kube::Error::Service(source) => source.downcast_ref().map_or(ErrorKind::Disconnected, Error::kind),
        kube::Error::HyperError(_) => ErrorKind::Disconnected,
        _ => ErrorKind::Server,
    };
    Error::of_watch(kind, text, None, None).with_source(error)
}

/// Whether the answer to an apply says that there is no such kind. The 404 for a missing namespace names that.
pub(crate) fn lacks_kind(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404 && status.details.iter().all(|it| it.name.is_empty()))
}
