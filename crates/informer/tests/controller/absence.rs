//! A cache that merely lags is no proof that an object is gone.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::client::Body;
use kube::config::AuthInfo;
use kube::{Api, Client, Config, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Informer};
use kube_informer_testkit::{Fault, Proxy, Verb};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use crate::support::{Journal, World, object, triggers, until};

on_both_servers!(
    a_key_that_is_woken_before_its_object_is_cached_waits_for_it_and_takes_up_no_worker,
    a_key_that_never_existed_is_confirmed_by_one_list_within_the_selectors,
    a_delete_that_was_seen_costs_no_request_and_nor_does_its_retry,
    a_name_stays_text_in_the_selector,
);

/// A cluster whose watches alone go through a proxy, and whose other requests are noted.
struct Tapped {
    cluster: Cluster,
    watches: Proxy,
    uris: Arc<Mutex<Vec<http::Uri>>>,
}

impl Tapped {
    async fn new(world: &World) -> Self {
        Self::as_user(world, world.server.config().auth_info).await
    }

    async fn as_user(world: &World, user: AuthInfo) -> Self {
        let (watches, uris) = (world.server.proxy().await.unwrap(), Arc::new(Mutex::new(Vec::new())));
        let [proxied, direct] = [watches.config(), world.server.config()].map(|mut config: Config| {
            config.auth_info = user.clone();
            Cluster::from_config(config).unwrap().client()
        });
        let noted = uris.clone();
        let route = tower::service_fn(move |request: http::Request<Body>| {
            let is_watch = parameter(request.uri(), "watch").is_some();
            noted.lock().extend((!is_watch).then(|| request.uri().clone()));
            let client = if is_watch { proxied.clone() } else { direct.clone() };
            async move { client.send(request).await }
        });
        Self { cluster: Cluster::from_client(Client::new(route, "default")), watches, uris }
    }

    async fn maps(&self) -> Informer<ConfigMap> {
        let maps = self.cluster.informer().namespace("default").start();
        until(async || maps.status().is_live()).await;
        maps
    }

    fn requests_about(&self, name: &str) -> Vec<http::Uri> {
        self.uris.lock().iter().filter(|uri| uri.to_string().contains(name)).cloned().collect()
    }
}

