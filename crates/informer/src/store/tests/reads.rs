//! The store, its indexes and its subscribers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use super::support::{delete, drain, fingerprint, list, put, synced, unreadable};
use crate::event::{Event, Gone};
use crate::informer::Snapshot;
use crate::key::{AsKey, Key};
use crate::store::Store;
use crate::table::{Body, Lookup};

#[test]
fn a_subscriber_hears_of_the_delete_of_the_object_that_it_knew() {
    let (_, mut writer, mut subscriber) = synced();
    delete(&mut writer, "a", "uid", 2);
    put(&mut writer, "a", "second", 3);
    delete(&mut writer, "a", "second", 4);
    put(&mut writer, "a", "third", 5);
    assert_eq!(drain(&mut subscriber), [Event::Deleted(Gone::observed("a", 2)), Event::Added(5.into())]);
}

#[test]
fn a_new_uid_is_a_tombstone_and_an_add_even_if_it_cannot_be_read() {
    let (store, mut writer, mut subscriber) = synced();
    put(&mut writer, "a", "second", 2);
    assert_eq!(drain(&mut subscriber), [Event::Deleted(Gone::tombstone("a", 1)), Event::Added(2.into())]);
    writer.put("a".key_ref(), fingerprint("third", 3), Body::unreadable(unreadable()), None, "3");
    assert_eq!(drain(&mut subscriber), [Event::Deleted(Gone::tombstone("a", 2))]);
    assert!(matches!(store.lookup("a".key_ref()), Lookup::Unreadable { last_good: None, .. }));
}

#[test]
fn a_relist_announces_only_what_changed_and_keeps_the_rest_as_it_is() {
    let (store, mut writer, mut subscriber) = synced();
    list(&mut writer, [("a", 1), ("b", 2), ("c", 3)]);
    drain(&mut subscriber);
    let before = store.get("a".key_ref()).unwrap();
    list(&mut writer, [("a", 1), ("b", 4)]);
    assert_eq!(drain(&mut subscriber), [Event::updated(2, 4), Event::Deleted(Gone::tombstone("c", 3))]);
    assert!(Arc::ptr_eq(&before, &store.get("a".key_ref()).unwrap()));
}

#[test]
fn the_marker_follows_the_initial_objects_of_every_namespace_and_precedes_later_changes() {
    let store = Store::new();
    let (mut one, mut two, mut subscriber) =
        (store.open(Some("one")), store.open(Some("two")), store.subscribe());
    list(&mut one, [("one/a", 1)]);
    assert_eq!(drain(&mut subscriber), [Event::Added(1.into())]);
    list(&mut two, [("two/a", 2)]);
    put(&mut one, "one/b", "uid", 3);
    assert_eq!(drain(&mut subscriber), [Event::Added(2.into()), Event::Synced, Event::Added(3.into())]);
}

#[test]
fn a_stuck_subscriber_stays_bounded_through_a_million_updates_of_short_lived_keys() {
    const LIVE: u32 = 50;
    let (store, mut writer, mut stuck) = synced();
    let (mut reader, mut known) = (store.subscribe(), 0_i64);
    let mut updates = 0;
    for n in 0.. {
        let key = format!("key-{n}");
        (0..4).for_each(|step| put(&mut writer, &key, "uid", 4 * n + step));
        if let Some(old) = n.checked_sub(LIVE) {
            delete(&mut writer, &format!("key-{old}"), "uid", 0);
        }
        for event in drain(&mut reader) {
            known +=
                i64::from(matches!(event, Event::Added(_))) - i64::from(matches!(event, Event::Deleted(_)));
        }
        let live = n.min(LIVE - 1) as usize + 2;
        assert_eq!(
            (store.read(|table| table.len()), known as usize, stuck.changes().backlog()),
            (live, live, live - 1)
        );
        updates += 4;
        if updates >= 1_000_000 {
            break;
        }
    }
    assert_eq!(drain(&mut stuck).len(), LIVE as usize);
}

#[test]
fn readers_do_not_wait_for_a_relist() {
    let (store, mut writer, _) = synced();
    let ((entered, inside), (release, released)) = (mpsc::channel(), mpsc::channel());
    let _slow = store.index("slow", move |object: &u32| {
        if *object == 3 {
            entered.send(()).unwrap();
            released.recv().unwrap()
        }
        Some(())
    });
    std::thread::scope(|scope| {
        scope.spawn(|| list(&mut writer, [("b", 2), ("c", 3), ("d", 4)]));
        inside.recv().unwrap();
        assert_eq!(store.snapshot().keys(), ["a"]);
        release.send(()).unwrap();
    });
    assert_eq!(store.snapshot().len(), 3);
}

#[test]
fn a_snapshot_never_shows_half_a_relist() {
    let store = Store::new();
    let (mut writer, done) = (store.open(None), AtomicBool::new(false));
    let by_value = store.index("value", |object: &u32| Some(*object));
    let mut relist =
        |round: u32| list(&mut writer, (round..round + 100).map(|n| (format!("key-{n}"), round)));
    relist(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (1..200).for_each(&mut relist);
            done.store(true, Ordering::Relaxed);
        });
        let mut finished = false;
        while !finished {
            finished = done.load(Ordering::Relaxed);
            let snapshot = Snapshot(store.snapshot(), None, Default::default());
            let objects = snapshot.list();
            assert_eq!(objects, vec![objects[0].clone(); 100]);
            assert_eq!(by_value.get_in(&snapshot, &objects[0]), Some(objects));
        }
    });
}

#[test]
fn every_form_of_a_key_finds_the_same_object() {
    let store = Store::by_hand();
    for (namespace, name, text) in
        [("ns", "a", "ns/a"), ("", "a", "a"), ("x/y", "z", "x/y/z"), ("", "/a", "/a")]
    {
        assert_eq!(Key::new(Some(namespace), name), Key::from(text));
        store.set(&text.into(), Some(Arc::new(text)));
        assert_eq!(store.get((namespace, name).key_ref()).as_deref(), Some(&text));
    }
    assert_eq!(store.get(("n", "s/a").key_ref()), None);
}

#[test]
fn a_store_that_is_kept_by_hand_tells_namespaces_apart() {
    let store = Store::by_hand();
    store.set(&"one/a".into(), Some(Arc::new(1)));
    store.set(&"two/a".into(), Some(Arc::new(2)));
    assert_eq!(store.snapshot().in_namespace("two"), [2.into()]);
}

#[test]
fn an_object_that_was_never_readable_is_unindexed_in_its_own_namespace() {
    for watches in [vec![None], vec![Some("one"), Some("two")]] {
        let store = Store::<u32>::new();
        let index = store.index("value", |object| Some(*object));
        let mut writers = Vec::from_iter(watches.into_iter().map(|namespace| store.open(namespace)));
        let unindexed =
            || [None, Some("one"), Some("two"), Some("other")].map(|it| index.any_unindexed(it).is_some());
        assert_eq!(unindexed(), [false; 4]);
        writers[0].put("one/a".key_ref(), fingerprint("uid", 1), Body::unreadable(unreadable()), None, "1");
        assert_eq!(unindexed(), [true, true, false, false]);
        put(&mut writers[0], "one/a", "uid", 2);
        assert_eq!(unindexed(), [false; 4]);
    }
}
