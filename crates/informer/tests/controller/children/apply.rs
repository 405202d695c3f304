//! What an apply writes, and when it writes nothing.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube_informer::{Cluster, ErrorKind};
use serde_json::{Value, json};

use super::{Scene, Step, all_kinds, deployment, secret, step};
use crate::support::World;

on_both_servers!(
    a_child_costs_one_request_whatever_the_server_makes_of_its_values,
    a_key_that_leaves_string_data_leaves_the_secret,
    every_form_of_store_repairs_drift_and_rests,
    an_empty_list_is_put_back_and_costs_nothing_at_rest,
    a_custom_resources_map_that_has_lost_all_its_fields_is_repaired,
    text_that_yaml_would_misread_arrives_as_it_is,
    a_custom_resources_list_or_map_can_be_emptied,
    an_edited_copy_that_another_manager_has_applied_is_repaired,
    what_cannot_be_applied_is_refused_with_its_cause,
);

const CONTAINER: &str = "/spec/template/spec/containers/0";

/// kubernetes/kubernetes#115563 and controller-runtime#2733: a default inside an atomic field, or a rewritten quantity, made
/// every comparison fail.
async fn a_child_costs_one_request_whatever_the_server_makes_of_its_values(world: World) {
    let scene = Scene::started(world).await;
    let env = json!([{ "name": "NS", "valueFrom": { "fieldRef": { "fieldPath": "metadata.namespace" } } }, { "name": "A", "value": "" }]);
    let ports = json!([{ "containerPort": 53 }, { "containerPort": 53, "protocol": "UDP" }]);
    let container =
        json!({ "env": env, "ports": ports, "resources": { "limits": { "cpu": "1000m" } }, "stdin": false });
    assert_eq!(
        scene.requests_during(scene.plan(&[deployment("web", container)])).await,
        ["Patch deployments"]
    );
    let owner = &scene.get("Deployment web").await["metadata"]["ownerReferences"][0];
    assert_eq!((&owner["uid"], &owner["controller"]), (&scene.owner_uid().await, &json!(true)));
    scene
        .edit(
            "Deployment web",
            json!({ "spec": { "replicas": 7 }, "metadata": { "labels": { "team": "ads" } } }),
        )
        .await;
    scene.expect_rest(all_kinds).await;

    assert_eq!(
        scene.requests_during(scene.plan(&[deployment("web", json!({}))])).await,
        ["Patch deployments"]
    );
    let child = scene.get("Deployment web").await;
    assert_eq!(
        (&child.pointer(CONTAINER).unwrap()["env"], &child["spec"]["replicas"]),
        (&Value::Null, &json!(7))
    );
}

/// kubernetes/kubernetes#108008.
async fn a_key_that_leaves_string_data_leaves_the_secret(world: World) {
    let scene = Scene::started(world).await;
    let receipt =
        async || scene.get("Secret db").await["metadata"]["annotations"]["kube-informer/applied"].clone();
    scene.plan(&[secret("db", json!({ "user": "a", "password": "one" }))]).await;
    let first = receipt().await;
    scene.plan(&[secret("db", json!({ "user": "a", "password": "two" }))]).await;
    assert_eq!(scene.get("Secret db").await["data"], json!({ "user": "YQ==", "password": "dHdv" }));
    assert!(first.is_string() && first == receipt().await, "the annotation must tell nothing of the values");
    scene.plan(&[secret("db", json!({ "login": "a" }))]).await;
    assert_eq!(scene.get("Secret db").await["data"], json!({ "login": "YQ==" }));
    scene.expect_rest(all_kinds).await;
}

