//! A shared store with subscribers that come late, read slowly or not at all, and resync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;

use super::server::{BAD, NAMES, Server, Thing};
use super::{Wiring, set_aside_in};
use crate::health::Health;
use crate::index::Index;
use crate::informer::{Budget, Intake, Storage};
use crate::key::{AsKey, Key};
use crate::reflector::{Reader as ObjectReader, Sink};
use crate::scope::WatchOptions;
use crate::store::{Store, Subscriber};
use crate::table::Body;
use crate::{Event, Lazy, Lookup};

/// The type in which a store gives its things.
pub(super) trait Mode: std::fmt::Debug + Sized + Send + Sync + 'static {
    fn storage(rng: &mut Rng) -> Storage<Self>;
    fn thing(self: &Arc<Self>) -> Arc<Thing>;
    fn node(&self) -> u8;
}

impl Mode for Thing {
    fn storage(rng: &mut Rng) -> Storage<Self> {
        let mut storage = Storage::standard();
        // So small that an object's form changes with the number of the others, and with each read.
        let tight = Budget { small_store: rng.usize(..1500), recent: rng.usize(..3), keeps_hot: rng.bool() };
        storage.budget = (rng.u8(..4) == 0).then_some(tight);
        storage
    }

    fn thing(self: &Arc<Self>) -> Arc<Thing> {
        self.clone()
    }

    fn node(&self) -> u8 {
        self.node
    }
}

impl Mode for Lazy<Thing> {
    fn storage(_: &mut Rng) -> Storage<Self> {
        Storage::lazy()
    }

    fn thing(self: &Arc<Self>) -> Arc<Thing> {
        let (name, thing) = (self.name(), self.decode().expect("promise 8: what is not set aside decodes"));
        assert_eq!(name, thing.name());
        Arc::new(thing)
    }

    fn node(&self) -> u8 {
        self.decode().unwrap().node
    }
}

fn things<K: Mode>(objects: Vec<Arc<K>>) -> Vec<Arc<Thing>> {
    objects.iter().map(K::thing).collect()
}

struct Reader<K> {
    subscriber: Subscriber<K>,
    told: BTreeMap<String, Arc<Thing>>,
    synced: bool,
}

impl<K: Mode> Reader<K> {
    fn read(&mut self, server: &Server) -> bool {
        let Poll::Ready((event, _)) = self.subscriber.poll(&mut Context::from_waker(Waker::noop())) else {
            return false;
        };
        let Some(event) = event else { return true };
        match event {
            Event::Added(new) => {
                let new = new.thing();
                assert!(
                    self.told.insert(new.name().to_owned(), new).is_none(),
                    "promise 2: an add with no delete before"
                );
            }
            Event::Updated { old, new, resync, .. } => {
                let (old, new) = (old.thing(), new.thing());
                let known = self
                    .told
                    .insert(new.name().to_owned(), new.clone())
                    .expect("promise 3: an update with no add");
                assert_eq!(known.serial, old.serial, "promise 3: `old` is not what was last delivered");
                assert_eq!(old.uid(), new.uid(), "promise 4: a new uid as an update");
                assert!(resync || server.restores > 0 || old.serial <= new.serial, "promise 3: back in time");
            }
            Event::Deleted(gone) => {
                let known =
                    self.told.remove(gone.key().as_str()).expect("promise 6: the delete of an unknown key");
                assert_eq!(
                    known.uid(),
                    gone.last_known().thing().uid(),
                    "promise 2: the delete of another object"
                );
                assert!(
                    !server.surely_has(known.uid()),
                    "promise 8: {} is announced as deleted, and exists",
                    gone.key()
                );
            }
            _ => assert!(!std::mem::replace(&mut self.synced, true), "a second Synced"),
        }
        true
    }
}

pub(super) struct Shared<K> {
    store: Arc<Store<K>>,
    by_node: Option<Index<K, u8>>,
    readers: Vec<Reader<K>>,
    /// The serial of each version that a check has met, which spares it a decode at every step.
    seen: [Option<(Body<K>, u64)>; NAMES.len()],
}

impl<K: Mode> Shared<K> {
    fn subscribe(&mut self) {
        self.readers.push(Reader {
            subscriber: self.store.subscribe(),
            told: BTreeMap::new(),
            synced: false,
        });
    }
}

