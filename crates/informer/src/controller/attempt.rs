//! One key's turn: find its object or prove its absence, reconcile, and hold it back for its writes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::cause::Why;
use super::context::{Action, Context};
use super::failures::Failures;
use super::ledger::{Ledger, Next, Seen};
use super::metrics::ControllerMetrics;
use super::reads::Keep;
use super::self_wake::SelfWakes;
use super::turn::{Services, Turn};
use super::writes::{Notes, Pending};
use crate::election::Leadership;
use crate::error::with_missing_rule;
use crate::informer::{LOOKUP_INTERVAL, Running};
use crate::key::{AsKey, Key};
use crate::panic::catch_panic;
use crate::queue::{Hold, Work};
use crate::reflector::Answer;
use crate::store::{Awaited, ChangeStream, MergeClock};
use crate::table::Body;

/// How soon a reconcile is repeated if changes were merged while it ran.
const AFTER_MERGING: Duration = Duration::from_secs(2);
/// How long a key waits for the cache to show an object that the server has, before the server is asked again.
const LONGEST_LAG: Duration = Duration::from_secs(300);

/// The user's function, cloned for one call.
pub(super) type Reconcile<K> =
    Box<dyn FnOnce(Key, Context<K>) -> BoxFuture<'static, Result<Action, Failed>> + Send>;

pub(super) struct Failed {
    /// The error, with its causes.
    pub(super) why: String,
    /// What an error policy wants in place of a retry.
    pub(super) action: Option<Action>,
}

/// What all the attempts of a controller share.
pub(super) struct Attempts<K> {
    pub(super) primary: Arc<Running<K>>,
    pub(super) primary_changes: Arc<ChangeStream<K>>,
    /// The function is not called for an object that is gone.
    pub(super) must_exist: bool,
    pub(super) services: Arc<Services>,
    pub(super) self_wakes: SelfWakes,
    pub(super) failures: Option<Arc<Failures>>,
    pub(super) merge_clocks: Vec<MergeClock>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) metrics: Arc<ControllerMetrics>,
    pub(super) write_timeout: Duration,
}

enum Ending {
    Succeeded(Action),
    Failed(Failed),
    /// The cache lacks the object, and the function wants only those that exist. One that is late will wake its key.
    Missing,
    /// The key is another replica's, or nobody's.
    NotOurs,
    /// No object of the primary can have the key, for this reason.
    Impossible(&'static str),
    /// A change of its object is about to wake the key again.
    Overtaken,
    /// An informer has yet to list the key's namespace.
    TooEarly,
    /// The server has the object, at this resourceVersion, and the cache does not yet.
    Lagging(String),
    LostLease,
}

impl Ending {
    fn retry(why: String) -> Self {
        Self::Failed(Failed { why, action: None })
    }

