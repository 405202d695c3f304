//! One Pop, whether it comes from a DeltaFIFO or from a recording.

use jiff::Timestamp;
use kube_informer::{Delta, DeltaKind, Deltas, PackedObject};

use crate::timeline::object::Object;

pub(crate) struct Pop {
    pub(crate) time: Timestamp,
    /// Its position among the watched types.
    pub(crate) source: usize,
    pub(crate) key: String,
    pub(crate) initial: bool,
    /// What the key held before the first change.
    pub(crate) previous: Option<Object>,
    pub(crate) changes: Vec<Change>,
}

pub(crate) struct Change {
    pub(crate) kind: DeltaKind,
    pub(crate) tombstone: bool,
    /// Not to be printed, but the next change starts from it.
    pub(crate) hidden: bool,
    pub(crate) object: Object,
    /// The masked values that this change altered, as `data.KEY`, or [`UNKNOWN_VALUES`].
    pub(crate) changed_values: Vec<String>,
}

/// The values before the change were not kept.
pub(crate) const UNKNOWN_VALUES: &str = "*";

impl Change {
    pub(crate) fn new(kind: DeltaKind, object: Object) -> Self {
        Self { kind, tombstone: false, hidden: false, object, changed_values: Vec::new() }
    }

    pub(crate) fn tombstone(last_known: Object) -> Self {
        Self { tombstone: true, ..Self::new(DeltaKind::Deleted, last_known) }
    }

    /// Whether it comes from a list or a resync, and so says nothing about a write.
    pub(crate) fn is_listed(&self) -> bool {
        matches!(self.kind, DeltaKind::Replaced | DeltaKind::Sync)
    }

    /// Whether another object has taken the name, with no delete in between. A relist can find that.
    pub(crate) fn recreates(&self, before: Option<&Object>) -> bool {
        before.is_some_and(|before| before.uid() != self.object.uid())
    }

    /// What the key holds afterwards.
    pub(crate) fn outcome(&self) -> Option<&Object> {
        (self.kind != DeltaKind::Deleted).then_some(&self.object)
    }
}

impl Pop {
    pub(crate) fn new(source: usize, deltas: &Deltas<PackedObject>, previous: Option<Object>) -> Self {
        let change = |delta: &Delta<PackedObject>| Change {
            tombstone: matches!(delta, Delta::Deleted(gone) if gone.is_tombstone()),
            ..Change::new(delta.kind(), Object::Packed(delta.object().clone()))
        };
        // A resync repeats a placeholder for as long as the real object is set aside.
        let changes = deltas.iter().map(change).filter(|it| !(it.is_listed() && it.object.is_placeholder()));
        let (key, changes) = (deltas.key().to_string(), changes.collect());
        Self { time: Timestamp::now(), source, key, initial: deltas.is_initial(), previous, changes }
    }

    /// Hides what the first list put here. A change that was queued behind it still shows.
    pub(crate) fn hide_first_list(&mut self) {
        if self.initial {
            let listed = self.changes.iter_mut().take_while(|it| it.hidden || it.is_listed() || it.tombstone);
            listed.for_each(|change| change.hidden = true);
        }
    }

    /// Whether what is printed of it comes from the first list.
    pub(crate) fn shows_first_list(&self) -> bool {
        self.initial && self.shown().next().is_some_and(|(_, first)| first.is_listed() || first.tombstone)
    }

    /// The changes to print, each with what the key held before it.
    pub(crate) fn shown(&self) -> impl Iterator<Item = (Option<&Object>, &Change)> {
        let before = [self.previous.as_ref()].into_iter().chain(self.changes.iter().map(Change::outcome));
        before.zip(&self.changes).filter(|(_, change)| !change.hidden)
    }
}
