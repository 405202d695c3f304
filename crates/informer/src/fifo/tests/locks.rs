//! None of an object's code runs under the queue's lock, and a Reflector prepares a list in time slices.

use std::cell::{Cell, RefCell};
use std::task::{Context, Waker};
use std::time::Duration;

use kube_informer_wire::{Encoding, Limits, Object};

use crate::coop::set_time_slice;
use crate::fifo::FifoSink;
use crate::fifo::keyed::sealed::Identified;
use crate::key::AsKey;
use crate::reflector::{Reader, Sink};
use crate::scope::WatchOptions;
use crate::store::Store;
use crate::{DeltaFifo, Indexer, Key, Keyed};

thread_local! {
    static FIFO: RefCell<Option<DeltaFifo<Probe>>> = const { RefCell::new(None) };
    /// The calls of a probe's code with the queue unlocked, and with it locked.
    static CALLS: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

struct Probe(Key);

fn count_call() {
    // After a failed test, the probes are dropped together with the thread's variables.
    let is_locked = FIFO.try_with(|fifo| fifo.borrow().as_ref().is_some_and(DeltaFifo::is_locked));
    let mut calls = CALLS.get();
    calls[usize::from(is_locked == Ok(true))] += 1;
    CALLS.set(calls);
}

impl Drop for Probe {
    fn drop(&mut self) {
        count_call();
    }
}

impl Keyed for Probe {
    fn key(&self) -> Key {
        self.0.clone()
    }
}

impl Identified for Probe {
    fn identity(&self) -> (Option<&str>, Option<&str>) {
        count_call();
        (self.0.namespace(), None)
    }
}

/// Gives the calls that `test` has caused.
fn calls_in(test: impl FnOnce(&DeltaFifo<Probe>, &Indexer<Probe>)) -> [usize; 2] {
    let store = Indexer::new();
    let fifo = DeltaFifo::builder().known_objects(&store).build();
    FIFO.set(Some(fifo.clone()));
    test(&fifo, &store);
    FIFO.take();
    CALLS.take()
}

/// Has a Reflector of the namespace `ours` list this many objects. Gives the times that it yielded afterwards.
fn list(fifo: &DeltaFifo<Probe>, objects: usize) -> usize {
    let reader = Reader::of::<k8s_openapi::api::core::v1::Pod>(&(), &WatchOptions::default());
    let read = Box::new(|object: &Object<'_>| Ok(Probe(Key::new(Some("ours"), &object.meta.name))));
    let mut sink = FifoSink::new(fifo, Store::new().open(None), Some("ours".to_owned()), reader, read);
    for number in 0..objects {
        let json = format!(r#"{{"metadata":{{"namespace":"ours","name":"{number}"}}}}"#);
        let object = Object::parse(Encoding::Json, json.as_bytes(), Limits::default()).unwrap();
        assert!(sink.stage(format!("ours/{number}").key_ref(), &object, true).is_ok());
    }
    set_time_slice(Duration::ZERO);
    let (mut publishing, mut yields) = (sink.publish_list(), 0);
    while publishing.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        assert!(fifo.is_empty(), "a list goes in whole");
        yields += 1;
    }
    yields
}

#[test]
fn a_delete_drops_what_it_does_not_need_under_no_lock() {
    let calls = calls_in(|fifo, store| {
        fifo.delete(Probe("unknown".into()));
        store.insert("a", Probe("a".into()));
        fifo.replace([]);
        store.remove("a");
        // It takes the place of the tombstone, which alone holds the last known state.
        fifo.delete(Probe("a".into()));
    });
    assert_eq!(calls, [2, 0]);
}

#[test]
fn a_list_looks_at_the_objects_that_it_lacks_under_no_lock() {
    let calls = calls_in(|fifo, store| {
        ["ours/gone", "theirs/stays"].into_iter().for_each(|key| drop(store.insert(key, Probe(key.into()))));
        list(fifo, 0);
        assert_eq!((fifo.try_pop().unwrap().key().as_str(), fifo.len()), ("ours/gone", 0));
    });
    assert_eq!(calls, [2, 0]);
}

#[test]
fn a_list_can_yield_after_each_object_until_it_goes_in_whole() {
    calls_in(|fifo, _| {
        assert!(list(fifo, 100) >= 200);
        assert_eq!(fifo.len(), 100);
    });
}
