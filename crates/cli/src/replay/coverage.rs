//! When the recorder was blind: before and between its runs, while a watch was stale, and for an object that was
//! set aside. Where a line is lost, it says no more than the other lines prove.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube_informer_recording::Note;

use crate::render::html;
use crate::text::count;

/// The types that are named in one notice.
const MOST_NAMED: usize = 5;
const MOST_NOTICES: usize = 20;
/// A first list that is no slower than this is how a recording begins, and no gap in it.
const QUICK_LIST: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Listing,
    NotRunning,
    Stale,
    SetAside,
}

/// A time in which one type or one object was not seen. It ends with `Timestamp::MAX` if no end is known.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    cause: Cause,
    /// The note of its end may be a lost line.
    is_in_doubt: bool,
    span: [Timestamp; 2],
    names: BTreeSet<String>,
}

#[derive(Default)]
struct Run {
    /// The time of its first record.
    start: Option<Timestamp>,
    has_notes: bool,
    has_stopped: bool,
    is_damaged: bool,
    /// Its wanted types.
    types: BTreeSet<String>,
    /// The types and objects that it does not see now.
    blind: BTreeMap<String, BlindSpot>,
}

struct BlindSpot {
    since: Timestamp,
    cause: Cause,
    /// When the next of its changes came. That ends it, if the note which says so is lost.
    seen: Option<Timestamp>,
}

impl BlindSpot {
    fn new(since: Timestamp, cause: Cause) -> Self {
        Self { since, cause, seen: None }
    }
}

/// Collects the blind times that touch a period.
pub(super) struct Coverage {
    period: [Timestamp; 2],
    /// Why nothing is known from before the first record.
    before_start: &'static str,
    /// The time of the first record, and the last that is known of the latest run.
    span: Option<[Timestamp; 2]>,
    run: Run,
    /// The end of the run before this one, and whether a note says so.
    last_end: Timestamp,
    last_has_stopped: bool,
    /// The wanted types of all runs. One that this run lacks has the end of the last run that had it.
    types: BTreeMap<String, Option<Timestamp>>,
    gaps: Vec<Gap>,
    pauses: Vec<(String, [Timestamp; 2])>,
}

impl Coverage {
    pub(super) fn of(period: [Timestamp; 2], lacks_first_segment: bool) -> Self {
        let before_start = if lacks_first_segment {
            "earlier segments are no longer kept"
        } else {
            "the watch was not running yet"
        };
        let (span, run, last_has_stopped, types, gaps, pauses) = Default::default();
        Self {
            period,
            before_start,
            span,
            run,
            last_end: Timestamp::MIN,
            last_has_stopped,
            types,
            gaps,
            pauses,
        }
    }

    fn touches(&self, [from, to]: [Timestamp; 2]) -> bool {
        from < to && from <= self.period[1] && self.period[0] < to
    }

    pub(super) fn end(&self) -> Option<Timestamp> {
        self.span.map(|[_, end]| end)
    }

    pub(super) fn start_run(&mut self) {
        self.end_run(self.end().unwrap_or(Timestamp::MAX));
        let last = std::mem::take(&mut self.run);
        if last.start.is_some() {
            self.last_has_stopped = last.has_stopped;
        }
    }

    fn end_run(&mut self, end: Timestamp) {
        for (name, blind) in std::mem::take(&mut self.run.blind) {
            self.close_without_note(name, blind, end);
        }
    }

    fn close_without_note(&mut self, name: String, blind: BlindSpot, end: Timestamp) {
        match blind.seen.filter(|_| self.run.is_damaged) {
            Some(seen) => self.add_closed(name, &blind, seen),
            None => self.add(blind.cause, self.run.is_damaged, [blind.since, end], name),
        }
    }

    pub(super) fn damage(&mut self) {
        self.run.is_damaged = true;
    }

