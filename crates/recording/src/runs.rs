//! From lines to records: which run each line belongs to, and which types that run has.
//!
//! A lost line may have been the one that names the types. So from there to the next `run` line, each Pop's
//! type is checked against its object, and taken from that object where the run does not have it.

use std::{
    collections::{HashMap, VecDeque},
    time::SystemTime,
};

use serde::Deserialize;

use crate::format::{Line, Note, Pop, Record, Resource};

const DELTA_TYPES: [&str; 5] = ["Added", "Updated", "Replaced", "Sync", "Deleted"];
/// No run has more. A position beyond this is damage, and must not size a list.
const MOST_TYPES: usize = 10_000;

#[derive(Debug, Default)]
pub(crate) struct Runs {
    ready: VecDeque<Record>,
    /// `None` before the first run.
    types: Option<Vec<Resource>>,
    /// All that were named so far, by group and kind.
    named: HashMap<(String, String), Resource>,
    has_lines: bool,
    has_notes: bool,
    is_in_doubt: bool,
    follows_damage: bool,
    /// The time of a note that the next `run` line continues the run.
    continued: Option<SystemTime>,
    /// A `run` line after a lost one, which may have been such a note. The next line tells.
    undecided: Option<Vec<Resource>>,
}

impl Runs {
    pub(crate) fn next_record(&mut self) -> Option<Record> {
        self.ready.pop_front()
    }

    pub(crate) fn lose(&mut self, number: usize, why: &str) {
        if let Some(types) = self.undecided.take() {
            self.begin(types);
        }
        self.ready.push_back(Record::Damaged(format!("line {number} is damaged: {why}")));
        (self.is_in_doubt, self.follows_damage, self.continued) = (true, true, None);
    }

    pub(crate) fn take(&mut self, number: usize, line: Line<'_>) {
        match line {
            Line::Run(types) => self.take_types(types.into_owned()),
            Line::Pop(pop) => {
                self.follows_damage = false;
                if let Err(why) = self.take_pop(number, pop.into_owned()) {
                    self.lose(number, why);
                }
            }
        }
    }

    fn take_types(&mut self, types: Vec<Resource>) {
        self.named.extend(types.iter().map(|it| ((it.group.clone(), it.kind.clone()), it.clone())));
        self.is_in_doubt = false;
        match (self.continued.take(), std::mem::take(&mut self.follows_damage)) {
            (Some(time), _) => self.extend(time, types),
            (None, true) if self.has_notes => self.undecided = Some(types),
            (None, _) => self.begin(types),
        }
    }

    fn begin(&mut self, types: Vec<Resource>) {
        self.ready.push_back(Record::Run(types.clone()));
        (self.types, self.undecided, self.has_lines, self.has_notes) = (Some(types), None, false, false);
    }

    fn extend(&mut self, time: SystemTime, types: Vec<Resource>) {
        self.ready.push_back(Record::Types(time, types.clone()));
        self.types = Some(types);
    }

    fn take_pop(&mut self, number: usize, pop: Pop) -> Result<(), &'static str> {
        let is_start = matches!(pop.note, Some(Note::Started { .. }));
        match self.undecided.take() {
            Some(types) if is_start => self.begin(types),
            Some(types) => self.extend(pop.time, types),
            None if is_start && (self.types.is_none() || (self.has_lines && self.is_in_doubt)) => {
                self.begin(Vec::new());
                self.is_in_doubt = true;
            }
            None if self.types.is_none() => {
                self.begin(Vec::new());
                if !std::mem::replace(&mut self.is_in_doubt, true) {
                    self.ready
                        .push_back(Record::Damaged(format!("what came before line {number} is missing")));
                }
            }
            None => {}
        }
        if pop.note.is_none() && pop.key.is_empty() {
            return Err("it has neither a key nor a note");
        }
        if pop.deltas.iter().any(|delta| !DELTA_TYPES.contains(&&*delta.kind)) {
            return Err("a delta has an unknown type");
        }
        if self.is_in_doubt && pop.resource < MOST_TYPES {
            self.check_type(&pop);
        }
        let is_known = self.type_at(pop.resource).is_some();
        (self.has_lines, self.has_notes, self.continued) = (true, self.has_notes || is_start, None);
        match pop.note {
            Some(Note::Continued) => self.continued = Some(pop.time),
            Some(note) if is_known || matches!(note, Note::Started { .. } | Note::Stopped) => {
                self.ready.push_back(Record::Note(pop.time, pop.resource, note));
            }
            // It is about a type that has had no object to tell its name.
            Some(_) if self.is_in_doubt => {}
            None if is_known => self.ready.push_back(Record::Pop(pop)),
            _ => return Err("its resource is not among those of the run"),
        }
        Ok(())
    }

    fn type_at(&self, position: usize) -> Option<&Resource> {
        self.types.as_ref()?.get(position).filter(|it| it.is_known())
    }

    fn check_type(&mut self, pop: &Pop) {
        let Some(found) = type_of(pop) else { return };
        let name = (found.group.clone(), found.kind.clone());
        match self.type_at(pop.resource) {
            Some(known) if (&known.group, &known.kind) == (&name.0, &name.1) => return,
            // A first list of another type: the start of its run is lost.
            Some(_) if pop.initial => self.begin(Vec::new()),
            Some(_) => return,
            None => {}
        }
        let mut types = self.types.take().unwrap_or_default();
        types.resize(types.len().max(pop.resource + 1), Resource::new("", "", "", "", false));
        types[pop.resource] = self.named.get(&name).cloned().unwrap_or(found);
        self.extend(pop.time, types);
    }
}

/// An object does not say its plural, so that is formed as in English.
fn type_of(pop: &Pop) -> Option<Resource> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct TypeMeta {
        api_version: String,
        kind: String,
    }
    let TypeMeta { api_version, kind } = serde_json::from_str(pop.deltas.first()?.object.get()).ok()?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let singular = kind.to_lowercase();
    let plural = match singular.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        Some(stem) => format!("{stem}ies"),
        None if singular == "endpoints" => singular,
        None if ["s", "x", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => singular + "es",
        None => singular + "s",
    };
    Some(Resource::new(group, version, &kind, &plural, pop.key.contains('/')))
}
