//! A lane for each object, and how they belong together: a child under one owner, an Event beside its object.
//!
//! A name that is used again gets a new lane. An owner, or an Event's object, that has no change of its own on the
//! page gets an empty one. Links are made at the end, since a child or an Event may come before its object.

use std::collections::HashMap;

use jiff::Timestamp;
use kube_informer_recording::Resource;
use serde::Serialize;
use serde_json::Value;

use super::entry::{Entry, Role};
use super::history::History;
use super::safe;
use crate::timeline::event::Reference;
use crate::timeline::object::Object;
use crate::timeline::pop::Pop;
use crate::timeline::step::Step;
use crate::timeline::symptoms::holding_finalizers;
use crate::types::full_name;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lane {
    kind: String,
    key: String,
    /// Empty if the recording has no object of its type.
    type_name: String,
    owner: Option<usize>,
    /// For an Event, the lane in which it is drawn.
    about: Option<usize>,
    /// The part of the page that has its history.
    pub(super) part: usize,
}

struct Draft {
    object: Reference,
    since: Timestamp,
    owner: Option<Reference>,
    about: Option<Reference>,
    history: History,
}

#[derive(Default)]
pub(super) struct Lanes {
    drafts: Vec<Draft>,
    by_object: HashMap<Reference, usize>,
    by_uid: HashMap<String, usize>,
    /// By kind and key, the oldest first.
    by_name: HashMap<(String, String), Vec<usize>>,
    /// By group and kind.
    type_names: HashMap<(String, String), String>,
    /// By uid, the objects that exist, whatever the filters leave out. Each has its key.
    live: HashMap<String, (String, Object)>,
}

/// Its controller, or else its first owner.
fn owner_of(object: &Value) -> Option<Reference> {
    let owners = object["metadata"]["ownerReferences"].as_array()?;
    let owner = owners.iter().find(|it| it["controller"] == true).or(owners.first())?;
    Some(Reference::new(owner, object["metadata"]["namespace"].as_str().unwrap_or_default()))
}

impl Lanes {
    /// For every Pop, also one of which nothing is shown.
    pub(super) fn observe(&mut self, pop: &Pop, resource: &Resource, until: Timestamp) {
        let kind = (resource.group.clone(), resource.kind.clone());
        self.type_names.entry(kind).or_insert_with(|| full_name(resource));
        let mut before = pop.previous.as_ref();
        for (change, _) in pop.changes.iter().zip(pop.times()).filter(|(_, time)| *time <= until) {
            self.live.remove(before.unwrap_or(&change.object).uid());
            before = change.outcome();
            self.live.extend(before.map(|it| (it.uid().to_owned(), (pop.key.clone(), it.clone()))));
        }
    }

    pub(super) fn of(&mut self, key: &str, resource: &Resource, step: &Step<'_>) -> (usize, &mut History) {
        let (group, kind) = (resource.group.clone(), resource.kind.clone());
        let object = Reference { group, kind, key: key.to_owned(), uid: step.change.object.uid().to_owned() };
        let at = self.by_object.get(&object).copied().unwrap_or_else(|| self.add(object, step.time, None));
        let draft = &mut self.drafts[at];
        // An orphan stays under the owner that it had.
        draft.owner = owner_of(step.sides().1).or(draft.owner.take());
        draft.about = step.event().map(|event| event.about);
        (at, &mut draft.history)
    }

    fn add(&mut self, object: Reference, since: Timestamp, owner: Option<Reference>) -> usize {
        let at = self.drafts.len();
        self.by_object.insert(object.clone(), at);
        self.by_uid.extend((!object.uid.is_empty()).then(|| (object.uid.clone(), at)));
        self.by_name.entry((object.kind.clone(), object.key.clone())).or_default().push(at);
        self.drafts.push(Draft { object, since, owner, about: None, history: History::default() });
        at
    }

