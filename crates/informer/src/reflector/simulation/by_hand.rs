//! Several consumers of a DeltaFIFO, which take their time between a Pop, its apply and its drop.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::server::{Server, Thing};
use super::shared::{check_index, check_same_objects};
use super::{Wiring, set_aside_in};
use crate::fifo::FifoSink;
use crate::health::Health;
use crate::key::Key;
use crate::reflector::{Reader, Sink};
use crate::scope::WatchOptions;
use crate::store::Store;
use crate::{Delta, DeltaFifo, Deltas, Index, Indexer};

pub(super) struct ByHand {
    fifo: DeltaFifo<Thing>,
    store: Indexer<Thing>,
    by_node: Index<Thing, u8>,
    health: Arc<Health>,
    /// What each consumer holds, and whether it has applied that yet.
    consumers: Vec<Option<(Deltas<Thing>, bool)>>,
    told: BTreeMap<String, Arc<Thing>>,
}

impl ByHand {
    fn step(&mut self, consumer: usize, server: &Server) -> bool {
        let held = match self.consumers[consumer].take() {
            None => {
                let Some(deltas) = self.fifo.try_pop() else { return false };
                let twice = self.consumers.iter().flatten().any(|(other, _)| other.key() == deltas.key());
                assert!(!twice, "promise 3: {} is with two consumers", deltas.key());
                deltas.iter().for_each(|delta| self.hear(deltas.key().as_str(), delta, server));
                Some((deltas, false))
            }
            Some((deltas, false)) => {
                self.store.apply(&deltas);
                Some((deltas, true))
            }
            Some((_, true)) => None,
        };
        self.consumers[consumer] = held;
        true
    }

    fn hear(&mut self, key: &str, delta: &Delta<Thing>, server: &Server) {
        let object = delta.object();
        assert_eq!(object.name(), key, "promise 3: a delta under another key");
        let known = self.told.remove(key);
        let serial = known.as_ref().map(|known| known.serial);
        match delta {
            Delta::Deleted(gone) => {
                assert!(known.is_some(), "promise 2: the delete of {key}, which was not known");
                assert!(
                    !gone.is_tombstone() || serial == Some(object.serial),
                    "promise 2: not the last known state"
                );
                assert!(
                    !server.surely_has(object.uid()),
                    "promise 8: {key} is announced as deleted, and exists"
                );
                return;
            }
            Delta::Sync(_) => {
                assert_eq!(serial, Some(object.serial), "promise 3: a resync went back in time")
            }
            Delta::Updated(_) if object.previous != 0 && !server.ever_overtaken => {
                assert_eq!(serial, Some(object.previous), "promise 3: an update of {key} was skipped");
            }
            _ => assert!(
                server.restores > 0 || serial <= Some(object.serial),
                "promise 3: {key} went back in time"
            ),
        }
        self.told.insert(key.to_owned(), object.clone());
    }
}

impl Wiring for ByHand {
    fn new(rng: &mut Rng) -> (Self, Box<dyn Sink>) {
        let store = Indexer::new();
        let fifo =
            DeltaFifo::builder().known_objects(&store).limit(rng.choice([2, 10, 1000]).unwrap()).build();
        let (reader, unreadable) = (Reader::of::<Thing>(&(), &WatchOptions::default()), Store::new());
        let decoding = reader.clone();
        let sink = FifoSink::new(
            &fifo,
            unreadable.open(None),
            None,
            reader,
            Box::new(move |object| decoding.decode(object)),
        );
        let by_node = store.index("node", |thing: &Thing| Some(thing.node));
        let consumers = (0..rng.usize(1..4)).map(|_| None).collect();
        (
            Self { fifo, store, by_node, health: Health::of(&unreadable), consumers, told: BTreeMap::new() },
            Box::new(sink),
        )
    }

    fn check(&mut self, _: &Server) {}

    fn consume(&mut self, rng: &mut Rng, server: &Server) {
        if rng.u8(..20) == 0 {
            self.fifo.resync();
        }
        self.step(rng.usize(..self.consumers.len()), server);
    }

    fn drain(&mut self, server: &Server) {
        while (0..self.consumers.len()).filter(|&consumer| self.step(consumer, server)).count() > 0 {}
    }

    fn set_aside(&self) -> Vec<Key> {
        set_aside_in(&self.health)
    }

    fn check_converged(&self, server: &Server) {
        assert!(self.fifo.has_synced());
        check_same_objects("the Indexer", self.store.list(), server);
        check_same_objects("the consumers", self.told.values().cloned().collect(), server);
        check_index(&self.store.list(), |node| self.by_node.get(&node));
    }
}
