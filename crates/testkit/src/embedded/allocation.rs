//! A Service's cluster IP and node ports.
//!
//! Each is the first free one from a place that the Service's name decides, so that a test sees the same in each run.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::State;
use super::failure::{Failure, Outcome};
use super::field::causes_of;
use super::object::{take, text};
use crate::json::{items, meta};

/// The last two bytes of an address in 10.96.0.0/16.
const HOSTS: RangeInclusive<i64> = 257..=65_534;
const NODE_PORTS: RangeInclusive<i64> = 30_000..=32_767;
const ADDRESS_FIELDS: [&str; 4] = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

fn has_health_check(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

fn node_ports(spec: &Value) -> impl Iterator<Item = i64> {
    let ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]);
    ports.chain([&spec["healthCheckNodePort"]]).filter_map(Value::as_i64)
}

fn ports_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten()
}

/// An update keeps what it leaves out, and loses what it left as it was but its new type cannot have.
fn follow(spec: &mut Value, old: &Value) {
    let (is_internal, checks_health) = (spec["type"] != "ExternalName", has_health_check(spec));
    let needs = ADDRESS_FIELDS.map(|field| (field, is_internal));
    for (field, is_needed) in needs.into_iter().chain([("healthCheckNodePort", checks_health)]) {
        if is_needed && spec[field].is_null() && !old[field].is_null() {
            spec[field] = old[field].clone();
        } else if !is_needed && spec[field] == old[field] {
            take(spec, field);
        }
    }
    let is_external = has_node_ports(spec) || (is_internal && !spec["externalIPs"].is_null());
    let allows = [
        ("externalTrafficPolicy", is_external),
        ("allocateLoadBalancerNodePorts", spec["type"] == "LoadBalancer"),
        ("loadBalancerClass", spec["type"] == "LoadBalancer"),
        ("internalTrafficPolicy", is_internal),
    ];
    for (field, is_allowed) in allows {
        if !is_allowed && spec[field] == old[field] {
            take(spec, field);
        }
    }
    let (asked, former): (HashSet<i64>, HashSet<i64>) =
        (node_ports(spec).collect(), node_ports(old).collect());
    if !has_node_ports(spec) {
        if asked.is_subset(&former) {
            ports_mut(spec).for_each(|port| _ = take(port, "nodePort"));
        }
        return;
    }
    for port in ports_mut(spec).filter(|port| port["nodePort"].is_null()) {
        let namesake = items(&old["ports"]).iter().find(|old| old["name"] == port["name"]);
        if let Some(kept) = namesake.and_then(|old| old["nodePort"].as_i64()).filter(|it| !asked.contains(it))
        {
            port["nodePort"] = kept.into();
        }
    }
}

impl State {
    pub(super) fn allocate(&self, service: &mut Value, old: Option<&Value>) -> Outcome<()> {
        let (uid, name) = (meta(service, "uid").to_owned(), meta(service, "name").to_owned());
        let mut hasher = DefaultHasher::new();
        (meta(service, "namespace"), &name).hash(&mut hasher);
        let (seed, spec) = (hasher.finish(), &mut service["spec"]);
        old.inspect(|old| follow(spec, &old["spec"]));
        if spec["type"] == "ExternalName" {
            return Ok(());
        }
        let (services, mut causes) = (self.store.builtin("services"), Vec::new());
        let others = || self.store.all(&services).filter(|other| other.uid != uid);

        let is_free = |address: &str| others().all(|other| other.fields["spec.clusterIP"] != address);
        if spec["clusterIP"].is_null() {
            let mut all = from(seed, HOSTS).map(|host| format!("10.96.{}.{}", host / 256, host % 256));
            spec["clusterIP"] =
                all.find(|address| is_free(address)).ok_or_else(|| full("cluster IP"))?.into();
        } else if old.is_none() && spec["clusterIP"] != "None" && !is_free(text(&spec["clusterIP"])) {
            let why = "failed to allocate IP: provided IP is already allocated";
            causes = causes_of(&spec["clusterIP"], |address| {
                address.child("spec.clusterIPs", address.value).invalid(why)
            });
        }
        fill_in_families(spec);

        if has_node_ports(spec) {
            let exposed = others().filter(|other| other.fields["spec.type"] != "ClusterIP");
            let mut taken = HashSet::new();
            exposed.for_each(|other| taken.extend(node_ports(&other.value(&services)["spec"])));
            causes.extend(causes_of(spec, |spec| {
                for port in
                    spec.child("spec", spec.value).at("ports").items().iter().map(|port| port.at("nodePort"))
                {
                    port.between(*NODE_PORTS.start(), *NODE_PORTS.end());
                    if port.value.as_i64().is_some_and(|number| taken.contains(&number)) {
                        port.invalid("provided port is already allocated");
                    }
                }
            }));
            taken.extend(node_ports(spec));
            let mut free = from(seed, NODE_PORTS).filter(|port| !taken.contains(port));
            let mut next = || free.next().map(Value::from).ok_or_else(|| full("node port"));
            if spec["allocateLoadBalancerNodePorts"] != false {
                for port in ports_mut(spec).filter(|port| port["nodePort"].is_null()) {
                    port["nodePort"] = next()?;
                }
            }
            if has_health_check(spec) && spec["healthCheckNodePort"].is_null() {
                spec["healthCheckNodePort"] = next()?;
            }
        }
        Failure::unless_valid("Service", &name, causes)
    }
}

/// As in a cluster with only IPv4.
fn fill_in_families(spec: &mut Value) {
    if spec["clusterIPs"][0] != spec["clusterIP"] {
        spec["clusterIPs"] = json!([spec["clusterIP"]]);
    }
    // Such a Service is only a name for addresses that someone else lists, of any family.
    let is_only_a_name = spec["clusterIP"] == "None" && spec["selector"].is_null();
    if spec["ipFamilyPolicy"].is_null() {
        spec["ipFamilyPolicy"] = if is_only_a_name { "RequireDualStack" } else { "SingleStack" }.into();
    }
    if spec["ipFamilies"].is_null() {
        let has_both = is_only_a_name && spec["ipFamilyPolicy"] != "SingleStack";
        spec["ipFamilies"] = if has_both { json!(["IPv4", "IPv6"]) } else { json!(["IPv4"]) };
    }
}

/// Each number of the range once, from a place that the seed decides.
fn from(seed: u64, range: RangeInclusive<i64>) -> impl Iterator<Item = i64> {
    let (first, last) = range.into_inner();
    let start = first + (seed >> 1) as i64 % (last - first + 1);
    (start..=last).chain(first..start)
}

fn full(what: &str) -> Failure {
    Failure::new(500, format!("failed to allocate a {what}: range is full"))
}
