//! What wakes keys: informers, each with one follower, and users' streams.

mod dependents;
mod follower;
mod mapping;
mod source;

use std::any::Any;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Resource;
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::Instrument;

pub(super) use self::dependents::{HealthChange, Topic};
use self::follower::AnyFollower;
pub(super) use self::follower::Follower;
use self::mapping::Mapper;
pub(super) use self::mapping::Mapping;
pub use self::source::Source;
use super::keys::{Cause, Wake, Waker};
use super::leavers::Mark;
use super::metrics::ControllerMetrics;
use crate::coop::{time_sliced, yield_if_due};
use crate::error::{Error, ErrorKind};
use crate::informer::{Cache, Informer};
use crate::key::Key;
use crate::signal::Signal;
use crate::store::MergeClock;
use crate::task::Task;
use crate::watchdog::CHECK_INTERVAL;

/// `None` stands for every key.
type Triggers = BoxStream<'static, Option<Key>>;

/// Those that a controller was given, before it starts.
#[derive(Default)]
pub(super) struct Sources {
    by_informer: Vec<Box<dyn AnyMappers>>,
    streams: Vec<Triggers>,
}

/// All the ways from one informer's changes to keys.
struct Mappers<T>(Informer<T>, Vec<Mapper<T>>);

trait AnyMappers: Any + Send {
    fn start(self: Box<Self>, followers: &Followers) -> Arc<dyn AnyFollower>;
}

impl<T: Resource + Send + Sync + 'static> AnyMappers for Mappers<T> {
    fn start(self: Box<Self>, followers: &Followers) -> Arc<dyn AnyFollower> {
        Follower::start(self.0, self.1, &followers.surroundings)
    }
}

impl Sources {
    pub(super) fn add<T: Resource + Send + Sync + 'static>(
        &mut self,
        source: Source<T>,
        mapping: Mapping<T>,
    ) {
        let (informer, cache) = (source.informer.clone(), source.informer.cache());
        let mapper = Mapper { source, mapping };
        let mut of_this_type = self
            .by_informer
            .iter_mut()
            .filter_map(|any| (&mut **any as &mut dyn Any).downcast_mut::<Mappers<T>>());
        match of_this_type.find(|Mappers(known, _)| known.is(&*cache)) {
            Some(Mappers(_, mappers)) => mappers.push(mapper),
            None => self.by_informer.push(Box::new(Mappers(informer, vec![mapper]))),
        }
    }

    pub(super) fn add_stream(&mut self, keys: Triggers) {
        self.streams.push(keys);
    }

    /// They wake keys until the result is dropped.
    pub(super) fn start(self, followers: &Followers) -> impl Send + use<> {
        let started: Vec<Arc<dyn AnyFollower>> =
            self.by_informer.into_iter().map(|mappers| mappers.start(followers)).collect();
        followers.all.lock().extend(started.iter().map(Arc::downgrade));
        let forward =
            |keys| Task::spawn(time_sliced(forward(keys, followers.surroundings.clone())).in_current_span());
        (started, self.streams.into_iter().map(forward).collect::<Vec<Task>>())
    }
}

async fn forward(keys: Triggers, surroundings: Arc<Surroundings>) {
    let mut keys = AssertUnwindSafe(keys).catch_unwind();
    while let Some(key) = keys.next().await {
        match key {
            Ok(None) => surroundings.waker.wake_all(),
            Ok(Some(key)) => surroundings.waker.wake(&key, &Wake::Urgent(Cause::Stream)),
            Err(_) => {
                surroundings.metrics.source_panics.increment(1);
                tracing::error!("a stream of triggers panicked, and has ended");
            }
        }
        yield_if_due().await;
        tokio::task::coop::consume_budget().await;
    }
}

/// What a follower knows of its controller.
struct Surroundings {
    controller: String,
    span: tracing::Span,
    primary: Arc<dyn Cache>,
    mark: Option<Arc<Mark>>,
    waker: Waker,
    metrics: Arc<ControllerMetrics>,
    /// The uids of the primaries that were seen to be deleted with `--cascade=orphan`. The garbage collector takes the
    /// sign of that away within milliseconds, so a reconcile may never see it.
    orphaning: Mutex<HashMap<Key, String>>,
    /// Why the controller cannot go on.
    failure: Signal<Option<Error>>,
}

