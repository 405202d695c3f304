//! Create and update: the order of their steps, and what the server keeps for itself.

use serde_json::Value;

use super::admission::{self, admit, check_preconditions, check_shape, check_url_name};
use super::failure::{Failure, Outcome};
use super::intent::Write;
use super::object::{self, carry, take};
use super::resource::{CRDS, NAMESPACES, Resource};
use super::{State, additions, builtin, managed};
use crate::json::{items, meta};

const SET_BY_SERVER: [&str; 6] = [
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

impl State {
    pub(super) fn current(&self, resource: &Resource, namespace: &str, name: &str) -> Outcome<Value> {
        let found = self.store.get(resource, &object::key(namespace, name));
        found.map(|object| object.value(resource)).ok_or_else(|| Failure::not_found(resource, name))
    }

    pub(super) fn create(&mut self, write: Write<'_>, mut new: Value) -> Outcome<Value> {
        let resource = write.resource;
        check_shape(write, &mut new)?;
        if meta(&new, "name").is_empty() && !meta(&new, "generateName").is_empty() {
            let prefix = meta(&new, "generateName").chars().take(58);
            let suffix = (0..5).filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789"));
            new["metadata"]["name"] =
                prefix.chain(suffix.map(|&byte| char::from(byte))).collect::<String>().into();
        }
        let name = meta(&new, "name").to_owned();
        self.check_home(write)?;
        if !meta(&new, "resourceVersion").is_empty() {
            return Err(Failure::new(500, "resourceVersion should not be set on objects to be created"));
        }
        for field in SET_BY_SERVER {
            take(&mut new["metadata"], field);
        }
        let is_unlabelled_job = resource.id == "jobs.batch" && new["metadata"]["labels"].is_null();
        admission::decode(write, &mut new)?;
        if !write.recorded {
            managed::record(write, None, &mut new, false);
        }
        new["metadata"]["uid"] = object::new_uid();
        new["metadata"]["creationTimestamp"] = object::now();
        if resource.has_generation {
            new["metadata"]["generation"] = 1.into();
        }
        if resource.has_status
            && let Some(mut status) = builtin::first_status(resource, take(&mut new, "status"))
        {
            resource.shape().under("status").tidy(&mut status);
            new["status"] = status;
        }
        self.add_to(resource, &mut new, None)?;
        if is_unlabelled_job {
            additions::label_job(&mut new);
        }
        admit(write, &mut new, None)?;
        if self.store.get(resource, &object::key(write.namespace, &name)).is_some() {
            return Err(Failure::already_exists(resource, &name));
        }
        Ok(self.save(write, new))
    }

    pub(super) fn update(&mut self, write: Write<'_>, name: &str, mut new: Value) -> Outcome<Value> {
        let resource = write.resource;
        let resets_managers = managed::asks_for_reset(&new);
        check_shape(write, &mut new)?;
        check_url_name(&new, name)?;
        let may_create = builtin::creates_on_update(resource) && write.subresource.is_empty();
        let old = match self.current(resource, write.namespace, name) {
            Err(_) if may_create && meta(&new, "uid").is_empty() => {
                take(&mut new["metadata"], "resourceVersion");
                return self.create(write, new);
            }
            found => found?,
        };
        check_preconditions(resource, &old, meta(&new, "uid"), meta(&new, "resourceVersion"))?;
        if meta(&new, "resourceVersion").is_empty() && !builtin::allows_blind_update(resource) {
            let why = "must be specified for an update";
            return Err(Failure::invalid(&resource.kind, name, "metadata.resourceVersion", why));
        }
        for field in SET_BY_SERVER {
            carry(&old["metadata"], &mut new["metadata"], field);
        }
        // The defaults that come with a loaded object's first write are no change of its spec.
        let mut before = old.clone();
        self.complete_if_loaded(resource, &mut before);
        admission::decode(write, &mut new)?;
        if !write.recorded {
            managed::record(write, Some(&before), &mut new, resets_managers);
        }
        let mut new = keep_out_of_reach(write, &before, new);
        if !write.is_to_status() {
            self.add_to(resource, &mut new, Some(&before))?;
        }
        admit(write, &mut new, Some(&before))?;
        if resource.has_generation && !write.is_to_status() && is_new_generation(resource, &before, &new) {
            new["metadata"]["generation"] =
                old["metadata"]["generation"].as_i64().unwrap_or(0).saturating_add(1).into();
        }
        if !old["metadata"]["deletionTimestamp"].is_null() {
            let (before, after) =
                (items(&old["metadata"]["finalizers"]), items(&new["metadata"]["finalizers"]));
            if after.iter().any(|finalizer| !before.contains(finalizer)) {
                let why = "Forbidden: no new finalizers can be added if the object is being deleted";
                return Err(Failure::invalid(&resource.kind, name, "metadata.finalizers", why));
            }
            if self.is_due(resource, &new) {
                if !write.dry_run {
                    // Watches never see this last write, only the delete.
                    self.remove(resource, old);
                }
                return Ok(new);
            }
        }
        let is_idle = managed::differ_only_in_times(&before, &new);
        Ok(if is_idle && !write.never_idle && !self.is_untidy(&old) { old } else { self.save(write, new) })
    }

    fn save(&mut self, write: Write<'_>, new: Value) -> Value {
        if write.dry_run {
            return new;
        }
        let saved = self.put(write.resource, new).value(write.resource);
        if write.resource.id == CRDS {
            self.serve_crd(&saved);
        }
        saved
    }

    /// A new object needs its namespace and its definition to be there, and to be staying.
    fn check_home(&self, write: Write<'_>) -> Outcome<()> {
        let namespaces = self.store.builtin(NAMESPACES);
        let missing = || Failure::not_found(&namespaces, write.namespace);
        if write.resource.namespaced
            && self.store.get(&namespaces, write.namespace).ok_or_else(missing)?.deleting
        {
            return Err(Failure::namespace_terminating(write.namespace));
        }
        if self.store.get(&self.store.builtin(CRDS), &write.resource.id).is_some_and(|crd| crd.deleting) {
            return Err(Failure::new(
                405,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        Ok(())
    }
}

/// Takes back what was sent through the wrong door: the status through the object's, or the rest through the status's.
fn keep_out_of_reach(write: Write<'_>, old: &Value, mut sent: Value) -> Value {
    if !write.is_to_status() {
        if write.resource.has_status {
            carry(old, &mut sent, "status");
        }
        return sent;
    }
    let mut new = old.clone();
    carry(&sent, &mut new, "status");
    // Most built-in kinds let their metadata be changed together with their status.
    let passes = |field: &&str| {
        let is_ignored = |path: &&[&str]| ["metadata", field].starts_with(path);
        !write.resource.custom && !write.ignored().iter().any(is_ignored)
    };
    let fields = ["labels", "annotations", "finalizers", "ownerReferences"].into_iter().filter(passes);
    for field in fields.chain(["managedFields"]) {
        carry(&sent["metadata"], &mut new["metadata"], field);
    }
    new
}

fn is_new_generation(resource: &Resource, old: &Value, new: &Value) -> bool {
    if resource.id == "priorityclasses.scheduling.k8s.io" {
        return false;
    }
    let counts = |field: &&String| *field != "metadata" && !(resource.has_status && *field == "status");
    let fields = [old, new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    fields.filter(counts).any(|field| old[field] != new[field])
        // A Deployment's annotations are copied to its ReplicaSets, so they count as its spec does.
        || (resource.id == "deployments.apps" && old["metadata"]["annotations"] != new["metadata"]["annotations"])
}
