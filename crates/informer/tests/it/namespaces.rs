//! One informer over several namespaces.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::Api;
use kube_informer::{Cluster, ErrorKind, Lookup, NamespaceSet, State};
use kube_informer_testkit::{Fault, Server};
use serde_json::{from_value, json};

use crate::support::{Maps, cluster, expect, names, next_events, soon, until};

on_both_servers!(
    namespaces_come_and_go_and_relist_alone,
    a_forbidden_namespace_is_named_and_the_others_are_served
);

async fn namespaces_come_and_go_and_relist_alone(server: Server) {
    let (one, two) =
        (Maps::in_new_namespace(&server, "one").await, Maps::in_new_namespace(&server, "two").await);
    one.create("a", "1").await;
    two.create("b", "1").await;
    let set = NamespaceSet::from_iter(["one"]);
    let informer = cluster(&server).informer::<ConfigMap>().namespace_set(&set).start();
    let mut events = informer.subscribe();
    expect(&mut events, &["add one/a=1", "synced"]).await;

    assert!(set.insert("two") && !set.insert("two"));
    assert_eq!((informer.status().is_synced(), informer.lookup("two/b")), (false, Lookup::NotSynced));
    soon(informer.synced()).await.unwrap();
    expect(&mut events, &["add two/b=1"]).await;

    informer.relist();
    until(|| informer.status().relists() == 2).await;
    expect(&mut events, &[]).await;
    assert_eq!(
        (names(informer.in_namespace("one")), names(informer.in_namespace("two"))),
        (vec!["a".into()], vec!["b".into()])
    );

    assert!(set.remove("one"));
    assert_eq!(informer.lookup("one/a"), Lookup::Unwatched);
    one.set("a", "2").await;
    two.set("b", "2").await;
    expect(&mut events, &["tombstone one/a=1", "update two/b=1>2"]).await;
    assert!(informer.status().is_live());

    set.insert("one");
    expect(&mut events, &["add one/a=2"]).await;
}

async fn allow_nobody(server: &Server, namespace: &str) {
    let (metadata, post) = (json!({"name": "read"}), Default::default());
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]);
    let role = from_value(json!({"metadata": metadata, "rules": rules})).unwrap();
    Api::<Role>::namespaced(server.client(), namespace).create(&post, &role).await.unwrap();
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "read"});
    let binding =
        json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": "nobody"}]});
    Api::<RoleBinding>::namespaced(server.client(), namespace)
        .create(&post, &from_value(binding).unwrap())
        .await
        .unwrap();
}

async fn a_forbidden_namespace_is_named_and_the_others_are_served(server: Server) {
    for namespace in ["open", "shut"] {
        Maps::in_new_namespace(&server, namespace).await.create("a", "1").await;
    }
    let mut config = server.config();
    if server.is_real() {
        config.auth_info = server.nobody().unwrap();
        allow_nobody(&server, "open").await;
    } else {
        server.inject(Fault::status(403).namespace("shut")).unwrap();
    }
    let informer =
        Cluster::from_config(config).unwrap().informer::<ConfigMap>().namespaces(["open", "shut"]).start();
    let mut events = informer.subscribe();
    expect(&mut events, &["add open/a=1"]).await;
    until(|| informer.status().causes().map(|cause| cause.namespace()).eq([Some("shut")])).await;
    let error = informer.synced().await.unwrap_err();
    assert_eq!((error.kind(), error.namespace()), (ErrorKind::Forbidden, Some("shut")));
    assert_eq!(informer.status().state(), State::Blocked);
    assert_eq!((informer.lookup("open/b"), informer.lookup("shut/a")), (Lookup::Absent, Lookup::NotSynced));

    if server.is_real() {
        allow_nobody(&server, "shut").await
    } else {
        server.clear_faults()
    }
    assert_eq!(next_events(&mut events, 2).await, ["add shut/a=1", "synced"]);
}
