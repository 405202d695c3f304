//! The objects that a recording holds, from one run to the next.
//!
//! A run's first list shows what changed since the run before, but only as far as the two can be compared:
//!
//! 1. Both select the same objects, in the same cluster. Where a run does not name its cluster, one uid that
//!    they share shows that it is the same.
//! 2. An object is gone only if the later list of its type is whole, and new only if an earlier one was.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::cluster::ClusterId;
use crate::format::{Note, Pop, Record, Resource};

/// By how much the recorder's clock and the server's may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// A type's [full name](Resource::full_name), and an object's key.
pub type Id = (String, String);

/// What an [`Inventory`] has to know of an object.
pub trait Identity {
    /// `metadata.uid`.
    fn uid(&self) -> &str;
    /// `metadata.resourceVersion`.
    fn resource_version(&self) -> &str;
    /// `metadata.creationTimestamp`. It is rarely asked for.
    fn created(&self) -> Option<SystemTime>;
}

/// What a key held before a change.
#[derive(Debug)]
pub enum Before<T> {
    /// This, in the same run.
    Live(T),
    /// This, when an earlier run last saw it.
    Earlier(T),
    /// No object.
    Nothing,
    /// The recording does not say.
    Unknown,
}

/// Why a run cannot be compared with the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// It selects other objects.
    Scope,
    /// Its objects are those of another cluster, or of a restored one.
    Cluster,
    /// It lacks this many objects, and nothing shows that it is of the same cluster.
    Unproven(usize),
    /// The line that tells what it selects is lost.
    Damage,
}

/// By type and key.
type Objects<T> = BTreeMap<String, BTreeMap<String, T>>;

/// Give it each record with [`observe`](Self::observe), and each of a Pop's changes with [`apply`](Self::apply).
#[derive(Debug)]
pub struct Inventory<T> {
    live: Objects<T>,
    /// Those of earlier runs that this one has not had, each with the start of the last run that did.
    earlier: Objects<(T, SystemTime)>,
    /// The types of which an earlier run had a whole list.
    once_listed: BTreeSet<String>,
    run: Run,
    /// What the latest `started` note says.
    scope: Option<String>,
    cluster: Option<ClusterId>,
    is_scope_lost: bool,
    /// Those of the last first list, where runs do not name their cluster.
    listed_uids: HashSet<String>,
    /// The start of the run before this one.
    last_started: Option<SystemTime>,
    breaks: Vec<(SystemTime, Break)>,
}

#[derive(Debug, Default)]
struct Run {
    /// By position. With several names, a type has a position for each.
    types: Vec<String>,
    /// The types of which it selects one object, with that one's key.
    only: BTreeMap<String, String>,
    listed_positions: BTreeSet<usize>,
    /// The time of its first record.
    started: Option<SystemTime>,
    has_notes: bool,
    is_same_cluster: bool,
    /// A line is lost, which may have been of any list that was not complete by then.
    is_damaged: bool,
    listed: BTreeSet<String>,
    listed_uids: HashSet<String>,
    /// They exist, and are not in the list.
    set_aside: BTreeSet<Id>,
}

impl Run {
    fn set_types(&mut self, types: &[Resource]) {
        self.types = types.iter().map(Resource::full_name).collect();
        self.only = types.iter().filter_map(|it| Some((it.full_name(), it.only.clone()?))).collect();
    }

    /// Whether a whole list of the type has the object, if it exists.
    fn would_list(&self, name: &str, key: &str) -> bool {
        self.only.get(name).is_none_or(|only| only == key)
            && !self.set_aside.contains(&(name.to_owned(), key.to_owned()))
    }
}

impl<T> Default for Inventory<T> {
    fn default() -> Self {
        let (live, earlier, once_listed, run, scope, cluster) = Default::default();
        let (is_scope_lost, listed_uids, last_started, breaks) = Default::default();
        Self {
            live,
            earlier,
            once_listed,
            run,
            scope,
            cluster,
            is_scope_lost,
            listed_uids,
            last_started,
            breaks,
        }
    }
}

impl<T: Identity> Inventory<T> {
    /// Gives the objects that this record proves to have gone between two runs.
    pub fn observe(&mut self, record: &Record) -> Vec<(Id, T)> {
        if let Some(time) = record.time().filter(|_| self.run.started.is_none()) {
            self.begin_run(time, record);
        }
        match record {
            Record::Run(types) => {
                let gone = self.end_run();
                self.run.set_types(types);
                return gone;
            }
            Record::Types(_, types) => self.run.set_types(types),
            Record::Damaged(_) => self.run.is_damaged = true,
            Record::Note(_, position, Note::Listed) if !self.run.is_damaged => {
                let Run { types, listed_positions, listed, .. } = &mut self.run;
                listed_positions.insert(*position);
                let is_whole = |name: &&String| {
                    (0..types.len()).all(|at| types[at] != **name || listed_positions.contains(&at))
                };
                listed.extend(types.get(*position).filter(is_whole).cloned());
                if self.run.is_same_cluster {
                    return self.take_unlisted();
                }
            }
            Record::Note(_, position, Note::SetAside { key }) => {
                self.run
                    .set_aside
                    .extend(self.run.types.get(*position).map(|name| (name.clone(), key.clone())));
            }
            Record::Pop(pop) if pop.initial => self.compare_uid(pop),
            Record::Note(..) | Record::Pop(_) => {}
        }
        Vec::new()
    }

