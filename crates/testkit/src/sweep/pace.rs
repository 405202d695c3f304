//! How long a run waits, by the controller's clock.
//!
//! A wait that is too short can only miss a bug as long as the state is the expected one. So those waits are brief, and
//! the one before a controller is blamed is long.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// Without a change for this long, the controller is at rest.
    pub(super) quiet: Duration,
    /// A state that is not the expected one gets this long to change.
    pub(super) before_blame: Duration,
    /// An expected state is watched for this long. What goes wrong later shows in the next step.
    pub(super) brief: Duration,
    /// The same, where no step follows.
    pub(super) at_the_end: Duration,
    /// Enough for a controller to react to an event. Up to its fault a run waits no longer, since it only repeats
    /// those without one.
    pub(super) pause: Duration,
    /// How late the events of a lagging watch come.
    pub(super) lag: Duration,
}

impl Pace {
    pub(super) fn on_a_paused_clock(quiet: Duration) -> Self {
        let [brief, at_the_end, pause] = [10, 40, 1].map(|seconds| Duration::from_secs(seconds).min(quiet));
        Self { quiet, before_blame: quiet, brief, at_the_end, pause, lag: lag(quiet) }
    }

    pub(super) fn in_real_time(quiet: Duration) -> Self {
        let part = |divisor: u32| quiet.min(Duration::from_secs(5)) / divisor;
        Self {
            quiet,
            before_blame: 2 * quiet,
            brief: part(5),
            at_the_end: part(2),
            pause: part(20),
            lag: lag(quiet),
        }
    }

    /// For a controller whose two runs without faults differ.
    pub(super) fn with_longer_rest(self) -> Self {
        Self { quiet: 3 * self.quiet, before_blame: 4 * self.quiet, ..self }
    }

    /// For the repeat of a run that failed in real time. By default it outlasts a retry after a minute, which is kopf's.
    pub(super) fn slower(self, longest_retry: Option<Duration>) -> Self {
        let by_default = (15 * self.quiet).min(Duration::from_secs(75));
        let before_blame =
            longest_retry.map_or(by_default, |retry| retry + self.before_blame).max(3 * self.quiet);
        Self { before_blame, brief: 2 * self.brief, pause: 4 * self.pause, ..self }
    }
}

fn lag(quiet: Duration) -> Duration {
    Duration::from_secs(5).min(quiet / 2)
}
