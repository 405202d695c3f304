//! Finds the ordinal of the StatefulSet's Pod that this process runs in.
//!
//! The downward API can give it exactly, from the label `apps.kubernetes.io/pod-index`. Without that, a Pod's host name
//! is its own name, which ends in the ordinal. But with `hostNetwork` it is the node's, which may end in a number too.

use std::net::Ipv4Addr;

/// The kubelet begins each Pod's `/etc/hosts` with one of these.
const POD_NETWORK: &str = "# Kubernetes-managed hosts file.";
const HOST_NETWORK: &str = "# Kubernetes-managed hosts file (host network).";

/// What a process can see of where it runs. What it cannot read is empty.
#[derive(Default)]
pub(super) struct Environment {
    pod_index: String,
    /// The variable, which a manifest may have set to something other than the kernel's name.
    hostname: String,
    kernel_hostname: String,
    hosts_file: String,
}

impl Environment {
    pub(super) fn read() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let file = |path| std::fs::read_to_string(path).unwrap_or_default();
        Self {
            pod_index: variable("POD_INDEX"),
            hostname: variable("HOSTNAME"),
            kernel_hostname: file("/proc/sys/kernel/hostname"),
            hosts_file: file("/etc/hosts"),
        }
    }

    pub(super) fn ordinal(&self) -> Result<u32, String> {
        let Self { pod_index, hostname, kernel_hostname, hosts_file } = self;
        // The downward API gives an empty text for a label that the Pod lacks.
        if !pod_index.is_empty() {
            return pod_index.parse().map_err(|_| format!("POD_INDEX is {pod_index:?}, which is no ordinal"));
        }
        let refusal = |what: &str| {
            format!(
                "HOSTNAME is {hostname:?}, which {what}. The shard needs a StatefulSet's Pod: set POD_INDEX from its \
                 metadata.labels['apps.kubernetes.io/pod-index']"
            )
        };
        let name = without_domain(hostname);
        let is_kernels = name == without_domain(kernel_hostname);
        if is_kernels && hosts_file.starts_with(HOST_NETWORK) {
            return Err(refusal("is the node's name, since the Pod has hostNetwork"));
        }
        let is_surely_a_pods = is_kernels && hosts_file.starts_with(POD_NETWORK);
        if !is_surely_a_pods && ends_in_an_address(name) {
            return Err(refusal("ends in an IP address"));
        }
        // Five digits may be the random suffix of a Deployment's Pod.
        let digits = name.rsplit_once('-').map(|(_, digits)| digits).filter(|digits| digits.len() < 5);
        digits.and_then(|digits| digits.parse().ok()).ok_or_else(|| refusal("does not end in an ordinal"))
    }
}

fn without_domain(host: &str) -> &str {
    host.trim().split('.').next().unwrap_or_default()
}

/// As in `ip-10-0-1-23`.
fn ends_in_an_address(name: &str) -> bool {
    let parts: Vec<&str> = name.split('-').collect();
    parts.last_chunk::<4>().is_some_and(|numbers| numbers.join(".").parse::<Ipv4Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, hosts_header: &str) -> Environment {
        Environment {
            hostname: name.to_owned(),
            kernel_hostname: format!("{name}\n"),
            hosts_file: format!("{hosts_header}\n127.0.0.1\tlocalhost\n"),
            ..Environment::default()
        }
    }

    #[test]
    fn only_a_stateful_sets_pod_has_an_ordinal() {
        let names =
            ["my-op-12", "op-0.op.default.svc", "op-1-2-3-4", "op-7d9c-x2k4f", "op-7d9c-24567", "7", ""];
        let ordinals = names.map(|name| host(name, POD_NETWORK).ordinal().ok());
        assert_eq!(ordinals, [Some(12), Some(0), Some(4), None, None, None, None]);
        assert_eq!(host("operator-1", "").ordinal(), Ok(1));
    }

    #[test]
    fn a_nodes_name_is_refused() {
        for (name, hosts_header, why) in [
            ("ip-10-0-1-23", HOST_NETWORK, "hostNetwork"),
            ("worker-3", HOST_NETWORK, "hostNetwork"),
            ("ip-10-0-1-23.ec2.internal", "", "IP address"),
        ] {
            let error = host(name, hosts_header).ordinal().unwrap_err();
            assert!(error.contains(why) && error.contains("set POD_INDEX"), "{error}");
        }
    }

    #[test]
    fn a_manifest_can_say_which_pod_is_on_the_node() {
        let node = || host("ip-10-0-1-23", HOST_NETWORK);
        assert_eq!(Environment { pod_index: "5".into(), ..node() }.ordinal(), Ok(5));
        assert_eq!(Environment { hostname: "operator-2".into(), ..node() }.ordinal(), Ok(2));
        assert!(
            Environment { pod_index: "x".into(), ..node() }.ordinal().unwrap_err().contains("POD_INDEX is")
        );
    }
}
