//! Which of a recording's Pops are wanted, as a server would have selected them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use kube_informer::DeltaKind;
use kube_informer_recording::{self as recording, Resource};

use super::selector::Selector;
use crate::args::{Target, View};
use crate::stderr::say;
use crate::timeline::family::Family;
use crate::timeline::object::Object;
use crate::timeline::pop::Pop;
use crate::timeline::record::from_recorded;
use crate::types::{Catalog, CatalogEntry, EVERY_TYPE, NAMESPACES, full_name};

pub(super) struct Selection {
    targets: Vec<Target>,
    excluded: Vec<String>,
    namespace: Option<String>,
    selector: Selector,
    max_depth: usize,
    family: Option<Family>,
    /// The run's types, and for each the targets that want it. `None` if it is of no use, even as a child.
    pub(super) resources: Vec<Resource>,
    wanting: Vec<Option<Vec<usize>>>,
    /// The objects of the current run that are selected, or with `--children` may come to be.
    known: HashMap<(usize, String), Object>,
    /// The uids of the first list's objects that the selector has kept out.
    unselected: HashSet<String>,
    /// A type may be missing from one run and present in the next, so this is an error only at the end.
    unresolved: BTreeMap<usize, Option<anyhow::Error>>,
    targets_seen: BTreeSet<usize>,
    has_namespace: bool,
    fields_never_seen: Option<Vec<String>>,
}

impl Selection {
    pub(super) fn new(mut targets: Vec<Target>, namespace: Option<String>, view: &View) -> Result<Self> {
        let [labels, fields] =
            [&view.selector, &view.field_selector].map(|it| it.as_deref().unwrap_or_default());
        if targets.is_empty() {
            targets.push(Target { type_name: "all".into(), name: None });
        }
        Ok(Self {
            targets,
            excluded: view.exclude.clone(),
            namespace: namespace.filter(|name| !name.is_empty() && !view.all_namespaces),
            selector: Selector::parse(labels, fields)?,
            max_depth: view.max_depth,
            family: view.children.then(Family::default),
            resources: Vec::new(),
            wanting: Vec::new(),
            known: HashMap::new(),
            unselected: HashSet::new(),
            unresolved: BTreeMap::new(),
            targets_seen: BTreeSet::new(),
            has_namespace: false,
            fields_never_seen: None,
        })
    }

    pub(super) fn start_run(&mut self) {
        self.known.clear();
        self.unselected.clear();
        self.family.iter_mut().for_each(|family| *family = Family::default());
    }

