//! Appending to a recording, and following its path when another program rotates it.

mod hold;
mod resume;
mod segment;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::cluster::ClusterId;
use crate::error::Error;
use crate::format::{Line, Note, Pop, Record};
use crate::frames;
use crate::header::{Header, POP_START};
use crate::keep::{Keep, Retention};
use crate::output::{Output, Rotation, make_private};
use crate::segments::{self, Segment};

const NO_GZIP: &str = "gzip is only read; record into a file whose name ends in .zst";

/// Appends to a recording. Dropping it closes the file, and releases it for the next writer.
///
/// A plain file gets each record at once. One that is compressed gets them at the next [`flush`](Self::flush).
pub struct Writer {
    path: PathBuf,
    cluster: ClusterId,
    keep: Keep,
    output: Output,
    retention: Retention,
    /// The time of the file's first record, and the length of its snapshot.
    start: Option<SystemTime>,
    snapshot_length: u64,
    /// The length of the old segment, while the next is a draft.
    closing_length: u64,
    /// That of the file with the Pops that are held back.
    held_length: u64,
    left_held: Vec<Pop>,
    /// After a failed write the file may end anywhere, so nothing more is added.
    failure: Option<String>,
    notices: Vec<String>,
}

impl Writer {
    /// Creates a recording with mode 0600, or continues one after its last whole record. A new one is compressed if
    /// its name ends in `.zst`.
    ///
    /// A file that is no recording, is of a newer version, is from another cluster or has another writer is
    /// refused and left as it is.
    pub fn append(path: impl AsRef<Path>, cluster: &ClusterId) -> Result<Self, Error> {
        Self::append_within(path.as_ref(), cluster, Keep::default())
    }

    /// The same, and it deletes the closed segments that are beyond `keep`.
    pub fn append_within(path: &Path, cluster: &ClusterId, keep: Keep) -> Result<Self, Error> {
        let open = || {
            if path.extension().is_some_and(|it| it == "gz") && !path.exists() {
                return Err(io::Error::other(NO_GZIP));
            }
            let output = Output::open(path)?;
            // The renames are for the file, and not for a link to it.
            let path = if keep.is_all() { path.to_owned() } else { segments::resolved(path) };
            let (retention, start, snapshot_length, closing_length, failure, notices) = Default::default();
            let cluster = cluster.clone();
            let mut writer = Self {
                path,
                cluster,
                keep,
                output,
                retention,
                start,
                snapshot_length,
                closing_length,
                held_length: 0,
                left_held: Vec::new(),
                failure,
                notices,
            };
            writer.resume()?;
            Ok(writer)
        };
        let mut writer = open().map_err(|error| Error::caused_by(path, error))?;
        // What an earlier run has left then ages by itself.
        if writer.left_held.is_empty() && writer.is_segment_full(SystemTime::now()) {
            writer.replace_segment(|_| Ok(None))?;
        }
        Ok(writer)
    }

    /// What it has found or deleted since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Takes away what access others have to the file, and says whether they had any.
    pub fn make_private(&self) -> Result<bool, Error> {
        make_private(&self.output.file)
            .map_err(|error| Error::new(&self.path, format!("cannot set its mode to 0600: {error}")))
    }

    fn is_compressed(&self) -> bool {
        self.output.is_compressed()
    }

    /// `None` while the path leads to all that was written, and for a pipe.
    pub fn rotation(&self) -> Option<Rotation> {
        self.output.rotation(&self.path)
    }

    /// After a [`rotation`](Self::rotation), goes on with what is at the path now. Start with a [`Record::Run`].
    pub fn reopen(&mut self) -> Result<(), Error> {
        if self.rotation() == Some(Rotation::Moved) {
            // The old file may have been moved because its disk is full.
            let _ = self.close();
            *self = Self::append_within(&self.path, &self.cluster, self.keep)?;
            return Ok(());
        }
        let mut restart = || {
            // What was written just after the cut must not stand before the header.
            if let Some(written) = self.output.written(&self.path)? {
                let is_amid_a_frame = self.is_compressed() && !frames::is_ours(&written.read_at(0, 8)?);
                if is_amid_a_frame || written.start()?.trim_ascii_start().starts_with(POP_START) {
                    self.output.file.set_len(0)?;
                }
            }
            self.resume()
        };
        restart().map_err(|error| Error::caused_by(&self.path, error))
    }

    /// Writes one record. Start with a [`Record::Run`].
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        self.write_record(record, false)
    }

    /// Writes a record that is there only because the run goes on in another file: the old file's `Stopped`, or one
    /// of the snapshot with which the new file begins. They must all have the same time.
    pub fn write_for_rotation(&mut self, record: &Record) -> Result<(), Error> {
        self.write_record(record, true)
    }

    /// Puts all records into the file, and deletes the segments that have grown too old.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.attempt(|writer| writer.write_queued(false))
    }

    /// The same, and it leaves the compressed data whole. Writing may go on.
    pub fn close(&mut self) -> Result<(), Error> {
        self.attempt(|writer| writer.write_queued(true))
    }

    fn write_record(&mut self, record: &Record, rotation: bool) -> Result<(), Error> {
        let lines = match record {
            Record::Run(resources) => vec![Line::Run(resources.into())],
            Record::Types(time, resources) => {
                vec![note_line(*time, 0, Note::Continued, false), Line::Run(resources.into())]
            }
            Record::Pop(pop) if rotation => vec![Line::Pop(Cow::Owned(Pop { rotation, ..pop.clone() }))],
            Record::Pop(pop) => vec![Line::Pop(Cow::Borrowed(pop))],
            Record::Note(time, resource, note) => vec![note_line(*time, *resource, note.clone(), rotation)],
            Record::Damaged(_) => Vec::new(),
        };
        self.start = self.start.or(record.time());
        self.attempt(|writer| {
            for line in &lines {
                if writer.output.queue(line)? {
                    writer.write_queued(false)?;
                }
            }
            Ok(())
        })
    }

    /// In a frame of its own, so that damage to the records leaves the file's place known.
    fn write_header(&mut self, segment: Option<Segment>) -> io::Result<()> {
        self.start = None;
        self.output.queue(&Header::new(segment))?;
        self.write_queued(true)
    }

    fn write_queued(&mut self, closes_frame: bool) -> io::Result<()> {
        let bytes = self.output.take_bytes(closes_frame)?;
        self.make_room(bytes.len() as u64)?;
        self.output.append(&bytes)
    }

    fn make_room(&mut self, more: u64) -> io::Result<()> {
        let open = self.closing_length + self.held_length + self.output.length + more;
        self.notices.extend(self.retention.prune(self.keep, open)?);
        Ok(())
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T, Error> {
        let outcome = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => {
                work(self).map_err(|it| format!("{it}; nothing is recorded from {:.0} on", Timestamp::now()))
            }
        };
        outcome.map_err(|failure| Error::new(&self.path, self.failure.insert(failure).clone()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.is_compressed() {
            let _ = self.close();
        }
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Writer of {}", self.path.display())
    }
}

fn note_line(time: SystemTime, resource: usize, note: Note, rotation: bool) -> Line<'static> {
    Line::Pop(Cow::Owned(Pop { note: Some(note), rotation, ..Pop::new(time, resource, "") }))
}
