//! What is said on exit.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use kube_informer_recording::Resource;

use super::brief;
use crate::{
    text::count,
    timeline::{
        fights::{Fight, Fights},
        pop::Pop,
        step::Step,
    },
    types::full_name,
};

/// Short-lived keys would otherwise grow the table for as long as the command runs.
const TRACKED_KEYS: usize = 20_000;
const TRACKED_WRITERS: usize = 8;
const FIGHTS_SHOWN: usize = 10;

#[derive(Default)]
pub(crate) struct Summary {
    pops: u64,
    deltas: u64,
    tombstones: u64,
    keys: HashMap<String, Activity>,
    fights: Fights,
    pub(crate) has_printed_a_change: bool,
    /// Some of what was asked for could not be seen.
    pub(crate) may_lack_a_change: bool,
}

/// What `--exit-code` reports.
pub(crate) enum Verdict {
    Unchanged,
    Changed,
    /// No change was printed, and there may have been one.
    Unknown,
}

#[derive(Default)]
struct Activity {
    changes: u64,
    writers: BTreeSet<String>,
}

impl Summary {
    pub(crate) fn verdict(&self) -> Verdict {
        match (self.has_printed_a_change, self.may_lack_a_change) {
            (true, _) => Verdict::Changed,
            (false, true) => Verdict::Unknown,
            (false, false) => Verdict::Unchanged,
        }
    }

    /// Gives a line for each fight that has just begun to show.
    pub(crate) fn add(&mut self, pop: &Pop, resource: &Resource, steps: &[Step<'_>]) -> Vec<String> {
        let (object, mut lines) = (format!("{} {}", full_name(resource), pop.key), Vec::new());
        self.pops += u64::from(!steps.is_empty());
        for step in steps {
            self.deltas += 1;
            self.tombstones += u64::from(step.change.tombstone);
            let fights = self.fights.add(&object, step);
            lines.extend(fights.iter().map(|it| format!("{:.0} fight: {}", step.time, fight(it))));
            if step.change.is_listed() {
                continue;
            }
            let activity = self.keys.entry(object.clone()).or_default();
            activity.changes += 1;
            if activity.writers.len() < TRACKED_WRITERS {
                activity.writers.extend(step.all_writers());
            }
        }
        if self.keys.len() > TRACKED_KEYS {
            let mut keys: Vec<_> = self.keys.drain().collect();
            keys.sort_unstable_by_key(|(_, activity)| Reverse(activity.changes));
            self.keys.extend(keys.into_iter().take(TRACKED_KEYS / 2));
        }
        lines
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
        let fights = self.fights.all();
        lines.extend((!fights.is_empty()).then(|| "fights:".to_owned()));
        lines.extend(fights.iter().take(FIGHTS_SHOWN).map(|it| format!("{:>7}  {}", it.changes, fight(it))));
        lines.extend(
            (fights.len() > FIGHTS_SHOWN)
                .then(|| format!("         and {} more", fights.len() - FIGHTS_SHOWN)),
        );
        lines
    }
}

fn fight(Fight { object, path, sides, .. }: &Fight) -> String {
    let values = brief::values(sides.each_ref().map(|(value, _)| value.as_ref()));
    let [one, other] =
        [0, 1].map(|side| match Vec::from_iter(sides[side].1.iter().map(String::as_str)).join(", ") {
            writers if writers.is_empty() => format!("{} (writer unknown)", values[side]),
            writers => format!("{} (by {writers})", values[side]),
        });
    format!("{object}  {path} flips between {one} and {other}")
}
