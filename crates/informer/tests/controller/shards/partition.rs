//! Four shards have every object once, and download little else.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, Resource};
use kube_informer::{Cluster, Event, Informer, Keyed, Status};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{let_the_server_cut, quarters};
use crate::support::{World, until};

on_both_servers!(four_shards_stay_disjoint_and_whole, a_shard_downloads_its_share_where_the_server_cuts);

/// FNV-1a spreads the beginning of a short text better than its end.
const NAMESPACES: [&str; 8] = ["ads", "billing", "ci", "data", "edge", "fleet", "games", "health"];

fn kinds() -> [ApiResource; 2] {
    let widgets = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    [ApiResource::erase::<ConfigMap>(&()), widgets]
}

fn state(object: &impl Resource) -> String {
    let meta = object.meta();
    format!("{:?}", [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version])
}

type Books = Arc<Mutex<BTreeSet<String>>>;

/// Four informers, each with a subscriber that keeps its own books.
struct Quartet<K> {
    kind: ApiResource,
    shards: [(Informer<K>, Books); 4],
}

impl<K: Resource<DynamicType: Clone> + DeserializeOwned + Debug + Send + Sync + 'static> Quartet<K> {
    fn start(cluster: &Cluster, by_namespace: bool, kind: &ApiResource, of: K::DynamicType) -> Self {
        let mut streams = [true, false].into_iter().cycle();
        let start = |cluster: Cluster| {
            let informer = cluster.informer_with::<K>(of.clone()).labels("v").page_size(7);
            let informer = informer.streaming_list(streams.next().unwrap()).start();
            let (mut events, books) = (informer.subscribe(), Books::default());
            let kept = books.clone();
            tokio::spawn(async move {
                while let Some(event) = events.next().await {
                    let mut books = kept.lock();
                    match event {
                        Event::Added(new) => assert!(books.insert(state(&*new))),
                        Event::Updated { old, new, .. } => {
                            assert!(books.remove(&state(&*old)) && books.insert(state(&*new)));
                        }
                        Event::Deleted(gone) => {
                            let uid = gone.last_known().meta().uid.clone().unwrap();
                            assert_eq!(books.extract_if(.., |it| it.contains(&uid)).count(), 1);
                        }
                        _ => {}
                    }
                }
            });
            (informer, books)
        };
        Self { kind: kind.clone(), shards: quarters(cluster, by_namespace).map(start) }
    }

    async fn converges(&self, world: &World, is_cut: Option<bool>) {
        let all = Api::<DynamicObject>::all_with(world.server.client(), &self.kind);
        let all = all.list(&kube::api::ListParams::default().labels("v")).await.unwrap();
        let truth = BTreeSet::from_iter(all.iter().map(state));
        let statuses = || self.shards.iter().map(|(informer, _)| informer.status());
        until(async || {
            let stored = self.shards.iter().flat_map(|(informer, _)| informer.list()).map(|it| state(&*it));
            let told = self.shards.iter().flat_map(|(_, books)| books.lock().clone());
            let is_whole = |mut states: Vec<String>| {
                states.sort();
                states.iter().eq(&truth)
            };
            is_whole(stored.collect())
                && is_whole(told.collect())
                && statuses()
                    .all(|it: Status| it.is_live() && (is_cut.is_none() || it.server_cuts_shard() == is_cut))
        })
        .await;
        for (informer, _) in &self.shards {
            assert!(informer.len() < truth.len());
            let is_absent =
                |object: &DynamicObject| matches!(informer.lookup(object.key()).certain(), Ok(None));
            assert!(!all.iter().any(is_absent));
        }
    }

    fn relist(&self) {
        self.shards.iter().for_each(|(informer, _)| informer.relist());
    }
}

