//! Writing the file of [held Pops](crate::held).

use std::borrow::Cow;
use std::fs;
use std::io::{self, ErrorKind};

use super::Writer;
use crate::error::Error;
use crate::format::{Line, Pop};
use crate::header::Header;
use crate::held;
use crate::output::Output;
use crate::segments::{self, Segment};

impl Writer {
    /// Saves, in case of a kill, the Pops that will be written next. Each call replaces those of the last.
    ///
    /// The recording can go on if this fails.
    pub fn hold(&mut self, pops: &[&Pop]) -> Result<(), Error> {
        // What this takes away must be in the recording first.
        self.flush()?;
        let saved = if pops.is_empty() { self.remove_held() } else { self.replace_held(pops) };
        saved.map_err(|error| Error::caused_by(&held::name(&self.path), error))
    }

    fn replace_held(&mut self, pops: &[&Pop]) -> io::Result<()> {
        // A pipe has no place beside it.
        let Some(written) = self.output.written(&self.path)? else { return Ok(()) };
        let name = held::name(&self.path);
        let mut draft = Output::open(&segments::draft_name(&name))?;
        draft.file.set_len(0)?;
        draft.resume(self.is_compressed())?;
        draft.queue(&Header::new(Segment::of(&written)?))?;
        for pop in pops {
            draft.queue(&Line::Pop(Cow::Borrowed(pop)))?;
        }
        let bytes = draft.take_bytes(true)?;
        if self.keep.segment_bytes().is_some_and(|most| bytes.len() as u64 > most) {
            self.remove_held()?;
            return Err(io::Error::other("--keep has too little room for the changes that wait"));
        }
        self.make_room(bytes.len() as u64)?;
        draft.append(&bytes)?;
        self.held_length = draft.length;
        fs::rename(segments::draft_name(&name), name)
    }

    /// What a writer that was killed had held. [Write](Self::write) them before any other record, with the masks that
    /// are known by now, and then [hold](Self::hold) none. Until then they stay in their file.
    pub fn take_left_held(&mut self) -> Vec<Pop> {
        std::mem::take(&mut self.left_held)
    }

    pub(super) fn remove_held(&mut self) -> io::Result<()> {
        let name = held::name(&self.path);
        self.held_length = 0;
        for name in [segments::draft_name(&name), name].iter().filter(|it| it.is_file()) {
            match fs::remove_file(name) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
