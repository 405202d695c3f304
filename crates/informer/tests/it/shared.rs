//! Shared informers: the store, subscriptions, waiting, types and shards.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::core::{Expression, Selector};
use kube_informer::{Cluster, ErrorKind, InformerBuilder, Lookup, Shard, State};
use kube_informer_testkit::{Fault, Server};

use crate::support::{Maps, cluster, expect, names, next_events, soon, until};

on_both_servers!(
    subscribers_hear_every_change_whenever_they_join,
    after_an_outage_the_relist_announces_exactly_what_was_missed,
    every_kind_of_type_sees_the_same_objects,
    shards_are_disjoint_and_together_whole,
);

fn lab(cluster: &Cluster) -> InformerBuilder<ConfigMap> {
    cluster.informer::<ConfigMap>().namespace("lab")
}

async fn subscribers_hear_every_change_whenever_they_join(server: Server) {
    let maps = Maps::in_new_namespace(&server, "lab").await;
    maps.create("a", "1").await;
    let informer = lab(&cluster(&server)).labels("v!=hidden").start();
    assert_eq!(informer.lookup("lab/a"), Lookup::NotSynced);
    let (mut early, mut stuck, mut panicking) =
        (informer.subscribe(), informer.subscribe(), informer.subscribe());
    let panicked = tokio::spawn(async move { panic!("on {:?}", panicking.next().await) });
    expect(&mut early, &["add lab/a=1", "synced"]).await;
    assert!(panicked.await.is_err());

    soon(informer.reached(&maps.set("a", "2").await)).await.unwrap();
    let mut late = informer.subscribe();
    expect(&mut early, &["update lab/a=1>2"]).await;
    expect(&mut late, &["add lab/a=2", "synced"]).await;

    maps.create("b", "1").await;
    maps.set("a", "hidden").await;
    assert_eq!(soon(informer.wait_for("lab/a", |map| map.is_none())).await.unwrap(), None);
    for events in [&mut early, &mut late] {
        expect(events, &["add lab/b=1", "delete lab/a=2"]).await;
    }
    expect(&mut stuck, &["synced", "add lab/b=1"]).await;
    assert_eq!((informer.lookup("lab/a"), informer.lookup("other/a")), (Lookup::Absent, Lookup::Unwatched));
}

async fn after_an_outage_the_relist_announces_exactly_what_was_missed(server: Server) {
    let (maps, proxy) = (Maps::in_new_namespace(&server, "lab").await, server.proxy().await.unwrap());
    for name in ["changed", "deleted", "listed", "remade"] {
        maps.create(name, "1").await;
    }
    let cluster = Cluster::from_config(proxy.config()).unwrap();
    let informers = [lab(&cluster).start(), lab(&cluster).packed_keeping(1).streaming_list(false).start()];
    let mut watchers = Vec::new();
    for informer in &informers {
        let by_value = informer.index("v", |map| map.labels().get("v").cloned());
        soon(informer.synced()).await.unwrap();
        watchers.push((informer, by_value));
    }
    let watched = maps.create("watched", "1").await;
    let mut subscriptions = Vec::new();
    for informer in &informers {
        soon(informer.reached(&watched)).await.unwrap();
        let mut events = informer.subscribe();
        assert_eq!(next_events(&mut events, 6).await[5], "synced");
        subscriptions.push((events, informer.snapshot()));
    }

    proxy.refuse().await.unwrap();
    until(|| informers.iter().all(|informer| informer.status().stale_since().is_some())).await;
    maps.set("changed", "2").await;
    maps.delete("deleted").await;
    maps.delete("remade").await;
    maps.create("remade", "2").await;
    server.restart().await.unwrap();
    proxy.heal().await.unwrap();

    for ((informer, by_value), (events, before)) in watchers.iter().zip(&mut subscriptions) {
        let missed = [
            "update lab/changed=1>2",
            "tombstone lab/remade=1",
            "add lab/remade=2",
            "tombstone lab/deleted=1",
        ];
        expect(events, &missed).await;
        assert_eq!(names(informer.list()), ["changed", "listed", "remade", "watched"]);
        assert_eq!(names(by_value.get("2")), ["changed", "remade"]);
        assert_eq!(
            names(informer.matching(&Selector::from(Expression::Equal("v".into(), "1".into())))),
            ["listed", "watched"]
        );
        assert_eq!(by_value.get_in(before, "1").unwrap().len(), 5, "a snapshot does not change");
        until(|| informer.status().is_live() && informer.status().stale_since().is_none()).await;
    }
}

