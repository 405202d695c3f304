use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::reader::Malformed;
use crate::DecodeError;
use crate::error::at_path;
use crate::redact::{describe_json_error, without_value};

thread_local! {
    /// Whether the decode under way on this thread has asked for JSON.
    static WANTED_JSON: Cell<bool> = const { Cell::new(false) };
    /// The steps, `.key` or `[index]`, that the newest error has passed on its way out. A visitor that holds
    /// an error back and reads on gets a path that is incomplete.
    static PATH: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Runs a decode. A lenient `Deserialize` may turn any error into a default, and so would lose a value that JSON has.
pub(super) fn insisting_on_json<K>(decode: impl FnOnce() -> Result<K, Error>) -> Result<K, DecodeError> {
    let outer = WANTED_JSON.replace(false);
    let decoded = decode();
    let path = PATH.take();
    let decoded = decoded.map_err(|error| error.at(&path));
    if WANTED_JSON.replace(outer) && !matches!(decoded, Err(DecodeError::NeedsJson(_))) {
        return Err(DecodeError::NeedsJson(
            "the Rust type passed over a value that only JSON can give".into(),
        ));
    }
    decoded
}

/// A map or a list was left in the middle of this step, as it is by an error.
#[cold]
pub(super) fn passed_under(step: fmt::Arguments<'_>) {
    PATH.with_borrow_mut(|path| path.push(step.to_string()));
}

#[cold]
pub(super) fn misfit() -> Error {
    Error::needs_json("its encoding is not the one in the field table")
}

#[cold]
pub(super) fn other_shape(wanted: &str) -> Error {
    Error::needs_json(format_args!("the Rust type wants {wanted}, and the field table has something else"))
}

/// Boxed, because every value of a decode passes through a `Result` with it.
#[derive(Debug)]
pub(super) struct Error(Box<DecodeError>);

impl Error {
    #[cold]
    pub(super) fn new(error: DecodeError) -> Self {
        PATH.take();
        Self(Box::new(error))
    }

    #[cold]
    pub(super) fn needs_json(why: impl Display) -> Self {
        WANTED_JSON.set(true);
        Self::new(DecodeError::NeedsJson(why.to_string()))
    }

    #[cold]
    pub(super) fn in_embedded_json(error: serde_json::Error) -> Self {
        Self::needs_json(describe_json_error(&error))
    }

    /// `steps` has the innermost first.
    #[cold]
    fn at(mut self, steps: &[String]) -> DecodeError {
        let path: String = steps.iter().rev().map(String::as_str).collect();
        if let DecodeError::NeedsJson(message) | DecodeError::Invalid(message) = &mut *self.0 {
            *message = at_path(&path, message);
        }
        *self.0
    }
}

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        *error.0
    }
}

impl From<Malformed> for Error {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        Self::new(DecodeError::Invalid(crate::FrameError::from(malformed).to_string()))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(DecodeError::Invalid(without_value(&message.to_string())))
    }

    /// `serde_json` bends types in a few ways that we do not, such as numbers as map keys. Let it judge.
    #[cold]
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::needs_json(without_value(&format!("invalid type: {found}, expected {expected}")))
    }
}
