//! `ctx.fetch` of more names than get a watch each. Each ConfigMap reads the Secret with its own key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Key};
use kube_informer_testkit::{Fault, Relay, Request, Verb};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Journal, World, until, value};

/// What each key's last reconcile has read.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<BTreeMap<String, String>>>);

impl Seen {
    fn by(controller: Controller<ConfigMap>) -> Self {
        let seen = Self::default();
        tokio::spawn(controller.run_with(seen.clone(), async |map: Arc<ConfigMap>, ctx, seen| {
            let key = Key::new(map.namespace().as_deref(), &map.name_any());
            let secret = ctx.fetch::<Secret>(&key).await?;
            seen.0.lock().insert(key.to_string(), secret.map_or("none".into(), |secret| value(&*secret)));
            anyhow::Ok(Action::done())
        }));
        seen
    }

    async fn comes_to(&self, keys: &[String], wanted: &str) {
        for key in keys {
            until(async || self.0.lock().get(key).is_some_and(|it| it == wanted)).await;
        }
    }
}

fn of(cluster: &Cluster) -> Controller<ConfigMap> {
    Controller::new(&cluster.informer().labels("v").start())
}

/// Without the primary's two: one within its selector, and one of the objects that have left it.
fn watches(world: &World) -> usize {
    world.server.open_watches().unwrap().saturating_sub(2)
}

async fn set(world: &World, keys: &[String], value: &str) {
    let one = async |key: &String| {
        let (namespace, name) = key.split_once('/').unwrap();
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "labels": { "v": value } } });
        let api = Api::<Secret>::namespaced(world.server.client(), namespace);
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
    };
    stream::iter(keys).for_each_concurrent(8, one).await;
}

/// Gives the keys, spread over this many namespaces. Each Secret has the value 1.
async fn crowd(world: &World, names: usize, namespaces: usize) -> Vec<String> {
    let namespace = |n: usize| if n == 0 { "default".to_owned() } else { format!("team-{n}") };
    for n in 1..namespaces {
        world.namespace(&namespace(n)).await;
    }
    let keys = Vec::from_iter((0..names).map(|n| format!("{}/n{n}", namespace(n % namespaces))));
    set(world, &keys, "1").await;
    stream::iter(&keys).for_each_concurrent(8, async |key| drop(world.create(key, "").await)).await;
    keys
}

async fn relayed(world: &World) -> (Relay, Cluster) {
    let relay = world.server.relay().await.unwrap();
    let cluster = Cluster::from_config(relay.config()).unwrap();
    (relay, cluster)
}

fn for_secrets(relay: &Relay) -> Vec<Request> {
    relay.requests().into_iter().filter(|it| it.resource() == Some("secrets")).collect()
}

fn is_of_one_name(request: &Request) -> bool {
    request.verb() == Verb::Get || request.query("fieldSelector").is_some()
}

/// cert-manager/cert-manager#4722: four certificates took gigabytes, for the Secrets of others.
async fn each_version_costs_one_read_and_no_other_objects_content_is_received(world: World) {
    let ((relay, cluster), keys) = (relayed(&world).await, crowd(&world, 60, 1).await);
    world.secret("strangers", "1").await;
    let seen = Seen::by(of(&cluster));
    seen.comes_to(&keys, "1").await;
    let gets = || for_secrets(&relay).iter().filter(|it| it.verb() == Verb::Get).count();
    assert!((44..=60).contains(&gets()), "{}", gets());
    tokio::time::sleep(Duration::from_millis(500)).await;

    let before = for_secrets(&relay).len();
    for key in &keys {
        world.set(&key["default/".len()..], "woken").await;
    }
    world.secret("strangers", "2").await;
    set(&world, &keys[..30], "2").await;
    seen.comes_to(&keys[..30], "2").await;
    let new = for_secrets(&relay).split_off(before);
    assert_eq!(new.iter().filter(|it| it.verb() == Verb::Get).count(), 30, "{new:?}");
    for request in for_secrets(&relay).iter().filter(|it| !is_of_one_name(it)) {
        assert!(request.header("accept").unwrap().contains("PartialObjectMetadata"), "{request:?}");
        assert_eq!(request.namespace(), Some("default"));
    }

    world.secrets.delete("n0", &Default::default()).await.unwrap();
    seen.comes_to(&keys[..1], "none").await;
    set(&world, &keys[..1], "3").await;
    seen.comes_to(&keys[..1], "3").await;
}

