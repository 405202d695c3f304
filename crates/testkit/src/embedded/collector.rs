//! The garbage collector. It runs to its end after each write, before the write is answered.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::State;
use super::intent::Write;
use super::object::{Object, text};
use super::ownership::{Owner, Place, Propagation};
use super::resource::{CRDS, Resource};
use super::store::Change;

/// What has become of the object that an owner reference names.
enum OwnerState {
    Stays,
    /// It is being deleted in the foreground.
    Waits(Place),
    Gone,
    /// The server has no such type, or the dependent has no namespace to find the owner in.
    Unknown,
}

impl State {
    pub(super) fn collect_garbage(&mut self) {
        while let Some((place, change)) = self.uncollected.pop_front() {
            self.see_to_dependents(&place, &change);
            self.release_unused_storage(&place, &change);
            let before = change.old.as_ref().map_or(&[][..], |old| &old.owners);
            if change.deleted || before != change.new.owners {
                self.judge(&place, "");
                for owner in before {
                    if let OwnerState::Waits(owner) = self.owner_state(owner, &change.new.namespace) {
                        self.release(&owner);
                    }
                }
            }
            // A new type tells the fate of the owners that claim to be of it.
            if place.storage == CRDS && !change.deleted && self.collects_in_background {
                self.store
                    .dependents
                    .all()
                    .iter()
                    .for_each(|dependent| self.judge_unless_loaded(dependent, ""));
            }
        }
    }

    fn see_to_dependents(&mut self, place: &Place, change: &Change) {
        let uid = &change.new.uid;
        match change.new.propagation {
            _ if change.deleted && self.collects_in_background => {
                self.store.dependents.of(uid).iter().for_each(|dependent| self.judge(dependent, uid));
            }
            _ if change.deleted => {}
            Some(Propagation::Foreground) => {
                if change.old.as_ref().is_none_or(|old| old.propagation != change.new.propagation) {
                    self.store.dependents.of(uid).iter().for_each(|dependent| self.judge(dependent, ""));
                }
                self.release(place);
            }
            Some(Propagation::Orphan) => {
                for dependent in self.store.dependents.of(uid) {
                    self.edit(&dependent, "ownerReferences", |owners| {
                        owners.retain(|owner| owner["uid"] != **uid);
                    });
                }
                self.drop_finalizer(place, Propagation::Orphan);
            }
            Some(Propagation::Background) | None => {}
        }
    }

    /// A recording may well hold an object and not its owner.
    pub(super) fn judge_unless_loaded(&mut self, place: &Place, gone: &str) {
        if self.find(place).is_some_and(|(_, object)| !self.store.loaded.contains(&object.uid)) {
            self.judge(place, gone);
        }
    }

    /// Deletes a dependent if none of its owners stays, and else drops its references to the others.
    /// `gone` is the uid of an owner that was just deleted, perhaps together with its type.
    fn judge(&mut self, place: &Place, gone: &str) {
        let Some((resource, object)) = self.find(place).filter(|(_, object)| !object.deleting) else {
            return;
        };
        let (mut leaving, mut awaited, mut stays) = (HashSet::new(), false, false);
        for owner in &object.owners {
            match if owner.uid == gone {
                OwnerState::Gone
            } else {
                self.owner_state(owner, &object.namespace)
            } {
                OwnerState::Unknown => return,
                OwnerState::Stays => stays = true,
                owner_state => {
                    awaited |= matches!(owner_state, OwnerState::Waits(_));
                    leaving.insert(owner.uid.as_str());
                }
            }
        }
        if leaving.is_empty() || !(awaited || self.collects_in_background) {
            return;
        }
        if stays {
            return self.edit(place, "ownerReferences", |owners| {
                owners.retain(|owner| !leaving.contains(text(&owner["uid"])));
            });
        }
        let below = self.store.dependents.of(&object.uid);
        let policy = if awaited && !below.is_empty() {
            // Objects that own each other would wait for each other for ever.
            if below.iter().any(|dependent| self.waiting_at(dependent).is_some()) {
                self.edit(place, "ownerReferences", |owners| {
                    let blocking = owners.iter_mut().filter(|owner| owner["blockOwnerDeletion"] == true);
                    blocking.for_each(|owner| owner["blockOwnerDeletion"] = false.into());
                });
            }
            Propagation::Foreground
        } else {
            Propagation::of(&object.value(&resource)).unwrap_or(Propagation::Background)
        };
        _ = self.delete_with(
            Write::plain(&resource, &object.namespace),
            &object.name,
            &json!({}),
            Some(policy),
        );
    }

    fn owner_state(&self, owner: &Owner, namespace: &str) -> OwnerState {
        let is_its_type =
            |known: &Resource| known.kind == owner.kind && known.api_version() == owner.api_version;
        let Some(resource) = self.store.find(is_its_type) else { return OwnerState::Unknown };
        let key = match (resource.namespaced, namespace) {
            (true, "") => return OwnerState::Unknown,
            (true, _) => super::object::key(namespace, &owner.name),
            (false, _) => owner.name.clone(),
        };
        match self.store.get(&resource, &key).filter(|found| found.uid == owner.uid) {
            None => OwnerState::Gone,
            Some(found) if found.propagation == Some(Propagation::Foreground) => {
                OwnerState::Waits(Place { storage: resource.storage().to_owned(), key })
            }
            Some(_) => OwnerState::Stays,
        }
    }

    /// Lets an owner that is deleted in the foreground go, once nothing blocks it.
    fn release(&mut self, place: &Place) {
        if self.waiting_at(place).is_some_and(|owner| !self.store.dependents.any_blocks(&owner.uid)) {
            self.drop_finalizer(place, Propagation::Foreground);
        }
    }

    fn drop_finalizer(&mut self, place: &Place, policy: Propagation) {
        self.edit(place, "finalizers", |finalizers| {
            finalizers.retain(|finalizer| Propagation::of_finalizer(finalizer) != Some(policy));
        });
    }

    /// Changes one of the lists in an object's metadata.
    pub(super) fn edit(&mut self, place: &Place, list: &str, change: impl FnOnce(&mut Vec<Value>)) {
        let Some((resource, object)) = self.find(place) else { return };
        let mut value = object.value(&resource);
        let Some(items) = value["metadata"][list].as_array_mut() else { return };
        change(items);
        let write =
            Write { manager: "kube-controller-manager", ..Write::plain(&resource, &object.namespace) };
        if let Err(failure) = self.update(write, &object.name, value) {
            tracing::warn!(key = place.key, failure.message, "the garbage collector cannot change an object");
        }
    }

    fn waiting_at(&self, place: &Place) -> Option<Arc<Object>> {
        let (_, object) = self.find(place)?;
        (object.propagation == Some(Propagation::Foreground)).then_some(object)
    }

    fn find(&self, place: &Place) -> Option<(Arc<Resource>, Arc<Object>)> {
        let resource = self.store.find(|resource| resource.id == place.storage)?;
        let object = self.store.get(&resource, &place.key)?;
        Some((resource, object))
    }
}
