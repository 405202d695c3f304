//! `--at` and `--net`: the objects at the end of a period, and how they differ from those at its start.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;

use crate::{
    timeline::{
        mask,
        object::Object,
        pop::{Change, Pop, UNKNOWN_VALUES},
    },
    types::{full_name, is_secret},
};

/// A type's name and a key.
type Id = (String, String);

/// It holds the live objects, and for `--net` the first state of those that change.
#[derive(Default)]
pub(super) struct Moments {
    keeps_changes: bool,
    resources: BTreeMap<String, Resource>,
    live: BTreeMap<Id, Object>,
    /// Those of an earlier run that this one has not listed.
    unlisted: BTreeMap<Id, Object>,
    changed: BTreeMap<Id, Changed>,
}

struct Changed {
    first: Option<Object>,
    /// The last change.
    last: Change,
    values: BTreeSet<String>,
}

impl Moments {
    pub(super) fn new(keeps_changes: bool) -> Self {
        Self { keeps_changes, ..Self::default() }
    }

    /// Unless it `continues` the selection of the last run, what it lacks may only be outside its own.
    pub(super) fn start_run(&mut self, continues: bool) {
        self.unlisted = std::mem::take(&mut self.live);
        if !continues || !self.keeps_changes {
            self.unlisted.clear();
        }
    }

    /// What an earlier run had of this type, and this run's first list has not, was deleted between them.
    pub(super) fn end_run(&mut self, listed: &BTreeSet<String>, started: Option<Timestamp>) {
        for (id, last) in std::mem::take(&mut self.unlisted) {
            if let Some(time) = started.filter(|_| listed.contains(&id.0)) {
                self.note(id, Some(last.clone()), Change { arrived: Some(time), ..Change::tombstone(last) });
            }
        }
    }

    /// `time` is `None` for a change before the period.
    pub(super) fn apply(&mut self, resource: &Resource, key: &str, change: &Change, time: Option<Timestamp>) {
        let id: Id = (full_name(resource), key.to_owned());
        self.resources.insert(id.0.clone(), resource.clone());
        let before = match change.outcome() {
            Some(object) => self.live.insert(id.clone(), object.clone()),
            None => self.live.remove(&id),
        };
        let earlier_run = self.unlisted.remove(&id);
        if self.keeps_changes && time.is_some() {
            let mut change = Change { arrived: time, ..change.clone() };
            if earlier_run.as_ref().is_some_and(|it| mask::may_have_changed(it, &change.object)) {
                change.changed_values.push(UNKNOWN_VALUES.to_owned());
            }
            // A state file can give a tombstone for an object that no run has recorded.
            let buried = change.tombstone.then(|| change.object.clone());
            self.note(id, before.or(earlier_run).or(buried), change);
        }
    }

    fn note(&mut self, id: Id, before: Option<Object>, change: Change) {
        let mut changed = self.changed.remove(&id).unwrap_or_else(|| Changed {
            first: before,
            last: change.clone(),
            values: BTreeSet::new(),
        });
        changed.values.extend(change.changed_values.iter().cloned());
        // A masked value that is removed may come back as another.
        if let Some(first) = changed.first.as_ref().filter(|it| it.is_masked() && change.outcome().is_some())
        {
            changed.values.extend(mask::returned([first, &changed.last.object, &change.object]));
        }
        // A relist that repeats it says nothing about when it changed.
        if !change.is_listed()
            || changed.last.outcome().is_none()
            || change.object.resource_version() != changed.last.object.resource_version()
        {
            changed.last = change;
        }
        if changed.first.is_some() || changed.last.outcome().is_some() {
            self.changed.insert(id, changed);
        }
    }

    /// By type and key, each with whether it is a Secret.
    pub(super) fn into_objects(self) -> impl Iterator<Item = (bool, Object)> {
        self.live.into_iter().map(move |((name, _), object)| (is_secret(&self.resources[&name]), object))
    }

    /// One change for each object, in the order of their last changes.
    pub(super) fn into_net(self) -> Vec<(Resource, Pop)> {
        let pop = |((name, key), Changed { first, last, values }): (Id, Changed)| {
            let kind = match (&first, last.outcome()) {
                (_, None) => DeltaKind::Deleted,
                (None, _) => DeltaKind::Added,
                (Some(first), Some(now)) if first.uid() != now.uid() => DeltaKind::Replaced,
                _ => DeltaKind::Updated,
            };
            let previous = first.filter(|_| kind != DeltaKind::Deleted);
            let (time, changed_values) = (last.arrived.unwrap_or_default(), values.into_iter().collect());
            let changes = vec![Change { kind, hidden: false, is_net: true, changed_values, ..last }];
            (self.resources[&name].clone(), Pop { time, key, previous, changes, ..Pop::default() })
        };
        let mut pops: Vec<(Resource, Pop)> = self.changed.into_iter().map(pop).collect();
        pops.sort_by_key(|(_, pop)| pop.time);
        pops
    }
}