#[tokio::test]
async fn names_in_many_namespaces_end_with_one_watch_and_that_with_their_last_reader() {
    let world = World::new().await;
    let keys = crowd(&world, 80, 40).await;
    let seen = Seen::by(of(&world.cluster));
    seen.comes_to(&keys, "1").await;
    until(async || watches(&world) == 1).await;
    let gets = world.requests_for("secrets").into_iter().filter(|it| it.verb() == Verb::Get);
    let names = Vec::from_iter(gets.map(|it| it.name().unwrap().to_owned()));
    assert_eq!(
        BTreeSet::from_iter(&names).len(),
        names.len(),
        "a name was read again for a wider watch: {names:?}"
    );
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
    for (namespace, name) in keys.iter().filter_map(|key| key.split_once('/')) {
        Api::<ConfigMap>::namespaced(world.server.client(), namespace)
            .delete(name, &Default::default())
            .await
            .unwrap();
    }
    until(async || watches(&world) == 0).await;
}

#[tokio::test]
async fn controllers_share_the_watch_and_it_outlives_the_one_that_began_it() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let (first, reads) = (of(&world.cluster).name("first"), Journal::default());
    let first = tokio::spawn(first.run_with(reads.clone(), async |map: Arc<ConfigMap>, ctx, reads| {
        reads.note(value(&*ctx.fetch::<Secret>(("default", map.name_any())).await?.unwrap()));
        anyhow::Ok(Action::done())
    }));
    until(async || reads.count("1") >= 20 && watches(&world) == 1).await;
    let seen = Seen::by(of(&world.cluster).name("second"));
    seen.comes_to(&keys, "1").await;
    // The other one is the second controller's watch of the objects that have left the selector.
    until(async || watches(&world) == 2).await;
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
    until(async || reads.count("2") >= 20).await;

    first.abort();
    assert!(first.await.is_err());
    set(&world, &keys, "3").await;
    seen.comes_to(&keys, "3").await;
    let is_overview = |it: &&Request| it.verb() == Verb::Watch && !is_of_one_name(it);
    assert_eq!(world.requests_for("secrets").iter().filter(is_overview).count(), 1);
}

/// kubernetes-sigs/controller-runtime#1789: a watch of metadata was deaf once it had been opened again.
#[tokio::test]
async fn a_change_in_a_break_of_the_watch_is_noticed() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let seen = Seen::by(of(&world.cluster));
    seen.comes_to(&keys, "1").await;
    until(async || watches(&world) == 1).await;
    world.server.inject(Fault::expired().resource("secrets").verbs([Verb::Watch]).times(1)).unwrap();
    world.server.close_watches().unwrap();
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
}

/// gardener/etcd-druid#1188: the cache of metadata lagged behind the one that woke the key, and said NotFound.
async fn a_name_that_is_too_new_for_the_watch_is_not_taken_for_absent(world: World) {
    let ((relay, cluster), keys) = (relayed(&world).await, crowd(&world, 20, 1).await);
    relay.inject(Fault::lag(Duration::from_secs(1)).resource("secrets").verbs([Verb::Watch])).unwrap();
    let seen = Seen::by(of(&cluster));
    seen.comes_to(&keys, "1").await;
    world.secret("new", "1").await;
    world.create("new", "").await;
    until(async || seen.0.lock().get("default/new").inspect(|it| assert_eq!(*it, "1")).is_some()).await;
}

