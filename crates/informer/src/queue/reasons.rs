//! How a key has come into the queue, other than by a plain `add`.

/// A set of reasons.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Reasons(u8);

impl Reasons {
    /// `add_low_priority`
    pub(crate) const LOW: Self = Self(1);
    /// The end of a delay.
    pub(crate) const DELAY: Self = Self(2);
    /// The end of a backoff.
    pub(crate) const RETRY: Self = Self(4);
    /// Work that could not be done yet.
    pub(crate) const PUT_BACK: Self = Self(8);
    /// A controller has woken all its keys.
    pub(crate) const ALL_KEYS: Self = Self(16);

    /// Whether they have a reason in common.
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
