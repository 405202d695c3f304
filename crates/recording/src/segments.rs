//! The files of one recording. The newest is at its path, such as `shop.rec.zst`. The closed ones lie beside it, named
//! by their first record's time, such as `shop.rec.20260105T100004.120Z.zst`.
//!
//! A name alone proves nothing. A file belongs to the recording only if it also says that it began when that did.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::header::{Header, check_start};
use crate::part::Part;

/// Each 0 stands for a digit.
const TIME_IN_NAME: &[u8] = b".00000000T000000.000Z";

/// A file's place in its recording.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// The time of the first record of the recording's first file.
    pub(crate) began: Timestamp,
    /// From 1. The files are ordered by this, since a clock can go back.
    pub(crate) number: u64,
}

impl Segment {
    /// `None` for a first file that has no record yet, and for what is no recording.
    pub(crate) fn of(part: &Arc<Part>) -> io::Result<Option<Self>> {
        let start = part.start().unwrap_or_default();
        if check_start(&start).is_err() {
            return Ok(None);
        }
        let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if let Ok(Header { segment: Some(segment), .. }) = serde_json::from_slice(first_line) {
            return Ok(Some(segment));
        }
        let began = part.first()?.and_then(|first| Timestamp::try_from(first.time).ok());
        Ok(began.map(|began| Self { began, number: 1 }))
    }

    pub(crate) fn next(self) -> Self {
        Self { number: self.number.saturating_add(1), ..self }
    }
}

/// What lies beside a recording's path under the names of its closed segments.
#[derive(Default)]
pub(crate) struct Closed {
    /// Oldest first.
    pub(crate) segments: Vec<(Segment, Arc<Part>)>,
    /// A notice for each of the others.
    pub(crate) strangers: Vec<String>,
}

impl Closed {
    /// `current` is the file at the path. Without one, the newest closed segment tells which recording this is.
    pub(crate) fn beside(path: &Path, current: Option<Segment>) -> io::Result<Self> {
        let (mut closed, mut began) = (Self::default(), current.map(|it| it.began));
        // The oldest are deleted first, so in this order a writer that does so meanwhile leaves no hole.
        for name in closed_names(path)?.into_iter().rev() {
            let part = match Part::open(&name) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                part => part.map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", name.display())))?,
            };
            match Segment::of(&part)? {
                Some(segment) if *began.get_or_insert(segment.began) == segment.began => {
                    closed.segments.push((segment, part));
                }
                _ => closed.strangers.push(format!("{} is no part of this recording", name.display())),
            }
        }
        closed.segments.sort_by_key(|(segment, _)| segment.number);
        Ok(closed)
    }
}

pub(crate) fn is_named_zst(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "zst")
}

/// What stands before and after the time in a closed segment's name.
fn name_parts(path: &Path) -> (&OsStr, &'static str) {
    let (name, suffix) = if is_named_zst(path) { (path.file_stem(), ".zst") } else { (path.file_name(), "") };
    (name.unwrap_or_default(), suffix)
}

/// Sorted.
fn closed_names(path: &Path) -> io::Result<Vec<PathBuf>> {
    let (stem, suffix) = name_parts(path);
    let time_in = |name: &OsStr| -> Option<Vec<u8>> {
        let time = name.as_encoded_bytes().strip_prefix(stem.as_encoded_bytes())?;
        let time = time.strip_suffix(suffix.as_bytes())?;
        Some(time.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte }).collect())
    };
    let entries = match folder_of(path).read_dir() {
        // A file can be open to a user whose folder is not, and one that is open may have lost its folder.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        if time_in(&name).is_some_and(|time| time == TIME_IN_NAME) && path.with_file_name(&name).is_file() {
            names.push(path.with_file_name(name));
        }
    }
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where the segments of a path lie: beside the file that a symbolic link leads to.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.to_owned())
}

/// A name that no file has, for the segment that starts then.
pub(crate) fn closed_name(path: &Path, mut start: SystemTime) -> io::Result<PathBuf> {
    let (stem, suffix) = name_parts(path);
    loop {
        let time = Timestamp::try_from(start).map_err(io::Error::other)?.strftime(".%Y%m%dT%H%M%S%.3fZ");
        let time = time.to_string();
        let name = path.with_file_name(OsString::from_iter([stem, time.as_ref(), suffix.as_ref()]));
        if name.symlink_metadata().is_err() {
            return Ok(name);
        }
        start += Duration::from_millis(1);
    }
}

/// Where a segment is written until its snapshot is whole.
pub(crate) fn draft_name(path: &Path) -> PathBuf {
    path.with_added_extension("deltas-new")
}
