//! The rules of built-in kinds that operators commonly break.
//!
//! They are far from all that kube-apiserver has, but none refuses what it accepts. Each has samples in
//! `tests/it/differential/samples`, which hold it to the real server: add some with each new rule.
//!
//! An object is checked after it got its defaults, so a field that Go omits when it is empty is absent.

mod config;
mod container;
mod metadata;
mod network;
mod pod;
mod policy;
mod service;
pub(super) mod spelling;
mod storage;
mod workload;

use serde_json::Value;

pub(super) use self::metadata::check as check_metadata;
use super::field::Field;
use super::resource::Resource;

/// The rules for one state of an object.
pub(super) fn check(resource: &Resource, object: &Field<'_>) {
    let spec = &object.at("spec");
    match resource.id.as_str() {
        "pods" => pod::spec(spec, &[]),
        "podtemplates" => pod::template(&object.at("template"), &[]),
        "deployments.apps" => workload::deployment(spec),
        "replicasets.apps" => workload::replica_set(spec),
        "daemonsets.apps" => workload::daemon_set(spec),
        "statefulsets.apps" => workload::stateful_set(spec),
        "jobs.batch" => workload::job(spec),
        "cronjobs.batch" => workload::cron_job(spec),
        "services" => service::check(spec),
        "persistentvolumeclaims" => storage::claim(spec),
        "configmaps" => config::config_map(object),
        "secrets" => config::secret(object),
        "events.events.k8s.io" => config::event(object),
        "leases.coordination.k8s.io" => spec.at("leaseDurationSeconds").at_least(1),
        "ingresses.networking.k8s.io" => network::ingress(spec),
        "networkpolicies.networking.k8s.io" => network::policy(spec),
        "poddisruptionbudgets.policy" => policy::disruption_budget(spec),
        "horizontalpodautoscalers.autoscaling" => policy::autoscaler(spec),
        _ => match (resource.group.as_str(), resource.kind.as_str()) {
            ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => {
                policy::role(object, resource.namespaced)
            }
            ("rbac.authorization.k8s.io", _) => policy::binding(object, resource.namespaced),
            ("admissionregistration.k8s.io", _) => policy::webhooks(object),
            _ => {}
        },
    }
}

/// The rules for the step from `old` to `object`.
pub(super) fn check_change(resource: &Resource, object: &Field<'_>, old: &Value) {
    let (spec, old_spec) = (&object.at("spec"), &old["spec"]);
    match resource.id.as_str() {
        "pods" => pod::change(spec, old_spec),
        "deployments.apps" | "replicasets.apps" | "daemonsets.apps" => {
            spec.immutable(old_spec, &["selector"])
        }
        "statefulsets.apps" => workload::stateful_set_change(spec, old_spec),
        "jobs.batch" => workload::job_change(spec, old),
        "services" => service::change(spec, old_spec),
        "persistentvolumeclaims" => storage::claim_change(object, old),
        "storageclasses.storage.k8s.io" => storage::class_change(object, old),
        "configmaps" | "secrets" => config::change(object, old),
        "ingressclasses.networking.k8s.io" => spec.immutable(old_spec, &["controller"]),
        "priorityclasses.scheduling.k8s.io" if object.value["value"] != old["value"] => {
            object.at("value").forbidden("may not be changed in an update");
        }
        "endpointslices.discovery.k8s.io" => object.immutable(old, &["addressType"]),
        "rolebindings.rbac.authorization.k8s.io" | "clusterrolebindings.rbac.authorization.k8s.io" => {
            object.immutable(old, &["roleRef"]);
        }
        _ => {}
    }
}

/// The names of the fields in which two maps differ, but for those that may.
fn changed_fields<'a>(new: &'a Value, old: &'a Value, mutable: &[&str]) -> Vec<&'a str> {
    let names = [new, old].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let mut changed: Vec<&str> = names.map(String::as_str).collect();
    changed.retain(|name| !mutable.contains(name) && !are_alike(&new[name], &old[name]));
    changed.sort_unstable();
    changed.dedup();
    changed
}

/// Equal, but for how the amounts of resources are spelled: `1Gi` is `1073741824`.
fn are_alike(new: &Value, old: &Value) -> bool {
    let same_amounts = |new: &Value, old: &Value| match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            let amounts = |(name, new): (&String, &Value)| (amount(new), old.get(name).and_then(amount));
            new.len() == old.len() && new.iter().map(amounts).all(|(new, old)| new.is_some() && new == old)
        }
        _ => amount(new).is_some() && amount(new) == amount(old),
    };
    match (new, old) {
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| are_alike(new, old))
        }
        (Value::Object(new), Value::Object(old)) => {
            let is_kept = |(name, new): (&String, &Value)| {
                let holds_amounts =
                    matches!(name.as_str(), "limits" | "requests" | "overhead" | "sizeLimit" | "divisor");
                old.get(name)
                    .is_some_and(|old| are_alike(new, old) || (holds_amounts && same_amounts(new, old)))
            };
            new.len() == old.len() && new.iter().all(is_kept)
        }
        _ => new == old,
    }
}

fn amount(quantity: &Value) -> Option<i128> {
    kube_informer_model::Quantity::parse(quantity.as_str()?)?.nanos()
}
