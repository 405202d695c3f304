//! Roles, bindings, disruption budgets, autoscalers and webhook configurations.

use std::collections::HashSet;

use super::spelling::{self, SUBDOMAIN};
use crate::embedded::field::Field;

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) fn role(role: &Field<'_>, namespaced: bool) {
    for rule in role.at("rules").items() {
        rule.at("verbs").required();
        match rule.at("nonResourceURLs").optional() {
            Some(urls) if namespaced => urls.invalid("namespaced rules cannot apply to non-resource URLs"),
            Some(urls) if rule.at("resources").is_set() => {
                urls.invalid("rules cannot apply to both regular resources and non-resource URLs");
            }
            Some(_) => {}
            None => {
                rule.at("apiGroups").required();
                rule.at("resources").required();
            }
        }
    }
}

pub(super) fn binding(binding: &Field<'_>, namespaced: bool) {
    binding.at("roleRef.apiGroup").one_of(&[RBAC]);
    let (kind, kinds) = (binding.at("roleRef.kind"), &["Role", "ClusterRole"][usize::from(!namespaced)..]);
    if !kinds.contains(&kind.text()) {
        kind.unsupported(kinds.join(", "));
    }
    binding.at("roleRef.name").required();
    for subject in binding.at("subjects").items() {
        subject.at("name").required();
        match subject.at("kind").text() {
            "ServiceAccount" => {
                SUBDOMAIN.check(&subject.at("name"));
                subject.at("apiGroup").one_of(&[""]);
                if !namespaced {
                    subject.at("namespace").required();
                }
            }
            "User" | "Group" => subject.at("apiGroup").one_of(&[RBAC]),
            _ => subject.at("kind").unsupported("ServiceAccount, User, Group"),
        }
    }
}

pub(super) fn disruption_budget(spec: &Field<'_>) {
    let bounds = ["minAvailable", "maxUnavailable"].map(|name| spec.at(name));
    if bounds.iter().all(Field::is_set) {
        spec.invalid("minAvailable and maxUnavailable cannot be both set");
    }
    bounds.iter().for_each(|bound| _ = spelling::share(bound));
    spelling::selector(&spec.at("selector"));
}

pub(super) fn autoscaler(spec: &Field<'_>) {
    let (least, most) = (spec.at("minReplicas"), spec.at("maxReplicas"));
    least.at_least(1);
    most.at_least(least.value.as_i64().unwrap_or(1).max(1));
    spec.at("scaleTargetRef.kind").required();
    spec.at("scaleTargetRef.name").required();
}

pub(super) fn webhooks(configuration: &Field<'_>) {
    let mut names = HashSet::new();
    for webhook in configuration.at("webhooks").items() {
        if let Some(name) = webhook.at("name").required() {
            SUBDOMAIN.check(&name);
            if name.text().split('.').count() < 3 {
                name.invalid("should be a domain with at least three segments separated by dots");
            }
            if !names.insert(name.text()) {
                name.duplicate("");
            }
        }
        webhook.at("sideEffects").required().inspect(|effects| effects.one_of(&["None", "NoneOnDryRun"]));
        webhook.at("admissionReviewVersions").required();
        webhook.at("timeoutSeconds").between(1, 30);
        let client = webhook.at("clientConfig");
        if client.at("url").is_set() == client.at("service").is_set() {
            client.missing("exactly one of url or service is required");
        }
    }
}
