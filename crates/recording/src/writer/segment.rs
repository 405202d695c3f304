//! Beginning a recording's next segment.
//!
//! A new segment is written under a draft name until its snapshot is whole and on disk. Then the old file takes its
//! closed name, and the draft takes the path. A kill at any point leaves a recording that reads whole.

use std::fs::{self, File};
use std::io;
use std::time::SystemTime;

use super::{Writer, note_line};
use crate::error::Error;
use crate::format::Note;
use crate::output::{Output, Rotation};
use crate::segments::{self, Segment};

impl Writer {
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
    pub(super) fn replace_segment<E: From<Error>>(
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
}
