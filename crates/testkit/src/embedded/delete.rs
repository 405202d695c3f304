//! Deletion: finalizers, grace periods, and the contents of namespaces and definitions.

use std::sync::Arc;

use serde_json::{Value, json};

use super::State;
use super::admission::check_preconditions;
use super::failure::{Failure, Outcome};
use super::intent::Write;
use super::object::{self, Object, text};
use super::ownership::Propagation;
use super::resource::{CRDS, NAMESPACES, Resource};
use crate::json::{items, meta};

pub(super) enum Deleted {
    Gone(Value),
    /// It has a deletionTimestamp, and waits for something.
    Marked(Value),
}

impl State {
    /// `options` are the request's DeleteOptions.
    pub(super) fn delete(&mut self, write: Write<'_>, name: &str, options: &Value) -> Outcome<Deleted> {
        self.delete_with(write, name, options, asked_propagation(options)?)
    }

    pub(super) fn delete_with(
        &mut self,
        write: Write<'_>,
        name: &str,
        options: &Value,
        propagation: Option<Propagation>,
    ) -> Outcome<Deleted> {
        let resource = write.resource;
        let old = self.current(resource, write.namespace, name)?;
        let expected = &options["preconditions"];
        check_preconditions(resource, &old, text(&expected["uid"]), text(&expected["resourceVersion"]))?;
        if resource.id == NAMESPACES && matches!(name, "default" | "kube-system" | "kube-public") {
            return Err(Failure::new(
                403,
                format!("namespaces {name:?} is forbidden: it may not be deleted"),
            ));
        }

        let mut marked = mark(resource, &old, options["gracePeriodSeconds"].as_i64());
        let orphans_by_default = self.collects_in_background
            && matches!(resource.id.as_str(), "jobs.batch" | "replicationcontrollers");
        let propagation =
            propagation.or(Propagation::of(&old)).or(orphans_by_default.then_some(Propagation::Orphan));
        if let Some(propagation) = propagation.filter(|_| resource.storage() != "events") {
            hold_for_collector(&mut marked["metadata"], propagation);
        }
        if self.is_due(resource, &marked) && resource.id != NAMESPACES {
            if !write.dry_run {
                // A Pod is marked first even when nothing holds it.
                let last = if resource.id == "pods" && marked != old {
                    self.put(resource, marked).value(resource)
                } else {
                    old
                };
                return Ok(Deleted::Gone(self.remove(resource, last)));
            }
            return Ok(Deleted::Gone(old));
        }
        if write.dry_run || (marked == old && !self.is_untidy(&old)) {
            return Ok(Deleted::Marked(marked));
        }
        let marked = self.put(resource, marked).value(resource);
        for (inner, object) in self.contents(resource, name).collect::<Vec<_>>() {
            let write = Write::plain(&inner, &object.namespace);
            let at_once = json!({"gracePeriodSeconds": 0});
            _ = self.delete_with(write, &object.name, &at_once, Some(Propagation::Background));
        }
        self.remove_if_due(resource, name);
        Ok(Deleted::Marked(marked))
    }

    /// Whether an object that is being deleted has nothing left to wait for.
    pub(super) fn is_due(&self, resource: &Resource, object: &Value) -> bool {
        let metadata = &object["metadata"];
        !metadata["deletionTimestamp"].is_null()
            && items(&metadata["finalizers"]).is_empty()
            && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
            && self.contents(resource, meta(object, "name")).next().is_none()
    }

    /// Takes the object out, and with it a namespace or definition that waited only for this.
    pub(super) fn remove(&mut self, resource: &Resource, last_state: Value) -> Value {
        let gone = self.erase(resource, last_state);
        if resource.id == CRDS {
            self.stop_serving(&gone.name);
        }
        if resource.namespaced {
            self.remove_if_due(&self.store.builtin(NAMESPACES), &gone.namespace);
        }
        if resource.custom {
            self.remove_if_due(&self.store.builtin(CRDS), &resource.id);
        }
        gone.value(resource)
    }

