//! Reading a recording, one file after the other. Damage costs the line that it is in, or the rest of its frame.

use std::borrow::Cow;
use std::io::{self, BufRead, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use crate::error::Error;
use crate::format::{Line, Pop, Record};
use crate::header::{BYTE_ORDER_MARK, POP_START, RUN_START, is_header};
use crate::part::{Part, read_line};
use crate::recording::Recording;
use crate::runs::Runs;
use crate::seams::Seams;

/// The records of a recording, in order. A bad line is a [`Record::Damaged`]. It ends after the first error.
pub struct Reader {
    /// Never empty.
    parts: Vec<Arc<Part>>,
    /// What follows the last of them.
    held: Arc<[Pop]>,
    /// The position of the part that is being read, its text, and the number of its last line.
    current: usize,
    text: Option<Box<dyn BufRead + Send>>,
    line: usize,
    seams: Seams,
    runs: Runs,
    cut_off: bool,
    unclosed: bool,
    has_ended: bool,
}

impl Reader {
    /// Reads all of [`Recording::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Recording::open(path)?.records())
    }

    pub(crate) fn new(parts: Vec<Arc<Part>>, held: Arc<[Pop]>) -> Self {
        let (current, text, line, seams, runs, cut_off, unclosed, has_ended) = Default::default();
        Self { parts, held, current, text, line, seams, runs, cut_off, unclosed, has_ended }
    }

    /// Once the records have run out: whether the last one was incomplete, and so left out.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// Once the records have run out: whether the compressed data lacks its end.
    pub fn is_unclosed(&self) -> bool {
        self.unclosed
    }

    /// How much has been read, from 0 to 1. `None` for a pipe.
    pub fn progress(&self) -> Option<f64> {
        let length = |parts: &[Arc<Part>]| parts.iter().map(|part| part.length).sum::<Option<u64>>();
        let read = length(&self.parts[..self.current])? + self.parts[self.current].position();
        length(&self.parts).filter(|all| *all > 0).map(|all| read as f64 / all as f64)
    }

    fn read_line(&mut self) -> io::Result<()> {
        let text = match &mut self.text {
            Some(text) => text,
            None => self.text.insert(self.parts[self.current].text_from(0)?),
        };
        let mut line = Vec::new();
        match read_line(text, &mut line) {
            Ok(0) => self.end_part(),
            Ok(_) => self.parse(&line)?,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.parse(&line)?;
                self.unclosed = true;
                self.end_part();
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.line += 1;
                self.lose(&format!("{error}; the lines around it may be wrong or missing"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn end_part(&mut self) {
        if self.current + 1 == self.parts.len() {
            for pop in self.held.clone().iter() {
                self.take(Line::Pop(Cow::Owned(pop.clone())));
            }
            self.seams.release(&mut self.runs);
            self.has_ended = true;
        } else if std::mem::take(&mut self.cut_off) | std::mem::take(&mut self.unclosed) {
            // The next call comes here again, so that this is told of the right file.
            self.text = Some(Box::new(io::empty()));
            self.lose("the file is cut off there");
        } else {
            (self.current, self.text, self.line) = (self.current + 1, None, 0);
        }
    }

    fn parse(&mut self, line: &[u8]) -> io::Result<()> {
        self.line += 1;
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        match serde_json::from_slice(line) {
            Ok(parsed) => self.take(parsed),
            // Rotated files that were put together have a header each.
            Err(_) if line.trim_ascii().is_empty() || is_header(line)? => {}
            Err(error) => self.salvage(line, error.column()),
        }
        Ok(())
    }

    fn take(&mut self, line: Line<'static>) {
        self.seams.take(self.line, line, &mut self.runs);
    }

    fn lose(&mut self, why: &str) {
        self.seams.lose(self.line, why, &mut self.runs);
    }

    /// Where a line feed was destroyed, the line begins or ends with a whole record.
    fn salvage(&mut self, line: &[u8], column: usize) {
        let mut values = serde_json::Deserializer::from_slice(line).into_iter::<Line<'static>>();
        let first = values.next().and_then(Result::ok);
        let rest = &line[if first.is_some() { values.byte_offset() } else { 0 }..];
        let last = [POP_START, RUN_START].into_iter().find_map(|start| {
            let at = rest.windows(start.len()).rposition(|bytes| bytes == start)?;
            serde_json::from_slice::<Line<'static>>(&rest[at..]).ok()
        });
        if let Some(first) = first {
            self.take(first);
        }
        if line.ends_with(b"\n") || last.is_some() {
            // The parser's own message can quote the line.
            self.lose(&format!("no valid record at column {column}"));
        } else {
            self.cut_off = true;
        }
        if let Some(last) = last {
            self.take(last);
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.runs.next_record() {
                Some(Record::Damaged(words)) if self.parts.len() > 1 => {
                    let name = self.parts[self.current].path.file_name().unwrap_or_default().display();
                    return Some(Ok(Record::Damaged(format!("in {name}, {words}"))));
                }
                Some(record) => return Some(Ok(record)),
                None if self.has_ended => return None,
                None => {}
            }
            if let Err(error) = self.read_line() {
                self.has_ended = true;
                return Some(Err(Error::caused_by(&self.parts[self.current].path, error)));
            }
        }
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Reader at line {} of {}", self.line, self.parts[self.current].path.display())
    }
}
