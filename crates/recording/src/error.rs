use std::path::{Path, PathBuf};

/// Why a recording cannot be read, written or served. It names the file and quotes no recorded object.
#[derive(Debug, thiserror::Error)]
#[error("recording {}: {message}", path.display())]
pub struct Error {
    path: PathBuf,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error about the file at `path`.
    pub fn new(path: &Path, message: impl ToString) -> Self {
        Self { path: path.to_owned(), message: message.to_string(), source: None }
    }

    /// The same with the words of another error, and that as its source.
    pub fn caused_by(path: &Path, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let error = error.into();
        Self { path: path.to_owned(), message: error.to_string(), source: Some(error) }
    }
}
