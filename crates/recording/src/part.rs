//! One file of a recording, as long as it was when it was opened. Its first bytes tell its compression, not its name.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

use crate::format::{Line, Pop};
use crate::frames::{self, Decompressor, FRAME_START};
use crate::header::{START_LENGTH, is_blank};

/// It holds any block of zstd.
const BUFFER: usize = 256 << 10;
/// A longer line is read in pieces, each of which is damage. A small compressed file may hold one of any length.
const LONGEST_LINE: u64 = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub(crate) fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) path: PathBuf,
    file: File,
    /// `None` for a pipe, which can be read only once.
    pub(crate) length: Option<u64>,
    pub(crate) compression: Compression,
    /// Its first bytes, as they are stored.
    head: Vec<u8>,
    /// Where the last read ended.
    position: AtomicU64,
}

impl Part {
    pub(crate) fn open(path: &Path) -> io::Result<Arc<Self>> {
        Self::of(path, File::open(path)?)
    }

    pub(crate) fn of(path: &Path, mut file: File) -> io::Result<Arc<Self>> {
        let (found, mut head) = (file.metadata()?, Vec::new());
        let length = found.is_file().then_some(found.len());
        if length.is_some() {
            file.rewind()?;
        }
        (&file).take(START_LENGTH.min(length.unwrap_or(u64::MAX))).read_to_end(&mut head)?;
        let (path, compression) = (path.to_owned(), Compression::of(&head));
        Ok(Arc::new(Self { path, file, length, compression, head, position: AtomicU64::new(0) }))
    }

    pub(crate) fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    pub(crate) fn has_a_writer(&self) -> bool {
        matches!(self.file.try_lock_shared().map(|()| self.file.unlock()), Err(TryLockError::WouldBlock))
    }

    pub(crate) fn bytes_from(self: &Arc<Self>, position: u64) -> Bytes {
        Bytes { part: self.clone(), position }
    }

    /// The text from the start of a line or a frame on.
    ///
    /// Bad compressed data gives one `InvalidData`, after which reading can go on. A missing end is `UnexpectedEof`.
    pub(crate) fn text_from(self: &Arc<Self>, position: u64) -> io::Result<Box<dyn BufRead + Send>> {
        let text: Box<dyn Read + Send> = match self.compression {
            Compression::None => Box::new(self.bytes_from(position)),
            Compression::Gzip => Box::new(Gunzip(Some(MultiGzDecoder::new(self.bytes_from(position))))),
            Compression::Zstd => Box::new(Decompressor::new(self.clone(), position)?),
        };
        Ok(Box::new(BufReader::with_capacity(BUFFER, text)))
    }

    /// The first [`START_LENGTH`] bytes of its text that can be read.
    pub(crate) fn start(self: &Arc<Self>) -> io::Result<Vec<u8>> {
        if self.compression == Compression::None {
            return Ok(self.head.clone());
        }
        let (mut text, mut start) = (self.text_from(0)?.take(START_LENGTH), Vec::new());
        let mut damage = None;
        loop {
            match text.read_to_end(&mut start) {
                Err(error) if error.kind() == ErrorKind::InvalidData => damage = Some(error),
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
                _ => return damage.filter(|_| start.is_empty()).map_or(Ok(start), Err),
            }
        }
    }

    /// Whether it is empty, or has only what `echo >` or a failed first write leaves.
    pub(crate) fn is_blank(self: &Arc<Self>) -> io::Result<bool> {
        let may_be = self.compression == Compression::None
            || (frames::is_ours(&self.head) && (self.head.len() as u64) < START_LENGTH);
        Ok(FRAME_START.starts_with(&self.head) || (may_be && is_blank(&self.start()?)))
    }

