//! Services.

use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::Value;

use super::spelling::{self, DNS_LABEL, SUBDOMAIN};
use crate::embedded::field::Field;

pub(super) fn check(spec: &Field<'_>) {
    let (kind, address) = (spec.at("type"), spec.at("clusterIPs").keyed(0, &spec.value["clusterIP"]));
    kind.one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    spec.at("sessionAffinity").one_of(&["ClientIP", "None"]);
    spelling::labels(&spec.at("selector"));
    let (is_headless, is_external) =
        (address.value == "None", matches!(kind.text(), "NodePort" | "LoadBalancer"));
    if kind.value == "ExternalName" {
        if let Some(name) = spec.at("externalName").required() {
            SUBDOMAIN.check_text(&name, name.text().strip_suffix('.').unwrap_or(name.text()));
        }
        if address.is_set() {
            spec.at("clusterIPs").forbidden("may not be set for ExternalName services");
        }
    } else if is_headless && is_external {
        address.invalid(format_args!("may not be set to 'None' for {} services", kind.text()));
    } else if !is_headless {
        spec.at("ports").required();
        if address.is_set() && address.text().parse::<IpAddr>().is_err() {
            address.invalid("must be a valid IP address");
        }
    }
    let policy = spec.at("externalTrafficPolicy");
    if policy.is_set() && !is_external && !spec.at("externalIPs").is_set() {
        policy.invalid("may only be set for externally-accessible services");
    }
    ports(&spec.at("ports").items(), kind.text());
}

fn ports(ports: &[Field<'_>], kind: &str) {
    let (mut names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for port in ports {
        let (name, protocol) = (port.at("name"), port.at("protocol"));
        if ports.len() > 1 {
            name.clone().required();
        }
        DNS_LABEL.check(&name);
        if name.is_set() && !names.insert(name.text()) {
            name.duplicate("");
        }
        spelling::port_number(&port.at("port"));
        spelling::port_number_or_name(&port.at("targetPort"));
        spelling::protocol(&protocol);
        if !numbers.insert((port.value["port"].as_i64(), protocol.text())) {
            port.duplicate("another has the same port and protocol");
        }
        let Some(node_port) = port.at("nodePort").optional() else { continue };
        if kind == "ClusterIP" {
            node_port.forbidden("may not be used when `type` is 'ClusterIP'");
        }
        if !node_ports.insert((node_port.value.as_i64(), protocol.text())) {
            node_port.duplicate("");
        }
    }
}

pub(super) fn change(spec: &Field<'_>, old: &Value) {
    let address = spec.at("clusterIPs").keyed(0, &spec.value["clusterIP"]);
    if address.is_set() && old["clusterIP"].is_string() && *address.value != old["clusterIP"] {
        address.invalid("may not change once set");
    }
}
