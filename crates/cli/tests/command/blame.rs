//! Writes by known managers on a real server, beside those of its controllers.

use std::collections::HashMap;

use kube_informer_testkit::Server;
use serde_json::{Value, json};

use crate::harness::World;

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const WIDGET: &str = "/apis/example.com/v1/namespaces/default/widgets/w";
const CONTAINER: &str = "spec.template.spec.containers[web]";
const CONTROLLERS: &str = "kube-controller-manager";

/// Makes one write that no other repeats. Gives the field, its new value, and the writer.
async fn write(world: &World, step: usize, random: &mut fastrand::Rng) -> (String, Value, String) {
    let (manager, text) = (random.choice(["alice", "bob", "carol"]).unwrap(), format!("v{step}"));
    let patch = async |path: &str, format: &str, body: Value| {
        let force = if format == "apply-patch+yaml" { "&force=true" } else { "" };
        world.send("PATCH", &format!("{path}?fieldManager={manager}{force}"), format, &body).await;
    };
    let kubectl = async |line: String, manager: &'static str| {
        world.kubectl(&line).await;
        manager
    };
    let container = |fields: Value| json!({"template": {"spec": {"containers": [fields]}}});
    let (mut writer, key) = (manager, format!("k{}", random.u8(..3)));
    let (path, value) = match step % 13 {
        // It also removes what this manager applied before.
        0 => {
            let metadata = json!({"annotations": {&key: text}});
            patch(
                WEB,
                "apply-patch+yaml",
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}),
            )
            .await;
            (format!("metadata.annotations.{key}"), json!(text))
        }
        1 => {
            let mut web = world.send("GET", WEB, "json", &Value::Null).await;
            (web["metadata"]["resourceVersion"], web["spec"]["minReadySeconds"]) = (Value::Null, step.into());
            world.send("PUT", &format!("{WEB}?fieldManager={manager}"), "json", &web).await;
            ("spec.minReadySeconds".into(), json!(step))
        }
        2 => {
            let labels = json!({format!("k{}", random.u8(..3)): null, &key: text});
            patch(WEB, "merge-patch+json", json!({"metadata": {"labels": labels}})).await;
            (format!("metadata.labels.{key}"), json!(text))
        }
        3 => {
            let spec = container(json!({"name": "web", "env": [{"name": "MODE", "value": text}]}));
            patch(WEB, "strategic-merge-patch+json", json!({"spec": spec})).await;
            (format!("{CONTAINER}.env[MODE].value"), json!(text))
        }
        4 | 5 => {
            let replace =
                json!([{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": [text]}]);
            patch(WEB, "json-patch+json", replace).await;
            (format!("{CONTAINER}.args"), json!([text]))
        }
        6 => {
            patch(&format!("{WEB}/scale"), "merge-patch+json", json!({"spec": {"replicas": step}})).await;
            ("spec.replicas".into(), json!(step))
        }
        7 => {
            writer = kubectl(format!("scale deploy/web --replicas={step}"), "kubectl").await;
            ("spec.replicas".into(), json!(step))
        }
        8 => {
            let status = json!({"status": {"conditions": [{"type": "Tested", "message": text}]}});
            patch(&format!("{WEB}/status"), "strategic-merge-patch+json", status).await;
            ("status.conditions[Tested].message".into(), json!(text))
        }
        9 => {
            writer = kubectl(format!("set image deploy/web web={text}"), "kubectl-set").await;
            (format!("{CONTAINER}.image"), json!(text))
        }
        10 => {
            patch(WIDGET, "merge-patch+json", json!({"spec": {"parts": [{"name": "a", "size": text}]}}))
                .await;
            ("spec.parts[a].size".into(), json!(text))
        }
        11 => {
            let widget =
                json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"deep": {&key: text}}});
            patch(WIDGET, "apply-patch+yaml", widget).await;
            (format!("spec.deep.{key}"), json!(text))
        }
        _ => {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {&key: text}});
            world.kubectl_with("apply", &map).await;
            writer = "kubectl-client-side-apply";
            (format!("data.{key}"), json!(text))
        }
    };
    (path, value, writer.to_owned())
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn nobody_is_blamed_wrongly_and_every_owner_is_named() {
    let world = World::on(Server::builder().real(true).controllers(true).start().await.unwrap());
    world.install("Widget", &["v1"]).await;
    let labels = json!({"app": "web"});
    let container = json!({"name": "web", "image": "first", "args": ["first"], "env": [{"name": "MODE", "value": "first"}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"paused": true, "selector": {"matchLabels": labels}, "template": template});
    for (api_version, kind, name, field, content) in [
        ("apps/v1", "Deployment", "web", "spec", spec),
        ("example.com/v1", "Widget", "w", "spec", json!({"parts": [{"name": "a"}]})),
        ("v1", "ConfigMap", "c", "data", json!({"first": ""})),
    ] {
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, field: content});
        world.kubectl_with("create --save-config", &object).await;
    }
    let status = json!({"status": {"conditions": [{"type": "Tested", "status": "True"}]}});
    world.send("PATCH", &format!("{WEB}/status"), "strategic-merge-patch+json", &status).await;
    let proxy = world.server.proxy().await.unwrap();
    let flags = format!("-o json --watch-only --kubeconfig {}", proxy.kubeconfig().display());
    let running = world.watch(&format!("deploy/web widget/w cm/c {flags}")).await;

    let seed = fastrand::u64(..);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut script: HashMap<(String, Value), (String, bool)> = HashMap::new();
    for step in 1..=260 {
        if step % 100 == 40 {
            // An event that is still on its way would fall into the gap.
            for ((_, value), _) in script.iter().filter(|(_, (_, is_in_a_gap))| !is_in_a_gap) {
                running.until_out(&value.to_string()).await;
            }
            proxy.refuse().await.unwrap();
        }
        let (path, value, writer) = write(&world, step, &mut random).await;
        let is_in_a_gap = (40..=60).contains(&(step % 100));
        if step % 100 == 60 {
            world.server.compact().await.unwrap();
            proxy.heal().await.unwrap();
        }
        script.insert((path, value), (writer, is_in_a_gap));
        while step % 100 == 60 && running.text(1).matches("live again").count() < 3 * (1 + step / 100) {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
    // The last write to each of the three objects.
    for last in ["v260", "v259", "v258"] {
        running.until_out(last).await;
    }

    let (pops, mut named, mut removals) = (running.stop().await.json(), [0, 0], [0, 0]);
    for delta in pops.iter().flat_map(|pop| pop["deltas"].as_array().unwrap()) {
        let (changes, is_one_write) = (delta["changes"].as_array().unwrap(), delta["type"] == "Updated");
        let scripted = |it: &Value| script.get(&(it["path"].as_str().unwrap().to_owned(), it["new"].clone()));
        let writer = changes.iter().find_map(scripted).map_or(CONTROLLERS, |(writer, _)| writer);
        for change in changes {
            let is_right = match scripted(change) {
                Some((writer, _)) => {
                    named[usize::from(!is_one_write)] += 1;
                    change["by"] == json!([writer])
                }
                None if change.get("new").is_none() => {
                    removals[usize::from(change["by"] == json!([]))] += 1;
                    change["by"] == json!([]) || (is_one_write && change["by"] == json!([writer]))
                }
                None => writer == CONTROLLERS || !is_one_write,
            };
            let is_controllers = change.get("new").is_some() && scripted(change).is_none();
            assert!(
                is_right && (!is_controllers || change["by"] == json!([CONTROLLERS])),
                "seed {seed}: {change} in {delta}"
            );
        }
    }
    println!("named, as [seen, in a gap]: {named:?}; removals, as [named, not]: {removals:?}");
    assert_eq!(named[0], script.values().filter(|(_, is_in_a_gap)| !is_in_a_gap).count());
    assert!(named[1] >= 20);
}

/// The server leaves `data` with its old owner then: <https://github.com/kubernetes/website/issues/42603>.
async fn string_data_is_blamed_on_who_applied_it(world: World) {
    const DB: &str = "/api/v1/namespaces/default/secrets/db";
    let write = async |manager: &str, value: &str| {
        // An entry's time has whole seconds.
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
        let (format, body) = match manager {
            "flux" => (
                "apply-patch+yaml",
                json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"password": value}}),
            ),
            _ => ("merge-patch+json", json!({"data": {"password": value}})),
        };
        world.send("PATCH", &format!("{DB}?fieldManager={manager}"), format, &body).await;
    };
    let last_writer = async |flags: &str| {
        let out = world.run(&format!("replay r -o brief {flags}")).await.success().out;
        out.trim_end().rsplit_once("(after)\"").unwrap().1.trim().to_owned()
    };
    world.create("Secret", "db", json!({"data": {"password": "eA=="}})).await;
    let running = world.watch("secrets -o json --record r").await;
    for (manager, value) in [("flux", "one"), ("alice", "eQ=="), ("flux", "two")] {
        write(manager, value).await;
        let version = world.send("GET", DB, "json", &Value::Null).await["metadata"]["resourceVersion"].take();
        running.until_out(&format!("\"resourceVersion\":{version}")).await;
        for flags in ["", "--net"] {
            assert_eq!(last_writer(flags).await, format!("by {manager}"), "{value} {flags}");
        }
    }
    running.stop().await;
}

#[tokio::test]
async fn an_apply_of_string_data_is_blamed_on_its_manager() {
    string_data_is_blamed_on_who_applied_it(World::new().await).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn an_apply_of_string_data_to_a_real_server_is_blamed_on_its_manager() {
    string_data_is_blamed_on_who_applied_it(World::on(Server::real().await.unwrap())).await;
}
