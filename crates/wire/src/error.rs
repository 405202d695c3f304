/// The body is broken as a whole: nothing after this point can be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FrameError(String);

impl FrameError {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// One object cannot be read. The others in its response are unaffected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// Protobuf might lose or misread something here. List again in JSON.
    #[error("cannot be read as protobuf: {0}")]
    NeedsJson(String),
    /// The object does not fit the Rust type, or is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The object is beyond [`Limits::max_bytes`](crate::Limits::max_bytes).
    #[error("the object takes {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its size on the wire.
        bytes: usize,
        /// The limit in force.
        limit: usize,
    },
    /// The object is beyond [`Limits::max_depth`](crate::Limits::max_depth).
    #[error("the object is nested {depth} levels deep, and the limit is {limit}")]
    TooDeep {
        /// Its depth, counting the object itself as one.
        depth: usize,
        /// The limit in force.
        limit: usize,
    },
}

/// What a `Deserialize` has said about the field at `path`, such as `.spec.containers[0]`. It may quote the value,
/// so for a Secret only the path is kept.
#[cold]
pub(crate) fn describe(path: &str, message: &str, is_secret: bool) -> String {
    let is_safe = !is_secret || message.starts_with("missing field `");
    let message =
        if is_safe { message } else { "it does not fit the Rust type (a Secret's values are not shown)" };
    path.strip_prefix('.').map_or_else(|| message.to_owned(), |path| format!("{path}: {message}"))
}
