//! A controller that keeps three children, with a watch that is down or lags.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Informer};
use kube_informer_testkit::Proxy;
use serde_json::json;

use crate::support::{Journal, World, object, until};

/// Only the children's watch goes through the proxy. Each reconcile notes how many children it made.
async fn keep_three(world: &World, proxy: &Proxy, note_writes: bool) -> (Informer<Secret>, Journal) {
    let secrets = Cluster::from_config(proxy.config()).unwrap().informer().labels("child").start();
    until(async || secrets.status().is_live()).await;
    let (api, journal, cache) = (world.secrets.clone(), Journal::default(), secrets.clone());
    let notes = journal.clone();
    tokio::spawn(Controller::new(&world.informers().0).owns(&secrets).run(async move |_, ctx| {
        let Some(map) = ctx.object() else { return Ok(Action::done()) };
        let owners = [map.controller_owner_ref(&())];
        let child =
            object(json!({ "generateName": "child-", "labels": { "child": "" }, "ownerReferences": owners }));
        let missing = 3usize.saturating_sub(cache.len());
        for _ in 0..missing {
            let created = api.create(&Default::default(), &child).await?;
            if note_writes {
                ctx.wrote(&cache, &created);
            }
        }
        notes.note(format!("made {missing}"));
        Ok(Action::done())
    }));
    (secrets, journal)
}

async fn children(world: &World) -> Vec<String> {
    world.secrets.list(&Default::default()).await.unwrap().iter().map(ResourceExt::name_any).collect()
}

async fn a_child_deleted_during_a_watch_outage_is_made_again(world: World) {
    let proxy = world.server.proxy().await.unwrap();
    let (secrets, journal) = keep_three(&world, &proxy, true).await;
    world.create("app", "1").await;
    journal.expect(&["made 3", "made 0"]).await;

    proxy.refuse().await.unwrap();
    let victim = children(&world).await.remove(0);
    world.secrets.delete(&victim, &Default::default()).await.unwrap();
    world.server.compact().await.unwrap();
    proxy.heal().await.unwrap();

    journal.up_to("made 1").await;
    journal.expect(&["made 0"]).await;
    assert!(secrets.status().relists() > 0, "the delete was seen as an event, so there was no outage");
    let children = children(&world).await;
    assert!(children.len() == 3 && !children.contains(&victim), "{children:?}");
}

async fn a_lagging_watch_creates_no_child_twice(world: World) {
    let proxy = world.server.proxy().await.unwrap();
    let (secrets, journal) = keep_three(&world, &proxy, true).await;
    proxy.lag(Duration::from_secs(2));
    world.create("app", "0").await;
    journal.expect(&["made 3"]).await;
    for change in 1..=5 {
        world.set("app", &change.to_string()).await;
    }
    journal.expect(&["made 0"]).await;
    assert_eq!((children(&world).await.len(), secrets.len()), (3, 3));
}

on_both_servers!(a_child_deleted_during_a_watch_outage_is_made_again, a_lagging_watch_creates_no_child_twice);

/// The control for the test above.
#[tokio::test]
async fn without_the_notes_a_lagging_watch_does_double_the_children() {
    let world = World::new().await;
    let proxy = world.server.proxy().await.unwrap();
    let (_secrets, journal) = keep_three(&world, &proxy, false).await;
    proxy.stall();
    world.create("app", "0").await;
    journal.expect(&["made 3"]).await;
    world.set("app", "1").await;
    journal.expect(&["made 3"]).await;
}
