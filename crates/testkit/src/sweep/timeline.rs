//! What happened in a run, in few enough lines for a report.

use std::fmt;
use std::time::Duration;

/// Of a longer step, this many lines are shown from each end.
const ENDS: usize = 10;
/// How far back a line is looked for that this one repeats.
const LOOP: usize = 8;

#[derive(Default)]
pub(super) struct Timeline(Vec<Section>);

struct Section {
    title: String,
    began: Duration,
    /// What the user's code wrote.
    deeds: Vec<String>,
    lines: Vec<Line>,
}

struct Line {
    at: Duration,
    text: String,
    times: usize,
    routine: bool,
}

impl Timeline {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn begin(&mut self, title: String, now: Duration) {
        self.0.push(Section { title, began: now, deeds: Vec::new(), lines: Vec::new() });
    }

    pub(super) fn user_did(&mut self, deed: String) {
        if let Some(section) = self.0.last_mut() {
            section.deeds.push(deed);
        }
    }

    pub(super) fn tell(&mut self, now: Duration, text: String) {
        self.add(now, text, false);
    }

    /// Something that changed nothing. Until something does, it is counted and not told again.
    pub(super) fn mention(&mut self, now: Duration, text: String) {
        self.add(now, text, true);
    }

    fn add(&mut self, now: Duration, text: String, routine: bool) {
        let Some(Section { began, lines, .. }) = self.0.last_mut() else { return };
        let reach =
            if routine { lines.iter().rev().take(LOOP).take_while(|line| line.routine).count() } else { 1 };
        match lines.iter_mut().rev().take(reach).find(|line| line.text == text) {
            Some(line) => line.times += 1,
            None => lines.push(Line { at: now.saturating_sub(*began), text, times: 1, routine }),
        }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Section { title, deeds, lines, .. }) in self.0.iter().enumerate() {
            write!(f, "{}  {title}", if index == 0 { "" } else { "\n" })?;
            match deeds.len() {
                0 => {}
                1..=4 => write!(f, ": {}", deeds.join(", "))?,
                count => write!(f, ": {} and {} more", deeds[..3].join(", "), count - 3)?,
            }
            let skipped = ENDS..lines.len().saturating_sub(ENDS);
            for (index, Line { at, text, times, .. }) in lines.iter().enumerate() {
                if !skipped.contains(&index) {
                    write!(f, "\n    {:6.2} s  {text}", at.as_secs_f64())?;
                    if *times > 1 {
                        write!(f, ", {times} times")?;
                    }
                } else if index == ENDS {
                    write!(f, "\n              ({} more)", skipped.len())?;
                }
            }
        }
        Ok(())
    }
}
