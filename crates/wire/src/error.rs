/// The body is broken as a whole: nothing after this point can be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct FrameError {
    message: Box<str>,
    source: Option<Box<flate2::DecompressError>>,
}

impl FrameError {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into().into(), source: None }
    }

    #[cold]
    pub(crate) fn in_gzip(error: flate2::DecompressError) -> Self {
        Self { message: format!("the gzip stream is corrupt: {error}").into(), source: Some(error.into()) }
    }
}

impl PartialEq for FrameError {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for FrameError {}

/// One object cannot be read. The others in its response are unaffected. It names the field, and never its value.
/// So it has no source: serde's errors quote the value.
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

/// Puts a path, such as `.spec.containers[0]`, before a message. A map's keys are the cluster's text, of any length.
#[cold]
pub(crate) fn at_path(path: &str, message: &str) -> String {
    const LONGEST: usize = 1000;
    let Some(path) = path.strip_prefix('.') else { return message.to_owned() };
    let visible =
        |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().collect() };
    format!("{}: {message}", path.chars().take(LONGEST).map(visible).collect::<String>())
}
