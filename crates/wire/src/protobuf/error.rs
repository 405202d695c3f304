use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::reader::Malformed;
use crate::DecodeError;

/// Boxed, because every value of a decode passes through a `Result` with it.
#[derive(Debug)]
pub(super) struct Error(Box<(DecodeError, String)>);

impl Error {
    #[cold]
    pub(super) fn new(error: DecodeError) -> Self {
        Self(Box::new((error, String::new())))
    }

    #[cold]
    pub(super) fn needs_json(why: impl Display) -> Self {
        Self::new(DecodeError::NeedsJson(why.to_string()))
    }

    /// Adds a step, `.key` or `[index]`, to the front of the path.
    #[cold]
    pub(super) fn under(&mut self, step: fmt::Arguments<'_>) {
        self.0.1.insert_str(0, &step.to_string());
    }
}

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        let (mut error, path) = *error.0;
        if let (Self::NeedsJson(message) | Self::Invalid(message), Some(path)) =
            (&mut error, path.strip_prefix('.'))
        {
            *message = format!("{path}: {message}");
        }
        error
    }
}

impl From<Malformed> for Error {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        de::Error::custom(crate::FrameError::from(malformed))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(DecodeError::Invalid(message.to_string()))
    }

    /// `serde_json` bends types in a few ways that we do not, such as numbers as map keys. Let it judge.
    #[cold]
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::needs_json(format_args!("invalid type: {found}, expected {expected}"))
    }
}