    fn type_name(&self, object: &Reference) -> &str {
        self.type_names.get(&(object.group.clone(), object.kind.clone())).map_or("", String::as_str)
    }

    /// As a fight names it: the type with the key, and the uid.
    pub(super) fn identity(&self, lane: usize) -> (String, &str) {
        let object = &self.drafts[lane].object;
        (format!("{} {}", self.type_name(object), object.key), &object.uid)
    }

    /// Makes a warning of each delete that finalizers still hold up at the end.
    pub(super) fn warn_of_finalizers(&self, entries: &mut [Entry]) {
        for entry in entries.iter_mut().filter(|it| matches!(it.role, Role::Delete | Role::Baseline)) {
            let Some((_, object)) = self.live.get(&self.drafts[entry.lane].object.uid) else { continue };
            let object = object.value();
            let finalizers = holding_finalizers(&object).join(", ");
            // One that was there at first has a request of its own, if that came later.
            let requested = object["metadata"]["deletionTimestamp"].as_str().and_then(|it| it.parse().ok());
            let came_later = requested.is_some_and(|it: Timestamp| it.as_second() >= entry.time / 1000);
            if !finalizers.is_empty() && (entry.role == Role::Delete || !came_later) {
                (entry.role, entry.label) = (Role::Warning, "Delete not finished".into());
                entry.message = safe(&format!("at the end it still waits for the finalizer {finalizers}"));
            }
        }
    }

    /// The lane of an object that is named at that time. Without a uid, it is the one that had the name then.
    fn resolve(&mut self, mut object: Reference, time: Timestamp) -> usize {
        let namesakes = self.by_name.get(&(object.kind.clone(), object.key.clone()));
        let known = match namesakes.filter(|_| object.uid.is_empty()) {
            Some(all) => all.get(all.partition_point(|at| self.drafts[*at].since <= time).saturating_sub(1)),
            None => self.by_uid.get(&object.uid),
        };
        if let Some(at) = known {
            return *at;
        }
        let mut owner = None;
        if let Some((key, live)) = self.live.get(&object.uid) {
            (object.key, owner) = (key.clone(), owner_of(&live.value()));
        }
        self.add(object, Timestamp::MAX, owner)
    }

    /// Gives the JSON of each lane's history too.
    pub(super) fn finish(mut self) -> (Vec<Lane>, Vec<String>) {
        let mut lanes: Vec<Lane> = Vec::new();
        // It grows while it is read.
        while let Some(draft) = self.drafts.get(lanes.len()) {
            let (Draft { object, since, .. }, links) = (draft, [draft.owner.clone(), draft.about.clone()]);
            let [kind, key, type_name] = [&object.kind, &object.key, self.type_name(object)].map(safe);
            let since = *since;
            let [owner, about] = links.map(|link| Some(self.resolve(link?, since)));
            lanes.push(Lane { kind, key, type_name, owner, about, part: 0 });
        }
        // Only an object's own lane is drawn, so nothing can stand in that of an Event.
        let is_event: Vec<bool> = lanes.iter().map(|lane| lane.about.is_some()).collect();
        for lane in &mut lanes {
            lane.about.take_if(|at| is_event[*at]);
            lane.owner.take_if(|at| is_event[*at]);
        }
        cut_cycles(&mut lanes);
        (lanes, self.drafts.into_iter().map(|draft| draft.history.into_json()).collect())
    }
}

/// Objects may own each other. Then one of them loses its owner.
fn cut_cycles(lanes: &mut [Lane]) {
    let mut reached_from: Vec<Option<usize>> = vec![None; lanes.len()];
    for start in 0..lanes.len() {
        let mut next = Some(start);
        while let Some(at) = next.filter(|at| reached_from[*at].is_none()) {
            reached_from[at] = Some(start);
            lanes[at].owner.take_if(|owner| reached_from[*owner] == Some(start));
            next = lanes[at].owner;
        }
    }
}
