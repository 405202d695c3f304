//! The built-in kinds, and the few rules of theirs that clients depend on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};
use super::resource::{NAMESPACES, Resource, ScalePaths};

/// API version, kind, plural, traits, short name. The traits: `n` namespaced, `s` has the status subresource,
/// `g` counts generations, `a` is in the category "all", `r` has the scale subresource.
const KINDS: &str = "
v1 ConfigMap configmaps n cm
v1 Endpoints endpoints n ep
v1 Event events n ev
v1 LimitRange limitranges n limits
v1 Namespace namespaces s ns
v1 Node nodes s no
v1 PersistentVolume persistentvolumes s pv
v1 PersistentVolumeClaim persistentvolumeclaims ns pvc
v1 Pod pods nsga po
v1 PodTemplate podtemplates ng
v1 ReplicationController replicationcontrollers nsgar rc
v1 ResourceQuota resourcequotas ns quota
v1 Secret secrets n
v1 Service services nsa svc
v1 ServiceAccount serviceaccounts n sa
apps/v1 ControllerRevision controllerrevisions n
apps/v1 DaemonSet daemonsets nsga ds
apps/v1 Deployment deployments nsgar deploy
apps/v1 ReplicaSet replicasets nsgar rs
apps/v1 StatefulSet statefulsets nsgar sts
events.k8s.io/v1 Event events n ev
authorization.k8s.io/v1 SelfSubjectAccessReview selfsubjectaccessreviews -
autoscaling/v2 HorizontalPodAutoscaler horizontalpodautoscalers nsa hpa
batch/v1 CronJob cronjobs nsga cj
batch/v1 Job jobs nsga
certificates.k8s.io/v1 CertificateSigningRequest certificatesigningrequests s csr
networking.k8s.io/v1 Ingress ingresses nsg ing
networking.k8s.io/v1 IngressClass ingressclasses g
networking.k8s.io/v1 NetworkPolicy networkpolicies ng netpol
policy/v1 PodDisruptionBudget poddisruptionbudgets nsg pdb
rbac.authorization.k8s.io/v1 ClusterRole clusterroles -
rbac.authorization.k8s.io/v1 ClusterRoleBinding clusterrolebindings -
rbac.authorization.k8s.io/v1 Role roles n
rbac.authorization.k8s.io/v1 RoleBinding rolebindings n
storage.k8s.io/v1 CSIDriver csidrivers -
storage.k8s.io/v1 CSINode csinodes -
storage.k8s.io/v1 CSIStorageCapacity csistoragecapacities n
storage.k8s.io/v1 StorageClass storageclasses - sc
storage.k8s.io/v1 VolumeAttachment volumeattachments s
storage.k8s.io/v1 VolumeAttributesClass volumeattributesclasses - vac
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration mutatingwebhookconfigurations g
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy validatingadmissionpolicies sg
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding validatingadmissionpolicybindings g
admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration validatingwebhookconfigurations g
apiextensions.k8s.io/v1 CustomResourceDefinition customresourcedefinitions sg crd crds
scheduling.k8s.io/v1 PriorityClass priorityclasses g pc
coordination.k8s.io/v1 Lease leases n
node.k8s.io/v1 RuntimeClass runtimeclasses -
discovery.k8s.io/v1 EndpointSlice endpointslices ng
apiregistration.k8s.io/v1 APIService apiservices s
flowcontrol.apiserver.k8s.io/v1 FlowSchema flowschemas sg
flowcontrol.apiserver.k8s.io/v1 PriorityLevelConfiguration prioritylevelconfigurations sg
resource.k8s.io/v1 DeviceClass deviceclasses g
resource.k8s.io/v1 ResourceClaim resourceclaims ns
resource.k8s.io/v1 ResourceClaimTemplate resourceclaimtemplates n
resource.k8s.io/v1 ResourceSlice resourceslices g
";

/// What a real server also has, as `group/plural`. A 404 for one of these would be a wrong answer.
const LEFT_OUT: &str = "
/bindings /componentstatuses /watch
authentication.k8s.io/selfsubjectreviews authentication.k8s.io/tokenreviews
authorization.k8s.io/localsubjectaccessreviews
authorization.k8s.io/selfsubjectrulesreviews authorization.k8s.io/subjectaccessreviews
autoscaling/horizontalpodautoscalers
networking.k8s.io/ipaddresses networking.k8s.io/servicecidrs
";

pub(super) fn is_left_out(group: &str, plural: &str) -> bool {
    LEFT_OUT.split_whitespace().any(|entry| entry.split_once('/') == Some((group, plural)))
}

fn selectable(id: &str) -> &'static str {
    match id {
        "pods" => {
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork \
             status.phase status.podIP status.nominatedNodeName"
        }
        "events" => {
            "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid \
             involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath \
             reason reportingComponent source type"
        }
        "events.events.k8s.io" => {
            "regarding.kind regarding.namespace regarding.name regarding.uid regarding.apiVersion \
             regarding.resourceVersion regarding.fieldPath reason reportingController type"
        }
        "secrets" => "type",
        "services" => "spec.clusterIP spec.type",
        "namespaces" => "status.phase",
        "nodes" => "spec.unschedulable",
        "replicationcontrollers" => "status.replicas",
        "jobs.batch" => "status.successful",
        "resourceslices.resource.k8s.io" => "spec.nodeName spec.driver",
        "certificatesigningrequests.certificates.k8s.io" => "spec.signerName",
        _ => "",
    }
}

