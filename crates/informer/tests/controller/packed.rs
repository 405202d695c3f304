//! Controllers of packed informers.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Controller, Informer, Source};
use serde_json::from_value;

use crate::hook::{Hook, Hooked};
use crate::support::{A_WHILE, Journal, World, owner, soon, until};

/// It keeps nothing decoded, so every read is a decode.
async fn packed(world: &World, labels: &str) -> Informer<Hooked> {
    let informer = world.cluster.informer().labels(labels).packed_keeping(0).start();
    soon(informer.synced()).await.unwrap();
    informer
}

fn owned_by(name: &str, mut child: ConfigMap) -> ConfigMap {
    child.metadata.owner_references = from_value(owner("v1", "ConfigMap", name)).unwrap();
    child
}

#[tokio::test]
async fn a_primary_that_stops_decoding_is_reconciled_at_its_next_good_version_and_at_its_delete() {
    for filtered in [false, true] {
        let (world, (hook, expired)) = (World::without_collector().await, Hook::expiring());
        world.server.load(&hook.map("deleted", "dated")).unwrap();
        world.server.load(&hook.map("mended", "dated")).unwrap();
        let source = Source::new(&packed(&world, "").await);
        // A filter that cannot be asked must not hide the change.
        let journal =
            Journal::of(Controller::new(if filtered { source.filter(|_, _| false) } else { source }));
        journal.expect(&["deleted=dated", "mended=dated"]).await;

        expired.store(true, SeqCst);
        world.set("mended", "2").await;
        journal.expect(&["mended=2"]).await;
        world.delete("deleted").await;
        journal.expect(&["deleted gone"]).await;
        world.create("other", "1").await;
        journal.expect(&["other=1"]).await;
    }
}

#[tokio::test]
async fn a_mapper_goes_on_past_an_object_that_has_stopped_decoding() {
    let (world, (hook, expired)) = (World::without_collector().await, Hook::expiring());
    world.create("a", "primary").await;
    world.server.load(&hook.map("used", "dated")).unwrap();
    let (primaries, used) = (packed(&world, "!hook").await, packed(&world, "hook").await);
    expired.store(true, SeqCst);
    let mapper = |used: &Hooked| [format!("default/{}", used.labels()["v"])];
    let journal = Journal::of(Controller::new(&primaries).watches(&used, mapper));
    journal.expect(&["a=primary"]).await;
    world.set("used", "a").await;
    journal.expect(&["a=primary"]).await;
}

#[tokio::test]
async fn a_child_that_has_stopped_decoding_still_wakes_its_owner() {
    let (world, (hook, expired)) = (World::without_collector().await, Hook::expiring());
    world.create("a", "1").await;
    let (owners, children) = (packed(&world, "!hook").await, packed(&world, "hook").await);
    let journal = Journal::of(Controller::new(&owners).owns(&children));
    journal.expect(&["a=1"]).await;
    world.server.load(&owned_by("a", hook.map("child", "dated"))).unwrap();
    journal.expect(&["a=1"]).await;
    expired.store(true, SeqCst);
    world.delete("child").await;
    journal.expect(&["a=1"]).await;
}

#[tokio::test]
async fn waking_a_key_decodes_neither_the_child_nor_the_primary() {
    let world = World::without_collector().await;
    let (of_owners, of_children) = (Hook::new(|_| Ok(())), Hook::new(|_| Ok(())));
    for n in 0..20 {
        let name = format!("owner-{n:02}");
        world.server.load(&of_owners.map(&name, "owner")).unwrap();
        world.server.load(&owned_by(&name, of_children.map(&format!("child-{n}"), "child"))).unwrap();
    }
    let (owners, children) = (packed(&world, "v=owner").await, packed(&world, "v=child").await);
    let at_the_start = (of_owners.decodes(), of_children.decodes());

    let reconciles = Arc::new(AtomicUsize::new(0));
    let count = reconciles.clone();
    tokio::spawn(Controller::new(&owners).owns(&children).workers(1).run(async move |_, ctx| {
        assert!(ctx.object().is_some());
        count.fetch_add(1, SeqCst);
        Ok(Action::done())
    }));
    until(async || reconciles.load(SeqCst) >= 20).await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(of_children.decodes(), at_the_start.1);
    // One more reconcile may have its object, and not have counted itself.
    let (decodes, reconciles) = (of_owners.decodes() - at_the_start.0, reconciles.load(SeqCst));
    assert!(decodes <= reconciles + 1, "{decodes} decodes for {reconciles} reconciles");
}
