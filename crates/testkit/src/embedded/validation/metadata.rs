//! The metadata of an object of any kind.

use super::spelling::{self, DNS_1035_LABEL, DNS_LABEL, PATH_SEGMENT, QUALIFIED_NAME, SUBDOMAIN};
use crate::embedded::field::Field;
use crate::embedded::resource::{NAMESPACES, Resource};

/// A Job's name is its CronJob's and 11 more characters, and must fit in a label.
const MAX_CRON_JOB_NAME: usize = 52;

pub(crate) fn check(resource: &Resource, metadata: &Field<'_>) {
    name(resource, &metadata.at("name"));
    spelling::labels(&metadata.at("labels"));
    spelling::annotations(&metadata.at("annotations"));

    let (finalizers, needs_a_domain) =
        (metadata.at("finalizers"), matches!(resource.group.as_str(), "" | "apps" | "batch"));
    for finalizer in finalizers.items() {
        QUALIFIED_NAME.check_text(&finalizers, finalizer.text());
        let is_standard = matches!(finalizer.text(), "kubernetes" | "orphan" | "foregroundDeletion");
        if needs_a_domain && !is_standard && !finalizer.text().contains('/') {
            finalizer.invalid("must be a qualified name, such as example.com/cleanup");
        }
    }

    let owners = metadata.at("ownerReferences");
    for owner in owners.items() {
        for part in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|part| !owner.at(part).is_set())
        {
            owners.child(part, &owner.value[part]).invalid("must not be empty");
        }
    }
    if owners.items().iter().filter(|owner| owner.value["controller"] == true).count() > 1 {
        owners.invalid("Only one reference can have Controller set to true");
    }
}

fn name(resource: &Resource, name: &Field<'_>) {
    if !name.is_set() {
        return name.missing("name or generateName is required");
    }
    let spelling = match resource.id.as_str() {
        NAMESPACES | "statefulsets.apps" => DNS_LABEL,
        "services" => DNS_1035_LABEL,
        "events" | "poddisruptionbudgets.policy" => PATH_SEGMENT,
        _ if matches!(resource.group.as_str(), "rbac.authorization.k8s.io" | "certificates.k8s.io") => {
            PATH_SEGMENT
        }
        _ => SUBDOMAIN,
    };
    spelling.check(name);
    if resource.id == "cronjobs.batch" && name.text().len() > MAX_CRON_JOB_NAME {
        name.invalid(format_args!("must be no more than {MAX_CRON_JOB_NAME} characters"));
    }
}
