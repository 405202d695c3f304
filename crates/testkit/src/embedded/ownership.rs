//! Owner references, and an index from each owner to its dependents.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

/// What a delete does about the object's dependents.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Propagation {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "Background" => Some(Self::Background),
            "Foreground" => Some(Self::Foreground),
            "Orphan" => Some(Self::Orphan),
            _ => None,
        }
    }

    /// The finalizer that holds an owner until the collector has seen to its dependents.
    pub(super) fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Background => None,
            Self::Foreground => Some("foregroundDeletion"),
            Self::Orphan => Some("orphan"),
        }
    }

    pub(super) fn of_finalizer(finalizer: &Value) -> Option<Self> {
        let is_it = |policy: &Self| policy.finalizer().is_some_and(|name| finalizer == name);
        [Self::Foreground, Self::Orphan].into_iter().find(is_it)
    }

    /// What an object's finalizers ask for.
    pub(super) fn of(object: &Value) -> Option<Self> {
        object["metadata"]["finalizers"].as_array()?.iter().find_map(Self::of_finalizer)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) uid: String,
    /// A deletion of the owner in the foreground waits for this dependent.
    pub(super) blocks: bool,
}

impl Owner {
    pub(super) fn all_of(object: &Value) -> Vec<Self> {
        let read = |reference: &Value| {
            let [api_version, kind, name, uid] = ["apiVersion", "kind", "name", "uid"]
                .map(|field| reference[field].as_str().unwrap_or_default().to_owned());
            Self { api_version, kind, name, uid, blocks: reference["blockOwnerDeletion"] == true }
        };
        object["metadata"]["ownerReferences"].as_array().into_iter().flatten().map(read).collect()
    }
}

/// Where an object is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) storage: String,
    pub(super) key: String,
}

/// By the owner's uid: its dependents, each after whether it blocks.
#[derive(Clone, Default)]
pub(super) struct Dependents(HashMap<String, BTreeSet<(bool, Place)>>);

impl Dependents {
    pub(super) fn replace(&mut self, place: &Place, old: &[Owner], new: &[Owner]) {
        for owner in old {
            let Some(dependents) = self.0.get_mut(&owner.uid) else { continue };
            dependents.remove(&(owner.blocks, place.clone()));
            if dependents.is_empty() {
                self.0.remove(&owner.uid);
            }
        }
        for owner in new {
            self.0.entry(owner.uid.clone()).or_default().insert((owner.blocks, place.clone()));
        }
    }

    pub(super) fn of(&self, uid: &str) -> Vec<Place> {
        self.0.get(uid).into_iter().flatten().map(|(_, place)| place.clone()).collect()
    }

    pub(super) fn all(&self) -> BTreeSet<Place> {
        self.0.values().flatten().map(|(_, place)| place.clone()).collect()
    }

    pub(super) fn any_blocks(&self, uid: &str) -> bool {
        self.0.get(uid).and_then(BTreeSet::last).is_some_and(|(blocks, _)| *blocks)
    }
}
