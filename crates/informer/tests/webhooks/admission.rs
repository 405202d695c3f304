//! Verdicts, patches and configurations.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use kube::core::admission::AdmissionRequest;
use kube_informer::{WebhookEndpoint, Webhooks};
use serde_json::{Value, json};

use crate::tls::Tls;
use crate::{Operator, VALIDATE, allow, creation, pod};

/// The spec after the webhook's patch, if there is one.
async fn mutated(spec: Value, change: fn(&mut PodSpec)) -> Option<Value> {
    let mutate = async move |mut pod: Pod, _: AdmissionRequest<Pod>| {
        change(pod.spec.as_mut().unwrap());
        Ok::<_, String>(pod)
    };
    let operator = Operator::start(|webhooks| webhooks.mutate(mutate)).await;
    let mut object = pod("web");
    object["spec"] = spec;
    let response = operator.response("/mutate--v1-pod", &creation(object.clone())).await;
    assert_eq!(response["allowed"], true);
    let patch = STANDARD.decode(response["patch"].as_str()?).unwrap();
    assert_eq!(response["patchType"], "JSONPatch");
    json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
    Some(object["spec"].take())
}

/// kueue#2878, and controller-runtime#2982: a defaulter dropped the fields that its type lacked.
#[tokio::test]
async fn a_patch_keeps_the_fields_that_the_type_lacks() {
    let sent =
        json!({ "novel": { "a/b": 1 }, "hostname": "old", "containers": [{ "name": "app", "novel": 2 }] });
    assert_eq!(mutated(sent.clone(), |_| {}).await, None);
    let change = |spec: &mut PodSpec| {
        spec.hostname = None;
        spec.node_selector = Some([("example.com/~disk".to_owned(), "ssd".to_owned())].into());
        spec.containers[0].image = Some("nginx".to_owned());
    };
    let wanted = json!({
        "novel": { "a/b": 1 },
        "nodeSelector": { "example.com/~disk": "ssd" },
        "containers": [{ "name": "app", "image": "nginx", "novel": 2 }],
    });
    assert_eq!(mutated(sent, change).await, Some(wanted));
}

#[tokio::test]
async fn unknown_fields_follow_their_item_in_a_list() {
    let sent = json!({
        "containers": [{ "name": "a", "novel": 1 }, { "name": "b", "novel": 2 }, { "name": "c", "novel": 3 }],
        "initContainers": [{ "name": "d", "image": "d", "novel": 4 }],
        "tolerations": [{ "effect": "A", "novel": 5 }, { "effect": "B", "novel": 6 }],
    });
    let change = |spec: &mut PodSpec| {
        spec.containers[0] =
            Container { name: "proxy".into(), image: Some("envoy".into()), ..Container::default() };
        spec.containers.swap(1, 2);
        spec.containers[1].image = Some("nginx".to_owned());
        spec.init_containers.as_mut().unwrap()[0].name = "renamed".to_owned();
        let tolerations = spec.tolerations.as_mut().unwrap();
        tolerations.reverse();
        tolerations[1].effect = Some("C".to_owned());
    };
    let wanted = json!({
        "containers": [
            { "name": "proxy", "image": "envoy" },
            { "name": "c", "image": "nginx", "novel": 3 },
            { "name": "b", "novel": 2 },
        ],
        "initContainers": [{ "name": "renamed", "image": "d", "novel": 4 }],
        "tolerations": [{ "effect": "B", "novel": 6 }, { "effect": "C", "novel": 5 }],
    });
    assert_eq!(mutated(sent, change).await, Some(wanted));
}

/// controller-runtime#1278: every delete was denied with "there is no content to decode".
#[tokio::test]
async fn a_delete_is_judged_by_its_old_object_and_is_not_mutated() {
    let protect = async |pod: Pod, _: AdmissionRequest<Pod>| match pod.name_any().as_str() {
        "precious" => Err("it is protected"),
        _ => Ok(()),
    };
    let refuse = async |_: Pod, _: AdmissionRequest<Pod>| Err::<Pod, _>("it was called");
    let operator = Operator::start(|webhooks| webhooks.validate_delete(protect).mutate(refuse)).await;
    for (name, is_allowed) in [("precious", false), ("other", true)] {
        let mut review = creation(Value::Null);
        review["request"]["operation"] = json!("DELETE");
        review["request"]["oldObject"] = pod(name);
        assert_eq!(operator.response("/validate-delete--v1-pod", &review).await["allowed"], is_allowed);
        assert_eq!(
            operator.response("/mutate--v1-pod", &review).await,
            json!({ "uid": "1234", "allowed": true })
        );
    }
}

