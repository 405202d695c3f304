//! The one task that hears an informer's changes for a controller.
//!
//! For each change it gathers the keys of all its mappers and tracked reads, and wakes each of them once.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::Instrument;

use super::Surroundings;
use super::dependents::{Dependents, HealthChange, Topic};
use super::mapping::{Mapper, Mapping};
use crate::controller::context::Tracked;
use crate::controller::keys::{Cause, Presence, Wake};
use crate::coop::{time_sliced, yield_if_due};
use crate::informer::{Cache, Informer};
use crate::key::Key;
use crate::store::{ChangeStream, Changes, MergeClock, Origin};
use crate::table::Change;
use crate::task::Task;
use crate::watchdog::Watchdog;

pub(in crate::controller) struct Follower<T> {
    shared: Arc<Shared<T>>,
    clock: MergeClock,
    has_mappers: bool,
    watchdog: Mutex<Watchdog>,
    _task: Task,
}

/// What it shares with its task.
struct Shared<T> {
    cache: Arc<dyn Cache>,
    changes: ChangeStream<T>,
    dependents: Mutex<Dependents<T>>,
    awaited: Mutex<BTreeMap<Topic, HealthChange>>,
    has_new_awaited: Notify,
    surroundings: Arc<Surroundings>,
}

pub(super) trait AnyFollower: Tracked {
    fn informer(&self) -> Arc<dyn Cache>;
    fn has_mappers(&self) -> bool;
    fn merge_time(&self) -> (MergeClock, u64);
    fn is_stuck(&self) -> bool;
    fn is_about_to_hear_of(&self, key: &Key) -> bool;
}

impl<T: Resource + Send + Sync + 'static> Follower<T> {
    /// Its mappers hear of the present objects too.
    pub(super) fn start(
        informer: Informer<T>,
        mappers: Vec<Mapper<T>>,
        surroundings: &Arc<Surroundings>,
    ) -> Arc<Self> {
        let (clock, watchdog, has_mappers) =
            (MergeClock::default(), Watchdog::default(), !mappers.is_empty());
        let shared = Arc::new(Shared {
            cache: informer.cache(),
            changes: informer.changes(&clock, has_mappers, format!("controller {}", surroundings.controller)),
            dependents: Mutex::new(Dependents::new()),
            awaited: Mutex::default(),
            has_new_awaited: Notify::new(),
            surroundings: surroundings.clone(),
        });
        let work = watchdog.guard(time_sliced(shared.clone().run(mappers)));
        let task = Task::spawn(work.instrument(surroundings.span.clone()));
        Arc::new(Self { shared, clock, has_mappers, watchdog: Mutex::new(watchdog), _task: task })
    }

    pub(in crate::controller) fn dependents(&self) -> &Mutex<Dependents<T>> {
        &self.shared.dependents
    }

    /// Has the key woken when the informer's health is so.
    pub(in crate::controller) fn await_health(&self, change: HealthChange, reader: &Key) -> Topic {
        let topic = self.shared.dependents.lock().add(Topic::health(&change), reader);
        self.shared.awaited.lock().insert(topic, change);
        self.shared.has_new_awaited.notify_one();
        topic
    }

    /// Whether a change of this key is waiting to be heard.
    pub(in crate::controller) fn is_about_to_hear_of(&self, key: &Key) -> bool {
        self.shared.changes.has(key)
    }

    /// By this a reconcile can tell whether a state that it has read was merged away.
    pub(in crate::controller) fn merge_time(&self) -> (MergeClock, u64) {
        (self.clock.clone(), self.clock.now())
    }
}

impl<T: Resource + Send + Sync + 'static> AnyFollower for Follower<T> {
    fn informer(&self) -> Arc<dyn Cache> {
        self.shared.cache.clone()
    }

    fn has_mappers(&self) -> bool {
        self.has_mappers
    }

    fn merge_time(&self) -> (MergeClock, u64) {
        Follower::merge_time(self)
    }

    fn is_stuck(&self) -> bool {
        self.watchdog.lock().is_stuck()
    }

    fn is_about_to_hear_of(&self, key: &Key) -> bool {
        Follower::is_about_to_hear_of(self, key)
    }
}

impl<T: Resource + Send + Sync + 'static> Tracked for Follower<T> {
    fn release(&self, topic: Topic, reader: &Key) {
        let mut dependents = self.shared.dependents.lock();
        let unused_index = dependents.remove(topic, reader);
        if dependents.readers(topic).next().is_none() {
            self.shared.awaited.lock().remove(&topic);
        }
        drop(dependents);
        drop(unused_index);
    }

    fn cache(&self) -> Option<Arc<dyn Cache>> {
        Some(self.informer())
    }
}

