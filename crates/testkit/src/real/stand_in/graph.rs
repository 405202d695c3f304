//! What the watches have shown, and which objects to look at because of it.
//!
//! It holds only the objects that may need something done: those with owners, those being deleted, and definitions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::api::{Node, Type, group_of};

pub(super) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

#[derive(Default)]
pub(super) struct Graph {
    /// By `plural.group`.
    types: BTreeMap<String, Arc<Type>>,
    /// The types whose definitions were deleted, and so all their objects.
    removed_types: BTreeMap<String, Arc<Type>>,
    /// By uid, as are the next three.
    nodes: HashMap<String, Arc<Node>>,
    dependents: HashMap<String, BTreeSet<String>>,
    /// The namespaces and claims that are being deleted, which any object may hold up.
    deleting: HashSet<String>,
    queued: HashSet<String>,
    queue: VecDeque<String>,
    /// Definitions that were deleted. They are no longer among the nodes.
    deleted_definitions: Vec<Arc<Node>>,
}

/// What is known of the type that an owner reference names.
pub(super) enum OwnerType {
    Served(Arc<Type>),
    /// With the name of its definition.
    Removed(String),
    Unknown,
}

impl Graph {
    /// False if it is known already, in this version.
    pub(super) fn add_type(&mut self, served: &Arc<Type>) -> bool {
        self.removed_types.remove(&served.id());
        self.types.insert(served.id(), served.clone()).is_none_or(|known| known != *served)
    }

    pub(super) fn remove_type(&mut self, id: &str) {
        let Some(removed) = self.types.remove(id) else { return };
        self.replace(&removed, Vec::new());
        self.removed_types.insert(id.to_owned(), removed);
    }

    pub(super) fn types(&self) -> Vec<Arc<Type>> {
        self.types.values().cloned().collect()
    }

    pub(super) fn type_of(&self, owner: &OwnerReference) -> OwnerType {
        let find =
            |types: &BTreeMap<String, Arc<Type>>| types.values().find(|known| is_of(owner, known)).cloned();
        let removed = || {
            find(&self.removed_types).map_or(OwnerType::Unknown, |removed| OwnerType::Removed(removed.id()))
        };
        find(&self.types).map_or_else(removed, OwnerType::Served)
    }

    pub(super) fn dependents_of(&self, uid: &str) -> Vec<Arc<Node>> {
        self.dependents
            .get(uid)
            .into_iter()
            .flatten()
            .filter_map(|uid| self.nodes.get(uid).cloned())
            .collect()
    }

    /// Takes in a list. Any object of its type may have been deleted unseen.
    pub(super) fn replace(&mut self, of: &Type, listed: Vec<Node>) {
        let (id, living) = (of.id(), listed.iter().map(|node| node.uid.clone()).collect::<HashSet<_>>());
        for node in self.nodes.values().cloned().collect::<Vec<_>>() {
            if node.of.id() == id && !living.contains(&node.uid) {
                self.record(node, true);
            } else if node.deleting || node.owners.iter().any(|owner| is_of(owner, of)) {
                self.look_again(&node);
            }
        }
        listed.into_iter().for_each(|node| self.observe(node, false));
    }

    pub(super) fn observe(&mut self, node: Node, is_deleted: bool) {
        self.record(Arc::new(node), is_deleted);
    }

    fn record(&mut self, node: Arc<Node>, is_deleted: bool) {
        let old = self.forget(&node.uid);
        let is_definition = node.of.id() == CRDS;
        let has_other_owners = old.as_ref().map_or(&[][..], |old| &old.owners) != node.owners;
        if is_deleted || node.deleting {
            self.dependents_of(&node.uid).iter().for_each(|dependent| self.look_again(dependent));
        }
        // Its owners, its namespace or its claims may have been waiting for this.
        if is_deleted || (has_other_owners && old.is_some()) {
            let owners = old.iter().flat_map(|old| &old.owners).map(|owner| &owner.uid);
            let waiting = if is_deleted { self.deleting.iter() } else { Default::default() };
            let waiting: Vec<_> =
                waiting.chain(owners).filter_map(|uid| self.nodes.get(uid).cloned()).collect();
            waiting.iter().filter(|other| other.deleting).for_each(|other| self.look_again(other));
        }
        if is_deleted {
            self.deleted_definitions.extend(is_definition.then_some(node));
        } else if is_definition || node.deleting || !node.owners.is_empty() {
            for owner in &node.owners {
                self.dependents.entry(owner.uid.clone()).or_default().insert(node.uid.clone());
            }
            if node.deleting && matches!(&*node.of.kind, "Namespace" | "PersistentVolumeClaim") {
                self.deleting.insert(node.uid.clone());
            }
            if is_definition || node.deleting || has_other_owners {
                self.look_again(&node);
            }
            self.nodes.insert(node.uid.clone(), node);
        }
    }

    fn forget(&mut self, uid: &str) -> Option<Arc<Node>> {
        let node = self.nodes.remove(uid)?;
        self.deleting.remove(uid);
        for owner in &node.owners {
            let Some(dependents) = self.dependents.get_mut(&owner.uid) else { continue };
            dependents.remove(uid);
            if dependents.is_empty() {
                self.dependents.remove(&owner.uid);
            }
        }
        Some(node)
    }

    pub(super) fn look_again(&mut self, node: &Node) {
        if self.queued.insert(node.uid.clone()) {
            self.queue.push_back(node.uid.clone());
        }
    }

    /// After a look that has failed.
    pub(super) fn retry(&mut self, node: Arc<Node>) {
        match self.nodes.contains_key(&node.uid) {
            true => self.look_again(&node),
            false => self.deleted_definitions.extend((node.of.id() == CRDS).then_some(node)),
        }
    }

    /// The next object to look at, as it was last seen.
    pub(super) fn next(&mut self) -> Option<Arc<Node>> {
        while let Some(uid) = self.queue.pop_front() {
            self.queued.remove(&uid);
            if let Some(node) = self.nodes.get(&uid) {
                return Some(node.clone());
            }
        }
        self.deleted_definitions.pop()
    }
}

fn is_of(owner: &OwnerReference, of: &Type) -> bool {
    owner.kind == of.kind && group_of(&owner.api_version) == group_of(&of.api_version)
}
