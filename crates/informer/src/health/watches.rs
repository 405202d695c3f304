//! Where each watch reports its condition, and where handles read and await the sum.
//!
//! The sum is kept up to date at each report, so that a status need not visit every watch. What the
//! store's table knows is read from there: whether it has synced, how far it has come, and what is set aside.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::Stream;
use parking_lot::ReentrantMutex;
use tokio::time::Instant;

use super::moment::Moment;
use super::status::{Causes, Content, State, Status};
use crate::error::{Error, ErrorKind};
use crate::signal::Signal;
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
    /// The store has every write that the server had at this moment. It is the origin until the first list.
    pub(crate) current_as_of: Moment,
    /// When the last list was taken in, and how long it took.
    pub(crate) listed_at: Moment,
    pub(crate) list_time: Duration,
    /// When the last request began that failed and led to a backoff.
    pub(crate) failed_at: Moment,
    /// When it was last live, or last got on with a list.
    pub(crate) worked_at: Option<Instant>,
    /// The watch is optional, and its last list was the 404 for its type.
    pub(crate) is_unserved: bool,
    listed: usize,
}

impl Condition {
    fn lacks_type(&self) -> bool {
        self.is_unserved || self.cause.as_ref().is_some_and(|cause| cause.kind() == ErrorKind::NotFound)
    }

    pub(crate) fn has_listed(&self) -> bool {
        self.current_as_of > Moment::ORIGIN
    }

    /// Whether its first list is still to come, and worth waiting for.
    fn is_starting(&self) -> bool {
        !self.has_listed() && !self.state.is_stuck()
    }
}

/// A store, whatever its type.
trait AnyStore: Send + Sync {
    /// A resourceVersion is given only for a store's `only` watch.
    fn content(&self, only: Option<&Name>) -> Content;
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

    fn wake(&self, namespace: Option<&str>) {
        self.wake(namespace);
    }
}

/// The health of one informer or Reflector.
pub(crate) struct Health {
    /// It is taken before the store's locks. It is reentrant for [`atomically`](Self::atomically).
    watches: ReentrantMutex<RefCell<Watches>>,
    /// Counts the changes.
    changes: Signal<u64>,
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
    /// Each watch's `current_as_of`, with its namespace.
    currency: BTreeSet<(Moment, Name)>,
    starting: usize,
    lacking_type: usize,
    /// Set while a user's function holds up a watch, which cannot report that itself.
    stuck: Option<Error>,
}

impl Watches {
    fn insert(&mut self, name: Name, id: u64, condition: Condition) {
        let Condition { state, cause, stale_since, relists, is_cut, listed, .. } = &condition;
        self.currency.insert((condition.current_as_of, name.clone()));
        self.lacking_type += usize::from(condition.lacks_type());
        self.starting += usize::from(condition.is_starting());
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
        self.currency.remove(&(condition.current_as_of, name.clone()));
        self.lacking_type -= usize::from(condition.lacks_type());
        self.starting -= usize::from(condition.is_starting());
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
        let mut causes = self.causes.clone();
        causes.extend(self.stuck.clone().map(|cause| ((State::Blocked.rank(), None), cause)));
        let is_in = |state: &State| {
            self.in_state[state.rank()] > 0 || (*state == State::Blocked && self.stuck.is_some())
        };
        Status {
            state: State::RANKED.into_iter().find(is_in).unwrap_or(State::Live),
            causes,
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
        let is_unlisted = |name: &Name| self.by_name.get(name).is_some_and(|(_, watch)| !watch.has_listed());
        stuck.find(|((_, name), _)| is_unlisted(name)).map(|(_, cause)| Err(cause.clone()))
    }
}

const STUCK: &str = "an index function or a transform has not returned for a minute";

fn ended() -> Error {
    Error::new(ErrorKind::Stopped, "the watch has ended")
}

impl Health {
    pub(crate) fn of<K: Send + Sync + 'static>(store: &Arc<Store<K>>) -> Arc<Self> {
        let watches = Watches { store: Some(store.clone()), ..Watches::default() };
        Arc::new(Self { watches: ReentrantMutex::new(RefCell::new(watches)), changes: Signal::default() })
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
        self.changes.modify(|count| *count += 1);
    }