async fn every_form_of_store_repairs_drift_and_rests(world: World) {
    let forms: [fn(&Cluster) -> Vec<Step>; 5] = [
        |cluster| vec![step("Deployment", cluster.informer::<Deployment>().lazy().start())],
        |cluster| vec![step("Deployment", cluster.informer::<Deployment>().packed_keeping(0).start())],
        |cluster| vec![step("Deployment", cluster.informer::<PartialObjectMeta<Deployment>>().start())],
        |cluster| {
            vec![step(
                "Deployment",
                cluster.informer::<Deployment>().protobuf(false).managed_fields(true).start(),
            )]
        },
        |cluster| {
            vec![step(
                "Deployment",
                cluster.informer::<Deployment>().transform(|it| it.spec = Default::default()).start(),
            )]
        },
    ];
    let scene = Scene::new(world).await;
    for (number, form) in forms.into_iter().enumerate() {
        scene.restart(form).await;
        let (name, env) =
            (format!("web-{number}"), json!([{ "name": "Z", "value": "1" }, { "name": "A", "value": "2" }]));
        let child = format!("Deployment {name}");
        scene.plan(&[deployment(&name, json!({ "env": env }))]).await;
        let containers = json!([{ "name": "app", "image": "nginx", "env": [env[0]] }]);
        scene.edit(&child, json!({ "spec": { "template": { "spec": { "containers": containers } } } })).await;
        scene.until_it_has(&child, &format!("{CONTAINER}/env"), env).await;
        scene.expect_rest(form).await;
        assert_eq!(scene.api(&child).0.list(&Default::default()).await.unwrap().items.len(), 1);
    }

    // Nothing on the server may tell a Secret's values, so without them a restart costs one request, which changes nothing.
    let names =
        |cluster: &Cluster| vec![step("Secret", cluster.informer::<PartialObjectMeta<Secret>>().start())];
    scene.restart(names).await;
    for password in ["one", "two"] {
        assert_eq!(
            scene.requests_during(scene.plan(&[secret("db", json!({ "p": password }))])).await,
            ["Patch secrets"]
        );
    }
    let before = scene.get("Secret db").await;
    let restart = async { (scene.restart(names).await, scene.reconcile().await, scene.reconcile().await) };
    assert_eq!(scene.requests_during(restart).await, ["Patch secrets"]);
    assert_eq!((&before["data"]["p"], &before), (&json!("dHdv"), &scene.get("Secret db").await));
}

async fn an_empty_list_is_put_back_and_costs_nothing_at_rest(world: World) {
    let scene = Scene::started(world).await;
    let mut wanted = deployment("web", json!({ "args": [], "env": [], "resources": {}, "workingDir": null }));
    (wanted["metadata"]["labels"], wanted["status"]) = (json!({}), json!({ "replicas": 3 }));
    scene.plan(&[wanted]).await;
    scene.expect_rest(all_kinds).await;
    let containers = json!([{ "name": "app", "image": "nginx", "args": ["--debug"] }]);
    scene
        .edit("Deployment web", json!({ "spec": { "template": { "spec": { "containers": containers } } } }))
        .await;
    scene.until_it_has("Deployment web", &format!("{CONTAINER}/args"), Value::Null).await;
}

async fn a_custom_resources_map_that_has_lost_all_its_fields_is_repaired(world: World) {
    let scene = Scene::new(world).await;
    scene.install_widgets().await;
    scene.restart(all_kinds).await;
    let spec = json!({ "slots": { "a": { "size": 1 } }, "free": { "x": 1 }, "selector": { "app": "web" }, "list": [1, 2] });
    scene.plan(&[json!({ "kind": "Widget", "metadata": { "name": "w", "labels": {} }, "spec": spec })]).await;
    let made = scene.get("Widget w").await["spec"].clone();
    for drift in [
        json!({ "slots": { "a": { "size": 2 } } }),
        json!({ "slots": { "a": { "size": null } } }),
        json!({ "free": { "x": 2 } }),
        json!({ "free": { "x": null } }),
        json!({ "selector": { "tier": "db" } }),
        json!({ "list": [2, 1] }),
    ] {
        scene.edit("Widget w", json!({ "spec": drift })).await;
        scene.until_it_has("Widget w", "/spec", made.clone()).await;
    }
    scene.expect_rest(all_kinds).await;
}

async fn text_that_yaml_would_misread_arrives_as_it_is(world: World) {
    let scene = Scene::started(world).await;
    let text = "a\u{85}b\u{2028} c\u{7f}\u{0}\u{feff}😀/\t\"#: &*";
    scene.plan(&[deployment("web", json!({ "args": [text] }))]).await;
    assert_eq!(scene.get("Deployment web").await.pointer(CONTAINER).unwrap()["args"][0], text);
}

