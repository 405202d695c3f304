//! Claims and volumes get a finalizer when they are created, and lose it when they are deleted and not in use.

use serde_json::Value;

use super::State;
use super::object::Object;
use super::ownership::Place;
use super::resource::Resource;
use super::store::Change;
use crate::json::items;
use crate::protection::{CLAIMS, VOLUMES, finalizer_of, is_bound, uses_claim};

pub(super) fn add_finalizer(resource: &Resource, new: &mut Value) {
    let Some(finalizer) = finalizer_of(&resource.id).map(Value::from) else { return };
    let mut finalizers = items(&new["metadata"]["finalizers"]).to_vec();
    if !finalizers.contains(&finalizer) {
        finalizers.push(finalizer);
    }
    new["metadata"]["finalizers"] = finalizers.into();
}

impl State {
    pub(super) fn release_unused_storage(&mut self, place: &Place, change: &Change) {
        let is_going = change.new.deleting && !change.deleted;
        match place.storage.as_str() {
            CLAIMS if is_going => self.release_claim(&change.new),
            VOLUMES if is_going && !is_bound(&change.new.value(&self.store.builtin(VOLUMES))) => {
                self.unprotect(VOLUMES, &change.new);
            }
            "pods" if change.deleted => {
                let claims = self.store.within(&self.store.builtin(CLAIMS), &change.new.namespace);
                let going: Vec<_> = claims.filter(|claim| claim.deleting).cloned().collect();
                going.iter().for_each(|claim| self.release_claim(claim));
            }
            _ => {}
        }
    }

    fn release_claim(&mut self, claim: &Object) {
        let pods = self.store.builtin("pods");
        if !self.store.within(&pods, &claim.namespace).any(|pod| uses_claim(&pod.value(&pods), &claim.name)) {
            self.unprotect(CLAIMS, claim);
        }
    }

    fn unprotect(&mut self, storage: &str, object: &Object) {
        let place = Place { storage: storage.to_owned(), key: object.key() };
        self.edit(&place, "finalizers", |finalizers| {
            finalizers.retain(|finalizer| finalizer.as_str() != finalizer_of(storage));
        });
    }
}
