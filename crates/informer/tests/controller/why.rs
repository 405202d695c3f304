//! What woke a key, and the warning for one that wakes itself.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::Patch;
use kube_informer::{Action, Controller};
use serde_json::json;

use crate::support::{Journal, World, object, owner, triggers, until};
use crate::warnings::Warnings;

#[tokio::test]
async fn a_reconcile_knows_its_causes() {
    let (world, (wake, keys)) = (World::without_collector().await, triggers());
    world.create("a", "1").await;
    let (maps, secrets) = world.informers();
    let journal = Journal::of_reads(Controller::new(&maps).owns(&secrets).triggers(keys), async |_, ctx| {
        ctx.fetch::<Secret>("default/db").await?;
        Ok(ctx.woken_by().to_string())
    });
    journal.expect(&["a: a first list or a resync"]).await;
    world.child("x", owner("v1", "ConfigMap", "a")).await;
    journal.expect(&["a: secrets default/x was added"]).await;
    world.secret("db", "1").await;
    journal.expect(&["a: secrets default/db was added"]).await;
    world.secrets.delete("x", &Default::default()).await.unwrap();
    journal.expect(&["a: secrets default/x was deleted"]).await;
    wake("default/a");
    journal.expect(&["a: a stream of triggers"]).await;
}

#[tokio::test]
async fn a_signal_for_all_objects_is_named_as_the_cause() {
    let (world, (signal, signals)) = (World::new().await, triggers());
    world.create("a", "1").await;
    let controller = Controller::new(&world.informers().0).reconcile_all_on(signals);
    let journal = Journal::of_reads(controller, async |_, ctx| Ok(format!("{:?}", ctx.woken_by())));
    journal.expect(&[r#"a: "a first list or a resync""#]).await;
    signal("the settings have changed");
    journal.expect(&[r#"a: "reconcile_all_on or a new term as leader""#]).await;
}

async fn a_key_that_wakes_itself_gets_one_warning_and_one_that_makes_progress_none(world: World) {
    let (warnings, counts) = (Warnings::capture(), Arc::<[AtomicUsize; 2]>::default());
    world.create("loop", "1").await;
    world.create("progress", "1").await;
    let (maps, secrets) = world.informers();
    tokio::spawn(Controller::new(&maps).owns(&secrets).run_with(
        counts.clone(),
        async |key: kube_informer::Key, ctx, counts| {
            match (key.name(), counts[usize::from(key.name() == "loop")].fetch_add(1, SeqCst)) {
                ("progress", 30..) | ("loop", 20..) => {}
                ("loop", count) => {
                    let stamp =
                        Patch::Merge(json!({ "data": { "same": "hush", "seen": format!("hush{count}") } }));
                    Api::<ConfigMap>::default_namespaced(ctx.client())
                        .patch("loop", &Default::default(), &stamp)
                        .await?;
                }
                (name, _) => {
                    let child = object(
                        json!({ "generateName": "x", "ownerReferences": owner("v1", "ConfigMap", name) }),
                    );
                    Api::<Secret>::default_namespaced(ctx.client())
                        .create(&Default::default(), &child)
                        .await?;
                }
            }
            anyhow::Ok(Action::done())
        },
    ));
    until(async || counts[0].load(SeqCst) > 30 && counts[1].load(SeqCst) > 20).await;
    assert!(warnings.contain("default/loop: it keeps waking itself by its write to configmaps default/loop: each PATCH changes .data.seen"));
    assert_eq!((warnings.count("waking itself"), warnings.count("hush")), (1, 0));
}

on_both_servers!(a_key_that_wakes_itself_gets_one_warning_and_one_that_makes_progress_none);
