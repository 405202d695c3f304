//! `Store::until`: who is woken by what.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::support::{delete, end_list, list, put, synced};
use crate::key::{AsKey, Key};
use crate::store::{AnyWriter, Awaited, Store};
use crate::table::Table;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Named waits that never end.
struct Waits<'a>(Vec<(&'static str, BoxFuture<'a, ()>, Arc<Flag>)>);

impl<'a> Waits<'a> {
    fn new(store: &'a Store<u32>, all: impl IntoIterator<Item = (&'static str, Awaited<'a>)>) -> Self {
        let wait =
            |(name, awaited)| (name, store.until(awaited, || None).boxed(), Arc::new(Flag(true.into())));
        let mut waits = Self(all.into_iter().map(wait).collect());
        waits.woken();
        waits
    }

    /// Those that were woken since the last call. They look, and wait again.
    fn woken(&mut self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for (name, wait, flag) in &mut self.0 {
            if flag.0.swap(false, Ordering::Relaxed) {
                assert!(wait.poll_unpin(&mut Context::from_waker(&Waker::from(flag.clone()))).is_pending());
                names.push(*name);
            }
        }
        names
    }
}

fn key(key: &Key) -> Awaited<'_> {
    Awaited { namespace: key.namespace(), key: Some(key), ..Awaited::default() }
}

fn version<'a>(namespace: &'a str, version: &'a str) -> Awaited<'a> {
    Awaited { namespace: Some(namespace), resource_version: Some(version), ..Awaited::default() }
}

#[test]
fn a_write_wakes_only_those_who_wait_for_its_key() {
    let (store, mut writer, _) = synced();
    let (a, b) = (Key::from("ns/a"), Key::from("ns/b"));
    let mut waits = Waits::new(&store, [("a", key(&a)), ("a too", key(&a)), ("b", key(&b))]);
    put(&mut writer, "ns/aa", "uid", 2);
    writer.advance("3");
    assert_eq!(waits.woken(), [""; 0]);
    put(&mut writer, "ns/a", "uid", 4);
    assert_eq!(waits.woken(), ["a", "a too"]);
    drop(waits.0.remove(0));
    delete(&mut writer, "ns/a", "uid", 5);
    assert_eq!(waits.woken(), ["a too"]);
}

#[test]
fn a_version_wakes_once_when_its_own_watch_reaches_it() {
    let store = Store::new();
    let (mut one, _two) = (store.open(Some("one")), store.open(Some("two")));
    end_list(&mut one);
    let mut all = ["9", "10", "100", "opaque"].map(|wanted| (wanted, version("one", wanted))).to_vec();
    all.push(("elsewhere", version("two", "9")));
    let mut waits = Waits::new(&store, all);
    let steps: [(&str, &[&str]); 5] =
        [("8", &[]), ("10", &["9", "10"]), ("99", &[]), ("1000000", &["100"]), ("opaque", &["opaque"])];
    for (reached, woken) in steps {
        one.advance(reached);
        assert_eq!(waits.woken(), woken, "at {reached}");
    }
}

#[test]
fn a_list_a_report_and_a_close_wake_only_their_watch() {
    let store = Store::new();
    let (mut one, _two) = (store.open(Some("one")), store.open(Some("two")));
    let a = Key::from("one/a");
    let mut waits = Waits::new(&store, [("one", key(&a)), ("two", version("two", "5"))]);
    list(&mut one, [("one/b", 1)]);
    assert_eq!(waits.woken(), ["one"]);
    store.wake(Some("two"));
    assert_eq!(waits.woken(), ["two"]);
    drop(store.close("two"));
    assert_eq!((waits.woken(), store.read(Table::is_synced)), (vec!["two"], true));
}

#[test]
fn a_write_just_after_the_look_is_not_missed() {
    let (store, mut writer, _) = synced();
    let (b, mut looks) = (Key::from("b"), 0);
    let look = || {
        let seen = store.get(b.key_ref());
        put(&mut writer, "b", "uid", 2);
        looks += 1;
        seen
    };
    assert_eq!((store.until(key(&b), look).now_or_never(), looks), (Some(2.into()), 2));
}

/// Each write waits for the other thread's last, so one lost wake-up stops both.
#[test]
fn two_threads_that_wait_for_each_other_lose_no_wake_up() {
    let store = Store::new();
    let play = |ours: &str, theirs: &str, mut writer, lead: u32| {
        let (our_key, their_key) = (format!("{ours}/ball"), Key::new(Some(theirs), "ball"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        for round in 1..5000_u32 {
            let (wanted, text) = (round - lead, (round - lead).to_string());
            let awaited = if round % 2 == 0 { key(&their_key) } else { version(theirs, &text) };
            let look = || (store.get(their_key.key_ref()).map_or(0, |ball| *ball) >= wanted).then_some(());
            // The deadline comes first, so that it cannot pass for the wake-up.
            let waited = runtime.block_on(async {
                let deadline = Box::pin(tokio::time::sleep(Duration::from_secs(60)));
                let first = futures::future::select(deadline, Box::pin(store.until(awaited, look))).await;
                matches!(first, futures::future::Either::Right(_))
            });
            assert!(waited, "{ours} was not woken in round {round}");
            put(&mut writer, &our_key, "uid", round);
        }
    };
    let (one, two) = (store.open(Some("one")), store.open(Some("two")));
    std::thread::scope(|scope| {
        scope.spawn(|| play("one", "two", one, 1));
        play("two", "one", two, 0);
    });
}
