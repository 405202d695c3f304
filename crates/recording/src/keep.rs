//! `--keep`: when a segment is full, and which closed ones go.
//!
//! Room is made before each write, so a size holds at every instant. A segment goes for its age only when all of it
//! is older, so at least that much time is kept.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::part::Part;
use crate::segments::Segment;

/// What is kept lies in about this many segments.
const SEGMENTS: u32 = 16;
const SHORTEST_SEGMENT: Duration = Duration::from_secs(1);

/// How much of a recording is kept. With neither limit it is one file, and nothing is ever deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    /// What is older may go.
    pub age: Option<Duration>,
    /// Of all its files together.
    pub bytes: Option<u64>,
}

impl Keep {
    pub(crate) fn is_all(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn segment_bytes(self) -> Option<u64> {
        self.bytes.map(|kept| kept / u64::from(SEGMENTS))
    }

    /// A segment takes at least as much of changes as of its `snapshot`, or a large cluster would leave only snapshots.
    pub(crate) fn is_full(self, length: u64, snapshot: u64, age: Duration) -> bool {
        self.age.is_some_and(|kept| age >= (kept / SEGMENTS).max(SHORTEST_SEGMENT))
            || self.segment_bytes().is_some_and(|share| length >= snapshot + snapshot.max(share))
    }
}

struct Kept {
    path: PathBuf,
    segment: Segment,
    length: u64,
    /// When it was last written to.
    end: SystemTime,
}

/// The closed segments of a recording that is being written, oldest first.
#[derive(Default)]
pub(crate) struct Retention {
    kept: VecDeque<Kept>,
}

impl Retention {
    pub(crate) fn of(closed: Vec<(Segment, Arc<Part>)>) -> io::Result<Self> {
        let mut retention = Self::default();
        closed.into_iter().try_for_each(|(segment, part)| retention.add(&part.path, segment))?;
        Ok(retention)
    }

    pub(crate) fn add(&mut self, path: &Path, segment: Segment) -> io::Result<()> {
        let found = fs::metadata(path)?;
        self.kept.push_back(Kept {
            path: path.to_owned(),
            segment,
            length: found.len(),
            end: found.modified()?,
        });
        Ok(())
    }

    pub(crate) fn newest(&self) -> Option<Segment> {
        self.kept.back().map(|it| it.segment)
    }

    /// Deletes what is too old, and what does not fit beside `open` bytes. Gives a notice for each file.
    pub(crate) fn prune(&mut self, keep: Keep, open: u64) -> io::Result<Vec<String>> {
        let mut notices = Vec::new();
        while let Some(oldest) = self.kept.front().filter(|_| !keep.is_all()) {
            let length = open + self.kept.iter().map(|it| it.length).sum::<u64>();
            let is_old = keep.age.is_some_and(|kept| oldest.end.elapsed().is_ok_and(|age| age > kept));
            if !is_old && keep.bytes.is_none_or(|kept| length <= kept) {
                break;
            }
            let name = oldest.path.display();
            match oldest.delete() {
                Ok(true) => notices.push(format!("deleted {name}, which is beyond --keep")),
                Ok(false) => notices.push(format!("{name} is no part of this recording any more")),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(io::Error::new(error.kind(), format!("cannot delete {name}: {error}")));
                }
            }
            self.kept.pop_front();
        }
        Ok(notices)
    }
}

impl Kept {
    /// `false` if another file has taken its name.
    fn delete(&self) -> io::Result<bool> {
        let is_ours = fs::metadata(&self.path)?.is_file()
            && Segment::of(&Part::open(&self.path)?)?.is_some_and(|it| it.began == self.segment.began);
        if is_ours {
            fs::remove_file(&self.path)?;
        }
        Ok(is_ours)
    }
}
