//! Promise 13: one failure stays one failure.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, ErrorKind, Key};
use kube_informer_testkit::{Fault, Verb};
use tokio::time::{Instant, sleep};

use super::{replicas, warning};
use crate::apps::{App, Apps};
use crate::support::{Journal, World, informers, patch, soon, until};
use crate::warnings::Warnings;

on_both_servers!(
    reconciles_that_hang_are_named_and_stop_no_other_key,
    a_key_that_flips_its_own_condition_is_slowed,
    a_forbidden_namespace_is_skipped_until_it_is_allowed,
    a_missing_kind_stops_only_its_own_controller,
    the_start_is_given_up_only_on_the_servers_latest_word,
    a_thousand_keys_recover_quickly_from_an_outage,
    a_read_of_a_missing_kind_wakes_its_key_when_the_kind_comes,
);

async fn note<K>(key: Key, _: Context<K>, journal: Journal) -> kube::Result<Action> {
    journal.note(key.as_str());
    Ok(Action::done())
}

/// After operator-framework/operator-sdk#6786: what if a reconcile never returns?
async fn reconciles_that_hang_are_named_and_stop_no_other_key(world: World) {
    let (relay, journal, warnings) =
        (world.server.relay().await.unwrap(), Journal::default(), Warnings::capture());
    relay.inject(Fault::stall().resource("secrets").verbs([Verb::Get])).unwrap();
    let hung = ["hangs-1", "hangs-2", "reads-1", "reads-2"];
    for name in hung {
        world.create(name, "1").await;
    }
    let reconcile = async |key: Key, ctx: Context<ConfigMap>, journal: Journal| {
        journal.note(key.name());
        match key.name().split_once('-') {
            Some(("hangs", _)) => std::future::pending().await,
            Some(_) => drop(Api::<Secret>::default_namespaced(ctx.client()).get("db").await?),
            None => {}
        }
        anyhow::Ok(Action::done())
    };
    let [leader, _standby] = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&informers(cluster).0).run_with(journal.clone(), reconcile))
    })
    .await;
    journal.expect_only(&hung).await;
    world.create("healthy", "1").await;
    journal.expect(&["healthy"]).await;
    for name in hung {
        warnings.expect(&format!("default/{name}: its reconcile has not returned for 30 s")).await;
        warning(&world, name, "ReconcileSlow").await;
    }
    let (code, page) = leader.readiness().await;
    assert!(
        code == 200 && page.contains("controller configmap: stalled keys: ") && page.contains(" slow"),
        "{page}"
    );
}

async fn a_key_that_flips_its_own_condition_is_slowed(world: World) {
    let (apps, relay, journal) =
        (Apps::install(&world).await, world.server.relay().await.unwrap(), Journal::default());
    apps.create("a").await;
    let reconcile = async |app: Arc<App>, ctx: Context<App>, journal: Journal| {
        journal.note(if app.labels().is_empty() { "round" } else { "edited" });
        ctx.set_condition("Ready", None, "Checking", "").await?;
        ctx.set_condition("Ready", true, "Served", "").await?;
        anyhow::Ok(Action::done())
    };
    let _replicas = replicas(&relay, |manager, cluster| {
        manager.add(Controller::new(&cluster.informer::<App>().start()).run_with(journal.clone(), reconcile))
    })
    .await;
    let note = warning(&world, "a", "ReconcileLoop").await;
    assert!(note.contains("each PATCH of status changes .status.conditions[0]"), "{note}");
    sleep(Duration::from_secs(4)).await;
    assert!((18..30).contains(&journal.count("round")), "{}", journal.count("round"));
    patch(&apps.0, "a", serde_json::json!({ "labels": { "v": "2" } })).await;
    journal.up_to("edited").await;
}

