//! Pods and their templates.

use std::collections::HashSet;

use serde_json::Value;

use super::spelling::{self, DNS_LABEL, QUALIFIED_NAME, SUBDOMAIN};
use super::{changed_fields, container};
use crate::embedded::field::Field;
use crate::json::items;

/// `claims` are volumes that its Pods get from elsewhere.
pub(super) fn template(template: &Field<'_>, claims: &[&str]) {
    // A real server leaves `metadata` out of these paths.
    spelling::labels(&template.child("labels", &template.value["metadata"]["labels"]));
    spelling::annotations(&template.child("annotations", &template.value["metadata"]["annotations"]));
    spec(&template.at("spec"), claims);
}

pub(super) fn spec(spec: &Field<'_>, claims: &[&str]) {
    let mut volumes = volumes(&spec.at("volumes"));
    volumes.extend(claims);
    let mut names = HashSet::new();
    spec.at("containers").required();
    for list in ["containers", "initContainers"] {
        for container in spec.at(list).items() {
            container::check(&container, &volumes);
            if !names.insert(container.at("name").text()) {
                container.at("name").duplicate("");
            }
            if list == "containers" || container.value["restartPolicy"] == "Always" {
                container::probes(&container);
                continue;
            }
            for probe in container::PROBES.into_iter().filter_map(|name| container.at(name).optional()) {
                probe.forbidden("may not be set for init containers without restartPolicy=Always");
            }
        }
    }
    spec.at("restartPolicy").one_of(&["Always", "OnFailure", "Never"]);
    spec.at("dnsPolicy").one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    spelling::labels(&spec.at("nodeSelector"));
    SUBDOMAIN.check(&spec.at("serviceAccountName"));
    DNS_LABEL.check(&spec.at("hostname"));
    DNS_LABEL.check(&spec.at("subdomain"));
    spec.at("tolerations").items().iter().for_each(toleration);
    spec.at("topologySpreadConstraints").items().iter().for_each(spread);
    spec.at("affinity").optional().inspect(affinity);
}

fn spread(constraint: &Field<'_>) {
    constraint.at("maxSkew").at_least(1);
    constraint.at("topologyKey").required();
    let action = constraint.at("whenUnsatisfiable");
    if !matches!(action.text(), "DoNotSchedule" | "ScheduleAnyway") {
        action.unsupported(r#""DoNotSchedule", "ScheduleAnyway""#);
    }
}

fn affinity(affinity: &Field<'_>) {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    if let Some(nodes) = affinity.at("nodeAffinity").at(REQUIRED).optional() {
        nodes.at("nodeSelectorTerms").required();
    }
    for (kind, _) in affinity.entries() {
        let (required, preferred) =
            (affinity.at(kind).at(REQUIRED).items(), affinity.at(kind).at(PREFERRED).items());
        preferred.iter().for_each(|term| term.at("weight").between(1, 100));
        let of_pods =
            preferred.iter().filter_map(|term| term.at("podAffinityTerm").optional()).chain(required);
        for key in of_pods.map(|term| term.at("topologyKey")) {
            QUALIFIED_NAME.check_text(&key, key.text());
            key.required();
        }
    }
}

/// Gives the names of the valid ones.
fn volumes<'a>(volumes: &Field<'a>) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for volume in volumes.items() {
        let (name, before) = (volume.at("name"), volume.causes_so_far());
        DNS_LABEL.require(name.clone());
        if names.contains(name.text()) {
            name.duplicate("");
        }
        let sources = [
            ("emptyDir", None),
            ("hostPath", Some("path")),
            ("secret", Some("secretName")),
            ("persistentVolumeClaim", Some("claimName")),
            ("configMap", Some("name")),
            ("projected", None),
        ];
        let mut sources =
            sources.into_iter().filter_map(|(kind, needed)| Some((volume.at(kind).optional()?, needed)));
        if let Some((source, Some(needed))) = sources.next() {
            source.at(needed).required();
            source.at("defaultMode").between(0, 0o777);
            for item in source.at("items").items() {
                item.at("key").required();
                item.at("path").required().inspect(spelling::relative_path);
            }
        }
        sources.for_each(|(surplus, _)| surplus.forbidden("may not specify more than 1 volume type"));
        if volume.causes_so_far() == before {
            names.insert(name.text());
        }
    }
    names
}

fn toleration(toleration: &Field<'_>) {
    let operator = toleration.at("operator");
    if operator.value != "Exists" && !toleration.at("key").is_set() {
        operator.invalid("operator must be Exists when `key` is empty");
    }
    if operator.value == "Exists" && toleration.at("value").is_set() {
        operator.invalid("value must be empty when `operator` is 'Exists'");
    }
    operator.one_of(&["Equal", "Exists"]);
    toleration.at("effect").one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
}

pub(super) fn change(spec: &Field<'_>, old: &Value) {
    const CONTAINERS: [&str; 2] = ["containers", "initContainers"];
    let mut mutable =
        vec!["activeDeadlineSeconds", "tolerations", "schedulingGates", "terminationGracePeriodSeconds"];
    mutable.extend(CONTAINERS);
    // A Pod that waits at a gate may still be steered.
    if !old["schedulingGates"].is_null() {
        mutable.extend(["nodeSelector", "affinity"]);
    }
    let mut changed = changed_fields(spec.value, old, &mutable);
    for list in CONTAINERS {
        let (new, old) = (items(&spec.value[list]), items(&old[list]));
        if new.len() != old.len() {
            return spec.at(list).forbidden("pod updates may not add or remove containers");
        }
        changed.extend(new.iter().zip(old).flat_map(|(new, old)| changed_fields(new, old, &["image"])));
    }
    if !changed.is_empty() {
        spec.forbidden(format_args!(
            "pod updates may not change fields other than `spec.containers[*].image`, `spec.initContainers[*].image`, \
             `spec.activeDeadlineSeconds` and `spec.tolerations`; this one changes {}",
            changed.join(", ")
        ));
    }
}
