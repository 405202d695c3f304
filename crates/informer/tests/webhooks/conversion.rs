//! Conversions between three versions, of which `v2` is the hub.

use kube::core::crd::merge_crds;
use kube::{CustomResourceExt, ResourceExt};
use kube_informer::{WebhookEndpoint, Webhooks};
use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::Operator;

macro_rules! version {
    ($module:ident, $version:literal, $field:ident) => {
        mod $module {
            #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
            #[kube(group = "example.com", version = $version, kind = "Disk", namespaced)]
            pub(crate) struct DiskSpec {
                #[serde(skip_serializing_if = "Option::is_none")]
                pub(crate) $field: Option<u32>,
            }
        }
    };
}
version!(v1, "v1", one);
version!(v2, "v2", two);
version!(v3, "v3", three);

/// It forgets the metadata, and adds an annotation.
fn one_to_two(disk: v1::Disk) -> Result<v2::Disk, &'static str> {
    if disk.spec.one == Some(13) {
        return Err("that is unlucky");
    }
    let mut disk = v2::Disk::new("", v2::DiskSpec { two: disk.spec.one });
    disk.annotations_mut().insert("was".to_owned(), "v1".to_owned());
    Ok(disk)
}

fn two_to_one(mut disk: v2::Disk) -> Result<v1::Disk, String> {
    disk.annotations_mut().remove("was");
    Ok(v1::Disk { metadata: disk.metadata, spec: v1::DiskSpec { one: disk.spec.two } })
}

fn two_to_three(disk: v2::Disk) -> Result<v3::Disk, String> {
    Ok(v3::Disk { metadata: disk.metadata, spec: v3::DiskSpec { three: disk.spec.two } })
}

fn three_to_two(disk: v3::Disk) -> Result<v2::Disk, String> {
    Ok(v2::Disk { metadata: disk.metadata, spec: v2::DiskSpec { two: disk.spec.three } })
}

async fn converted(objects: &[Value], to: &str) -> Value {
    let all =
        |it: Webhooks| it.convert(one_to_two).convert(two_to_one).convert(two_to_three).convert(three_to_two);
    let request =
        json!({ "uid": "\"1\"", "desiredAPIVersion": format!("example.com/{to}"), "objects": objects });
    let review =
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
    Operator::start(all).await.response("/convert", &review).await
}

fn disk(version: &str, name: &str, spec: Value) -> Value {
    let metadata =
        json!({ "name": name, "uid": name, "labels": { "a": "b" }, "annotations": { "c": "d" }, "novel": 1 });
    json!({ "apiVersion": format!("example.com/{version}"), "kind": "Disk", "metadata": metadata, "spec": spec })
}

#[tokio::test]
async fn a_list_keeps_its_order_its_metadata_and_the_fields_that_the_types_lack() {
    let sent = [
        disk("v1", "z", json!({ "one": 1, "novel": [true] })),
        disk("v3", "a", json!({ "three": 3 })),
        disk("v2", "m", json!({ "two": 2, "three": "means something else" })),
        disk("v2", "n", json!({ "three": 9, "novel": 1 })),
    ];
    let mut wanted = [
        disk("v3", "z", json!({ "three": 1, "novel": [true] })),
        disk("v3", "a", json!({ "three": 3 })),
        disk("v3", "m", json!({ "three": 2 })),
        disk("v3", "n", json!({ "novel": 1 })),
    ];
    wanted[0]["metadata"]["annotations"]["was"] = json!("v1");
    let response = converted(&sent, "v3").await;
    assert_eq!(response["result"]["status"], "Success");
    assert_eq!(response["convertedObjects"], json!(wanted));
    assert_eq!(converted(&wanted[..1], "v1").await["convertedObjects"], json!(sent[..1]));
}

/// kubernetes#117356: server-side apply has an object converted that lacks even its metadata.
#[tokio::test]
async fn a_part_of_an_object_is_converted() {
    let response = converted(&[json!({ "apiVersion": "example.com/v2", "kind": "Disk" })], "v3").await;
    let wanted = json!({ "apiVersion": "example.com/v3", "kind": "Disk", "metadata": {}, "spec": {} });
    assert_eq!(response["convertedObjects"], json!([wanted]));
}