impl Surroundings {
    fn fail(&self, error: Error) {
        self.failure.modify(|failure| _ = failure.get_or_insert(error));
    }

    fn cannot_hear(&self, resource: &str, why: &str) {
        let text = format!("controller {} cannot hear changes of {resource}: {why}", self.controller);
        self.fail(Error::new(ErrorKind::Stopped, text));
    }
}

/// Those of one controller. The follower of an informer that only tracked reads use lives for as long as there are any.
pub(super) struct Followers {
    all: Mutex<Vec<Weak<dyn AnyFollower>>>,
    surroundings: Arc<Surroundings>,
}

impl Followers {
    pub(super) fn new(
        controller: &str,
        primary: Arc<dyn Cache>,
        mark: Option<Arc<Mark>>,
        waker: Waker,
        metrics: Arc<ControllerMetrics>,
    ) -> Self {
        let (controller, span) = (controller.to_owned(), tracing::Span::current());
        let (orphaning, failure) = Default::default();
        let surroundings =
            Surroundings { controller, span, primary, mark, waker, metrics, orphaning, failure };
        Self { all: Mutex::default(), surroundings: Arc::new(surroundings) }
    }

    fn living(&self) -> Vec<Arc<dyn AnyFollower>> {
        self.all.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The informer's follower, which hears of every change after this call.
    pub(super) fn of<T: Resource + Send + Sync + 'static>(&self, informer: &Informer<T>) -> Arc<Follower<T>> {
        // Declared first, so that it is dropped after the lock: it may be the last to hold an informer.
        let living: Vec<Arc<dyn AnyFollower>>;
        let mut all = self.all.lock();
        living = all.iter().filter_map(Weak::upgrade).collect();
        let known = living.iter().find(|follower| informer.is(&*follower.informer()));
        known.and_then(|known| (known.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()).unwrap_or_else(
            || {
                let follower = Follower::start(informer.clone(), Vec::new(), &self.surroundings);
                all.retain(|follower| follower.strong_count() > 0);
                all.push(Arc::downgrade(&follower) as Weak<dyn AnyFollower>);
                follower
            },
        )
    }

    /// Whether any state of a primary, up to the one that the cache has now, said that its delete leaves its children.
    pub(super) async fn is_orphaning(&self, key: &Key, uid: &str) -> bool {
        let is_primary =
            |follower: &Arc<dyn AnyFollower>| Arc::ptr_eq(&follower.informer(), &self.surroundings.primary);
        while self.living().iter().any(|follower| is_primary(follower) && follower.is_about_to_hear_of(key)) {
            sleep(Duration::from_millis(1)).await;
        }
        self.surroundings.orphaning.lock().get(key).is_some_and(|seen| seen == uid)
    }

    /// Every informer that is followed.
    pub(super) fn caches(&self) -> Vec<Arc<dyn Cache>> {
        self.living().iter().map(|follower| follower.informer()).collect()
    }

    /// The clocks of those that have mappers, each with its time.
    pub(super) fn merge_times(&self) -> Vec<(MergeClock, u64)> {
        self.living()
            .iter()
            .filter(|follower| follower.has_mappers())
            .map(|follower| follower.merge_time())
            .collect()
    }

    /// Waits until one of them has died or is stuck, or has met a key that it cannot wake.
    pub(super) async fn failure(&self) -> Error {
        let checking = async {
            loop {
                sleep(CHECK_INTERVAL).await;
                for follower in self.living().iter().filter(|follower| follower.is_stuck()) {
                    let why = "a filter, a mapper or an index function has not returned for a minute";
                    self.surroundings.cannot_hear(&follower.informer().scope().resource, why);
                }
            }
        };
        tokio::select! {
            biased;
            error = self.surroundings.failure.until(Option::clone) => error,
            never = checking => never,
        }
    }
}
