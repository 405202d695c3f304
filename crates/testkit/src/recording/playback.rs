//! A recording's changes, made again on the embedded server.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    path::{Path, PathBuf},
    rc::Rc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::api::{ApiResource, GroupVersionKind};
use kube_informer_recording::{Delta, Reader, Record, Resource};
use serde_json::Value;

use super::Error;
use crate::Server;

/// A type's `group/plural`, and an object's key.
type Id = (String, String);

/// Makes a recording's changes on an embedded [`Server`], in the order of their Pops.
///
/// Objects keep their uids and get new resourceVersions. A masked Secret value becomes `masked-N`, with a new `N`
/// whenever the real one changed. Dropping this leaves the server as it is.
#[derive(Debug)]
pub struct Playback<'a> {
    server: &'a Server,
    path: PathBuf,
    steps: VecDeque<(Id, Delta)>,
    /// How often each masked value has changed.
    generations: HashMap<(Id, String), u64>,
}

impl<'a> Playback<'a> {
    /// Reads the whole file, serves its types, and stores the objects of its first list.
    ///
    /// Where a file holds several runs, each later run's first list is played as the changes that lead to it.
    pub fn start(server: &'a Server, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut plan = Plan::default();
        let mut names = Vec::new();
        for record in Reader::open(path).map_err(Error::wrap)? {
            let record = record.map_err(Error::wrap)?;
            let is_new_run = matches!(record, Record::Run(_));
            match record {
                Record::Note(..) => {}
                Record::Run(resources) | Record::Types(_, resources) => {
                    for Resource { group, version, kind, plural, namespaced, .. } in &resources {
                        let kind = GroupVersionKind::gvk(group, version, kind);
                        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
                        server.define(&resource, *namespaced).map_err(|error| Error::new(path, error))?;
                    }
                    names = resources.iter().map(|it| format!("{}/{}", it.group, it.plural)).collect();
                    if is_new_run {
                        plan.start_run(&names);
                    }
                }
                Record::Pop(pop) => plan.add((names[pop.resource].clone(), pop.key), pop.initial, pop.deltas),
            }
        }
        plan.end_list();
        let Plan { first_list, steps, .. } = plan;
        let mut playback = Self { server, path: path.to_owned(), steps, generations: HashMap::new() };
        for (id, delta) in first_list {
            playback.apply(id, &delta)?;
        }
        Ok(playback)
    }

    /// Makes the next change. `false` if none was left.
    pub fn step(&mut self) -> Result<bool, Error> {
        let Some((id, delta)) = self.steps.pop_front() else { return Ok(false) };
        self.apply(id, &delta).map(|()| true)
    }

    /// How many changes are left.
    pub fn remaining(&self) -> usize {
        self.steps.len()
    }

    fn apply(&mut self, id: Id, delta: &Delta) -> Result<(), Error> {
        let fail =
            |why: &dyn std::fmt::Display| Error::new(&self.path, format!("cannot serve {}: {why}", id.1));
        let mut object: Value = serde_json::from_str(delta.object.get()).map_err(|error| fail(&error))?;
        if let Some(Value::Object(values)) = object.get_mut("data").filter(|_| delta.masked) {
            for (name, value) in values {
                let generation = self.generations.entry((id.clone(), name.clone())).or_default();
                *generation += u64::from(delta.changed_values.contains(&format!("data.{name}")));
                *value = STANDARD.encode(format!("masked-{generation}")).into();
            }
        }
        let done =
            if delta.kind == "Deleted" { self.server.unload(&object) } else { self.server.load(&object) };
        done.map_err(|error| fail(&error))
    }
}

/// Turns deltas, which repeat objects at every list, into changes.
#[derive(Default)]
struct Plan {
    runs: usize,
    first_list: Vec<(Id, Delta)>,
    steps: VecDeque<(Id, Delta)>,
    live: BTreeMap<Id, Rc<Delta>>,
    /// Objects of earlier runs that this run's first list has not had so far.
    unlisted: BTreeMap<Id, Rc<Delta>>,
    /// The number of steps at the end of that list so far.
    list_end: usize,
}

impl Plan {
    fn start_run(&mut self, resources: &[String]) {
        self.end_list();
        self.runs += 1;
        self.unlisted = self.live.clone();
        self.unlisted.retain(|(resource, _), _| resources.contains(resource));
        self.list_end = self.steps.len();
    }

    fn add(&mut self, id: Id, initial: bool, deltas: Vec<Delta>) {
        if initial {
            self.unlisted.remove(&id);
        }
        for delta in deltas {
            let listed = matches!(&*delta.kind, "Replaced" | "Sync");
            let before = match &*delta.kind {
                "Deleted" => self.live.remove(&id),
                _ => self.live.insert(id.clone(), Rc::new(delta.clone())),
            };
            match before {
                Some(before) if listed && before.object.get() == delta.object.get() => {}
                None if delta.kind == "Deleted" => {}
                None if listed && initial && self.runs == 1 => self.first_list.push((id.clone(), delta)),
                _ => self.steps.push_back((id.clone(), delta)),
            }
        }
        if initial {
            self.list_end = self.steps.len();
        }
    }

    /// What the list lacked was deleted between the runs.
    fn end_list(&mut self) {
        let later = self.steps.split_off(self.list_end);
        for (id, last) in std::mem::take(&mut self.unlisted) {
            if self.live.get(&id).is_some_and(|live| Rc::ptr_eq(live, &last)) {
                self.live.remove(&id);
            }
            self.steps.push_back((id, Delta { kind: "Deleted".into(), ..Delta::clone(&last) }));
        }
        self.steps.extend(later);
    }
}