#[tokio::test]
async fn a_failure_names_the_object_and_the_cause() {
    for (object, words) in [
        (
            disk("v1", "a", json!({ "one": 13 })),
            "Disk a from example.com/v1 to example.com/v2: that is unlucky",
        ),
        (disk("v1", "a", json!({ "one": "x" })), "it cannot be read"),
        (disk("v9", "a", json!({})), "there is no function"),
        (json!(7), "no kind"),
    ] {
        let response = converted(&[disk("v1", "fine", json!({})), object], "v2").await;
        assert_eq!(response["result"]["status"], "Failure");
        assert!(response["result"]["message"].as_str().unwrap().contains(words), "{response}");
    }
}

#[test]
fn a_missing_conversion_is_found_before_any_request() {
    let crd = merge_crds(vec![v1::Disk::crd(), v2::Disk::crd(), v3::Disk::crd()], "v1").unwrap();
    let error = |webhooks: &Webhooks| {
        webhooks
            .manifests("disks", &WebhookEndpoint::service("a", "b"), [crd.clone()])
            .unwrap_err()
            .to_string()
    };
    let one_way = Webhooks::new("", "").convert(one_to_two);
    assert!(error(&one_way).contains("none converts it back"));
    assert!(error(&one_way.convert(two_to_one)).contains("no function converts Disk from example.com/v3"));
}

/// The server stores objects of up to 10,000 levels, and one that cannot be converted fails every list.
#[tokio::test]
async fn an_object_of_any_depth_that_can_be_stored_is_converted_with_its_list() {
    let operator = Operator::start(|it| it.convert(one_to_two).convert(two_to_one)).await;
    for (levels, result) in [(200, "Success"), (9_990, "Success"), (20_000, "more than 10000 levels")] {
        let deep = format!("{}1{}", r#"{"a":["#.repeat(levels / 2), "]}".repeat(levels / 2));
        let objects =
            [disk("v1", "plain", json!({ "one": 1 })), disk("v1", "deep", json!({ "novel": "DEEP" }))];
        let request = json!({ "uid": "1", "desiredAPIVersion": "example.com/v2", "objects": objects });
        let review = json!({ "request": request }).to_string().replace(r#""DEEP""#, &deep);
        let (code, answer) = operator.ask("POST /convert?timeout=30s", &review).await;
        let answer = answer.replace(&deep, "DEEP");
        assert!(code == 200 && answer.contains(result), "{answer}");
        let has_both = answer.contains(r#""spec":{"two":1}"#) && answer.contains(r#""spec":{"novel":DEEP}"#);
        assert_eq!(has_both, result == "Success", "{answer}");
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_real_server_lists_a_deep_object_in_another_version() {
    let (server, both) =
        (Server::real().await.unwrap(), |it: Webhooks| it.convert(one_to_two).convert(two_to_one));
    let operator = Operator::start(both).await;
    let mut crd = merge_crds(vec![v1::Disk::crd(), v2::Disk::crd()], "v1").unwrap();
    let open =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    crd.spec
        .versions
        .iter_mut()
        .for_each(|version| version.schema = serde_json::from_value(open.clone()).unwrap());
    let endpoint =
        WebhookEndpoint::url(format!("https://{}", operator.address), operator.tls.authority.pem());
    let mut manifests = both(Webhooks::new("", "")).manifests("disks", &endpoint, [crd]).unwrap();
    server.install_crd(&serde_json::from_value(manifests["items"][0].take()).unwrap()).await.unwrap();

    let (client, deep) = (server.client(), format!("{}1{}", "[".repeat(300), "]".repeat(300)));
    let path = |version: &str| format!("/apis/example.com/{version}/namespaces/default/disks");
    let mut object = disk("v1", "deep", json!({ "one": 1, "novel": "DEEP" }));
    object["metadata"] = json!({ "name": "deep" });
    let create = http::Request::post(path("v1")).header("content-type", "application/json");
    client
        .request_text(create.body(object.to_string().replace(r#""DEEP""#, &deep).into()).unwrap())
        .await
        .unwrap();
    let list = client.request_text(http::Request::get(path("v2")).body(Vec::new()).unwrap()).await.unwrap();
    assert!(list.contains(&format!(r#""spec":{{"novel":{deep},"two":1}}"#)), "{list}");
}
