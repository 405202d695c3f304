//! Joins the files of a rotated run, so that it reads as if it had been written into one.
//!
//! At a rotation the old file gets a `stopped` note, and the new one begins the run again with a snapshot of every
//! object. All these lines are marked. Where the new file directly follows the old one they tell nothing, and are
//! left out. After damage they stay, since the snapshot has what was lost.

use std::time::SystemTime;

use crate::format::{Line, Note};
use crate::runs::Runs;

#[derive(Default)]
pub(crate) struct Seams {
    /// A rotation's `stopped` note and the `run` line after it, with their numbers. The next line decides on them.
    held: Vec<(usize, Line<'static>)>,
    stopped_at: Option<SystemTime>,
    is_in_snapshot: bool,
    is_run_damaged: bool,
}

impl Seams {
    pub(crate) fn take(&mut self, number: usize, line: Line<'static>, runs: &mut Runs) {
        let (is_marked, note, time) = match &line {
            Line::Run(_) if self.held.len() == 1 => return self.held.push((number, line)),
            Line::Run(_) => (false, None, None),
            Line::Pop(pop) => (pop.rotation, pop.note.as_ref(), Some(pop.time)),
        };
        match note {
            Some(Note::Stopped) if is_marked && !self.is_run_damaged => {
                self.release(runs);
                (self.stopped_at, self.is_in_snapshot) = (time, false);
                self.held.push((number, line));
            }
            Some(Note::Started { .. }) if is_marked && self.held.len() == 2 && self.stopped_at == time => {
                self.held.clear();
                self.is_in_snapshot = true;
            }
            _ if is_marked && self.is_in_snapshot && note != Some(&Note::Stopped) => {}
            _ => {
                self.is_run_damaged &= !matches!(note, Some(Note::Started { .. }));
                self.is_in_snapshot = false;
                self.release(runs);
                runs.take(number, line);
            }
        }
    }

    pub(crate) fn lose(&mut self, number: usize, why: &str, runs: &mut Runs) {
        self.release(runs);
        self.is_run_damaged = true;
        runs.lose(number, why);
    }

    /// No file continues the run here.
    pub(crate) fn release(&mut self, runs: &mut Runs) {
        self.held.drain(..).for_each(|(number, line)| runs.take(number, line));
    }
}
