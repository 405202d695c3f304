//! Packed objects whose bytes stop decoding after they arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube_informer_wire::HeadBytes;

use super::support::{drain, end_list, fingerprint, finish, put, synced, unreadable};
use crate::event::{Event, Gone};
use crate::key::{AsKey, Key};
use crate::store::{AnyWriter, Writer};
use crate::table::{Body, Lookup, Packed, Purpose};

struct Perishable {
    object: u32,
    spoilt: AtomicBool,
}

impl Packed<u32> for Perishable {
    fn decode(self: Arc<Self>, _: &Key, _: Purpose) -> Result<Arc<u32>, Arc<str>> {
        if self.spoilt.load(Ordering::Relaxed) { Err("spoilt".into()) } else { Ok(self.object.into()) }
    }

    fn head(&self) -> HeadBytes {
        HeadBytes::default()
    }
}

fn put_spoilt(writer: &mut Writer<u32>, key: &str, object: u32) -> Arc<Perishable> {
    let packed = Arc::new(Perishable { object, spoilt: false.into() });
    writer.put(key.key_ref(), fingerprint("uid", object), Body::Packed(packed.clone()), Some(&object), "");
    packed.spoilt.store(true, Ordering::Relaxed);
    packed
}

#[test]
fn after_a_change_that_could_not_be_told_the_next_follows_on_what_the_subscriber_knows() {
    let (_, mut writer, mut subscriber) = synced();
    put_spoilt(&mut writer, "a", 2);
    put_spoilt(&mut writer, "b", 3);
    assert_eq!(drain(&mut subscriber), []);
    put(&mut writer, "a", "uid", 4);
    put(&mut writer, "b", "uid", 5);
    assert_eq!(drain(&mut subscriber), [Event::updated(1, 4), Event::Added(5.into())]);
}

#[test]
fn a_delete_is_told_with_the_known_state_if_the_newest_does_not_decode() {
    let (_, mut writer, mut subscriber) = synced();
    put_spoilt(&mut writer, "a", 2);
    put_spoilt(&mut writer, "never-told", 3);
    assert_eq!(drain(&mut subscriber), []);
    end_list(&mut writer);
    assert_eq!(drain(&mut subscriber), [Event::Deleted(Gone::tombstone("a", 1))]);
}

#[test]
fn only_the_current_version_is_set_aside() {
    let (store, mut writer, _) = synced();
    let (old, new) = (put_spoilt(&mut writer, "a", 2), put_spoilt(&mut writer, "a", 3));
    let set_aside = |packed: &Perishable| store.set_aside(&"a".into(), packed, unreadable());
    assert_eq!([set_aside(&old), set_aside(&new), set_aside(&new)], [false, true, false]);
    assert!(matches!(store.lookup("a".key_ref()), Lookup::Unreadable { last_good: None, .. }));
}

#[test]
fn an_object_that_is_set_aside_during_a_list_stays_so() {
    let (store, mut writer, _) = synced();
    let packed = put_spoilt(&mut writer, "a", 2);
    assert!(writer.keep("a".key_ref(), fingerprint("uid", 2)));
    finish(writer.prepare());
    assert!(store.set_aside(&"a".into(), &*packed, unreadable()));
    assert!(!writer.commit("3"));
    end_list(&mut writer);
    assert_eq!((writer.is_set_aside("a".key_ref()), writer.set_aside()), (true, 1));
}