    /// What the function or its error policy has asked for.
    fn action(&self) -> Option<&Action> {
        match self {
            Self::Succeeded(action) | Self::Failed(Failed { action: Some(action), .. }) => Some(action),
            _ => None,
        }
    }
}

impl<K> Attempts<K> {
    /// For a key that is no longer ours to reconcile.
    pub(super) fn forget(&self, key: &Key) {
        self.ledger.forget(key);
        self.services.reads.forget(key);
        self.failures.iter().for_each(|failures| failures.forget(key));
    }
}

impl<K: Send + Sync + 'static> Attempts<K> {
    /// Gives back `worker` when the reconcile is over, and only then begins any waiting.
    pub(super) async fn run(
        self: Arc<Self>,
        work: Work,
        why: Why,
        reconcile: Reconcile<K>,
        leadership: Option<Leadership>,
        worker: OwnedSemaphorePermit,
    ) {
        let (key, began) = (work.key().clone(), Instant::now());
        let turn = Turn::begin(&self.services, &key, why);
        let mut merge_times: Vec<(MergeClock, u64)> =
            self.merge_clocks.iter().map(|clock| (clock.clone(), clock.now())).collect();
        let mut is_gone = false;
        let ending = {
            let _active = self.metrics.activate();
            let attempt = self
                .attempt(&work, reconcile, &turn, &mut is_gone)
                .map(|ended| ended.unwrap_or_else(|early| early));
            match leadership {
                Some(leadership) => leadership.while_leading(attempt).await.unwrap_or(Ending::LostLease),
                None => attempt.await,
            }
        };
        let mut notes = turn.take_notes().await;
        self.self_wakes.judge(&key, &turn.why, std::mem::take(&mut notes.puts));
        let is_last = is_gone && ending.action() == Some(&Action::done());
        merge_times.extend(turn.reading.end(match ending {
            _ if is_last => Keep::Neither,
            Ending::Succeeded(_) => Keep::New,
            Ending::Impossible(_) => Keep::Neither,
            _ => Keep::Both,
        }));
        drop(turn);
        if matches!(ending, Ending::NotOurs | Ending::Missing) {
            self.forget(&key);
        }
        let woken_for = self.ledger.end(
            &key,
            match &ending {
                Ending::Failed(Failed { action: Some(Action { again_after: None }), .. }) => Next::Nothing,
                Ending::Failed(_) => Next::Retry(notes.stamps.iter().copied().collect()),
                Ending::Succeeded(Action { again_after: Some(_) }) | Ending::TooEarly | Ending::LostLease => {
                    Next::Repeat
                }
                _ => Next::Nothing,
            },
        );
        let hold = Hold::after(work, |work| self.conclude(work, &ending, began));
        if let Some(failures) = &self.failures {
            match &ending {
                Ending::Failed(failed) if !is_last => failures.add(&key, &failed.why, hold.next_try()),
                Ending::Failed(_) | Ending::Succeeded(_) | Ending::Impossible(_) => failures.forget(&key),
                _ => {}
            }
        }
        drop(worker);

        match &ending {
            Ending::TooEarly => {
                tracing::debug!("waiting until every informer has listed the key's namespace");
                for cache in &self.services.caches {
                    cache.listed(key.namespace()).await;
                }
            }
            Ending::Lagging(resource_version) => {
                tracing::debug!("waiting for the cache: the server has the object at {resource_version:?}");
                self.await_object(&key, resource_version).await;
            }
            _ => {}
        }
        match self.await_writes(notes).await {
            // Its retry is soon enough.
            _ if matches!(ending, Ending::Failed(Failed { action: None, .. })) => {}
            (Seen::Shown, _) => {}
            (seen, _) if seen != woken_for => self.ledger.wake_for_write(&key, seen),
            // Twice in a row it is no accident, and a third reconcile would only make the same write.
            (Seen::Unsure, _) => {}
            (Seen::Vanished(_), what) => {
                tracing::warn!("a write is noted on an informer that does not hold it: {what}")
            }
        }
        // A state that this attempt read or wrote may have been merged away, and then no trigger hears of its end.
        let merged = merge_times.iter().any(|(clock, then)| clock.has_merged_since(*then));
        if merged && (ending.action().is_some() || matches!(ending, Ending::Overtaken)) {
            self.ledger.queue.add_after(&key, AFTER_MERGING);
        }
    }

    async fn attempt(
        &self,
        work: &Work,
        reconcile: Reconcile<K>,
        turn: &Arc<Turn>,
        is_gone: &mut bool,
    ) -> Result<Ending, Ending> {
        let (key, Running { store, server, health, scope, .. }) = (work.key(), &*self.primary);
        let mut object = self.find(key)?;
        if object.is_none() {
            server.learn_scope(|| store.snapshot().bodies().next().map(|(key, _)| key.clone()));
            if self.must_exist {
                return Err(server.misfit(key).map_or(Ending::Missing, Ending::Impossible));
            }
            // What has left our shard may have been made again in another.
            if !self.ledger.take_departure(key, health.is_live(key.namespace()))
                || scope.selection.may_not_hear_of(key)
            {
                self.confirm_absence(key).await?;
                // Its namespace may have gone meanwhile, or a new object have come.
                object = self.find(key)?;
            }
        }
        *is_gone = object.is_none();
        tracing::debug!("woken by: {}", turn.why);
        let context = Context { object, turn: turn.clone() };
        let ending =
            match AssertUnwindSafe(async { reconcile(key.clone(), context).await }).catch_unwind().await {
                Ok(Ok(action)) => Ending::Succeeded(action),
                Ok(Err(Failed { why, action })) => {
                    Ending::Failed(Failed { why: with_missing_rule(why, &[]), action })
                }
                Err(panic) => {
                    self.metrics.panics.increment(1);
                    let message =
                        catch_panic(|| std::panic::resume_unwind(panic)).unwrap_or_else(|message| message);
                    Ending::retry(format!("it panicked: {message}"))
                }
            };
        if *is_gone && ending.action().is_some() {
            // What was asked for while the object lived would keep its key in memory.
            Hold::cancel_delay(work);
        }
        Ok(ending)
    }

