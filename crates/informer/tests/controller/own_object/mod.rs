//! What a reconcile writes about its own object: finalizers, conditions and Events.

mod conditions;
mod events;
mod finalizers;
mod many_writers;

use kube::Resource;
use kube_informer::{Action, Cluster, Context, Controller, Informer, Source};
use kube_informer_testkit::{Relay, Verb};
use serde_json::json;
use tokio::sync::mpsc;

use crate::apps::{App, Apps};
use crate::support::{Journal, World, patch, soon};

/// A relay, and a cluster behind it.
async fn relayed(world: &World) -> (Relay, Cluster) {
    let relay = world.server.relay().await.unwrap();
    let cluster = Cluster::from_config(relay.config()).unwrap();
    (relay, cluster)
}

fn count(relay: &Relay, verb: Verb) -> usize {
    relay.requests().iter().filter(|request| request.verb() == verb).count()
}

/// The context of each reconcile, which stays under way for good.
fn reconciles<K: Resource + Send + Sync + 'static>(
    controller: Controller<K>,
) -> mpsc::UnboundedReceiver<Context<K>> {
    let (lend, lent) = mpsc::unbounded_channel();
    tokio::spawn(controller.run(async move |_, ctx| {
        lend.send(ctx).ok();
        std::future::pending::<()>().await;
        Ok(Action::done())
    }));
    lent
}

/// The context of a first reconcile. Its object stays as it was then.
async fn reconcile_of<K: Resource + Send + Sync + 'static>(informer: Informer<K>) -> Context<K> {
    soon(reconciles(Controller::new(&informer)).recv()).await.unwrap()
}

async fn the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation(world: World) {
    let apps = Apps::install(&world).await;
    apps.create("a").await;
    world.create("a", "1").await;
    let of_apps = Journal::of(Controller::new(
        Source::new(&world.cluster.informer::<App>().lazy().start()).generation_changed(),
    ));
    let of_maps = Journal::of(Controller::new(Source::new(&world.informers().0).generation_changed()));
    of_apps.expect(&["a="]).await;
    of_maps.expect(&["a=1"]).await;
    patch(&apps.0, "a", json!({ "labels": { "v": "2" } })).await;
    world.set("a", "2").await;
    of_maps.expect(&["a=2"]).await;
    of_apps.expect_silence().await;
    apps.resize("a", 2).await;
    of_apps.expect(&["a=2"]).await;
}

on_both_servers!(the_generation_filter_ignores_all_but_the_spec_where_there_is_a_generation);
