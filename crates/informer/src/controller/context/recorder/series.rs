//! Decides which Events to write about one object, and when. It has no clock and no I/O.
//!
//! Each occurrence joins a *series*, which lives until it has not occurred for ten minutes:
//!
//! - Equal occurrences are one Event, whose count is patched.
//! - The tenth different note of one reason, and all later ones, are combined. The server lets nobody change a note, so
//!   each write of that series is a new Event, with the latest note and the count since the last write.
//! - Past 25 series of one type, those of new reasons are combined with each other too.
//!
//! A series is written at once at first, and then ever more seldom, down to every five minutes. What occurs meanwhile
//! is counted and written later. So a flood costs few writes, and its last note still arrives.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;

use super::request::{LONGEST_NOTE, LONGEST_REASON};
use crate::controller::context::text::cut;

const MEMORY: Duration = Duration::from_secs(600);
const NOTES_OF_ONE_REASON: usize = 9;
const SERIES_OF_ONE_TYPE: usize = 25;
/// How many writes of equal occurrences follow each other without a pause.
const PROMPT_WRITES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// By then a write that nobody has reported on is over: it was given up, or its caller was cancelled.
const UNREPORTED: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::controller::context) enum Type {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller::context) struct Occurrence {
    pub(super) type_: Type,
    pub(super) reason: String,
    pub(super) note: String,
    pub(super) action: String,
    pub(super) related: Option<Box<ObjectReference>>,
    /// In microseconds since 1970. No two of a namespace have the same.
    pub(super) time: i64,
}

impl Occurrence {
    /// Its writer gives it a time.
    pub(in crate::controller::context) fn new(type_: Type, reason: &str, note: &str) -> Self {
        let (reason, note) = (cut(reason, LONGEST_REASON), cut(note, LONGEST_NOTE));
        Self { type_, reason, note, action: "Reconcile".to_owned(), related: None, time: 0 }
    }

    #[cfg(feature = "kube-runtime")]
    pub(in crate::controller::context) fn with(self, action: &str, related: Option<ObjectReference>) -> Self {
        // Each new version of it would begin another series.
        let related = related.map(|related| Box::new(ObjectReference { resource_version: None, ..related }));
        let action = if action.is_empty() { self.action } else { cut(action, LONGEST_REASON) };
        Self { action, related, ..self }
    }

    fn says_the_same(&self, other: &Self) -> bool {
        (&self.note, &self.action, &self.related) == (&other.note, &other.action, &other.related)
    }
}

/// What the server is to have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    /// The time of the series' first occurrence.
    series: i64,
    /// Its time names the Event, so that a write which is sent again makes no second one.
    pub(super) event: Occurrence,
    pub(super) count: i32,
    pub(super) last_time: i64,
    pub(super) is_combined: bool,
    /// Whether the Event has been made before.
    pub(super) exists: bool,
}

/// Which occurrences a series takes, among those of its type.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Equal,
    SameReason,
    Any,
}

struct Series {
    takes: Takes,
    first_time: i64,
    latest: Occurrence,
    /// The occurrences that the server has, and those that it lacks.
    written: i32,
    unwritten: i32,
    /// A write that may or may not have been done. It is sent again as it was.
    unconfirmed: Option<Box<Write>>,
    writes: u32,
    not_before: Instant,
    expires: Instant,
}

impl Series {
    fn pause(&self) -> Duration {
        let prompt = if self.takes == Takes::Equal { PROMPT_WRITES } else { 1 };
        let Some(slowings) = self.writes.checked_sub(prompt) else { return Duration::ZERO };
        Duration::from_secs(4_u64.saturating_pow(slowings)).min(LONGEST_PAUSE)
    }