    /// The Pops and notes that can be read from there on.
    pub(crate) fn pops_from(self: &Arc<Self>, position: u64) -> io::Result<impl Iterator<Item = Pop>> {
        let mut text = self.text_from(position)?;
        let lines = std::iter::from_fn(move || {
            let mut line = Vec::new();
            read_line(&mut text, &mut line).map(|length| (length > 0).then_some(line)).transpose()
        });
        let lines = lines.filter(|line| !matches!(line, Err(it) if it.kind() == ErrorKind::InvalidData));
        Ok(lines.map_while(Result::ok).filter_map(|line| match serde_json::from_slice(&line) {
            Ok(Line::Pop(pop)) => Some(pop.into_owned()),
            _ => None,
        }))
    }

    /// Its first Pop or note.
    pub(crate) fn first(self: &Arc<Self>) -> io::Result<Option<Pop>> {
        Ok(self.pops_from(0)?.next())
    }

    /// Its last Pop or note. Only a file that another program has compressed is read whole for that.
    pub(crate) fn last(self: &Arc<Self>) -> io::Result<Option<Pop>> {
        self.last_where(|_| true)
    }

    pub(crate) fn last_where(self: &Arc<Self>, is_wanted: fn(&Pop) -> bool) -> io::Result<Option<Pop>> {
        let mut end = self.length.unwrap_or_default();
        // A file can end in a cut line, or in runs that recorded nothing.
        for _ in 0..100 {
            let found = match self.compression {
                Compression::None => self.rfind(b"\n", end)?,
                Compression::Zstd => self.rfind(FRAME_START, end)?,
                Compression::Gzip => None,
            };
            end = found.unwrap_or(0);
            if let Some(last) = self.pops_from(end)?.filter(is_wanted).last() {
                return Ok(Some(last));
            } else if end == 0 {
                break;
            }
        }
        Ok(None)
    }

    /// The first place of these bytes, from `start` on.
    pub(crate) fn find(self: &Arc<Self>, wanted: &[u8], start: u64) -> io::Result<Option<u64>> {
        for start in (start..self.length.unwrap_or_default()).step_by(BUFFER - wanted.len()) {
            let block = self.read_at(start, BUFFER as u64)?;
            if let Some(at) = block.windows(wanted.len()).position(|bytes| bytes == wanted) {
                return Ok(Some(start + at as u64));
            }
        }
        Ok(None)
    }

    /// The last place of these bytes, before `end`.
    pub(crate) fn rfind(self: &Arc<Self>, wanted: &[u8], mut end: u64) -> io::Result<Option<u64>> {
        while end >= wanted.len() as u64 {
            let start = end.saturating_sub(BUFFER as u64);
            let block = self.read_at(start, end - start)?;
            if let Some(at) = block.windows(wanted.len()).rposition(|bytes| bytes == wanted) {
                return Ok(Some(start + at as u64));
            }
            end = start + wanted.len() as u64 - 1;
        }
        Ok(None)
    }

    pub(crate) fn read_at(self: &Arc<Self>, start: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bytes_from(start).take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

pub(crate) fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    text.take(LONGEST_LINE).read_until(b'\n', line)
}

/// A part's stored bytes. Each of these has a position of its own.
pub(crate) struct Bytes {
    part: Arc<Part>,
    position: u64,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Part { file, length, head, position, .. } = &*self.part;
        let mut file = file;
        let read = match length {
            Some(length) => {
                file.seek(SeekFrom::Start(self.position))?;
                file.take(length.saturating_sub(self.position)).read(buffer)?
            }
            None if self.position < head.len() as u64 => (&head[self.position as usize..]).read(buffer)?,
            None => file.read(buffer)?,
        };
        self.position += read as u64;
        position.store(self.position, Ordering::Relaxed);
        Ok(read)
    }
}

/// Nothing can be read after damage to gzip's data.
struct Gunzip(Option<MultiGzDecoder<Bytes>>);

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |decoder| decoder.read(buffer)) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::InvalidData) => {
                self.0 = None;
                Err(io::Error::new(ErrorKind::InvalidData, format!("gzip ends there with \"{error}\"")))
            }
            read => read,
        }
    }
}
