//! Promise 12: a new leader's caches have all that the old one wrote.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use kube_informer::{Action, Cluster, Context, Controller, Informer, Manager, Phase};
use kube_informer_testkit::{Fault, Verb};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Replica, replicas};
use crate::apps::{App, Apps};
use crate::support::{Journal, World, informers, object, until};

on_both_servers!(
    a_standby_whose_watches_lag_repeats_nothing,
    a_quiet_cluster_needs_no_bookmark_and_a_change_between_two_leaders_is_not_missed,
    many_objects_fail_over_without_a_duplicate_write,
);

/// Each ConfigMap has three Secrets. Their informer is known only by the read.
async fn keep_children(
    map: Arc<ConfigMap>,
    ctx: Context<ConfigMap>,
    (secrets, journal): (Informer<Secret>, Journal),
) -> anyhow::Result<Action> {
    let name = &map.name_any();
    let selector = Selector::from(kube::core::Expression::Equal("of".into(), name.clone()));
    ctx.finalizer("example.com/children", async |phase| {
        let children = ctx.matching(&secrets, Some("default"), &selector).await?;
        let api = Api::<Secret>::default_namespaced(ctx.client());
        if let Phase::Cleanup(_) = phase {
            for child in children {
                api.delete(&child.name_any(), &Default::default()).await?;
            }
            return Ok(Action::done());
        }
        for _ in children.len()..3 {
            api.create(
                &Default::default(),
                &object(json!({ "generateName": "c", "labels": { "of": name } })),
            )
            .await?;
        }
        journal.note(name);
        Ok(Action::done())
    })
    .await
}

async fn a_standby_whose_watches_lag_repeats_nothing(world: World) {
    const LAG: Duration = Duration::from_secs(4);
    let (journals, relay) = (<[Journal; 2]>::default(), world.server.relay().await.unwrap());
    let add = |journal: &Journal| {
        let journal = journal.clone();
        move |manager: Manager, cluster: &Cluster| {
            let (maps, secrets) = informers(cluster);
            manager.add(Controller::new(&maps).run_with((secrets, journal), keep_children))
        }
    };
    let leader = Replica::start(world.server.config(), add(&journals[0]));
    for name in ["old", "grows"] {
        world.create(name, "1").await;
        journals[0].up_to(name).await;
    }
    relay.inject(Fault::lag(LAG)).unwrap();
    let _standby = Replica::start(relay.config(), add(&journals[1])).ready().await;

    let children = async || world.secrets.list(&Default::default()).await.unwrap().items;
    world.create("new", "1").await;
    world.delete("old").await;
    until(async || world.maps.get_opt("old").await.unwrap().is_none() && children().await.len() == 6).await;
    leader.shut_down().await;
    journals[1].expect_only(&["grows", "new"]).await;
    sleep(LAG).await;
    let mut owners = Vec::from_iter(children().await.iter().map(|child| child.labels()["of"].clone()));
    owners.sort();
    assert_eq!(owners, ["grows", "grows", "grows", "new", "new", "new"]);
    assert_eq!(journals[1].count("old"), 0);
}

/// After linkerd/linkerd2#12021: what changed between two leaders was not acted on until a resync.
async fn a_quiet_cluster_needs_no_bookmark_and_a_change_between_two_leaders_is_not_missed(world: World) {
    let (journal, relay) = (Journal::default(), world.server.relay().await.unwrap());
    world.create("a", "1").await;
    let [leader, standby] = replicas(&relay, |manager, cluster| {
        let ((maps, secrets), journal) = (informers(cluster), journal.clone());
        manager.add(Controller::new(&maps).owns(&secrets).run(async move |key, ctx| {
            journal.note(format!("{} {}", key.name(), ctx.object().is_some()));
            Ok(Action::done())
        }))
    })
    .await;
    journal.expect(&["a true"]).await;
    let _standby = standby.ready().await;
    leader.shut_down().await;
    let began = Instant::now();
    world.delete("a").await;
    journal.expect(&["a false"]).await;
    // The Secrets' next bookmark is a minute away, and the Lease would expire after 15 s.
    println!("the first reconcile came {:?} after the old leader's end", began.elapsed());
    let mut lists = relay.requests().into_iter().filter(|request| request.resource() == Some("secrets"));
    assert!(
        lists.any(|request| request.query("limit") == Some("1")) && began.elapsed() < Duration::from_secs(45)
    );
}

/// `FAILOVER_OBJECTS` sets their number.
async fn many_objects_fail_over_without_a_duplicate_write(world: World) {
    let count: usize = std::env::var("FAILOVER_OBJECTS").map_or(200, |count| count.parse().unwrap());
    let (apps, relay, done) =
        (Apps::install(&world).await, world.server.relay().await.unwrap(), Journal::default());
    let creates = stream::iter(0..count).map(async |number| apps.create(&format!("s{number}")).await);
    creates.buffer_unordered(8).count().await;
    let (go, gate) = tokio::sync::watch::channel(count / 2);
    let add = |manager: Manager, cluster: &Cluster| {
        let state = (done.clone(), gate.clone());
        let reconcile =
            async |_: Arc<App>,
                   ctx: Context<App>,
                   (done, mut gate): (Journal, tokio::sync::watch::Receiver<usize>)| {
                gate.wait_for(|limit| done.count("set") < *limit).await?;
                ctx.finalizer("example.com/app", async |_| {
                    if ctx.set_condition("Ready", true, "Served", "").await? {
                        done.note("set");
                    }
                    anyhow::Ok(Action::done())
                })
                .await
            };
        manager.add(Controller::new(&cluster.informer::<App>().start()).run_with(state, reconcile))
    };
    let slow = world.server.relay().await.unwrap();
    slow.inject(Fault::lag(Duration::from_secs(4))).unwrap();
    let leader = Replica::start(relay.config(), add).ready().await;
    let _standby = Replica::start(slow.config(), add).ready().await;

    let reach = async |wanted: usize| {
        while let before = done.count("set")
            && before < wanted
        {
            until(async || done.count("set") > before).await;
        }
    };
    let failover = async {
        reach(count / 2).await;
        tokio::join!(leader.shut_down(), async { go.send(usize::MAX).unwrap() });
        reach(count).await;
        sleep(Duration::from_secs(1)).await;
    };
    // A relay keeps only its latest requests, so they are gathered on the way.
    let (mut failover, mut is_over, mut sent) = (Box::pin(failover), false, HashSet::new());
    while !is_over {
        is_over = tokio::time::timeout(Duration::from_secs(1), &mut failover).await.is_ok();
        for (replica, relay) in [&relay, &slow].into_iter().enumerate() {
            let requests = relay.requests().into_iter();
            let patches = requests.filter(|it| it.verb() == Verb::Patch && it.resource() == Some("apps"));
            sent.extend(patches.map(|patch| (replica, patch.path().to_owned(), patch.at())));
        }
    }

    let (mut patches, mut by_replica) = (HashMap::<String, usize>::new(), [0, 0]);
    for (replica, path, _) in sent {
        *patches.entry(path).or_default() += 1;
        by_replica[replica] += 1;
    }
    println!("patches by the old and the new leader: {by_replica:?}");
    assert_eq!((patches.len(), patches.values().max()), (2 * count, Some(&1)));
    assert!(by_replica[1] > 0);
}