fn parameter(uri: &http::Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

async fn a_key_that_is_woken_before_its_object_is_cached_waits_for_it_and_takes_up_no_worker(world: World) {
    world.create("cached", "1").await;
    let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
    let controller = Controller::new(&tapped.maps().await)
        .watches(&world.informers().1, |secret| [format!("default/{}", secret.name_any())])
        .triggers(keys);
    let journal = Journal::of(controller);
    journal.expect(&["cached=1"]).await;

    tapped.watches.stall();
    world.create("mapped", "1").await;
    world.create("triggered", "1").await;
    world.child("mapped", json!([])).await;
    wake("default/triggered");
    journal.expect_silence().await;
    let lists = || ["mapped", "triggered"].map(|name| tapped.requests_about(name).len());
    until(async || !lists().contains(&0)).await;
    wake("default/cached");
    journal.expect(&["cached=1"]).await;
    journal.expect_silence().await;
    assert_eq!(lists(), [1, 1]);

    tapped.watches.heal().await.unwrap();
    world.create("last", "1").await;
    let mut entries = journal.up_to("last=1").await;
    for awaited in ["mapped=1", "triggered=1"] {
        if !entries.iter().any(|entry| entry == awaited) {
            entries.extend(journal.up_to(awaited).await);
        }
    }
    assert!(entries.iter().all(|entry| entry.ends_with("=1")), "{entries:?}");
}

async fn a_key_that_never_existed_is_confirmed_by_one_list_within_the_selectors(world: World) {
    world.create("unselected", "theirs").await;
    let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
    let maps = tapped.cluster.informer::<ConfigMap>().labels("v=ours").fields("metadata.name!=other").start();
    let journal = Journal::of(Controller::new(&maps).triggers(keys));
    for name in ["never-made", "unselected"] {
        wake(&format!("default/{name}"));
        journal.expect(&[&format!("{name} gone")]).await;
        let requests = tapped.requests_about(name);
        let [list] = &requests[..] else { panic!("not one request, but {requests:?}") };
        assert_eq!(list.path(), "/api/v1/namespaces/default/configmaps");
        assert_eq!(parameter(list, "labelSelector").unwrap(), "v=ours");
        let fields = parameter(list, "fieldSelector").unwrap();
        let mut fields: Vec<&str> = fields.split(',').collect();
        fields.sort_unstable();
        assert_eq!(fields, ["metadata.name!=other", &format!("metadata.name={name}")]);
        // With one, the server may answer from a cache that lags too.
        assert_eq!(parameter(list, "resourceVersion").unwrap_or_default(), "");
    }
}

async fn a_delete_that_was_seen_costs_no_request_and_nor_does_its_retry(world: World) {
    world.create("deleted", "ours").await;
    world.create("relabelled", "ours").await;
    let (tapped, journal) = (Tapped::new(&world).await, Journal::default());
    let maps = tapped.cluster.informer::<ConfigMap>().labels("v=ours").start();
    let (notes, fail) = (journal.clone(), Arc::new(AtomicBool::new(true)));
    tokio::spawn(Controller::new(&maps).workers(1).run(async move |key, ctx| {
        let gone = ctx.object().is_none();
        notes.note(format!("{}{}", key.name(), if gone { " gone" } else { "" }));
        if gone && fail.fetch_not(SeqCst) { Err("not yet".into()) } else { Ok(Action::done()) }
    }));
    journal.expect(&["deleted", "relabelled"]).await;
    world.delete("deleted").await;
    journal.expect(&["deleted gone"; 2]).await;
    world.set("relabelled", "theirs").await;
    journal.expect(&["relabelled gone"; 2]).await;
    assert_eq!(["deleted", "relabelled"].map(|name| tapped.requests_about(name).len()), [0, 0]);
}

/// RBAC's names may hold the characters that a field selector gives a meaning.
async fn a_name_stays_text_in_the_selector(world: World) {
    let create = async |name: &str| {
        let role: ClusterRole = object(json!({ "name": name, "labels": { "v": "1" } }));
        match world.server.is_real() {
            true => drop(Api::all(world.server.client()).create(&Default::default(), &role).await.unwrap()),
            false => world.server.load(&role).unwrap(),
        }
    };
    create("plain").await;
    let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
    let roles = tapped.cluster.informer::<ClusterRole>().labels("v").start();
    let journal = Journal::of(Controller::new(&roles).triggers(keys));
    journal.expect(&["plain=1"]).await;
    until(async || roles.status().is_live()).await;

    tapped.watches.stall();
    create(r"odd,a=b\c").await;
    wake(r"odd,a=b\c");
    journal.expect_silence().await;
    until(async || !tapped.requests_about("odd").is_empty()).await;
    let fields = parameter(&tapped.requests_about("odd")[0], "fieldSelector").unwrap();
    assert_eq!(fields, r"metadata.name=odd\,a\=b\\c");
    // Read as two terms, this would find `plain`.
    wake("plain,metadata.name=plain");
    journal.expect(&["plain,metadata.name=plain gone"]).await;
    tapped.watches.heal().await.unwrap();
    journal.expect(&[r"odd,a=b\c=1"]).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn the_rights_to_list_and_watch_are_enough_to_confirm() {
    let world = World::real().await;
    world.user_with(Vec::new()).await;

    let (tapped, (wake, keys)) = (Tapped::as_user(&world, world.server.nobody().unwrap()).await, triggers());
    let journal = Journal::of(Controller::new(&tapped.maps().await).triggers(keys));
    tapped.watches.stall();
    world.create("lagging", "1").await;
    wake("default/lagging");
    wake("default/never-made");
    journal.expect(&["never-made gone"]).await;
    tapped.watches.heal().await.unwrap();
    journal.expect(&["lagging=1"]).await;
}

#[tokio::test]
async fn while_the_list_fails_the_key_is_retried_and_never_looks_deleted() {
    for code in [403, 404, 500] {
        let world = World::new().await;
        let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
        let journal = Journal::of(Controller::new(&tapped.maps().await).triggers(keys));
        world.server.inject(Fault::status(code).resource("configmaps").verbs([Verb::List])).unwrap();
        wake("default/never-made");
        journal.expect_silence().await;
        until(async || tapped.requests_about("never-made").len() >= 3).await;
        world.server.clear_faults();
        journal.expect(&["never-made gone"]).await;
    }
}

#[tokio::test]
async fn a_delete_that_has_been_reconciled_says_nothing_of_a_successor() {
    let world = World::new().await;
    world.create("a", "first").await;
    let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
    let journal = Journal::of(Controller::new(&tapped.maps().await).triggers(keys));
    journal.expect(&["a=first"]).await;
    world.delete("a").await;
    journal.expect(&["a gone"]).await;

    tapped.watches.stall();
    world.create("a", "second").await;
    wake("default/a");
    journal.expect_silence().await;
    tapped.watches.heal().await.unwrap();
    journal.expect(&["a=second"]).await;
}

#[tokio::test]
async fn a_key_that_waits_for_an_object_which_the_cache_never_sees_is_reconciled_as_gone() {
    let world = World::new().await;
    let (tapped, (wake, keys)) = (Tapped::new(&world).await, triggers());
    let maps = tapped.maps().await;
    let journal = Journal::of(Controller::new(&maps).triggers(keys));
    tapped.watches.stall();
    world.create("brief", "1").await;
    wake("default/brief");
    journal.expect_silence().await;
    until(async || !tapped.requests_about("brief").is_empty()).await;

    tapped.watches.refuse().await.unwrap();
    world.delete("brief").await;
    world.server.compact().await.unwrap();
    tapped.watches.heal().await.unwrap();
    journal.expect(&["brief gone"]).await;
}

#[tokio::test]
async fn a_delete_is_not_repeated_on_trust_while_the_watch_is_down() {
    let (world, journal, (open, gate)) = (World::new().await, Journal::default(), watch::channel(false));
    world.create("a", "first").await;
    let tapped = Tapped::new(&world).await;
    let (maps, notes) = (tapped.maps().await, journal.clone());
    tokio::spawn(Controller::new(&maps).run(async move |_, ctx| {
        notes.note(ctx.object().map_or("gone".to_owned(), |map| map.labels()["v"].clone()));
        if ctx.object().is_none() {
            gate.clone().wait_for(|open| *open).await?;
            return Err("not yet".into());
        }
        Ok(Action::done())
    }));
    journal.expect(&["first"]).await;
    world.delete("a").await;
    journal.expect(&["gone"]).await;

    tapped.watches.refuse().await.unwrap();
    until(async || !maps.status().is_live()).await;
    world.create("a", "second").await;
    open.send(true).unwrap();
    journal.expect_silence().await;
    tapped.watches.heal().await.unwrap();
    journal.expect(&["second"]).await;
}

#[tokio::test]
async fn a_delete_that_has_waited_for_a_worker_is_no_proof_once_the_watch_is_down() {
    let (world, journal, (open, gate)) = (World::new().await, Journal::default(), watch::channel(false));
    world.create("a", "first").await;
    world.create("blocker", "blocker").await;
    let tapped = Tapped::new(&world).await;
    let (maps, notes) = (tapped.maps().await, journal.clone());
    tokio::spawn(Controller::new(&maps).workers(1).run(async move |key, ctx| {
        notes.note(ctx.object().map_or("gone".to_owned(), |map| map.labels()["v"].clone()));
        if key.name() == "blocker" {
            gate.clone().wait_for(|open| *open).await?;
        }
        Ok(Action::done())
    }));
    journal.expect(&["first", "blocker"]).await;
    world.delete("a").await;
    until(async || maps.get("default/a").is_none()).await;

    tapped.watches.refuse().await.unwrap();
    until(async || !maps.status().is_live()).await;
    world.create("a", "second").await;
    open.send(true).unwrap();
    journal.expect_silence().await;
    tapped.watches.heal().await.unwrap();
    journal.expect(&["second"]).await;
}
