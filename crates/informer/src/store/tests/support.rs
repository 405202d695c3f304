//! Short ways to write numbers to a store, and to read what it tells.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::event::Event;
use crate::key::AsKey;
use crate::store::{AnyWriter, Store, Subscriber, Writer};
use crate::table::{Body, Fingerprint, Unreadable};

pub(super) fn fingerprint(uid: &str, object: u32) -> Fingerprint {
    Fingerprint::new(uid, object.into())
}

pub(super) fn unreadable() -> Unreadable {
    Unreadable { reason: "bad".into(), error: "bad".into(), head: Default::default() }
}

/// The number is the resourceVersion too.
pub(super) fn put(writer: &mut Writer<u32>, key: &str, uid: &str, object: u32) {
    let body = Body::Decoded(object.into());
    writer.put(key.key_ref(), fingerprint(uid, object), body, Some(&object), &object.to_string());
}

pub(super) fn delete(writer: &mut Writer<u32>, key: &str, uid: &str, object: u32) {
    writer.delete(
        key.key_ref(),
        fingerprint(uid, object),
        Some(Body::Decoded(object.into())),
        &object.to_string(),
    );
}

pub(super) fn list(writer: &mut Writer<u32>, objects: impl IntoIterator<Item = (impl AsRef<str>, u32)>) {
    for (key, object) in objects {
        let (key, fingerprint) = (key.as_ref().key_ref(), fingerprint("uid", object));
        if !writer.keep(key, fingerprint) {
            writer.stage(key, fingerprint, Body::Decoded(object.into()), Some(&object));
        }
    }
    end_list(writer);
}

pub(super) fn end_list(writer: &mut Writer<u32>) {
    finish(writer.prepare());
    assert!(writer.commit("1"));
    finish(writer.settle());
}

/// Runs work that gives way and never waits.
pub(super) fn finish(work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    while work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

pub(super) fn drain(subscriber: &mut Subscriber<u32>) -> Vec<Event<u32>> {
    let mut events = Vec::new();
    while let Poll::Ready((event, _)) = subscriber.poll(&mut Context::from_waker(Waker::noop())) {
        events.extend(event);
    }
    events
}

/// A store that has listed `a` as 1, and a subscriber that has heard so.
pub(super) fn synced() -> (Arc<Store<u32>>, Writer<u32>, Subscriber<u32>) {
    let store = Store::new();
    let (mut writer, mut subscriber) = (store.open(None), store.subscribe());
    list(&mut writer, [("a", 1)]);
    assert_eq!(drain(&mut subscriber), [Event::Added(1.into()), Event::Synced]);
    (store, writer, subscriber)
}