    fn remove_if_due(&mut self, resource: &Resource, name: &str) {
        if let Some(object) =
            self.store.get(resource, name).filter(|it| it.deleting).map(|it| it.value(resource))
            && self.is_due(resource, &object)
        {
            self.remove(resource, object);
        }
    }

    /// What must go before this namespace or definition can.
    fn contents<'a>(
        &'a self,
        resource: &Resource,
        name: &'a str,
    ) -> impl Iterator<Item = (Arc<Resource>, Arc<Object>)> + use<'a> {
        let holds = |inner: &&Arc<Resource>| match resource.id.as_str() {
            NAMESPACES => inner.namespaced && !inner.is_converted(),
            CRDS => inner.custom && inner.id == name,
            _ => false,
        };
        let mut inner: Vec<_> = self.store.resources.iter().filter(holds).collect();
        inner.dedup_by_key(|inner| &inner.id);
        let namespace = if resource.id == NAMESPACES { name } else { "" };
        inner.into_iter().flat_map(move |inner| {
            self.store.within(inner, namespace).map(|object| (inner.clone(), object.clone()))
        })
    }
}

fn asked_propagation(options: &Value) -> Outcome<Option<Propagation>> {
    let invalid = |why: String| Failure::invalid("DeleteOptions", "", "propagationPolicy", why);
    match (&options["propagationPolicy"], options["orphanDependents"].as_bool()) {
        (Value::Null, None) => Ok(None),
        (Value::Null, Some(true)) => Ok(Some(Propagation::Orphan)),
        (Value::Null, Some(false)) => Ok(Some(Propagation::Background)),
        (_, Some(_)) => Err(invalid("cannot be set together with orphanDependents".into())),
        (policy, None) => Propagation::named(text(policy)).map(Some).ok_or_else(|| {
            invalid(format!("Unsupported value: {policy}: must be Foreground, Background or Orphan"))
        }),
    }
}

/// Leaves the object with this policy's finalizer, and with no other policy's.
fn hold_for_collector(metadata: &mut Value, propagation: Propagation) {
    let mut finalizers = items(&metadata["finalizers"]).to_vec();
    finalizers.retain(|finalizer| Propagation::of_finalizer(finalizer).is_none_or(|its| its == propagation));
    if let Some(own) = propagation.finalizer().map(Value::from).filter(|own| !finalizers.contains(own)) {
        finalizers.push(own);
    }
    if finalizers.is_empty() {
        object::take(metadata, "finalizers");
    } else {
        metadata["finalizers"] = finalizers.into();
    }
}

/// The object with its deletion announced. A second delete can only shorten the grace period.
fn mark(resource: &Resource, old: &Value, asked_grace: Option<i64>) -> Value {
    let running = resource.id == "pods"
        && !text(&old["spec"]["nodeName"]).is_empty()
        && !matches!(text(&old["status"]["phase"]), "Succeeded" | "Failed");
    let own_grace = old["spec"]["terminationGracePeriodSeconds"].as_i64();
    let grace = if running { asked_grace.or(own_grace).unwrap_or(30).clamp(0, i32::MAX.into()) } else { 0 };
    let mut marked = old.clone();
    let metadata = &mut marked["metadata"];
    let first = metadata["deletionTimestamp"].is_null();
    if !first && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) <= grace {
        return marked;
    }
    metadata["deletionTimestamp"] =
        object::timestamp(jiff::Timestamp::now() + jiff::SignedDuration::from_secs(grace));
    metadata["deletionGracePeriodSeconds"] = grace.into();
    if let Some(generation) = metadata["generation"].as_i64().filter(|_| first) {
        metadata["generation"] = generation.saturating_add(1).into();
    }
    if resource.id == NAMESPACES {
        marked["status"] = json!({"phase": "Terminating"});
    }
    marked
}
