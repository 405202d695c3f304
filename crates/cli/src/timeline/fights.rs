//! Finds the fields that writers take from each other.
//!
//! A change is an *undo* if it puts back the value that the field had before the other side began to write it. Two
//! undos between different writers are a fight, whatever values lie between. Where only one writer is known, it takes
//! three undos in a row, outside `status`: two programs may share a name. Kubernetes never fights itself that way,
//! but only passes on what is done to an owner.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::echo::is_kubernetes;
use super::fields::FieldChange;
use super::mask;
use super::step::Step;

/// A value that comes back after longer than this is a schedule, or chance.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);
/// Beyond this, the fields that have been still for longest are forgotten.
const TRACKED_FIELDS: usize = 50_000;
const MOST_WRITERS: usize = 8;
const MOST_VALUES: usize = 5;
/// In bytes of JSON. Of longer values, only the latest two are kept.
const SHORT_VALUE: usize = 40;
/// Beyond this, the one that ended longest ago is forgotten.
const MOST_FIGHTS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Fight {
    /// The type and the key.
    pub(crate) object: String,
    pub(crate) uid: String,
    pub(crate) path: String,
    /// The value that the latest undo replaced, and the one that it put back. `None` is the field's absence.
    pub(crate) values: [Option<Value>; 2],
    /// In the same order.
    pub(crate) sides: [Side; 2],
    pub(crate) changes: u64,
    /// Its first change and its last.
    pub(crate) span: [Timestamp; 2],
}

#[derive(Clone, Default)]
pub(crate) struct Side {
    /// Those who are known.
    pub(crate) writers: BTreeSet<String>,
    /// The first few short values that they have set.
    pub(crate) values: Vec<Value>,
}

/// What is remembered of a field. Values and writers are hashes.
#[derive(Default)]
struct History {
    value: u64,
    previous: u64,
    /// The value from before the latest writer began.
    base: u64,
    /// `None` if it is not known.
    writer: Option<u64>,
    last: Timestamp,
    /// From the first change that was undone.
    dispute: Dispute,
}

#[derive(Default)]
struct Dispute {
    /// The side that wrote before, and the side that wrote last.
    sides: [Side; 2],
    since: Timestamp,
    last_undo: Option<Timestamp>,
    changes: u64,
    /// Those of the changes that a fight has counted.
    counted: u64,
    undos_of_others: u32,
    undos_in_a_row: u32,
}

#[derive(Default)]
pub(crate) struct Fights {
    fields: HashMap<u64, History>,
    found: HashMap<u64, Fight>,
}

fn hash(value: Option<&Value>) -> u64 {
    value.map_or(0, |value| xxh3_64(value.to_string().as_bytes()))
}

impl Side {
    fn add(&mut self, field: &FieldChange) {
        self.writers.extend(field.by.iter().take(MOST_WRITERS.saturating_sub(self.writers.len())).cloned());
        let is_new = |value: &&Value| self.values.len() < MOST_VALUES && !self.values.contains(value);
        let value = field.new.as_ref().filter(is_new).filter(|it| it.to_string().len() <= SHORT_VALUE);
        self.values.extend(value.cloned());
    }
}

