//! Objects put in and taken out as they were recorded, past every rule.

use std::sync::Arc;

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use super::State;
use super::intent::Write;
use super::object::{self, text};
use super::resource::{CRDS, NAMESPACES, Resource};
use crate::Error;
use crate::error::Result;
use crate::json::meta;

impl State {
    pub(super) fn ensure_namespace(&mut self, name: &str) {
        let resource = self.store.builtin(NAMESPACES);
        let write = Write::plain(&resource, "");
        _ = self.create(write, json!({"metadata": {"name": name}}));
    }

    pub(super) fn define(&mut self, wanted: &ApiResource, namespaced: bool) -> Arc<Resource> {
        let new = Resource::new(&wanted.group, &wanted.version, &wanted.kind, &wanted.plural, namespaced);
        self.store.find(|known| known.id == new.id && known.version == new.version).unwrap_or_else(|| {
            let new = Arc::new(Resource { has_status: true, has_generation: true, custom: true, ..new });
            self.store.resources.push(new.clone());
            new
        })
    }

    pub(super) fn load(&mut self, mut new: Value) -> Result<()> {
        let resource = self.resource_of(&new)?;
        if resource.namespaced {
            self.ensure_namespace(meta(&new, "namespace"));
        }
        let old = self.stored_version_of(&resource, &new);
        if meta(&new, "uid").is_empty() {
            new["metadata"]["uid"] =
                old.as_ref().map_or_else(object::new_uid, |old| old["metadata"]["uid"].clone());
        }
        if let Some(old) = old.filter(|old| meta(old, "uid") != meta(&new, "uid")) {
            self.erase(&resource, old);
        }
        let saved = self.put(&resource, new);
        self.store.loaded.insert(saved.uid.clone());
        if resource.id == CRDS {
            self.serve_crd(&saved.value(&resource));
        }
        // Its owner may be loaded next.
        self.uncollected.clear();
        Ok(())
    }

    pub(super) fn unload(&mut self, mut last: Value) -> Result<()> {
        let resource = self.resource_of(&last)?;
        if let Some(old) = self.stored_version_of(&resource, &last) {
            // A watch must see the uid that it knows go.
            last["metadata"]["uid"] = old["metadata"]["uid"].clone();
            self.remove(&resource, last);
            // What becomes of its owners, and of the dependents that were loaded, is for the recording to say.
            self.uncollected.clear();
            for dependent in self.store.dependents.of(meta(&old, "uid")) {
                self.judge_unless_loaded(&dependent, meta(&old, "uid"));
            }
            self.collect_garbage();
        }
        Ok(())
    }

    /// Gives a stored object the defaults that every other one got when it was written.
    pub(super) fn complete_if_loaded(&self, resource: &Resource, object: &mut Value) {
        if self.store.loaded.contains(meta(object, "uid")) {
            resource.complete(object);
        }
    }

    fn stored_version_of(&self, resource: &Resource, object: &Value) -> Option<Value> {
        self.current(resource, meta(object, "namespace"), meta(object, "name")).ok()
    }

    fn resource_of(&mut self, object: &Value) -> Result<Arc<Resource>> {
        let (api_version, kind, name) =
            (text(&object["apiVersion"]), text(&object["kind"]), meta(object, "name"));
        if [api_version, kind, name].contains(&"") {
            return Err(Error::Invalid("the object needs an apiVersion, a kind and a metadata.name".into()));
        }
        let namespaced = !meta(object, "namespace").is_empty();
        let known = self.store.find(|known| known.kind == kind && known.api_version() == api_version);
        let resource = known.unwrap_or_else(|| {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            self.define(&ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)), namespaced)
        });
        if resource.namespaced != namespaced {
            let needs = if namespaced { "cannot have a" } else { "needs a" };
            return Err(Error::Invalid(format!("the {kind} {name:?} {needs} metadata.namespace")));
        }
        Ok(resource)
    }
}