    pub(crate) fn status(&self) -> Status {
        self.with(|watches| watches.status())
    }

    /// The status now, and again after each change. It ends after `Stopped`.
    pub(crate) fn changes(self: &Arc<Self>) -> impl Stream<Item = Status> + Send + Unpin + use<> {
        Box::pin(futures::stream::unfold(Some((self.clone(), None)), async |going| {
            let (health, seen) = going?;
            let count = health.next_change(seen).await;
            let status = health.status();
            let going = (status.state != State::Stopped).then_some((health, Some(count)));
            Some((status, going))
        }))
    }

    /// Waits until the count of changes is another than `seen`, and gives it.
    async fn next_change(&self, seen: Option<u64>) -> u64 {
        self.changes.until(|count| (Some(*count) != seen).then_some(*count)).await
    }

    /// Waits until `look` gives an answer, and asks it after each change of any watch.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let mut seen: Option<u64> = None;
        loop {
            seen = Some(self.next_change(seen).await);
            if let Some(answer) = look() {
                return answer;
            }
        }
    }

    pub(crate) async fn synced(&self) -> Result<(), Error> {
        self.until(|| self.with(|watches| watches.synced())).await
    }

    /// Waits until a watch has ended for good or is stuck, and says which.
    pub(crate) async fn broken(&self) -> &'static str {
        let look = |watches: &mut Watches| match watches.stuck {
            Some(_) => Some(STUCK),
            None if watches.in_state[State::Stopped.rank()] > 0 => {
                Some("a watch has ended, by a panic or with its runtime")
            }
            None => None,
        };
        self.until(|| self.with(look)).await
    }

    pub(crate) fn set_stuck(&self, resource: &str, is_stuck: bool) {
        let cause =
            is_stuck.then(|| Error::new(ErrorKind::Stopped, format!("{resource}: {STUCK}")).about(resource));
        if self.with(|watches| std::mem::replace(&mut watches.stuck, cause.clone())) != cause {
            cause.iter().for_each(|cause| tracing::error!("{cause}"));
            self.announce();
        }
    }

    /// Looks at the watch that sees a namespace, if there is one.
    pub(crate) fn watch<T>(&self, namespace: Option<&str>, look: impl FnOnce(&Condition) -> T) -> Option<T> {
        self.with(|watches| watches.covering(namespace).map(look))
    }

    /// The first answer that `look` gives for any watch.
    pub(crate) fn find<T>(&self, look: impl Fn(&Condition) -> Option<T>) -> Option<T> {
        self.with(|watches| watches.by_name.values().find_map(|(_, watch)| look(watch)))
    }

    /// The namespaces of the watches that are so.
    pub(crate) fn namespaces(&self, is_so: impl Fn(&Condition) -> bool) -> Vec<Name> {
        self.with(|watches| {
            let found = watches.by_name.iter().filter(|(_, (_, watch))| is_so(watch));
            found.map(|(name, _)| name.clone()).collect()
        })
    }

    /// Whether the store has all that the server had at some time after `since`: in one namespace, or with `None` in
    /// all. A namespace that is not watched lacks nothing.
    pub(crate) fn is_current(&self, namespace: Option<&str>, since: Moment) -> bool {
        self.with(|watches| match namespace {
            Some(_) => watches.covering(namespace).is_none_or(|watch| watch.current_as_of > since),
            None => watches.currency.first().is_none_or(|(oldest, _)| *oldest > since),
        })
    }

    /// The store has reached a resourceVersion that the server gave after this moment.
    pub(crate) fn mark_current(&self, namespace: Option<&str>, as_of: Moment) {
        let name: Name = namespace.map(str::to_owned);
        if let Some(id) = self.with(|watches| watches.by_name.get(&name).map(|(id, _)| *id)) {
            self.report(&name, id, |watch| watch.current_as_of = watch.current_as_of.max(as_of));
        }
    }

    /// Whether each watch has listed or is blocked.
    pub(crate) fn is_settled(&self) -> bool {
        self.with(|watches| watches.starting == 0)
    }

    /// False if any watch has found that the server lacks the type.
    pub(crate) fn is_served(&self) -> bool {
        self.with(|watches| watches.lacking_type == 0)
    }

    /// Whether any watch has listed. With no watch at all there is nothing to list.
    pub(crate) fn has_any_list(&self) -> bool {
        self.with(|watches| watches.currency.last().is_none_or(|(newest, _)| *newest > Moment::ORIGIN))
    }

    /// Whether any watch has been live, or has got on with a list, within this time, or fails for a cause that is `excused`.
    pub(crate) fn has_worked_within(&self, time: Duration, excused: &[ErrorKind]) -> bool {
        let works = |(_, watch): &(u64, Condition)| {
            watch.state == State::Live
                || watch.worked_at.is_some_and(|at| at.elapsed() < time)
                || watch.cause.as_ref().is_some_and(|cause| excused.contains(&cause.kind()))
        };
        self.with(|watches| watches.by_name.is_empty() || watches.by_name.values().any(works))
    }

    /// The namespaces of the watches that are not [current](Self::is_current), the furthest behind first.
    pub(crate) fn behind(&self, since: Moment, most: usize) -> Vec<Name> {
        self.with(|watches| {
            let behind = watches.currency.iter().take_while(|(as_of, _)| *as_of <= since);
            behind.take(most).map(|(_, name)| name.clone()).collect()
        })
    }

    /// Whether the watch that sees a namespace is, or with `None` every watch.
    pub(crate) fn is_live(&self, namespace: Option<&str>) -> bool {
        self.with(|watches| match namespace {
            Some(_) => watches.covering(namespace).is_some_and(|watch| watch.state == State::Live),
            None => watches.in_state[State::Live.rank()] == watches.by_name.len(),
        })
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

    /// Edits the condition of the watch with this id, unless that has been removed.
    fn report(&self, name: &Name, id: u64, edit: impl FnOnce(&mut Condition)) {
        self.with(|watches| {
            let is_ours = watches.by_name.get(name).is_some_and(|(held, _)| *held == id);
            let Some(mut condition) = is_ours.then(|| watches.remove(name)).flatten() else { return };
            if condition.state == State::Live {
                condition.worked_at = Some(Instant::now());
            }
            let before = (condition.state, condition.current_as_of);
            edit(&mut condition);
            let is_news = (condition.state, condition.current_as_of) != before;
            if condition.state.is_stuck() && condition.has_listed() {
                condition.stale_since.get_or_insert_with(SystemTime::now);
            }
            watches.insert(name.clone(), id, condition);
            watches.store.iter().filter(|_| is_news).for_each(|store| store.wake(name.as_deref()));
        });
        self.announce();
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
        self.health.report(&self.name, self.id, edit);
    }

    /// It wakes nobody, since a watch that fails again for the same cause is no news.
    pub(crate) fn note_failure(&self, began: Moment) {
        self.health.with(|watches| {
            if let Some((_, condition)) = watches.by_name.get_mut(&self.name).filter(|(id, _)| *id == self.id)
            {
                condition.failed_at = began;
            }
        });
    }

    /// The objects of the list under way. It wakes nobody: waking a thread costs more than decoding an object.
    pub(crate) fn count_listed(&self, listed: usize) {
        self.health.with(|watches| {
            if let Some((_, condition)) = watches.by_name.get_mut(&self.name).filter(|(id, _)| *id == self.id)
            {
                watches.listed = watches.listed - std::mem::replace(&mut condition.listed, listed) + listed;
                condition.worked_at = Some(Instant::now());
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

    #[tokio::test(start_paused = true)]
    async fn a_watch_counts_as_working_while_its_list_gets_on_or_its_failure_is_excused() {
        const MINUTE: Duration = Duration::from_secs(60);
        let health = Health::of(&Store::<()>::new());
        let watch = health.add(None);
        watch.report(|watch| watch.state = State::Live);
        fail(&watch, State::Stale, "a long relist");
        for listed in 1..5 {
            tokio::time::sleep(MINUTE / 2).await;
            assert!(health.has_worked_within(MINUTE, &[]));
            watch.count_listed(listed);
        }
        tokio::time::sleep(MINUTE).await;
        assert!(!health.has_worked_within(MINUTE, &[ErrorKind::NotFound]));
        assert!(health.has_worked_within(MINUTE, &[ErrorKind::Server]));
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
