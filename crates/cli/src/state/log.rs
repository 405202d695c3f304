//! The state file's bytes: a header, then records that are only ever appended.
//!
//! The header says how much of the file is known to be on disk. A bad record before that point is damage,
//! which costs that record. One after it is an append that a crash cut short.

use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    io::{BufReader, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::stderr::say;

const NAME: &str = "kubectl-deltas-state ";
const FIRST_LINE: &[u8] = b"kubectl-deltas-state 1\n";
const HEADER: u64 = FIRST_LINE.len() as u64 + 16;
/// A record's length and checksum.
const FRAME: u64 = 12;

/// Where a record's content lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    offset: u64,
    pub(super) length: u32,
}

/// An open and locked state file.
pub(super) struct Log {
    file: File,
    /// The end of the last good record.
    length: u64,
    /// Appended, but not written yet.
    buffer: Vec<u8>,
    has_torn_tail: bool,
    is_private: bool,
    /// The offset of each place that the scan had to leave out.
    pub(super) damage: Vec<u64>,
}

impl Log {
    /// Opens and locks the file, without changing it. `None` if there is none.
    pub(super) fn lock(path: &Path, to_write: bool) -> Result<Option<Self>> {
        loop {
            match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                found => ensure!(found?.is_file(), "it is not a regular file"),
            }
            let log = Self::locked(OpenOptions::new().read(true).write(to_write).open(path)?)?;
            // Its owner may have put a compacted file in its place between our open and our lock.
            if log.file.metadata()?.ino() == fs::metadata(path)?.ino() {
                return Ok(Some(log));
            }
        }
    }

    fn locked(file: File) -> Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self {
                file,
                length: HEADER,
                buffer: Vec::new(),
                has_torn_tail: false,
                is_private: false,
                damage: Vec::new(),
            }),
            Err(TryLockError::WouldBlock) => bail!("it is in use by another process"),
            Err(TryLockError::Error(error)) => Err(error).context("it cannot be locked"),
        }
    }

    pub(super) fn is_empty_file(&self) -> Result<bool> {
        Ok(self.file.metadata()?.len() == 0)
    }

    /// Checks the whole file, and gives each good record to `take`.
    pub(super) fn scan(&mut self, mut take: impl FnMut(Place, &[u8]) -> Result<()>) -> Result<()> {
        let size = self.file.metadata()?.len();
        let mut input = BufReader::new(&self.file);
        input.seek(SeekFrom::Start(0))?;
        let mut record = Vec::new();
        input.by_ref().take(HEADER).read_to_end(&mut record)?;
        let durable = read_header(&record)?.unwrap_or_else(|| {
            self.damage.push(0);
            size
        });
        ensure!(size >= durable, "it is corrupt: it is cut off at {size} of {durable} bytes");
        while self.length + FRAME <= size {
            let (mut length, mut checksum) = ([0; 4], [0; 8]);
            input.read_exact(&mut length)?;
            input.read_exact(&mut checksum)?;
            let place = Place { offset: self.length + FRAME, length: u32::from_le_bytes(length) };
            record.clear();
            input.by_ref().take(place.length.into()).read_to_end(&mut record)?;
            if record.len() != place.length as usize
                || xxh3_64_with_seed(&record, place.offset) != u64::from_le_bytes(checksum)
            {
                ensure!(self.length > HEADER, "it is corrupt: its scope is damaged");
                if self.length >= durable {
                    break;
                }
                self.damage.push(self.length);
                self.length = self.next_record(self.length + 1, durable)?;
                input.seek(SeekFrom::Start(self.length))?;
                continue;
            }
            take(place, &record).with_context(|| format!("it is corrupt at byte {}", self.length))?;
            self.length = place.offset + u64::from(place.length);
        }
        ensure!(self.length >= durable, "it is corrupt: wrong checksum at byte {}", self.length);
        self.has_torn_tail = self.length < size;
        Ok(())
    }

    /// Where the first good record from `start` on begins, or `end`.
    fn next_record(&self, start: u64, end: u64) -> Result<u64> {
        let mut head = [0; FRAME as usize + 5];
        for at in start..end.saturating_sub(head.len() as u64) {
            self.file.read_exact_at(&mut head, at)?;
            // Its content begins with a letter and a small number, which spares most places the checksum.
            let [a, b, c, d, .., b'A'..=b'Z', _, _, 0, 0] = head else { continue };
            let place = Place { offset: at + FRAME, length: u32::from_le_bytes([a, b, c, d]) };
            if place.offset + u64::from(place.length) <= end && self.read(place).is_ok() {
                return Ok(at);
            }
        }
        Ok(end)
    }

    /// Writes a new file with `fill` and puts it at `path` in one step. `replace` says that we hold the
    /// lock on the file that is there.
    pub(super) fn write_new<T>(
        path: &Path,
        replace: bool,
        fill: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        // A fixed name, so that crashes leave at most one behind. Its lock settles a race to create the state.
        let mut name = PathBuf::from(path).into_os_string();
        name.push(".deltas-new");
        let temporary = PathBuf::from(name);
        if let Some(_left_over) = Self::lock(&temporary, true)? {
            fs::remove_file(&temporary)?;
        }
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&temporary)?;
        let mut log = Self::locked(file)?;
        let written = fill(&mut log).and_then(|filled| {
            log.commit()?;
            log.file.sync_all()?;
            ensure!(replace || !path.exists(), "it is in use by another process");
            fs::rename(&temporary, path)?;
            Ok(filled)
        });
        let filled = written.inspect_err(|_| _ = fs::remove_file(&temporary))?;
        // Not every file system can sync a folder.
        let _ = path.parent().map(|folder| File::open(folder).and_then(|folder| folder.sync_all()));
        Ok((log, filled))
    }

    pub(super) fn len(&self) -> u64 {
        self.length + self.buffer.len() as u64
    }

    pub(super) fn append(&mut self, record: &[u8]) -> Result<Place> {
        let place = Place { offset: self.len() + FRAME, length: record.len().try_into()? };
        self.buffer.extend(place.length.to_le_bytes());
        self.buffer.extend(xxh3_64_with_seed(record, place.offset).to_le_bytes());
        self.buffer.extend(record);
        if self.buffer.len() > 1 << 20 {
            self.flush()?;
        }
        Ok(place)
    }

    /// After this, what was appended survives the process.
    pub(super) fn flush(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_private, true) && self.file.metadata()?.mode() & 0o077 != 0 {
            // It holds no Secret's values, so a file that another user owns and shares is still used.
            match self.file.set_permissions(Permissions::from_mode(0o600)) {
                Ok(()) => say("the state file was open to other users, and now has mode 0600"),
                Err(error) => say(format!("cannot set the state file's mode to 0600: {error}")),
            }
        }
        if std::mem::take(&mut self.has_torn_tail) {
            self.file.set_len(self.length)?;
        }
        let buffer = std::mem::take(&mut self.buffer);
        self.file.write_all_at(&buffer, self.length).inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += buffer.len() as u64;
        Ok(())
    }

    /// After this, it survives the machine.
    pub(super) fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.file.sync_data()?;
        let mut header = [FIRST_LINE, &self.length.to_le_bytes()].concat();
        header.extend(xxh3_64(&header).to_le_bytes());
        Ok(self.file.write_all_at(&header, 0)?)
    }

    /// Reads a record that has been flushed.
    pub(super) fn read(&self, place: Place) -> Result<Vec<u8>> {
        let mut record = vec![0; 8 + place.length as usize];
        self.file.read_exact_at(&mut record, place.offset - 8)?;
        let content = record.split_off(8);
        // Compaction would otherwise give damaged bytes a good checksum.
        ensure!(
            record == xxh3_64_with_seed(&content, place.offset).to_le_bytes(),
            "it was changed while in use"
        );
        Ok(content)
    }
}

/// The length that is known to be on disk. `None` if the header is damaged, and still shows what the file is.
fn read_header(header: &[u8]) -> Result<Option<u64>> {
    let first_line = String::from_utf8_lossy(header.split(|&byte| byte == b'\n').next().unwrap_or_default());
    if let Some(version @ 2..) = first_line.strip_prefix(NAME).and_then(|version| version.parse::<u64>().ok())
    {
        bail!("it has format version {version}, newer than the 1 that this program reads");
    }
    let Some(([length, checksum], [])) = header.get(FIRST_LINE.len()..).map(<[u8]>::as_chunks::<8>) else {
        bail!("it is corrupt, or not a file written by `kubectl deltas watch --state`");
    };
    match (header.starts_with(FIRST_LINE), xxh3_64(&[FIRST_LINE, length].concat()).to_le_bytes() == *checksum)
    {
        (true, true) => Ok(Some(u64::from_le_bytes(*length))),
        (true, false) | (false, true) => Ok(None),
        (false, false) => bail!("it is corrupt, or not a file written by `kubectl deltas watch --state`"),
    }
}
