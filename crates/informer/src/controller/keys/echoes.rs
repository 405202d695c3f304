//! What a key's last reconciles have written, so that the events of those writes, their echoes, can be told from
//! other changes.
//!
//! An echo wakes the key like any change, with two exceptions:
//!
//! - After a failure it waits for the retry. Otherwise a reconcile that writes its error to its object would never
//!   back off.
//! - In a loop it waits ever longer. A loop is a run of reconciles that only echoes have woken, and that wrote again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cause::Stamp;
use crate::queue::backoff;

/// A round of a loop that writes to the same objects again adds this to its score. One that writes to another object
/// adds 1, since it may be making progress, as by creating one Pod after another.
const ROUND: u32 = 100;
/// From this score on, echoes wait.
const SLOWED_FROM: u32 = 10 * ROUND;
const HIGHEST_SCORE: u32 = 30 * ROUND;
const LOOP_BACKOFF: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(300));
/// A loop is reported once its echoes wait this long. A sequence of a dozen steps is no stall.
const REPORTED_FROM: Duration = Duration::from_secs(1);
/// Of each reconcile in a loop.
const MOST_ANSWERS: usize = 16;

/// One write of a reconcile.
#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) stamp: Stamp,
    /// From [`Stamp::of_name`].
    pub(crate) object: Stamp,
    /// It is kept only in a loop, to say what that is about.
    pub(crate) answer: Option<Arc<WriteAnswer>>,
}

pub(crate) struct WriteAnswer {
    /// The resource and the key.
    pub(crate) object: String,
    /// Such as `PATCH of status`, and what the server answered. Only the context's client knows them.
    pub(crate) request: Option<(String, Bytes)>,
}

/// What has woken a key, as far as loops go.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum WokenBy {
    /// A retry, a requeue or a first list.
    #[default]
    NoChange,
    OnlyEchoes,
    AnothersChange,
}

#[derive(Default)]
pub(super) struct Echoes {
    /// Those of the last reconcile and of the one before it, whose echoes may be late. Both are sorted.
    last: Vec<Written>,
    earlier: Vec<Written>,
    /// Whether an echo of `last` has come.
    has_heard: bool,
    /// The writes in `earlier` had no echo, and so seem to have changed nothing.
    wrote_in_vain: bool,
    loop_score: u32,
}

fn has(writes: &[Written], stamp: Stamp) -> bool {
    writes.binary_search_by_key(&stamp, |written| written.stamp).is_ok()
}

impl Echoes {
    /// Takes in an event, and says whether it is an echo.
    pub(super) fn hear(&mut self, stamp: Stamp) -> bool {
        let is_of_last = has(&self.last, stamp);
        self.has_heard |= is_of_last;
        is_of_last || has(&self.earlier, stamp)
    }

    /// Takes in the writes of a reconcile that has ended.
    pub(super) fn wrote(&mut self, mut writes: Vec<Written>, woken_by: WokenBy, has_succeeded: bool) {
        let mut known_objects: Vec<Stamp> =
            self.last.iter().chain(&self.earlier).map(|written| written.object).collect();
        known_objects.sort_unstable();
        let has_changed_something = writes.iter().any(|written| !has(&self.last, written.stamp));
        let has_new_object =
            writes.iter().any(|written| known_objects.binary_search(&written.object).is_err());
        self.wrote_in_vain = !self.last.is_empty() && !self.has_heard;
        self.loop_score = match woken_by {
            // The chain of echoes ends with this reconcile, or has with the one before.
            _ if (has_succeeded && !has_changed_something) || self.wrote_in_vain => 0,
            WokenBy::NoChange => self.loop_score,
            WokenBy::OnlyEchoes if has_new_object => self.loop_score + 1,
            WokenBy::OnlyEchoes => self.loop_score + ROUND,
            // That change may be the reason for the writes.
            WokenBy::AnothersChange => self.loop_score.saturating_sub(ROUND),
        }
        .min(HIGHEST_SCORE);
        let kept_answers = if self.delay().is_some() { MOST_ANSWERS } else { 0 };
        writes.iter_mut().rev().skip(kept_answers).for_each(|written| written.answer = None);
        writes.sort_unstable_by_key(|written| written.stamp);
        self.earlier = std::mem::replace(&mut self.last, writes);
        self.has_heard = false;
    }

    /// A write that changes nothing is answered with the object's current version, which may be someone else's. So where
    /// the writes before had no echo, what looks like one may be another's change.
    pub(super) fn may_be_anothers(&self) -> bool {
        self.wrote_in_vain
    }

    /// How long an echo has to wait, if the key loops.
    pub(super) fn delay(&self) -> Option<Duration> {
        self.loop_score.checked_sub(SLOWED_FROM).map(|excess| backoff(LOOP_BACKOFF, excess / ROUND))
    }

    pub(super) fn end_loop(&mut self) {
        self.loop_score = 0;
    }

    pub(super) fn is_a_stall(&self) -> bool {
        self.delay() >= Some(REPORTED_FROM)
    }

    /// The writes whose answers are kept, of the reconcile before the last and of the last.
    pub(super) fn answered(&self) -> (Vec<Written>, Vec<Written>) {
        let answered = |writes: &[Written]| writes.iter().filter(|it| it.answer.is_some()).cloned().collect();
        (answered(&self.earlier), answered(&self.last))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.last.is_empty() && self.earlier.is_empty()
    }
}
