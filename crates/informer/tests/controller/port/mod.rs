//! One controller on kube-rs and on this library, with the diff that `docs/migrating.md` shows.

// Sorted imports would spread the one that changes over several lines.
#[rustfmt::skip]
mod kube_informer;
#[rustfmt::skip]
mod kube_rs;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube_informer_testkit::Fault;
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use crate::support::{World, object, until};

async fn exercise<R: Future<Output = anyhow::Result<()>> + Send + 'static>(
    world: World,
    run: fn(kube::Client) -> R,
) {
    let relay = world.server.relay().await.unwrap();
    // For the error policy.
    relay.inject(Fault::status(500).writes().resource("secrets").times(1)).unwrap();
    tokio::spawn(run(relay.client()));
    let copy = async || world.secrets.get_opt("site-copy").await.unwrap();
    let copy_has = async |text: &str| {
        let password = |copy: Secret| copy.data?.remove("password");
        until(async || copy().await.and_then(password).is_some_and(|it| it.0 == text.as_bytes())).await;
    };
    let site = object(json!({ "name": "site", "labels": { "password": "db" } }));
    world.maps.create(&Default::default(), &site).await.unwrap();
    until(async || copy().await.is_some()).await;
    for (text, base64) in [("one", "b25l"), ("two", "dHdv")] {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "db" }, "data": { "password": base64 } });
        world.secrets.patch("db", &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
        copy_has(text).await;
    }
    world.secrets.delete("site-copy", &Default::default()).await.unwrap();
    copy_has("two").await;
    assert_eq!(world.maps.get("site").await.unwrap().finalizers(), ["example.com/sites"]);
    world.delete("site").await;
    until(async || world.maps.get_opt("site").await.unwrap().is_none()).await;
    assert!(copy().await.is_none());
}

async fn it_works_on_kube_rs(world: World) {
    exercise(world, kube_rs::run).await;
}

async fn it_works_when_ported(world: World) {
    exercise(world, kube_informer::run).await;
}

on_both_servers!(it_works_on_kube_rs, it_works_when_ported);

#[test]
fn the_docs_show_the_diff_and_it_changes_at_most_15_lines() {
    let diff = TextDiff::from_lines(include_str!("kube_rs.rs"), include_str!("kube_informer.rs"));
    for tag in [ChangeTag::Delete, ChangeTag::Insert] {
        let lines = diff.iter_all_changes().filter(|change| change.tag() == tag).count();
        assert!(lines <= 15, "{lines} lines");
    }
    let hunks = diff.unified_diff().context_radius(1).to_string();
    let shown: String = hunks
        .lines()
        .filter(|line| !line.starts_with("@@"))
        .map(|line| format!("{}\n", line.trim_end()))
        .collect();
    assert!(include_str!("../../../../../docs/migrating.md").contains(&shown), "it should show:\n{shown}");
}
