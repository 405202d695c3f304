//! The default form, from a server's bytes to what readers get.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::core::{Expression, Selector, SelectorExt};
use kube_informer_wire::{Encoding, EventType, Limits, Object};
use serde_json::json;

use super::decoded_set::PERIOD;
use super::{Arrival, Budget, Storage};
use crate::event::Event;
use crate::health::Health;
use crate::informer::{AppliedReader, Intake, Snapshot};
use crate::key::{AsKey, Key};
use crate::reflector::{Reader, Sink};
use crate::scope::{LabelQuery, WatchOptions};
use crate::store::Store;
use crate::table::Body;
use crate::task::Task;

struct World {
    store: Arc<Store<ConfigMap>>,
    sink: Box<dyn Sink>,
    encoding: Encoding,
    _upkeep: Task,
}

fn map(number: usize, version: usize, labels: &[(&str, String)]) -> ConfigMap {
    let metadata = json!({
        "name": format!("map-{number}"),
        "namespace": format!("n{}", number % 3),
        "uid": number.to_string(),
        "resourceVersion": version.to_string(),
        "labels": BTreeMap::from_iter(labels.iter().cloned().chain([("all", String::new())])),
    });
    serde_json::from_value(json!({"metadata": metadata, "data": {"text": format!("{version:>1000}")}}))
        .unwrap()
}

fn key_of(map: &ConfigMap) -> Key {
    Key::new(map.namespace().as_deref(), &map.name_any())
}

fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let length = bytes.as_ref().len();
    let length =
        if length < 128 { vec![length as u8] } else { vec![length as u8 | 128, (length >> 7) as u8] };
    [&[number << 3 | 2], &length[..], bytes.as_ref()].concat()
}

fn in_protobuf(map: &ConfigMap) -> Vec<u8> {
    let entries = |number, map: &BTreeMap<String, String>| -> Vec<u8> {
        map.iter()
            .flat_map(|(name, value)| field(number, [field(1, name), field(2, value)].concat()))
            .collect()
    };
    let texts =
        [(1, Some(map.name_any())), (3, map.namespace()), (5, map.uid()), (6, map.resource_version())];
    let metadata =
        [texts.map(|(number, text)| field(number, text.unwrap())).concat(), entries(11, map.labels())];
    let object = [field(1, metadata.concat()), entries(2, map.data.as_ref().unwrap())].concat();
    [b"k8s\0".to_vec(), field(1, [field(1, "v1"), field(2, "ConfigMap")].concat()), field(2, object)].concat()
}

impl World {
    fn new(budget: Option<Budget>, encoding: Encoding) -> Self {
        let (store, mut storage) = (Store::new(), Storage::standard());
        storage.budget = budget;
        let reader = Reader::of::<ConfigMap>(&(), &WatchOptions::default());
        let intake =
            Intake::new(&store, &Health::of(&store), reader, AppliedReader::of::<ConfigMap>(&()), storage);
        Self {
            sink: intake.sink(store.open(None)),
            store,
            encoding,
            _upkeep: Task::spawn(intake.form.upkeep()),
        }
    }

    async fn of(count: usize, budget: Option<Budget>) -> Self {
        let mut world = Self::new(budget, Encoding::Protobuf);
        let maps = Vec::from_iter((0..count).map(|n| map(n, 1, &[("tenth", (n / 10).to_string())])));
        world.list(&maps).await;
        world
    }

    /// `None` is as part of a list.
    fn send(&mut self, event: Option<EventType>, map: &ConfigMap) {
        let bytes =
            if self.encoding == Encoding::Json { serde_json::to_vec(map).unwrap() } else { in_protobuf(map) };
        let (object, key) = (Object::parse(self.encoding, &bytes, Limits::default()).unwrap(), key_of(map));
        assert!(match event {
            Some(event) => matches!(self.sink.apply(event, key.key_ref(), &object), Ok(false)),
            None => self.sink.stage(key.key_ref(), &object, false).is_ok(),
        });
    }

    async fn list(&mut self, maps: impl IntoIterator<Item = &ConfigMap>) {
        maps.into_iter().for_each(|map| self.send(None, map));
        self.sink.writer().prepare().await;
        assert!(self.sink.writer().commit("1"));
        self.sink.writer().settle().await;
    }

    fn snapshot(&self) -> Snapshot<ConfigMap> {
        Snapshot(self.store.snapshot(), None, Arc::downgrade(&self.store))
    }

    fn read_each(&self) -> Vec<Weak<ConfigMap>> {
        self.snapshot().iter().map(|map| Arc::downgrade(&map)).collect()
    }
}

