//! A recording as it was when it was opened. Its files stay open, so a writer may go on, rotate and delete meanwhile.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::error::Error;
use crate::format::Pop;
use crate::header::{START_LENGTH, check_start};
use crate::held;
use crate::part::{Compression, Part};
use crate::reader::Reader;
use crate::segments::{self, Closed, Segment};

/// A change can be recorded this much later than it arrived, and so in a later segment.
const RECORDING_LAG: Duration = Duration::from_secs(300);

/// A plain or compressed file, with the closed segments beside it.
#[derive(Clone, Debug)]
pub struct Recording {
    /// Oldest first, and never empty.
    parts: Vec<Arc<Part>>,
    /// What a writer that was killed had held back.
    held: Arc<[Pop]>,
    notices: Vec<String>,
    lacks_first_segment: bool,
}

impl Recording {
    /// Finds its files, and checks their format and version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::find(path).map_err(|error| Error::caused_by(path, error))?.checked()
    }

    /// Reads the stream to its end, into a compressed temporary file. Errors call it `name`.
    pub fn from_stream(name: &Path, stream: impl Read) -> Result<Self, Error> {
        let part = spool(name, stream).map_err(|error| Error::caused_by(name, error))?;
        Self::of(part).checked()
    }

    fn of(part: Arc<Part>) -> Self {
        Self { parts: vec![part], held: Arc::default(), notices: Vec::new(), lacks_first_segment: false }
    }

    fn find(path: &Path) -> io::Result<Self> {
        let current = match Part::open(path) {
            Ok(pipe) if pipe.length.is_none() && pipe.compression == Compression::None => {
                return Ok(Self::of(pipe));
            }
            Ok(pipe) if pipe.length.is_none() => return spool(path, pipe.bytes_from(0)).map(Self::of),
            // Between the two renames of a rotation there are only closed segments.
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error),
            current => Ok(current?),
        };
        let segment = current.as_ref().ok().map(Segment::of).transpose()?.flatten();
        let Closed { segments, strangers } = Closed::beside(&segments::resolved(path), segment)?;
        let is_earlier = |other: &Segment| segment.is_none_or(|it| other.number < it.number);
        let lacks_first_segment = segments.first().map(|it| it.0).or(segment).is_some_and(|it| it.number > 1);
        let mut parts = Vec::from_iter(segments.into_iter().filter(|it| is_earlier(&it.0)).map(|it| it.1));
        match current {
            Ok(current) if parts.is_empty() || !current.is_blank()? => parts.push(current),
            Err(missing) if parts.is_empty() => return Err(missing),
            _ => {}
        }
        let held = match parts.last() {
            Some(newest) if held::name(path).exists() && !newest.has_a_writer() => {
                held::unrecorded(path, newest)?
            }
            _ => Vec::new(),
        };
        Ok(Self { parts, held: held.into(), notices: strangers, lacks_first_segment })
    }

    fn checked(self) -> Result<Self, Error> {
        for part in &self.parts {
            part.start().and_then(|it| check_start(&it)).map_err(|it| Error::caused_by(&part.path, it))?;
        }
        Ok(self)
    }

    /// The files that are named like its segments, and are none.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Whether it began earlier, in segments that are not there.
    pub fn lacks_first_segment(&self) -> bool {
        self.lacks_first_segment
    }

    /// How many files it has.
    pub fn files(&self) -> usize {
        self.parts.len()
    }

    /// Whether it comes through a pipe, and so can be read only once.
    pub fn is_pipe(&self) -> bool {
        self.parts.iter().any(|part| part.length.is_none())
    }

    /// Whether a [`Writer`](crate::Writer) has it now.
    pub fn has_a_writer(&self) -> bool {
        let goes_on = |last: &Arc<Part>| Part::open(&last.path).is_ok_and(|now| now.has_a_writer());
        self.parts.last().is_some_and(|last| last.has_a_writer() || (last.path.is_file() && goes_on(last)))
    }

    /// From the start.
    pub fn records(&self) -> Reader {
        Reader::new(self.parts.clone(), self.held.clone())
    }

    /// The times of its first and its last Pop or note. `None` if it has neither, and for a pipe.
    pub fn span(&self) -> Result<Option<[SystemTime; 2]>, Error> {
        if self.is_pipe() {
            return Ok(None);
        }
        let first = self.parts.iter().find_map(|part| time(part, Part::first).transpose()).transpose()?;
        let last = self.parts.iter().rev().find_map(|part| time(part, Part::last).transpose()).transpose()?;
        Ok(first.map(|first| [first, self.held.last().map(|pop| pop.time).max(last).unwrap_or(first)]))
    }

    /// Only the segments that it takes to know every object from `since` to `until`.
    pub fn between(&self, since: Option<SystemTime>, until: Option<SystemTime>) -> Result<Self, Error> {
        if self.parts.len() == 1 {
            return Ok(self.clone());
        }
        let starts: Vec<_> = self.parts.iter().map(|it| time(it, Part::first)).collect::<Result<_, _>>()?;
        let begins_by = |start: &Option<SystemTime>, time: SystemTime| start.is_some_and(|it| it <= time);
        // Counted from the two ends, since a clock may have gone back in between.
        let early = since.map_or(0, |since| starts.iter().take_while(|it| begins_by(it, since)).count());
        let until = until.and_then(|until| until.checked_add(RECORDING_LAG));
        let late =
            until.map_or(0, |until| starts.iter().rev().take_while(|it| !begins_by(it, until)).count());
        // The first of the late ones tells how long a pause before it was.
        let (first, end) = (early.saturating_sub(1), starts.len() - late.saturating_sub(1));
        let held = if end == self.parts.len() { self.held.clone() } else { Arc::default() };
        Ok(Self { parts: self.parts[first.min(end - 1)..end].to_vec(), held, ..self.clone() })
    }
}

fn time(
    part: &Arc<Part>,
    which: fn(&Arc<Part>) -> io::Result<Option<Pop>>,
) -> Result<Option<SystemTime>, Error> {
    which(part).map(|pop| pop.map(|it| it.time)).map_err(|error| Error::caused_by(&part.path, error))
}

fn spool(name: &Path, mut stream: impl Read) -> io::Result<Arc<Part>> {
    let mut head = Vec::new();
    stream.by_ref().take(START_LENGTH).read_to_end(&mut head)?;
    let mut copy = || -> io::Result<File> {
        let (mut file, mut all) = (tempfile::tempfile()?, head.as_slice().chain(&mut stream));
        match Compression::of(&head) {
            Compression::None => zstd::stream::copy_encode(all, &mut file, 1)?,
            _ => _ = io::copy(&mut all, &mut file)?,
        }
        Ok(file)
    };
    let failed =
        |error| io::Error::other(format!("cannot copy it into {}: {error}", std::env::temp_dir().display()));
    Part::of(name, copy().map_err(failed)?)
}
