//! The mirror example does what it says, and the tutorial shows the code that is compiled.

#[allow(dead_code)]
#[path = "../../examples/mirror.rs"]
mod mirror;

use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::support::{World, patch, until};

on_both_servers!(the_mirror_keeps_its_copies_equal);

async fn the_mirror_keeps_its_copies_equal(world: World) {
    let edit = async |name: &str, change: Value| {
        world.maps.patch(name, &Default::default(), &Patch::Merge(change)).await.unwrap()
    };
    let copy_holds = async |colour: Option<&str>| {
        let copy = async || world.maps.get_opt("a-mirror").await.unwrap();
        until(async || copy().await.map(|copy| copy.data.unwrap()["colour"].clone()).as_deref() == colour)
            .await;
    };
    for name in ["a", "b", "b-mirror", "unlabelled"] {
        world.create(name, "by-hand").await;
    }
    let labelled = json!({ "metadata": { "labels": { "mirror": "true" } }, "data": { "colour": "red" } });
    edit("b", labelled.clone()).await;
    let source = edit("a", labelled.clone()).await;
    tokio::spawn(mirror::run(world.cluster.clone()));
    copy_holds(Some("red")).await;
    let copy = world.maps.get("a-mirror").await.unwrap();
    assert_eq!(Some(&copy.owner_references()[0].uid), source.uid().as_ref());

    edit("a", json!({ "data": { "colour": "blue" } })).await;
    copy_holds(Some("blue")).await;
    edit("a-mirror", json!({ "metadata": { "ownerReferences": null }, "data": { "colour": "green" } })).await;
    copy_holds(Some("blue")).await;
    world.delete("a-mirror").await;
    copy_holds(Some("blue")).await;
    patch(&world.maps, "a", json!({ "labels": null })).await;
    copy_holds(None).await;
    edit("a", labelled).await;
    copy_holds(Some("red")).await;
    world.delete("a").await;
    copy_holds(None).await;

    assert_eq!(world.maps.get("b-mirror").await.unwrap().data, None, "another's ConfigMap was overwritten");
    assert!(world.maps.get_opt("unlabelled-mirror").await.unwrap().is_none());
}

#[test]
fn the_tutorials_code_is_its_example() {
    let tutorial = include_str!("../../../../docs/tutorial.md");
    let blocks: Vec<&str> =
        tutorial.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(blocks.join("\n"), include_str!("../../examples/tutorial.rs"));
}
