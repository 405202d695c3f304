//! A logical clock, for the question "did that request begin after this write?".

use std::sync::atomic::{AtomicU64, Ordering};

/// Of two moments, the one that was taken later is the greater. Two instants may be equal, and then tell nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    /// Before every other.
    pub(crate) const ORIGIN: Self = Self(0);

    pub(crate) fn now() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::SeqCst))
    }
}
