//! Pops that a writer holds back, since they may yet need more masks. They lie in a file beside the recording.
//!
//! That file counts only once its writer is gone: it is then the end of the recording, and the next writer takes it
//! over. It is replaced some time after its first Pops are recorded, so those are told apart by their times.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::Pop;
use crate::part::Part;
use crate::segments::{self, Segment};

pub(crate) fn name(path: &Path) -> PathBuf {
    segments::resolved(path).with_added_extension("deltas-held")
}

/// Those that `newest`, the last file of the recording at `path`, lacks.
pub(crate) fn unrecorded(path: &Path, newest: &Arc<Part>) -> io::Result<Vec<Pop>> {
    let name = name(path);
    if !name.is_file() {
        return Ok(Vec::new());
    }
    let file =
        Part::open(&name).map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", name.display())))?;
    let (own, recordings) = (Segment::of(&file)?, Segment::of(newest)?);
    if own.map(|it| it.began) != recordings.map(|it| it.began) {
        return Ok(Vec::new());
    }
    let is_after_snapshot = own.map(|it| it.number) == recordings.map(|it| it.number);
    let mut pops = Vec::from_iter(file.pops_from(0)?);
    if let Some(last) = newest.last_where(|pop| pop.note.is_none())? {
        let is_last = |pop: &Pop| (pop.time, pop.resource, &pop.key) == (last.time, last.resource, &last.key);
        let recorded = match pops.iter().position(is_last) {
            _ if last.rotation && is_after_snapshot => 0,
            // A snapshot has the time of the first Pop that comes after it.
            Some(position) if !last.rotation => position + 1,
            _ => pops.iter().take_while(|pop| pop.time < last.time).count(),
        };
        pops.drain(..recorded);
    }
    Ok(pops)
}
