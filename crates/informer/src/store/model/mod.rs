//! Seeded runs of a store against a plain map, with every task interrupted at every point that allows it.
//!
//! One thread plays all the parts. Where the store calls out, from an index function or a decode, the run acts as
//! another thread might. Packed objects and index values check that they are dropped under no lock. A failure names its seed.

mod indexes;
mod readers;
mod truth;
mod watch;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::readers::{Follower, Listener};
use self::truth::{NAMESPACES, Truth, unreadable};
use self::watch::Watch;
use super::Store;
use super::cleanup::Closed;
use crate::coop::set_time_slice;
use crate::key::AsKey;
use crate::panic::catch_panic;
use crate::table::{Body, Table};

thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

fn any_of<T>(items: &mut [T]) -> Option<&mut T> {
    fastrand::choice(items)
}

fn drop_any<T>(items: &mut Vec<T>) {
    drop(fastrand::choice(0..items.len()).map(|position| items.swap_remove(position)));
}

struct World {
    store: Arc<Store<u32>>,
    truth: Truth,
    /// With those whose namespace has been closed, and whose task has not ended yet.
    watches: Vec<Watch>,
    closed: Vec<Closed<u32>>,
    listeners: Vec<Listener>,
    followers: Vec<Follower>,
    snapshots: VecDeque<(Table<u32>, Truth)>,
}

impl World {
    fn new() -> Self {
        let (store, mut truth) = (Store::new(), Truth::default());
        let namespaces = if one_in(2) { vec![None] } else { vec![Some(NAMESPACES[0]), Some(NAMESPACES[1])] };
        let watches =
            namespaces.into_iter().map(|namespace| Watch::open(&store, &mut truth, namespace)).collect();
        let (listeners, followers) = (vec![Listener::new(&store)], vec![Follower::new(&store, &truth)]);
        Self { store, truth, watches, closed: Vec::new(), listeners, followers, snapshots: VecDeque::new() }
    }

    fn step(&mut self) {
        let Self { store, truth, watches, listeners, followers, .. } = self;
        match fastrand::u32(..40) {
            0 => self.open_or_close(),
            1 => drop_any(&mut self.closed),
            2 if listeners.len() < 3 => listeners.push(Listener::new(store)),
            2 => drop_any(listeners),
            3 if followers.len() < 3 => followers.push(Follower::new(store, truth)),
            3 => drop_any(followers),
            4..=6 => any_of(listeners).into_iter().for_each(|listener| listener.step(truth)),
            7..=9 => any_of(followers).into_iter().for_each(|follower| follower.step(truth)),
            10..=12 => self.set_aside(),
            13 => {
                self.snapshots.truncate(1);
                self.snapshots.push_front((store.snapshot(), truth.now()));
            }
            // Few runs can afford to make a follower merge.
            14 if one_in(400) => any_of(watches).into_iter().for_each(|watch| watch.flood(truth)),
            15 => {
                if let Some((snapshot, then)) = fastrand::choice(&self.snapshots) {
                    then.check(snapshot);
                    indexes::check_snapshot(snapshot, then);
                }
            }
            _ => any_of(watches).into_iter().for_each(|watch| watch.step(truth)),
        }
        let (news, synced) = (std::mem::take(&mut self.truth.news), self.truth.is_synced());
        self.listeners.iter_mut().for_each(|listener| listener.marker.due |= synced);
        self.followers.iter_mut().for_each(|follower| follower.expect(&news));
        self.check();
    }

    fn check(&self) {
        let snapshot = self.store.snapshot();
        self.truth.check(&snapshot);
        indexes::check(&snapshot, &self.truth);
    }

    fn open_or_close(&mut self) {
        let namespace = NAMESPACES[fastrand::usize(..NAMESPACES.len())];
        if self.truth.watches.contains_key(&None) {
            return;
        }
        self.watches.retain(|watch| watch.is_open || one_in(2));
        if self.truth.watches.contains_key(&Some(namespace)) {
            self.closed.push(self.store.close(namespace));
            self.watches.iter_mut().for_each(|watch| watch.is_open &= watch.namespace != Some(namespace));
            self.truth.close(namespace);
        } else {
            self.watches.push(Watch::open(&self.store, &mut self.truth, Some(namespace)));
        }
    }

    fn set_aside(&mut self) {
        let Some(key) = fastrand::choice(self.truth.entries.keys()).cloned() else { return };
        if let Some(Body::Packed(packed)) = self.store.read(|table| table.body(key.key_ref()).cloned()) {
            assert!(self.store.set_aside(&key, &*packed, unreadable(&key)));
            self.truth.set_aside(&key);
        }
    }

    /// Ends every task, and sees that nothing is left behind.
    fn finish(mut self) {
        self.watches.clear();
        self.closed.clear();
        assert_eq!(self.store.read(|table| table.unsettled), 0);
        self.check();
        self.listeners.iter_mut().for_each(|listener| listener.read(&self.truth, usize::MAX));
        self.followers.iter_mut().for_each(|follower| follower.read(&self.truth, usize::MAX));
        indexes::finish();
        assert!(self.store.read(|table| table.indexes.is_empty()));
        let store = Arc::downgrade(&self.store);
        drop(self);
        assert_eq!(store.strong_count(), 0);
    }
}

/// Takes some steps, unless the caller is inside one. So this does something while an index is being filled.
fn go_on(steps: u32) {
    WORLD.with(|world| {
        if let Ok(mut world) = world.try_borrow_mut() {
            world.iter_mut().for_each(|world| (0..steps).for_each(|_| world.step()));
        }
    });
}

fn run(seed: u64) {
    fastrand::seed(seed);
    let world = World::new();
    indexes::begin(&world.store);
    WORLD.set(Some(world));
    for _ in 0..8 {
        go_on(fastrand::u32(..20));
        indexes::add_or_drop();
    }
    WORLD.take().expect("set above").finish();
}

#[test]
fn a_store_its_indexes_and_its_readers_agree_with_a_plain_map_however_they_interleave() {
    set_time_slice(Duration::ZERO);
    for seed in 0..1000 {
        if let Err(message) = catch_panic(|| run(seed)) {
            panic!("seed {seed}: {message}");
        }
    }
}