impl<K: Mode> Wiring for Shared<K> {
    fn new(rng: &mut Rng) -> (Self, Box<dyn Sink>) {
        let store = Store::new();
        let storage = K::storage(rng);
        let reader = ObjectReader::of::<Thing>(&(), &WatchOptions::default());
        let sink = Intake::new(
            &store,
            &Health::of(&store),
            reader,
            crate::informer::AppliedReader::of::<Thing>(&()),
            storage,
        )
        .sink(store.open(None));
        let mut shared = Self { store, by_node: None, readers: Vec::new(), seen: Default::default() };
        // The first reads only when all is over.
        shared.subscribe();
        shared.subscribe();
        (shared, sink)
    }

    fn check(&mut self, server: &Server) {
        let snapshot = self.store.snapshot();
        let digest = std::array::from_fn(|at| match snapshot.lookup(NAMES[at].key_ref()) {
            Lookup::Found(object) => {
                let body = snapshot.body(NAMES[at].key_ref()).unwrap();
                self.seen[at].take_if(|(seen, _)| !seen.reads_as(body));
                self.seen[at].get_or_insert_with(|| (body.clone(), object.thing().serial)).1
            }
            Lookup::Unreadable { .. } => BAD,
            Lookup::Absent if snapshot.is_synced() => 0,
            Lookup::NotSynced if !snapshot.is_synced() => 0,
            other => panic!("promise 8: {other:?} while synced is {}", snapshot.is_synced()),
        });
        assert!(
            server.overtaken || !server.resumes() || server.had.contains(&digest),
            "promise 5: the server never had {digest:?}"
        );
    }

    fn check_at_rest(&self) {
        let (objects, bad) = self.store.read(|table| (table.len(), table.set_aside().iter().len()));
        for (number, reader) in self.readers.iter().enumerate() {
            // First objects and a resync count apart until they are sorted in. The first reader has neither.
            let bound = objects + reader.told.len() + if number == 0 { 0 } else { 2 * (objects + bad) };
            assert!(reader.subscriber.changes().backlog() <= bound, "promise 6: the backlog's bound");
        }
    }

    fn consume(&mut self, rng: &mut Rng, server: &Server) {
        let reader = rng.usize(1..self.readers.len());
        match rng.u8(..40) {
            0 if self.readers.len() < 4 => self.subscribe(),
            1 => self.by_node = Some(self.store.index("node", |object: &K| Some(object.node()))),
            2 => self.readers[reader].subscriber.changes().resync(),
            _ => drop(self.readers[reader].read(server)),
        }
    }

    fn drain(&mut self, server: &Server) {
        self.readers.iter_mut().for_each(|reader| while reader.read(server) {});
    }

    fn set_aside(&self) -> Vec<Key> {
        set_aside_in(&Health::of(&self.store))
    }

    fn check_converged(&self, server: &Server) {
        let objects = things(self.store.snapshot().list());
        if let Some(by_node) = &self.by_node {
            check_index(&objects, |node| things(by_node.get(&node)));
        }
        check_same_objects("the store", objects, server);
        for reader in &self.readers {
            assert!(reader.synced, "no Synced");
            check_same_objects("a subscriber", reader.told.values().cloned().collect(), server);
        }
    }
}

/// A bad object may be missing, or be there as an earlier version of itself.
pub(super) fn check_same_objects(who: &str, objects: Vec<Arc<Thing>>, server: &Server) {
    for name in NAMES {
        let (held, real) = (objects.iter().find(|thing| thing.name() == name), server.now().get(name));
        let same = match (held, real) {
            (Some(held), Some(real)) => held.uid() == real.uid && (real.bad || held.serial == real.serial),
            (Some(_), None) => panic!("promise 2: {who} never heard that {name} was deleted"),
            (None, real) => real.is_none_or(|real| real.bad),
        };
        assert!(same, "promise 1: {who} has {held:?} for {name}");
    }
}

pub(super) fn check_index(objects: &[Arc<Thing>], indexed: impl Fn(u8) -> Vec<Arc<Thing>>) {
    let serials = |things: &mut dyn Iterator<Item = &Arc<Thing>>| {
        let mut serials: Vec<u64> = things.map(|thing| thing.serial).collect();
        serials.sort_unstable();
        serials
    };
    for node in 0..3 {
        let expected = serials(&mut objects.iter().filter(|thing| thing.node == node));
        assert_eq!(serials(&mut indexed(node).iter()), expected, "promise 1: the index for node {node}");
    }
}
