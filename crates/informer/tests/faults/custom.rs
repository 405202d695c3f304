//! Custom resources: definitions that come, go and change, and objects built to hurt.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use kube_informer::{ErrorKind, Lookup, State};
use serde_json::{Value, json};

use crate::{
    scene::{Scene, object, on_both_servers},
    witness::Witness,
};

on_both_servers!(
    a_definition_may_arrive_change_go_and_return,
    an_object_nested_ten_thousand_deep_is_set_aside
);

const NAME: &str = "widgets.example.com";

fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"))
}

fn definition(colour: &str) -> Value {
    let spec = json!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {colour: {"type": "boolean", "default": true}},
    });
    json!({"metadata": {"name": NAME}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{
            "name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        }],
    }})
}

fn widget(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

async fn a_definition_may_arrive_change_go_and_return(real: bool) {
    let scene = Scene::new(real).await;
    let definitions = Api::<CustomResourceDefinition>::all(scene.server.client());
    let widgets = Api::<DynamicObject>::default_namespaced_with(scene.server.client(), &kind());
    let install_with = async |name: &str| {
        scene.server.install_crd(&object(definition("red"))).await.unwrap();
        widgets.create(&PostParams::default(), &object(widget(name, json!({})))).await.unwrap()
    };
    let remove = async || {
        definitions.delete(NAME, &Default::default()).await.unwrap();
        while definitions.get_opt(NAME).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let witness = Witness::start(&scene.cluster(), &widgets, kind(), None);
    assert_eq!(witness.informer.synced().await.unwrap_err().kind(), ErrorKind::NotFound);
    let created = install_with("first").await;
    witness.mends("a CRD that arrives late").await;

    witness.clear_conditions();
    definitions.patch(NAME, &PatchParams::default(), &Patch::Merge(definition("blue"))).await.unwrap();
    witness.until("relisted", |status| status.relists() > 0).await;
    witness.mends("a changed CRD default").await;
    let cached = witness.informer.get("default/first").unwrap();
    assert_eq!(cached.data["spec"], json!({"red": true, "blue": true}));
    assert_eq!(cached.metadata.resource_version, created.metadata.resource_version);

    witness.clear_conditions();
    remove().await;
    witness.reports(State::Blocked, ErrorKind::NotFound).await;
    assert!(witness.informer.is_empty());
    install_with("second").await;
    witness.mends("a CRD removed and put back").await;
    assert!(!witness.was_tombstone("first"));
    assert_eq!(witness.times_reported(ErrorKind::NotFound), 1);

    witness.clear_conditions();
    scene.proxy.refuse().await.unwrap();
    remove().await;
    install_with("third").await;
    scene.proxy.heal().await.unwrap();
    witness.mends("a CRD removed and put back unseen").await;
    assert!(witness.was_tombstone("second"));
}

async fn an_object_nested_ten_thousand_deep_is_set_aside(real: bool) {
    let scene = Scene::new(real).await;
    scene.server.install_crd(&object(definition("red"))).await.unwrap();
    let widgets = Api::<DynamicObject>::default_namespaced_with(scene.server.client(), &kind());
    // As text, since no parser in this test could take it. The object and its spec are two of the levels.
    // Lists, and a replace below, because a real server takes minutes to merge or track maps this deep.
    // Before 1.33 a server also counts the two levels of its answer to a list, and fails it.
    let version = scene.server.client().apiserver_version().await.unwrap().git_version;
    let depth = if version.as_str() < "v1.33" { 9_996 } else { 9_998 };
    let nest = format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let send = async |method: &str, path: &str, body: Value| {
        let request =
            http::Request::builder().method(method).uri(format!("{}{path}", widgets.resource_url()));
        let body = body.to_string().replace("\"NEST\"", &nest).into_bytes();
        let request = request.header("content-type", "application/json").body(body).unwrap();
        scene.server.client().request_text(request).await.unwrap();
    };
    let create = async |name, spec| send("POST", "", widget(name, spec)).await;
    create("deep", json!({"a": "NEST"})).await;
    create("turns-deep", json!({"a": 1})).await;

    let cluster = scene.cluster();
    let witnesses = [None, Some(1)].map(|pages| Witness::start(&cluster, &widgets, kind(), pages));
    let packed = cluster.informer_with::<DynamicObject>(kind()).packed().start();
    for witness in &witnesses {
        witness.until("live", |status| status.is_live() && status.set_aside().len() == 1).await;
    }
    packed.synced().await.unwrap();
    let mut deeper = widget("turns-deep", json!({"a": "NEST"}));
    deeper["metadata"] = json!(widgets.get("turns-deep").await.unwrap().metadata);
    send("PUT", "/turns-deep", deeper).await;
    create("after", json!({})).await;
    for informer in witnesses.iter().map(|witness| &witness.informer).chain([&packed]) {
        let arrived = async {
            while informer.get("default/after").is_none() || informer.status().set_aside().len() < 2 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), arrived).await.expect("the watch goes on");
        assert!(matches!(informer.lookup("default/deep"), Lookup::Unreadable { last_good: None, .. }));
        assert_eq!(informer.get("default/turns-deep").unwrap().data["spec"]["a"], 1);
    }

    for path in ["/deep", "/turns-deep"] {
        send("DELETE", path, json!({})).await;
    }
    for witness in &witnesses {
        witness.converges().await;
        witness.until("rid of both", |status| status.set_aside().len() == 0).await;
        witness.was_tombstone("turns-deep");
    }
}