/// Most built-in kinds can be selected by `metadata.namespace` even if they have none.
pub(super) fn is_selectable_by_namespace(resource: &Resource) -> bool {
    let refusing = ["namespaces", "nodes", "certificatesigningrequests", "resourceslices"];
    resource.namespaced || !(resource.custom || refusing.contains(&resource.plural.as_str()))
}

/// What a field selector sees where the object omits the field.
pub(super) fn zero_of(path: &str) -> &'static str {
    match path {
        "spec.hostNetwork" | "spec.unschedulable" => "false",
        "status.replicas" | "status.succeeded" => "0",
        _ => "",
    }
}

pub(super) fn resources() -> impl Iterator<Item = Resource> {
    KINDS.lines().filter_map(|line| {
        let words: Vec<&str> = line.split(' ').collect();
        let [api_version, kind, plural, traits, short_names @ ..] = words.as_slice() else { return None };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = Resource::new(group, version, kind, plural, traits.contains('n'));
        Some(Resource {
            short_names: short_names.iter().map(|name| (*name).to_owned()).collect(),
            categories: traits.contains('a').then(|| "all".to_owned()).into_iter().collect(),
            has_status: traits.contains('s'),
            has_generation: traits.contains('g'),
            scale: traits.contains('r').then(|| ScalePaths {
                wanted: "spec.replicas".into(),
                actual: "status.replicas".into(),
                selector: "spec.selector".into(),
            }),
            selectable: selectable(&resource.id).split_whitespace().map(String::from).collect(),
            ..resource
        })
    })
}

/// The status that a new object starts with, whatever its creator sent.
pub(super) fn first_status(resource: &Resource, sent: Option<Value>) -> Option<Value> {
    match resource.id.as_str() {
        _ if resource.custom => None,
        NAMESPACES => Some(json!({"phase": "Active"})),
        "pods" | "persistentvolumes" | "persistentvolumeclaims" => Some(json!({"phase": "Pending"})),
        // A kubelet registers its node with a status.
        "nodes" => sent.or(Some(json!({}))),
        "services" | "ingresses.networking.k8s.io" => Some(json!({"loadBalancer": {}})),
        "replicationcontrollers" | "replicasets.apps" => Some(json!({"replicas": 0})),
        "statefulsets.apps" => Some(json!({"replicas": 0, "availableReplicas": 0})),
        "daemonsets.apps" => Some(
            json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0}),
        ),
        "poddisruptionbudgets.policy" => Some(
            json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0}),
        ),
        _ => Some(json!({})),
    }
}

/// What the server does to an object of a built-in kind on every write.
pub(super) fn normalize(resource: &Resource, object: &mut Value) -> Outcome<()> {
    let malformed =
        |field| Failure::new(400, format!("{field} of a {} must map strings to strings", resource.kind));
    let string_maps: &[&str] = match resource.id.as_str() {
        "configmaps" => &["data", "binaryData"],
        "secrets" => &["data", "stringData"],
        _ => &[],
    };
    for field in string_maps {
        if !tidy_string_map(object, field) {
            return Err(malformed(field));
        }
    }
    let encoded = if resource.id == "secrets" { "data" } else { "binaryData" };
    for (key, value) in object
        .get(encoded)
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter(|_| !string_maps.is_empty())
    {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        let bytes = || value.as_str().unwrap_or_default().bytes().filter(|byte| !b"\r\n".contains(byte));
        if !bytes().count().is_multiple_of(4) || !bytes().all(|byte| is_allowed(&byte)) {
            return Err(Failure::new(400, format!("illegal base64 data in {encoded}[{key}]")));
        }
    }
    match resource.id.as_str() {
        NAMESPACES => {
            object["metadata"]["labels"]["kubernetes.io/metadata.name"] = object["metadata"]["name"].clone()
        }
        "secrets" => {
            if let Some(Value::Object(plain)) =
                object.as_object_mut().and_then(|all| all.remove("stringData"))
            {
                for (key, text) in plain {
                    object["data"][key] = STANDARD.encode(text.as_str().unwrap_or_default()).into();
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Whether a write may leave out the resourceVersion and so overwrite whatever is there.
pub(super) fn allows_blind_update(resource: &Resource) -> bool {
    let guarded = ["leases", "customresourcedefinitions", "poddisruptionbudgets"];
    !resource.custom && !guarded.contains(&resource.plural.as_str())
}

/// Whether an update of a missing object creates it.
pub(super) fn creates_on_update(resource: &Resource) -> bool {
    let plurals = ["leases", "endpoints", "events", "services", "limitranges"];
    !resource.custom && (plurals.contains(&resource.plural.as_str()) || resource.group.starts_with("rbac."))
}

/// Removes the field if it is null or empty, and reads a null in it as "", as Go does. False if it is no map of strings.
pub(super) fn tidy_string_map(parent: &mut Value, field: &str) -> bool {
    match parent.get_mut(field) {
        Some(Value::Object(map)) if !map.is_empty() => {
            map.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
            return map.values().all(Value::is_string);
        }
        Some(Value::Object(_) | Value::Null) => {
            _ = parent.as_object_mut().and_then(|parent| parent.remove(field))
        }
        Some(_) => return false,
        None => {}
    }
    true
}
