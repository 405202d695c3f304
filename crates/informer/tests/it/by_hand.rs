//! Reflector, DeltaFIFO and Indexer.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube_informer::{DeltaFifo, ErrorKind, Indexer, PackedObject, Reflector, State};
use kube_informer_testkit::{Fault, Server, Verb};
use serde_json::{Value, json};

use crate::support::{Maps, cluster, pop, soon, until};

on_both_servers!(
    changes_coalesce_and_a_missed_delete_is_a_tombstone,
    every_way_of_listing_gives_the_same_objects
);

fn wiring<K: kube_informer::Keyed>() -> (DeltaFifo<K>, Indexer<K>) {
    let store = Indexer::new();
    (DeltaFifo::builder().known_objects(&store).build(), store)
}

async fn changes_coalesce_and_a_missed_delete_is_a_tombstone(server: Server) {
    let maps = Maps::in_new_namespace(&server, "lab").await;
    let (fifo, store) = wiring();
    let reflector = Reflector::<ConfigMap>::builder(&cluster(&server)).namespace("lab").spawn(&fifo);
    soon(reflector.synced()).await.unwrap();
    maps.create("busy", "0").await;
    let asleep_on = soon(fifo.pop()).await.unwrap();
    store.apply(&asleep_on);
    for value in ["1", "2", "3", "4"] {
        maps.set("busy", value).await;
    }
    maps.create("quiet", "0").await;
    until(|| fifo.len() == 2).await;
    drop(asleep_on);
    assert_eq!(pop(&fifo, &store).await, "lab/busy Updated Updated Updated Updated");
    assert_eq!(pop(&fifo, &store).await, "lab/quiet Added");

    reflector.pause().await;
    assert_eq!(reflector.status().state(), State::Stale);
    maps.delete("quiet").await;
    server.restart().await.unwrap();
    reflector.resume();
    assert_eq!(pop(&fifo, &store).await, "lab/busy Replaced");
    assert_eq!(pop(&fifo, &store).await, "lab/quiet Tombstone");
    assert_eq!(store.keys(), ["lab/busy"]);
    until(|| reflector.status().is_live() && reflector.status().relists() == 1).await;
}

async fn every_way_of_listing_gives_the_same_objects(server: Server) {
    let (maps, cluster) = (Maps::in_new_namespace(&server, "lab").await, cluster(&server));
    // Large enough for a real server to compress.
    let filler = json!({"data": {"filler": "x".repeat(100_000)}});
    let mut expected = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        maps.create(name, "0").await;
        let mut map =
            maps.0.patch(name, &Default::default(), &kube::api::Patch::Merge(&filler)).await.unwrap();
        map.metadata.managed_fields = None;
        expected.push(map);
    }
    for way in 0..16 {
        let [streaming, paged, protobuf, gzip] = [1, 2, 4, 8].map(|bit| way & bit != 0);
        let (fifo, _) = wiring();
        let builder = Reflector::<ConfigMap>::builder(&cluster).namespace("lab").streaming_list(streaming);
        let reflector =
            builder.page_size(if paged { 2 } else { 0 }).protobuf(protobuf).gzip(gzip).spawn(&fifo);
        soon(reflector.synced()).await.unwrap();
        let listed = std::iter::from_fn(|| fifo.try_pop()).map(|deltas| (**deltas.newest().object()).clone());
        assert!(listed.eq(expected.iter().cloned()), "way {way}");
        assert!(fifo.has_synced());
    }
}

#[tokio::test]
async fn a_full_queue_stops_the_reading_says_so_and_loses_nothing() {
    let server = Server::embedded().await.unwrap();
    let (maps, store) = (Maps::in_new_namespace(&server, "lab").await, Indexer::new());
    let fifo = DeltaFifo::builder().known_objects(&store).limit(4).build();
    let reflector = Reflector::<ConfigMap>::builder(&cluster(&server)).spawn(&fifo);
    soon(reflector.synced()).await.unwrap();
    for n in 0..20 {
        maps.create(&format!("m{n}"), "0").await;
    }
    until(|| reflector.status().cause().is_some_and(|cause| cause.kind() == ErrorKind::QueueFull)).await;
    assert_eq!((fifo.len(), reflector.status().state()), (4, State::Stale));
    for n in 0..20 {
        assert_eq!(pop(&fifo, &store).await, format!("lab/m{n} Added"));
    }
    until(|| reflector.status().is_live()).await;
    assert_eq!(reflector.status().relists(), 0);
}

#[tokio::test]
async fn a_resync_repeats_known_objects_and_a_relist_asks_the_server() {
    let server = Server::embedded().await.unwrap();
    Maps::in_new_namespace(&server, "lab").await.create("a", "0").await;
    let (fifo, store) = wiring();
    let resyncing =
        Reflector::<ConfigMap>::builder(&cluster(&server)).resync(Duration::from_millis(20)).spawn(&fifo);
    assert_eq!(pop(&fifo, &store).await, "lab/a Replaced");
    assert_eq!(pop(&fifo, &store).await, "lab/a Sync");
    assert_eq!(resyncing.status().relists(), 0);
    resyncing.relist();
    until(|| resyncing.status().relists() == 1).await;
    assert!(pop(&fifo, &store).await.ends_with("Replaced"));

    let periodic =
        Reflector::<ConfigMap>::builder(&cluster(&server)).relist_every(Duration::from_secs(1)).spawn(&fifo);
    until(|| periodic.status().relists() == 2).await;
}