    /// Call it after the last record. Gives what [`observe`](Self::observe) does.
    pub fn end_run(&mut self) -> Vec<(Id, T)> {
        if let Run { started: Some(_), has_notes: false, is_damaged: false, types, listed, .. } =
            &mut self.run
        {
            listed.extend(types.iter().cloned());
        }
        let mut gone = self.take_unlisted();
        let Run { started, is_same_cluster, listed, listed_uids, set_aside, only, .. } =
            std::mem::take(&mut self.run);
        self.once_listed.extend(listed.into_iter().filter(|name| !only.contains_key(name)));
        // Such an object is not new when a later run has it.
        set_aside.iter().for_each(|(name, _)| _ = self.once_listed.remove(name));
        if !listed_uids.is_empty() {
            self.listed_uids = listed_uids;
        }
        if let Some(started) = started {
            if !is_same_cluster && !gone.is_empty() {
                self.breaks.push((started, Break::Unproven(std::mem::take(&mut gone).len())));
            }
            self.last_started = Some(started);
        }
        gone
    }

    /// Notes what a key holds now.
    pub fn apply(&mut self, (name, key): &Id, now: Option<T>) -> Before<T> {
        let mut earlier = self.earlier.get_mut(name).and_then(|objects| objects.remove(key));
        if let Some(((old, seen), new)) =
            earlier.as_ref().zip(now.as_ref()).filter(|_| !self.run.is_same_cluster)
        {
            if old.uid() == new.uid() {
                self.run.is_same_cluster = true;
            } else if !can_succeed(old, *seen, new) {
                self.break_off(Break::Cluster);
                earlier = None;
            }
        }
        let objects = self.live.entry(name.clone()).or_default();
        let live = match now {
            Some(object) => objects.insert(key.clone(), object),
            None => objects.remove(key),
        };
        match (live, earlier) {
            (Some(object), _) => Before::Live(object),
            (None, Some((object, _))) => Before::Earlier(object),
            (None, None) if self.once_listed.contains(name) => Before::Nothing,
            (None, None) => Before::Unknown,
        }
    }

    /// The breaks that were found since the last call, each with the start of the later run.
    pub fn take_breaks(&mut self) -> Vec<(SystemTime, Break)> {
        std::mem::take(&mut self.breaks)
    }

    /// The objects of the latest run, by type and key.
    pub fn into_objects(self) -> impl Iterator<Item = (Id, T)> {
        let of_type = |(name, objects): (String, BTreeMap<String, T>)| {
            objects.into_iter().map(move |(key, object)| ((name.clone(), key), object))
        };
        self.live.into_iter().flat_map(of_type)
    }

    fn begin_run(&mut self, time: SystemTime, first: &Record) {
        let (scope, cluster) = match first {
            Record::Note(_, _, Note::Started { scope, cluster, .. }) => {
                (Some(scope.clone()), cluster.clone())
            }
            _ => (None, None),
        };
        (self.run.started, self.run.has_notes) = (Some(time), scope.is_some());
        let clusters = self.cluster.as_ref().zip(cluster.as_ref());
        self.run.is_same_cluster = clusters.is_some();
        let is_lost = scope.is_none() && (self.run.is_damaged || self.scope.is_some());
        let was_lost = std::mem::replace(&mut self.is_scope_lost, is_lost);
        let found = if clusters.is_some_and(|(was, is)| was.mismatch(is).is_some()) {
            Some(Break::Cluster)
        } else if self.scope.as_ref().zip(scope.as_ref()).is_some_and(|(was, is)| was != is) {
            Some(Break::Scope)
        } else {
            (was_lost || is_lost).then_some(Break::Damage)
        };
        (self.scope, self.cluster) = (scope, cluster);
        let Some(seen) = self.last_started else { return };
        for (name, objects) in std::mem::take(&mut self.live) {
            let objects = objects.into_iter().map(|(key, object)| (key, (object, seen)));
            self.earlier.entry(name).or_default().extend(objects);
        }
        if let Some(found) = found {
            self.break_off(found);
        }
    }

    /// It looks at all of a first list, since the caller may apply only a part.
    fn compare_uid(&mut self, pop: &Pop) {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            uid: String,
        }
        if self.cluster.is_some() && (self.run.is_same_cluster || self.listed_uids.is_empty()) {
            return;
        }
        let object = pop.deltas.last().and_then(|it| serde_json::from_str::<Object>(it.object.get()).ok());
        if let Some(Object { metadata: Metadata { uid } }) = object {
            self.run.is_same_cluster |= self.listed_uids.contains(&uid);
            self.run.listed_uids.insert(uid);
        }
    }

    fn break_off(&mut self, why: Break) {
        self.earlier.clear();
        self.once_listed.clear();
        self.breaks.extend(self.run.started.map(|started| (started, why)));
    }

    /// The earlier objects of the types whose lists are whole.
    fn take_unlisted(&mut self) -> Vec<(Id, T)> {
        let mut gone = Vec::new();
        for (name, objects) in self.earlier.iter_mut().filter(|(name, _)| self.run.listed.contains(*name)) {
            let unlisted = objects.extract_if(.., |key, _| self.run.would_list(name, key));
            gone.extend(unlisted.map(|(key, (object, _))| ((name.clone(), key), object)));
        }
        gone
    }
}

/// Whether `new` can have taken the name in the cluster that still had `old` at the time `seen`.
fn can_succeed(old: &impl Identity, seen: SystemTime, new: &impl Identity) -> bool {
    let versions = old.resource_version().parse::<u64>().ok().zip(new.resource_version().parse::<u64>().ok());
    let is_too_old = |created| seen.duration_since(created).is_ok_and(|age| age > CLOCK_SKEW);
    versions.is_none_or(|(old, new)| old < new) && !new.created().is_some_and(is_too_old)
}
