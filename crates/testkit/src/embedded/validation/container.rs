//! One container of a Pod.

use std::collections::HashSet;

use super::amount;
use super::spelling::{self, DATA_KEY, DNS_LABEL, PORT_NAME, SUBDOMAIN};
use crate::embedded::field::Field;

pub(super) const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// What a variable can take from its Pod. `spec.host` is an older name of `spec.nodeName`.
const POD_FIELDS: &str = "metadata.name metadata.namespace metadata.uid spec.nodeName spec.host spec.serviceAccountName \
    status.hostIP status.hostIPs status.podIP status.podIPs";

/// `volumes` are the names that it may mount.
pub(super) fn check(container: &Field<'_>, volumes: &HashSet<&str>) {
    DNS_LABEL.require(container.at("name"));
    container.at("image").required();
    container.at("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"]);
    ports(&container.at("ports"));
    container.at("env").items().iter().for_each(variable);
    container.at("envFrom").items().iter().for_each(variables);
    security(&container.at("securityContext"));
    mounts(&container.at("volumeMounts"), volumes);
    resources(&container.at("resources"));
}

fn ports(ports: &Field<'_>) {
    let mut names = HashSet::new();
    for port in ports.items() {
        if let Some(name) = port.at("name").optional() {
            PORT_NAME.check(&name);
            if !names.insert(name.text()) {
                name.duplicate("");
            }
        }
        match port.at("containerPort") {
            number if number.value == 0 => number.missing(""),
            number => spelling::port_number(&number),
        }
        spelling::port_number(&port.at("hostPort"));
        spelling::protocol(&port.at("protocol"));
    }
}

fn variable(variable: &Field<'_>) {
    if let Some(name) = variable.at("name").required()
        && name.text().contains(|character| !(' '..='~').contains(&character) || character == '=')
    {
        name.invalid("must consist only of printable ASCII characters other than '='");
    }
    let Some(source) = variable.at("valueFrom").optional() else { return };
    for reference in
        ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|kind| source.at(kind).optional())
    {
        SUBDOMAIN.check_text(&reference.at("name"), reference.at("name").text());
        DATA_KEY.require(reference.at("key"));
    }
    if let Some(path) =
        source.at("fieldRef").optional().and_then(|reference| reference.at("fieldPath").required())
        && !path.text().contains('[')
        && !POD_FIELDS.split(' ').any(|known| known == path.text())
    {
        path.invalid(format_args!("must be one label, one annotation, or one of {POD_FIELDS}"));
    }
    match source.entries().len() {
        0 => source.invalid(
            "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        ),
        _ if variable.at("value").is_set() => {
            source.invalid("may not be specified when `value` is not empty")
        }
        1 => {}
        _ => source.invalid("may not have more than one field specified at a time"),
    }
}

fn variables(source: &Field<'_>) {
    for reference in ["configMapRef", "secretRef"].into_iter().filter_map(|kind| source.at(kind).optional()) {
        reference.at("name").required();
    }
}

fn security(context: &Field<'_>) {
    if context.value["privileged"] == true && context.value["allowPrivilegeEscalation"] == false {
        context.invalid("cannot set `allowPrivilegeEscalation` to false and `privileged` to true");
    }
    context.at("runAsUser").between(0, i32::MAX.into());
}

fn mounts(mounts: &Field<'_>, volumes: &HashSet<&str>) {
    let mut paths = HashSet::new();
    for mount in mounts.items() {
        mount.at("name").required();
        if !volumes.contains(mount.at("name").text()) {
            mount.at("name").not_found();
        }
        if let Some(path) = mount.at("mountPath").required()
            && !paths.insert(path.text())
        {
            path.invalid("must be unique");
        }
        spelling::relative_path(&mounts.child("subPath", &mount.value["subPath"]));
    }
}

fn resources(resources: &Field<'_>) {
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    for (name, quantity) in limits.entries().into_iter().chain(requests.entries()) {
        let is_standard =
            matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
        if !is_standard && !name.contains('/') {
            quantity.holding(&name.into()).invalid("must be a standard resource for containers");
        }
        if amount(quantity.value).is_some_and(i128::is_negative) {
            quantity.invalid("must be greater than or equal to 0");
        }
    }
    for (name, request) in requests.entries() {
        let limit = &limits.value[name];
        // Only Kubernetes' own resources can be overcommitted.
        if name.contains('/') && !name.contains("kubernetes.io/") && limit.is_null() {
            limits.missing("Limit must be set for non overcommitable resources");
        }
        if amount(request.value).zip(amount(limit)).is_some_and(|(request, limit)| request > limit) {
            requests
                .holding(request.value)
                .invalid(format_args!("must be less than or equal to {name} limit of {limit}"));
        }
    }
}

pub(super) fn probes(container: &Field<'_>) {
    for name in PROBES {
        let Some(probe) = container.at(name).optional() else { continue };
        let handlers = ["exec", "httpGet", "tcpSocket", "grpc"].map(|kind| probe.at(kind).optional());
        let mut handlers = handlers.into_iter().flatten();
        match handlers.next() {
            Some(handler) => spelling::port_number_or_name(&handler.at("port")),
            None => probe.missing("must specify a handler type"),
        }
        handlers.for_each(|surplus| surplus.forbidden("may not specify more than 1 handler type"));
        for count in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "failureThreshold"] {
            probe.at(count).at_least(0);
        }
        if name != "readinessProbe" && probe.value["successThreshold"] != 1 {
            probe.at("successThreshold").invalid("must be 1");
        }
    }
}
