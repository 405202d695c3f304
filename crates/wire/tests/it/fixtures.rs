//! Kubernetes' own compatibility fixtures: every built-in kind in both encodings, with every field filled.
//! `KUBE_API_FIXTURES` names a folder like `testdata/v1.36.0` of github.com/kubernetes/api.

use std::fmt::Debug;
use std::path::PathBuf;

use k8s_openapi::{Resource, api};
use kube_informer_wire::*;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn folder() -> PathBuf {
    std::env::var_os("KUBE_API_FIXTURES").expect("KUBE_API_FIXTURES is not set").into()
}

#[derive(serde::Deserialize)]
struct View<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(serde::Deserialize)]
struct Metadata<'a> {
    name: &'a str,
    labels: std::collections::BTreeMap<&'a str, &'a str>,
}

/// JSON's value, then protobuf's. Each is the same by way of a packer.
fn both<K: DeserializeOwned + PartialEq + Debug>(
    api_version: &str,
    kind: &str,
    managed_fields: bool,
) -> [Result<K, DecodeError>; 2] {
    let options = DecoderOptions {
        api_version: api_version.into(),
        kind: kind.into(),
        managed_fields,
        metadata_only: false,
    };
    let group = if api_version == "v1" { "core.v1".into() } else { api_version.replace('/', ".") };
    [(Encoding::Json, "json"), (Encoding::Protobuf, "pb")].map(|(encoding, extension)| {
        let bytes = std::fs::read(folder().join(format!("{group}.{kind}.{extension}"))).unwrap();
        let object = Object::parse(encoding, &bytes, Limits::default()).unwrap();
        assert_eq!(object.meta.name, "nameValue");
        let (decoder, packer) = (Decoder::new(options.clone()), Packer::default());
        let decoded = decoder.decode(&object);
        // The first is its family's base, and the second is written against that.
        let kept = decoder.keep(&object).map(|plain| [(); 2].map(|()| packer.pack(&object.meta, &plain)));
        for at in 0..2 {
            assert_eq!(kept.clone().and_then(|packed| packed[at].unpack().decode()), decoded);
        }
        if let Ok(packed) = kept {
            let (plain, precedents) = (packed[1].unpack(), Precedents::new(&decoder));
            assert!(!precedents.vouch_for(&plain), "{kind} has no precedent yet");
            let View { metadata } = plain.decode().unwrap();
            assert_eq!((metadata.name, metadata.labels["labelsKey"]), ("nameValue", "labelsValue"));
        }
        decoded
    })
}

fn check<K: Resource + DeserializeOwned + PartialEq + Debug>() {
    for managed_fields in [true, false] {
        let [json, protobuf] = both::<K>(K::API_VERSION, K::KIND, managed_fields);
        assert_eq!(protobuf, Ok(json.unwrap()), "{} {}", K::API_VERSION, K::KIND);
    }
}

