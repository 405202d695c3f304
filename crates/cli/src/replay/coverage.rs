//! When the recorder was blind: before and between its runs, and while a watch was stale.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube_informer_recording::Note;

/// The types that are named in one notice.
const MOST_NAMED: usize = 5;

/// Collects the blind times that touch a period.
pub(super) struct Coverage {
    period: [Timestamp; 2],
    /// The last that is known of the latest run. `None` before the first.
    end: Option<Timestamp>,
    is_starting: bool,
    /// The run's start, if it has notes.
    noted_start: Option<Timestamp>,
    /// The run has notes, but none of its end.
    may_be_running: bool,
    has_restart: bool,
    /// The wanted types that are not live, each with since when and why.
    blind: BTreeMap<String, (Timestamp, &'static str)>,
    known: BTreeSet<String>,
    found: Vec<(&'static str, [Timestamp; 2], String)>,
    gaps: Vec<String>,
}

impl Coverage {
    pub(super) fn of(period: [Timestamp; 2]) -> Self {
        let (blind, known, found, gaps) = Default::default();
        let (end, is_starting, noted_start, may_be_running, has_restart) = Default::default();
        Self { period, end, is_starting, noted_start, may_be_running, has_restart, blind, known, found, gaps }
    }

    fn touches(&self, [from, to]: [Timestamp; 2]) -> bool {
        from <= self.period[1] && self.period[0] < to
    }

    pub(super) fn start_run(&mut self) {
        self.close_all(self.end);
        (self.is_starting, self.noted_start, self.may_be_running) = (true, None, false);
    }

    /// For each record that has a time.
    pub(super) fn pass(&mut self, time: Timestamp) {
        if std::mem::take(&mut self.is_starting) {
            match self.end {
                None if self.period[0] < time && self.period[0] > Timestamp::MIN => {
                    self.gaps
                        .push(format!("the watch was not running yet: the recording begins at {time:.3}"));
                }
                Some(end) if self.touches([end, time]) => {
                    self.has_restart = true;
                    self.gaps.push(format!("the watch was not running from {end:.3} to {time:.3}"));
                }
                _ => {}
            }
        }
        self.end = self.end.max(Some(time));
    }

    /// The wanted types of the run so far. In a run with notes, one is blind until its first list.
    pub(super) fn expect<'a>(&mut self, types: impl Iterator<Item = &'a String>, time: Timestamp) {
        for name in types.filter(|_| self.noted_start.is_some()) {
            if self.known.insert(name.clone()) {
                self.blind.insert(name.clone(), (time, "not running yet"));
            }
        }
    }

    pub(super) fn note(&mut self, time: Timestamp, wanted_type: Option<&String>, note: &Note) {
        match (note, wanted_type) {
            (Note::Started { .. }, _) => (self.noted_start, self.may_be_running) = (Some(time), true),
            // What came later was still in the queue.
            (Note::Stopped, _) => (self.end, self.may_be_running) = (Some(time), false),
            (Note::Stale, Some(name)) => _ = self.blind.entry(name.clone()).or_insert((time, "stale")),
            (Note::Listed | Note::Live, Some(name)) => self.close(name, time),
            _ => {}
        }
    }

    fn close(&mut self, name: &str, time: Timestamp) {
        if let Some((since, why)) =
            self.blind.remove(name).filter(|(since, _)| *since < time && self.touches([*since, time]))
        {
            self.found.push((why, [since, time], name.to_owned()));
        }
    }

    fn close_all(&mut self, end: Option<Timestamp>) {
        for name in std::mem::take(&mut self.known)
            .into_iter()
            .chain(self.blind.keys().cloned())
            .collect::<Vec<String>>()
        {
            self.close(&name, end.unwrap_or(Timestamp::MAX));
        }
    }

    pub(super) fn end(&self) -> Option<Timestamp> {
        self.end
    }

    /// Blind times that overlap make one notice.
    pub(super) fn notices(mut self, tells_each_change: bool) -> Vec<String> {
        self.close_all(self.end.max(self.may_be_running.then(Timestamp::now)));
        if self.has_restart && tells_each_change {
            self.gaps.push("add --net to see what changed between two runs".to_owned());
        }
        self.found.sort_unstable();
        let mut merged: Vec<(&str, [Timestamp; 2], Vec<String>)> = Vec::new();
        for (why, [from, to], name) in self.found {
            match merged.last_mut().filter(|(same, [_, end], _)| *same == why && from <= *end) {
                Some((_, [_, end], names)) => {
                    *end = to.max(*end);
                    names.push(name);
                }
                None => merged.push((why, [from, to], vec![name])),
            }
        }
        let words = |(why, [from, to], names): (&str, [Timestamp; 2], Vec<String>)| {
            let more = if names.len() > MOST_NAMED {
                format!(" and {} more", names.len() - MOST_NAMED)
            } else {
                String::new()
            };
            format!(
                "the watch of {}{more} was {why} from {from:.3} to {to:.3}",
                names[..names.len().min(MOST_NAMED)].join(", ")
            )
        };
        let asked_end = if self.period[1] == Timestamp::MAX { self.period[0] } else { self.period[1] };
        let over = self.end.filter(|end| *end < asked_end);
        let over = over.map(|end| match self.may_be_running {
            true => {
                format!("nothing is recorded after {end:.3}: the watch has been idle since, or was killed")
            }
            false => format!("the watch was not running any more: the recording ends at {end:.3}"),
        });
        self.gaps.into_iter().chain(merged.into_iter().map(words)).chain(over).collect()
    }
}
