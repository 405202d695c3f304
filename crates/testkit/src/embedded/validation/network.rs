//! Ingresses and NetworkPolicies.

use std::net::IpAddr;

use super::spelling::{self, DNS_1035_LABEL, PORT_NAME, SUBDOMAIN};
use crate::embedded::field::Field;

pub(super) fn ingress(spec: &Field<'_>) {
    if !spec.at("rules").is_set() && !spec.at("defaultBackend").is_set() {
        spec.invalid("either `defaultBackend` or `rules` must be specified");
    }
    spec.at("defaultBackend").optional().inspect(backend);
    for rule in spec.at("rules").items() {
        if let Some(host) = rule.at("host").optional() {
            SUBDOMAIN.check_text(&host, host.text().strip_prefix("*.").unwrap_or(host.text()));
            if host.text().parse::<IpAddr>().is_ok() {
                host.invalid("must be a DNS name, not an IP address");
            }
        }
        let paths = rule.at("http").optional().and_then(|http| http.at("paths").required());
        for route in paths.iter().flat_map(Field::items) {
            let Some(kind) = route.at("pathType").required() else { continue };
            kind.one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
            let path = route.at("path");
            if (path.is_set() || kind.value != "ImplementationSpecific") && !path.text().starts_with('/') {
                path.invalid("must be an absolute path");
            }
            backend(&route.at("backend"));
        }
    }
}

fn backend(backend: &Field<'_>) {
    let Some(service) = backend.at("service").optional() else {
        if !backend.at("resource").is_set() {
            backend.invalid("resource or service backend is required");
        }
        return;
    };
    DNS_1035_LABEL.require(service.at("name"));
    match (service.at("port.name").optional(), service.at("port.number").optional()) {
        (Some(_), Some(_)) => backend.invalid("cannot set both port name & port number"),
        (Some(name), None) => PORT_NAME.check(&name),
        (None, Some(number)) => spelling::port_number(&number),
        (None, None) => backend.missing("port name or number is required"),
    }
}

pub(super) fn policy(spec: &Field<'_>) {
    spelling::selector(&spec.at("podSelector"));
    spec.at("policyTypes").items().iter().for_each(|kind| kind.one_of(&["Ingress", "Egress"]));
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.at(direction).items() {
            for port in rule.at("ports").items() {
                spelling::protocol(&port.at("protocol"));
                spelling::port_number_or_name(&port.at("port"));
            }
            rule.at(peers).items().iter().for_each(peer);
        }
    }
}

fn peer(peer: &Field<'_>) {
    spelling::selector(&peer.at("podSelector"));
    spelling::selector(&peer.at("namespaceSelector"));
    match (peer.entries().len(), peer.at("ipBlock").optional()) {
        (0, _) => peer.missing("must specify a peer"),
        (2.., Some(_)) => peer.forbidden("may not specify both ipBlock and another peer"),
        (_, Some(block)) => {
            if let Some(range) = block.at("cidr").required().filter(|range| !range.text().contains('/')) {
                range.invalid("must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)");
            }
        }
        _ => {}
    }
}