#[tokio::test]
async fn the_user_reads_warnings_and_the_reason_for_a_denial() {
    let check = async |_: Pod, request: AdmissionRequest<Pod>| match request.dry_run {
        true => Ok(vec![format!("{} is only trying", request.user_info.username.unwrap())]),
        false => Err(anyhow::anyhow!("the quota is used up").context("no more Pods")),
    };
    let operator = Operator::start(|webhooks| webhooks.validate(check)).await;
    let mut review = creation(pod("web"));
    let denial = json!({ "code": 403, "message": "no more Pods: the quota is used up" });
    assert_eq!(operator.response(VALIDATE, &review).await["status"], denial);
    review["request"]["dryRun"] = json!(true);
    let allowed = json!({ "uid": "1234", "allowed": true, "warnings": ["ann is only trying"] });
    assert_eq!(operator.response(VALIDATE, &review).await, allowed);

    for (field, value, words) in [
        ("object", json!({ "spec": { "containers": 7 } }), "cannot be read as one for Pod of v1"),
        ("kind", json!({ "group": "", "version": "v1", "kind": "Node" }), "this webhook is for Pod of v1"),
    ] {
        review["request"][field] = value;
        let response = operator.response(VALIDATE, &review).await;
        assert_eq!(response["allowed"], false);
        assert!(response["status"]["message"].as_str().unwrap().contains(words), "{response}");
    }
}

#[tokio::test]
async fn a_stored_object_that_cannot_be_read_can_be_repaired_finalized_and_deleted() {
    let operator = Operator::start(|webhooks| webhooks.validate(allow).validate_delete(allow)).await;
    let broken = |containers: u8, finalizers: Value| json!({ "metadata": { "finalizers": finalizers }, "spec": { "containers": containers } });
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (path, new, is_allowed) in [
        (VALIDATE, pod("web"), true),
        (VALIDATE, broken(7, json!([])), true),
        (VALIDATE, broken(8, json!([])), false),
        (VALIDATE, json!({ "novel": deep }), false),
        ("/validate-delete--v1-pod", Value::Null, true),
    ] {
        let mut review = creation(new);
        review["request"]["oldObject"] = broken(7, json!(["example.com/f"]));
        assert_eq!(operator.response(path, &review).await["allowed"], is_allowed, "{review}");
    }
}

#[tokio::test]
async fn an_item_without_a_key_keeps_its_unknown_fields_when_it_is_edited_and_moved() {
    let sent =
        json!({ "containers": [], "tolerations": [{ "effect": "A", "tolerationSeconds": 1, "novel": 1 }] });
    let change = |spec: &mut PodSpec| {
        let tolerations = spec.tolerations.as_mut().unwrap();
        tolerations[0].toleration_seconds = Some(2);
        tolerations.insert(0, serde_json::from_value(json!({ "effect": "N" })).unwrap());
    };
    let wanted = json!([{ "effect": "N" }, { "effect": "A", "tolerationSeconds": 2, "novel": 1 }]);
    assert_eq!(mutated(sent, change).await.unwrap()["tolerations"], wanted);
}

#[test]
fn a_webhook_for_pods_leaves_out_the_operators_own_namespace() {
    let webhooks = Webhooks::new("", "").validate(allow).validate_delete(allow);
    let list = webhooks.manifests("pods", &WebhookEndpoint::service("system", "hooks"), []).unwrap();
    let printed = &list["items"][0]["webhooks"];
    assert_eq!(printed[0]["name"], "validate.v1.pods");
    assert_eq!(printed[0]["clientConfig"]["service"]["path"], VALIDATE);
    assert_eq!(printed[0]["namespaceSelector"]["matchExpressions"][0]["values"], json!(["system"]));
    assert_eq!(printed[1]["rules"][0]["operations"], json!(["DELETE"]));
}

#[test]
fn manifests_that_could_not_work_are_refused() {
    let (pair, webhooks) = (Tls::new().issue(), Webhooks::new("", "").validate(allow));
    for (url, authority, words) in [
        ("http://127.0.0.1", pair.certificate.clone(), "not an https URL"),
        ("https://127.0.0.1", String::new(), "no PEM certificate"),
        ("https://127.0.0.1", pair.certificate + &pair.key, "private key"),
    ] {
        let error = webhooks.manifests("pods", &WebhookEndpoint::url(url, authority), []).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    let error =
        webhooks.validate(allow).manifests("pods", &WebhookEndpoint::service("a", "b"), []).unwrap_err();
    assert!(error.to_string().contains("two functions for /validate--v1-pod"), "{error}");
}
