//! The ways in which a key's work does not get done. None of them is silent.

use std::time::Duration;

/// A reconcile that has run for this long is slow, and a key that has waited for this long is waiting.
pub(crate) const OVERDUE_AFTER: Duration = Duration::from_secs(30);
pub(super) const FAILING_AFTER: Duration = Duration::from_secs(300);
pub(super) const SLOW_CLEANUP_AFTER: Duration = Duration::from_secs(60);
/// How often a stall that lasts is reported again, at most.
pub(super) const REPORT_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stall {
    /// Its reconcile has not returned.
    Slow,
    /// It waits for an informer.
    Waiting,
    Failing,
    /// Its reconcile has ended in a terminal error.
    GaveUp,
    Unreadable,
    /// It keeps waking itself.
    Looping,
    /// Its finalizer's cleanup keeps asking for a requeue.
    SlowCleanup,
}

impl Stall {
    pub(crate) const ALL: [Self; 7] = [
        Self::Slow,
        Self::Waiting,
        Self::Failing,
        Self::GaveUp,
        Self::Unreadable,
        Self::Looping,
        Self::SlowCleanup,
    ];

    /// The word in metrics and probes.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Slow => "slow",
            Self::Waiting => "waiting",
            Self::Failing => "failing",
            Self::GaveUp => "gave_up",
            Self::Unreadable => "unreadable",
            Self::Looping => "looping",
            Self::SlowCleanup => "slow_cleanup",
        }
    }
}
