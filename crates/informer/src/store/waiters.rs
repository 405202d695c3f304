//! Those who wait for a store to change, each woken only by what it waits for.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kube_informer_model::resource_version::covers;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Store, next_id};
use crate::key::Key;
use crate::table::by_watch::WatchName;

/// What makes [`Store::until`] look again. It also looks again when its watch lists, closes or is
/// [reported](Store::wake).
#[derive(Clone, Copy, Default)]
pub(crate) struct Awaited<'a> {
    /// Says which watch this is about.
    pub(crate) namespace: Option<&'a str>,
    /// A change of this key.
    pub(crate) key: Option<&'a Key>,
    /// The watch reaching this resourceVersion.
    pub(crate) resource_version: Option<&'a str>,
}

type Topic = (WatchName, Within);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Within {
    Watch,
    /// With its length in front, decimals sort as numbers.
    Version(usize, String),
    Key(Key),
}

#[derive(Default)]
pub(super) struct Waiters {
    /// Lets a write skip the lock. A waiter counts itself before it looks at the table, and a writer looks here
    /// after it has changed the table, so the table's lock orders the two.
    count: AtomicUsize,
    by_topic: Mutex<BTreeMap<(Topic, u64), Arc<Notify>>>,
}

impl Waiters {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.count.load(Ordering::Relaxed) > 0
    }

    /// Wakes those from a topic on, for as long as `goes_on`, that are `due`.
    fn wake(&self, from: Topic, goes_on: impl Fn(&Topic) -> bool, due: impl Fn(&Topic) -> bool) {
        let waiters = self.by_topic.lock();
        let later = waiters.range((Bound::Included((from, 0)), Bound::Unbounded));
        for ((topic, _), waiter) in later.take_while(|((topic, _), _)| goes_on(topic)) {
            if due(topic) {
                waiter.notify_one();
            }
        }
    }

    pub(super) fn wake_key(&self, watch: &WatchName, key: &Key) {
        let wanted = (watch.clone(), Within::Key(key.clone()));
        self.wake(wanted.clone(), |topic| *topic == wanted, |_| true);
    }

    pub(super) fn wake_up_to(&self, watch: &WatchName, reached: &str) {
        let last = (watch.clone(), Within::Version(reached.len(), reached.to_owned()));
        let due = |topic: &Topic| matches!(topic, (_, Within::Version(_, wanted)) if covers(reached, wanted));
        self.wake((watch.clone(), Within::Version(0, String::new())), |topic| *topic <= last, due);
    }

    pub(super) fn wake_watch(&self, watch: &WatchName) {
        let first = (watch.clone(), Within::Watch);
        self.wake(first.clone(), |topic| *topic == first, |_| true);
    }
}

/// One wait's entries among the waiters.
struct Waiter<'a> {
    waiters: &'a Waiters,
    entries: Vec<(Topic, u64)>,
}

impl<'a> Waiter<'a> {
    fn new(waiters: &'a Waiters, topics: impl Iterator<Item = Topic>, woken: &Arc<Notify>) -> Self {
        let id = next_id();
        let entries: Vec<(Topic, u64)> = topics.map(|topic| (topic, id)).collect();
        waiters.count.fetch_add(1, Ordering::Relaxed);
        waiters.by_topic.lock().extend(entries.iter().map(|entry| (entry.clone(), woken.clone())));
        Self { waiters, entries }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.waiters.by_topic.lock();
        self.entries.iter().for_each(|entry| drop(waiters.remove(entry)));
        self.waiters.count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<K> Store<K> {
    /// Whether the watch that sees a namespace has applied everything up to a resourceVersion.
    pub(crate) fn has_reached(&self, namespace: Option<&str>, wanted: &str) -> bool {
        self.read(|table| table.resource_version(namespace).is_some_and(|held| covers(held, wanted)))
    }

    /// Waits until `look` gives an answer.
    pub(crate) async fn until<T>(&self, awaited: Awaited<'_>, mut look: impl FnMut() -> Option<T>) -> T {
        let Awaited { namespace, key, resource_version } = awaited;
        let (watch, woken) = (self.read(|table| table.parts().name_for(namespace)), Arc::new(Notify::new()));
        loop {
            // A version that has been reached would wake us at every event from now on.
            let version = resource_version.filter(|wanted| !self.has_reached(namespace, wanted));
            let version = version.map(|wanted| Within::Version(wanted.len(), wanted.to_owned()));
            let within = [Some(Within::Watch), key.cloned().map(Within::Key), version].into_iter().flatten();
            let topics = within.map(|within| (watch.clone(), within));
            let _waiting = Waiter::new(&self.waiters, topics, &woken);
            if let Some(answer) = look() {
                return answer;
            }
            woken.notified().await;
        }
    }

    /// Makes everyone who waits for a watch look again, since something outside the store has changed.
    pub(crate) fn wake(&self, namespace: Option<&str>) {
        self.waiters.wake_watch(&namespace.map(Key::from));
    }
}
