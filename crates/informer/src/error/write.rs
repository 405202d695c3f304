//! The failure of a write that a helper has made through kube's client.

use std::fmt;

use super::{Error, ErrorKind, describe, with_missing_rule};

/// The source of an error of the kind `Terminating`. Wrappers such as `anyhow`'s hide the type of the error that they hold,
/// but not that of its source.
#[derive(Debug)]
pub(crate) struct BeingDeleted;

impl fmt::Display for BeingDeleted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("being deleted")
    }
}

impl std::error::Error for BeingDeleted {}

impl Error {
    pub(crate) fn terminating(text: String) -> Self {
        Self::new(ErrorKind::Terminating, text).with_source(BeingDeleted)
    }
}

/// `what` is what could not be done, such as `apply secrets default/db`.
pub(crate) fn of_write(what: &str, error: kube::Error) -> Error {
    let text = with_missing_rule(format!("cannot {what}: {}", describe(&error)), &[]);
    let (kind, code) = match &error {
        kube::Error::Api(status) => {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            if causes.any(|cause| cause.reason == "NamespaceTerminating") {
                return Error::terminating(format!("cannot {what}: its namespace is being deleted"));
            }
            let kind = if status.code == 409 { ErrorKind::Conflict } else { ErrorKind::of_code(status.code) };
            (kind, Some(status.code))
        }
        kube::Error::Service(source) => {
            (source.downcast_ref().map_or(ErrorKind::Disconnected, Error::kind), None)
        }
        kube::Error::HyperError(_) => (ErrorKind::Disconnected, None),
        _ => (ErrorKind::Server, None),
    };
    Error::of_watch(kind, text, code, None).with_source(error)
}
