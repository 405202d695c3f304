//! One bad object is one bad object.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use kube_informer::{DeltaFifo, Indexer, Lookup, Reflector, Status};
use kube_informer_testkit::Server;
use serde::Deserialize;

use crate::support::{Maps, cluster, expect, pop, soon, until};

on_both_servers!(a_bad_object_is_set_aside_until_it_is_mended_or_deleted);

#[derive(Debug, Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
struct Light {
    metadata: ObjectMeta,
    data: Data,
}

#[derive(Debug, Deserialize)]
struct Data {
    v: Colour,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Red,
    Green,
}

fn set_aside(status: Status) -> Vec<String> {
    status.set_aside().map(|error| error.key().unwrap().to_string()).collect()
}

async fn a_bad_object_is_set_aside_until_it_is_mended_or_deleted(server: Server) {
    let maps = Maps::in_new_namespace(&server, "lab").await;
    maps.create("born-bad", "mauve").await;
    maps.create("good", "red").await;
    let informer = cluster(&server).informer::<Light>().namespace("lab").start();
    let mut events = informer.subscribe();
    expect(&mut events, &["add lab/good=red", "synced"]).await;

    soon(informer.reached(&maps.set("good", "mauve").await)).await.unwrap();
    informer.relist();
    until(|| informer.status().relists() == 1).await;
    expect(&mut events, &[]).await;
    assert_eq!(set_aside(informer.status()), ["lab/born-bad", "lab/good"]);
    assert!(
        informer.status().is_live()
            && informer
                .status()
                .set_aside()
                .all(|error| error.to_string().contains("data.v: unknown variant, expected `red`"))
    );
    assert_eq!(informer.get("lab/good").unwrap().data.v, Colour::Red);
    assert!(matches!(informer.lookup("lab/good"), Lookup::Unreadable { last_good: Some(_), .. }));
    assert!(informer.lookup("lab/born-bad").certain().is_err());

    maps.set("born-bad", "green").await;
    maps.delete("good").await;
    expect(&mut events, &["add lab/born-bad=green", "tombstone lab/good=red"]).await;
    until(|| set_aside(informer.status()).is_empty()).await;
}

#[tokio::test]
async fn a_transform_that_panics_and_an_oversized_object_are_set_aside() {
    let server = Server::embedded().await.unwrap();
    let maps = Maps::in_new_namespace(&server, "lab").await;
    maps.create("fine", "1").await;
    maps.create("fatal", "1").await;
    maps.create("large", "1").await;
    let filler = kube::api::Patch::Merge(serde_json::json!({"data": {"filler": "x".repeat(5000)}}));
    maps.0.patch("large", &Default::default(), &filler).await.unwrap();
    let builder = cluster(&server).informer::<ConfigMap>().max_object_bytes(2000);
    let informer = builder.transform(|map| assert_ne!(map.name_any(), "fatal")).start();
    soon(informer.synced()).await.unwrap();
    assert_eq!(informer.keys(), ["lab/fine"]);
    let failures = informer.index("fussy", |_| -> Option<()> { panic!("no") }).failures();
    assert_eq!(failures[0].to_string(), "the index function panicked on lab/fine: no");
    assert_eq!(set_aside(informer.status()), ["lab/fatal", "lab/large"]);
}

#[tokio::test]
async fn by_hand_a_bad_object_is_not_buried_by_a_relist_even_under_a_key_of_the_users_own() {
    let server = Server::embedded().await.unwrap();
    let (maps, store) = (Maps::in_new_namespace(&server, "lab").await, Indexer::new());
    maps.create("a", "red").await;
    let fifo = DeltaFifo::builder()
        .known_objects(&store)
        .key(|light: &Light| light.name_any().to_uppercase())
        .build();
    let reflector = Reflector::<Light>::builder(&cluster(&server)).spawn(&fifo);
    assert_eq!(pop(&fifo, &store).await, "A Replaced");

    maps.set("a", "mauve").await;
    until(|| set_aside(reflector.status()) == ["lab/a"]).await;
    reflector.relist();
    until(|| reflector.status().relists() == 1).await;
    assert!(fifo.is_empty());
    maps.delete("a").await;
    assert_eq!(pop(&fifo, &store).await, "A Tombstone");
}
