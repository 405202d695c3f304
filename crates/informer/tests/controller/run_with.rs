//! Plain functions, their errors, and error policies.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_informer::{Action, Context, Controller, Key};
use kube_informer_testkit::Verb;

use crate::support::{Journal, World, triggers, value};
use crate::warnings::Warnings;

#[derive(Debug, thiserror::Error)]
#[error("cannot bake")]
struct Baking(#[source] std::io::Error);

fn baking() -> Baking {
    Baking(std::io::Error::other("no flour"))
}

#[tokio::test]
async fn any_error_is_logged_with_its_causes_its_controller_and_its_key() {
    async fn own(_: Key, _: Context<ConfigMap>, _: ()) -> Result<Action, Baking> {
        Err(baking())
    }
    async fn any(_: Arc<ConfigMap>, _: Context<ConfigMap>, _: ()) -> anyhow::Result<Action> {
        Err(baking())?
    }
    async fn boxed(_: Key, _: Context<ConfigMap>, _: ()) -> Result<Action, Box<dyn std::error::Error>> {
        Err(baking())?
    }
    async fn text(_: Key, _: Context<ConfigMap>, why: &'static str) -> Result<Action, String> {
        Err(why.to_owned())
    }
    let (world, warnings) = (World::new().await, Warnings::capture());
    world.create("a", "1").await;
    let named = |name: &str| Controller::new(&world.informers().0).name(name);
    tokio::spawn(named("own").run_with((), own));
    tokio::spawn(named("any").run_with((), any));
    tokio::spawn(named("boxed").run_with((), boxed));
    tokio::spawn(named("text").run_with("cannot bake: no flour", text));
    for name in ["own", "any", "boxed", "text"] {
        // The span has no parent, so each reconcile is a trace of its own.
        let spans = format!(r#"WARN reconcile{{controller="{name}" key="default/a"}}"#);
        let words = "cannot reconcile default/a: cannot bake: no flour";
        warnings.expect(&format!("{spans}: kube_informer::controller::worker: {words}")).await;
    }
}

#[tokio::test]
async fn a_policy_chooses_between_nothing_a_requeue_and_the_backoff() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create("a", "done").await;
    let running = Controller::new(&world.informers().0).run_with(
        journal.clone(),
        async |_: Arc<ConfigMap>, ctx, journal| {
            journal.note(ctx.woken_by().to_string());
            Err::<Action, _>(baking())
        },
    );
    tokio::spawn(running.on_error(|map, Baking(_), _| match &*value(&*map) {
        "done" => Some(Action::done()),
        "requeue" => Some(Action::requeue_after(Duration::from_millis(50))),
        _ => None,
    }));
    journal.expect(&["a first list or a resync"]).await;
    journal.expect_silence().await;
    world.set("a", "requeue").await;
    journal.expect(&["configmaps default/a was updated", "a requeue"]).await;
    world.set("a", "retry").await;
    journal.up_to("a retry").await;
}

#[tokio::test]
async fn a_function_of_objects_is_not_called_for_those_that_are_gone_and_that_costs_no_request() {
    let (world, warnings, (wake, keys)) = (World::new().await, Warnings::capture(), triggers());
    world.create("a", "1").await;
    world.create("b", "1").await;
    let controller = Controller::new(&world.cluster.informer().start()).triggers(keys);
    let journal = Journal::of_reads(controller, async |map, _| Ok(map.name_any()));
    journal.expect_only(&["a: a", "b: b"]).await;
    world.delete("a").await;
    wake("default/never");
    wake("b");
    warnings.expect("the type is namespaced").await;
    journal.expect_silence().await;
    let requests = world.server.requests().unwrap();
    assert!(requests.iter().all(|it| it.verb() != Verb::List || it.query("fieldSelector").is_none()));
}

#[tokio::test]
async fn debounce_waits_for_a_pause_and_at_most_five_periods() {
    let (world, (wake, keys)) = (World::new().await, triggers());
    world.create("a", "1").await;
    let journal =
        Journal::of(Controller::new(&world.informers().0).triggers(keys).debounce(Duration::from_secs(1)));
    journal.expect(&["a=1"]).await;
    // From here on nothing needs the server.
    tokio::time::pause();
    let after = async |millis: u64| {
        tokio::time::sleep(Duration::from_millis(millis)).await;
        journal.note("now");
        journal.up_to("now").await.len() - 1
    };
    let mut reconciles = Vec::new();
    for pause in [600, 600, 900, 1100, 900, 900, 900, 900, 900, 900, 1100] {
        wake("default/a");
        reconciles.push(after(pause).await);
    }
    assert_eq!(reconciles, [0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 1]);
}
