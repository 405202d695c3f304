//! Where each watch reports its condition, and where handles read and await the sum.
//!
//! The sum is kept up to date at each report, so that a status need not visit every watch. What the
//! store's table knows is read from there: whether it has synced, how far it has come, and what is set aside.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use futures::Stream;
use parking_lot::ReentrantMutex;
use tokio::sync::watch;

use super::status::{Causes, Content, State, Status};
use crate::error::{Error, ErrorKind};
use crate::store::Store;

/// A watch's namespace. `None` is the one of all namespaces.
type Name = Option<String>;

/// What only a watch knows about itself.
#[derive(Clone, Default)]
pub(crate) struct Condition {
    pub(crate) state: State,
    pub(crate) cause: Option<Error>,
    pub(crate) stale_since: Option<SystemTime>,
    pub(crate) relists: u64,
    /// Whether the server cuts its shard, if it was asked to and has shown that.
    pub(crate) is_cut: Option<bool>,
    listed: usize,
}

/// A store, whatever its type.
trait AnyStore: Send + Sync {
    /// A resourceVersion is given only for a store's `only` watch.
    fn content(&self, only: Option<&Name>) -> Content;
    fn has_listed(&self, namespace: Option<&str>) -> bool;
    fn wake(&self, namespace: Option<&str>);
}

impl<K: Send + Sync> AnyStore for Store<K> {
    fn content(&self, only: Option<&Name>) -> Content {
        self.read(|table| Content {
            synced: table.is_synced(),
            set_aside: table.set_aside(),
            resource_version: only
                .and_then(|name| table.resource_version(name.as_deref()))
                .map(str::to_owned),
        })
    }

    fn has_listed(&self, namespace: Option<&str>) -> bool {
        self.read(|table| table.has_listed(namespace)) == Some(true)
    }

    fn wake(&self, namespace: Option<&str>) {
        self.wake(namespace);
    }
}

/// The health of one informer or Reflector.
pub(crate) struct Health {
    /// It is taken before the store's locks. It is reentrant for [`atomically`](Self::atomically).
    watches: ReentrantMutex<RefCell<Watches>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Watches {
    /// Once stopped, only the last status is kept, since a stream of statuses must not keep the objects.
    store: Option<Arc<dyn AnyStore>>,
    last: Status,
    /// Each with an id, which tells it from an earlier watch of its namespace.
    by_name: BTreeMap<Name, (u64, Condition)>,
    next_id: u64,

    /// By rank.
    in_state: [usize; State::RANKED.len()],
    causes: Causes,
    stale: BTreeSet<(SystemTime, u64)>,
    relists: u64,
    listed: usize,
    /// Those whose shards the server does not cut, and those whose it does.
    cuts: [usize; 2],
}

impl Watches {
    fn insert(&mut self, name: Name, id: u64, condition: Condition) {
        let Condition { state, cause, stale_since, relists, is_cut, listed } = &condition;
        is_cut.iter().for_each(|is| self.cuts[usize::from(*is)] += 1);
        self.in_state[state.rank()] += 1;
        self.causes.extend(cause.clone().map(|cause| ((state.rank(), name.clone()), cause)));
        self.stale.extend(stale_since.map(|since| (since, id)));
        (self.relists, self.listed) = (self.relists + relists, self.listed + listed);
        self.by_name.insert(name, (id, condition));
    }

    fn remove(&mut self, name: &Name) -> Option<Condition> {
        let (id, condition) = self.by_name.remove(name)?;
        let Condition { state, stale_since, relists, is_cut, listed, .. } = &condition;
        is_cut.iter().for_each(|is| self.cuts[usize::from(*is)] -= 1);
        self.in_state[state.rank()] -= 1;
        self.causes.remove(&(state.rank(), name.clone()));
        stale_since.map(|since| self.stale.remove(&(since, id)));
        (self.relists, self.listed) = (self.relists - relists, self.listed - listed);
        Some(condition)
    }

    fn covering(&self, namespace: Option<&str>) -> Option<&Condition> {
        let named = || self.by_name.get(&namespace.map(str::to_owned));
        self.by_name.get(&None).or_else(named).map(|(_, condition)| condition)
    }

