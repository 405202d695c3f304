//! When to list again after a watch has broken, although it could be resumed.
//!
//! The server's storage may have been restored meanwhile, and have counted past our resourceVersion. The watch is then
//! accepted, and never tells of the gap. Only a list shows it.
//!
//! A server that restarts breaks the watches of all its clients at once, and some networks break them all the time. So
//! that list comes at a random time, later for a collection that is slow to list, and ever more seldom.

use std::time::{Duration, Instant};

const SOONEST: Duration = Duration::from_secs(10);
/// The lists of many clients are spread over this time, or over ten times what a list takes.
const SPREAD: Duration = Duration::from_secs(30);
/// The time between two such lists. It doubles for as long as the watch keeps breaking.
const FIRST_GAP: Duration = Duration::from_secs(300);
const LONGEST_GAP: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Doubt {
    Silence,
    Break,
}

#[derive(Default)]
pub(super) struct Recheck {
    /// Why a list is needed, and how long after the watch is back it is to come.
    wanted: Option<(Doubt, Duration)>,
    /// Set once the watch is back.
    due: Option<Instant>,
    /// When the last such list ended, and the least time until the next.
    last: Option<(Instant, Duration)>,
    list_time: Duration,
}

impl Recheck {
    /// The server may be another by the time that we reach it again. `jitter` is in `0.0..1.0`.
    pub(super) fn watch_broke(&mut self, jitter: f64) {
        self.ask_for(Doubt::Break, SOONEST + SPREAD.max(10 * self.list_time).mul_f64(jitter));
    }

    /// A watch was given up for its silence, which most likely means only that nothing has happened.
    pub(super) fn watch_was_silent(&mut self, jitter: f64) {
        self.ask_for(Doubt::Silence, LONGEST_GAP.mul_f64(0.5 + jitter / 2.0));
    }

    fn ask_for(&mut self, doubt: Doubt, delay: Duration) {
        // A second break must not draw again, or the soonest of many draws would win.
        if self.wanted.is_none_or(|(earlier, _)| earlier < doubt) {
            self.wanted = Some((doubt, delay));
        }
    }

    pub(super) fn watch_opened(&mut self, now: Instant) {
        let Some((_, delay)) = self.wanted else { return };
        let earliest = self.last.map_or(now, |(at, gap)| now.max(at + gap.max(100 * self.list_time)));
        // After a long outage the old time has passed for every client.
        let pending = self.due.filter(|due| now < *due + SOONEST);
        self.due = pending.into_iter().chain([earliest + delay]).min();
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Any list will do. `is_recheck` says whether it was made for this reason.
    pub(super) fn listed(&mut self, is_recheck: bool, took: Duration, now: Instant) {
        (self.wanted, self.due, self.list_time) = (None, None, took);
        if is_recheck {
            self.keep_a_gap(now);
        }
    }

    /// The server has not given the list. It is still wanted.
    pub(super) fn failed(&mut self, now: Instant) {
        self.due = None;
        self.keep_a_gap(now);
    }

    fn keep_a_gap(&mut self, now: Instant) {
        let recent = self.last.filter(|(at, gap)| now < *at + 2 * *gap);
        self.last = Some((now, recent.map_or(FIRST_GAP, |(_, gap)| (2 * gap).min(LONGEST_GAP))));
    }
}
