//! Makes the cases from what the two runs without faults did.

use std::collections::{BTreeSet, HashSet};

use super::case::{Case, Fault, KINDS, Probe, WriteFault, kind_of};
use super::item::{Item, Origin};
use super::point::Point;
use super::record::Record;
use super::script::Script;
use super::state::State;
use crate::json::meta;

/// A stale list shows the time of one of this many steps before.
const STALE_STEPS: usize = 3;

struct Plan<'a> {
    clean: &'a Record,
    cases: Vec<Case>,
}

pub(super) fn cases(script: &Script<'_>, first: &Record, second: &Record) -> Vec<Case> {
    let mut plan = Plan { clean: first, cases: Vec::new() };
    if script.role.is_some() {
        plan.add("role", 1, Fault::Role);
    }
    plan.writes(Point::all(&first.writes, &second.writes));
    // In a step that only looks, a read is a timer's, and comes at another moment in each run.
    let has_cause =
        |read: &Point| read.step() == 0 || first.writes_in(read.step()) || first.acts_outside(read.step());
    // A program's informers race, and a case must keep its name.
    let mut reads = Point::all(&first.reads, &second.reads);
    reads.sort_by_cached_key(|read| (read.step(), read.made.description.clone()));
    for (point, number) in reads.into_iter().filter(has_cause).zip(1..) {
        plan.add("read", number, Fault::Read(point));
    }
    for type_name in &first.watched {
        plan.add("lag", type_name, Fault::Lag(type_name.clone()));
    }
    for step in 0..first.steps.len() {
        plan.step(step, script.older.is_some());
    }
    plan.children();
    plan.twins();
    plan.namespaces();
    // Of two cases that fail for one cause, a report shows the first, which should be the simpler.
    plan.cases.sort_by_key(|case| {
        (KINDS.iter().position(|kind| *kind == kind_of(&case.name)), case.fault.repeated_steps().is_some())
    });
    plan.cases
}

