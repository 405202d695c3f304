//! Reading a recording. Damage costs the line that it is in, and no other.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Chain, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::Error;
use crate::format::{Line, Record};
use crate::header::{BYTE_ORDER_MARK, POP_START, RUN_START, START_LENGTH, check_start, is_header};
use crate::runs::Runs;

/// The records of a file, in order. A bad line is a [`Record::Damaged`]. It ends after the first error.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    /// The start, which has been checked, and the rest.
    input: Chain<Cursor<Vec<u8>>, BufReader<File>>,
    line: usize,
    /// The bytes that have been read.
    offset: u64,
    runs: Runs,
    cut_off: bool,
    has_ended: bool,
}

impl Reader {
    /// Opens a recording and checks its format and version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let open = || -> io::Result<_> {
            let (mut input, mut start) = (BufReader::new(File::open(path)?), Vec::new());
            input.by_ref().take(START_LENGTH).read_to_end(&mut start)?;
            check_start(&start)?;
            Ok(Cursor::new(start).chain(input))
        };
        Ok(Self {
            path: path.to_owned(),
            input: open().map_err(|error| Error::caused_by(path, error))?,
            line: 0,
            offset: 0,
            runs: Runs::default(),
            cut_off: false,
            has_ended: false,
        })
    }

    /// Once the records have run out: whether the last one was incomplete, and so left out.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// Whether a [`Writer`](crate::Writer) has the file now.
    pub fn has_a_writer(&self) -> bool {
        let file = self.input.get_ref().1.get_ref();
        matches!(file.try_lock_shared().map(|()| file.unlock()), Err(TryLockError::WouldBlock))
    }

    /// How much of the file has been read, from 0 to 1. `None` for a pipe.
    pub fn progress(&self) -> Option<f64> {
        let length = self.input.get_ref().1.get_ref().metadata().ok()?.len();
        (length > 0).then(|| self.offset as f64 / length as f64)
    }

    /// The times of the first and the last Pop or note, read from the two ends of the file. `None` if it has neither.
    pub fn span(path: impl AsRef<Path>) -> Result<Option<[SystemTime; 2]>, Error> {
        let path = path.as_ref();
        let first = Self::open(path)?.map_while(Result::ok).find_map(|record| record.time());
        let Some(first) = first else { return Ok(None) };
        let last = File::open(path)
            .and_then(|mut file| last_time(&mut file))
            .map_err(|error| Error::caused_by(path, error))?;
        Ok(Some([first, last.unwrap_or(first)]))
    }

    /// Says whether there was a line.
    fn read_line(&mut self) -> io::Result<bool> {
        let mut line = Vec::new();
        if self.input.read_until(b'\n', &mut line)? == 0 {
            return Ok(false);
        }
        (self.line, self.offset) = (self.line + 1, self.offset + line.len() as u64);
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        match serde_json::from_slice(line) {
            Ok(parsed) => self.runs.take(self.line, parsed),
            // Rotated files that were put together have a header each.
            Err(_) if line.trim_ascii().is_empty() || is_header(line)? => {}
            Err(error) => self.salvage(line, error.column()),
        }
        Ok(true)
    }

    /// Where a line feed was destroyed, the line begins or ends with a whole record.
    fn salvage(&mut self, line: &[u8], column: usize) {
        let mut values = serde_json::Deserializer::from_slice(line).into_iter::<Line<'_>>();
        let first = values.next().and_then(Result::ok);
        let rest = &line[if first.is_some() { values.byte_offset() } else { 0 }..];
        let last = [POP_START, RUN_START].into_iter().find_map(|start| {
            let at = rest.windows(start.len()).rposition(|bytes| bytes == start)?;
            serde_json::from_slice::<Line<'_>>(&rest[at..]).ok()
        });
        if let Some(first) = first {
            self.runs.take(self.line, first);
        }
        if line.ends_with(b"\n") || last.is_some() {
            // The parser's own message can quote the line.
            self.runs.lose(self.line, &format!("no valid record at column {column}"));
        } else {
            self.cut_off = true;
        }
        if let Some(last) = last {
            self.runs.take(self.line, last);
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.runs.next_record() {
                return Some(Ok(record));
            }
            if self.has_ended {
                return None;
            }
            let read = self.read_line();
            self.has_ended = !matches!(read, Ok(true));
            if let Err(error) = read {
                return Some(Err(Error::caused_by(&self.path, error)));
            }
        }
    }
}

/// It looks at only a few lines, since a file can end in a cut one, or in runs that recorded nothing.
fn last_time(file: &mut File) -> io::Result<Option<SystemTime>> {
    let mut end = file.metadata()?.len();
    for _ in 0..100 {
        let start = last_line_start(file, end)?;
        file.seek(SeekFrom::Start(start))?;
        if let Ok(Line::Pop(pop)) = serde_json::from_reader(BufReader::new((&*file).take(end - start))) {
            return Ok(Some(pop.time));
        }
        end = start.saturating_sub(1);
    }
    Ok(None)
}

pub(crate) fn last_line_start(file: &mut File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 8192];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(block)?;
        if let Some(at) = block.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
