//! Appending to a recording, and following its path when the file is rotated.

use std::borrow::Cow;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::{Deserialize, IgnoredAny};

use crate::cluster::ClusterId;
use crate::error::Error;
use crate::format::{Line, Note, Pop, Record};
use crate::header::{Header, POP_START, START_LENGTH, check_start, is_blank};
use crate::reader::{Reader, last_line_start};

/// Appends to a recording. Nothing is buffered; dropping it releases the file for the next writer.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    cluster: ClusterId,
    file: File,
    /// The length that the file has if nobody has cut it.
    length: u64,
}

/// What someone has done to the file that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    /// The path leads to another file, or to none.
    Moved,
    /// It is shorter than what was written.
    Truncated,
}

impl Writer {
    /// Creates a recording with mode 0600, or continues one after its last whole record.
    ///
    /// A file that is no recording, is of a newer version, is from another cluster or has another writer is
    /// refused and left as it is.
    pub fn append(path: impl AsRef<Path>, cluster: &ClusterId) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = open_locked(path).map_err(|error| Error::caused_by(path, error))?;
        let mut writer = Self { path: path.to_owned(), cluster: cluster.clone(), file, length: 0 };
        writer.find_end().map_err(|error| Error::caused_by(path, error))?;
        Ok(writer)
    }

    /// Takes away what access others have to the file, and says whether they had any.
    pub fn make_private(&self) -> Result<bool, Error> {
        make_private(&self.file)
            .map_err(|error| Error::new(&self.path, format!("cannot set its mode to 0600: {error}")))
    }

    /// `None` while the path leads to all that was written, and for a pipe.
    pub fn rotation(&self) -> Option<Rotation> {
        let ours = self.file.metadata().ok().filter(Metadata::is_file)?;
        match fs::metadata(&self.path) {
            Ok(found) if !is_same_file(&found, &ours) => Some(Rotation::Moved),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Rotation::Moved),
            _ => (ours.len() < self.length).then_some(Rotation::Truncated),
        }
    }

    /// After a [`rotation`](Self::rotation), goes on with what is at the path now. Start with a [`Record::Run`].
    pub fn reopen(&mut self) -> Result<(), Error> {
        if self.rotation() == Some(Rotation::Moved) {
            *self = Self::append(&self.path, &self.cluster)?;
            return Ok(());
        }
        let mut restart = || {
            // A line that was written just after the cut must not stand before the header.
            if self.start()?.trim_ascii_start().starts_with(POP_START) {
                self.file.set_len(0)?;
            }
            self.find_end()
        };
        restart().map_err(|error| Error::caused_by(&self.path, error))
    }

    /// Writes one record. Start with a [`Record::Run`].
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        let note = |time: &SystemTime, resource: usize, note: Note| {
            Line::Pop(Cow::Owned(Pop { note: Some(note), ..Pop::new(*time, resource, "") }))
        };
        let lines = match record {
            Record::Run(resources) => vec![Line::Run(resources.into())],
            Record::Types(time, resources) => {
                vec![note(time, 0, Note::Continued), Line::Run(resources.into())]
            }
            Record::Pop(pop) => vec![Line::Pop(Cow::Borrowed(pop))],
            Record::Note(time, resource, what) => vec![note(time, *resource, what.clone())],
            Record::Damaged(_) => Vec::new(),
        };
        lines
            .iter()
            .try_for_each(|line| self.write_line(line))
            .map_err(|error| Error::caused_by(&self.path, error))
    }

    fn write_line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        let mut line = Vec::new();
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
        self.length += line.len() as u64;
        self.file.write_all(&line)
    }

    fn start(&mut self) -> io::Result<Vec<u8>> {
        let (mut start, length) = (Vec::new(), self.file.metadata()?.len());
        // A pipe has no length, and cannot be read back.
        if length > 0 {
            self.file.rewind()?;
            (&self.file).take(START_LENGTH).read_to_end(&mut start)?;
        }
        Ok(start)
    }

    /// Checks the file, and makes it end with a whole line.
    fn find_end(&mut self) -> io::Result<()> {
        let start = self.start()?;
        if is_blank(&start) {
            if !start.is_empty() {
                self.file.set_len(0)?;
            }
            self.length = 0;
            return self.write_line(&Header::current());
        }
        check_start(&start)?;
        if let Some(why) = recorded_cluster(&self.path).and_then(|it| it.mismatch(&self.cluster)) {
            return Err(io::Error::other(format!("{why}; record into another file")));
        }
        let length = self.file.metadata()?.len();
        let tail = last_line_start(&mut self.file, length)?;
        if tail < length {
            self.file.seek(SeekFrom::Start(tail))?;
            // What a reader would have accepted must stay.
            let mut last_line = serde_json::Deserializer::from_reader(BufReader::new(&self.file));
            match IgnoredAny::deserialize(&mut last_line) {
                Err(_) if tail > 0 => self.file.set_len(tail)?,
                _ => self.file.write_all(b"\n")?,
            }
        }
        self.length = self.file.metadata()?.len();
        Ok(())
    }
}

/// That of the first run which names one.
fn recorded_cluster(path: &Path) -> Option<ClusterId> {
    Reader::open(path).ok()?.find_map(|record| match record {
        Ok(Record::Note(_, _, Note::Started { cluster, .. })) => cluster,
        _ => None,
    })
}

fn open_locked(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).append(true).create(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("it is in use by another process")),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(unix)]
fn make_private(file: &File) -> io::Result<bool> {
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
fn make_private(_: &File) -> io::Result<bool> {
    Ok(false)
}

#[cfg(not(unix))]
fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
    true
}
