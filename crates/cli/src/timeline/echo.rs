//! Tells the changes that somebody chose to make from their echoes: what Kubernetes does in answer, and the
//! reports in a status. A change whose writer is not known is an echo only where its fields say so.

use super::fields::FieldChange;
use super::step::Step;

/// The field managers of the control plane and the nodes. Some distributions run all of them as one program.
const KUBERNETES: [&str; 8] = [
    "kube-controller-manager",
    "kube-scheduler",
    "kube-apiserver",
    "kubelet",
    "cloud-controller-manager",
    "clusterrole-aggregation-controller",
    "k3s",
    "kubelite",
];

pub(crate) fn is_kubernetes(writer: &str) -> bool {
    KUBERNETES.contains(&writer)
}

/// For an object that is added or changed.
pub(crate) fn is_echo(step: &Step<'_>) -> bool {
    let object = step.sides().1;
    if !step.is_update() {
        let writers = step.writers();
        let has_owner = object["metadata"]["ownerReferences"][0].is_object();
        return writers.iter().all(|it| is_kubernetes(it)) && (has_owner || !writers.is_empty());
    }
    let is_echo = |field: &FieldChange| match &field.by[..] {
        by if field.path.split(['.', '[']).next() == Some("status") => {
            !by.iter().any(|it| it.starts_with("kubectl"))
        }
        // A binding leaves no manager.
        [] => field.path == "spec.nodeName" || field.path.starts_with("metadata.deletion"),
        by => by.iter().all(|it| is_kubernetes(it)),
    };
    // Helm's notes on a release's progress.
    object["type"] == "helm.sh/release.v1" || (!step.has_unknown_values() && step.fields().all(is_echo))
}
