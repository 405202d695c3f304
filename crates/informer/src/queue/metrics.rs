//! A named queue's metrics, under the names and labels that controller-runtime gives them.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

pub(super) struct QueueMetrics {
    pub(super) depth: Gauge,
    pub(super) adds: Counter,
    pub(super) retries: Counter,
    pub(super) queue_duration: Histogram,
    pub(super) work_duration: Histogram,
    pub(super) unfinished_work: Gauge,
    pub(super) longest_running: Gauge,
}

impl QueueMetrics {
    pub(super) fn new(name: &str) -> Self {
        let labels = [("name", name.to_owned()), ("controller", name.to_owned())];
        Self {
            depth: gauge!("workqueue_depth", &labels),
            adds: counter!("workqueue_adds_total", &labels),
            retries: counter!("workqueue_retries_total", &labels),
            queue_duration: histogram!("workqueue_queue_duration_seconds", &labels),
            work_duration: histogram!("workqueue_work_duration_seconds", &labels),
            unfinished_work: gauge!("workqueue_unfinished_work_seconds", &labels),
            longest_running: gauge!("workqueue_longest_running_processor_seconds", &labels),
        }
    }
}
