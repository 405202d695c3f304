//! Finds the fields that flip back and forth.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::{mask, step::Step};

/// A value that comes back after longer than this is a schedule, or chance.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);
/// Beyond this, the fields that have been still for longest are forgotten.
const TRACKED_FIELDS: usize = 50_000;
const MOST_WRITERS: usize = 8;
const MOST_FIGHTS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Fight {
    /// The type and the key.
    pub(crate) object: String,
    pub(crate) path: String,
    /// `None` is the field's absence. Each has those who are known to have set it.
    pub(crate) sides: [(Option<Value>, BTreeSet<String>); 2],
    pub(crate) changes: u64,
}

/// A field's latest changes, which go between the same two values.
struct Run {
    /// Those of the value that it had, and of the one that it has.
    hashes: [u64; 2],
    writers: [BTreeSet<String>; 2],
    changes: u64,
    last: Timestamp,
}

#[derive(Default)]
pub(crate) struct Fights {
    runs: HashMap<u64, Run>,
    found: HashMap<u64, Fight>,
}

fn hash(value: Option<&Value>) -> u64 {
    value.map_or(0, |value| xxh3_64(value.to_string().as_bytes()))
}

impl Fights {
    /// Gives the fights that this step is the first to show.
    pub(crate) fn add(&mut self, object: &str, step: &Step<'_>) -> Vec<Fight> {
        let mut news: Vec<Fight> = Vec::new();
        for field in step.fields().filter(|_| step.is_update()) {
            let id = xxh3_64(format!("{object} {} {}", step.change.object.uid(), field.path).as_bytes());
            let mut hashes = [hash(field.old.as_ref()), hash(field.new.as_ref())];
            // Nothing tells masked values apart, so each stands for its writer.
            if field.new.as_ref().and_then(Value::as_str).is_some_and(|new| new.contains(mask::AFTER)) {
                hashes = [
                    self.runs.get(&id).map_or(0, |run| run.hashes[1]),
                    xxh3_64(field.by.concat().as_bytes()),
                ];
                if hashes[0] == hashes[1] || field.by.is_empty() {
                    self.runs.remove(&id);
                    continue;
                }
            }
            let goes_back = |run: &Run| {
                run.hashes == [hashes[1], hashes[0]] && step.time.duration_since(run.last) <= LONGEST_PAUSE
            };
            let (changes, [mut of_new, of_old]) = self
                .runs
                .remove(&id)
                .filter(goes_back)
                .map(|run| (run.changes, run.writers))
                .unwrap_or_default();
            of_new.extend(field.by.iter().take(MOST_WRITERS.saturating_sub(of_new.len())).cloned());
            let run = Run { hashes, writers: [of_old, of_new], changes: changes + 1, last: step.time };
            if is_fight(&field.path, &run) && (self.found.len() < MOST_FIGHTS || self.found.contains_key(&id))
            {
                let [of_old, of_new] = run.writers.clone();
                let (sides, earlier) =
                    ([(field.old.clone(), of_old), (field.new.clone(), of_new)], self.found.get(&id));
                let changes = earlier.map_or(run.changes, |fight| fight.changes + 1);
                let fight = Fight { object: object.to_owned(), path: field.path.clone(), sides, changes };
                news.extend(earlier.is_none().then(|| fight.clone()));
                self.found.insert(id, fight);
            }
            self.runs.insert(id, run);
        }
        if self.runs.len() > TRACKED_FIELDS {
            let mut runs: Vec<(u64, Run)> = self.runs.drain().collect();
            runs.sort_unstable_by_key(|(_, run)| std::cmp::Reverse(run.last));
            self.runs.extend(runs.into_iter().take(TRACKED_FIELDS / 2));
        }
        news
    }

    /// The longest first.
    pub(crate) fn all(&self) -> Vec<&Fight> {
        let mut fights: Vec<&Fight> = self.found.values().collect();
        fights.sort_unstable_by_key(|fight| (std::cmp::Reverse(fight.changes), &fight.object, &fight.path));
        fights
    }
}

/// A change and its undoing are no fight yet. A status that its one controller moves to and fro only reports.
fn is_fight(path: &str, run: &Run) -> bool {
    match run.writers.iter().flatten().collect::<BTreeSet<&String>>().len() {
        2.. => run.changes >= 3,
        _ => run.changes >= 4 && !path.starts_with("status"),
    }
}
