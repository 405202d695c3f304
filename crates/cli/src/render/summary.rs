//! What is said on exit.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use kube_informer_recording::Resource;

use crate::{
    text::count,
    timeline::{managers, object::Object, pop::Pop},
    types::full_name,
};

/// Short-lived keys would otherwise grow the table for as long as the command runs.
const TRACKED_KEYS: usize = 20_000;
const TRACKED_WRITERS: usize = 8;

#[derive(Default)]
pub(crate) struct Summary {
    pops: u64,
    deltas: u64,
    tombstones: u64,
    keys: HashMap<String, Activity>,
}

#[derive(Default)]
struct Activity {
    changes: u64,
    writers: BTreeSet<String>,
}

impl Summary {
    pub(crate) fn add(&mut self, pop: &Pop, resource: &Resource) {
        self.pops += u64::from(pop.shown().next().is_some());
        for (before, change) in pop.shown() {
            self.deltas += 1;
            self.tombstones += u64::from(change.tombstone);
            if change.is_listed() {
                continue;
            }
            let activity = self.keys.entry(format!("{} {}", full_name(resource), pop.key)).or_default();
            activity.changes += 1;
            if let Some(after) = change.outcome().filter(|_| activity.writers.len() < TRACKED_WRITERS) {
                let old = before.map(Object::stamps).unwrap_or_default();
                activity.writers.extend(managers::by_stamps(&old, &after.stamps()));
            }
        }
        if self.keys.len() > TRACKED_KEYS {
            let mut keys: Vec<_> = self.keys.drain().collect();
            keys.sort_unstable_by_key(|(_, activity)| Reverse(activity.changes));
            self.keys.extend(keys.into_iter().take(TRACKED_KEYS / 2));
        }
    }

    /// `relists` is `None` in a replay, which does not know.
    pub(crate) fn lines(&self, relists: Option<u64>) -> Vec<String> {
        let mut lines = vec![format!(
            "summary: {}, {} ({} coalesced), {}{}",
            count(self.pops, "Pop"),
            count(self.deltas, "delta"),
            self.deltas - self.pops,
            count(self.tombstones, "tombstone"),
            relists.map(|relists| format!(", {}", count(relists, "relist"))).unwrap_or_default(),
        )];
        let mut keys: Vec<_> = self.keys.iter().collect();
        keys.sort_unstable_by_key(|(key, activity)| (Reverse(activity.changes), *key));
        if !keys.is_empty() {
            lines.push("busiest keys:".into());
        }
        for (key, Activity { changes, writers }) in keys.into_iter().take(5) {
            let by = if writers.is_empty() { "" } else { "  by " };
            let writers = writers.iter().cloned().collect::<Vec<_>>().join(", ");
            lines.push(format!("{changes:>7}  {key}{by}{writers}"));
        }
        lines
    }
}
