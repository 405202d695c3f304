//! Reading a recording, and appending to one.

use std::{
    borrow::Cow,
    fs::{File, OpenOptions, TryLockError},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::format::{FORMAT, Header, Line, Note, Pop, Record, VERSION};

const DELTA_TYPES: [&str; 5] = ["Added", "Updated", "Replaced", "Sync", "Deleted"];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why a recording cannot be read, written or served. It names the file and quotes no recorded object.
#[derive(Debug, thiserror::Error)]
#[error("recording {}: {message}", path.display())]
pub struct Error {
    path: PathBuf,
    message: String,
}

impl Error {
    /// An error about the file at `path`.
    pub fn new(path: &Path, message: impl ToString) -> Self {
        Self { path: path.to_owned(), message: message.to_string() }
    }
}

/// The records of a file, in order. It ends after the first error.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    input: BufReader<File>,
    line: usize,
    resources: usize,
    /// The bytes that have been read.
    offset: u64,
    /// The time of a note that the next `run` line continues the run.
    continued: Option<SystemTime>,
    cut_off: bool,
    /// The kind of the error at which it has ended.
    failed: Option<io::ErrorKind>,
    is_skipping: bool,
}

impl Reader {
    /// Opens a recording and checks its format and version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut input = BufReader::new(File::open(path).map_err(|error| Error::new(path, error))?);
        check_header(&mut input).map_err(|message| Error::new(path, message))?;
        Ok(Self {
            path: path.to_owned(),
            input,
            line: 1,
            resources: 0,
            offset: 0,
            continued: None,
            cut_off: false,
            failed: None,
            is_skipping: false,
        })
    }

    /// Once the records have run out: whether the last one was incomplete, and so left out.
    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// After an error about a damaged line, lets the records go on with the next run, if there is one.
    pub fn skip_damaged_run(&mut self) {
        self.is_skipping = self.failed.take_if(|kind| *kind == io::ErrorKind::InvalidData).is_some();
    }

    /// How much of the file has been read, from 0 to 1. `None` for a pipe.
    pub fn progress(&self) -> Option<f64> {
        let length = self.input.get_ref().metadata().ok()?.len();
        (length > 0).then(|| self.offset as f64 / length as f64)
    }

    /// The times of the first and the last Pop or note, read from the two ends of the file. `None` if it has neither.
    pub fn span(path: impl AsRef<Path>) -> Result<Option<[SystemTime; 2]>, Error> {
        let path = path.as_ref();
        let time = |record: Record| match record {
            Record::Pop(Pop { time, .. }) | Record::Note(time, ..) => Some(time),
            Record::Run(_) | Record::Types(..) => None,
        };
        let Some(first) = Self::open(path)?.map_while(Result::ok).find_map(time) else { return Ok(None) };
        let last = File::open(path)
            .and_then(|mut file| last_time(&mut file))
            .map_err(|error| Error::new(path, error))?;
        Ok(Some([first, last.unwrap_or(first)]))
    }

    fn read(&mut self) -> io::Result<Option<Record>> {
        loop {
            let Some(line) = self.read_line()? else { return Ok(None) };
            return Ok(Some(match (line, self.continued.take()) {
                (Line::Run(resources), None) => Record::Run(resources.into_owned()),
                (Line::Run(resources), Some(time)) => Record::Types(time, resources.into_owned()),
                (Line::Pop(pop), _) => match pop.into_owned() {
                    Pop { note: Some(Note::Continued), time, .. } => {
                        self.continued = Some(time);
                        continue;
                    }
                    Pop { note: Some(note), time, resource, .. } => Record::Note(time, resource, note),
                    pop => Record::Pop(pop),
                },
            }));
        }
    }

    fn read_line(&mut self) -> io::Result<Option<Line<'static>>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            if self.input.read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            (self.line, self.offset) = (self.line + 1, self.offset + line.len() as u64);
        }
        let damaged = |why: &str| {
            io::Error::new(io::ErrorKind::InvalidData, format!("line {} is damaged: {why}", self.line))
        };
        let record = match serde_json::from_slice(&line) {
            Ok(record) => record,
            Err(_) if !line.ends_with(b"\n") => {
                self.cut_off = true;
                return Ok(None);
            }
            // The parser's own message can quote the line.
            Err(error) => return Err(damaged(&format!("no valid record at column {}", error.column()))),
        };
        match &record {
            Line::Run(resources) => self.resources = resources.len(),
            Line::Pop(pop) if pop.resource >= self.resources => {
                return Err(damaged("its resource is not among those of the run"));
            }
            Line::Pop(pop) if pop.deltas.iter().any(|delta| !DELTA_TYPES.contains(&&*delta.kind)) => {
                return Err(damaged("a delta has an unknown type"));
            }
            Line::Pop(_) => {}
        }
        Ok(Some(record))
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed.is_some() {
            return None;
        }
        let is_of_that_run = |next: &io::Result<Option<Record>>| match next {
            Ok(record) => !matches!(record, None | Some(Record::Run(_))),
            Err(error) => error.kind() == io::ErrorKind::InvalidData,
        };
        let (mut next, is_skipping) = (self.read(), std::mem::take(&mut self.is_skipping));
        while is_skipping && is_of_that_run(&next) {
            next = self.read();
        }
        self.failed = next.as_ref().err().map(io::Error::kind);
        next.map_err(|error| Error::new(&self.path, error)).transpose()
    }
}

/// Appends to a recording. Nothing is buffered; dropping it releases the file for the next writer.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
}

