//! What all metrics have in common. `docs/observability.md` lists them.

use std::time::Duration;

use metrics::{Gauge, Label, gauge};

/// How often the gauges that nothing else moves are brought up to date.
pub(crate) const SAMPLING: Duration = Duration::from_secs(1);

/// One contribution to a gauge. Owners with equal labels add up, and each takes its part with it.
pub(crate) struct Share {
    gauge: Gauge,
    value: usize,
}

impl Share {
    pub(crate) fn new(name: &'static str, labels: Vec<Label>) -> Self {
        Self { gauge: gauge!(name, labels), value: 0 }
    }

    pub(crate) fn set(&mut self, value: usize) {
        if value != self.value {
            self.gauge.increment(value as f64 - self.value as f64);
            self.value = value;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub(crate) fn with(
    labels: &[Label],
    name: &'static str,
    value: impl Into<metrics::SharedString>,
) -> Vec<Label> {
    labels.iter().cloned().chain([Label::new(name, value)]).collect()
}