    fn status(&self) -> Status {
        let Some(store) = &self.store else { return self.last.clone() };
        Status {
            state: State::RANKED
                .into_iter()
                .find(|state| self.in_state[state.rank()] > 0)
                .unwrap_or(State::Live),
            causes: self.causes.clone(),
            stale_since: self.stale.first().map(|(since, _)| *since),
            relists: self.relists,
            listed: self.listed,
            server_cuts_shard: (self.cuts != [0, 0]).then_some(self.cuts[0] == 0),
            content: store.content(self.by_name.keys().next().filter(|_| self.by_name.len() == 1)),
        }
    }

    /// Whether the first lists are all in, or one of them is of no use to wait for.
    fn synced(&self) -> Option<Result<(), Error>> {
        let Some(store) = &self.store else { return Some(Err(ended())) };
        if store.content(None).synced {
            return Some(Ok(()));
        }
        let mut stuck = self.causes.iter().take_while(|((rank, _), _)| State::RANKED[*rank].is_stuck());
        stuck.find(|((_, name), _)| !store.has_listed(name.as_deref())).map(|(_, cause)| Err(cause.clone()))
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Stopped, "the watch has ended")
}

impl Health {
    pub(crate) fn of<K: Send + Sync + 'static>(store: &Arc<Store<K>>) -> Arc<Self> {
        let watches = Watches { store: Some(store.clone()), ..Watches::default() };
        Arc::new(Self {
            watches: ReentrantMutex::new(RefCell::new(watches)),
            changed: watch::Sender::new(()),
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Watches) -> T) -> T {
        work(&mut self.watches.lock().borrow_mut())
    }

    /// Nobody reads a status while `work` changes the store and reports it. It must be short.
    pub(crate) fn atomically<T>(&self, work: impl FnOnce() -> T) -> T {
        let _watches = self.watches.lock();
        work()
    }

    pub(crate) fn add(self: &Arc<Self>, namespace: Option<&str>) -> WatchHealth {
        let name: Name = namespace.map(str::to_owned);
        let id = self.with(|watches| {
            watches.next_id += 1;
            watches.insert(name.clone(), watches.next_id, Condition::default());
            watches.next_id
        });
        self.announce();
        WatchHealth { health: self.clone(), name, id }
    }

    pub(crate) fn remove(&self, namespace: &str) {
        self.with(|watches| watches.remove(&Some(namespace.to_owned())));
        self.announce();
    }

    /// For an informer that is dropped, perhaps with no watch to say so.
    pub(crate) fn stop(&self) {
        let _store = self.with(|watches| {
            let mut last = watches.status();
            (last.state, last.causes) = (State::Stopped, Causes::unit((0, None), ended()));
            last.stale_since = last.stale_since.or_else(|| last.is_synced().then(SystemTime::now));
            watches.last = last;
            watches.store.take()
        });
        self.announce();
    }

    /// The status has changed.
    pub(crate) fn announce(&self) {
        self.changed.send_replace(());
    }

    pub(crate) fn status(&self) -> Status {
        self.with(|watches| watches.status())
    }

    /// The status now, and again after each change. It ends after `Stopped`.
    pub(crate) fn changes(self: &Arc<Self>) -> impl Stream<Item = Status> + Send + Unpin + use<> {
        let mut changed = self.changed.subscribe();
        changed.mark_changed();
        Box::pin(futures::stream::unfold(Some((self.clone(), changed)), async |going| {
            let (health, mut changed) = going?;
            changed.changed().await.ok()?;
            let status = health.status();
            let going = (status.state != State::Stopped).then_some((health, changed));
            Some((status, going))
        }))
    }

    async fn until<T>(&self, look: impl Fn(&Watches) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(answer) = self.with(|watches| look(watches)) {
                return answer;
            }
            // The sender is ours, so this cannot fail.
            let _ = changed.changed().await;
        }
    }

    pub(crate) async fn synced(&self) -> Result<(), Error> {
        self.until(Watches::synced).await
    }

    /// Waits until a watch has ended for good.
    pub(crate) async fn stopped(&self) {
        self.until(|watches| (watches.in_state[State::Stopped.rank()] > 0).then_some(())).await;
    }

    pub(crate) fn relists(&self) -> u64 {
        self.with(|watches| watches.relists)
    }