impl History {
    /// Says whether the change is an undo.
    fn add(&mut self, field: &FieldChange, time: Timestamp) -> bool {
        let writer = (!field.by.is_empty()).then(|| xxh3_64(field.by.concat().as_bytes()));
        let (mut old, mut new) = (hash(field.old.as_ref()), hash(field.new.as_ref()));
        // Nothing tells masked values apart, so each stands for its writer.
        if field.new.as_ref().and_then(Value::as_str).is_some_and(|new| new.contains(mask::AFTER)) {
            (old, new) = (self.value, writer.unwrap_or(self.value));
        }
        let is_recent = |then: Timestamp| time.duration_since(then) <= LONGEST_PAUSE;
        let follows = self.dispute.changes > 0 && old == self.value && old != new && is_recent(self.last);
        let is_by_another = follows && writer != self.writer;
        let goes_back = follows && new == self.previous;
        let is_undo = goes_back || (is_by_another && new == self.base);
        let is_disputed = follows && self.dispute.last_undo.is_some_and(is_recent);
        if !is_undo && !is_disputed {
            self.dispute = Dispute { since: time, ..Dispute::default() };
        }
        let dispute = &mut self.dispute;
        if is_undo || is_by_another {
            dispute.sides.swap(0, 1);
        }
        dispute.sides[1].add(field);
        dispute.changes += 1;
        dispute.undos_in_a_row = if goes_back { dispute.undos_in_a_row.saturating_add(1) } else { 0 };
        if is_undo {
            let is_of_another = is_by_another && writer.is_some() && self.writer.is_some();
            dispute.undos_of_others = dispute.undos_of_others.saturating_add(is_of_another.into());
            dispute.last_undo = Some(time);
        }
        if is_by_another || !follows {
            self.base = old;
        }
        (self.previous, self.value, self.writer, self.last) = (old, new, writer, time);
        is_undo
    }
}

impl Dispute {
    fn is_fight(&self, path: &str) -> bool {
        let mut writers = self.sides.iter().flat_map(|side| &side.writers).peekable();
        let is_all_kubernetes = writers.peek().is_some() && writers.all(|it| is_kubernetes(it));
        self.undos_of_others >= 2
            || (self.undos_in_a_row >= 3 && !path.starts_with("status") && !is_all_kubernetes)
    }
}

fn id_of(object: &str, uid: &str, field: &FieldChange) -> u64 {
    xxh3_64(format!("{object} {uid} {}", field.path).as_bytes())
}

impl Fights {
    /// Gives the fights that this step is the first to show.
    pub(crate) fn add(&mut self, object: &str, step: &Step<'_>) -> Vec<Fight> {
        let (uid, mut news) = (step.change.object.uid(), Vec::new());
        for field in step.fields().filter(|_| step.is_update()) {
            let id = id_of(object, uid, field);
            let history = self.fields.entry(id).or_default();
            let (is_undo, earlier) = (history.add(field, step.time), self.found.get(&id));
            let dispute = &mut history.dispute;
            if !(is_undo && dispute.is_fight(&field.path)) {
                continue;
            }
            let fight = Fight {
                object: object.to_owned(),
                uid: uid.to_owned(),
                path: field.path.clone(),
                values: [field.old.clone(), field.new.clone()],
                sides: dispute.sides.clone(),
                changes: earlier.map_or(0, |it| it.changes) + dispute.changes - dispute.counted,
                span: [earlier.map_or(dispute.since, |it| it.span[0]), step.time],
            };
            dispute.counted = dispute.changes;
            news.extend(earlier.is_none().then(|| fight.clone()));
            self.found.insert(id, fight);
            if self.found.len() > MOST_FIGHTS {
                let oldest = self.found.iter().min_by_key(|(id, it)| (it.span[1], **id)).map(|(id, _)| *id);
                self.found.retain(|id, _| Some(*id) != oldest);
            }
        }
        if self.fields.len() > TRACKED_FIELDS {
            let mut fields: Vec<(u64, History)> = self.fields.drain().collect();
            fields.sort_unstable_by_key(|(_, history)| std::cmp::Reverse(history.last));
            self.fields.extend(fields.into_iter().take(TRACKED_FIELDS / 2));
        }
        news
    }

    /// Whether one of the step's fields has been fought over.
    pub(crate) fn covers(&self, object: &str, step: &Step<'_>) -> bool {
        let uid = step.change.object.uid();
        !self.found.is_empty()
            && step.fields().any(|field| self.found.contains_key(&id_of(object, uid, field)))
    }

    /// The longest first.
    pub(crate) fn all(&self) -> Vec<&Fight> {
        let mut fights: Vec<&Fight> = self.found.values().collect();
        fights.sort_unstable_by_key(|fight| (std::cmp::Reverse(fight.changes), &fight.object, &fight.path));
        fights
    }
}
