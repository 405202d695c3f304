//! The rule that an error advises is given to a real server. It must be enough, and must open no other name.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::Api;
use kube::config::AuthInfo;
use kube_informer::{Action, Cluster, Context, Controller, Key, LeaderElection, Manager};
use serde_json::{Value, json};

use crate::support::{World, free_address, nothing, page, until};
use crate::warnings::Warnings;

/// Gives the user `nobody` the rules that a text advises, and returns them.
async fn follow_advice(world: &World, text: &str) -> Value {
    let (role, rules) = text.split_once(". Add th").expect(text).1.split_once(": {").unwrap();
    let keys = ["apiGroups", "resources", "nonResourceURLs", "verbs", "resourceNames"];
    let as_json = |rules: String, key: &&str| rules.replace(&format!("{key}: ["), &format!("\"{key}\": ["));
    let rules: Value = serde_json::from_str(&keys.iter().fold(format!("[{{{rules}]"), as_json)).expect(text);
    let (client, options) = (world.server.client(), Default::default());
    let metadata = json!({"name": format!("advised-{}", fastrand::u64(..))});
    let binding = |kind: &str| {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": metadata["name"]});
        json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": "nobody"}]})
    };
    fn typed<K: serde::de::DeserializeOwned>(value: Value) -> K {
        serde_json::from_value(value).unwrap()
    }
    let granted = json!({"metadata": metadata, "rules": rules});
    if role.ends_with("a ClusterRole") {
        Api::<ClusterRole>::all(client.clone()).create(&options, &typed(granted)).await.unwrap();
        Api::<ClusterRoleBinding>::all(client)
            .create(&options, &typed(binding("ClusterRole")))
            .await
            .unwrap();
    } else {
        assert!(role.ends_with(r#"a Role in namespace "default""#), "{text}");
        Api::<Role>::default_namespaced(client.clone()).create(&options, &typed(granted)).await.unwrap();
        Api::<RoleBinding>::default_namespaced(client)
            .create(&options, &typed(binding("Role")))
            .await
            .unwrap();
    }
    rules
}

async fn is_forbidden(client: &kube::Client, method: &str, path: &str) -> bool {
    client.send(request(method, path).map(Into::into)).await.unwrap().status() == 403
}

fn request(method: &str, path: &str) -> http::Request<Vec<u8>> {
    let format = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", format)
        .body(b"{}".to_vec())
        .unwrap()
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_reconcile_that_is_refused_is_advised_the_least_rule_for_any_verb_and_subresource() {
    let world = World::real().await;
    world.create("a", "1").await;
    let user = world.user_with(Vec::new()).await;
    let maps = user.informer::<ConfigMap>().namespace("default").start();
    for (method, path) in [
        ("GET", "/api/v1/namespaces/default/secrets/NAME"),
        ("DELETE", "/api/v1/namespaces/default/secrets/NAME"),
        ("GET", "/api/v1/namespaces/default/secrets?fieldSelector=metadata.name%3DNAME"),
        ("GET", "/apis/apps/v1/namespaces/default/deployments/NAME/status"),
        ("PATCH", "/apis/apps/v1/namespaces/default/deployments/NAME/status"),
        ("POST", "/api/v1/namespaces/default/pods/NAME/eviction"),
        ("PUT", "/apis/rbac.authorization.k8s.io/v1/clusterroles/shop:%22NAME%22%20%3C%5C"),
        ("GET", "/logs/NAME"),
    ] {
        let (own, other, address) = (path.replace("NAME", "db"), path.replace("NAME", "x"), free_address());
        let controller = Controller::new(&maps).run_with(
            own.clone(),
            async move |_: Key, ctx: Context<ConfigMap>, path: String| {
                ctx.client().request_text(request(method, &path)).await.map(|_| Action::done())
            },
        );
        let manager = Manager::new(&user).serve(&address).show_failures().add(controller);
        let running = tokio::spawn(manager.shutdown_on(std::future::pending::<()>()).run());
        let mut failures = String::new();
        until(async || {
            failures = page(&address, "/failures").await.1;
            failures.contains("forbidden")
        })
        .await;
        running.abort();
        follow_advice(&world, &failures).await;
        until(async || !is_forbidden(&user.client(), method, &own).await).await;
        assert!(is_forbidden(&user.client(), method, &other).await, "{failures}");
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn impersonation_is_advised_for_the_one_identity() {
    let world = World::real().await;
    let refusal = async |name: &str, group: &str| {
        let mut config = world.server.config();
        config.auth_info = AuthInfo {
            impersonate: Some(name.into()),
            impersonate_groups: Some(vec![group.into()]),
            impersonate_uid: Some("7".into()),
            impersonate_user_extra: Some([("example.com/scopes".into(), vec!["view".into()])].into()),
            ..world.server.nobody().unwrap()
        };
        let maps = Cluster::from_config(config).unwrap().informer::<ConfigMap>().start();
        maps.synced().await.unwrap_err().to_string()
    };
    let is_constrained = refusal("ann", "shop").await.contains("cannot impersonate-on:");
    // Constrained impersonation allows a service account no groups, so the rules for ann's do not count for it.
    let of_robot: &[&str] = if is_constrained { &["robot", "shop", "view", "7"] } else { &["robot"] };
    for (name, expected) in
        [("ann", &["ann", "shop", "view", "7"][..]), ("system:serviceaccount:default:robot", of_robot)]
    {
        let mut names = Vec::new();
        while let text = refusal(name, "shop").await
            && text.contains("cannot impersonate")
        {
            let rule = &follow_advice(&world, &text).await[0];
            // The rule for what may be done as another user names nobody.
            if !text.contains("cannot impersonate-on:") {
                names.push(rule["resourceNames"][0].clone());
            }
            until(async || refusal(name, "shop").await != text).await;
        }
        names.sort_by_key(|name| expected.iter().position(|it| name == it));
        assert_eq!(names, expected);
    }
    for (name, group) in [("bob", "shop"), ("ann", "system:masters")] {
        assert!(refusal(name, group).await.contains("cannot impersonate"));
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn an_election_is_advised_all_that_it_needs_at_once_and_no_other_lease() {
    let (world, warnings) = (World::real().await, Warnings::capture());
    let user = world.user_with(Vec::new()).await;
    let (election, maps) =
        (LeaderElection::new(&user, "lock"), user.informer::<ConfigMap>().namespace("default").start());
    let idle = Controller::new(&maps).run_with((), nothing);
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let running = tokio::spawn(Manager::new(&user).election(&election).add(idle).shutdown_on(stopped).run());
    let rule = |rest: &str| {
        format!(r#"{{apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: {rest}}}"#)
    };
    let advice = format!(
        r#". Add these rules to a Role in namespace "default": {}, {}"#,
        rule(r#"["create"]"#),
        rule(r#"["get", "update"], resourceNames: ["lock"]"#)
    );
    warnings.expect(&advice).await;
    follow_advice(&world, &advice).await;
    until(async || election.is_leader()).await;
    drop(stop);
    running.await.unwrap().unwrap();
    assert!(!world.lease_is_held().await, "it could not update the Lease");
    let other = "/apis/coordination.k8s.io/v1/namespaces/default/leases/other";
    assert!(is_forbidden(&user.client(), "PUT", other).await);
}
