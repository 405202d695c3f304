//! Readers that come late, read slowly and resync, and what each may be told.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::one_in;
use super::truth::{State, Truth};
use crate::event::Event;
use crate::key::Key;
use crate::store::{ChangeStream, Changes, MergeClock, Origin, Store, Subscriber};
use crate::table::{Change, Table};

/// `Synced`, which comes once: to a subscriber if the store has been synced since it came, and to a stream always.
pub(super) struct Marker {
    pub(super) due: bool,
    told: bool,
}

impl Marker {
    fn new(store: &Store<u32>) -> Self {
        Self { due: store.read(Table::is_synced), told: false }
    }

    fn tell(&mut self) {
        assert!(self.due && !self.told);
        self.told = true;
    }
}

/// Reads net changes.
pub(super) struct Listener {
    subscriber: Subscriber<u32>,
    known: BTreeMap<Key, u32>,
    pub(super) marker: Marker,
}

impl Listener {
    pub(super) fn new(store: &Arc<Store<u32>>) -> Self {
        Self { subscriber: store.subscribe(), known: BTreeMap::new(), marker: Marker::new(store) }
    }

    pub(super) fn step(&mut self, truth: &Truth) {
        if one_in(5) { self.subscriber.changes().resync() } else { self.read(truth, fastrand::usize(..6)) }
    }

    pub(super) fn read(&mut self, truth: &Truth, polls: usize) {
        for _ in 0..polls {
            let Poll::Ready((event, _)) = self.subscriber.poll(&mut Context::from_waker(Waker::noop()))
            else {
                assert!(self.known.iter().map(|(key, object)| (key, *object)).eq(truth.objects()));
                assert_eq!((self.marker.told, self.subscriber.changes().backlog()), (self.marker.due, 0));
                return;
            };
            event.into_iter().for_each(|event| self.hear(truth, event));
        }
    }

    fn hear(&mut self, truth: &Truth, event: Event<u32>) {
        let Some(object) = event.object().map(|object| **object) else { return self.marker.tell() };
        let (key, uid) = &truth.numbers[object as usize];
        let known = self.known.remove(key);
        assert!(
            known.is_none_or(|known| truth.numbers[known as usize].1 == *uid),
            "another object: {event:?}"
        );
        match event {
            Event::Deleted(gone) => return assert!(known.is_some() && gone.key() == key),
            Event::Updated { old, resync, .. } => assert_eq!((Some(*old), resync), (known, *old == object)),
            _ => assert_eq!(known, None),
        }
        assert_eq!(truth.entries[key].state.object(), Some(object), "merging leaves the newest state");
        self.known.insert(key.clone(), object);
    }
}

/// Reads every change.
pub(super) struct Follower {
    stream: ChangeStream<u32>,
    clock: MergeClock,
    /// What it knows of each key, and the states that it has yet to be told.
    keys: BTreeMap<Key, (State, VecDeque<State>)>,
    marker: Marker,
    has_resynced: bool,
}

impl Follower {
    pub(super) fn new(store: &Arc<Store<u32>>, truth: &Truth) -> Self {
        let (clock, marker) = (MergeClock::default(), Marker { due: true, told: false });
        let stream = store.changes(&clock);
        let mut follower = Self { stream, clock, keys: BTreeMap::new(), marker, has_resynced: false };
        let states = truth.entries.iter().map(|(key, version)| (key.clone(), version.state));
        follower.expect(&Vec::from_iter(states));
        follower
    }

    pub(super) fn expect(&mut self, news: &[(Key, State)]) {
        for (key, state) in news {
            self.keys.entry(key.clone()).or_insert((State::Missing, VecDeque::new())).1.push_back(*state);
        }
    }

    pub(super) fn step(&mut self, truth: &Truth) {
        if one_in(5) {
            self.has_resynced = true;
            self.stream.resync();
        } else {
            self.read(truth, fastrand::usize(..6));
        }
    }

    pub(super) fn read(&mut self, truth: &Truth, polls: usize) {
        for _ in 0..polls {
            match self.stream.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Changes::Of(changes, origin)) => {
                    changes.into_iter().for_each(|change| self.hear(change, origin));
                }
                Poll::Ready(Changes::Synced) => self.marker.tell(),
                Poll::Ready(Changes::Busy) => {}
                Poll::Pending => return self.check_caught_up(truth),
            }
        }
    }

    fn hear(&mut self, Change { key, old, new, .. }: Change<u32>, origin: Origin) {
        let (known, expected) = self.keys.get_mut(&key).expect("a key that has existed");
        let new = State::of(&key, new.as_ref());
        // A resync that a change has overtaken comes as an add.
        if origin == Origin::Resync || (old.is_none() && *known != State::Missing) {
            return assert_eq!((new, self.has_resynced), (*known, true), "{key}");
        }
        // By object, because a list's change begins from before anything that was set aside during the list.
        assert_eq!(State::of(&key, old.as_ref()).object(), known.object(), "{key}");
        if self.clock.has_merged_since(0) {
            expected.drain(..expected.iter().take_while(|state| **state != new).count());
        }
        assert_eq!(expected.pop_front(), Some(new), "{key}");
        *known = new;
    }

    fn check_caught_up(&mut self, truth: &Truth) {
        for (key, (known, expected)) in &mut self.keys {
            assert_eq!(
                *known,
                truth.entries.get(key).map_or(State::Missing, |version| version.state),
                "{key}"
            );
            assert!(expected.is_empty() || self.clock.has_merged_since(0), "{key} was spared {expected:?}");
            expected.clear();
        }
        assert_eq!((self.marker.told, self.stream.backlog()), (self.marker.due, 0));
        assert!(!self.clock.has_merged_since(self.clock.now()), "merging has ended");
    }
}