#[tokio::test]
async fn a_reconcile_reads_its_own_last_write_however_the_watch_lags() {
    let world = World::new().await;
    let ((relay, cluster), keys) = (relayed(&world).await, crowd(&world, 20, 1).await);
    relay.inject(Fault::lag(Duration::from_millis(200)).resource("secrets").verbs([Verb::Watch])).unwrap();
    let read = Arc::new(Mutex::new(Vec::new()));
    tokio::spawn(of(&cluster).run_with(read.clone(), async |map: Arc<ConfigMap>, ctx, read| {
        let secret = ctx.fetch::<Secret>(("default", map.name_any())).await?.unwrap();
        let count: u8 = value(&*secret).parse()?;
        if count == 4 {
            return anyhow::Ok(Action::done());
        }
        read.lock().push((map.name_any(), count));
        let patch = Patch::Merge(json!({ "metadata": { "labels": { "v": (count + 1).to_string() } } }));
        Api::<Secret>::default_namespaced(ctx.client())
            .patch(&map.name_any(), &Default::default(), &patch)
            .await?;
        Ok(Action::requeue_after(Duration::ZERO))
    }));
    until(async || BTreeSet::from_iter(read.lock().clone()).len() == 3 * keys.len()).await;
    assert_eq!(read.lock().len(), 3 * keys.len());
}

/// k3s-io/helm-controller#323: Secrets could be listed in each namespace, and not in all.
#[tokio::test]
async fn where_the_whole_cluster_is_forbidden_each_namespace_has_a_watch() {
    let world = World::new().await;
    let keys = crowd(&world, 75, 25).await;
    let paths = Journal::default();
    let client = tower::ServiceBuilder::new().service_fn({
        let (server, paths) = (world.server.client(), paths.clone());
        move |request: http::Request<kube::client::Body>| {
            let server = server.clone();
            paths.note(request.uri().path());
            async move {
                match request.uri().path() {
                    "/api/v1/secrets" => {
                        Ok(http::Response::builder().status(403).body(kube::client::Body::empty()).unwrap())
                    }
                    _ => server.send(request).await,
                }
            }
        }
    });
    let seen = Seen::by(of(&Cluster::from_client(kube::Client::new(client, "default"))));
    seen.comes_to(&keys, "1").await;
    // The first 16 names keep their own watches, since no later name is in their namespaces.
    until(async || (25..=16 + 20).contains(&watches(&world))).await;
    assert!(paths.count("/api/v1/secrets") > 0);
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
}

/// cert-manager/cert-manager#4722: the list of all Secrets took over a minute.
#[tokio::test]
async fn a_list_that_does_not_end_holds_no_name_up_for_long() {
    let world = World::new().await;
    let keys = crowd(&world, 2, 1).await;
    let own_watch = async || watches(&world) == 1;
    world.delete("n1").await;
    let seen = Seen::by(of(&world.cluster).max_fetch_watches(1));
    seen.comes_to(&keys[..1], "1").await;
    until(own_watch).await;
    world.server.inject(Fault::stall().resource("secrets").verbs([Verb::List, Verb::Watch])).unwrap();
    world.create("n1", "").await;
    seen.comes_to(&keys, "1").await;
}

#[tokio::test]
async fn names_are_polled_while_the_watch_is_forbidden_and_no_longer() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let seen = Seen::by(of(&world.cluster));
    seen.comes_to(&keys, "1").await;
    until(async || watches(&world) == 1).await;
    world.server.inject(Fault::status(403).resource("secrets").verbs([Verb::List, Verb::Watch])).unwrap();
    world.server.close_watches().unwrap();
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
    world.server.clear_faults();
    let is_overview = |it: &Request| it.verb() == Verb::Watch && !is_of_one_name(it);
    let tries = || world.requests_for("secrets").iter().filter(|it| is_overview(it)).count();
    let before = tries();
    until(async || tries() > before && watches(&world) == 1).await;
    set(&world, &keys, "3").await;
    seen.comes_to(&keys, "3").await;
}

