//! The first line of a recording, and how a recording is known when that line is lost.

use std::io;

use serde::{Deserialize, Serialize};

use crate::segments::Segment;

const FORMAT: &str = "kubectl-deltas-recording";
const VERSION: u64 = 1;
pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// This many bytes tell what a file is.
pub(crate) const START_LENGTH: u64 = 256;
/// How the lines of each kind begin, as they are written.
pub(crate) const POP_START: &[u8] = br#"{"pop":{"time":""#;
pub(crate) const RUN_START: &[u8] = br#"{"run":[{"group":""#;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    format: String,
    version: u64,
    /// The first file of a recording has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) segment: Option<Segment>,
}

impl Header {
    pub(crate) fn new(segment: Option<Segment>) -> Self {
        Self { format: FORMAT.to_owned(), version: VERSION, segment }
    }
}

/// Whether the line is a header. That of a newer version is an error.
pub(crate) fn is_header(line: &[u8]) -> io::Result<bool> {
    match serde_json::from_slice::<Header>(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)) {
        Ok(Header { format, version, .. }) if format == FORMAT && version > VERSION => Err(io::Error::other(
            format!("it has format version {version}, newer than the {VERSION} that this program reads"),
        )),
        Ok(Header { format, version, .. }) => Ok(format == FORMAT && version == VERSION),
        Err(_) => Ok(false),
    }
}

/// Checks the first [`START_LENGTH`] bytes of a file. Its header may be damaged, or have been rotated away.
pub(crate) fn check_start(start: &[u8]) -> io::Result<()> {
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let has_a_run = start.windows(RUN_START.len()).any(|bytes| bytes == RUN_START);
    if is_header(first_line)? || start.starts_with(POP_START) || has_a_run {
        Ok(())
    } else if is_blank(start) {
        Err(io::Error::other("it is cut off before its first record"))
    } else if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
        Err(io::Error::other(
            "it is in UTF-16, and a recording is in UTF-8; `iconv -f UTF-16 -t UTF-8` converts it",
        ))
    } else {
        Err(io::Error::other("not a file written by `kubectl deltas watch --record`"))
    }
}

/// Whether a file that starts like this is empty, or has only what `echo >` or a failed first write leaves.
pub(crate) fn is_blank(start: &[u8]) -> bool {
    let unclosed = format!(r#"{{"format":"{FORMAT}","version":{VERSION},"segment":"#);
    let is_cut_header = unclosed.as_bytes().starts_with(start) || start.starts_with(unclosed.as_bytes());
    start == b"\n" || (is_cut_header && !start.contains(&b'\n') && (start.len() as u64) < START_LENGTH)
}
