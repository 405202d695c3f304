//! Going on with whatever an earlier writer has left at the path. Nothing is changed before all checks have passed.

use std::path::Path;
use std::{fs, io};

use jiff::Timestamp;

use super::{NO_GZIP, Writer};
use crate::cluster::ClusterId;
use crate::format::{Note, Record};
use crate::header::check_start;
use crate::held;
use crate::keep::Retention;
use crate::output::Output;
use crate::part::Compression;
use crate::reader::Reader;
use crate::segments::{self, Closed, Segment};

impl Writer {
    /// Checks the file, deletes what is beyond the limits, and then makes the file fit to go on with.
    pub(super) fn resume(&mut self) -> io::Result<()> {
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
        let is_too_large = self.keep.bytes.is_some_and(|kept| written.length > Some(kept));
        if is_too_large && segment.is_none_or(|it| it.number == 1) {
            return Err(io::Error::other(
                "it is larger than --keep, and could only be deleted as a whole; move it away, or keep more",
            ));
        }
        let Closed { segments, strangers } = Closed::beside(&segments::resolved(&self.path), segment)?;
        self.retention = Retention::of(segments)?;
        self.notices.extend(strangers);
        let next = self.retention.newest().map(Segment::next);
        self.remove_draft()?;
        self.held_length = fs::metadata(held::name(&self.path)).map_or(0, |it| it.len());
        // First, since the disk may be full.
        self.make_room(0)?;
        if is_too_large {
            self.notices
                .push(format!("deleted all that {} had, which was more than --keep", self.path.display()));
        }
        if is_blank || is_too_large {
            self.remove_held()?;
            self.output.file.set_len(0)?;
            self.output.resume(is_compressed)?;
            return self.write_header(segment.map(Segment::next).or(next));
        }
        self.start = written.first()?.map(|first| first.time);
        self.left_held = held::unrecorded(&self.path, &written)?;
        if let Some(last) = self
            .left_held
            .last()
            .cloned()
            .or(written.last()?)
            .filter(|last| last.note != Some(Note::Stopped) || last.rotation)
        {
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

/// That of the first run which names one.
fn recorded_cluster(path: &Path) -> Option<ClusterId> {
    Reader::open(path).ok()?.find_map(|record| match record {
        Ok(Record::Note(_, _, Note::Started { cluster, .. })) => cluster,
        _ => None,
    })
}