/// After elastic/cloud-on-k8s#9392: one namespace without its RoleBinding put the operator into a crash loop.
async fn a_forbidden_namespace_is_skipped_until_it_is_allowed(world: World) {
    let (relay, journal) = (world.server.relay().await.unwrap(), Journal::default());
    for namespace in ["closed", "no-secrets"] {
        world.namespace(namespace).await;
        world.create(&format!("{namespace}/a"), "1").await;
    }
    world.create("a", "1").await;
    relay.inject(Fault::status(403).namespace("closed")).unwrap();
    relay.inject(Fault::status(403).namespace("no-secrets").resource("secrets")).unwrap();
    let [leader, _standby] = replicas(&relay, |manager, cluster| {
        let namespaces = ["default", "closed", "no-secrets"];
        let secrets = cluster.informer::<Secret>().namespaces(namespaces).start();
        let state = (secrets.index("all", |_| Some(())), journal.clone());
        let controller = Controller::new(&cluster.informer::<ConfigMap>().namespaces(namespaces).start());
        let controller = controller.owns(&secrets).start_timeout(Duration::ZERO);
        manager.add(controller.run_with(state, async |key: Key, ctx, (index, journal)| {
            ctx.indexed(&index, &()).await?;
            anyhow::Ok(note(key, ctx, journal).await?)
        }))
    })
    .await;
    journal.expect_only(&["default/a"]).await;
    assert_eq!(
        leader.readiness().await,
        (503, "blocked: configmaps: forbidden\nblocked: secrets: forbidden\n".into())
    );
    relay.clear_faults();
    journal.expect_only(&["closed/a", "no-secrets/a"]).await;
    leader.ready().await;
}

/// After kubeswift-io/kubeswift#463: one kind that could not be listed kept every controller idle, in a ready Pod.
async fn a_missing_kind_stops_only_its_own_controller(world: World) {
    let (relay, journal) = (world.server.relay().await.unwrap(), Journal::default());
    world.create("a", "1").await;
    let [leader, _standby] = replicas(&relay, |manager, cluster| {
        let apps = Controller::new(&cluster.informer::<App>().start()).start_timeout(Duration::ZERO);
        let maps = Controller::new(&informers(cluster).0).start_timeout(Duration::ZERO);
        manager.add(apps.run_with(journal.clone(), note)).add(maps.run_with(journal.clone(), note))
    })
    .await;
    journal.expect_only(&["default/a"]).await;
    assert_eq!(leader.readiness().await, (503, "blocked: apps.example.com: not_found\n".into()));
    Apps::install(&world).await.create("app").await;
    journal.expect_only(&["default/app"]).await;
    leader.ready().await;
}

async fn the_start_is_given_up_only_on_the_servers_latest_word(world: World) {
    let (relay, journal) = (world.server.relay().await.unwrap(), Journal::default());
    world.create("a", "1").await;
    relay.inject(Fault::status(403).resource("configmaps")).unwrap();
    let maps = informers(&Cluster::from_config(relay.config()).unwrap()).0;
    let run = || Controller::new(&maps).start_timeout(Duration::ZERO).run_with(journal.clone(), note);
    // Each try lengthens the watch's backoff, in which it still tells of the 403.
    for _ in 0..6 {
        assert_eq!(soon(run()).await.unwrap_err().kind(), ErrorKind::Forbidden);
    }
    relay.clear_faults();
    tokio::select! {
        ended = run() => panic!("{ended:?}"),
        () = journal.expect(&["default/a"]) => {}
    }
}

async fn a_thousand_keys_recover_quickly_from_an_outage(world: World) {
    let (relay, journal, is_down) =
        (world.server.relay().await.unwrap(), Journal::default(), Arc::new(AtomicBool::new(true)));
    let creates = stream::iter(0..1000).map(async |number| world.create(&format!("map-{number}"), "1").await);
    creates.buffer_unordered(8).count().await;
    let reconcile =
        async |key: Key, _: Context<ConfigMap>, (journal, is_down): (Journal, Arc<AtomicBool>)| {
            journal.note(if is_down.load(SeqCst) { key.name() } else { "recovered" });
            if is_down.load(SeqCst) { Err("the cloud is down") } else { Ok(Action::done()) }
        };
    let _replicas = replicas(&relay, |manager, cluster| {
        manager.add(
            Controller::new(&informers(cluster).0).run_with((journal.clone(), is_down.clone()), reconcile),
        )
    })
    .await;
    journal.up_to("map-999").await;
    is_down.store(false, SeqCst);
    let began = Instant::now();
    until(async || journal.count("recovered") == 1000).await;
    // At the pace of retries that fail, it would take 90 s.
    println!("recovered in {:?}", began.elapsed());
    assert!(began.elapsed() < Duration::from_secs(60));
}

async fn a_read_of_a_missing_kind_wakes_its_key_when_the_kind_comes(world: World) {
    world.create("a", "1").await;
    let apps = world.cluster.informer::<App>().start();
    let journal = Journal::of_reads(Controller::new(&world.informers().0), async move |_, ctx| {
        Ok(format!("{:?}", ctx.get(&apps, "default/app").await?.map(|app| app.name_any())))
    });
    journal.expect(&["a: NotFound"]).await;
    Apps::install(&world).await;
    journal.up_to("a: None").await;
}