impl Plan<'_> {
    fn add(&mut self, kind: &str, which: impl std::fmt::Display, fault: Fault) {
        self.cases.push(Case { name: format!("{kind}-{which}"), fault });
    }

    /// Numbers it after the others of its kind.
    fn add_probe(&mut self, kind: &str, step: usize, probe: Probe) {
        let number = self.cases.iter().filter(|case| kind_of(&case.name) == kind).count() + 1;
        self.add(kind, number, Fault::AtRest(step, probe));
    }

    fn writes(&mut self, points: Vec<Point>) {
        for (index, point) in points.iter().enumerate() {
            let mut faults = vec![
                ("crash", WriteFault::Crash),
                ("lost", WriteFault::LostAnswer),
                ("refused", WriteFault::Refusal),
            ];
            if point.made.is_conditional {
                faults.push(("conflict", WriteFault::Conflict));
            }
            // Nobody reports the status of a child before the child is as that status says.
            let is_yet_to_write = |path: &str| {
                points[index..].iter().any(|later| later.step() == point.step() && later.made.path == path)
            };
            let can_come_early = |step: &usize| {
                let writes = &self.clean.steps[*step].user_writes;
                writes
                    .iter()
                    .all(|write| !(write.is_to_child && write.is_status && is_yet_to_write(&write.object)))
            };
            let early = self.next_writing_step(point.step()).filter(can_come_early);
            faults.extend(early.map(|step| ("race", WriteFault::Race(step))));
            for (kind, fault) in faults {
                self.add(kind, index + 1, Fault::Write(fault, point.clone()));
            }
        }
    }

    /// None if a step that cannot be repeated comes first.
    fn next_writing_step(&self, after: usize) -> Option<usize> {
        let later = after + 1..self.clean.steps.len();
        let can_be_repeated = |&step: &usize| {
            !self.clean.acts_outside(step)
                && !self.clean.steps[step].user_writes.iter().any(|write| write.is_to_generated)
        };
        later.take_while(can_be_repeated).find(|&step| self.clean.writes_in(step))
    }

    fn step(&mut self, step: usize, has_older: bool) {
        let clean = self.clean;
        let writes_own = |step: usize| clean.steps[step].user_writes.iter().any(|write| !write.is_to_child);
        if clean.steps[step].is_seen {
            self.add("outage", step, Fault::Outage(step..=step));
            if let Some(next) = self.next_writing_step(step).filter(|&next| writes_own(next)) {
                self.add("outage", format!("{step}-{next}"), Fault::Outage(step..=next));
            }
        }
        if clean.writes_in(step) {
            self.add("down", step, Fault::Down(step));
        }
        if writes_own(step) && (1..step).any(writes_own) && !(1..step).any(|step| clean.acts_outside(step)) {
            self.add("direct", step, Fault::Direct(step));
        }

        let is_new = clean.writes_in(step) || clean.writes.iter().any(|write| write.intent.step == step);
        if !is_new || clean.steps[step].state.items.is_empty() {
            return;
        }
        self.add("restart", step, Fault::AtRest(step, Probe::Restart));
        if has_older {
            self.add("upgrade", step, Fault::Upgrade(step));
        }
        let earlier: Vec<usize> = (1..step).filter(|&from| clean.accepts_stale && writes_own(from)).collect();
        for &from in &earlier[earlier.len().saturating_sub(STALE_STEPS)..] {
            self.add("stale", format!("{step}-{from}"), Fault::AtRest(step, Probe::Stale(from)));
        }
    }

    /// Each child at the first rest that has it, before a step can have finished its work.
    fn children(&mut self) {
        let mut seen = HashSet::new();
        for (step, record) in self.clean.steps.iter().enumerate() {
            for child in record.state.children().filter(|child| !child.is_terminating()) {
                // One that could have an owner and has none is meant to stand alone.
                let can_own = |primary: &Item| {
                    primary.namespace().is_empty() || primary.namespace() == child.namespace()
                };
                let is_child = child.owners().next().is_some() || !record.state.primaries().all(can_own);
                let holds_others = matches!(&*child.kind, "Namespace" | "CustomResourceDefinition");
                if is_child && !holds_others && seen.insert(&child.alias) {
                    self.add_probe("delete", step, Probe::Delete(child.alias.clone()));
                    if !child.editable_fields().is_empty() {
                        self.add_probe("edit", step, Probe::Edit(child.alias.clone()));
                    }
                }
            }
        }
    }

    /// The objects that the user made and the controller looks after, each with the step after which the controller
    /// had made the most.
    fn primaries(&self) -> Vec<(usize, &'_ Item, &'_ State)> {
        let mut rests: Vec<(usize, &State)> =
            self.clean.steps.iter().map(|step| &step.state).enumerate().collect();
        rests.sort_by_key(|(_, state)| std::cmp::Reverse(state.children().count()));
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        for (step, state) in rests {
            let new = state.primaries().filter(|item| !item.is_terminating() && seen.insert(&item.alias));
            found.extend(new.map(|item| (step, item, state)));
        }
        found
    }

    fn twins(&mut self) {
        let (mut kinds, mut probes) = (HashSet::new(), Vec::new());
        for (step, primary, state) in self.primaries() {
            // Two objects that tell the controller to change the same third one are the user's mistake.
            let is_target = |other: &Item| {
                other.origin == Origin::Managed
                    && other.path != primary.path
                    && primary.mentions(other.name())
            };
            if state.items.iter().any(is_target) || !kinds.insert(&primary.kind) {
                continue;
            }
            probes.push((step, Probe::Twin { of: primary.alias.clone(), elsewhere: false }));
            let namespace = primary.namespace();
            if !namespace.is_empty() && state.children().any(|child| child.namespace() != namespace) {
                probes.push((step, Probe::Twin { of: primary.alias.clone(), elsewhere: true }));
            }
        }
        probes.into_iter().for_each(|(step, probe)| self.add_probe("twin", step, probe));
    }

    /// Only a finalizer can hold up a namespace.
    fn namespaces(&mut self) {
        let (mut seen, mut probes) = (BTreeSet::new(), Vec::new());
        for (step, primary, state) in self.primaries() {
            let namespace = meta(&primary.object, "namespace");
            let is_held =
                |item: &Item| item.namespace() == namespace && item.own_finalizers().next().is_some();
            if !namespace.is_empty() && state.items.iter().any(is_held) && seen.insert(namespace) {
                probes.push((step, Probe::Namespace(namespace.to_owned())));
            }
        }
        probes.into_iter().for_each(|(step, probe)| self.add_probe("namespace", step, probe));
    }
}
