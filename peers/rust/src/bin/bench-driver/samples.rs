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

    /// These, and from `base` each figure that these lack for a contender.
    pub(super) fn over(&self, base: &Self) -> Self {
        let kept = base.0.iter().filter(|old| self.best(&old.figure, &[old.entry.0]).is_none());
        Self(self.0.iter().chain(kept).cloned().collect())
    }

    pub(super) fn of(&self, figure: &str, entry: Entry) -> Option<&Series> {
        self.0.iter().find(|series| series.figure == figure && series.entry == entry)
    }

    /// The lowest median that any configuration of these contenders has.
    pub(super) fn best(&self, figure: &str, among: &[&str]) -> Option<&Series> {
        let theirs =
            self.0.iter().filter(|series| series.figure == figure && among.contains(&series.entry.0));
        theirs.min_by(|a, b| a.median().total_cmp(&b.median()))
    }
}

#[test]
fn a_new_figure_hides_only_the_same_contenders_old_ones() {
    let (mut base, mut new) = (Samples::default(), Samples::default());
    base.add("cpu", Entry("we", "before"), 1.0);
    base.add("cpu", Entry("peer", "slow"), 5.0);
    [9.0, 2.0, 3.0].into_iter().for_each(|value| base.add("cpu", Entry("peer", "fast"), value));
    new.add("cpu", Entry("we", "now"), 2.0);
    let merged = new.over(&base);
    assert_eq!(["we", "peer"].map(|who| merged.best("cpu", &[who]).unwrap().median()), [2.0, 3.0]);
}