    /// For each record that has a time.
    pub(super) fn pass(&mut self, time: Timestamp) {
        let [first, end] = self.span.unwrap_or([time; 2]);
        if self.run.start.is_none() {
            (self.run.start, self.last_end) = (Some(time), end);
            if self.touches([end, time]) {
                let about = if self.last_has_stopped { "" } else { "some time after " };
                let words = format!("the watch was not running from {about}{end:.3} to {time:.3}");
                self.pauses.push((words, [end, time]));
            }
            self.types.values_mut().for_each(|last_end| _ = last_end.get_or_insert(end));
        }
        self.span = Some([first, end.max(time)]);
    }

    /// The wanted types of the run so far. In a run with notes, one is blind until its first list.
    pub(super) fn expect<'a>(&mut self, types: impl Iterator<Item = &'a String>, time: Timestamp) {
        let first = self.span.map_or(time, |[first, _]| first);
        for name in types {
            if !self.run.types.insert(name.clone()) {
                continue;
            }
            // One that comes in the middle of a run is a new kind.
            let unwatched = self.types.insert(name.clone(), None).unwrap_or(Some(first));
            if let Some(since) = unwatched.filter(|it| self.run.start == Some(time) && *it < self.last_end) {
                self.add(Cause::NotRunning, false, [since, time], name.clone());
            }
            if self.run.has_notes {
                self.run.blind.insert(name.clone(), BlindSpot::new(time, Cause::Listing));
            }
        }
    }

    pub(super) fn note(&mut self, time: Timestamp, wanted_type: Option<&String>, note: &Note) {
        match (note, wanted_type) {
            (Note::Started { .. }, _) => self.run.has_notes = true,
            (Note::Stopped, _) => {
                // What came later was still in the queue.
                self.span = self.span.map(|[first, _]| [first, time]);
                self.run.has_stopped = true;
            }
            (Note::Stale, Some(name)) => {
                if let Some(earlier) = self.run.blind.remove(name) {
                    self.close_without_note(name.clone(), earlier, time);
                }
                self.run.blind.insert(name.clone(), BlindSpot::new(time, Cause::Stale));
            }
            (Note::SetAside { key }, Some(name)) => {
                self.run
                    .blind
                    .entry(format!("{name} {key}"))
                    .or_insert(BlindSpot::new(time, Cause::SetAside));
            }
            (Note::Listed | Note::Live, Some(name)) => self.close(name, time),
            _ => {}
        }
    }

    /// For each change that has come from the server.
    pub(super) fn see(&mut self, (name, key): &(String, String), time: Timestamp) {
        if self.run.blind.is_empty() {
            return;
        }
        if let Some(blind) = self.run.blind.get_mut(name).filter(|it| it.since <= time) {
            blind.seen.get_or_insert(time);
        }
        let object = format!("{name} {key}");
        if self.run.blind.get(&object).is_some_and(|it| it.since <= time) {
            self.close(&object, time);
        }
    }

    fn close(&mut self, name: &str, time: Timestamp) {
        if let Some(blind) = self.run.blind.remove(name) {
            self.add_closed(name.to_owned(), &blind, time);
        }
    }

    fn add_closed(&mut self, name: String, &BlindSpot { since, cause, .. }: &BlindSpot, end: Timestamp) {
        let is_asked_for = self.period[0] >= since || self.period[1] < end;
        if cause != Cause::Listing || is_asked_for || since.duration_until(end) > QUICK_LIST {
            self.add(cause, false, [since, end], name);
        }
    }

    fn add(&mut self, cause: Cause, is_in_doubt: bool, span: [Timestamp; 2], name: String) {
        if self.touches(span) {
            self.gaps.push(Gap { cause, is_in_doubt, span, names: BTreeSet::from([name]) });
        }
    }

    /// A recorder that still has the file has seen the time since its last record too. Gives the words for that.
    pub(super) fn extend_to_now(&mut self, has_a_writer: impl FnOnce() -> bool) -> Option<String> {
        let Run { has_notes: true, has_stopped: false, is_damaged: false, .. } = self.run else {
            return None;
        };
        let end = self.end().filter(|end| self.asked().any(|time| time > *end) && has_a_writer())?;
        self.pass(Timestamp::now());
        Some(format!("the watch is still running, and has recorded nothing since {end:.3}"))
    }

    /// The ends of the period that were given.
    fn asked(&self) -> impl Iterator<Item = Timestamp> {
        self.period.into_iter().filter(|it| *it != Timestamp::MIN && *it != Timestamp::MAX)
    }

    /// `is_whole` says that the file was read to its end.
    pub(super) fn notices(&mut self, is_whole: bool) -> Vec<String> {
        let Some([first, end]) = self.span else {
            return Vec::from_iter(is_whole.then(|| "the recording holds nothing".to_owned()));
        };
        self.end_run(if self.run.has_stopped { end } else { Timestamp::MAX });
        for (name, since) in std::mem::take(&mut self.types) {
            since
                .into_iter()
                .for_each(|since| self.add(Cause::NotRunning, false, [since, end], name.clone()));
        }
        let before = self
            .asked()
            .any(|time| time < first)
            .then(|| format!("{}: the recording begins at {first:.3}", self.before_start));
        let after = (is_whole && self.asked().any(|time| time > end)).then(|| match self.run {
            Run { has_stopped: true, .. } => {
                format!("the watch was not running any more: the recording ends at {end:.3}")
            }
            Run { has_notes: true, is_damaged: false, .. } => {
                format!("nothing is recorded after {end:.3}: the watch has been idle since, was killed, or could not write")
            }
            _ => format!("nothing can be read after {end:.3}"),
        });

        let mut pauses: Vec<String> = self.pauses.iter().map(|(words, _)| words.clone()).collect();
        let mut gaps: Vec<String> = merge(self.gaps.clone()).iter().map(Gap::words).collect();
        shorten(&mut pauses, "pause");
        shorten(&mut gaps, "gap");
        before.into_iter().chain(pauses).chain(gaps).chain(after).collect()
    }

    /// Once the notices have been given.
    pub(super) fn for_page(&self, is_whole: bool) -> html::Coverage {
        let pauses = self.pauses.iter().map(|(_, span)| (None, *span));
        let gaps =
            self.gaps.iter().flat_map(|gap| gap.names.iter().map(|name| (Some(name.clone()), gap.span)));
        html::Coverage { span: self.span, blind: pauses.chain(gaps).collect(), is_whole }
    }
}

