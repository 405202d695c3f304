use std::cell::Cell;
use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::reader::Malformed;
use crate::DecodeError;

thread_local! {
    /// Whether the decode under way on this thread has asked for JSON.
    static WANTED_JSON: Cell<bool> = const { Cell::new(false) };
}

/// Runs a decode. A lenient `Deserialize` may turn any error into a default, and so would lose a value that JSON has.
pub(super) fn insisting_on_json<K>(decode: impl FnOnce() -> Result<K, Error>) -> Result<K, DecodeError> {
    let outer = WANTED_JSON.replace(false);
    let decoded = decode().map_err(DecodeError::from);
    if WANTED_JSON.replace(outer) && !matches!(decoded, Err(DecodeError::NeedsJson(_))) {
        return Err(DecodeError::NeedsJson(
            "the Rust type passed over a value that only JSON can give".into(),
        ));
    }
    decoded
}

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
        WANTED_JSON.set(true);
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