#[tokio::test]
async fn a_reader_that_swallows_a_failed_read_is_woken_when_the_name_can_be_read() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let journal = Journal::of_reads(of(&world.cluster), async |map, ctx| {
        Ok(value(&*ctx.fetch::<Secret>(("default", map.name_any())).await?.unwrap()))
    });
    until(async || watches(&world) == 1 && (0..20).all(|n| journal.count(&format!("n{n}: 1")) > 0)).await;
    world.server.inject(Fault::status(500).resource("secrets").verbs([Verb::Get]).times(1)).unwrap();
    set(&world, &keys[..1], "2").await;
    assert!(journal.up_to("n0: 2").await.contains(&"n0: Server".to_owned()));
}

#[tokio::test]
async fn a_secret_that_is_replaced_is_freed_though_its_reader_no_longer_gets_as_far() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let (read, is_broken) = (Arc::new(Mutex::new(BTreeMap::new())), Arc::new(Mutex::new(false)));
    let state = (read.clone(), is_broken.clone());
    tokio::spawn(of(&world.cluster).run_with(state, async |map: Arc<ConfigMap>, ctx, (read, is_broken)| {
        anyhow::ensure!(!*is_broken.lock(), "broken");
        let secret = ctx.fetch::<Secret>(("default", map.name_any())).await?.unwrap();
        read.lock().insert(map.name_any(), Arc::downgrade(&secret));
        Ok(Action::done())
    }));
    let held = || read.lock().values().filter(|secret| secret.strong_count() > 0).count();
    until(async || watches(&world) == 1 && held() == 20).await;
    *is_broken.lock() = true;
    set(&world, &keys, "2").await;
    until(async || held() == 0).await;
}

#[tokio::test]
async fn a_write_does_not_wait_for_a_watch_that_has_been_forbidden() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 1).await;
    let seen = Seen::default();
    tokio::spawn(of(&world.cluster).run_with(seen.clone(), async |map: Arc<ConfigMap>, ctx, seen| {
        let now = value(&*ctx.fetch::<Secret>(("default", map.name_any())).await?.unwrap());
        seen.0.lock().insert(format!("default/{}", map.name_any()), now.clone());
        if now != "2" {
            return anyhow::Ok(Action::done());
        }
        let patch = Patch::Merge(json!({ "metadata": { "labels": { "v": "3" } } }));
        Api::<Secret>::default_namespaced(ctx.client())
            .patch(&map.name_any(), &Default::default(), &patch)
            .await?;
        // It keeps what it had read through the watch.
        anyhow::bail!("not yet")
    }));
    seen.comes_to(&keys, "1").await;
    until(async || watches(&world) == 1).await;
    world.server.inject(Fault::status(403).resource("secrets").verbs([Verb::List, Verb::Watch])).unwrap();
    world.server.close_watches().unwrap();
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "3").await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn it_needs_no_right_that_few_names_do_not() {
    for is_by_name in [false, true] {
        let world = World::real().await;
        let keys = crowd(&world, 20, 1).await;
        let names = Vec::from_iter(keys.iter().filter(|_| is_by_name).map(|key| &key["default/".len()..]));
        let rule = json!({ "apiGroups": [""], "resources": ["secrets"], "resourceNames": names, "verbs": ["list", "watch"] });
        let user = world.user_with(vec![rule]).await;
        let seen = Seen::by(Controller::new(&user.informer().namespace("default").labels("v").start()));
        seen.comes_to(&keys, "1").await;
        set(&world, &keys, "2").await;
        seen.comes_to(&keys, "2").await;
    }
}

#[tokio::test]
async fn with_an_informer_of_the_users_it_opens_no_watch() {
    let world = World::new().await;
    let keys = crowd(&world, 20, 2).await;
    let names = world.cluster.informer::<PartialObjectMeta<Secret>>().lazy().start();
    let seen = Seen::by(of(&world.cluster).fetch_with_metadata(&names));
    seen.comes_to(&keys, "1").await;
    set(&world, &keys, "2").await;
    seen.comes_to(&keys, "2").await;
    let gets = world.requests_for("secrets").iter().filter(|it| it.verb() == Verb::Get).count();
    assert_eq!((watches(&world), gets), (1, 40));
}

on_both_servers!(
    each_version_costs_one_read_and_no_other_objects_content_is_received,
    a_name_that_is_too_new_for_the_watch_is_not_taken_for_absent
);
