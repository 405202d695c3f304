//! Indexes that come and go, also from inside an index function, and what each should say.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::panic::resume_unwind;
use std::sync::{Arc, Weak};

use super::one_in;
use super::truth::{Truth, numbers, sorted};
use crate::index::Index;
use crate::informer::Snapshot;
use crate::key::Key;
use crate::store::Store;
use crate::table::Table;
use crate::table::postings::IndexId;

const VALUES: u32 = 3;

thread_local! {
    static STORE: RefCell<Weak<Store<u32>>> = const { RefCell::new(Weak::new()) };
    /// Those that are filled, each with the salt of its function.
    static INDEXES: RefCell<Vec<(u32, Index<u32, Value>)>> = const { RefCell::new(Vec::new()) };
    static IN_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Value(u32);

impl Borrow<u32> for Value {
    fn borrow(&self) -> &u32 {
        &self.0
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        assert_unlocked("an index value");
    }
}

pub(super) fn assert_unlocked(dropped: &str) {
    // After a failed run, things are dropped by the unwinding, or together with the thread's variables.
    if let Ok(Some(store)) = STORE.try_with(|store| store.borrow().upgrade())
        && !std::thread::panicking()
    {
        let backlogs = store.subscribers.try_lock().map(|backlogs| backlogs.clone());
        let is_locked = backlogs.is_none_or(|backlogs| backlogs.iter().any(|backlog| backlog.is_locked()));
        assert!(!is_locked && !store.state.is_locked(), "{dropped} is dropped under a lock");
    }
}

/// Up to two values, which may be the same. `None` is a panic.
fn values_of(salt: u32, object: u32) -> Option<impl Iterator<Item = u32>> {
    let n = object + salt;
    (!n.is_multiple_of(11)).then(|| [n / 2 % VALUES, n / 5 % VALUES].into_iter().take(n as usize % 3))
}

pub(super) fn begin(store: &Arc<Store<u32>>) {
    STORE.set(Arc::downgrade(store));
}

pub(super) fn finish() {
    drop(INDEXES.take());
}

pub(super) fn is_in_function() -> bool {
    IN_FUNCTION.get()
}

pub(super) fn add_or_drop() {
    let position = fastrand::usize(..3);
    if position < INDEXES.with_borrow(Vec::len) {
        return drop(INDEXES.with_borrow_mut(|indexes| indexes.swap_remove(position)));
    }
    let (store, salt) = (STORE.with_borrow(Weak::upgrade).expect("a run"), fastrand::u32(..1000));
    let index = store.index("model", move |object: &u32| {
        if one_in(25) && !IN_FUNCTION.replace(true) {
            add_or_drop();
            IN_FUNCTION.set(false);
        }
        // Unlike `panic!`, this prints nothing.
        values_of(salt, *object).unwrap_or_else(|| resume_unwind(Box::new(object.to_string()))).map(Value)
    });
    INDEXES.with_borrow_mut(|indexes| indexes.push((salt, index)));
}

fn having(truth: &Truth, salt: u32, value: u32) -> impl Iterator<Item = (&Key, u32)> {
    let has =
        move |object| values_of(salt, object).is_some_and(|mut values| values.any(|held| held == value));
    truth.objects().filter(move |(_, object)| has(*object))
}

/// `table` is the store's current state.
pub(super) fn check(table: &Table<u32>, truth: &Truth) {
    INDEXES.with_borrow(|indexes| {
        for (salt, index) in indexes {
            let value = fastrand::u32(..VALUES);
            let (keys, objects): (Vec<_>, Vec<_>) = having(truth, *salt, value).unzip();
            let objects = sorted(objects);
            assert_eq!(sorted(&index.keys(&value)), keys);
            assert_eq!(numbers(index.get(&value)), objects);
            assert_eq!(
                index.get_in(&Snapshot(table.clone(), None, Weak::new()), &value).map(numbers),
                Some(objects)
            );

            let (mut values, mut failures) = (Vec::new(), Vec::new());
            for (key, object) in truth.objects() {
                match values_of(*salt, object) {
                    Some(of_object) => values.extend(of_object),
                    None => failures.push(format!("the index function panicked on {key}: {object}")),
                }
            }
            assert_eq!(Vec::from_iter(index.failures().iter().map(ToString::to_string)), failures);
            if table.unsettled == 0 {
                let postings = table.index(IndexId(index.number())).expect("not dropped").postings::<Value>();
                let buckets = postings.by_value.values().chain([&postings.failed]);
                let links: u32 = buckets.flat_map(|bucket| bucket.keys.iter()).map(|(_, links)| links).sum();
                assert_eq!(links as usize, values.len() + failures.len(), "links are left behind");
            }
            values.sort_unstable();
            values.dedup();
            assert_eq!(sorted(index.values().iter().map(|value| value.0)), values);
        }
    });
}

pub(super) fn check_snapshot(table: &Table<u32>, then: &Truth) {
    INDEXES.with_borrow(|indexes| {
        for (salt, index) in indexes {
            for value in 0..VALUES {
                // An index that came later is not in it.
                let Some(found) = index.get_in(&Snapshot(table.clone(), None, Weak::new()), &value) else {
                    continue;
                };
                assert_eq!(numbers(found), sorted(having(then, *salt, value).map(|(_, object)| object)));
            }
        }
    });
}
