//! A seeded test: a controller for each form of `K` sets its own condition on one object, with conflicts, lost answers
//! and lagging watches, while a stranger adds and reorders others. No version of the object may lose anything.
//!
//! `CONDITION_SEEDS=1000` runs more seeds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject, ObjectMeta, WatchEvent, WatchParams};
use kube::core::PartialObjectMeta;
use kube::{Resource, ResourceExt};
use kube_informer::{Action, Controller};
use kube_informer_testkit::Fault;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{App, Apps, relayed};
use crate::support::{World, patch, soon, until};

const WRITERS: [&str; 8] = ["Typed", "Packed", "Lazy", "Dynamic", "Metadata", "NoStatus", "OnlyOwn", "Slim"];

/// It has only a part of each condition.
#[derive(Clone, Debug, Deserialize, Serialize, Resource)]
#[resource(inherit = App)]
struct Slim {
    metadata: ObjectMeta,
    status: Option<SlimStatus>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct SlimStatus {
    #[serde(default)]
    conditions: Vec<SlimCondition>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct SlimCondition {
    r#type: String,
    status: String,
}

/// Every field that each condition has, by type, and the status's other fields.
fn fields(app: &DynamicObject) -> BTreeMap<String, Value> {
    let (status, mut fields) = (&app.data["status"], BTreeMap::new());
    fields.extend(status.get("phase").map(|phase| ("phase".to_owned(), phase.clone())));
    for condition in status["conditions"].as_array().into_iter().flatten() {
        for (name, value) in condition.as_object().unwrap() {
            let earlier =
                fields.insert(format!("{}.{name}", condition["type"].as_str().unwrap()), value.clone());
            assert_eq!(earlier, None, "a type is there twice: {status}");
        }
    }
    fields
}

async fn meddle(apps: &Apps, name: &str, step: usize, rng: &mut Rng) {
    let mut app = apps.0.get(name).await.unwrap();
    let mut conditions = app.data["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.push(json!({
        "type": format!("Stranger{step}"), "status": "True", "reason": "R", "message": "a < b",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }));
    conditions.iter_mut().for_each(|condition| condition["severity"] = "Info".into());
    rng.shuffle(&mut conditions);
    app.data["status"] = json!({ "phase": "Running", "conditions": conditions });
    match apps.0.replace_status(name, &Default::default(), &app).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        replaced => drop(replaced.unwrap()),
    }
}

async fn run(world: &World, apps: &Apps, seed: u64) {
    let (mut rng, name, (relay, cluster)) =
        (Rng::with_seed(seed), format!("seed-{seed}"), relayed(world).await);
    apps.create(&name).await;
    let (only, mut before) = (format!("metadata.name={name}"), apps.0.get(&name).await.unwrap());
    let history =
        apps.0.watch(&WatchParams::default().fields(&only), &before.resource_version().unwrap()).await;
    let mut history = history.unwrap().boxed();
    relay.inject(Fault::lag(Duration::from_millis(rng.u64(1..80))).after(rng.usize(..4)).times(4)).unwrap();

    let mut writers = JoinSet::new();
    macro_rules! write {
        ($type:expr, $informer:expr) => {
            writers.spawn(Controller::new(&$informer.fields(&only).start()).run(async |_, ctx| {
                let generation =
                    ctx.object().map(Arc::unwrap_or_clone).and_then(|it| it.meta().generation).unwrap_or(0);
                ctx.set_condition($type, generation % 2 == 0, "Seen", &format!("{generation} <&>")).await?;
                Ok(Action::done())
            }))
        };
    }
    write!("Typed", cluster.informer::<App>());
    write!("Packed", cluster.informer::<App>().packed());
    write!("Lazy", cluster.informer::<App>().lazy());
    write!("Dynamic", cluster.informer_with::<DynamicObject>(ApiResource::erase::<App>(&())));
    write!("Metadata", cluster.informer::<PartialObjectMeta<App>>());
    write!("NoStatus", cluster.informer::<App>().transform(|app| app.status = None));
    let only_own =
        |app: &mut App| app.status.iter_mut().for_each(|it| it.conditions.retain(|it| it.type_ == "OnlyOwn"));
    write!("OnlyOwn", cluster.informer::<App>().transform(only_own));
    write!("Slim", cluster.informer::<Slim>());

    for step in 0..16 {
        let fault = if rng.bool() { Fault::conflict() } else { Fault::lost_answer() };
        relay.inject(fault.after(rng.usize(..3)).times(rng.usize(1..3))).unwrap();
        match rng.u8(..3) {
            0 => apps.resize(&name, step as i32 + 2).await,
            1 => drop(patch(&apps.0, &name, json!({ "annotations": { "step": step.to_string() } })).await),
            _ => meddle(apps, &name, step, &mut rng).await,
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..30))).await;
    }
    relay.clear_faults();
    until(async || {
        let app = apps.0.get(&name).await.unwrap();
        let (fields, generation) = (fields(&app), app.metadata.generation.unwrap());
        WRITERS.iter().all(|writer| {
            let has = |field: &str, value: Value| fields.get(&format!("{writer}.{field}")) == Some(&value);
            has("observedGeneration", generation.into()) && has("message", format!("{generation} <&>").into())
        })
    })
    .await;
    writers.shutdown().await;
    apps.0.delete(&name, &Default::default()).await.unwrap();

    loop {
        let after = match soon(history.try_next()).await.unwrap().unwrap() {
            WatchEvent::Modified(after) => after,
            WatchEvent::Deleted(_) => return,
            _ => continue,
        };
        let (old, new) = (fields(&before), fields(&after));
        assert!(
            old.keys().all(|field| new.contains_key(field)),
            "seed {seed} lost a field: {old:?} became {new:?}"
        );
        let changed = old.iter().filter(|(field, value)| new[*field] != **value);
        let mut changed: Vec<&str> = changed.map(|(field, _)| field.split('.').next().unwrap()).collect();
        changed.dedup();
        assert!(
            changed.len() <= 1 && changed.iter().all(|it| WRITERS.contains(it)),
            "seed {seed} changed {changed:?}"
        );
        before = after;
    }
}

async fn nobodys_condition_or_field_is_ever_lost(world: World) {
    let apps = Apps::install(&world).await;
    for seed in 0..std::env::var("CONDITION_SEEDS").map_or(8, |seeds| seeds.parse().unwrap()) {
        run(&world, &apps, seed).await;
    }
}

on_both_servers!(nobodys_condition_or_field_is_ever_lost);