    /// The key's object, or `None` if the cache lacks it, which proves nothing yet.
    fn find(&self, key: &Key) -> Result<Option<Arc<K>>, Ending> {
        let (Running { store, scope, .. }, namespace) = (&*self.primary, key.namespace());
        let ((body, listed), too_early) = scope.namespaces.between_changes(|| {
            let entry = store.read(|table| (table.body(key.key_ref()).cloned(), table.has_listed(namespace)));
            (entry, self.services.caches.iter().any(|cache| cache.awaits_list(namespace)))
        });
        let unreadable = |reason: &str| {
            self.metrics.unreadable.increment(1);
            Ending::retry(format!("it is unreadable: {reason}"))
        };
        match (body, listed) {
            (_, None) if namespace.is_none() => Err(Ending::Impossible(Answer::NAMESPACED)),
            (_, None) => Err(Ending::NotOurs),
            (Some(Body::Unreadable(set_aside)), _) => Err(unreadable(&set_aside.0.reason)),
            // Children that are not listed yet would look missing.
            (_, Some(listed)) if too_early || !listed => Err(Ending::TooEarly),
            (Some(Body::Decoded(object)), _) => Ok(Some(object)),
            (Some(Body::Packed(packed)), _) => {
                packed.decode(key).map(Some).map_err(|reason| unreadable(&reason))
            }
            // The shard that has the namespace reconciles the delete.
            (None, _) if scope.selection.is_another_shards(key) => Err(Ending::NotOurs),
            (None, _) => Ok(None),
        }
    }

    async fn confirm_absence(&self, key: &Key) -> Result<(), Ending> {
        let Running { scope, server, .. } = &*self.primary;
        if self.primary_changes.has(key) {
            return Err(Ending::Overtaken);
        }
        self.metrics.absence_checks.increment(1);
        match server.about(key, scope.selection.hides_key(key)).await {
            Ok(Answer::Nothing) => Ok(()),
            Ok(Answer::Object(resource_version)) => Err(Ending::Lagging(resource_version)),
            Ok(Answer::OtherShard) => Err(Ending::NotOurs),
            Ok(Answer::Impossible(why)) => Err(Ending::Impossible(why)),
            Err(error) => {
                Err(Ending::retry(format!("the cache lacks it, and the server does not say why: {error}")))
            }
        }
    }

    fn conclude(&self, work: Work, ending: &Ending, began: Instant) {
        if matches!(ending, Ending::Succeeded(_) | Ending::Failed(_)) {
            self.metrics.time.record(began.elapsed());
        }
        match ending {
            Ending::Succeeded(Action { again_after: None }) => {
                self.metrics.succeeded.increment(1);
                work.done();
            }
            Ending::Succeeded(Action { again_after: Some(delay) }) => {
                self.metrics.requeued.increment(1);
                work.requeue_after(*delay);
            }
            Ending::Failed(Failed { why, action }) => {
                self.metrics.failed.iter().for_each(|counter| counter.increment(1));
                tracing::warn!(
                    failures = work.failures().saturating_add(1),
                    "cannot reconcile {}: {why}",
                    work.key()
                );
                match action {
                    None => work.retry(),
                    Some(Action { again_after: None }) => work.done(),
                    Some(Action { again_after: Some(delay) }) => work.requeue_after(*delay),
                }
            }
            Ending::Missing => {
                Hold::cancel_delay(&work);
                work.done();
            }
            Ending::NotOurs => {
                tracing::debug!("skipped: the key is in another shard or an unwatched namespace");
                Hold::cancel_delay(&work);
                work.done();
            }
            Ending::Impossible(why) => {
                tracing::warn!(
                    "dropping the key {:?} for {}: {why}",
                    work.key(),
                    self.primary.scope.resource
                );
                work.done();
            }
            Ending::Overtaken => work.done(),
            Ending::TooEarly | Ending::Lagging(_) | Ending::LostLease => Hold::put_back(work),
        }
    }

    async fn await_object(&self, key: &Key, resource_version: &str) {
        let (store, namespace) = (&self.primary.store, key.namespace());
        let has_come = || {
            let passed = store.has_reached(namespace, resource_version);
            let known = store
                .read(|table| table.body(key.key_ref()).is_some() || table.has_listed(namespace).is_none());
            (known || passed).then_some(known)
        };
        let awaited =
            Awaited { namespace, key: Some(key), resource_version: Some(resource_version), synced: false };
        if timeout(LONGEST_LAG, store.until(awaited, has_come)).await != Ok(true) {
            sleep(LOOKUP_INTERVAL).await;
        }
    }

    /// Gives the worst that was seen of a write whose object the reconcile did not delete itself, and which that was.
    async fn await_writes(&self, Notes { pending, stamps, .. }: Notes) -> (Seen, String) {
        let (began, mut worst) = (Instant::now(), (Seen::Shown, String::new()));
        for Pending { what, object, seen } in pending {
            match timeout(self.write_timeout.saturating_sub(began.elapsed()), seen).await {
                Ok(_) if stamps.contains(&object) => {}
                Ok(seen) => worst = worst.max((seen, what)),
                Err(_) => {
                    self.metrics.write_timeouts.increment(1);
                    tracing::warn!(
                        "the cache still lacks our write to {what} after {:?}",
                        self.write_timeout
                    );
                }
            }
        }
        worst
    }
}