/// Adds, changes, deletes, and makes again under another uid.
async fn churn(world: &World, rng: &mut fastrand::Rng) {
    for kind in kinds() {
        for _ in 0..60 {
            let (namespace, name) = (rng.choice(NAMESPACES).unwrap(), format!("o{}", rng.u8(..4)));
            let api = Api::<DynamicObject>::namespaced_with(world.server.client(), namespace, &kind);
            let deed = rng.u8(..5);
            if deed < 3 {
                _ = api.delete(&name, &Default::default()).await;
            }
            let metadata = json!({ "name": name, "labels": { "v": rng.u32(..).to_string() } });
            let object = json!({ "apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata });
            if deed > 0 {
                api.patch(&name, &kube::api::PatchParams::apply("test"), &Patch::Apply(object))
                    .await
                    .unwrap();
            }
        }
    }
}

async fn four_shards_stay_disjoint_and_whole(world: World) {
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let definition = json!({ "metadata": { "name": "widgets.example.com" }, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": { "kind": "Widget", "plural": "widgets" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    } });
    let (can_cut, server, [maps, widgets]) = (let_the_server_cut(&world).await, &world.server, kinds());
    server.install_crd(&serde_json::from_value(definition).unwrap()).await.unwrap();
    for namespace in NAMESPACES {
        world.namespace(namespace).await;
    }
    let (proxy, mut rng) = (server.proxy().await.unwrap(), fastrand::Rng::with_seed(1));
    churn(&world, &mut rng).await;

    let cluster = Cluster::from_config(proxy.config()).unwrap();
    let built_in =
        [false, true].map(|by_namespace| Quartet::<ConfigMap>::start(&cluster, by_namespace, &maps, ()));
    let custom = [false, true].map(|by_namespace| {
        Quartet::<DynamicObject>::start(&cluster, by_namespace, &widgets, widgets.clone())
    });
    let converge = async |is_cut: Option<bool>| {
        for (built_in, custom) in built_in.iter().zip(&custom) {
            built_in.converges(&world, is_cut).await;
            custom.converges(&world, is_cut).await;
        }
    };
    let relist = || {
        built_in.iter().zip(&custom).for_each(|(built_in, custom)| _ = (built_in.relist(), custom.relist()))
    };
    converge(Some(can_cut)).await;
    churn(&world, &mut rng).await;
    converge(Some(can_cut)).await;

    for is_forgotten in [false, true] {
        proxy.refuse().await.unwrap();
        churn(&world, &mut rng).await;
        if is_forgotten {
            server.compact().await.unwrap();
        }
        proxy.heal().await.unwrap();
        converge(Some(can_cut)).await;
    }
    for cuts in [false, true].into_iter().filter(|_| can_cut) {
        server.set_server_side_sharding(cuts).await.unwrap();
        churn(&world, &mut rng).await;
        converge(None).await;
        relist();
        converge(Some(cuts)).await;
    }
}

async fn a_shard_downloads_its_share_where_the_server_cuts(world: World) {
    let can_cut = let_the_server_cut(&world).await;
    // So many that chance does not give one shard three tenths of them.
    let create = |number: u32| {
        let map = json!({ "metadata": { "name": format!("m{number}") }, "data": { "k": "x".repeat(1000) } });
        let (maps, map) = (&world.maps, serde_json::from_value(map).unwrap());
        async move { maps.create(&Default::default(), &map).await.map(drop) }
    };
    stream::iter(0..2000).map(create).buffer_unordered(16).try_collect::<()>().await.unwrap();
    let download = async |index: Option<usize>| {
        let proxy = world.server.proxy().await.unwrap();
        let cluster = Cluster::from_config(proxy.config()).unwrap();
        let cluster = index.map_or(cluster.clone(), |index| quarters(&cluster, false)[index].clone());
        let informer = cluster.informer::<ConfigMap>().gzip(false).start();
        informer.synced().await.map(|()| proxy.downloaded() as f64)
    };
    let bytes = try_join_all([None, Some(0), Some(1), Some(2), Some(3)].map(&download)).await.unwrap();
    let shares = Vec::from_iter(bytes[1..].iter().map(|shard| shard / bytes[0]));
    println!("shares of the bytes: {shares:.3?}");
    assert!(shares.iter().all(|share| if can_cut { *share <= 0.3 } else { *share > 0.9 }), "{shares:?}");
}
