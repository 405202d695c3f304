//! The DeltaFIFO's rules, one by one.

use futures::FutureExt;

use crate::{Delta, DeltaFifo, Deltas, Gone, Indexer};

/// The objects 0 to 9 are states of the key `a`, 10 to 19 of `b`, and so on.
fn fifo(limit: usize) -> (DeltaFifo<u32>, Indexer<u32>) {
    super::fifo(limit, |object| ["a", "b", "c", "d"][object as usize / 10].into())
}

fn pop(fifo: &DeltaFifo<u32>) -> Deltas<u32> {
    fifo.try_pop().unwrap()
}

#[test]
fn one_pop_has_all_of_a_keys_changes_even_those_made_during_its_last_pop() {
    let (fifo, _) = fifo(100);
    fifo.add(0);
    let first = pop(&fifo);
    (1..=4).for_each(|n| fifo.update(n));
    fifo.add(10);
    drop(first);
    assert_eq!(*pop(&fifo), [1, 2, 3, 4].map(|n| Delta::Updated(n.into())));
    assert_eq!(*pop(&fifo), [Delta::Added(10.into())]);
}

#[test]
fn a_key_in_flight_is_passed_over_and_keeps_its_place() {
    let (fifo, _) = fifo(100);
    fifo.add(0);
    let first = pop(&fifo);
    [1, 11, 21].into_iter().for_each(|object| fifo.update(object));
    assert_eq!(*pop(&fifo).key(), "b");
    drop(first);
    assert_eq!(*pop(&fifo).key(), "a");
}

#[test]
fn a_relist_gives_tombstones_for_what_is_known_queued_or_in_flight() {
    let (fifo, store) = fifo(100);
    store.insert("b", 10);
    fifo.add(0);
    let in_flight = pop(&fifo);
    fifo.add(20);
    fifo.replace([]);
    drop(in_flight);
    assert_eq!(*pop(&fifo), [Delta::Added(20.into()), Delta::Deleted(Gone::tombstone("c", 20))]);
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::tombstone("a", 0))]);
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::tombstone("b", 10))]);
}

#[test]
fn a_real_delete_takes_the_place_of_a_tombstone_and_of_nothing_else() {
    let (fifo, store) = fifo(100);
    store.insert("a", 1);
    fifo.replace([]);
    fifo.delete(2);
    fifo.delete(3);
    fifo.replace([]);
    fifo.delete(10);
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::observed("a", 2))]);
    assert!(fifo.is_empty());
}

#[test]
fn it_has_synced_when_the_last_initial_pop_is_dropped() {
    let (fifo, _) = fifo(100);
    let mut synced = Box::pin(fifo.synced());
    fifo.replace([0, 10]);
    fifo.add(20);
    let (a, b, c) = (pop(&fifo), pop(&fifo), pop(&fifo));
    assert_eq!([&a, &b, &c].map(Deltas::is_initial), [true, true, false]);
    drop((b, c));
    assert!(!fifo.has_synced() && (&mut synced).now_or_never().is_none());
    drop(a);
    assert!(fifo.has_synced() && synced.now_or_never().is_some());
}

#[test]
fn it_is_full_from_its_limit_until_half_is_popped() {
    let (fifo, _) = fifo(4);
    let full_after = [0, 10, 20, 30].map(|object| {
        fifo.add(object);
        fifo.is_full()
    });
    assert_eq!(full_after, [false, false, false, true]);
    let mut room = Box::pin(fifo.room());
    drop(pop(&fifo));
    assert!((&mut room).now_or_never().is_none());
    drop(pop(&fifo));
    assert!(room.now_or_never().is_some());
}

#[tokio::test]
async fn closing_ends_every_consumer_but_only_after_the_last_delta() {
    let (fifo, _) = fifo(100);
    fifo.add(0);
    let first = pop(&fifo);
    fifo.update(1);
    fifo.close();
    let consume =
        |fifo: DeltaFifo<u32>| tokio::spawn(async move { fifo.pop().await.map(|deltas| deltas.len()) });
    let consumers = [consume(fifo.clone()), consume(fifo.clone())];
    tokio::task::yield_now().await;
    assert!(!consumers.iter().any(|consumer| consumer.is_finished()));
    drop(first);
    let mut got = futures::future::try_join_all(consumers).await.unwrap();
    got.sort();
    assert_eq!(got, [None, Some(1)]);
}
