//! The finalizers that keep storage from being deleted while it is in use, on either server.

use serde_json::Value;

pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const VOLUMES: &str = "persistentvolumes";

/// The finalizer that each new object of this resource gets.
pub(crate) fn finalizer_of(resource: &str) -> Option<&'static str> {
    match resource {
        CLAIMS => Some("kubernetes.io/pvc-protection"),
        VOLUMES => Some("kubernetes.io/pv-protection"),
        _ => None,
    }
}

/// Whether a Pod holds a claim of its namespace. Only one that is on a node does.
pub(crate) fn uses_claim(pod: &Value, claim: &str) -> bool {
    let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    pod["spec"]["nodeName"].is_string()
        && volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
}

pub(crate) fn is_bound(volume: &Value) -> bool {
    volume["status"]["phase"] == "Bound"
}
