//! What a run has learnt.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::point::Made;
use super::role::Rights;
use super::state::State;
use super::user_write::UserWrite;

#[derive(Default)]
pub(super) struct Record {
    /// The controller's start, and then each step.
    pub(super) steps: Vec<StepRecord>,
    pub(super) writes: Vec<Made>,
    pub(super) reads: Vec<Made>,
    /// The types of which a watch showed the controller a change.
    pub(super) watched: BTreeSet<String>,
    /// It has asked for a list that may be stale.
    pub(super) accepts_stale: bool,
    /// How many objects of a kind the controller `created` and `deleted`.
    pub(super) tally: BTreeMap<(&'static str, String), usize>,
    /// The kinds and pointers of the ignored fields whose value the controller replaced.
    pub(super) replaced: BTreeSet<(String, String)>,
    pub(super) rights: Rights,
}

#[derive(Default)]
pub(super) struct StepRecord {
    pub(super) user_writes: Vec<UserWrite>,
    /// A watch of the controller's showed one of those.
    pub(super) is_seen: bool,
    /// The user or the controller deleted something.
    pub(super) has_deletes: bool,
    /// The state at the rest that followed, and how long the controller took to reach it.
    pub(super) state: State,
    pub(super) took: Duration,
    /// The types that it then watched.
    pub(super) watching: BTreeSet<String>,
}

impl Record {
    pub(super) fn writes_in(&self, step: usize) -> bool {
        !self.steps[step].user_writes.is_empty()
    }

    /// The step wrote nothing and yet led to a change, as one does that works on a fake. Only calling it does that again.
    pub(super) fn acts_outside(&self, step: usize) -> bool {
        step > 0
            && !self.writes_in(step)
            && !self.steps[step].state.differences(&self.steps[step - 1].state).is_empty()
    }
}