async fn every_kind_of_type_sees_the_same_objects(server: Server) {
    let (maps, cluster) = (Maps::in_new_namespace(&server, "lab").await, cluster(&server));
    maps.create("listed", "1").await;
    let resource = ApiResource::erase::<ConfigMap>(&());
    let whole = lab(&cluster).managed_fields(true).start();
    let stripped = lab(&cluster).transform(|map| map.data = None).start();
    let dynamic =
        cluster.informer_with::<DynamicObject>(resource).namespace("lab").streaming_list(false).start();
    let metadata = [true, false].map(|stream| {
        cluster.informer::<PartialObjectMeta<ConfigMap>>().namespace("lab").streaming_list(stream).start()
    });
    let synced = [
        whole.synced().boxed(),
        stripped.synced().boxed(),
        dynamic.synced().boxed(),
        metadata[1].synced().boxed(),
    ];
    soon(futures::future::try_join_all(synced)).await.unwrap();
    maps.create("watched", "1").await;

    for name in ["listed", "watched"] {
        let (key, mut real) = (("lab", name), maps.0.get(name).await.unwrap());
        assert_eq!(*soon(whole.wait_for(key, |map| map.is_some())).await.unwrap().unwrap(), real);
        real.metadata.managed_fields = None;
        let dynamic = soon(dynamic.wait_for(key, |map| map.is_some())).await.unwrap().unwrap();
        assert_eq!(serde_json::json!(*dynamic), serde_json::json!(real));
        real.data = None;
        assert_eq!(*soon(stripped.wait_for(key, |map| map.is_some())).await.unwrap().unwrap(), real);
        for informer in &metadata {
            let partial = soon(informer.wait_for(key, |map| map.is_some())).await.unwrap().unwrap();
            assert_eq!(
                (&partial.metadata, partial.types.as_ref().unwrap().kind.as_str()),
                (&real.metadata, "ConfigMap")
            );
        }
    }
}

async fn shards_are_disjoint_and_together_whole(server: Server) {
    let cluster = cluster(&server);
    let thirds = [0, 1, 2].map(|index| Shard::new(index, 3).unwrap());
    let start = |shard| cluster.shard(shard).informer::<ConfigMap>().labels("v").start();
    let by_uid = thirds.map(start);
    let mut keys = Vec::new();
    let mut last = ConfigMap::default();
    for namespace in ["one", "two", "three", "four"] {
        let maps = Maps::in_new_namespace(&server, namespace).await;
        for n in 0..15 {
            last = maps.create(&format!("m{n}"), "1").await;
            keys.push(kube_informer::Keyed::key(&last));
        }
    }
    keys.sort();
    let by_namespace = thirds.map(Shard::by_namespace).map(start);
    for shards in [&by_uid, &by_namespace] {
        let mut together = Vec::new();
        for shard in shards {
            soon(shard.reached(&last)).await.unwrap();
            assert!(shard.len() < keys.len());
            together.extend(shard.keys());
            assert!(keys.iter().all(|key| matches!(shard.lookup(key), Lookup::Found(_) | Lookup::Unwatched)));
        }
        together.sort();
        assert_eq!(together, keys);
    }
    assert!(by_namespace.iter().all(|shard| shard.len() % 15 == 0));
    // Only the shard that has a namespace can say that a name in it is absent.
    assert!(by_uid.iter().all(|shard| shard.lookup("one/none") == Lookup::Unwatched));
    for shard in &by_namespace {
        let expected = if shard.get("one/m0").is_some() { Lookup::Absent } else { Lookup::Unwatched };
        assert_eq!(shard.lookup("one/none"), expected);
        assert_eq!(shard.snapshot().lookup("one/none"), expected);
    }
    Maps(kube::Api::namespaced(server.client(), "one")).delete("m0").await;
    for shard in by_uid.iter().chain(by_namespace.iter().filter(|shard| shard.get("one/m1").is_some())) {
        soon(shard.wait_for("one/m0", |map| map.is_none())).await.unwrap();
    }
}

