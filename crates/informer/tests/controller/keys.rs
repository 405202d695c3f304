//! A key that no object of the primary can have is a mistake, and not a delete.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube_informer::{Controller, Informer};
use serde_json::json;

use crate::support::{Journal, World, triggers};
use crate::warnings::Warnings;

/// `primary` holds one object, whose entry in the journal is `entry`. The first wrong key comes from a
/// mapper, and the others from a stream.
async fn are_dropped_with_a_warning<K: Resource + Send + Sync + 'static>(
    world: &World,
    primary: Informer<K>,
    entry: &str,
    wrong: &'static [&'static str],
) {
    let (warnings, (wake, keys)) = (Warnings::capture(), triggers());
    let controller = Controller::new(&primary).watches(&world.informers().1, |_| [wrong[0]]).triggers(keys);
    let journal = Journal::of(controller);
    journal.expect(&[entry]).await;
    world.child("mapped", json!([])).await;
    wrong[1..].iter().for_each(|key| wake(key));
    journal.expect_silence().await;
    for key in wrong {
        warnings.expect(key).await;
    }
    wake(primary.keys()[0].as_str());
    journal.expect(&[entry]).await;
}

async fn world() -> World {
    let world = World::new().await;
    world.create("web-app", "1").await;
    world
}

const BARE: &[&str] = &["web-app", "never-made"];
const NAMESPACED: &[&str] = &["kube-system/default", "kube-system/never-made"];

#[tokio::test]
async fn a_bare_name_for_a_namespaced_primary() {
    let world = world().await;
    are_dropped_with_a_warning(&world, world.cluster.informer::<ConfigMap>().start(), "web-app=1", BARE)
        .await;
}

#[tokio::test]
async fn a_bare_name_for_a_primary_of_one_namespace() {
    let world = world().await;
    are_dropped_with_a_warning(&world, world.informers().0, "web-app=1", BARE).await;
}

#[tokio::test]
async fn a_bare_name_for_a_dynamic_namespaced_primary() {
    let world = world().await;
    let maps = world.cluster.informer_with::<DynamicObject>(ApiResource::erase::<ConfigMap>(&())).start();
    are_dropped_with_a_warning(&world, maps, "web-app=1", BARE).await;
}

#[tokio::test]
async fn a_namespace_for_a_cluster_scoped_primary() {
    let world = world().await;
    let namespaces = world.cluster.informer::<Namespace>().fields("metadata.name=default").start();
    are_dropped_with_a_warning(&world, namespaces, "default=", NAMESPACED).await;
}

#[tokio::test]
async fn a_namespace_for_a_dynamic_cluster_scoped_primary() {
    let world = world().await;
    let namespaces = world.cluster.informer_with::<DynamicObject>(ApiResource::erase::<Namespace>(&()));
    let namespaces = namespaces.fields("metadata.name=default").start();
    are_dropped_with_a_warning(&world, namespaces, "default=", NAMESPACED).await;
}

#[tokio::test]
async fn an_impossible_namespace_or_name_never_reaches_the_server() {
    let world = world().await;
    let wrong = &["Not Valid/a", "a,b/c", "../secrets", "a?b/c", "empty/", "default/a/b", "default/.."];
    are_dropped_with_a_warning(&world, world.cluster.informer::<ConfigMap>().start(), "web-app=1", wrong)
        .await;
    let requests = world.server.requests().unwrap();
    assert_eq!(requests.iter().find_map(|request| request.query("fieldSelector")), None);
}
