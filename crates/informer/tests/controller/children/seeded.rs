//! Whatever is wanted, edited, deleted or restarted, the children equal those of an operator that applies every time.
//!
//! That operator is the test itself, in the namespace `model`. Each edit is made in both. `CHILDREN_SEEDS=0..50` chooses the seeds.

use fastrand::Rng;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::{Scene, all_kinds, deployment};
use crate::support::World;

on_both_servers!(the_children_equal_those_of_an_operator_that_always_applies);

const KINDS: [&str; 4] = ["Deployment", "Service", "Secret", "Widget"];

/// Some of these, in any order.
fn some<const N: usize>(rng: &mut Rng, mut all: [Value; N]) -> Vec<Value> {
    rng.shuffle(&mut all);
    all.into_iter().filter(|_| rng.bool()).collect()
}

fn some_fields(rng: &mut Rng, all: Value) -> Value {
    all.as_object().unwrap().clone().into_iter().filter(|_| rng.bool()).collect::<Map<String, Value>>().into()
}

/// A whole child. Others edit towards one of these too, so they change what is ours and add what is not.
fn child(rng: &mut Rng, kind: &str) -> Value {
    let [a, b, c] = [(); 3].map(|()| rng.u8(1..3));
    let mut child = match kind {
        "Deployment" => {
            let env = some(rng, ["A", "B", "C"].map(|name| json!({ "name": name, "value": format!("{a}") })));
            let ports = some(
                rng,
                [json!({ "containerPort": 53, "protocol": "UDP" }), json!({ "containerPort": 80 })],
            );
            let limits = some_fields(rng, json!({ "cpu": format!("{b}000m"), "memory": "1024Mi" }));
            let container = json!({ "env": env, "ports": ports, "resources": { "limits": limits }, "args": some(rng, [json!("-v"), json!("-x")]) });
            let mut wanted = deployment("child", some_fields(rng, container));
            wanted["spec"]
                .as_object_mut()
                .unwrap()
                .extend(rng.bool().then(|| ("replicas".to_owned(), json!(c))));
            wanted
        }
        "Service" => {
            let mut ports = some(
                rng,
                [json!({ "name": "a", "port": 81, "targetPort": a }), json!({ "name": "b", "port": 82 })],
            );
            ports.push(json!({ "name": "http", "port": 80 }));
            json!({ "spec": { "ports": ports, "selector": { "app": format!("{b}") } } })
        }
        "Secret" => {
            json!({ "data": some_fields(rng, json!({ "a": format!("aaa{a}"), "b": format!("bbb{b}") })) })
        }
        _ => {
            let parts = some(rng, ["a", "b"].map(|name| json!({ "name": name, "colour": format!("{a}") })));
            let spec = json!({
                "parts": parts, "tags": some(rng, [json!("x"), json!("y")]), "selector": { "app": format!("{b}") },
                "slots": some_fields(rng, json!({ "a": { "size": c }, "b": { "mode": "b" } })), "free": { "x": a },
            });
            let mut spec = some_fields(rng, spec);
            // The server would refuse the model's apply where that empties a list or a map.
            spec.as_object_mut().unwrap().retain(|_, field| *field != json!([]) && *field != json!({}));
            spec["size"] = b.into();
            json!({ "spec": spec })
        }
    };
    child["metadata"] = json!({ "name": "child", "labels": some_fields(rng, json!({ "team": format!("{c}"), "tier": "web" })) });
    child["kind"] = kind.into();
    child
}

/// What the two namespaces must agree on. An empty map or list is as good as none.
fn content(object: &Value) -> Value {
    fn tidy(value: &Value) -> Option<Value> {
        let Some(fields) = value.as_object() else {
            return Some(value.clone()).filter(|it| !it.is_null() && *it != json!([]));
        };
        let kept = fields.iter().filter(|(name, _)| !name.starts_with("clusterIP"));
        let kept: Map<String, Value> =
            kept.filter_map(|(name, field)| Some((name.clone(), tidy(field)?))).collect();
        (!kept.is_empty()).then(|| kept.into())
    }
    let parts = json!({ "kind": object["kind"], "labels": object["metadata"]["labels"], "spec": object["spec"], "data": object["data"] });
    tidy(&parts).unwrap_or_default()
}

async fn the_children_equal_those_of_an_operator_that_always_applies(world: World) {
    let scene = Scene::new(world).await;
    scene.world.namespace("model").await;
    scene.install_widgets().await;
    scene.restart(all_kinds).await;
    let seeds = std::env::var("CHILDREN_SEEDS").unwrap_or("0..2".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (mut rng, mut plan, mut story) =
            (Rng::with_seed(seed), Vec::<Value>::new(), format!("seed {seed}"));
        for kind in KINDS {
            let model = format!("{kind} model/child");
            drop(scene.api(&model).0.delete("child", &Default::default()).await);
        }
        scene.plan(&[]).await;
        for _ in 0..40 {
            let kind = rng.choice(KINDS).unwrap();
            let both = [format!("{kind} child"), format!("{kind} model/child")];
            let (exists, new) = (plan.iter().any(|wanted| wanted["kind"] == kind), child(&mut rng, kind));
            let is_down = rng.u8(..5) == 0;
            if is_down {
                scene.stop().await;
            }
            let step = if exists {
                rng.choice(["want", "want", "edit", "edit", "edit", "delete", "unwant"]).unwrap()
            } else {
                "want"
            };
            story += &format!("\n{step} {new}{}", if is_down { " while down" } else { "" });
            match step {
                "edit" => {
                    for object in &both {
                        scene.edit(object, new.clone()).await
                    }
                }
                "delete" => {
                    for object in &both {
                        scene.delete(object).await
                    }
                }
                _ => {
                    plan.retain(|wanted| wanted["kind"] != kind);
                    if step == "want" {
                        plan.push(new)
                    } else {
                        scene.delete(&both[1]).await
                    }
                    scene.desk.lock().plan = plan.clone();
                    scene.world.set("app", "planned").await;
                    scene.world.set("app", "").await;
                }
            }
            if is_down {
                scene.restart(all_kinds).await;
            }
            if let Some(mut wanted) = plan.iter().find(|wanted| wanted["kind"] == kind).cloned() {
                wanted["apiVersion"] = match kind {
                    "Deployment" => "apps/v1",
                    "Widget" => "example.com/v1",
                    _ => "v1",
                }
                .into();
                let always = PatchParams::apply("operator").force();
                match scene.api(&both[1]).0.patch("child", &always, &Patch::Apply(wanted)).await {
                    // The server cannot take the last item out of this list for the model, so there is nothing more to compare.
                    Err(kube::Error::Api(status)) if status.message.contains("must be of type") => {
                        assert_eq!(scene.reconcile().await, [], "{story}");
                        break;
                    }
                    result => drop(result.expect(&story)),
                }
            }

            let (model, deadline) = (
                content(&scene.get(&both[1]).await),
                std::time::Instant::now() + std::time::Duration::from_secs(30),
            );
            while let ours = content(&scene.get(&both[0]).await)
                && ours != model
            {
                assert!(std::time::Instant::now() < deadline, "{story}\nours  {ours}\nmodel {model}");
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
            // A new operator has seen all edits, also one that has only taken a field's ownership.
            scene.restart(all_kinds).await;
            assert_eq!(scene.reconcile().await, [], "{story}");
            assert_eq!(scene.requests_during(scene.reconcile()).await, [""; 0], "{story}");
            assert_eq!(content(&scene.get(&both[0]).await), model, "{story}");
        }
    }
}