#[test]
#[ignore = "needs Kubernetes' API fixtures in KUBE_API_FIXTURES"]
fn every_k8s_openapi_kind_decodes_alike_from_both_encodings() {
    macro_rules! check {
        ($($group:ident::$version:ident::$kind:ident,)*) => { $(check::<api::$group::$version::$kind>();)* };
    }
    // Left out, because they have no object metadata and cannot be listed: APIGroup, APIVersions, DeleteOptions
    // and WatchEvent. Status has a test of its own. The PodDisruptionBudget fixture has a null time in a map, which
    // `k8s-openapi` refuses from either encoding; the next test compares that kind.
    check! {
        admissionregistration::v1::MutatingAdmissionPolicy,
        admissionregistration::v1::MutatingAdmissionPolicyBinding,
        admissionregistration::v1::MutatingWebhookConfiguration,
        admissionregistration::v1::ValidatingAdmissionPolicy,
        admissionregistration::v1::ValidatingAdmissionPolicyBinding,
        admissionregistration::v1::ValidatingWebhookConfiguration,
        admissionregistration::v1alpha1::MutatingAdmissionPolicy,
        admissionregistration::v1alpha1::MutatingAdmissionPolicyBinding,
        admissionregistration::v1beta1::MutatingAdmissionPolicy,
        admissionregistration::v1beta1::MutatingAdmissionPolicyBinding, apps::v1::ControllerRevision,
        apps::v1::DaemonSet, apps::v1::Deployment, apps::v1::ReplicaSet, apps::v1::StatefulSet,
        authentication::v1::SelfSubjectReview, authentication::v1::TokenRequest,
        authentication::v1::TokenReview, authorization::v1::LocalSubjectAccessReview,
        authorization::v1::SelfSubjectAccessReview, authorization::v1::SelfSubjectRulesReview,
        authorization::v1::SubjectAccessReview, autoscaling::v1::HorizontalPodAutoscaler,
        autoscaling::v1::Scale, autoscaling::v2::HorizontalPodAutoscaler, batch::v1::CronJob,
        batch::v1::Job, certificates::v1::CertificateSigningRequest,
        certificates::v1beta1::ClusterTrustBundle, certificates::v1beta1::PodCertificateRequest,
        coordination::v1::Lease, coordination::v1alpha2::LeaseCandidate,
        coordination::v1beta1::LeaseCandidate, core::v1::Binding, core::v1::ComponentStatus,
        core::v1::ConfigMap, core::v1::Endpoints, core::v1::Event, core::v1::LimitRange,
        core::v1::Namespace, core::v1::Node, core::v1::PersistentVolume, core::v1::PersistentVolumeClaim,
        core::v1::Pod, core::v1::PodTemplate, core::v1::ReplicationController, core::v1::ResourceQuota,
        core::v1::Secret, core::v1::Service, core::v1::ServiceAccount, discovery::v1::EndpointSlice,
        events::v1::Event, flowcontrol::v1::FlowSchema, flowcontrol::v1::PriorityLevelConfiguration,
        apiserverinternal::v1alpha1::StorageVersion, networking::v1::IPAddress, networking::v1::Ingress,
        networking::v1::IngressClass, networking::v1::NetworkPolicy, networking::v1::ServiceCIDR,
        node::v1::RuntimeClass, policy::v1::Eviction,
        rbac::v1::ClusterRole, rbac::v1::ClusterRoleBinding, rbac::v1::Role, rbac::v1::RoleBinding,
        resource::v1::DeviceClass, resource::v1::ResourceClaim, resource::v1::ResourceClaimTemplate,
        resource::v1::ResourceSlice, resource::v1alpha3::DeviceTaintRule,
        resource::v1alpha3::ResourcePoolStatusRequest, resource::v1beta1::DeviceClass,
        resource::v1beta1::ResourceClaim, resource::v1beta1::ResourceClaimTemplate,
        resource::v1beta1::ResourceSlice, resource::v1beta2::DeviceClass,
        resource::v1beta2::DeviceTaintRule, resource::v1beta2::ResourceClaim,
        resource::v1beta2::ResourceClaimTemplate, resource::v1beta2::ResourceSlice,
        scheduling::v1::PriorityClass, storage::v1::CSIDriver, storage::v1::CSINode,
        storage::v1::CSIStorageCapacity, storage::v1::StorageClass, storage::v1::VolumeAttachment,
        storage::v1::VolumeAttributesClass, storagemigration::v1beta1::StorageVersionMigration,
    }
}

/// Stricter than the typed test: it sees every key, and versions that `k8s-openapi` lacks.
#[test]
#[ignore = "needs Kubernetes' API fixtures in KUBE_API_FIXTURES"]
fn protobuf_gives_the_very_json_or_asks_for_it() {
    let (mut equal, mut refused) = (0, Vec::new());
    for entry in std::fs::read_dir(folder()).unwrap() {
        let path = entry.unwrap().path();
        let Ok(mut json) = serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()) else { continue };
        if json["metadata"]["name"].is_null() {
            continue;
        }
        // A server's JSON names the type of each claim template, and so do we. The fixtures do not.
        let claims = json.pointer_mut("/spec/volumeClaimTemplates").and_then(Value::as_array_mut);
        for claim in claims.into_iter().flatten() {
            (claim["apiVersion"], claim["kind"]) = ("v1".into(), "PersistentVolumeClaim".into());
        }
        let (api_version, kind) = (json["apiVersion"].as_str().unwrap(), json["kind"].as_str().unwrap());
        match both::<Value>(api_version, kind, true) {
            // The fixtures may be of a release with alpha kinds and fields that the table's release has dropped.
            [_, Err(DecodeError::NeedsJson(why))]
                if why.ends_with("is not in the field table") || why.ends_with("was not expected") =>
            {
                refused.push(format!("{api_version} {kind}: {why}"))
            }
            [_, protobuf] => {
                assert_eq!(protobuf.unwrap(), json, "{api_version} {kind}");
                equal += 1;
            }
        }
    }
    println!("{equal} kinds are equal; these ask for JSON: {refused:#?}");
    assert!(equal > 10 * refused.len());
}

#[test]
#[ignore = "needs Kubernetes' API fixtures in KUBE_API_FIXTURES"]
fn a_status_reads_alike_from_both_encodings() {
    let [json, protobuf] = ["json", "pb"].map(|extension| {
        ApiStatus::parse(&std::fs::read(folder().join(format!("core.v1.Status.{extension}"))).unwrap())
            .unwrap()
    });
    assert_eq!(json.causes.len(), 1);
    assert_eq!(protobuf, json);
}
