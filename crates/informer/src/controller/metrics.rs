//! A controller's metrics, under controller-runtime's names where it has them.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::keys::{Outcome, Retry};

pub(super) struct ControllerMetrics {
    succeeded: Counter,
    requeued: Counter,
    failed: [Counter; 2],
    terminal_errors: Counter,
    pub(super) timeouts: Counter,
    pub(super) panics: Counter,
    pub(super) source_panics: Counter,
    pub(super) write_timeouts: Counter,
    pub(super) unreadable: Counter,
    pub(super) absence_checks: Counter,
    time: Histogram,
    active_workers: Gauge,
}

impl ControllerMetrics {
    pub(super) fn new(name: &str, workers: usize) -> Self {
        let labels = [("controller", name.to_owned())];
        let total = |result: &'static str| counter!("controller_runtime_reconcile_total", "controller" => name.to_owned(), "result" => result);
        gauge!("controller_runtime_max_concurrent_reconciles", &labels).set(workers as f64);
        Self {
            succeeded: total("success"),
            requeued: total("requeue_after"),
            failed: [total("error"), counter!("controller_runtime_reconcile_errors_total", &labels)],
            terminal_errors: counter!("controller_runtime_terminal_reconcile_errors_total", &labels),
            timeouts: counter!("controller_runtime_reconcile_timeouts_total", &labels),
            panics: counter!("controller_runtime_reconcile_panics_total", &labels),
            source_panics: counter!("kube_informer_source_panics_total", &labels),
            write_timeouts: counter!("kube_informer_write_timeouts_total", &labels),
            unreadable: counter!("kube_informer_unreadable_total", &labels),
            absence_checks: counter!("kube_informer_absence_checks_total", &labels),
            time: histogram!("controller_runtime_reconcile_time_seconds", &labels),
            active_workers: gauge!("controller_runtime_active_workers", &labels),
        }
    }

    /// Counts an attempt that has succeeded or failed.
    pub(super) fn count(&self, outcome: &Outcome, took: Duration) {
        match outcome {
            Outcome::Succeeded { requeue: None } => self.succeeded.increment(1),
            Outcome::Succeeded { requeue: Some(_) } | Outcome::Failed { retry: Retry::Waiting(_), .. } => {
                self.requeued.increment(1)
            }
            Outcome::Failed { retry, .. } => {
                self.failed.iter().for_each(|counter| counter.increment(1));
                self.terminal_errors.increment(u64::from(*retry == Retry::Terminal));
            }
            _ => return,
        }
        self.time.record(took);
    }

    /// Counts a worker as active until the guard drops.
    pub(super) fn activate(&self) -> impl Drop {
        struct Active<'a>(&'a Gauge);
        impl Drop for Active<'_> {
            fn drop(&mut self) {
                self.0.decrement(1);
            }
        }
        self.active_workers.increment(1);
        Active(&self.active_workers)
    }
}
