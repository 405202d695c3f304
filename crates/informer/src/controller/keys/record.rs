//! What is known about one key beyond its place in the queue. A key with nothing going on has no record.

use std::sync::Arc;

use tokio::time::Instant;

use super::cause::{Cause, Causes, Stamp};
use super::echoes::{Echoes, WokenBy};
use super::stall::{REMINDER_INTERVAL, Stall};

#[derive(Default)]
pub(super) struct Record {
    pub(super) phase: Phase,
    /// When its phase becomes a stall, or its stall is reported again.
    pub(super) overdue_at: Option<Instant>,
    /// What has woken it since its last attempt began.
    pub(super) causes: Causes,
    pub(super) woken_by: WokenBy,
    /// Set while it is debounced: the time by which it runs even if its changes never pause.
    pub(super) debounce_limit: Option<Instant>,
    /// Set if it is queued because the caches never showed a write.
    pub(super) unseen_write: Option<UnseenWrite>,
    pub(super) echoes: Echoes,
    /// When `echoes` can be forgotten, if nothing else goes on by then.
    pub(super) echoes_expire: Option<Instant>,
    pub(super) departure: Departure,
    /// The value of the mark that its object had when it left, until a worker has seen to that. See `leavers`.
    pub(super) mark: Option<Arc<str>>,
    pub(super) claim: ShardClaim,
    pub(super) failure: Option<Box<Failure>>,
    /// Since when its finalizer's cleanup has asked for requeues.
    pub(super) cleaning_up_since: Option<Instant>,
    /// With the time when it was last reported.
    pub(super) stall: Option<(Stall, Instant)>,
}

#[derive(Default)]
pub(super) enum Phase {
    /// It is queued, or waits for a change or a timer.
    #[default]
    Idle,
    Running(Box<Running>),
    /// Its attempt is over, and it is kept from the workers until the caches are ready for the next.
    Held(Held),
}

pub(super) struct Running {
    pub(super) since: Instant,
    pub(super) has_worker: bool,
    pub(super) priority: crate::queue::Priority,
    pub(super) woken_by: WokenBy,
    pub(super) unseen_write: Option<UnseenWrite>,
    /// The changes that have come meanwhile. Only the end of the reconcile tells which of them are its echoes.
    pub(super) deferred: Vec<Cause>,
}

pub(super) struct Held {
    /// A retry is to come, which is soon enough for anything that the wait brings to light.
    pub(super) will_retry: bool,
    /// It relies on a later change to wake it.
    pub(super) awaits_changes: bool,
    /// The one that its attempt was woken for.
    pub(super) unseen_write: Option<UnseenWrite>,
}

/// A write that a cache has passed without showing it, from the mildest case to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UnseenWrite {
    /// A field selector that we cannot judge may hide it.
    MayBeHidden,
    Vanished(Stamp),
}

/// What a change of a key's own object has left of it in the primary.
pub(crate) enum Presence {
    Exists,
    /// With the value of its mark, if it has one.
    HasLeft(Option<Arc<str>>),
    /// It has gone from an informer of `leavers`, perhaps by losing this mark. That says nothing of the primary.
    Unmarked(Arc<str>),
}

/// Whether the primary's watch has shown the key's object leave, which spares asking the server.
///
/// That proof serves one reconcile, with its retries and requeues. A later wake-up may be about a successor that is
/// still on its way.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Departure {
    #[default]
    Unknown,
    Seen,
    /// And a reconcile has been told.
    Told,
}

/// Where objects are sharded by uid, whether it is this shard's turn to reconcile a name that has no object.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ShardClaim {
    #[default]
    None,
    /// Its object was in this shard.
    Ours,
    /// From this time on. Until then it is left to any shard that has had its object.
    From(Instant),
}

pub(crate) struct Failure {
    /// The attempts that have failed in a row.
    pub(crate) count: u64,
    pub(crate) error: String,
    pub(super) since: Instant,
    /// A retry or a requeue is to come, for which echoes can wait.
    pub(crate) is_retried: bool,
}

impl Record {
    pub(super) fn forget_told_departure(&mut self) {
        if self.departure == Departure::Told {
            self.departure = Departure::Unknown;
        }
    }

    /// For the timer that was set to this time. A key that nothing has woken since its last write loops no more.
    /// Says whether it is such a key.
    pub(super) fn forget_echoes(&mut self, time: Instant) -> bool {
        let is_due = self.echoes_expire.take_if(|expiry| *expiry == time).is_some();
        let is_at_rest = is_due && matches!(self.phase, Phase::Idle) && self.causes.is_empty();
        if is_at_rest {
            self.echoes.end_loop();
            self.stall.take_if(|(stall, _)| *stall == Stall::Looping);
        }
        is_at_rest
    }

    pub(super) fn next_reminder(&self) -> Option<Instant> {
        self.stall.map(|(_, reported)| reported + REMINDER_INTERVAL)
    }

    /// Whether anything but the memory of its writes goes on.
    pub(super) fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
            || !self.causes.is_empty()
            || self.departure != Departure::Unknown
            || self.mark.is_some()
            || self.claim != ShardClaim::None
            || self.failure.is_some()
            || self.cleaning_up_since.is_some()
            || self.stall.is_some()
    }
}
