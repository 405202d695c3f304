//! Everything that was measured.

use super::contender::Entry;

#[derive(Default)]
pub(super) struct Samples(pub(super) Vec<Series>);

#[derive(Clone)]
pub(super) struct Series {
    /// Such as `sync.cpu`. Times are in seconds and sizes in bytes.
    pub(super) figure: String,
    pub(super) entry: Entry,
    pub(super) values: Vec<f64>,
}

impl Series {
    pub(super) fn median(&self) -> f64 {
        let mut values = self.values.clone();
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }
}

impl Samples {
    pub(super) fn add(&mut self, figure: impl Into<String>, entry: Entry, value: f64) {
        let figure = figure.into();
        match self.0.iter_mut().find(|series| series.figure == figure && series.entry == entry) {
            Some(series) => series.values.push(value),
            None => self.0.push(Series { figure, entry, values: vec![value] }),
        }
    }

    /// These, and the figures of `base` that these lack.
    pub(super) fn over(&self, base: &Self) -> Self {
        let kept = base.0.iter().filter(|old| self.0.iter().all(|new| new.figure != old.figure));
        Self(self.0.iter().chain(kept).cloned().collect())
    }

    pub(super) fn of(&self, figure: &str, entry: Entry) -> Option<&Series> {
        self.0.iter().find(|series| series.figure == figure && series.entry == entry)
    }

    /// A contender's lowest median, among its configurations that made every run.
    pub(super) fn best(&self, figure: &str, who: &str) -> Option<&Series> {
        let theirs = || self.0.iter().filter(|series| series.figure == figure && series.entry.0 == who);
        let runs = theirs().map(|series| series.values.len()).max()?;
        theirs().filter(|series| series.values.len() == runs).min_by(|a, b| a.median().total_cmp(&b.median()))
    }
}

#[test]
fn a_peer_is_judged_by_its_best_configuration_that_made_every_run() {
    let mut samples = Samples::default();
    for (how, values) in [("slow", &[5.0, 5.0, 5.0][..]), ("fast", &[9.0, 2.0, 3.0]), ("dropped", &[1.0])] {
        values.iter().for_each(|value| samples.add("cpu", Entry("peer", how), *value));
    }
    let best = samples.best("cpu", "peer").unwrap();
    assert_eq!((best.entry.1, best.median()), ("fast", 3.0));
}