    pub(super) fn set_types(&mut self, resources: Vec<Resource>) {
        let entry = |it: &Resource| CatalogEntry {
            resource: it.clone(),
            categories: vec!["all".into()],
            watchable: true,
        };
        let catalog = Catalog {
            entries: resources.iter().filter(|it| it.is_known()).map(entry).collect(),
            unavailable: Vec::new(),
        };
        let mut wanting: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, target) in self.targets.iter().enumerate() {
            match catalog.resolve(&target.type_name, "the recording") {
                Ok(found) => {
                    let is_wanted = |it: &&Resource| {
                        target.type_name != EVERY_TYPE
                            || it.namespaced
                            || self.namespace.is_none()
                            || full_name(it) == NAMESPACES
                    };
                    found
                        .iter()
                        .filter(is_wanted)
                        .for_each(|it| wanting.entry(full_name(it)).or_default().push(at));
                    self.unresolved.insert(at, None);
                }
                Err(error) => _ = self.unresolved.entry(at).or_insert(Some(error)),
            }
        }
        let (excluded, _) = catalog.excluded(&self.excluded);
        let of = |name: String| {
            wanting
                .get(&name)
                .cloned()
                .or(self.family.as_ref().map(|_| Vec::new()))
                .filter(|_| !name.is_empty() && !excluded.contains(&name))
        };
        (self.wanting, self.resources) = (resources.iter().map(full_name).map(of).collect(), resources);
    }

    /// By position, the name of each type that is wanted.
    pub(super) fn types(&self) -> Vec<Option<String>> {
        self.resources
            .iter()
            .zip(&self.wanting)
            .map(|(it, wanting)| wanting.as_ref().map(|_| full_name(it)))
            .collect()
    }

    /// Whether the run has the object, although it has not given it out.
    pub(super) fn keeps_out(&self, (name, key): &recording::Id, uid: &str) -> bool {
        let is_held = |at: usize| self.known.get(&(at, key.clone())).is_some_and(|it| it.uid() == uid);
        self.unselected.contains(uid)
            || (0..self.resources.len()).any(|at| is_held(at) && full_name(&self.resources[at]) == *name)
    }

    /// Whether a target that wants this type wants an object of this name. Under `-n`, `'*'` has only that Namespace.
    fn names(&self, target: usize, source: usize, name: &str) -> bool {
        let Target { type_name, name: only } = &self.targets[target];
        let is_a_namespace = type_name == EVERY_TYPE && !self.resources[source].namespaced;
        only.iter().chain(self.namespace.iter().filter(|_| is_a_namespace)).all(|only| only == name)
    }

    /// Whether it wants an object of this key, as far as a key tells.
    pub(super) fn may_want(&self, source: usize, key: &str) -> bool {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let names_it = |at: &usize| self.names(*at, source, name);
        let wanting = self.wanting.get(source).and_then(Option::as_ref);
        wanting.is_some_and(|it| self.family.is_some() || it.iter().any(names_it))
            && self.namespace.as_ref().is_none_or(|only| only == namespace || namespace.is_empty())
    }

    /// Each with what its key held before.
    pub(super) fn take(&mut self, recorded: recording::Pop) -> Vec<Pop> {
        let (source, (namespace, name)) =
            (recorded.resource, recorded.key.split_once('/').unwrap_or(("", &recorded.key)));
        let is_here = self.namespace.as_ref().is_none_or(|only| only == namespace);
        self.has_namespace |= is_here;
        let Some(wanting) =
            self.wanting[source].as_ref().filter(|_| is_here || !self.resources[source].namespaced)
        else {
            return Vec::new();
        };
        let naming = Vec::from_iter(wanting.iter().copied().filter(|at| self.names(*at, source, name)));
        let is_named = !naming.is_empty();
        self.targets_seen.extend(naming);
        if !is_named && self.family.is_none() {
            return Vec::new();
        }
        let mut pop = from_recorded(recorded, self.max_depth);
        let id = (source, pop.key.clone());
        pop.previous = self.known.remove(&id);
        if !self.selector.is_empty() && self.family.is_none() {
            self.select(&mut pop);
        }
        let now = pop.changes.last().map_or(pop.previous.as_ref(), |change| change.outcome());
        self.known.extend(now.map(|object| (id, object.clone())));
        let Some(family) = &mut self.family else { return vec![pop] };
        let is_root = |object: &Object| {
            is_named && (self.selector.is_empty() || self.selector.matches(&object.value()))
        };
        family.admit(pop, is_root, |source, key| self.known.get(&(source, key.to_owned())).cloned())
    }

    /// As on a server, an object that comes into the selection is added and one that leaves it is deleted.
    fn select(&mut self, pop: &mut Pop) {
        let mut held = pop.previous.clone();
        pop.changes.retain_mut(|change| {
            let value = change.object.value();
            let absent = self.selector.absent_fields(&value);
            self.fields_never_seen
                .get_or_insert_with(|| absent.clone())
                .retain(|field| absent.contains(field));
            match (self.selector.matches(&value), held.take()) {
                (true, None) if change.kind == DeltaKind::Updated => change.kind = DeltaKind::Added,
                (true, _) => {}
                (false, Some(last)) => {
                    change.left |= change.outcome().is_some_and(|object| object.uid() == last.uid());
                    change.tombstone |= change.is_listed();
                    (change.kind, change.object) = (DeltaKind::Deleted, last);
                    change.changed_values.clear();
                }
                (false, None) => {
                    let listed = change.outcome().filter(|_| pop.initial);
                    self.unselected.extend(listed.map(|object| object.uid().to_owned()));
                    return false;
                }
            }
            held = change.outcome().cloned();
            true
        });
    }

    /// Says what was asked for and never came. A type is an error.
    pub(super) fn finish(self) -> Result<()> {
        if let Some(error) = self.unresolved.into_values().flatten().next() {
            return Err(error);
        }
        for field in self.fields_never_seen.unwrap_or_default() {
            say(format!("no recorded object has the field {field}"));
        }
        if let Some(namespace) = self.namespace.filter(|_| !self.has_namespace) {
            say(format!("no recorded object is in namespace {namespace}"));
        }
        for (at, Target { type_name, name }) in self.targets.iter().enumerate() {
            if let Some(name) = name.as_ref().filter(|_| !self.targets_seen.contains(&at)) {
                say(format!("no recorded object is {type_name}/{name}"));
            }
        }
        Ok(())
    }
}
