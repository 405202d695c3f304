//! What a controller left behind on its way through the steps, that one which starts after them does not make.
//!
//! Much of that is right: a revision's number, a volume that is kept, the last good Deployment under a bad spec. So a
//! difference counts only where it looks like something that the controller forgot to change.

use serde_json::Value;

use super::item::{Item, Origin};
use super::record::Record;
use super::state::{Difference, Shape, State};

/// Operators keep these on purpose, as data or as history.
const KEPT: [&str; 6] =
    ["PersistentVolumeClaim", "PersistentVolume", "Namespace", "Job", "ControllerRevision", "ReplicaSet"];
const WORKLOADS: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "Pod"];
/// With one of these in its status, or of the next anywhere, a controller has a reason to leave all as it was.
const ERRORS: [&str; 6] = ["error", "invalid", "fail", "missing", "not found", "notfound"];
const PAUSES: [&str; 2] = ["paus", "suspend"];

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) wrong: Vec<Difference>,
    /// Objects that may have been kept on purpose.
    pub(super) kept: Vec<Difference>,
}

/// `direct` is the state of a controller that was started after `step`.
pub(super) fn leftovers(clean: &Record, step: usize, direct: &State) -> Leftovers {
    let (before, now) = (&clean.steps[step - 1].state, &clean.steps[step].state);
    if is_holding(clean, step) {
        return Leftovers::default();
    }
    // The direct run lacks the steps that wrote to children, as those that mark them ready do. So it is compared only
    // in what has stayed the same since before the first of those.
    let first_to_child =
        (1..step).find(|&step| clean.steps[step].user_writes.iter().any(|write| write.is_to_child));
    let base = first_to_child.map_or(before, |step| &clean.steps[step - 1].state);
    let changes = now.differences(base);
    let changes_so_far: Vec<Difference> = (1..=step)
        .flat_map(|step| clean.steps[step].state.differences(&clean.steps[step - 1].state))
        .filter(|change| change.shape == Shape::Field)
        .collect();
    let is_deleted =
        |old: &&Item| old.origin != Origin::Controller && now.by_alias(&old.alias).next().is_none();
    let deleted: Vec<&Item> = before.items.iter().filter(is_deleted).collect();

    let mut leftovers = Leftovers::default();
    let differences = now.differences(direct);
    let is_stuck = |found: &Difference| {
        found.shape == Shape::LeftOver && now.by_alias(&found.alias).any(Item::is_terminating)
    };
    if differences.iter().any(is_stuck) {
        // A deletion may wait for a Job, or for a later step.
        let is_last =
            (step + 1..clean.steps.len()).all(|later| !clean.writes_in(later) && !clean.acts_outside(later));
        if is_last && now.items.iter().all(|item| item.kind != "Job") {
            leftovers.wrong.extend(differences.into_iter().filter(is_stuck));
        }
        return leftovers;
    }
    for found in differences {
        let kind = found.kind.as_str();
        let is_wrong = match found.shape {
            Shape::Missing => first_to_child.is_none() && kind != "Job" && kind != "Pod",
            Shape::LeftOver if base.by_alias(&found.alias).next().is_none() => false,
            Shape::LeftOver
                if first_to_child.is_some() && deleted.is_empty() && WORKLOADS.contains(&kind) =>
            {
                false
            }
            Shape::LeftOver => {
                // A password may be kept with its volume, but the copy of a Secret is none.
                let was_for = |owner: &&Item| {
                    (kind != "Secret" || owner.kind == kind)
                        && now.by_alias(&found.alias).any(|item| item.is_named_for(owner))
                };
                if KEPT.contains(&kind) || (!deleted.is_empty() && !deleted.iter().any(was_for)) {
                    leftovers.kept.push(found);
                    continue;
                }
                true
            }
            Shape::Field => {
                let is_status = found.pointer.starts_with("/status");
                // A count or a status that any step has changed may tell of that step.
                let changes = if is_status || is_count(&found) { &changes_so_far } else { &changes };
                let is_stale = !changes.iter().any(|change| change.overlaps(&found));
                let may_tell_history = is_status
                    || is_count(&found)
                    || ["/annotations/", "/labels/"].iter().any(|part| found.pointer.contains(part));
                match first_to_child {
                    Some(_) => is_stale && !is_status,
                    None if found.pointer.ends_with("/observedGeneration") => {
                        found.pointer == "/status/observedGeneration"
                    }
                    None => is_stale || !may_tell_history,
                }
            }
        };
        if is_wrong {
            leftovers.wrong.push(found);
        }
    }
    leftovers
}

/// What cannot be changed, and the labels and annotations that an older controller added, which others may rely on.
pub(super) fn may_outlast_an_upgrade(found: &Difference) -> bool {
    let is_in = |parts: &[&str]| parts.iter().any(|part| found.pointer.contains(part));
    is_in(&["/selector", "/volumeClaimTemplates", "/template/metadata/labels"])
        || (found.expected.is_null() && is_in(&["/labels", "/annotations"]))
}

fn is_count(found: &Difference) -> bool {
    let is_count =
        |value: &Value| value.is_number() || value.as_str().is_some_and(|text| text.parse::<u64>().is_ok());
    is_count(&found.is) && is_count(&found.expected)
}

/// Whether the step has paused the controller, or made it report an error.
pub(super) fn is_holding(clean: &Record, step: usize) -> bool {
    let (before, now) = (&clean.steps[step - 1].state, &clean.steps[step].state);
    let is_users = |change: &&Difference| now.primaries().any(|primary| primary.alias == change.alias);
    now.differences(before).iter().filter(is_users).any(|change| {
        let text = |value: &Value| match value {
            Value::Null | Value::Bool(false) => String::new(),
            value => format!("{} {value}", change.pointer).to_lowercase(),
        };
        let (new, old) = (text(&change.is), text(&change.expected));
        let errors = ERRORS.iter().filter(|_| change.pointer.starts_with("/status"));
        errors.chain(&PAUSES).any(|word| new.matches(word).count() > old.matches(word).count())
    })
}
