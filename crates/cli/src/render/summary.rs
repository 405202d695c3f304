//! What is said on exit.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use kube_informer_recording::Resource;

use super::{brief, yaml};
use crate::text::count;
use crate::timeline::fights::{Fight, Fights};
use crate::timeline::loops::{Loop, Loops};
use crate::timeline::pop::Pop;
use crate::timeline::step::Step;
use crate::types::full_name;

/// Short-lived keys would otherwise grow the table for as long as the command runs.
const TRACKED_KEYS: usize = 20_000;
const TRACKED_WRITERS: usize = 8;
const ROWS_SHOWN: usize = 10;

#[derive(Default)]
pub(crate) struct Summary {
    pops: u64,
    deltas: u64,
    tombstones: u64,
    keys: HashMap<String, Activity>,
    pub(super) fights: Fights,
    pub(super) loops: Loops,
    pub(crate) has_printed_a_change: bool,
    /// Some of what was asked for could not be seen.
    pub(crate) may_lack_a_change: bool,
}

/// What the steps of a Pop show.
#[derive(Default)]
pub(super) struct Findings {
    /// A line for each fight or loop that has just begun to show.
    pub(super) news: Vec<String>,
    /// For each step, the loop that it is part of.
    pub(super) loops: Vec<Option<u64>>,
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

    pub(super) fn add(&mut self, pop: &Pop, resource: &Resource, steps: &[Step<'_>]) -> Findings {
        let (object, mut findings) = (format!("{} {}", full_name(resource), pop.key), Findings::default());
        self.pops += u64::from(!steps.is_empty());
        for step in steps {
            self.deltas += 1;
            self.tombstones += u64::from(step.change.tombstone);
            // An Event is written again each time that it happens.
            let fights = if step.is_event { Vec::new() } else { self.fights.add(&object, step) };
            findings.news.extend(
                fights.iter().map(|it| format!("{:.0} fight: {}  {}", step.time, it.object, fight(it))),
            );
            let may_loop = !step.is_event && !self.fights.covers(&object, step);
            let round = may_loop.then(|| self.loops.add(&object, step)).flatten();
            let news = round.as_ref().and_then(|it| it.news);
            findings
                .news
                .extend(news.map(|it| format!("{:.0} loop: {}  {}", step.time, it.object, hot_loop(it))));
            findings.loops.push(round.map(|it| it.id));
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
        findings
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
        let fights = self.fights.all().into_iter().map(|it| (it.changes, &it.object, fight(it)));
        lines.extend(table("fights:", fights.collect()));
        let loops = self.loops.all().into_iter().map(|it| (it.changes, &it.object, hot_loop(it)));
        lines.extend(table("loops:", loops.collect()));
        lines
    }
}

fn table(heading: &str, rows: Vec<(u64, &String, String)>) -> Vec<String> {
    let mut lines = Vec::from_iter((!rows.is_empty()).then(|| heading.to_owned()));
    let shown = rows.iter().take(ROWS_SHOWN);
    lines.extend(shown.map(|(changes, object, words)| format!("{changes:>7}  {object}  {words}")));
    lines.extend((rows.len() > ROWS_SHOWN).then(|| format!("         and {} more", rows.len() - ROWS_SHOWN)));
    lines
}

pub(super) fn fight(Fight { path, values, sides, .. }: &Fight) -> String {
    let latest = brief::values(values.each_ref().map(Option::as_ref));
    let [one, other] = [0, 1].map(|at| {
        let side = &sides[at];
        let values = match &Vec::from_iter(side.values.iter().map(yaml::inline))[..] {
            [] | [_] => latest[at].clone(),
            [others @ .., last] => format!("{} or {last}", others.join(", ")),
        };
        match Vec::from_iter(side.writers.iter().map(String::as_str)).join(", ") {
            writers if writers.is_empty() => format!("{values} (writer unknown)"),
            writers => format!("{values} (by {writers})"),
        }
    });
    format!("{path} flips between {one} and {other}")
}

pub(super) fn hot_loop(Loop { paths, writers, .. }: &Loop) -> String {
    let by =
        if writers.is_empty() { "writer unknown".to_owned() } else { format!("by {}", writers.join(", ")) };
    let more = if paths.len() > 1 { format!(", with {} more,", paths.len() - 1) } else { String::new() };
    format!("{}{more} is written again and again ({by})", paths[0])
}
