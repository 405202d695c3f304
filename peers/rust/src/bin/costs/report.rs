//! Judges a case's two samples, and writes them as a row of a Markdown table.

use std::fmt;

use crate::cases::{Case, Kind};
use crate::meter::Sample;

pub(crate) const HEADER: &str = "| Case | Measures | N | Smaller | Larger | Growth over the job's | Verdict |\n\
                                 |---|---|---|---|---|---|---|";

const TOLERATED_GROWTH: f64 = 1.5;
/// Buffers and small tables may stay: this many bytes, and a tenth of the most that was held.
const TOLERATED_BYTES: f64 = 256.0 * 1024.0;

pub(crate) struct Row {
    pub(crate) case: &'static Case,
    /// The smaller size. The larger is ten times that.
    pub(crate) size: usize,
    pub(crate) from_a_tenth: bool,
    /// `None` if even these sizes took too long.
    pub(crate) samples: Option<(Sample, Sample)>,
}

impl Row {
    fn growth(&self) -> Option<f64> {
        let job = match self.case.kind {
            Kind::Total => 10.0,
            Kind::Step | Kind::Text | Kind::TimeSlice => 1.0,
            Kind::Left => return None,
        };
        self.samples.map(|(small, large)| large.value / small.value / job)
    }

    pub(crate) fn misses(&self) -> bool {
        let stays = |sample: Sample| sample.value > TOLERATED_BYTES + sample.most_held / 10.0;
        match self.case.kind {
            Kind::TimeSlice => false,
            Kind::Left => self.samples.is_none_or(|(small, large)| stays(small) || stays(large)),
            _ => self.growth().is_none_or(|growth| growth > TOLERATED_GROWTH),
        }
    }

    fn figure(&self, sample: Sample) -> String {
        let bytes = |value| scaled(value, [(1e6, "MB"), (1e3, "kB"), (1.0, "B")]);
        match self.case.kind {
            Kind::Text => bytes(sample.value),
            Kind::Left => format!("{} of {}", bytes(sample.value), bytes(sample.most_held)),
            _ => scaled(sample.value, [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")]),
        }
    }
}

fn scaled(value: f64, units: [(f64, &str); 3]) -> String {
    let (unit, name) = units.into_iter().find(|(unit, _)| value >= *unit).unwrap_or(units[2]);
    let value = value / unit;
    format!("{value:.*} {name}", usize::from(value < 100.0))
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { name, what, kind, .. } = self.case;
        let note = if self.from_a_tenth { " (ten times more takes too long)" } else { "" };
        let figures = match self.samples {
            Some((small, large)) => format!("{} | {}", self.figure(small), self.figure(large)),
            None => "| too slow".to_owned(),
        };
        let growth = self.growth().map(|growth| format!("{growth:.2}")).unwrap_or_default();
        let verdict = match (kind, self.misses()) {
            (Kind::TimeSlice, _) => "reported only",
            (_, true) => "**miss**",
            (_, false) => "ok",
        };
        let (small, large) = (self.size, 10 * self.size);
        write!(f, "| {name} | {what} | {small}, {large}{note} | {figures} | {growth} | {verdict} |")
    }
}
