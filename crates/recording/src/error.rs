use std::path::{Path, PathBuf};

/// Why a recording cannot be read, written or served. It names the file and quotes no recorded object.
#[derive(Debug, thiserror::Error)]
#[error("recording {}: {message}", path.display())]
pub struct Error {
    path: PathBuf,
    message: String,
}

impl Error {
    /// An error about the file at `path`.
    pub fn new(path: &Path, message: impl ToString) -> Self {
        Self { path: path.to_owned(), message: message.to_string() }
    }
}