    /// Whether the watch that sees a namespace is.
    pub(crate) fn is_live(&self, namespace: Option<&str>) -> bool {
        self.with(|watches| watches.covering(namespace).is_some_and(|watch| watch.state == State::Live))
    }

    /// Fails if waiting for a change in this namespace is of no use.
    pub(crate) fn check(&self, namespace: Option<&str>) -> Result<(), Error> {
        self.with(|watches| {
            let Some(watch) = watches.covering(namespace) else {
                let text =
                    format!("the informer does not watch namespace {:?}", namespace.unwrap_or_default());
                return Err(Error::new(ErrorKind::Invalid, text));
            };
            watch.cause.clone().filter(|_| watch.state.is_stuck()).map_or(Ok(()), Err)
        })
    }
}

/// One watch's part in a [`Health`]. Dropping it reports that the watch has stopped.
pub(crate) struct WatchHealth {
    pub(crate) health: Arc<Health>,
    name: Name,
    id: u64,
}

impl WatchHealth {
    pub(crate) fn report(&self, edit: impl FnOnce(&mut Condition)) {
        self.health.with(|watches| {
            let is_ours = watches.by_name.get(&self.name).is_some_and(|(id, _)| *id == self.id);
            let Some(mut condition) = is_ours.then(|| watches.remove(&self.name)).flatten() else { return };
            edit(&mut condition);
            if let Some(store) = watches.store.as_ref().filter(|_| condition.state.is_stuck()) {
                let name = self.name.as_deref();
                condition.stale_since =
                    condition.stale_since.or(store.has_listed(name).then(SystemTime::now));
                store.wake(name);
            }
            watches.insert(self.name.clone(), self.id, condition);
        });
        self.health.announce();
    }

    /// The objects of the list under way. It wakes nobody: waking a thread costs more than decoding an object.
    pub(crate) fn count_listed(&self, listed: usize) {
        self.health.with(|watches| {
            if let Some((_, condition)) = watches.by_name.get_mut(&self.name).filter(|(id, _)| *id == self.id)
            {
                watches.listed = watches.listed - std::mem::replace(&mut condition.listed, listed) + listed;
            }
        });
    }
}

impl Drop for WatchHealth {
    fn drop(&mut self) {
        self.report(|condition| (condition.state, condition.cause) = (State::Stopped, Some(ended())));
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    fn fail(watch: &WatchHealth, state: State, text: &str) {
        watch.report(|watch| (watch.state, watch.cause) = (state, Some(Error::new(ErrorKind::Server, text))));
    }

    #[test]
    fn the_sum_follows_watches_that_come_fail_and_go() {
        let health = Health::of(&Store::<()>::new());
        let watches = ["a", "b", "c", "d", "e", "f", "g"].map(|name| (name, health.add(Some(name))));
        watches.iter().for_each(|(name, watch)| fail(watch, State::Stale, name));
        fail(&watches[3].1, State::Blocked, "worst");
        assert_eq!(format!("{:#}", health.status()), "blocked: worst; a; b; c; e; and 2 more");
        assert_eq!(health.status().to_string(), "blocked: server");

        ["a", "b", "c", "d", "e", "f"].into_iter().for_each(|name| health.remove(name));
        let again = health.add(Some("d"));
        again.count_listed(3);
        // The task of a namespace that was removed may end after its successor has begun.
        let [_, _, _, earlier, _, _, _last] = watches;
        earlier.1.count_listed(100);
        drop(earlier);
        assert_eq!((format!("{:#}", health.status()), health.status().listed()), ("stale: g".to_owned(), 3));
    }

    #[test]
    fn a_list_under_way_wakes_nobody_and_a_stream_keeps_no_store() {
        let store = Store::<()>::new();
        let health = Health::of(&store);
        let (watch, mut changes) = (health.add(None), health.changes());
        assert!(changes.next().now_or_never().is_some());
        watch.count_listed(7);
        assert!(changes.next().now_or_never().is_none());
        health.stop();
        let last = changes.next().now_or_never().flatten().unwrap();
        assert_eq!((last.state(), last.listed(), Arc::strong_count(&store)), (State::Stopped, 7, 1));
    }
}