    fn begin_write(&mut self, now: Instant) -> Write {
        self.not_before = now + UNREPORTED;
        let mut write = Write {
            series: self.first_time,
            event: self.latest.clone(),
            count: self.unwritten,
            last_time: self.latest.time,
            is_combined: self.takes != Takes::Equal && self.unwritten > 1,
            exists: false,
        };
        if self.takes == Takes::Equal {
            write.event.time = self.first_time;
            (write.count, write.exists) = (self.written.saturating_add(self.unwritten), self.written > 0);
        }
        Write::clone(self.unconfirmed.get_or_insert(write.into()))
    }
}

/// The living series about one object.
#[derive(Default)]
pub(super) struct History(Vec<Series>);

impl History {
    /// Counts an occurrence, and gives the write for it if that is due at once.
    pub(super) fn add(&mut self, occurrence: Occurrence, now: Instant) -> Option<Write> {
        self.forget_old(now);
        let position = self.series_for(&occurrence).unwrap_or_else(|takes| {
            // Most objects have one or two, and there is a history for each.
            self.0.reserve_exact(1);
            self.0.push(Series {
                takes,
                first_time: occurrence.time,
                latest: occurrence.clone(),
                written: 0,
                unwritten: 0,
                unconfirmed: None,
                writes: 0,
                not_before: now,
                expires: now,
            });
            self.0.len() - 1
        });
        let series = &mut self.0[position];
        (series.latest, series.expires) = (occurrence, now + MEMORY);
        series.unwritten = series.unwritten.saturating_add(1);
        (series.not_before <= now).then(|| series.begin_write(now))
    }

    /// The position of the series that takes it, or else the kind of series to begin.
    fn series_for(&self, new: &Occurrence) -> Result<usize, Takes> {
        let of_type = || self.0.iter().enumerate().filter(|(_, series)| series.latest.type_ == new.type_);
        let of_reason = || {
            of_type().filter(|(_, series)| series.takes != Takes::Any && series.latest.reason == new.reason)
        };
        let equal =
            of_reason().find(|(_, series)| series.takes == Takes::Equal && series.latest.says_the_same(new));
        let similar = of_reason().find(|(_, series)| series.takes == Takes::SameReason);
        if let Some((position, _)) = equal.or(similar) {
            Ok(position)
        } else if of_type().count() >= SERIES_OF_ONE_TYPE {
            of_type()
                .find(|(_, series)| series.takes == Takes::Any)
                .map(|(position, _)| position)
                .ok_or(Takes::Any)
        } else if of_reason().count() >= NOTES_OF_ONE_REASON {
            Err(Takes::SameReason)
        } else {
            Err(Takes::Equal)
        }
    }

    /// Begins a write that is due by `horizon`, if there is one.
    pub(super) fn due(&mut self, horizon: Instant, now: Instant) -> Option<Write> {
        self.forget_old(now);
        let due = self.0.iter_mut().filter(|series| series.unwritten > 0 && series.not_before <= horizon);
        due.min_by_key(|series| series.not_before).map(|series| series.begin_write(now))
    }

    /// The server has answered for good: it has the write, or will never take it.
    pub(super) fn done(&mut self, write: &Write, now: Instant) {
        let Some(series) = self.awaiting(write) else { return };
        let newly_written =
            if series.takes == Takes::Equal { write.count - series.written } else { write.count };
        series.written = series.written.saturating_add(newly_written);
        series.unwritten -= newly_written;
        (series.unconfirmed, series.writes) = (None, series.writes.saturating_add(1));
        series.not_before = now + series.pause();
    }

    /// The write has failed or was not sent, and is due again.
    pub(super) fn put_back(&mut self, write: &Write, now: Instant) {
        self.awaiting(write).into_iter().for_each(|series| series.not_before = now);
    }

    fn awaiting(&mut self, write: &Write) -> Option<&mut Series> {
        self.0.iter_mut().find(|series| series.unconfirmed.as_deref() == Some(write))
    }

    fn forget_old(&mut self, now: Instant) {
        self.0.retain(|series| now < series.expires);
    }