#[tokio::test]
async fn reflectors_of_two_namespaces_can_share_a_queue() {
    let server = Server::embedded().await.unwrap();
    let (fifo, store) = wiring();
    let mut reflectors = Vec::new();
    for namespace in ["one", "two"] {
        Maps::in_new_namespace(&server, namespace).await.create("a", "0").await;
        reflectors.push(Reflector::<ConfigMap>::builder(&cluster(&server)).namespace(namespace).spawn(&fifo));
        assert_eq!(pop(&fifo, &store).await, format!("{namespace}/a Replaced"));
    }
    assert_eq!((store.len(), fifo.len()), (2, 0));
}

#[tokio::test]
async fn packed_objects_decode_whole_and_saved_ones_get_tombstones() {
    let server = Server::embedded().await.unwrap();
    let mut written = Maps::in_new_namespace(&server, "lab").await.create("a", "0").await;
    written.metadata.managed_fields = None;
    let (fifo, store) = wiring();
    let saved =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "old", "namespace": "lab"}});
    let packed = PackedObject::from_json(saved.to_string().as_bytes()).unwrap();
    assert_eq!(packed.decode::<Value>().unwrap(), saved);
    assert!(PackedObject::from_json(b"{}").is_err());
    let deep = format!(r#"{{"metadata":{{"name":"a"}},"x":{}{}}}"#, "[".repeat(30_000), "]".repeat(30_000));
    assert!(PackedObject::from_json(deep.as_bytes()).is_err());
    store.insert(packed.key(), packed);

    let builder =
        Reflector::<DynamicObject>::builder_with(&cluster(&server), ApiResource::erase::<ConfigMap>(&()));
    let _reflector = builder.streaming_list(false).spawn_packed(&fifo);
    assert_eq!(pop(&fifo, &store).await, "lab/a Replaced");
    assert_eq!(pop(&fifo, &store).await, "lab/old Tombstone");
    let packed = store.get("lab/a").unwrap();
    assert_eq!(Some(packed.uid()), written.uid().as_deref());
    assert_eq!(packed.decode::<Value>().unwrap(), json!(written));
}

#[tokio::test]
async fn dropping_shutting_down_and_closing_each_end_the_watch() {
    let server = Server::embedded().await.unwrap();
    for way in 0..3 {
        let (fifo, _) = wiring();
        let reflector = Reflector::<ConfigMap>::builder(&cluster(&server)).spawn(&fifo);
        let statuses = reflector.status_changes();
        until(|| server.open_watches().unwrap() == 1).await;
        match way {
            0 => drop(reflector),
            1 => reflector.shutdown().await,
            _ => fifo.close(),
        }
        assert_eq!(soon(statuses.collect::<Vec<_>>()).await.last().unwrap().state(), State::Stopped);
        until(|| server.open_watches().unwrap() == 0).await;
    }
}

#[tokio::test]
async fn later_pages_carry_only_the_token_and_nothing_is_queued_before_the_last() {
    let server = Server::embedded().await.unwrap();
    let maps = Maps::in_new_namespace(&server, "lab").await;
    maps.create("a", "0").await;
    maps.create("b", "0").await;
    server.inject(Fault::stall().verbs([Verb::List]).after(1)).unwrap();
    let (fifo, _) = wiring();
    let reflector =
        Reflector::<ConfigMap>::builder(&cluster(&server)).streaming_list(false).page_size(1).spawn(&fifo);
    let lists = || {
        server
            .requests()
            .unwrap()
            .into_iter()
            .filter(|request| request.verb() == Verb::List)
            .collect::<Vec<_>>()
    };
    until(|| lists().len() == 2).await;
    assert_eq!((fifo.len(), reflector.status().listed()), (0, 1));
    server.clear_faults();
    soon(reflector.synced()).await.unwrap();
    assert_eq!(fifo.len(), 2);
    for (page, request) in lists().iter().enumerate() {
        assert_eq!((request.query("resourceVersion"), request.query("resourceVersionMatch")), (None, None));
        assert_eq!(request.query("continue").is_some(), page == 1);
    }
}

#[tokio::test]
async fn pausing_and_waiting_end_even_if_the_reflector_never_runs() {
    let server = Server::embedded().await.unwrap();
    let (fifo, _) = wiring();
    let reflector = Reflector::<ConfigMap>::builder(&cluster(&server)).namespace("").spawn(&fifo);
    soon(reflector.pause()).await;
    let (synced, ()) = soon(futures::future::join(fifo.synced(), async { fifo.close() })).await;
    assert_eq!(synced.unwrap_err().kind(), ErrorKind::Stopped);
}