fn living(objects: &[Weak<ConfigMap>]) -> usize {
    objects.iter().filter(|object| object.strong_count() > 0).count()
}

const MANY: usize = 3000;
/// The recent ones, and those that came while the store was small.
const FEW: usize = 64 + 250;

#[tokio::test(start_paused = true)]
async fn a_small_store_keeps_every_object_decoded() {
    let world = World::of(225, None).await;
    let objects = world.read_each();
    tokio::time::sleep(5 * PERIOD).await;
    assert_eq!(living(&objects), 225);
}

#[tokio::test(start_paused = true)]
async fn what_is_read_often_stays_decoded_until_it_goes_unread() {
    let world = World::of(MANY, None).await;
    assert!(living(&world.read_each()) <= FEW);
    tokio::time::sleep(PERIOD * 5 / 2).await;
    assert!(living(&world.read_each()) <= FEW, "a pass every few minutes is not often");
    world.read_each();
    let objects = world.read_each();
    for _ in 0..5 {
        tokio::time::sleep(PERIOD).await;
        assert_eq!(living(&objects), MANY);
        world.read_each();
    }
    tokio::time::sleep(2 * PERIOD).await;
    assert!(living(&objects) <= FEW);
}

#[tokio::test(start_paused = true)]
async fn a_list_of_all_keeps_all_unless_the_store_is_packed() {
    for (budget, kept) in [(None, MANY), (Some(Budget::of_only(7)), 7)] {
        let world = World::of(MANY, budget).await;
        world.read_each();
        let objects = Vec::from_iter(world.snapshot().list().iter().map(Arc::downgrade));
        assert_eq!(living(&objects), kept);
    }
}

#[tokio::test(start_paused = true)]
async fn subscribers_and_indexes_leave_little_decoded_however_many_they_are() {
    let (world, mut objects) = (World::of(MANY, None).await, Vec::new());
    for _ in 0..3 {
        let (_index, mut subscriber) = (world.store.index("uid", ConfigMap::uid), world.store.subscribe());
        objects.clear();
        while let Poll::Ready((event, _)) = subscriber.poll(&mut Context::from_waker(Waker::noop())) {
            objects.extend(event.as_ref().and_then(Event::object).map(Arc::downgrade));
        }
    }
    assert!(objects.len() == MANY && living(&objects) <= FEW, "{}", living(&objects));
}

#[tokio::test(start_paused = true)]
async fn a_hot_object_is_freed_with_its_delete() {
    let mut world = World::of(MANY, None).await;
    let maps = world.snapshot().list();
    maps.iter().for_each(|map| world.send(Some(EventType::Deleted), map));
    assert!(maps.iter().all(|map| Arc::strong_count(map) == 1));
}

/// ai-dynamo/grove#655
#[tokio::test(start_paused = true)]
async fn a_selector_looks_at_no_more_objects_than_its_rarest_term_has() {
    let world = World::of(MANY, None).await;
    let selector = Selector::from_iter([("all", ""), ("tenth", "7")]);
    let candidates =
        |namespace| world.store.snapshot().candidates(namespace, &LabelQuery::new(&selector).required).len();
    assert_eq!((candidates(None), world.snapshot().matching(&selector).len()), (MANY, 10));
    assert_eq!(
        (candidates(None), candidates(Some("n1")), world.snapshot().matching(&selector).len()),
        (10, 4, 10)
    );
}

fn any_selector(rng: &mut fastrand::Rng) -> Selector {
    let term = |_| {
        let (name, [one, other]) =
            (rng.choice(["a", "b"]).unwrap().to_owned(), [(); 2].map(|()| rng.u8(..3).to_string()));
        match rng.u8(..6) {
            0 => Expression::Equal(name, one),
            1 => Expression::NotEqual(name, one),
            2 => Expression::In(name, [one, other].into()),
            3 => Expression::NotIn(name, [one, other].into()),
            4 => Expression::Exists(name),
            _ => Expression::DoesNotExist(name),
        }
    };
    [(); 2].map(term).into_iter().take(rng.usize(..3)).collect()
}

type Truth = BTreeMap<Key, ConfigMap>;

fn by_key(maps: impl IntoIterator<Item = Arc<ConfigMap>>) -> Vec<(Key, ConfigMap)> {
    let mut maps = Vec::from_iter(maps.into_iter().map(|map| (key_of(&map), (*map).clone())));
    maps.sort_by_key(|(key, _)| key.clone());
    maps
}

fn those(truth: &Truth, is_wanted: impl Fn(&ConfigMap) -> bool) -> Vec<(Key, ConfigMap)> {
    truth.clone().into_iter().filter(|(_, map)| is_wanted(map)).collect()
}

