//! Folds the repeats of a replay's `-o brief`: of the changes of a loop, or of an Event that only happens again,
//! the last one stands for all.
//!
//! While a repeat may still get a successor, the lines behind it wait, so that the order is kept.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

/// In recorded time. A repeat that comes later than this begins a new line.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(1);

struct Line {
    time: Timestamp,
    text: String,
    /// The series that it repeats.
    series: Option<u64>,
    /// How many lines it has replaced.
    folded: u64,
}

#[derive(Default)]
pub(super) struct Folder {
    /// By their number in the order of arrival.
    waiting: BTreeMap<u64, Line>,
    arrived: u64,
    /// The number of each series' waiting line.
    latest: HashMap<u64, u64>,
}

impl Folder {
    /// Gives the text that need not wait any longer.
    pub(super) fn add(&mut self, time: Timestamp, text: String, series: Option<u64>) -> String {
        let mut ready = self.release(time);
        self.arrived += 1;
        let earlier = series.and_then(|series| self.latest.insert(series, self.arrived));
        let folded = earlier.and_then(|number| self.waiting.remove(&number)).map_or(0, |it| it.folded + 1);
        self.waiting.insert(self.arrived, Line { time, text, series, folded });
        ready += &self.release(time);
        ready
    }

    /// Gives the text that need not wait once it is that time.
    pub(super) fn release(&mut self, now: Timestamp) -> String {
        let mut ready = String::new();
        while let Some(first) = self.waiting.first_entry() {
            if first.get().series.is_some() && now.duration_since(first.get().time) <= LONGEST_PAUSE {
                break;
            }
            let Line { text, series, folded, .. } = first.remove();
            if let Some(series) = series {
                self.latest.remove(&series);
            }
            ready += &match folded {
                0 => text,
                _ => format!("{}  (and {folded} more like it)\n", text.trim_end_matches('\n')),
            };
        }
        ready
    }
}
