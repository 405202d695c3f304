//! One Pop, whether it comes from a DeltaFIFO or from a recording.

use jiff::Timestamp;
use kube_informer::{Delta, DeltaKind, Deltas, PackedObject};

use crate::timeline::object::Object;

#[derive(Clone, Default)]
pub(crate) struct Pop {
    pub(crate) time: Timestamp,
    /// Its position among the watched types.
    pub(crate) source: usize,
    pub(crate) key: String,
    pub(crate) initial: bool,
    /// The first list is told as the difference from an earlier run.
    pub(crate) follows_a_state: bool,
    /// What the key held before the first change.
    pub(crate) previous: Option<Object>,
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) kind: DeltaKind,
    pub(crate) tombstone: bool,
    /// Not to be printed, but the next change starts from it.
    pub(crate) hidden: bool,
    /// A delete of an object that still exists, outside the selectors.
    pub(crate) left: bool,
    /// A delete that may be such a one: the server has not said.
    pub(crate) may_have_left: bool,
    /// An update that stands for any number of writes.
    pub(crate) is_net: bool,
    /// When it came from the server, if that is known.
    pub(crate) arrived: Option<Timestamp>,
    pub(crate) object: Object,
    /// The masked values that this change altered, as `data.KEY`, or [`UNKNOWN_VALUES`].
    pub(crate) changed_values: Vec<String>,
}

/// The values before the change were not kept.
pub(crate) const UNKNOWN_VALUES: &str = "*";

impl Change {
    pub(crate) fn new(kind: DeltaKind, object: Object) -> Self {
        let [tombstone, hidden, left, may_have_left, is_net] = [false; 5];
        let (arrived, changed_values) = Default::default();
        Self { kind, tombstone, hidden, left, may_have_left, is_net, arrived, object, changed_values }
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
        let mut before = previous.clone();
        let change = |delta: &Delta<PackedObject>| {
            let (object, tombstone) = (
                Object::Packed(delta.object().clone()),
                matches!(delta, Delta::Deleted(gone) if gone.is_tombstone()),
            );
            // A tombstone and a resync carry an object that came earlier.
            let is_fresh =
                !tombstone && !before.replace(object.clone()).is_some_and(|before| before.is(&object));
            let arrived = Timestamp::try_from(delta.object().arrived()).ok().filter(|_| is_fresh);
            Change { tombstone, arrived, ..Change::new(delta.kind(), object) }
        };
        // A resync repeats a placeholder for as long as the real object is set aside.
        let changes = deltas.iter().map(change).filter(|it| !(it.is_listed() && it.object.is_placeholder()));
        let (key, changes) = (deltas.key().to_string(), changes.collect());
        Self {
            time: Timestamp::now(),
            source,
            key,
            initial: deltas.is_initial(),
            follows_a_state: false,
            previous,
            changes,
        }
    }

    /// How many of its changes the first list put here. Others may be queued behind them.
    pub(crate) fn first_list_length(&self) -> usize {
        self.changes
            .iter()
            .take_while(|it| self.initial && (it.hidden || it.is_listed() || it.tombstone))
            .count()
    }

    pub(crate) fn hide_first_list(&mut self) {
        let length = self.first_list_length();
        self.changes[..length].iter_mut().for_each(|change| change.hidden = true);
    }

    /// When each change arrived. One of which that is not known came no later than the next, or than the Pop.
    pub(crate) fn times(&self) -> Vec<Timestamp> {
        let backwards = self.changes.iter().rev().scan(self.time, |later, change| {
            *later = change.arrived.unwrap_or(*later);
            Some(*later)
        });
        let mut times: Vec<Timestamp> = backwards.collect();
        times.reverse();
        times
    }

    /// The changes to print, each with what the key held before it.
    pub(crate) fn shown(&self) -> impl Iterator<Item = (Option<&Object>, &Change)> {
        let before = [self.previous.as_ref()].into_iter().chain(self.changes.iter().map(Change::outcome));
        before.zip(&self.changes).filter(|(_, change)| !change.hidden)
    }
}
