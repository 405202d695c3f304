//! The lazy mode gives what the default mode does, on both servers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::core::{Expression, PartialObjectMeta, Selector};
use kube::{Api, Resource};
use kube_informer::{Action, Controller, ErrorKind, Informer, Lazy, Lookup, Source};
use kube_informer_testkit::Server;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::hook::{Hook, Hooked};
use crate::support::{Maps, cluster, expect, names, soon, until};

on_both_servers! {
    every_way_to_read_agrees_with_the_server,
    events_indexes_and_selectors_follow_the_changes,
    a_controller_takes_lazy_owners_children_and_references,
}

async fn synced<K>(informer: Informer<K>) -> Informer<K> {
    soon(informer.synced()).await.unwrap();
    informer
}

async fn create<K>(server: &Server, object: Value) -> K
where
    K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    K: Clone + std::fmt::Debug + serde::Serialize + DeserializeOwned,
{
    let api = Api::<K>::default_namespaced(server.client());
    let mut created =
        api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    created.meta_mut().managed_fields = None;
    created
}

#[derive(Debug, PartialEq, Deserialize)]
struct View<'a> {
    kind: &'a str,
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Spec,
}

/// Go escapes an `&`, which `serde_json` could then not lend.
#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    spec: Containers<'a>,
}

#[derive(Deserialize)]
struct Containers<'a> {
    #[serde(borrow)]
    containers: Vec<Container<'a>>,
}

#[derive(Deserialize)]
struct Container<'a> {
    #[serde(borrow)]
    args: Vec<&'a str>,
}

/// Protobuf has no text to borrow for a time, and no numbers as keys.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    creation_timestamp: &'a str,
    #[serde(borrow)]
    annotations: BTreeMap<u8, Cow<'a, str>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: [Value; 1],
}

fn assert_is_web<K>(lazy: &Lazy<K>, pod: &Pod) {
    let meta = &pod.metadata;
    assert_eq!(
        (lazy.key().as_str(), lazy.namespace(), lazy.name()),
        ("default/web-0", Some("default"), "web-0")
    );
    assert_eq!(
        [Some(lazy.uid()), Some(lazy.resource_version())],
        [meta.uid.as_deref(), meta.resource_version.as_deref()]
    );
    assert_eq!((lazy.generation(), lazy.is_deleting()), (meta.generation, false));
    assert!(lazy.labels().eq([("app", "web"), ("tier", "")]) && lazy.finalizers().eq(["example.com/keep"]));
    let owner = lazy.owners().next().unwrap();
    assert_eq!(
        (owner.api_version, owner.kind, owner.name, owner.uid),
        ("example.com/v1", "Fleet", "web", "u")
    );
    assert_eq!((owner.controller, owner.block_owner_deletion), (Some(true), None));
}

async fn every_way_to_read_agrees_with_the_server(server: Server) {
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "web", "uid": "u", "controller": true});
    let metadata = json!({"name": "web-0", "labels": {"app": "web", "tier": ""}, "ownerReferences": [owner],
        "annotations": {"7": "a \"quote\"\n"}, "finalizers": ["example.com/keep"]});
    let container =
        json!({"name": "c", "image": "i", "args": ["a && b"], "resources": {"limits": {"cpu": "1"}}});
    let pod: Pod =
        create(&server, json!({"metadata": metadata, "spec": {"nodeName": "n", "containers": [container]}}))
            .await;
    let (cluster, text) = (cluster(&server), serde_json::to_string(&pod).unwrap());

    for protobuf in [true, false] {
        let pods = synced(cluster.informer::<Pod>().lazy().protobuf(protobuf).start()).await;
        let lazy = pods.get("default/web-0").unwrap();
        // Before and after the rest is unpacked.
        assert_is_web(&lazy, &pod);
        assert_eq!(lazy.decode().unwrap(), pod);
        assert_is_web(&lazy, &pod);
        assert_eq!(*Lazy::clone(&lazy).meta(), pod.metadata);
        assert_eq!(lazy.view::<View>().unwrap(), serde_json::from_str(&text).unwrap());
        assert_eq!(lazy.view::<Arguments>().unwrap().spec.containers[0].args, ["a && b"]);

        let error = lazy.view::<BTreeMap<String, u8>>().unwrap_err();
        assert_eq!((error.kind(), error.key().unwrap().as_str()), (ErrorKind::Unreadable, "default/web-0"));
        assert!(
            error.to_string().contains("expected u8") && !error.to_string().contains("protobuf"),
            "{error}"
        );
    }
    assert_is_web(&Lazy::new(&pod).unwrap(), &pod);

    let builder = || cluster.informer_with::<DynamicObject>(ApiResource::erase::<Pod>(&()));
    let (lazy, whole) = (synced(builder().lazy().start()).await, synced(builder().start()).await);
    assert_is_web(&lazy.list()[0], &pod);
    assert_eq!(lazy.list()[0].decode().unwrap(), *whole.list()[0]);

    let partial = synced(cluster.informer::<PartialObjectMeta<Pod>>().lazy().start()).await;
    assert_is_web(&partial.list()[0], &pod);
    assert_eq!(partial.list()[0].decode().unwrap().metadata, pod.metadata);
}