impl Writer {
    /// Creates a recording with mode 0600, or continues one after its last whole record.
    ///
    /// A file that is no recording, is of a newer version or has another writer is refused and left as it is.
    pub fn append(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = open_at_end(path).map_err(|error| Error::new(path, error))?;
        Ok(Self { path: path.to_owned(), file })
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
        };
        lines
            .iter()
            .try_for_each(|line| write_line(&mut self.file, line))
            .map_err(|error| Error::new(&self.path, error))
    }
}

fn write_line(file: &mut File, value: &impl serde::Serialize) -> io::Result<()> {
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
    file.write_all(&line)
}

fn check_header(input: &mut impl BufRead) -> io::Result<()> {
    let mut line = Vec::new();
    input.take(4096).read_until(b'\n', &mut line)?;
    match serde_json::from_slice::<Header>(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line)) {
        Ok(header) if header.format == FORMAT && header.version == VERSION => Ok(()),
        Ok(Header { format, version }) if format == FORMAT && version > VERSION => Err(io::Error::other(
            format!("it has format version {version}, newer than the {VERSION} that this program reads"),
        )),
        _ if is_cut_header(&line) => Err(io::Error::other("it is cut off before its first record")),
        _ => Err(io::Error::other("not a file written by `kubectl deltas watch --record`")),
    }
}

/// Whether it is all that a failed write has left.
fn is_cut_header(content: &[u8]) -> bool {
    let header =
        serde_json::to_vec(&Header { format: FORMAT.to_owned(), version: VERSION }).unwrap_or_default();
    content.len() < header.len() && header.starts_with(content)
}

fn open_at_end(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.read(true).append(true).create(true).open(path)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("it is in use by another process"),
        TryLockError::Error(error) => error,
    })?;
    let length = file.metadata()?.len();
    let mut start = Vec::new();
    (&file).take(length.min(4096)).read_to_end(&mut start)?;
    if is_cut_header(&start) {
        if length > 0 {
            file.set_len(0)?;
        }
        write_line(&mut file, &Header { format: FORMAT.to_owned(), version: VERSION })?;
        return Ok(file);
    }
    check_header(&mut &start[..])?;
    let tail = last_line_start(&mut file, length)?;
    if tail < length {
        file.seek(SeekFrom::Start(tail))?;
        // What a reader would have accepted must stay.
        match serde_json::from_reader::<_, serde::de::IgnoredAny>(BufReader::new(&file)) {
            Err(_) if tail > 0 => file.set_len(tail)?,
            _ => file.write_all(b"\n")?,
        }
    }
    Ok(file)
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

fn last_line_start(file: &mut File, mut end: u64) -> io::Result<u64> {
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

#[cfg(test)]
mod tests {
    use std::{fs, time::SystemTime};

    use serde_json::value::RawValue;

    use super::*;
    use crate::{Delta, Pop, Resource};

    fn record(path: &Path, keys: &[&str]) {
        let mut writer = Writer::append(path).unwrap();
        writer.write(&Record::Run(vec![Resource::new("", "v1", "ConfigMap", "configmaps", true)])).unwrap();
        for key in keys {
            let mut pop = Pop::new(SystemTime::UNIX_EPOCH, 0, key);
            pop.deltas.push(Delta::new("Added", RawValue::from_string("{\n\"a\": \"é\"}".into()).unwrap()));
            writer.write(&Record::Pop(pop)).unwrap();
        }
    }

    fn keys(path: &Path) -> Result<Vec<String>, Error> {
        let records = Reader::open(path)?.collect::<Result<Vec<_>, _>>()?;
        Ok(records
            .into_iter()
            .filter_map(|r| if let Record::Pop(pop) = r { Some(pop.key) } else { None })
            .collect())
    }

    #[test]
    fn a_last_record_cut_at_any_byte_loses_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r");
        record(&path, &["a", "b"]);
        let whole = fs::read(&path).unwrap();
        let last = whole[..whole.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
        for length in last..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            let mut expected = if length == whole.len() - 1 { vec!["a", "b"] } else { vec!["a"] };
            assert_eq!(keys(&path).unwrap(), expected);
            record(&path, &["c"]);
            expected.push("c");
            assert_eq!(keys(&path).unwrap(), expected);
        }
    }

    #[test]
    fn a_header_cut_at_any_byte_is_started_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r");
        record(&path, &["a"]);
        let whole = fs::read(&path).unwrap();
        for length in 0..=whole.iter().position(|&byte| byte == b'\n').unwrap() {
            fs::write(&path, &whole[..length]).unwrap();
            record(&path, &["b"]);
            assert_eq!(keys(&path).unwrap(), ["b"]);
        }
    }

    #[test]
    fn damage_before_the_end_is_an_error_that_names_the_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r");
        record(&path, &["a", "b"]);
        let whole = fs::read_to_string(&path).unwrap();
        for (from, to) in [("\"key\"", "key"), ("\"resource\":0", "\"resource\":1"), ("Added", "Addled")] {
            fs::write(&path, whole.replacen(from, to, 1)).unwrap();
            assert!(keys(&path).unwrap_err().to_string().contains("line 3 is damaged"));
        }
    }

    #[test]
    fn a_foreign_newer_or_busy_file_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r");
        let newer = format!("{{\"format\":\"{FORMAT}\",\"version\":2}}\n{{");
        for (content, cause) in [("my notes", "not a file written by"), (&newer, "version 2")] {
            fs::write(&path, content).unwrap();
            assert!(Writer::append(&path).unwrap_err().to_string().contains(cause));
            assert!(Reader::open(&path).unwrap_err().to_string().contains(cause));
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
        let busy = folder.path().join("busy");
        let _first = Writer::append(&busy).unwrap();
        assert!(Writer::append(&busy).unwrap_err().to_string().contains("in use"));
    }
}
