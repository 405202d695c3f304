//! Finds a request of the controller's again in another run, where those to other objects may come in another order.

use std::collections::{HashMap, HashSet};

/// What a request was for. Steps count from 1, and 0 is the controller's start.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Intent {
    pub(super) step: usize,
    /// The verb, the type and the subresource. For a read, also whether it found anything.
    pub(super) action: String,
    pub(super) object: String,
}

/// A write that changed something, or the first of some equal reads.
#[derive(Clone)]
pub(super) struct Made {
    pub(super) intent: Intent,
    pub(super) description: String,
    /// The path of the object that it wrote.
    pub(super) path: String,
    /// It names the resourceVersion that it expects, so it can meet a conflict.
    pub(super) is_conditional: bool,
}

#[derive(Clone)]
pub(super) struct Point {
    pub(super) made: Made,
    /// The object's name is new in each run.
    any_object: bool,
    /// How many such requests come first.
    skip: usize,
}

impl Point {
    /// One for each request of the first of two runs without faults.
    pub(super) fn all(first: &[Made], second: &[Made]) -> Vec<Self> {
        let repeated: HashSet<&Intent> = second.iter().map(|made| &made.intent).collect();
        let (mut by_object, mut by_action) = (HashMap::new(), HashMap::new());
        let mut points = Vec::new();
        for made in first {
            let same_object: &mut usize = by_object.entry(&made.intent).or_default();
            let same_action: &mut usize =
                by_action.entry((made.intent.step, &made.intent.action)).or_default();
            let any_object = !repeated.contains(&made.intent);
            let skip = if any_object { *same_action } else { *same_object };
            points.push(Self { made: made.clone(), any_object, skip });
            *same_object += 1;
            *same_action += 1;
        }
        points
    }

    pub(super) fn step(&self) -> usize {
        self.made.intent.step
    }

    /// Whether a request with this intent is the one, after those that the run has seen so far.
    pub(super) fn is_next(&self, intent: &Intent, so_far: &[Made]) -> bool {
        self.matches(intent) && so_far.iter().filter(|made| self.matches(&made.intent)).count() == self.skip
    }

    fn matches(&self, intent: &Intent) -> bool {
        let own = &self.made.intent;
        (own.step, &own.action) == (intent.step, &intent.action)
            && (self.any_object || own.object == intent.object)
    }
}