async fn what_cannot_be_applied_is_refused_with_its_cause(world: World) {
    let scene = Scene::new(world).await;
    scene
        .restart(|cluster| {
            vec![step("Secret", cluster.informer::<Secret>().namespace("default").labels("team=ads").start())]
        })
        .await;
    let with = |metadata: Value| json!({ "kind": "Secret", "metadata": metadata });
    let team = json!({ "team": "ads" });
    let boss = json!([{ "apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true }]);
    for (wanted, words) in [
        (with(json!({ "name": "db" })), "default/db: the informer's selectors would hide it"),
        (
            with(json!({ "name": "db", "namespace": "shop", "labels": team })),
            "does not watch namespace \"shop\"",
        ),
        (with(json!({ "generateName": "db-" })), "it has no name"),
        (with(json!({ "name": "../db", "labels": team })), "../db"),
        (with(json!({ "name": "db", "labels": { "team": 1 } })), "its metadata is malformed"),
        (
            with(json!({ "name": "db", "ownerReferences": boss })),
            "has a controller reference to another object",
        ),
        (
            json!({ "kind": "Secret", "apiVersion": "v2", "metadata": { "name": "db" } }),
            "its apiVersion is \"v2\"",
        ),
        (secret("db", json!({ "port": 80 })), "stringData.port is not a string"),
    ] {
        let errors = scene.try_plan(&[wanted]).await;
        assert!(
            errors[0].kind() == ErrorKind::Invalid && errors[0].to_string().contains(words),
            "{errors:?}"
        );
    }
    assert_eq!(scene.requests(), [""; 0]);
}

async fn an_edited_copy_that_another_manager_has_applied_is_repaired(world: World) {
    let scene = Scene::started(world).await;
    scene.plan(&[deployment("web", json!({}))]).await;
    scene.stop().await;
    let (mut copy, old) = (deployment("web", json!({ "image": "other" })), scene.get("Deployment web").await);
    copy["apiVersion"] = "apps/v1".into();
    for field in ["annotations", "ownerReferences"] {
        copy["metadata"][field] = old["metadata"][field].clone();
    }
    scene.delete("Deployment web").await;
    let (as_kubectl, copy) = (kube::api::PatchParams::apply("kubectl"), kube::api::Patch::Apply(copy));
    scene.api("Deployment web").0.patch("web", &as_kubectl, &copy).await.unwrap();
    scene.restart(all_kinds).await;
    scene.until_it_has("Deployment web", &format!("{CONTAINER}/image"), json!("nginx")).await;
    scene.expect_rest(all_kinds).await;
}

async fn a_custom_resources_list_or_map_can_be_emptied(world: World) {
    let scene = Scene::new(world).await;
    scene.install_widgets().await;
    scene.restart(all_kinds).await;
    let widget = |spec: &Value| [json!({ "kind": "Widget", "metadata": { "name": "w" }, "spec": spec })];
    let full =
        json!({ "size": 1, "tags": ["x"], "parts": [{ "name": "a" }], "slots": { "a": { "size": 1 } } });
    for (field, empty) in [("tags", json!([])), ("parts", json!([])), ("slots", json!({}))] {
        for is_left_out in [false, true] {
            scene.plan(&widget(&json!({ "size": 1 }))).await;
            // The server's fault shows most where another manager has made the field.
            scene.edit("Widget w", json!({ "spec": { field: null } })).await;
            scene.edit("Widget w", json!({ "spec": { field: empty } })).await;
            scene.plan(&widget(&json!({ "size": 1, field: full[field] }))).await;
            let wanted = json!({ "size": 1, field: if is_left_out { &Value::Null } else { &empty } });
            scene.plan(&widget(&wanted)).await;
            let left = &scene.get("Widget w").await["spec"][field];
            assert!(left.is_null() || *left == empty, "{field}: {left}");
        }
    }
    scene.expect_rest(all_kinds).await;
}
