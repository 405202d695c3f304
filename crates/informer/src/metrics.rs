//! What all metrics have in common. `reference/telemetry.md` lists them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use metrics::{Gauge, Label, gauge};

/// How often the gauges that nothing else moves are brought up to date.
pub(crate) const SAMPLING: Duration = Duration::from_secs(1);

static HAS_OUR_RECORDER: AtomicBool = AtomicBool::new(false);

/// A manager installs its recorder after the informers have started, which must then take their handles again.
#[cfg(feature = "serve")]
pub(crate) fn recorder_has_come() {
    HAS_OUR_RECORDER.store(true, Ordering::Release);
}

/// Gives the present recorder a line of help for each metric.
pub(crate) fn describe_all() {
    for line in include_str!("metrics_help.txt").lines() {
        match line.splitn(3, ' ').collect::<Vec<&str>>()[..] {
            ["counter", name, help] => metrics::describe_counter!(name, help),
            ["gauge", name, help] => metrics::describe_gauge!(name, help),
            ["histogram", name, help] => metrics::describe_histogram!(name, help),
            _ => unreachable!("each line has a type, a name and a text"),
        }
    }
}

/// Tells whether handles are older than a manager's recorder. Make it before them.
pub(crate) struct Registered(bool);

impl Registered {
    pub(crate) fn now() -> Self {
        Self(HAS_OUR_RECORDER.load(Ordering::Acquire))
    }

    /// It is true once at most.
    pub(crate) fn must_renew(&mut self) -> bool {
        !self.0 && {
            *self = Self::now();
            self.0
        }
    }
}

/// One contribution to a gauge. Owners with equal labels add up, and each takes its part with it.
pub(crate) struct Share {
    name: &'static str,
    labels: Vec<Label>,
    registered: Registered,
    gauge: Gauge,
    value: usize,
}

impl Share {
    pub(crate) fn new(name: &'static str, labels: Vec<Label>) -> Self {
        Self { registered: Registered::now(), gauge: gauge!(name, labels.clone()), name, labels, value: 0 }
    }

    pub(crate) fn set(&mut self, value: usize) {
        if self.registered.must_renew() {
            self.publish(0);
            self.gauge = gauge!(self.name, self.labels.clone());
        }
        self.publish(value);
    }

    fn publish(&mut self, value: usize) {
        if value != self.value {
            self.gauge.increment(value as f64 - self.value as f64);
            self.value = value;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.publish(0);
    }
}

pub(crate) fn with(
    labels: &[Label],
    name: &'static str,
    value: impl Into<metrics::SharedString>,
) -> Vec<Label> {
    labels.iter().cloned().chain([Label::new(name, value)]).collect()
}
