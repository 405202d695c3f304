//! Convergence, no lost delete and per-key order, with Pops in flight, several consumers and cancelled Pops.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fifo;
use crate::event::Delta;
use crate::fifo::{DeltaFifo, Deltas, Indexer};
use crate::key::Key;

const KEYS: u32 = 4;

/// A server whose objects are numbers that only grow, and that say which key they belong to.
#[derive(Default)]
struct Producer {
    objects: BTreeMap<Key, u32>,
    writes: u32,
    /// A change was missed, so the watch is broken until the next list.
    broken: bool,
}

fn key_of(object: u32) -> Key {
    (object % KEYS).to_string().into()
}

impl Producer {
    fn act(&mut self, fifo: &DeltaFifo<u32>, action: u8, which: u32) {
        self.writes += 1;
        let object = self.writes * KEYS + which;
        let key = key_of(object);
        self.broken |= action == 3 || action == 4;
        match action {
            0 | 1 | 3 => match self.objects.insert(key.clone(), object) {
                _ if self.broken => {}
                None => fifo.add(object),
                Some(_) => fifo.update(object),
            },
            2 | 4 if self.objects.remove(&key).is_some() && !self.broken => fifo.delete(object),
            5 | 6 => self.relist(fifo),
            7 => fifo.resync(),
            _ => {}
        }
    }

    fn relist(&mut self, fifo: &DeltaFifo<u32>) {
        fifo.replace(self.objects.values().copied());
        self.broken = false;
    }

    fn finish(&mut self, fifo: &DeltaFifo<u32>) {
        if self.broken {
            self.relist(fifo);
        }
        fifo.close();
    }
}

/// What the consumers together have been told.
#[derive(Default)]
struct Told {
    live: BTreeMap<Key, u32>,
    newest: BTreeMap<Key, u32>,
}

impl Told {
    fn hear(&mut self, deltas: &Deltas<u32>) {
        for delta in deltas {
            let (key, object) = (deltas.key().clone(), **delta.object());
            assert_eq!(key_of(object), key, "a delta under another key");
            assert!(self.newest.insert(key.clone(), object) <= Some(object), "{key} went back in time");
            match delta {
                Delta::Deleted(gone) => {
                    let known = self.live.remove(&key).expect("the delete of a key that was not known");
                    assert!(
                        !gone.is_tombstone() || known == object,
                        "a tombstone without the last known state"
                    );
                }
                Delta::Sync(_) => {
                    assert_eq!(self.live.get(&key), Some(&object), "a resync of a state that is over")
                }
                _ => drop(self.live.insert(key, object)),
            }
        }
    }

    fn check(&self, store: &Indexer<u32>, producer: &Producer) {
        assert_eq!(self.live, producer.objects, "what the consumers were told");
        let stored = |key: Key| (key.clone(), *store.get(&key).unwrap());
        assert_eq!(store.keys().into_iter().map(stored).collect::<BTreeMap<_, _>>(), producer.objects);
    }
}

#[derive(Default)]
enum Consumer {
    #[default]
    Idle,
    Popping(BoxFuture<'static, Option<Deltas<u32>>>),
    Holding(Deltas<u32>),
    Applied(#[expect(dead_code, reason = "held for its drop")] Deltas<u32>),
}

impl Consumer {
    fn step(self, fifo: &DeltaFifo<u32>, store: &Indexer<u32>, told: &mut Told) -> Self {
        match self {
            Self::Idle => {
                let fifo = fifo.clone();
                Self::Popping(Box::pin(async move { fifo.pop().await }))
            }
            Self::Popping(mut pop) => match (&mut pop).now_or_never() {
                None => Self::Popping(pop),
                Some(None) => Self::Idle,
                Some(Some(deltas)) => {
                    told.hear(&deltas);
                    Self::Holding(deltas)
                }
            },
            Self::Holding(deltas) => {
                store.apply(&deltas);
                Self::Applied(deltas)
            }
            Self::Applied(_) => Self::Idle,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_interleaving_keeps_the_promises(steps in prop::collection::vec((0..18u8, 0..KEYS), 0..120)) {
        let (fifo, store) = fifo(usize::MAX, key_of);
        let (mut producer, mut told) = (Producer::default(), Told::default());
        let mut consumers: [Consumer; KEYS as usize] = Default::default();
        for (action, which) in steps {
            let consumer = &mut consumers[which as usize];
            match action {
                0..8 => producer.act(&fifo, action, which),
                8 if matches!(consumer, Consumer::Popping(_)) => *consumer = Consumer::Idle,
                _ => *consumer = std::mem::take(consumer).step(&fifo, &store, &mut told),
            }
        }
        producer.finish(&fifo);
        for _ in 0..8 * KEYS {
            consumers = consumers.map(|consumer| consumer.step(&fifo, &store, &mut told));
        }
        prop_assert!(fifo.is_empty());
        told.check(&store, &producer);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn consumers_on_threads_keep_the_promises_while_their_pops_time_out() {
    for seed in 0..20 {
        let (fifo, store) = fifo(8, key_of);
        let told: Arc<Mutex<Told>> = Arc::default();
        let consumers = [true, true, false, false].map(|times_out| {
            let (fifo, store, told) = (fifo.clone(), store.clone(), told.clone());
            let timeout = if times_out { Duration::ZERO } else { Duration::MAX };
            tokio::spawn(async move {
                loop {
                    let Ok(popped) = tokio::time::timeout(timeout, fifo.pop()).await else { continue };
                    let Some(deltas) = popped else { return };
                    told.lock().unwrap().hear(&deltas);
                    tokio::task::yield_now().await;
                    store.apply(&deltas);
                }
            })
        });
        let (mut rng, mut producer) = (fastrand::Rng::with_seed(seed), Producer::default());
        for _ in 0..1000 {
            fifo.room().await;
            producer.act(&fifo, rng.u8(..8), rng.u32(..KEYS));
        }
        producer.finish(&fifo);
        futures::future::try_join_all(consumers).await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        told.lock().unwrap().check(&store, &producer);
    }
}
