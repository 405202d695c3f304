//! The DeltaFIFO's rules, one by one.

use std::sync::Arc;

use futures::FutureExt;
use kube_informer::internals::{Delta, DeltaFifo, Deltas, FifoOptions, Gone, Key, Store};

pub(crate) fn fifo(limit: usize) -> (Arc<DeltaFifo<u32>>, Arc<Store<u32>>) {
    let store = Store::by_hand();
    (DeltaFifo::new(FifoOptions { known_objects: Some(store.clone()), emit_replaced: true, limit }), store)
}

fn replace(fifo: &DeltaFifo<u32>, objects: &[(&str, u32)]) {
    fifo.replace(
        objects.iter().map(|&(key, object)| (Key::from(key), Arc::new(object))).collect(),
        |_, _| false,
    );
}

fn pop(fifo: &Arc<DeltaFifo<u32>>) -> Deltas<u32> {
    fifo.try_pop().unwrap()
}

#[test]
fn one_pop_has_all_of_a_keys_changes_even_those_made_during_its_last_pop() {
    let (fifo, _) = fifo(100);
    fifo.add("busy".into(), 0.into());
    let first = pop(&fifo);
    (1..=4).for_each(|n| fifo.update("busy".into(), n.into()));
    fifo.add("quiet".into(), 9.into());
    drop(first);
    assert_eq!(*pop(&fifo), [1, 2, 3, 4].map(|n| Delta::Updated(n.into())));
    assert_eq!(*pop(&fifo), [Delta::Added(9.into())]);
}

#[test]
fn a_key_in_flight_is_passed_over_and_keeps_its_place() {
    let (fifo, _) = fifo(100);
    fifo.add("a".into(), 0.into());
    let first = pop(&fifo);
    ["a", "b", "c"].into_iter().for_each(|key| fifo.update(key.into(), 1.into()));
    assert_eq!(*pop(&fifo).key(), "b");
    drop(first);
    assert_eq!(*pop(&fifo).key(), "a");
}

#[test]
fn a_relist_buries_what_is_known_queued_or_in_flight() {
    let (fifo, store) = fifo(100);
    store.set(&"known".into(), Some(1.into()));
    fifo.add("flying".into(), 2.into());
    let flying = pop(&fifo);
    fifo.add("queued".into(), 3.into());
    replace(&fifo, &[]);
    drop(flying);
    assert_eq!(*pop(&fifo), [Delta::Added(3.into()), Delta::Deleted(Gone::tombstone("queued", 3))]);
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::tombstone("flying", 2))]);
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::tombstone("known", 1))]);
}

#[test]
fn a_real_delete_takes_the_place_of_a_tombstone_and_of_nothing_else() {
    let (fifo, store) = fifo(100);
    store.set(&"a".into(), Some(1.into()));
    replace(&fifo, &[]);
    fifo.delete("a".into(), 2.into());
    fifo.delete("a".into(), 3.into());
    replace(&fifo, &[]);
    fifo.delete("unknown".into(), 4.into());
    assert_eq!(*pop(&fifo), [Delta::Deleted(Gone::observed("a", 2))]);
    assert!(fifo.is_empty());
}

#[test]
fn it_has_synced_when_the_last_initial_pop_is_dropped() {
    let (fifo, _) = fifo(100);
    let mut synced = Box::pin(fifo.synced());
    replace(&fifo, &[("a", 1), ("b", 2)]);
    fifo.add("c".into(), 3.into());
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
    let full_after = ["a", "b", "c", "d"].map(|key| {
        fifo.add(key.into(), 0.into());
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
    fifo.add("a".into(), 0.into());
    let first = pop(&fifo);
    fifo.update("a".into(), 1.into());
    fifo.close();
    let consume =
        |fifo: Arc<DeltaFifo<u32>>| tokio::spawn(async move { fifo.pop().await.map(|deltas| deltas.len()) });
    let consumers = [consume(fifo.clone()), consume(fifo.clone())];
    tokio::task::yield_now().await;
    assert!(!consumers.iter().any(|consumer| consumer.is_finished()));
    drop(first);
    let mut got = futures::future::try_join_all(consumers).await.unwrap();
    got.sort();
    assert_eq!(got, [None, Some(1)]);
}