fn shorten(notices: &mut Vec<String>, noun: &str) {
    if notices.len() > MOST_NOTICES {
        let more = count(notices.drain(MOST_NOTICES..).count() as u64, &format!("more such {noun}"));
        notices.push(format!("and {more}; --since and --until show them"));
    }
}

/// Gaps of one cause that overlap make one.
fn merge(mut gaps: Vec<Gap>) -> Vec<Gap> {
    gaps.sort_unstable();
    gaps.dedup_by(|later, first| {
        let overlaps = (later.cause, later.is_in_doubt) == (first.cause, first.is_in_doubt)
            && later.span[0] <= first.span[1];
        if overlaps {
            first.span[1] = first.span[1].max(later.span[1]);
            first.names.extend(std::mem::take(&mut later.names));
        }
        overlaps
    });
    gaps
}

impl Gap {
    fn words(&self) -> String {
        let mut names = Vec::from_iter(self.names.iter().take(MOST_NAMED).map(String::as_str)).join(", ");
        if self.names.len() > MOST_NAMED {
            names += &format!(" and {} more", self.names.len() - MOST_NAMED);
        }
        let cause = match self.cause {
            Cause::Listing => "not running yet",
            Cause::NotRunning => "not running",
            Cause::Stale => "stale",
            Cause::SetAside => "held up by --max-object-bytes or --max-depth",
        };
        let (was, [from, to]) = (if self.is_in_doubt { "was perhaps" } else { "was" }, self.span);
        let to = if to == Timestamp::MAX { "on".to_owned() } else { format!("to {to:.3}") };
        format!("the watch of {names} {was} {cause} from {from:.3} {to}")
    }
}
