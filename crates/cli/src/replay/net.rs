//! `--net`: how the objects at the end of a period differ from those at its start.

use std::collections::{BTreeMap, BTreeSet};

use kube_informer::DeltaKind;
use kube_informer_recording::Id;

use crate::timeline::mask;
use crate::timeline::object::Object;
use crate::timeline::pop::{Change, Pop};

/// It holds the first state and the last change of each object that changes.
#[derive(Default)]
pub(super) struct NetChanges {
    changed: BTreeMap<Id, Changed>,
    /// Those of an earlier cluster.
    closed: Vec<(Id, Changed)>,
}

struct Changed {
    first: Option<Object>,
    /// It existed at first, in a state that the recording lacks.
    is_first_unknown: bool,
    /// The last change.
    last: Change,
    values: BTreeSet<String>,
}

impl NetChanges {
    /// Later changes are of another cluster's objects, even under the same names.
    pub(super) fn close(&mut self) {
        self.closed.extend(std::mem::take(&mut self.changed));
    }

    /// The change must have its time.
    pub(super) fn add(&mut self, id: Id, before: Option<Object>, change: Change) {
        let mut changed = self.changed.remove(&id).unwrap_or_else(|| Changed {
            is_first_unknown: before.is_none()
                && matches!(change.kind, DeltaKind::Updated | DeltaKind::Deleted),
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
        if changed.first.is_some() || changed.is_first_unknown || changed.last.outcome().is_some() {
            self.changed.insert(id, changed);
        }
    }

    /// One change for each object, with its type's name, in the order of their last changes.
    pub(super) fn into_pops(self) -> Vec<(String, Pop)> {
        let pop = |((name, key), Changed { first, is_first_unknown, last, values }): (Id, Changed)| {
            let kind = match (&first, last.outcome()) {
                (_, None) => DeltaKind::Deleted,
                (None, _) if !is_first_unknown => DeltaKind::Added,
                (Some(first), Some(now)) if first.uid() != now.uid() => DeltaKind::Replaced,
                _ => DeltaKind::Updated,
            };
            let previous = first.filter(|_| kind != DeltaKind::Deleted);
            let (time, changed_values) = (last.arrived.unwrap_or_default(), values.into_iter().collect());
            let changes = vec![Change { kind, hidden: false, is_net: true, changed_values, ..last }];
            (name, Pop { time, key, previous, changes, ..Pop::default() })
        };
        let mut pops: Vec<(String, Pop)> = self.closed.into_iter().chain(self.changed).map(pop).collect();
        pops.sort_by_key(|(_, pop)| pop.time);
        pops
    }
}
