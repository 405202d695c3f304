//! Appending to a recording, beginning its next segment, and following its path when another program rotates it.
//!
//! A new segment is written under a draft name until its snapshot is whole and on disk. Then the old file takes its
//! closed name, and the draft takes the path. A kill at any point leaves a recording that reads whole.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::cluster::ClusterId;
use crate::error::Error;
use crate::format::{Line, Note, Pop, Record};
use crate::frames;
use crate::header::{Header, POP_START, check_start};
use crate::keep::{Keep, Retention};
use crate::output::{Output, Rotation, make_private};
use crate::part::Compression;
use crate::reader::Reader;
use crate::segments::{self, Closed, Segment};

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
                failure,
                notices,
            };
            writer.resume()?;
            Ok(writer)
        };
        let mut writer = open().map_err(|error| Error::caused_by(path, error))?;
        // What an earlier run has left then ages by itself.
        if writer.is_segment_full(SystemTime::now()) {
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

    /// Whether a record of this time belongs in the [`next_segment`](Self::next_segment).
    pub fn is_segment_full(&self, time: SystemTime) -> bool {
        let age = |start: SystemTime| time.duration_since(start).unwrap_or_default();
        !self.keep.is_all()
            && self
                .start
                .is_some_and(|it| self.keep.is_full(self.output.length, self.snapshot_length, age(it)))
    }

    /// Goes on in a new segment. `snapshot` writes its start [for the rotation](Self::write_for_rotation) at `time`.
    pub fn next_segment<E: From<Error>>(
        &mut self,
        time: SystemTime,
        snapshot: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.replace_segment(|writer| snapshot(writer).map(|()| Some(time)))
    }

    /// `snapshot` gives its time, if it has continued a run.
    fn replace_segment<E: From<Error>>(
        &mut self,
        snapshot: impl FnOnce(&mut Self) -> Result<Option<SystemTime>, E>,
    ) -> Result<(), E> {
        let start = self.start.unwrap_or(SystemTime::UNIX_EPOCH);
        let (old, segment) = self.attempt(Self::begin_draft)?;
        let done = snapshot(self)
            .and_then(|time| Ok(self.attempt(|writer| writer.publish_draft(old, segment, start, time))?));
        if done.is_err() {
            self.failure.get_or_insert_with(|| "its next segment could not be begun".to_owned());
            let _ = fs::remove_file(segments::draft_name(&self.path));
        }
        done
    }

    /// Gives the file that was being written, and its place.
    fn begin_draft(&mut self) -> io::Result<(Output, Segment)> {
        self.write_queued(true)?;
        let segment = self.output.written(&self.path)?.map(|it| Segment::of(&it)).transpose()?.flatten();
        let segment = segment.ok_or_else(|| io::Error::other("its first record cannot be read back"))?;
        let name = segments::draft_name(&self.path);
        let mut draft = Output::open(&name)?;
        if draft.length > 0 {
            return Err(io::Error::other(format!("{} is in the way of its next segment", name.display())));
        }
        draft.resume(self.is_compressed() || segments::is_named_zst(&self.path))?;
        let old = std::mem::replace(&mut self.output, draft);
        self.closing_length = old.length;
        self.write_header(Some(segment.next()))?;
        Ok((old, segment))
    }

    fn publish_draft(
        &mut self,
        mut old: Output,
        segment: Segment,
        start: SystemTime,
        time: Option<SystemTime>,
    ) -> io::Result<()> {
        self.write_queued(false)?;
        self.output.file.sync_data()?;
        if let Some(time) = time {
            old.queue(&note_line(time, 0, Note::Stopped, true))?;
            let bytes = old.take_bytes(true)?;
            self.closing_length += bytes.len() as u64;
            self.make_room(0)?;
            old.append(&bytes)?;
        }
        old.file.sync_data()?;
        // Whatever another program has put at the path meanwhile is not ours to rename.
        if old.rotation(&self.path) == Some(Rotation::Moved) {
            if self.path.symlink_metadata().is_ok() {
                return Err(io::Error::other("another file has taken its place"));
            }
        } else {
            let closed = segments::closed_name(&self.path, start)?;
            fs::rename(&self.path, &closed)?;
            self.retention.add(&closed, segment)?;
        }
        fs::rename(segments::draft_name(&self.path), &self.path)?;
        // Not every file system can sync a folder.
        let _ = File::open(segments::folder_of(&self.path)).and_then(|folder| folder.sync_all());
        (self.snapshot_length, self.closing_length) = (self.output.length, 0);
        if self.keep.bytes.is_some_and(|kept| self.snapshot_length > kept / 3) {
            self.notices.push(format!(
                "--keep is too small to hold: the objects take {} bytes, and a recording needs three times that",
                self.snapshot_length
            ));
        }
        self.make_room(0)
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
        let open = self.closing_length + self.output.length + more;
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

    /// Checks the file, deletes what is beyond the limits, and then makes the file fit to go on with.
    fn resume(&mut self) -> io::Result<()> {
        let is_compressed = self.is_compressed() || segments::is_named_zst(&self.path);
        (self.failure, self.snapshot_length) = (None, 0);
        let Some(written) = self.output.written(&self.path)? else {
            if !self.keep.is_all() {
                return Err(io::Error::other("--keep needs a regular file"));
            }
            self.output.resume(is_compressed)?;
            return self.write_header(None);
        };
        let is_blank = written.is_blank()?;
        if !is_blank {
            check_start(&written.start()?)?;
        }
        if written.compression == Compression::Gzip {
            return Err(io::Error::other(NO_GZIP));
        }
        if let Some(why) = recorded_cluster(&self.path).and_then(|it| it.mismatch(&self.cluster)) {
            return Err(io::Error::other(format!("{why}; record into another file")));
        }
        let segment = Segment::of(&written)?;
        let Closed { segments, strangers } = Closed::beside(&segments::resolved(&self.path), segment)?;
        self.retention = Retention::of(segments)?;
        self.notices.extend(strangers);
        let next = self.retention.newest().map(Segment::next);
        self.remove_draft()?;
        // First, since the disk may be full.
        self.make_room(0)?;
        let is_too_large = self.keep.bytes.is_some_and(|kept| written.length > Some(kept));
        if is_too_large {
            self.notices
                .push(format!("deleted all that {} had, which was more than --keep", self.path.display()));
        }
        if is_blank || is_too_large {
            self.output.file.set_len(0)?;
            self.output.resume(is_compressed)?;
            return self.write_header(segment.map(Segment::next).or(next));
        }
        self.start = written.first()?.map(|first| first.time);
        if let Some(last) = written.last()?.filter(|last| last.note != Some(Note::Stopped) || last.rotation) {
            let (path, end) = (self.path.display(), Timestamp::try_from(last.time).unwrap_or_default());
            self.notices.push(format!("the last run in {path} was cut short: it has nothing after {end:.3}"));
        }
        self.output.mend_end(&written)?;
        self.output.resume(written.compression == Compression::Zstd)?;
        if self.output.length == 0 { self.write_header(next) } else { Ok(()) }
    }

    /// One that a kill has left. It holds nothing but a snapshot.
    fn remove_draft(&self) -> io::Result<()> {
        let name = segments::draft_name(&self.path);
        if !name.symlink_metadata().is_ok_and(|it| it.is_file()) {
            return Ok(());
        }
        // This fails if a writer is still at it.
        let _locked = Output::open(&name)?;
        fs::remove_file(&name)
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

/// That of the first run which names one.
fn recorded_cluster(path: &Path) -> Option<ClusterId> {
    Reader::open(path).ok()?.find_map(|record| match record {
        Ok(Record::Note(_, _, Note::Started { cluster, .. })) => cluster,
        _ => None,
    })
}