    /// When something is next to be written or forgotten. `None` if nothing is left.
    pub(super) fn next_time(&self) -> Option<Instant> {
        let next = |series: &Series| match series.unwritten {
            0 => series.expires,
            _ => series.not_before.min(series.expires),
        };
        self.0.iter().map(next).min()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A history with a clock, and a server that takes every write.
    struct Run {
        history: History,
        now: Instant,
        occurrences: i64,
        writes: usize,
        events: BTreeMap<i64, Write>,
    }

    impl Run {
        fn new() -> Self {
            Self {
                history: History::default(),
                now: Instant::now(),
                occurrences: 0,
                writes: 0,
                events: BTreeMap::new(),
            }
        }

        fn occur(&mut self, type_: Type, reason: &str, note: &str) -> Option<Write> {
            self.occurrences += 1;
            let occurrence = Occurrence { time: self.occurrences, ..Occurrence::new(type_, reason, note) };
            self.history.add(occurrence, self.now)
        }

        fn store(&mut self, write: Write) {
            assert_eq!(write.exists, self.events.contains_key(&write.event.time));
            self.history.done(&write, self.now);
            self.events.insert(write.event.time, write);
            self.writes += 1;
        }

        /// Says whether it was written at once.
        fn publish(&mut self, type_: Type, reason: &str, note: &str) -> bool {
            self.occur(type_, reason, note).map(|write| self.store(write)).is_some()
        }

        fn wait(&mut self, time: Duration) {
            let end = self.now + time;
            while let Some(next) = self.history.next_time().filter(|next| *next <= end) {
                self.now = self.now.max(next);
                self.history.due(self.now, self.now).into_iter().for_each(|write| self.store(write));
            }
            self.now = end;
        }

        /// Once all is quiet, every occurrence is counted on the server, and nothing is left in memory.
        fn finish(&mut self) {
            self.wait(MEMORY);
            assert_eq!(
                self.events.values().map(|event| i64::from(event.count)).sum::<i64>(),
                self.occurrences
            );
            assert_eq!(self.history.next_time(), None);
        }
    }

    #[test]
    fn a_repeat_each_second_for_an_hour_is_one_event_and_few_writes() {
        let mut run = Run::new();
        for _ in 0..3600 {
            run.publish(Type::Normal, "Seen", "the same");
            run.wait(Duration::from_secs(1));
        }
        run.finish();
        assert_eq!((run.events.len(), run.writes), (1, 21));
    }

    #[test]
    fn a_new_note_each_second_for_an_hour_ends_with_the_last_note() {
        let mut run = Run::new();
        for number in 0..3600 {
            run.publish(Type::Warning, "Failed", &format!("request {number}"));
            run.wait(Duration::from_secs(1));
        }
        run.finish();
        let last = run.events.values().last().unwrap();
        assert_eq!((run.events.len(), &*last.event.note, last.is_combined), (26, "request 3599", true));
    }

    #[test]
    fn a_flood_delays_no_other_reason_and_a_flood_of_reasons_no_other_type() {
        let mut run = Run::new();
        (0..400).for_each(|number| _ = run.publish(Type::Normal, "Polled", &number.to_string()));
        assert!(run.publish(Type::Normal, "Deployed", "at last"));
        (0..400).for_each(|number| _ = run.publish(Type::Normal, &format!("Step{number}"), ""));
        assert!(run.publish(Type::Warning, "Failed", "look here"));
        run.finish();
        assert_eq!(run.events.len(), 29);
        assert!(run.events.values().any(|write| write.event.reason == "Step399"));
    }

    #[test]
    fn a_write_that_fails_or_is_never_reported_is_sent_again_under_its_name() {
        let mut run = Run::new();
        let first = run.occur(Type::Normal, "Seen", "").unwrap();
        assert_eq!(run.occur(Type::Normal, "Seen", ""), None);
        run.history.put_back(&first, run.now);
        assert_eq!(run.history.due(run.now, run.now), Some(first.clone()));
        run.finish();
        run.history.done(&first, run.now);
        assert_eq!(Vec::from_iter(run.events.into_keys()), [first.event.time]);
    }
}
