//! A reader of every change that falls too far behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::support::{delete, list, put, synced};
use crate::store::{ChangeStream, Changes, MergeClock, Store, Writer};
use crate::table::Change;

const LIMIT: u32 = 4096;

/// A stream that has read all there is.
fn following() -> (Arc<Store<u32>>, Writer<u32>, ChangeStream<u32>, MergeClock) {
    let ((store, writer, _), clock) = (synced(), MergeClock::default());
    let stream = store.changes(&clock);
    assert_eq!(read(&stream, usize::MAX).len(), 1);
    (store, writer, stream, clock)
}

fn read(stream: &ChangeStream<u32>, polls: usize) -> Vec<Change<u32>> {
    let mut all = Vec::new();
    for _ in 0..polls {
        match stream.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Changes::Of(changes, _)) => all.extend(changes),
            Poll::Ready(Changes::Synced | Changes::Busy) => {}
            Poll::Pending => break,
        }
    }
    all
}

fn new_state(change: &Change<u32>) -> Option<u32> {
    Some(*change.new.as_ref()?.object(&change.key)?)
}

#[test]
fn up_to_the_limit_nothing_is_merged() {
    let (_, mut writer, stream, clock) = following();
    let (then, states) = (clock.now(), 2..=LIMIT + 2);
    states.clone().for_each(|object| put(&mut writer, "a", "uid", object));
    assert!(read(&stream, usize::MAX).iter().filter_map(new_state).eq(states));
    assert!(!clock.has_merged_since(then));
}

#[test]
fn a_stuck_reader_stays_bounded_and_merging_ends_when_it_catches_up() {
    type Churn = fn(&mut Writer<u32>, u32);
    let churns: [Churn; 4] = [
        |writer, n| put(writer, "a", "uid", n),
        |writer, n| put(writer, "a", &n.to_string(), n),
        |writer, n| list(writer, [("a", n)]),
        |writer, n| {
            put(writer, &n.to_string(), "uid", n);
            delete(writer, &n.to_string(), "uid", n);
        },
    ];
    for churn in churns {
        let (store, mut writer, stream, clock) = following();
        (2..4 * LIMIT).for_each(|n| churn(&mut writer, n));
        assert!(clock.has_merged_since(clock.now()));
        let changes = read(&stream, usize::MAX);
        assert!(changes.len() < 2 * LIMIT as usize + 10, "{}", changes.len());
        let last = changes.iter().rfind(|change| change.key == "a").map_or(Some(1), new_state);
        assert_eq!(store.snapshot().list(), [last.unwrap().into()]);
        assert!(!clock.has_merged_since(clock.now()));
    }
}

#[test]
fn whoever_could_read_a_state_that_is_lost_learns_so_at_once() {
    let (_, mut writer, stream, clock) = following();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut told, mut promised) = (BTreeSet::new(), Vec::new());
    let mut current = [None; 16];
    for object in 2..80_000 {
        let key = random.usize(..current.len());
        // The narrowest windows around a read: just after the state's write, and just before the next.
        promised.extend(current[key].filter(|_| !clock.has_merged_since(clock.now())));
        put(&mut writer, &key.to_string(), &(object / 100).to_string(), object);
        current[key] = Some(object);
        promised.extend(current[key].filter(|_| !clock.has_merged_since(clock.now())));
        if random.u32(..3000) == 0 {
            told.extend(read(&stream, random.usize(..12)).iter().filter_map(new_state));
        }
    }
    told.extend(read(&stream, usize::MAX).iter().filter_map(new_state));
    assert_eq!(promised.iter().find(|object| !told.contains(object)), None);
    assert!(
        clock.now() >= 6 && told.len() < 70_000,
        "merging came and went: {}, {}",
        clock.now(),
        told.len()
    );
}

#[test]
fn a_reader_never_begins_merging_since_a_write_may_be_half_done() {
    let (_, mut writer, stream, clock) = following();
    let keys = || (0..LIMIT + 100).map(|n| n.to_string());
    list(&mut writer, keys().map(|key| (key, 2)));
    list(&mut writer, keys().map(|key| (key, 3)));
    let then = clock.now();
    assert_eq!(read(&stream, usize::MAX).len(), 2 * keys().len() + 1);
    assert_eq!(clock.now(), then);
}

#[test]
fn a_resync_is_not_merged_away() {
    let (_, mut writer, stream, clock) = following();
    (2..2 * LIMIT).for_each(|object| put(&mut writer, "busy", "uid", object));
    stream.resync();
    put(&mut writer, "a", "uid", 2 * LIMIT);
    assert!(clock.has_merged_since(clock.now()));
    let changes = read(&stream, usize::MAX);
    let of_a = changes.iter().filter(|change| change.key == "a");
    let told: Vec<_> = of_a.map(|change| (change.old.is_some(), new_state(change))).collect();
    assert_eq!(told, [(false, Some(1)), (true, Some(2 * LIMIT))]);
}

#[test]
fn a_resync_is_skipped_while_the_last_one_is_being_read() {
    let (_, mut writer, stream, _) = following();
    put(&mut writer, "b", "uid", 2);
    assert_eq!(read(&stream, usize::MAX).len(), 1);
    let keys = |polls| Vec::from_iter(read(&stream, polls).iter().map(|change| change.key.to_string()));
    stream.resync();
    assert_eq!(keys(1), ["a"]);
    stream.resync();
    assert_eq!(keys(usize::MAX), ["b"]);
    stream.resync();
    assert_eq!(keys(usize::MAX), ["a", "b"]);

    // Also while changes are ahead of it, and no longer once a change has taken its place.
    put(&mut writer, "b", "uid", 3);
    put(&mut writer, "c", "uid", 4);
    stream.resync();
    assert_eq!(keys(1), ["b"]);
    stream.resync();
    put(&mut writer, "a", "uid", 5);
    assert_eq!(keys(usize::MAX), ["c", "a", "a"]);
    stream.resync();
    assert_eq!(keys(usize::MAX), ["a", "b", "c"]);
}
