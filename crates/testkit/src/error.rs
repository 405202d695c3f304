use std::fmt::Display;
use std::io;

/// Why the testkit could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Only the other kind of server, embedded or real, can do this.
    #[error("{0}")]
    Unsupported(String),
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A program of the real control plane is missing, or did not become ready.
    #[error("{0}")]
    Launch(String),
    /// A file, socket or process failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer.
        #[source]
        cause: io::Error,
    },
    /// A controller could not call a reconcile function, or finish its own work after that.
    #[error(transparent)]
    Controller(Box<dyn std::error::Error + Send + Sync>),
    /// A request of the testkit's own failed.
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) trait IoContext<T> {
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause })
    }
}