#[tokio::test]
async fn equal_requests_share_one_watch_until_the_last_handle_goes() {
    let server = Server::embedded().await.unwrap();
    let cluster = cluster(&server);
    let watches = || server.open_watches().unwrap();
    let (first, second) = (lab(&cluster).start(), lab(&cluster.clone()).start());
    let others = [
        lab(&cluster).labels("a").start(),
        lab(&cluster).transform(|_| {}).start(),
        lab(&cluster).transform(|_| {}).start(),
    ];
    for informer in others.iter().chain([&first, &second]) {
        soon(informer.synced()).await.unwrap();
    }
    assert_eq!(watches(), 4);

    let (index, mut events, statuses) =
        (first.index("all", |_| Some(())), second.subscribe(), first.status_changes());
    drop((first, second, others));
    until(|| watches() == 1).await;
    let maps = Maps::in_new_namespace(&server, "lab").await;
    maps.create("a", "1").await;
    expect(&mut events, &["synced", "add lab/a=1"]).await;
    drop(events);
    maps.create("b", "1").await;
    until(|| index.keys(&()).len() == 2).await;
    drop(index);
    until(|| watches() == 0).await;
    assert_eq!(soon(statuses.collect::<Vec<_>>()).await.last().unwrap().state(), State::Stopped);
    soon(lab(&cluster).start().synced()).await.unwrap();
}

#[tokio::test]
async fn only_the_subscriber_that_asked_is_resynced() {
    let server = Server::embedded().await.unwrap();
    Maps::in_new_namespace(&server, "lab").await.create("a", "1").await;
    let informer = lab(&cluster(&server)).start();
    let (mut plain, mut resynced) =
        (informer.subscribe(), informer.subscribe().resync(Duration::from_millis(10)));
    assert_eq!(
        next_events(&mut resynced, 4).await,
        ["add lab/a=1", "synced", "resync lab/a", "resync lab/a"]
    );
    expect(&mut plain, &["add lab/a=1", "synced"]).await;
}

#[tokio::test]
async fn every_wait_ends_with_the_cause_and_the_informer_goes_on_trying() {
    let server = Server::embedded().await.unwrap();
    let written = Maps::in_new_namespace(&server, "lab").await.create("a", "1").await;
    server.inject(Fault::status(403)).unwrap();
    let informer = lab(&cluster(&server)).start();
    let error = soon(informer.synced()).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Forbidden, Some(403)));
    assert!(error.to_string().starts_with("list configmaps in namespace \"lab\": 403 Forbidden"), "{error}");
    assert_eq!(soon(informer.reached(&written)).await, Err(error.clone()));
    assert_eq!(soon(informer.wait_for("lab/b", |map| map.is_none())).await, Err(error));

    server.clear_faults();
    until(|| informer.status().is_live()).await;
    assert_eq!(informer.synced().await, Ok(()));
    assert_eq!(informer.reached(&ConfigMap::default()).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(informer.wait_for("other/a", |_| true).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn options_that_cannot_work_say_why() {
    let server = Server::embedded().await.unwrap();
    let cluster = cluster(&server);
    for (builder, why) in [
        (lab(&cluster).namespace(""), "not the name of a namespace"),
        (lab(&cluster).namespace("a,b"), "not the name of a namespace"),
        (lab(&cluster).packed().transform(|_| {}), "cannot have a transform"),
        (lab(&cluster).labels("a in ("), "400"),
    ] {
        let error = soon(builder.start().synced()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(why), "{error:?}");
    }
}

#[tokio::test]
async fn no_server_is_an_error_that_names_the_address() {
    let server = Server::embedded().await.unwrap();
    server.stop().await.unwrap();
    let error = soon(lab(&cluster(&server)).start().synced()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains(server.url()), "{error:?}");
}

#[tokio::test]
async fn the_status_of_an_informer_with_no_namespace_ends_too() {
    let server = Server::embedded().await.unwrap();
    let informer = lab(&cluster(&server)).namespaces([""; 0]).start();
    let statuses = informer.status_changes();
    assert!(informer.status().is_live());
    drop(informer);
    assert_eq!(soon(statuses.collect::<Vec<_>>()).await.last().unwrap().state(), State::Stopped);
}

#[tokio::test]
async fn a_renewal_that_hangs_holds_up_no_request() {
    let server = Server::embedded().await.unwrap();
    let first = std::sync::Mutex::new(Some(server.config()));
    let load = move || {
        let config = first.lock().unwrap().take();
        async { if config.is_some() { config.ok_or("") } else { std::future::pending().await } }
    };
    let cluster = Cluster::from_loader(load).await.unwrap();
    server.inject(Fault::status(401).times(1)).unwrap();
    let informer = lab(&cluster).start();
    until(|| informer.status().is_live()).await;
}

#[tokio::test]
async fn a_token_with_a_line_break_is_an_error() {
    let mut config = Server::embedded().await.unwrap().config();
    config.auth_info.token = Some("two\nlines".into());
    let error = Cluster::from_config(config).unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("token"), "{error:?}");
}
