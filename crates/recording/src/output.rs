//! The file that is being appended to. Lines are queued, and then taken as bytes and appended.

use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, IgnoredAny};

use crate::frames::{self, Compressor};
use crate::part::{Compression, Part};

/// This many bytes of lines are compressed at once, however short the time in which they came.
const MOST_QUEUED: usize = 64 << 10;

/// What someone has done to the file that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    /// The path leads to another file, or to none.
    Moved,
    /// It is shorter than what was written.
    Truncated,
}

pub(crate) struct Output {
    pub(crate) file: File,
    /// The length that the file has if nobody has cut it.
    pub(crate) length: u64,
    queued: Vec<u8>,
    compressor: Option<Compressor>,
}

impl Output {
    /// Creates the file with mode 0600 or opens it, and locks it.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.read(true).append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { length: file.metadata()?.len(), file, queued: Vec::new(), compressor: None }),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("it is in use by another process")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// What it holds now. `None` for a pipe or a device, which cannot be read back.
    pub(crate) fn written(&self, path: &Path) -> io::Result<Option<Arc<Part>>> {
        self.file.metadata()?.is_file().then(|| Part::of(path, self.file.try_clone()?)).transpose()
    }

    /// Goes on at the end of the file, and forgets what was queued.
    pub(crate) fn resume(&mut self, is_compressed: bool) -> io::Result<()> {
        (self.length, self.queued) = (self.file.metadata()?.len(), Vec::new());
        self.compressor = is_compressed.then(Compressor::default);
        Ok(())
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.compressor.is_some()
    }

    /// Makes the file end with a whole line, and in a closed frame.
    pub(crate) fn mend_end(&self, written: &Arc<Part>) -> io::Result<()> {
        let length = written.length.unwrap_or_default();
        let (kept, ending) = match written.compression {
            Compression::Zstd => frames::ending(written)?,
            _ => line_ending(written, length)?,
        };
        if kept < length || !ending.is_empty() {
            let modified = self.file.metadata()?.modified()?;
            self.file.set_len(kept)?;
            (&self.file).write_all(&ending)?;
            // It tells how old the file is. Only the owner may set it.
            let _ = self.file.set_modified(modified);
        }
        Ok(())
    }

    /// Says whether the queue is to be written now.
    pub(crate) fn queue(&mut self, value: &impl serde::Serialize) -> io::Result<bool> {
        let line = &mut self.queued;
        for c in serde_json::to_string(value)?.chars() {
            match c {
                // An object may have come indented. Inside a string these are always escaped.
                '\n' | '\r' | '\t' => {}
                // JSON allows these as they are, but a terminal acts on them, and people `cat` recordings.
                '\u{7f}'..='\u{9f}'
                | '\u{61c}'
                | '\u{200e}'
                | '\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2066}'..='\u{2069}' => {
                    write!(line, "\\u{:04x}", u32::from(c))?;
                }
                c => line.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        line.push(b'\n');
        Ok(self.compressor.is_none() || self.queued.len() >= MOST_QUEUED)
    }

    /// The bytes to [`append`](Self::append) for the queued lines.
    pub(crate) fn take_bytes(&mut self, closes_frame: bool) -> io::Result<Vec<u8>> {
        let lines = std::mem::take(&mut self.queued);
        match &mut self.compressor {
            Some(compressor) => compressor.compress(&lines, closes_frame),
            None => Ok(lines),
        }
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    /// `None` while the path leads to all that was written, and for a pipe.
    pub(crate) fn rotation(&self, path: &Path) -> Option<Rotation> {
        let ours = self.file.metadata().ok().filter(Metadata::is_file)?;
        match fs::metadata(path) {
            Ok(found) if !is_same_file(&found, &ours) => Some(Rotation::Moved),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Rotation::Moved),
            _ => (ours.len() < self.length).then_some(Rotation::Truncated),
        }
    }
}

/// How much of a plain file stays, and what to add. What a reader would have accepted must stay.
fn line_ending(written: &Arc<Part>, length: u64) -> io::Result<(u64, Vec<u8>)> {
    let tail = written.rfind(b"\n", length)?.map_or(0, |at| at + 1);
    let mut last_line = serde_json::Deserializer::from_reader(BufReader::new(written.bytes_from(tail)));
    Ok(match IgnoredAny::deserialize(&mut last_line) {
        Err(_) if tail > 0 => (tail, Vec::new()),
        _ => (length, b"\n".to_vec()),
    })
}

#[cfg(unix)]
pub(crate) fn make_private(file: &File) -> io::Result<bool> {
    use std::os::unix::fs::PermissionsExt;
    let found = file.metadata()?;
    // The mode of a device such as `/dev/null` is not ours to change.
    let is_shared = found.is_file() && found.permissions().mode() & 0o077 != 0;
    if is_shared {
        file.set_permissions(fs::Permissions::from_mode(0o600))?;
    }
    Ok(is_shared)
}

#[cfg(unix)]
fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

// Only the command writes, and it runs on Unix. The testkit, which reads, builds elsewhere too.
#[cfg(not(unix))]
pub(crate) fn make_private(_: &File) -> io::Result<bool> {
    Ok(false)
}

#[cfg(not(unix))]
fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
    true
}
