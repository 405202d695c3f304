//! How often the runs met the cases that matter, so that a model which avoids them cannot pass.

use std::fmt;
use std::ops::Add;

macro_rules! cases {
    ($($(#[$doc:meta])* $case:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Case {
            $($(#[$doc])* $case,)*
        }

        const CASES: &[Case] = &[$(Case::$case,)*];
    };
}

cases! {
    Reconcile,
    ParallelReconciles,
    FailedReconcile,
    PanickedReconcile,
    CancelledReconcile,
    HungReconcile,
    TimedOutReconcile,
    /// More reconciles ran than there are workers by default, because some were slow.
    ExtraWorker,
    SlowedLoop,
    /// A key has failed for five minutes.
    LongFailure,
    GaveUp,
    Requeue,
    FilteredUpdate,
    /// A reconcile read a label that the server had already changed back.
    ReadFleetingLabel,
    /// A key was woken while the server had its object and the cache did not.
    WokenAheadOfCache,
    AbsentByDeparture,
    AbsentByConfirmation,
    ConfirmationFoundObject,
    ConfirmationFailed,
    DepartureByRelist,
    DepartureBySelector,
    /// A second departure was sent before a reconcile had finished with the first.
    RepeatedDeparture,
    TrackedReads,
    TrackedAbsence,
    /// A tracked read waited for an object that the server had and the cache did not.
    TrackedLateObject,
    TrackedReadFailed,
    /// A reconcile succeeded although a read had failed.
    ToleratedRead,
    Fetch,
    GetByName,
    Create,
    Delete,
    StatusWrite,
    /// A write left its App outside the selector.
    HiddenWrite,
    /// A child was deleted before its creation was answered.
    VanishedChild,
    NotedByHand,
    /// A write took effect, and its sender got an error.
    LostAnswer,
    /// A key was reconciled for which another process had written.
    WriteOfFormerLeader,
    /// An App was cleaned up that was outside the selector.
    CleanupAfterLeaving,
    MarkPutBack,
    LaterPage,
    Protobuf,
    ExpiredPage,
    Forbidden,
    MissingKind,
    NamespaceAdded,
    Disconnect,
    Expiry,
    ServerError,
    EndedWithUnreadable,
    Takeover,
    /// A replica took the Lease back from another.
    SecondTerm,
    HungLeaseRequest,
    /// A write to the Lease took effect after a long delay.
    LateLeaseWrite,
    Release,
    Crash,
    DeadWatch,
    FailedStart,
}

pub(crate) struct Coverage([u64; CASES.len()]);

impl Coverage {
    pub(crate) fn count(&mut self, case: Case) {
        self.count_if(true, case);
    }

    pub(crate) fn count_if(&mut self, met: bool, case: Case) {
        self.0[case as usize] += u64::from(met);
    }

    pub(crate) fn of(&self, case: Case) -> u64 {
        self.0[case as usize]
    }

    pub(crate) fn avoided(&self) -> Vec<Case> {
        CASES.iter().copied().filter(|case| self.of(*case) == 0).collect()
    }
}

impl Default for Coverage {
    fn default() -> Self {
        Self([0; CASES.len()])
    }
}

impl Add for Coverage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|case| self.0[case] + other.0[case]))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(CASES.iter().zip(self.0)).finish()
    }
}
