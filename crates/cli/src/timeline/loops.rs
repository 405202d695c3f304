//! Finds hot loops: one writer changes the same fields of an object ten times within fifteen seconds.
//!
//! Kubernetes' own controllers are left out, since they count that quickly in every large rollout.

use std::collections::{HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::echo::is_kubernetes;
use super::step::Step;

const CHANGES: usize = 10;
const WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// Beyond this, the series that have paused are forgotten.
const TRACKED_SERIES: usize = 20_000;
const MOST_LOOPS: usize = 1000;

pub(crate) struct Loop {
    /// The type and the key.
    pub(crate) object: String,
    pub(crate) uid: String,
    pub(crate) paths: Vec<String>,
    pub(crate) writers: Vec<String>,
    pub(crate) changes: u64,
    /// Its first change and its last.
    pub(crate) span: [Timestamp; 2],
}

#[derive(Default)]
struct Series {
    /// Those of its latest changes.
    times: VecDeque<Timestamp>,
    is_loop: bool,
}

#[derive(Default)]
pub(crate) struct Loops {
    series: HashMap<u64, Series>,
    found: HashMap<u64, Loop>,
}

/// A change that is part of a loop.
pub(crate) struct Round<'a> {
    /// The same for all changes of the loop.
    pub(crate) id: u64,
    /// The loop, if this change is the first to show it.
    pub(crate) news: Option<&'a Loop>,
}

impl Loops {
    pub(crate) fn add(&mut self, object: &str, step: &Step<'_>) -> Option<Round<'_>> {
        let paths: Vec<&str> = step.fields().map(|field| &*field.path).collect();
        if paths.is_empty() || !step.is_update() || step.change.is_listed() {
            return None;
        }
        let (uid, writers) = (step.change.object.uid(), step.writers());
        if writers.iter().any(|it| is_kubernetes(it)) {
            return None;
        }
        let is_recent = |time: &Timestamp| step.time.duration_since(*time) <= WITHIN;
        if self.series.len() >= TRACKED_SERIES {
            self.series
                .retain(|_, series| series.times.len() > 1 && series.times.back().is_some_and(is_recent));
            if self.series.len() >= TRACKED_SERIES / 2 {
                self.series.clear();
            }
        }
        let id = xxh3_64(format!("{object} {uid} {paths:?} {writers:?}").as_bytes());
        let series = self.series.entry(id).or_default();
        series.times.retain(is_recent);
        // A loop goes on until it pauses.
        let goes_on = series.is_loop && !series.times.is_empty();
        series.times.push_back(step.time);
        series.is_loop = goes_on || series.times.len() >= CHANGES;
        let is_new = !self.found.contains_key(&id);
        if !series.is_loop {
            return None;
        }
        // One that is still going on is not pushed out, or it would be news at its next change.
        if is_new && self.found.len() >= MOST_LOOPS {
            let ended = self.found.iter().filter(|(_, it)| !is_recent(&it.span[1]));
            let Some(oldest) = ended.min_by_key(|(id, it)| (it.span[1], **id)).map(|(id, _)| *id) else {
                series.times.truncate(CHANGES);
                return None;
            };
            self.found.remove(&oldest);
        }
        let found = self.found.entry(id).or_insert_with(|| Loop {
            object: object.to_owned(),
            uid: uid.to_owned(),
            paths: paths.into_iter().map(str::to_owned).collect(),
            writers,
            changes: 0,
            span: [series.times[0]; 2],
        });
        found.changes += if goes_on { 1 } else { CHANGES as u64 };
        found.span[1] = step.time;
        series.times = VecDeque::from([step.time]);
        Some(Round { id, news: is_new.then_some(found) })
    }

    /// The longest first.
    pub(crate) fn all(&self) -> Vec<&Loop> {
        let mut loops: Vec<&Loop> = self.found.values().collect();
        loops.sort_unstable_by_key(|it| (std::cmp::Reverse(it.changes), &it.object, &it.paths, it.span));
        loops
    }
}
