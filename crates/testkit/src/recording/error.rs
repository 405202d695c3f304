use std::path::Path;

// A type of our own, so that the internal crate stays out of the public API.
/// Why a recording cannot be read or served. It names the file and quotes no recorded object.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error {
    inner: kube_informer_recording::Error,
}

impl Error {
    pub(super) fn new(path: &Path, message: impl ToString) -> Self {
        Self::wrap(kube_informer_recording::Error::new(path, message))
    }

    /// Not `From`, which would be public.
    pub(super) fn wrap(inner: kube_informer_recording::Error) -> Self {
        Self { inner }
    }
}