#[tokio::test(start_paused = true)]
async fn readers_agree_with_a_plain_map_while_objects_keep_changing_form_in_both_encodings() {
    for seed in 0..60 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let budget =
            Budget { small_store: rng.usize(..9000), recent: rng.usize(..3), keeps_hot: seed % 5 != 0 };
        let mut world =
            World::new(Some(budget), if seed % 2 == 0 { Encoding::Protobuf } else { Encoding::Json });
        let (mut truth, mut told, mut subscriber) = (Truth::new(), Truth::new(), world.store.subscribe());
        let (mut earlier, mut index) = ((world.snapshot(), truth.clone()), None);
        world.list([]).await;
        for version in 2..200 {
            let mut labels = Vec::from(["a", "b"].map(|name| (name, rng.u8(..3).to_string())));
            labels.retain(|_| rng.bool());
            let (new, selector) = (map(rng.usize(..12), version, &labels), any_selector(rng));
            let key = key_of(&new);
            match rng.u8(..16) {
                0..=4 => {
                    world.send(Some(EventType::Modified), &new);
                    truth.insert(key, new);
                }
                5 => truth.remove(&key).iter().for_each(|old| world.send(Some(EventType::Deleted), old)),
                6 => {
                    truth.retain(|_, _| rng.u8(..5) > 0);
                    truth.insert(key, new);
                    world.list(truth.values()).await;
                }
                7 => tokio::time::sleep(PERIOD).await,
                8 => {
                    index =
                        index.is_none().then(|| world.store.index("a", |map| map.labels().get("a").cloned()))
                }
                9 => assert_eq!(by_key(world.snapshot().list()), those(&truth, |_| true), "seed {seed}"),
                10 | 11 => {
                    assert_eq!(world.store.get(key.key_ref()).as_deref(), truth.get(&key), "seed {seed}")
                }
                12 | 13 => {
                    let now = (world.snapshot(), truth.clone());
                    for (snapshot, truth) in [&earlier, &now] {
                        let expected = those(truth, |map| selector.matches(map.labels()));
                        assert_eq!(by_key(snapshot.matching(&selector)), expected, "seed {seed}: {selector}");
                    }
                    earlier = now;
                }
                14 => index.iter().for_each(|index| {
                    let expected = those(&truth, |map| map.labels().get("a").is_some_and(|it| it == "1"));
                    assert_eq!(by_key(index.get("1")), expected, "seed {seed}");
                }),
                _ => {
                    while let Poll::Ready((event, _)) =
                        subscriber.poll(&mut Context::from_waker(Waker::noop()))
                    {
                        match event {
                            Some(Event::Added(new)) => {
                                assert_eq!(told.insert(key_of(&new), (*new).clone()), None)
                            }
                            Some(Event::Updated { old, new, .. }) => {
                                assert_eq!(told.insert(key_of(&new), (*new).clone()).as_ref(), Some(&*old));
                            }
                            Some(Event::Deleted(gone)) => assert!(told.remove(gone.key()).is_some()),
                            _ => {}
                        }
                    }
                    assert_eq!(told, truth, "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn what_a_slim_struct_or_a_watch_of_versions_leaves_out_is_not_kept_as_bytes() {
    #[derive(serde::Deserialize, kube::Resource)]
    #[resource(inherit = ConfigMap)]
    struct Slim {
        metadata: kube::api::ObjectMeta,
    }
    fn body<K>(storage: Storage<K>, kind: [&str; 2]) -> Body<K>
    where
        K: kube::Resource<DynamicType = ()> + Send + Sync + 'static,
    {
        let metadata = json!({"name": "a", "uid": "1", "annotations": {"copy": "sesame".repeat(200_000)}});
        let json = json!({"apiVersion": kind[0], "kind": kind[1], "metadata": metadata}).to_string();
        let store = Store::new();
        let form = storage.form(Reader::of::<K>(&(), &WatchOptions::default()), &store, &Health::of(&store));
        let object = Object::parse(Encoding::Json, json.as_bytes(), Limits::default()).unwrap();
        form.take(&object, Arrival::Listed).ok().unwrap().0
    }
    assert!(matches!(body(Storage::<ConfigMap>::standard(), ["v1", "ConfigMap"]), Body::Packed(_)));
    assert!(matches!(body(Storage::<Slim>::standard(), ["v1", "ConfigMap"]), Body::Decoded(_)));
    let version = body(Storage::<ConfigMap>::heads(), ["meta.k8s.io/v1", "PartialObjectMetadata"]);
    let version = version.object(&"a".into()).unwrap();
    assert!(version.uid().is_some() && version.annotations().is_empty());
}
