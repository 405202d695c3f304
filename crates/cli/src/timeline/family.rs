//! `--children`: the objects that were asked for, and all that they own.
//!
//! Each kind has its own watch, so a child may come before its owner. It then waits, and is told when the owner is.
//! An object that has joined stays until it is deleted, also if it is orphaned.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use kube_informer::DeltaKind;

use super::{
    object::Object,
    pop::{Change, Pop},
};

/// A child can still come after its owner's delete, so this many deleted members are remembered.
const DEPARTED: usize = 10_000;

/// A source and a key.
type Id = (usize, String);

#[derive(Default)]
pub(crate) struct Family {
    /// By uid, the one source through which each is told.
    members: HashMap<String, usize>,
    departed: (HashSet<String>, VecDeque<String>),
    /// Other objects, by the uids of their owners.
    waiting: HashMap<String, BTreeSet<Id>>,
}

impl Family {
    /// For an object that an earlier run has told.
    pub(crate) fn restore(&mut self, source: usize, uid: &str) {
        self.members.insert(uid.to_owned(), source);
    }

    fn owns(&self, owners: &[String]) -> bool {
        owners.iter().any(|uid| self.members.contains_key(uid) || self.departed.0.contains(uid))
    }

    /// Gives what of the Pop is the family's, and then a Pop for each object that was waiting for it.
    pub(crate) fn admit(
        &mut self,
        mut pop: Pop,
        is_root: impl Fn(&Object) -> bool,
        current: impl Fn(usize, &str) -> Option<Object>,
    ) -> Vec<Pop> {
        let id: Id = (pop.source, pop.key.clone());
        let is_member = |family: &Self, object: &Object| family.members.get(object.uid()) == Some(&id.0);
        let mut unseen = pop.previous.take_if(|previous| !is_member(self, previous));
        unseen.iter().for_each(|object| self.stop_waiting(object, &id));
        let (mut joined, mut told) = (VecDeque::<String>::new(), pop.previous.clone());
        for change in std::mem::take(&mut pop.changes) {
            let (object, uid) = (&change.object, change.object.uid().to_owned());
            if let Some(replaced) = told.take_if(|told| told.uid() != uid) {
                self.depart(replaced.uid());
                pop.changes.push(Change::tombstone(replaced));
            }
            if !self.members.contains_key(&uid)
                && change.outcome().is_some()
                && (is_root(object) || self.owns(&object.owners()))
            {
                self.members.insert(uid.clone(), id.0);
                joined.push_back(uid.clone());
                // An adoption is shown as the change that it is.
                let start = unseen.take().filter(|before| before.uid() == uid);
                pop.changes.extend(
                    start.map(|before| Change { hidden: true, ..Change::new(DeltaKind::Replaced, before) }),
                );
            }
            if !is_member(self, object) {
                unseen = change.outcome().cloned();
                continue;
            }
            (told, unseen) = (change.outcome().cloned(), None);
            if told.is_none() {
                self.depart(&uid);
            }
            pop.changes.push(change);
        }
        for owner in unseen.iter().flat_map(Object::owners) {
            self.waiting.entry(owner).or_default().insert(id.clone());
        }

        let (time, initial, arrived) =
            (pop.time, pop.initial, pop.changes.last().and_then(|change| change.arrived));
        let mut pops: Vec<Pop> = Vec::from_iter((!pop.changes.is_empty()).then_some(pop));
        while let Some(owner) = joined.pop_front() {
            for (source, key) in self.waiting.remove(&owner).unwrap_or_default() {
                let Some(child) = current(source, &key).filter(|it| !self.members.contains_key(it.uid()))
                else {
                    continue;
                };
                self.stop_waiting(&child, &(source, key.clone()));
                self.members.insert(child.uid().to_owned(), source);
                joined.push_back(child.uid().to_owned());
                let kind = if initial { DeltaKind::Replaced } else { DeltaKind::Added };
                let changes = vec![Change { arrived, ..Change::new(kind, child) }];
                pops.push(Pop { time, source, key, initial, changes, ..Pop::default() });
            }
        }
        pops
    }

    fn stop_waiting(&mut self, object: &Object, id: &Id) {
        for owner in object.owners() {
            if self.waiting.get_mut(&owner).is_some_and(|children| children.remove(id) && children.is_empty())
            {
                self.waiting.remove(&owner);
            }
        }
    }

    fn depart(&mut self, uid: &str) {
        let (set, order) = &mut self.departed;
        if self.members.remove(uid).is_some() && set.insert(uid.to_owned()) {
            order.push_back(uid.to_owned());
        }
        if order.len() > DEPARTED {
            order.pop_front().map(|oldest| set.remove(&oldest));
        }
    }
}
