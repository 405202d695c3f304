//! Both encodings from a real server. Sparse objects show what the fixtures cannot: when zero means absent.

use std::fmt::Debug;

use http_body_util::BodyExt;
use k8s_openapi::api::*;
use kube::core::{PartialObjectMeta, Resource};
use kube::{Client, client::Body};
use kube_informer_testkit::Server;
use kube_informer_wire::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn path_of<K: Resource<DynamicType = ()>>(namespaced: bool) -> String {
    K::url_path(&(), namespaced.then_some("default"))
}

fn decoder_for<K: Resource<DynamicType = ()>>(managed_fields: bool) -> Decoder {
    let (api_version, kind) = (K::api_version(&()).into(), K::kind(&()).into());
    Decoder::new(DecoderOptions { api_version, kind, managed_fields, metadata_only: K::metadata_api() })
}

/// Reads a list to its end, or a watch up to its first object.
async fn fetch<T>(client: &Client, url: &str, accept: &str, read: impl Fn(&Object<'_>) -> T) -> Vec<T> {
    let request = http::Request::get(url).header("accept", accept).body(Body::empty()).unwrap();
    let mut response = client.send(request).await.unwrap();
    let content_type = response.headers()["content-type"].to_str().unwrap();
    assert!(response.status() == 200 && content_type.starts_with(accept.split(';').next().unwrap()), "{url}");
    let (encoding, watch) = (Encoding::from_content_type(content_type).unwrap(), url.contains("watch="));
    let mut framer = if watch { Framer::watch } else { Framer::list }(encoding, Limits::default());
    let mut values = Vec::new();
    while let Some(frame) = response.frame().await {
        let mut chunk = &frame.unwrap().into_data().unwrap_or_default()[..];
        while let Some(frame) = framer.next(&mut chunk).unwrap() {
            let Frame::Object(_, object) = frame else { panic!("{url}: {frame:?}") };
            values.push(read(&object));
            if watch {
                return values;
            }
        }
    }
    assert!(!framer.finish().unwrap().resource_version.is_empty());
    values
}

async fn create(client: &Client, path: &str, mut object: Value) {
    object["metadata"]["name"] = "sparse".into();
    let request =
        http::Request::post(path).header("content-type", JSON).body(object.to_string().into_bytes());
    client.request_text(request.unwrap()).await.unwrap_or_else(|error| panic!("{path}: {error}"));
}

/// Creates the object, then compares all of its kind: as `K`, as untyped values, and listed against watched.
async fn compare<K>(client: &Client, namespaced: bool, mut object: Value)
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Debug,
{
    let path = path_of::<K>(namespaced);
    (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
    create(client, &path, object).await;
    let decoder = decoder_for::<K>(true);
    assert!(decoder.reads_protobuf::<K>());
    let read = |object: &Object<'_>| {
        (decoder.decode::<K>(object).unwrap(), decoder.decode::<Value>(object).unwrap())
    };
    // A starting server still creates objects of its own, so the two lists are of one version.
    let list: Value = client.request(http::Request::get(&path).body(Vec::new()).unwrap()).await.unwrap();
    let version = list["metadata"]["resourceVersion"].as_str().unwrap();
    let url = format!("{path}?resourceVersionMatch=Exact&resourceVersion={version}");
    let (json, protobuf) = (fetch(client, &url, JSON, read).await, fetch(client, &url, PROTOBUF, read).await);
    assert!(!json.is_empty() && json.len() == protobuf.len());
    for (json, protobuf) in json.into_iter().zip(protobuf) {
        // Before 1.34 a template's JSON has this, which protobuf cannot tell from none.
        let text = json.1.to_string().replace(r#""creationTimestamp":null,"#, "");
        let text = text.replace(r#""creationTimestamp":null"#, "");
        assert_eq!(protobuf.1, serde_json::from_str::<Value>(&text).unwrap());
        assert_eq!(protobuf.0, json.0);
    }

    let only = format!("{path}?fieldSelector=metadata.name%3Dsparse");
    for accept in [JSON, PROTOBUF] {
        let listed = fetch(client, &only, accept, |object| object.fingerprint()).await;
        let url = format!("{only}&watch=1&resourceVersion=0");
        assert_eq!(
            fetch(client, &url, accept, |object| object.fingerprint()).await,
            listed,
            "{path} {accept}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn sparse_objects_decode_alike_from_both_encodings() {
    let server = Server::real().await.unwrap();
    let client = &server.client();
    let container = json!({"name": "c", "image": "i", "env": [{"name": "EMPTY"}], "resources": {"limits": {"cpu": "0.5"}},
        "livenessProbe": {"tcpSocket": {"port": "http"}}, "securityContext": {"privileged": false, "runAsUser": 0}});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false,
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "configMap": {"name": "m", "defaultMode": 0}}]});
    let template = json!({"metadata": {"labels": {"a": ""}}, "spec": pod});
    let workload = json!({"selector": {"matchLabels": {"a": ""}}, "template": template});
    let with = |mut object: Value, key: &str, value: Value| {
        object[key] = value;
        object
    };
    let job =
        json!({"backoffLimit": 0, "template": {"spec": with(pod.clone(), "restartPolicy", "Never".into())}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}});
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    let moment = "2026-01-02T03:04:05.000600Z";
    let webhook = json!({"name": "a.example.com", "clientConfig": {"service": {"namespace": "a", "name": "b"}},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Ignore",
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["nothings"]}]});

    macro_rules! compare {
        ($namespaced:literal: $($kind:ty => $object:tt,)*) => { $(compare::<$kind>(client, $namespaced, json!($object)).await;)* };
    }
    compare! { true:
        core::v1::Pod => {"spec": pod},
        core::v1::ConfigMap => {"data": {"empty": "", "html": "<\u{e9}>"}, "binaryData": {"b": "AP8=", "none": ""}},
        core::v1::Secret => {"data": {"empty": ""}, "immutable": false},
        core::v1::Service => {"spec": {"ports": [{"port": 80}]}},
        core::v1::ServiceAccount => {},
        core::v1::PersistentVolumeClaim => {"spec": claim},
        core::v1::ResourceQuota => {"spec": {"hard": {"count/widgets.example.com": "0"}}},
        core::v1::LimitRange => {"spec": {"limits": []}},
        core::v1::Event => {"involvedObject": {"namespace": "default"}, "firstTimestamp": "1970-01-01T00:00:00Z"},
        apps::v1::Deployment => {"spec": with(workload.clone(), "replicas", 0.into())},
        apps::v1::StatefulSet => {"spec": with(workload.clone(), "volumeClaimTemplates", claims)},
        apps::v1::DaemonSet => {"spec": workload},
        apps::v1::ControllerRevision => {"revision": 0, "data": {"a": [1, -1.5, null]}},
        batch::v1::Job => {"spec": job},
        batch::v1::CronJob => {"spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}},
        autoscaling::v2::HorizontalPodAutoscaler =>
            {"spec": {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}},
        coordination::v1::Lease => {"spec": {"holderIdentity": "", "renewTime": moment, "leaseTransitions": 0}},
        discovery::v1::EndpointSlice => {"addressType": "IPv4"},
        networking::v1::NetworkPolicy => {"spec": {"podSelector": {}, "ingress": [{}]}},
        networking::v1::Ingress => {"spec": {"rules": [{"host": "example.com"}]}},
        policy::v1::PodDisruptionBudget => {"spec": {"maxUnavailable": 0}},
        rbac::v1::Role => {},
    }
    compare! { false:
        core::v1::Namespace => {},
        core::v1::Node => {},
        rbac::v1::ClusterRole => {},
        scheduling::v1::PriorityClass => {"value": -1},
        storage::v1::StorageClass => {"provisioner": "example.com/p"},
        storage::v1::CSINode => {"spec": {}},
        flowcontrol::v1::PriorityLevelConfiguration => {"spec": {"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}}},
        admissionregistration::v1::ValidatingWebhookConfiguration => {"webhooks": [webhook]},
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn slim_and_metadata_only_objects_decode_alike_from_both_encodings() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Slim {
        kind: String,
        status: Value,
    }
    type Partial = PartialObjectMeta<core::v1::Pod>;
    let server = Server::real().await.unwrap();
    let (client, path) = (&server.client(), path_of::<Partial>(true));
    create(client, &path, json!({"spec": {"containers": [{"name": "c", "image": "i"}]}})).await;

    let (whole, partial) = (decoder_for::<core::v1::Pod>(false), decoder_for::<Partial>(false));
    let mut seen = Vec::new();
    for accept in [JSON, PROTOBUF] {
        let slim = fetch(client, &path, accept, |object| whole.decode::<Slim>(object).unwrap()).await;
        assert_eq!((&*slim[0].kind, &slim[0].status["phase"]), ("Pod", &json!("Pending")));
        let read = |object: &Object<'_>| {
            let Partial { types, metadata, .. } = partial.decode(object).unwrap();
            (types.unwrap().kind, metadata, object.fingerprint())
        };
        let form = |kind: &str| format!("{accept};as={kind};g=meta.k8s.io;v=v1");
        let mut listed = fetch(client, &path, &form("PartialObjectMetadataList"), read).await;
        let url = format!("{path}?watch=1&resourceVersion=0");
        assert_eq!(fetch(client, &url, &form("PartialObjectMetadata"), read).await, listed);
        let (kind, metadata, _) = listed.remove(0);
        assert_eq!((&*kind, &metadata.managed_fields), ("Pod", &None));
        seen.push((slim, metadata));
    }
    assert_eq!(seen[0], seen[1]);
}