impl<T: Resource + Send + Sync + 'static> Shared<T> {
    async fn run(self: Arc<Self>, mappers: Vec<Mapper<T>>) {
        let why = tokio::select! {
            biased;
            why = self.cache.health().broken() => why,
            never = self.wake_at_changes_of_health() => never,
            _ = AssertUnwindSafe(self.follow(mappers)).catch_unwind() => "the task that follows them has panicked",
        };
        self.surroundings.cannot_hear(&self.cache.scope().resource, why);
    }

    async fn follow(&self, mut mappers: Vec<Mapper<T>>) {
        let resource: Arc<str> = self.cache.scope().resource.as_str().into();
        let periods = mappers.iter().map(|mapper| mapper.source.resync).filter(|period| !period.is_zero());
        let period: Option<Duration> = periods.min();
        let mut resync = pin!(sleep(period.unwrap_or_default()));
        loop {
            let next = poll_fn(|context| {
                while let Some(period) = period
                    && resync.as_mut().poll(context).is_ready()
                {
                    self.changes.resync();
                    resync.set(sleep(period));
                }
                self.changes.poll(context)
            });
            if let Changes::Of(changes, origin) = next.await {
                for (position, change) in changes.into_iter().enumerate() {
                    let wake = match origin {
                        Origin::Watch => Wake::Urgent(Cause::of(&resource, &change)),
                        Origin::Initial | Origin::Resync => Wake::Low,
                    };
                    // Later changes may have joined an initial object, and a reader may have read what they replace.
                    let has_happened = origin == Origin::Watch || position > 0;
                    self.hear(&mut mappers, change, origin, has_happened, &wake).await;
                    yield_if_due().await;
                }
            }
            yield_if_due().await;
        }
    }

    async fn hear(
        &self,
        mappers: &mut [Mapper<T>],
        mut change: Change<T>,
        origin: Origin,
        has_happened: bool,
        wake: &Wake,
    ) {
        if origin == Origin::Resync {
            change.old = None;
        }
        if mappers.iter().any(|mapper| matches!(mapper.mapping, Mapping::Own | Mapping::Terminating)) {
            self.note_orphaning(&change);
        }
        let (mut keys, mut wakes_own) = (BTreeSet::<Key>::new(), false);
        for mapper in
            mappers.iter().filter(|mapper| origin != Origin::Resync || !mapper.source.resync.is_zero())
        {
            if mapper.passes(&change, &self.surroundings) {
                wakes_own |= matches!(mapper.mapping, Mapping::Own);
                mapper.add_keys(&change, &self.surroundings, &mut keys);
            }
        }
        let dependents =
            Some(self.dependents.lock()).filter(|it| has_happened && !it.is_empty()).map(|it| it.clone());
        if let Some(dependents) = dependents {
            dependents.readers_of(&change, &mut keys).await;
        }
        let mark = || self.surroundings.mark.as_ref()?.on_leaver(&change.old.as_ref()?.head(T::meta));
        let of_leavers = mappers.iter().any(|mapper| matches!(mapper.mapping, Mapping::Terminating));
        let presence = match (wakes_own, &change.new) {
            (true, Some(_)) => Some(Presence::Exists),
            (true, None) => Some(Presence::HasLeft(mark())),
            (false, None) if of_leavers => mark().map(Presence::Unmarked),
            (false, _) => None,
        };
        if let Some(presence) = presence {
            keys.remove(&change.key);
            self.surroundings.waker.wake_own(&change.key, wake, presence);
        }
        self.surroundings.waker.wake_each(keys, wake).await;
    }

    fn note_orphaning(&self, change: &Change<T>) {
        let Some(new) = &change.new else {
            return drop(self.surroundings.orphaning.lock().remove(&change.key));
        };
        let head = new.head(T::meta);
        if head.deletion_time().is_some() && head.finalizers().any(|name| name == "orphan") {
            self.surroundings.orphaning.lock().insert(change.key.clone(), head.uid().to_owned());
        }
    }

    async fn wake_at_changes_of_health(&self) -> &'static str {
        let health = self.cache.health();
        let is_so = |change: &HealthChange| match change {
            HealthChange::Live(namespace) => health.is_live(namespace.as_deref()) && health.is_served(),
            HealthChange::Served(is_served) => health.is_served() == *is_served,
        };
        let has_come = || {
            let mut awaited = self.awaited.lock();
            let topic = *awaited.iter().find(|(_, change)| is_so(change))?.0;
            awaited.remove_entry(&topic)
        };
        loop {
            let (topic, change) = tokio::select! {
                biased;
                found = health.until(has_come) => found,
                () = self.has_new_awaited.notified() => continue,
            };
            let dependents = self.dependents.lock().clone();
            let readers: Vec<Key> = dependents.readers(topic).cloned().collect();
            let cause = match change {
                HealthChange::Live(_) => Cause::Readable,
                HealthChange::Served(is_served) => {
                    Cause::Served { resource: self.cache.scope().resource.as_str().into(), is_served }
                }
            };
            self.surroundings.waker.wake_each(readers, &Wake::Urgent(cause)).await;
        }
    }
}