async fn events_indexes_and_selectors_follow_the_changes(server: Server) {
    let maps = Maps::in_new_namespace(&server, "ns").await;
    maps.create("a-1", "1").await;
    let informer = synced(cluster(&server).informer::<ConfigMap>().namespace("ns").lazy().start()).await;
    let by_value = informer.index("v", |map| map.view::<ConfigMap>().ok()?.data?.remove("v"));
    let mut events = informer.subscribe();
    expect(&mut events, &["add ns/a-1=1", "synced"]).await;

    let before = informer.snapshot();
    maps.create("a-2", "1").await;
    soon(informer.reached(&maps.set("a-1", "2").await)).await.unwrap();
    expect(&mut events, &["add ns/a-2=1", "update ns/a-1=1>2"]).await;
    assert_eq!([names(by_value.get("1")), names(by_value.get("2"))], [["a-2"], ["a-1"]]);
    let matching = |expression: Expression| names(informer.matching(&Selector::from(expression)));
    assert_eq!(matching(Expression::NotEqual("v".into(), "1".into())), ["a-1"]);
    assert_eq!(matching(Expression::DoesNotExist("w".into())), ["a-1", "a-2"]);
    assert!(matching(Expression::DoesNotExist("v".into())).is_empty());

    // Its sibling was written against it.
    maps.delete("a-1").await;
    expect(&mut events, &["delete ns/a-1=2"]).await;
    assert_eq!(informer.get("ns/a-2").unwrap().decode().unwrap().data.unwrap()["v"], "1");
    drop((informer, by_value, events));
    assert_eq!(before.get("ns/a-1").unwrap().label("v"), Some("1"));
}

async fn a_controller_takes_lazy_owners_children_and_references(server: Server) {
    let (cluster, maps) = (cluster(&server), Maps(Api::default_namespaced(server.client())));
    let owner = maps.create("owner", "1").await;
    maps.create("other", "1").await;
    let primary = cluster.informer::<ConfigMap>().namespace("default").lazy().start();
    let (pods, secrets) =
        (cluster.informer::<Pod>().lazy().start(), cluster.informer::<Secret>().lazy().start());
    let (sender, mut reconciled) = futures::channel::mpsc::unbounded();
    let controller =
        Controller::new(Source::new(&primary).filter(|old, new| old.label("v") != new.label("v")))
            .owns(&pods)
            .watches(&secrets, |secret| secret.label("for").map(|name| format!("default/{name}")))
            .workers(1)
            .run(async move |key, ctx| {
                let value = ctx.object().and_then(|map| Some(map.label("v")?.to_owned()));
                Ok(sender
                    .unbounded_send(format!("{}={}", key.name(), value.unwrap_or_default()))
                    .map(|()| Action::done())?)
            });
    let script = async {
        let mut first: Vec<String> = soon(reconciled.by_ref().take(2).collect()).await;
        first.sort();
        assert_eq!(first, ["other=1", "owner=1"]);
        let mut next = async |expected: &str| assert_eq!(soon(reconciled.next()).await.unwrap(), expected);

        let metadata = json!({"name": "child", "ownerReferences": [owner.owner_ref(&())]});
        create::<Pod>(
            &server,
            json!({"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "i"}]}}),
        )
        .await;
        next("owner=1").await;
        create::<Secret>(&server, json!({"metadata": {"name": "s", "labels": {"for": "other"}}})).await;
        next("other=1").await;
        maps.0.patch("other", &Default::default(), &Patch::Merge(json!({"data": {"x": "y"}}))).await.unwrap();
        maps.set("owner", "2").await;
        next("owner=2").await;
        maps.delete("other").await;
        next("other=").await;
    };
    tokio::select! {
        ended = controller => panic!("{ended:?}"),
        () = script => {}
    }
}

#[tokio::test]
async fn an_object_that_would_not_decode_is_set_aside_when_it_arrives() {
    let server = Server::embedded().await.unwrap();
    let hook =
        Hook::new(|meta| if meta.labels.as_ref().unwrap()["v"] == "bad" { Err("it is bad") } else { Ok(()) });
    server.load(&hook.map("a", "1")).unwrap();
    server.load(&hook.map("b", "bad")).unwrap();
    let informer = synced(cluster(&server).informer::<Hooked>().lazy().start()).await;
    assert_eq!(names(informer.list()), ["a"]);

    Maps(Api::default_namespaced(server.client())).set("a", "bad").await;
    until(|| informer.status().set_aside().len() == 2).await;
    let Lookup::Unreadable { reason, last_good, .. } = informer.lookup("default/a") else { panic!() };
    assert!(reason.contains("the Rust type refuses the value"), "{reason}");
    assert_eq!(last_good.unwrap().label("v"), Some("1"));
}

#[tokio::test]
async fn a_transform_is_refused_and_a_secret_stays_out_of_debug_output() {
    let server = Server::embedded().await.unwrap();
    let informer = cluster(&server).informer::<Pod>().transform(|_| ()).lazy().start();
    let error = soon(informer.synced()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("transform"), "{error}");

    let secret = json!({"metadata": {"name": "s", "resourceVersion": "7"}, "stringData": {"k": "hunter2"}});
    let lazy = Lazy::new(&serde_json::from_value::<Secret>(secret).unwrap()).unwrap();
    assert_eq!(format!("{lazy:?}"), r#"Lazy { key: "s", resource_version: "7", .. }"#);
}

#[tokio::test]
async fn the_error_of_a_view_names_a_secrets_field_and_not_its_value() {
    #[derive(Debug, Deserialize)]
    struct Numbers {
        #[serde(rename = "data")]
        _data: BTreeMap<String, u32>,
    }
    let secret = json!({"metadata": {"name": "s"}, "data": {"k": "aHVudGVyMg=="}});
    let lazy = Lazy::new(&serde_json::from_value::<Secret>(secret).unwrap()).unwrap();
    let error = lazy.view::<Numbers>().unwrap_err().to_string();
    assert!(error.contains("data.k") && !error.contains("aHVudGVy"), "{error}");
}
