//! Turns a recording's deltas, which repeat objects at every list, into the changes that a server has to make.

use std::{
    collections::{HashMap, VecDeque},
    time::SystemTime,
};

use jiff::Timestamp;
use kube_informer_recording::{Break, Delta, Id, Identity, Inventory, Pop, Record, Resource};
use serde::Deserialize;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) first_list: Vec<(Id, Delta)>,
    pub(super) steps: VecDeque<(Id, Delta)>,
    pub(super) notices: Vec<String>,
    runs: usize,
    types: Vec<Resource>,
    /// What the server holds after the steps so far.
    served: HashMap<Id, Delta>,
    inventory: Inventory<Metadata>,
    /// The number of steps at the end of this run's first list so far.
    list_end: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
}

impl Metadata {
    fn of(delta: &Delta) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        serde_json::from_str::<Object>(delta.object.get()).map(|it| it.metadata).unwrap_or_default()
    }
}

impl Identity for Metadata {
    fn uid(&self) -> &str {
        &self.uid
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }

    fn created(&self) -> Option<SystemTime> {
        self.creation_timestamp.map(Into::into)
    }
}

impl Plan {
    pub(super) fn add(&mut self, record: Record) {
        let gone = self.inventory.observe(&record);
        self.delete(gone);
        match record {
            Record::Run(types) => {
                (self.types, self.runs, self.list_end) = (types, self.runs + 1, self.steps.len())
            }
            Record::Types(_, types) => self.types = types,
            Record::Pop(pop) => self.add_pop(pop),
            Record::Damaged(words) => self.notices.push(words),
            Record::Note(..) => {}
        }
    }

    pub(super) fn finish(&mut self) {
        let gone = self.inventory.end_run();
        self.delete(gone);
        for (time, why) in self.inventory.take_breaks() {
            let why = match why {
                Break::Scope => "has another namespace, selector or shard",
                Break::Cluster => "is of another cluster",
                Break::Unproven(_) => "may be of another cluster",
                Break::Damage => "may select other objects",
            };
            let time = Timestamp::try_from(time).unwrap_or_default();
            self.notices.push(format!("the run from {time:.3} on {why}, so what it lacks is not deleted"));
        }
    }

    fn add_pop(&mut self, Pop { resource, key, initial, deltas, .. }: Pop) {
        let id: Id = (self.types[resource].full_name(), key);
        for delta in deltas {
            let (is_listed, is_delete) =
                (matches!(&*delta.kind, "Replaced" | "Sync"), delta.kind == "Deleted");
            self.inventory.apply(&id, (!is_delete).then(|| Metadata::of(&delta)));
            let before = match is_delete {
                true => self.served.remove(&id),
                false => self.served.insert(id.clone(), delta.clone()),
            };
            match before {
                Some(before) if is_listed && before.object.get() == delta.object.get() => {}
                None if is_delete => {}
                None if is_listed && initial && self.runs == 1 => self.first_list.push((id.clone(), delta)),
                _ => self.steps.push_back((id.clone(), delta)),
            }
        }
        if initial {
            self.list_end = self.steps.len();
        }
    }

    /// They went between two runs, so before the later one's changes.
    fn delete(&mut self, gone: Vec<(Id, Metadata)>) {
        for (id, _) in gone {
            if let Some(last) = self.served.remove(&id) {
                self.steps.insert(self.list_end, (id, Delta { kind: "Deleted".into(), ..last }));
                self.list_end += 1;
            }
        }
    }
}
